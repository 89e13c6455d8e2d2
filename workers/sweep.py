"""Finding in SQL whatever is due, so that a lost wake-up only ever makes something late."""

import asyncio
from collections.abc import Mapping

from sqlalchemy import Column, Delete, bindparam, delete, func, literal_column, select

from bridge.admin.returning import quiet_threads
from bridge.config.settings import Settings
from bridge.delivery.accounts import TROUBLED_ROUTES, end_idle_outages
from bridge.delivery.outbox import HEAD_IDS, PARKED
from bridge.history import erasing
from bridge.lanes.base import Jobs, Lanes
from bridge.runtime.news import Job
from bridge.runtime.routing import Route
from bridge.senders import pairings
from bridge.store import Store, Tx
from bridge.store.tables.base import Time
from bridge.store.tables.outbox import early_reports, outbox, paces
from bridge.store.tables.people import erasures, link_codes
from bridge.store.tables.routes import routes
from bridge.store.tables.schedules import schedules
from bridge.store.tables.threads import (
    allowances,
    generations,
    late_forgets,
    outages,
    records,
    seen,
    spending,
)
from bridge.threads.records import OPEN

DEDUPE_S = 8 * 86_400
_EARLY_REPORT_S = 3600
_MOST = 5000

_SOON = bindparam("soon", type_=Time)
_first = records.alias("first")
_WAITING_THREADS = (
    select(generations.c.thread, _first.c.route)
    .join(_first, _first.c.generation_id == generations.c.id)
    .where(
        _first.c.id.in_(
            select(func.min(records.c.id)).where(OPEN).group_by(records.c.generation_id)
        ),
        _first.c.status == "accepted",
        # One from the future was accepted before the clock was set back.
        (_first.c.accepted_at <= bindparam("before")) | (_first.c.accepted_at > _SOON),
        func.coalesce(_first.c.due_at, 0) <= bindparam("now", type_=Time),
    )
)
_DUE_RECORDS = select(records.c.id, records.c.due_at).where(records.c.due_at <= _SOON)
_CLOSED = generations.c.closed_at
# What each job is owed for, as (row id, due time). A job is deferred ahead of its time where that
# is known, so it runs on time and not at the next sweep.
_DUE = {
    Job.DELIVER: select(outbox.c.id, outbox.c.due_at).where(
        outbox.c.id.in_(HEAD_IDS),
        ~PARKED,
        (outbox.c.due_at <= bindparam("now"))
        | ((outbox.c.status == "pending") & (outbox.c.due_at <= _SOON)),
    ),
    Job.RELEASE: select(func.max(outbox.c.id), literal_column("0"))
    .where(PARKED)
    .group_by(outbox.c.route),
    Job.EXPIRE_QUESTION: _DUE_RECORDS.where(records.c.status == "paused"),
    Job.RETRY_TURN: _DUE_RECORDS.where(
        records.c.retry_at.is_not(None), records.c.due_at > bindparam("now")
    ),
    Job.PROBE: select(outages.c.id, outages.c.probe_at).where(outages.c.probe_at <= _SOON),
    Job.SEND_SCHEDULED: _DUE_RECORDS.where(records.c.kind == "operator"),
    # Only the first: its job goes on to the rest.
    Job.WAKE_AGENTS: select(literal_column("0"), schedules.c.due_at).where(
        schedules.c.id
        == select(schedules.c.id)
        .order_by(schedules.c.due_at)
        .limit(1)
        .correlate(None)
        .scalar_subquery(),
        schedules.c.due_at <= _SOON,
    ),
    Job.DROP_DRAFT: select(records.c.id, records.c.accepted_at).where(
        records.c.draft.is_not(None), records.c.status != "accepted"
    ),
    # A door gets one lease to finish its own teardown, and so to report what it erased.
    Job.TEAR_DOWN: select(generations.c.id, _CLOSED)
    .where(bindparam("lease_ago") >= _CLOSED)
    .union_all(select(generations.c.id, literal_column("0")).where(_CLOSED > _SOON)),
    Job.FORGET_AGAIN: select(late_forgets.c.id, late_forgets.c.due_at).where(
        late_forgets.c.due_at <= _SOON
    ),
    Job.ERASE: select(erasures.c.id, literal_column("0")).where(erasures.c.done_at.is_(None)),
    Job.DELETE_ROUTE: select(routes.c.id, literal_column("0")).where(routes.c.deleting),
}
# These stay owed while a hook fails, and thousands of one route's must not hide another's.
_DUE |= {
    job: select(_DUE[job].subquery()).order_by(func.random())
    for job in (Job.TEAR_DOWN, Job.FORGET_AGAIN)
}
_DUE = {job: statement.limit(_MOST) for job, statement in _DUE.items()}


def _expiry(time: Column[float]) -> Delete:
    [key] = time.table.primary_key
    old = time <= bindparam("before")
    return delete(time.table).where(
        old, key.in_(select(key).where(old).limit(_MOST).correlate(None))
    )


_EXPIRIES = [
    (_expiry(seen.c.at), DEDUPE_S),
    (_expiry(early_reports.c.at), _EARLY_REPORT_S),
    (_expiry(allowances.c.renews_at), 0),
    (_expiry(spending.c.renews_at), 0),
    (_expiry(link_codes.c.expires_at), 0),
    (_expiry(paces.c.drained_at), 0),
]


async def sweep(
    settings: Settings,
    store: Store,
    lanes: Lanes,
    jobs: Jobs,
    known: Mapping[str, Route],
    *,
    settled_s: float,
) -> None:
    """Records younger than `settled_s` are left to the wake-ups that are on their way."""

    def look(tx: Tx) -> tuple[dict[str, str], list[tuple[str, int, float]]]:
        times = {
            "now": tx.now,
            "soon": tx.now + settings.sweep_seconds,
            "lease_ago": tx.now - settings.lease_seconds,
        }
        owed = [
            (str(job), row[0], row[1]) for job, due in _DUE.items() for row in tx.all(due, **times)
        ]
        owed += [(Job.FINISH_REDACTION, each, 0) for each in erasing.owed_erasures(tx, _MOST)]
        owed += [(Job.HAND_BACK, each, 0) for each in quiet_threads(tx, known, _MOST)]
        return dict(tx.all(_WAITING_THREADS, before=tx.now - settled_s, **times)), owed

    threads, owed = await store.query(look)
    if threads:
        await lanes.revive(threads)
    await asyncio.gather(*(jobs.defer(*job) for job in owed))
    if await store.query(lambda tx: tx.first(TROUBLED_ROUTES)):
        await store.transact(end_idle_outages)


async def tidy(store: Store) -> None:
    """Drop the rows that have had their time, in bounded steps."""
    for statement, age_s in _EXPIRIES:
        while await store.transact(_expire, statement, age_s) == _MOST:
            continue
    if await store.transact(pairings.erase_expired):
        await store.scrub()


def _expire(tx: Tx, statement: Delete, age_s: float) -> int:
    return tx.run(statement, before=tx.now - age_s)
