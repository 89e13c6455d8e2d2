"""Erasing what has had its time: records past their retention, and idle threads."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import Select, bindparam, exists, select

from bridge.config.settings import Settings
from bridge.delivery.outbox import IN_LINE, IS_REPLY, expire_bulletins
from bridge.delivery.posts import expire_posts
from bridge.erasure.blanking import drop_records
from bridge.erasure.closing import close_generations
from bridge.erasure.eraser import THREADS_A_BATCH, Eraser, TeardownIncompleteError, then_rest
from bridge.people.reach import LISTINGS
from bridge.runtime.news import News
from bridge.runtime.routing import Routing
from bridge.store import Row, Store, Tx
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.store.tables.schedules import schedules
from bridge.store.tables.threads import generations, records, thread_index
from bridge.threads.generations import GENERATIONS, IS_OPEN, GenerationRow
from bridge.threads.records import RECORDS
from bridge.threads.staleness import context_readers

RECORDS_A_BATCH = 200

# Ids and positions rise with time, so both walks start at the oldest row and stop at the first
# that is too young. That spares every turn an index on its times.
_OLDEST_RECORDS = (
    select(records.c.id, records.c.accepted_at.label("at"))
    .where(records.c.id > bindparam("cursor"))
    .order_by(records.c.id)
    .limit(RECORDS_A_BATCH)
)
_QUIETEST_THREADS = (
    select(*thread_index.c["generation_id", "position"], thread_index.c.active_at.label("at"))
    .where(
        thread_index.c.route == bindparam("route"), thread_index.c.position > bindparam("cursor")
    )
    .order_by(thread_index.c.position)
    .limit(THREADS_A_BATCH)
)

_carrier = records.alias("carrier")
_EXPIRED = RECORDS.where(
    among(records.c.id, "ids"),
    IS_OPEN,
    records.c.closed_at <= bindparam("before"),
    records.c.draft.is_(None),
    ~exists().where(outbox.c.record_id == records.c.id, IN_LINE),
    ~exists().where(_carrier.c.id == records.c.merged_into, _carrier.c.closed_at.is_(None)),
)
_PART_QUEUES = select(outbox.c.queue).where(among(outbox.c.record_id, "ids"))

_AT_REST = GENERATIONS.where(
    IS_OPEN,
    ~exists().where(records.c.generation_id == generations.c.id, records.c.closed_at.is_(None)),
    ~exists().where(schedules.c.generation_id == generations.c.id),
    ~exists().where(outbox.c.generation_id == generations.c.id, IN_LINE, IS_REPLY),
)

_LAST_CLOSED = (
    select(records.c.closed_at)
    .where(records.c.generation_id == bindparam("id"))
    .order_by(records.c.id.desc())
    .limit(1)
)


class Retention:
    def __init__(self, settings: Settings, store: Store, routing: Routing, eraser: Eraser) -> None:
        self._settings, self._store, self._routing = settings, store, routing
        self._eraser = eraser
        # At first, because the process before this one may have died between erasing and scrubbing.
        self._owes_scrub = True

    async def expire_records(self) -> int:
        """Erase closed and settled records that are past their retention, and count them."""
        store, cursor, count = self._store, 0, 0
        before = store.clock() - self._settings.answer_retention_seconds
        while rows := await store.query(_old, _OLDEST_RECORDS, before, cursor=cursor):
            async with then_rest():
                self._owes_scrub |= bool(ids := await store.query(_expired, rows, before))
                count += await store.transact(_expire, ids, before) if ids else 0
            cursor = rows[-1].id
        self._owes_scrub |= bool(await store.transact(expire_bulletins, before))
        await store.transact(expire_posts, before)
        if self._owes_scrub:
            await store.scrub()
            self._owes_scrub = False
        return count

    async def forget_idle_threads(self) -> int:
        """Delete the threads that have been idle for their route's time, and count them."""
        store, count = self._store, 0
        limits = {
            name: route.config.forget_idle_seconds
            for name, route in self._routing.known.items()
            if route.config.forget_idle_seconds
        }
        timeout_s = self._settings.turn_timeout_seconds
        for route, idle_s in limits.items():
            cursor, before = 0, store.clock() - idle_s
            while rows := await store.query(
                _old, _QUIETEST_THREADS, before, route=route, cursor=cursor
            ):
                async with then_rest():
                    ids = [row.generation_id for row in rows]
                    closed, news = await store.transact(close_idle, ids, limits, timeout_s)
                    prompt = await self._tear_down(closed, news)
                cursor, count = rows[-1].position, count + len(closed)
                if not prompt:
                    # Its other threads wait for the next round, so hung hooks do not pile up fast.
                    break
        return count

    async def _tear_down(self, closed: list[int], news: list[News]) -> bool:
        """Say whether it took less than a lease. From then on the sweep has each thread that is
        left, as a job of its own."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.lease_seconds):
                with suppress(TeardownIncompleteError):
                    await self._eraser.finish(closed, news)
            return True
        return False


def _old(tx: Tx, walk: Select[Any], before: float, /, **where: object) -> list[Row]:
    return [row for row in tx.all(walk, **where) if row.at <= before]


def _expired(tx: Tx, rows: list[Row], before: float) -> list[int]:
    return tx.scalars(_EXPIRED, ids=[row.id for row in rows], before=before)


def _expire(tx: Tx, ids: list[int], before: float) -> int:
    threads = [row.thread for row in tx.all(_EXPIRED, ids=ids, before=before)]
    # The queues too, so that an operator cannot put a failed part back in line meanwhile.
    tx.lock([*threads, *tx.scalars(_PART_QUEUES, ids=ids)])
    return drop_records(tx, tx.all(_EXPIRED, ids=ids, before=before))


def close_idle(
    tx: Tx, ids: list[int], limits: Mapping[str, float], turn_timeout_s: float
) -> tuple[list[int], list[News]]:
    """Judged under the lock that intake takes, so a thread that has just got a message stays."""
    tx.lock(row.thread for row in tx.all(_AT_REST, ids=ids))
    idle = {row.id for row in tx.all(_AT_REST, ids=ids) if not _is_read(tx, row)}
    for listing in tx.all(LISTINGS, ids=list(idle)):
        # A turn may end, or a scheduled send leave, long after it was listed.
        ended = filter(None, tx.scalars(_LAST_CLOSED, id=listing.generation_id))
        idle_s = tx.now - max([listing.active_at, *ended])
        if listing.route not in limits or idle_s < limits[listing.route]:
            idle.discard(listing.generation_id)
    return sorted(idle), close_generations(tx, sorted(idle), turn_timeout_s)


def _is_read(tx: Tx, generation: GenerationRow) -> bool:
    """A person's earlier thread is in use for as long as their own thread reads it."""
    return any(each.person_id == generation.context_of for each in context_readers(tx, generation))
