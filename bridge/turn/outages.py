"""Outages of a route's agent: while it is down a few turns probe it, and the rest wait in SQL.

An outage has a row from the first run that asks to be tried again until no turn waits. The agent is
down once several turns have failed with no success between them. Each success lets a few more go,
so that a provider which has only just come back does not meet the whole backlog at once.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, select

from bridge.runtime.news import Announcer, Job, News
from bridge.store import Row, Store, Tx
from bridge.store.sql import among, checked, upsert
from bridge.store.tables.base import Time
from bridge.store.tables.threads import generations, outages, records
from bridge.threads.generations import IS_OPEN
from bridge.threads.records import release_records
from bridge.values.outages import LONGEST_PROBE_GAP_S, backoff_s, too_many, with_failures

AGENT_DOWN = "the agent is down"
"""Why a turn waits that has not had a try of its own."""
PROBES = 3
_RELEASED_A_SUCCESS = 8

_ALL = select(outages)
_OF_ROUTES = _ALL.where(among(outages.c.route, "routes"))
_BY_ID = select(outages).where(outages.c.id == bindparam("id"))
_WRITE = upsert(outages)
_END = delete(outages).where(outages.c.id == bindparam("id"))
_NOW = bindparam("now", type_=Time)
_WAITING = select(records.c.id).where(
    records.c.route == bindparam("route"), records.c.retry_at.is_not(None)
)
# Their threads are not locked, so any that another transaction is changing is passed over.
_LONGEST_PARKED = (
    _WAITING.where(records.c.retry_at <= _NOW, records.c.due_at > _NOW)
    .order_by(records.c.retry_at)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)
_LONGEST_UNTRIED = _LONGEST_PARKED.where(records.c.reason == AGENT_DOWN)
_ANY_WAITING = _WAITING.limit(1)
_THREADS = (
    select(generations.c.thread, records.c.route)
    .join(records, records.c.generation_id == generations.c.id)
    .where(among(records.c.id, "ids"), checked(IS_OPEN))
)


def _is_down(outage: Row) -> bool:
    return too_many(outage.failed)


def routes_down(tx: Tx) -> set[str]:
    return {row.route for row in tx.all(_ALL) if _is_down(row)}


def _locked(tx: Tx, routes: Collection[str], if_free: Collection[str] = ()) -> dict[str, Row]:
    """Most of the time there are no such routes, and then no lock is taken."""
    if not (routes or if_free):
        return {}
    tx.lock(tx.digest("outage", route) for route in routes)
    optional = {tx.digest("outage", route): route for route in if_free}
    free = [optional[digest] for digest in optional.keys() - tx.try_lock(optional)]
    return {row.route: row for row in tx.all(_OF_ROUTES, routes=[*routes, *free])}


def let_through(tx: Tx, routes: Sequence[str]) -> list[bool]:
    """Whether each of the turns on these routes may call its agent."""
    seen_down = [row.route for row in tx.all(_OF_ROUTES, routes=list({*routes})) if _is_down(row)]
    down = {route: row for route, row in _locked(tx, seen_down).items() if _is_down(row)}
    if not down:
        return [True] * len(routes)
    left = Counter({route: row.probes for route, row in down.items()})
    allowed = []
    for route in routes:
        allowed.append(route not in down or left[route] > 0)
        left[route] = max(left[route] - 1, 0)
    tx.each(_WRITE, [row._asdict() | {"probes": left[route]} for route, row in down.items()])
    return allowed


def note_runs(
    tx: Tx, succeeded: Counter[str], failed: Mapping[str, list[int]], news: News
) -> set[str]:
    """Take in a batch's runs, by route. Returns those of the routes whose agent is down.

    `failed` has a route with no records for turns that waited without a run.
    """
    if not (succeeded or failed):
        return set()
    seen = tx.all(_OF_ROUTES, routes=list({*succeeded, *failed}))
    needed = {*failed, *(row.route for row in seen if _is_down(row))}
    # One more success of an agent that is up is not worth every worker's commits queueing for.
    found, down = _locked(tx, needed, {row.route for row in seen} - needed), set()
    for route in {*found, *failed}:
        row = found[route]._asdict() if route in found else _open(tx, route, news)
        if succeeded[route]:
            row |= {"failed": "", "since": tx.now}
            _release(tx, route, succeeded[route] * _RELEASED_A_SUCCESS, news)
        else:
            row["failed"] = with_failures(row["failed"], failed[route])
            if too_many(row["failed"]):
                down.add(route)
        tx.each(_WRITE, [row])
    return down


async def wake_turn(store: Store, announcer: Announcer, record_id: int) -> None:
    for thread, route in await store.query(lambda tx: tx.all(_THREADS, ids=[record_id])):
        await announcer.tell(News(thread, wake=route))


async def probe(store: Store, announcer: Announcer, outage_id: int) -> None:
    """Let a few waiting turns, or else new ones, try the agent."""
    await announcer.tell(await store.transact(_probe, outage_id))


def _probe(tx: Tx, outage_id: int) -> News:
    news = News("")
    routes = [row.route for row in tx.all(_BY_ID, id=outage_id)]
    for outage in _locked(tx, routes).values():
        if not tx.first(_ANY_WAITING, route=outage.route):
            tx.run(_END, id=outage.id)
        elif outage.probe_at <= tx.now:
            probe_at = tx.now + min(backoff_s(tx.now - outage.since), LONGEST_PROBE_GAP_S)
            tx.each(_WRITE, [outage._asdict() | {"probes": PROBES, "probe_at": probe_at}])
            news.jobs += ((Job.PROBE, outage.id, probe_at),)
            _release(tx, outage.route, PROBES, news)
    return news


def _open(tx: Tx, route: str, news: News) -> dict[str, Any]:
    [row_id], probe_at = tx.new_ids(1), tx.now + backoff_s(0)
    news.jobs += ((Job.PROBE, row_id, probe_at),)
    row = {"id": row_id, "route": route, "since": tx.now, "failed": ""}
    return row | {"probes": 0, "probe_at": probe_at}


def _release(tx: Tx, route: str, most: int, news: News) -> None:
    """Half go to turns that have had no try, or those that always ask for another would keep the
    agent down for everyone."""
    for parked, share in ((_LONGEST_UNTRIED, (most + 1) // 2), (_LONGEST_PARKED, most)):
        if ids := tx.scalars(parked, route=route, now=tx.now, most=min(share, most)):
            release_records(tx, ids)
            news.also_wake += tuple((thread, route) for thread in tx.scalars(_THREADS, ids=ids))
            most -= len(ids)
