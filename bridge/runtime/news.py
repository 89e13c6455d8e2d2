"""What one process tells the others, once a transaction has committed."""

import asyncio
from enum import StrEnum
from itertools import starmap

from msgspec import Struct

from bridge.lanes.base import Jobs, Lanes, Signals
from bridge.values.errors import LanesUnavailableError

WHOLE_THREAD = 0
"""In place of a record's id: an erasure may have changed any of them."""

PROGRESS = -1
"""In place of a streamed piece's offset: it is the progress line."""


class Subject(StrEnum):
    """Subjects of signals. All but ROUTES are keyed by a thread's digest."""

    STOP = "stop"
    """To workers: `record:attempt` is shut out, so its agent may as well stop."""
    REPLAY = "replay"
    """To workers: a reader has missed streamed text."""
    STREAM = "stream"
    """To doors: a piece of a reply."""
    CHANGED = "changed"
    """To doors: the record with this id has a new status."""
    ROUTES = "routes"


class Job(StrEnum):
    SWEEP = "sweep"
    TIDY = "tidy"
    RETRY_TURN = "retry_turn"
    PROBE = "probe"
    DELIVER = "deliver"
    RELEASE = "release"
    EXPIRE_QUESTION = "expire_question"
    HAND_BACK = "hand_back"
    SEND_SCHEDULED = "send_scheduled"
    WAKE_AGENTS = "wake_agents"
    DROP_DRAFT = "drop_draft"
    TEAR_DOWN = "tear_down"
    FORGET_AGAIN = "forget_again"
    SEAL_AGAIN = "seal_again"
    DELETE_ROUTE = "delete_route"
    ERASE = "erase"
    EXPIRE_RECORDS = "expire_records"
    FORGET_IDLE = "forget_idle"
    FINISH_REDACTION = "finish_redaction"


class News(Struct):
    """What a transaction has to tell other processes about one thread, once it has committed."""

    thread: str
    wake: str = ""
    """The route, if a turn may now run."""
    stops: tuple[tuple[int, int], ...] = ()
    """(record, attempt) pairs that are shut out."""
    changed: tuple[int, ...] = ()
    jobs: tuple[tuple[str, int, float], ...] = ()
    also_wake: tuple[tuple[str, str], ...] = ()
    """Other threads, with their routes, whose turns need wait no longer."""


class Announcer:
    def __init__(self, lanes: Lanes, signals: Signals, jobs: Jobs) -> None:
        self._lanes, self._signals, self._jobs = lanes, signals, jobs

    async def tell(self, *all_news: News) -> None:
        for news in all_news:
            for record_id, attempt in news.stops:
                self._signals.send(Subject.STOP, news.thread, f"{record_id}:{attempt}")
            for record_id in news.changed:
                self._signals.send(Subject.CHANGED, news.thread, str(record_id))
            try:
                if news.wake:
                    await self._lanes.wake(news.thread, news.wake)
                if news.also_wake:
                    await asyncio.gather(*starmap(self._lanes.wake, news.also_wake))
                for job in news.jobs:
                    await self._jobs.defer(*job)
            except LanesUnavailableError:
                pass  # The work is in SQL already, so it is only late: the sweep wakes it.
