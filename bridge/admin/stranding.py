"""Ending the work of a route that no worker has, so that it fails in sight and holds up nothing."""

from collections.abc import Collection, Mapping

from sqlalchemy import bindparam, exists, select, union

from bridge.delivery.notices import notices_for
from bridge.delivery.outbox import IN_LINE, read_parts, stop_parts
from bridge.intake.steering import start_over
from bridge.runtime.news import News
from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.base import Time
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import records
from bridge.threads.closing import end_turn
from bridge.threads.envelopes import read_envelope
from bridge.threads.generations import IS_OPEN, open_records
from bridge.threads.inputs import has_acted
from bridge.threads.records import OPEN, RECORDS, Ending, amend_records, close_records, live_records
from bridge.threads.work import Work
from bridge.values.messages import Target

STRANDED = "no worker had its route"
_A_STEP = 100

Owed = tuple[Route, Target, str, int, str]
"""A notice, with the ids of its record and its thread."""

_NOW = bindparam("now", type_=Time)
# A send that is not yet due loses nothing by waiting for its route.
_SEND_IS_DUE = (records.c.kind == "operator") & (records.c.due_at <= _NOW)
# A claim that has not run out may be a last worker's, which will settle it.
_UNCLAIMED = IN_LINE & (
    (outbox.c.status == "pending") | ((outbox.c.status == "sending") & (outbox.c.due_at <= _NOW))
)
_WITH_WORK = union(
    select(records.c.route).where(OPEN),
    select(records.c.route).where(_SEND_IS_DUE),
    select(outbox.c.route).where(_UNCLAIMED),
)
_ahead = records.alias("ahead")
_THEIRS = RECORDS.where(among(records.c.route, "routes"), IS_OPEN).limit(_A_STEP)
# One that ended out of its turn would enter the history ahead of those before it.
_HEADS = _THEIRS.where(
    OPEN,
    ~exists().where(
        _ahead.c.generation_id == records.c.generation_id,
        _ahead.c.id < records.c.id,
        _ahead.c.closed_at.is_(None),
        _ahead.c.kind != "operator",
    ),
)
_DUE_SENDS = _THEIRS.where(_SEND_IS_DUE)
_PARTS = select(outbox).where(among(outbox.c.route, "routes"), _UNCLAIMED).limit(_A_STEP)


def stranded_routes(tx: Tx, served: Collection[str]) -> set[str]:
    """Those that have work waiting, and are not served."""
    return set(tx.scalars(_WITH_WORK, now=tx.now)).difference(served)


def fail_messages(tx: Tx, routes: list[str]) -> list[News]:
    """One step. It gives no news once there is nothing more to do, as do the two below."""
    threads, told = [row.thread for row in tx.all(_HEADS, routes=routes)], []
    tx.lock(threads)
    for thread in threads:
        told.append(news := News(thread))
        for record in open_records(tx, thread):
            if record.route not in routes:
                news.wake = record.route
                break
            if record.status == "paused":
                # Its question closes with it, so a later run has to ask again.
                start_over(tx, record, news)
            end_turn(tx, live_records(tx, [record.id])[record.id], "failed", STRANDED, news)
            news.wake = ""
    return told


def owed_notices(tx: Tx, routes: Mapping[str, Route], record_ids: list[int]) -> list[Owed]:
    """One for each address whose messages these were. No worker would take it from the outbox."""
    tx.lock(row.thread for row in live_records(tx, record_ids).values())
    owed: dict[tuple[str, str], Owed] = {}
    for _, record in sorted(live_records(tx, record_ids).items()):
        route = routes.get(record.route)
        if not (route and record.reason == STRANDED and record.kind == "message"):
            continue
        notices, target = notices_for(tx, route, record), read_envelope(tx, record).target
        acted = has_acted(tx, record, Work.decode(record.work))
        notice = notices.failed_midway if acted else notices.failed
        if notice and route.read_back:
            ref = contents.put_one(tx, record.generation_id, contents.encode_text(notice))
            amend_records(tx, "answer_ref", {record.id: ref})
        # Only the head of a line can have acted, and it comes first.
        thread_id = contents.get(tx, [record.thread_id_ref])[record.thread_id_ref].decode()
        owed.setdefault((route.name, target.address), (route, target, notice, record.id, thread_id))
    return list(owed.values())


def fail_sends(tx: Tx, routes: list[str]) -> list[News]:
    found = tx.all(_DUE_SENDS, routes=routes, now=tx.now)
    tx.lock(row.thread for row in found)
    rows = live_records(tx, [row.id for row in found]).values()
    close_records(tx, [Ending(row.id, "failed", STRANDED, row.answer_ref) for row in rows])
    return [News(row.thread, changed=(row.id,)) for row in rows]


def fail_parts(tx: Tx, routes: list[str]) -> list[News]:
    found = tx.all(_PARTS, routes=routes, now=tx.now)
    tx.lock(row.queue for row in found)
    rows = read_parts(tx, [row.id for row in found])
    stop_parts(tx, [row for row in rows if row.status == "pending"], "failed", STRANDED)
    lapsed = [row for row in rows if row.status == "sending" and (row.due_at or 0) <= tx.now]
    stop_parts(tx, lapsed, "held", f"its sender stopped mid-send, and {STRANDED}")
    return [News(row.queue) for row in rows]
