"""Putting what happened in a transaction into the outbox, as that transaction ends."""

import asyncio
from collections.abc import Callable
from functools import partial

from bridge.delivery.queueing import Bulletin, queue_bulletins
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Routing
from bridge.store import Tx
from bridge.team.posting import Poster, team_for
from bridge.team.webhooks import events_for
from bridge.threads.generations import GenerationRow, read_generations
from bridge.values.happenings import Happening


class Telling:
    """The store's witness."""

    def __init__(self, routing: Routing, announcer: Announcer, public_url: str | None) -> None:
        self._poster = Poster(public_url)
        self._routing, self._announcer = routing, announcer
        self._waking: set[asyncio.Task[None]] = set()

    def __call__(self, tx: Tx) -> Callable[[], None] | None:
        subscribers = self._routing.subscribers
        wanted = {what for each in subscribers.values() for what in each.events}
        events = [each for each in tx.happened if each.type in wanted]
        posted = [(each, team) for each in tx.happened if (team := team_for(self._routing, each))]
        if not (events or posted):
            return None
        live = _live_generations(tx, events + [each for each, _ in posted])
        bulletins: list[Bulletin] = [*events_for(tx, subscribers, events, live)]
        for each, team in posted:
            bulletins += self._poster.tell(tx, team, each, live.get(each.generation_id))
        jobs = tuple((Job.DELIVER, due.id, 0) for due in queue_bulletins(tx, bulletins))
        return partial(self._wake, News("", jobs=jobs))

    def _wake(self, news: News) -> None:
        # Not awaited, since the store's next batch would then wait on Redis.
        self._waking.add(task := asyncio.create_task(self._announcer.tell(news)))
        task.add_done_callback(self._waking.discard)

    async def close(self) -> None:
        if self._waking:
            await asyncio.wait(self._waking)


def _live_generations(tx: Tx, happenings: list[Happening]) -> dict[int | None, GenerationRow]:
    """Under their threads' locks, so that a delete finds whatever is queued for them."""
    ids = list({each.generation_id for each in happenings if each.generation_id})
    tx.lock(row.thread for row in read_generations(tx, ids).values())
    return {n: row for n, row in read_generations(tx, ids).items() if row.closed_at is None}
