"""Giving a thread back to its agent when its operators have been quiet for the route's time.

The time runs from the thread's row in `waits`: its hand-off, an operator's latest message, or the
first that the participant has written since. So "hello??" does not put the return off, and an
operator has the whole time to answer.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby, takewhile

from sqlalchemy import bindparam, select

from bridge.admin.takeover import TAKEN_OVER
from bridge.delivery.notices import notice_afterwards, notices_for, tell_meanwhile
from bridge.delivery.queueing import queue_notice
from bridge.intake.revising import is_remembered
from bridge.intake.steering import MAX_CARRIED
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Route, Routing
from bridge.senders.opt_outs import has_opted_out
from bridge.store import Store, Tx
from bridge.store.sql import among
from bridge.store.tables.inbox import waits
from bridge.store.tables.threads import generations, records
from bridge.threads import modes
from bridge.threads.envelopes import read_envelope
from bridge.threads.generations import IS_OPEN, open_records
from bridge.threads.records import RECORDS, RecordRow, live_records, reopen_silent
from bridge.threads.work import Work
from bridge.values.frozen import replace

_MANUAL = ["handoff", "attended"]
_QUIET = (
    select(waits.c.id, waits.c.since)
    .where(among(waits.c.kind, "kinds"), waits.c.since <= bindparam("before"))
    .where(waits.c.route == bindparam("route"))
    .order_by(waits.c.since)
    .limit(bindparam("most"))
)
_WAIT = (
    select(waits, generations.c.thread)
    .join(generations, generations.c.id == waits.c.id)
    .where(waits.c.id == bindparam("id"), IS_OPEN)
)
_LATEST = (
    RECORDS.where(records.c.generation_id == bindparam("id"), records.c.closed_at.is_not(None))
    .order_by(records.c.id.desc())
    .limit(MAX_CARRIED + 1)
)


def quiet_threads(tx: Tx, routes: Mapping[str, Route], most: int) -> Iterator[int]:
    """The generations that are due to go back. A route that takes none back costs nothing."""
    for name, route in routes.items():
        if quiet_s := route.config.hand_back_seconds:
            for row in tx.all(
                _QUIET, kinds=_MANUAL, before=tx.now - quiet_s, route=name, most=most
            ):
                if not _is_due(route, row.since, tx.now):
                    break
                yield row.id


async def hand_back(
    store: Store, announcer: Announcer, routing: Routing, generation_id: int
) -> None:
    if news := await store.transact(_hand_back, routing.known, generation_id):
        await announcer.tell(news)


def _is_due(route: Route, since: float, now: float) -> bool:
    """A night is no silence: whoever was told that the team is back at nine is kept for it."""
    quiet_s, hours = route.config.hand_back_seconds, route.config.hours
    if not quiet_s or now - since < quiet_s:
        return False
    return not hours or hours.was_open_for(quiet_s, since, now)


def _hand_back(tx: Tx, routes: Mapping[str, Route], generation_id: int) -> News | None:
    tx.lock(row.thread for row in tx.all(_WAIT, id=generation_id))
    wait = tx.first(_WAIT, id=generation_id)
    if not (wait and (route := routes.get(wait.route)) and _is_due(route, wait.since, tx.now)):
        return None
    # A message that is on its way to `silent` would be missed by both. The sweep comes again.
    if open_records(tx, wait.thread):
        return None
    modes.hand_back(tx, generation_id, route.name, "timeout")
    news = News(wait.thread)
    if wait.kind == "attended":
        return news
    latest: list[RecordRow] = [
        row for row in tx.all(_LATEST, id=generation_id) if row.kind != "event"
    ]
    since_operator = list(takewhile(lambda row: row.kind != "operator", latest))
    waiting = [row for row in reversed(since_operator) if (row.closed_at or 0) >= wait.since]
    reopened = _reopen(tx, [row for row in waiting if _is_unanswered(tx, row)], news)
    # A "thanks" to an operator who has helped is owed no apology.
    helped = len(waiting) == len(since_operator) < len(latest)
    # Those whose turn handed the thread off, or was cut short by the takeover.
    left = [r.id for r in waiting if Work.decode(r.work).handed_off or r.reason == TAKEN_OVER]
    if left or (reopened and not helped):
        _apologise(tx, routes, (reopened or left)[0], news)
    return news


def _is_unanswered(tx: Tx, record: RecordRow) -> bool:
    """Not one that was unsent, redacted or only overheard, nor the turn that handed off."""
    return (
        record.status == "silent"
        and record.reason is None
        and bool(record.attempt)
        and not Work.decode(record.work).handed_off
        and is_remembered(tx, record)
        and read_envelope(tx, record).kind != "reaction"
    )


def _reopen(tx: Tx, unanswered: list[RecordRow], news: News) -> list[int]:
    """Each sender's run of messages becomes one turn. They are in the history already."""

    def voice(row: RecordRow) -> object:
        return row.id if Work.decode(row.work).alone else (row.sender, row.route)

    carriers = []
    for _, run in groupby(unanswered, voice):
        rows = list(run)
        merged = {each for row in rows for each in (*Work.decode(row.work).carried, row.id)}
        sources = sorted(live_records(tx, list(merged)).values())
        published = tuple(each for row in sources for each in (row.history_ids or "").split())
        last = rows[-1]
        carried = tuple(row.id for row in sources if row.id != last.id)
        work = replace(Work.decode(last.work), carried=carried, published=published, beside=None)
        reopen_silent(tx, last.id, work)
        news.wake, news.changed = news.wake or last.route, (*news.changed, *carried, last.id)
        carriers.append(last.id)
    return carriers


def _apologise(tx: Tx, routes: Mapping[str, Route], record_id: int, news: News) -> None:
    record = live_records(tx, [record_id])[record_id]
    route = routes.get(record.route)
    if route and not has_opted_out(tx, route, read_envelope(tx, record).target):
        notice = notices_for(tx, route, record).handed_back
        if record.closed_at is None:
            tell_meanwhile(tx, route, record, notice, news)
            return
        news.changed += (record.id,)
        for queued in notice_afterwards(tx, route, record.id, notice):
            queue_notice(tx, queued, news)
