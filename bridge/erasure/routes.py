"""Forgetting everything that belongs to one route."""

import math
from collections.abc import Awaitable, Callable

from sqlalchemy import bindparam, delete, exists, func, literal_column, select

from bridge.config.settings import Settings
from bridge.delivery.outbox import (
    UNSENT,
    locked_parts,
    refile_parts,
    stop_parts,
    withdraw_records,
)
from bridge.erasure.closing import close_threads, drop_people
from bridge.erasure.eraser import THREADS_A_BATCH, Eraser, Setbacks, then_rest
from bridge.lanes.leases import Leases
from bridge.runtime.news import Announcer, News
from bridge.senders import pairings
from bridge.store import Row, Store, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.people import former_links, links, numbers
from bridge.store.tables.threads import generations, records, states, thread_index
from bridge.threads import schedules, waits
from bridge.threads.closing import cancel_record
from bridge.threads.links import lock_people, note_departures
from bridge.threads.names import person_by_id, person_routes, with_absorbed
from bridge.threads.records import RECORDS, amend_records
from bridge.threads.state import NOBODY
from bridge.values.threads import once_deleted

Step = Callable[[], Awaitable[object]]

_ON_ROUTE = thread_index.c.route == bindparam("route")
_elsewhere = thread_index.alias("elsewhere")
_SHARED = exists().where(
    _elsewhere.c.generation_id == generations.c.id, _elsewhere.c.route != bindparam("route")
) | exists().where(
    links.c.person_id == generations.c.person_id, links.c.route != bindparam("route")
)
_OWN_THREADS = (
    select(generations.c.thread)
    .join(thread_index, thread_index.c.generation_id == generations.c.id)
    .where(_ON_ROUTE, ~_SHARED)
)
_NEXT_THREADS = (
    _OWN_THREADS.add_columns(thread_index.c.position)
    .where(thread_index.c.position > bindparam("cursor"))
    .order_by(thread_index.c.position)
    .limit(THREADS_A_BATCH)
)
_COUNT = select(func.count()).select_from(_OWN_THREADS.distinct().subquery())
_UNLIST = delete(thread_index).where(_ON_ROUTE)
_LINKED_HERE = links.c.route == bindparam("route")
_LINKED_PEOPLE = (
    select(links.c.person_id)
    .where(_LINKED_HERE)
    .union(select(former_links.c.person_id).where(former_links.c.route == bindparam("route")))
)
_UNLINK = delete(links).where(_LINKED_HERE).returning(links)
_DELETE_NUMBERS = delete(numbers).where(numbers.c.route == bindparam("route"))
_UNCLOSED = RECORDS.where(records.c.closed_at.is_(None), records.c.route == bindparam("route"))
_LISTED = (
    select(generations)
    .join(thread_index, thread_index.c.generation_id == generations.c.id)
    .where(_ON_ROUTE)
)
_SHARED_RECORDS = select(records.c.id).where(
    among(records.c.generation_id, "ids"), records.c.route == bindparam("route")
)
_WHY = "its route was deleted"
# A literal, or the partial index would go unused.
_DELETE_STATES = (
    delete(states)
    .where(states.c.subject == literal_column(str(NOBODY)), states.c.route == bindparam("route"))
    .returning(states.c.value_ref)
)


async def forget_route(
    settings: Settings,
    store: Store,
    leases: Leases,
    announcer: Announcer,
    eraser: Eraser,
    route: str,
    is_owed: Step,
    drop: Step,
) -> int:
    """Erase a route's own threads and unlink its addresses, once it takes no more messages.

    A person thread that other routes share stays. `drop` scrubs, and frees the route's name.
    """
    [count] = await store.query(lambda tx: tx.scalars(_COUNT, route=route))
    # The sweep joins in while the door is still at it, and two would take twice the store's time.
    async with leases.door(store.digest("route", route), wait_s=math.inf, retry_s=1):
        # Whoever had the lease may have finished, and the name may be a new route's by now.
        if not await is_owed():
            return int(count)
        cursor, setbacks = 0, Setbacks()
        while rows := await store.query(_next_threads, route, cursor):
            async with then_rest():
                with setbacks.noted():
                    await eraser.delete_now([row.thread for row in rows])
            if setbacks.first:
                cursor = rows[-1].position
        setbacks.raise_first()
        await announcer.tell(*await store.transact(_end_in_shared_threads, route))
        owed, news = await store.transact(_detach, route, settings.turn_timeout_seconds)
        await eraser.finish(owed, news)
        await drop()
    return int(count) + len(owed)


def _next_threads(tx: Tx, route: str, cursor: int) -> list[Row]:
    return tx.all(_NEXT_THREADS, route=route, cursor=cursor)


def _end_in_shared_threads(tx: Tx, route: str) -> list[News]:
    """End the route's open work, which no worker could do now and the person's other routes would
    wait on for ever. What stays is refiled, out of the sight of a later route of this name."""
    shared = tx.all(_LISTED, route=route)
    tx.lock(row.thread for row in shared)
    news = []
    for record in tx.all(_UNCLOSED, route=route):
        news.append(News(record.thread, wake=route))
        cancel_record(tx, record, _WHY, news[-1])
    ids = [row.id for row in shared]
    schedules.erase_of_route(tx, ids, route)
    parts = [part for part in locked_parts(tx, generation_ids=ids) if part.route == route]
    stop_parts(tx, [part for part in parts if part.status in UNSENT], "discarded", _WHY)
    withdraw_records(tx, [p.record_id for p in parts if p.record_id and p.status == "sending"])
    waits.leave_route(tx, ids, route)
    refile_parts(tx, parts, once_deleted(route))
    refiled = tx.scalars(_SHARED_RECORDS, ids=ids, route=route)
    amend_records(tx, "route", dict.fromkeys(refiled, once_deleted(route)))
    return news


def _detach(tx: Tx, route: str, turn_timeout_s: float) -> tuple[list[int], list[News]]:
    """A person who is left with no route goes too."""
    lock_people(tx)
    touched = [person_by_id(tx, each) for each in tx.scalars(_LINKED_PEOPLE, route=route)]
    note_departures(tx, tx.all(_UNLINK, route=route))
    contents.erase(tx, tx.scalars(_DELETE_STATES, route=route))
    tx.run(_DELETE_NUMBERS, route=route)
    pairings.erase_of_route(tx, route=route)
    tx.run(_UNLIST, route=route)
    stranded = [
        each
        for person in touched
        if person and not person.merged_into and not person_routes(tx, person)
        for each in with_absorbed(tx, person)
    ]
    closed = close_threads(tx, [each.thread for each in stranded], turn_timeout_s)
    drop_people(tx, stranded)
    return closed
