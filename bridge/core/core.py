"""The resources of one process."""

import asyncio
from dataclasses import dataclass
from enum import StrEnum

from bridge.config.settings import Settings
from bridge.core.agents import Agents
from bridge.core.holds import Holds
from bridge.core.metrics import Metrics
from bridge.core.routing import Routing
from bridge.core.sealing import Sealer
from bridge.core.tracing import Tracing
from bridge.history import Storage
from bridge.lanes.base import Jobs, Lanes, Signals
from bridge.store import Store
from bridge.values.errors import LanesUnavailableError

WHOLE_THREAD = 0
"""In place of a record's id: an erasure may have changed any of them."""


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
    EXPIRE_QUESTION = "expire_question"
    SEND_SCHEDULED = "send_scheduled"
    DROP_DRAFT = "drop_draft"
    TEAR_DOWN = "tear_down"
    FORGET_AGAIN = "forget_again"
    DELETE_ROUTE = "delete_route"
    ERASE = "erase"
    EXPIRE_RECORDS = "expire_records"
    FORGET_IDLE = "forget_idle"
    FINISH_REDACTION = "finish_redaction"


@dataclass(slots=True)
class News:
    """What a transaction has to tell other processes about one thread, once it has committed."""

    lane: str
    wake: bool = False
    stops: tuple[tuple[int, int], ...] = ()
    """(record, attempt) pairs that are shut out."""
    changed: tuple[int, ...] = ()
    jobs: tuple[tuple[str, int, float], ...] = ()
    also_wake: tuple[str, ...] = ()
    """Other threads, whose turns need wait no longer."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Core:
    settings: Settings
    store: Store
    storage: Storage
    lanes: Lanes
    holds: Holds
    signals: Signals
    jobs: Jobs
    routing: Routing
    agents: Agents
    sealer: Sealer
    metrics: Metrics
    tracing: Tracing

    async def tell(self, news: News) -> None:
        for record_id, attempt in news.stops:
            self.signals.send(Subject.STOP, news.lane, f"{record_id}:{attempt}")
        for record_id in news.changed:
            self.signals.send(Subject.CHANGED, news.lane, str(record_id))
        try:
            if news.wake:
                await self.lanes.wake(news.lane)
            if news.also_wake:
                await asyncio.gather(*map(self.lanes.wake, news.also_wake))
            for job in news.jobs:
                await self.jobs.defer(*job)
        except LanesUnavailableError:
            # The work is in SQL already, so it is only late: the sweep wakes it.
            return
