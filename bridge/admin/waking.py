"""Turning schedules that are due into events, at a pace that leaves room for live replies.

Records are ordered by id, so none can be made ahead. Each is stored in the transaction that moves
its schedule to the next time. The rest after a batch is several times what the store took, so this
slows as live traffic grows.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam, func, select

from bridge.config.settings import Settings
from bridge.delivery.sender import Delivery
from bridge.intake.admission import Allowances
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route, Routing
from bridge.senders.unprompted import refusal
from bridge.store import Store, Tx
from bridge.store.sql import among, checked
from bridge.store.tables.schedules import schedules
from bridge.store.tables.threads import records, seen
from bridge.threads.envelopes import Envelope
from bridge.threads.event_records import NewEvent, store_events
from bridge.threads.generations import Place, ensure_generations, locate, open_generations
from bridge.threads.names import deleted_routes, latest_envelope
from bridge.threads.schedules import (
    ScheduleRow,
    erase_schedules,
    move_schedules,
    read_schedules,
    schedules_by_id,
    set_due,
)
from bridge.values.errors import UnavailableError
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.schedules import Schedule, next_run

log = structlog.get_logger()

# Enough to share their commits, and few enough that a live turn is not long behind them.
_A_BATCH = 3
# The turns that a batch starts cost several times what storing them did.
_REST_FACTOR, _LEAST_REST_S, _LONGEST_REST_S = 4, 0.01, 0.5
_SURVEY_S = 1.0
_PUT_OFF_S = 60
# One that has not begun after this is taken to wait behind its thread, and to want no slot.
_BEGINS_WITHIN_S = 30
_FULL_REST_S = 0.05

_IS_DUE = schedules.c.due_at <= bindparam("now")
_DUE_ROUTES = select(schedules.c.route).where(_IS_DUE).distinct()
_NEXT_DUE = select(func.min(schedules.c.due_at)).where(~_IS_DUE)
_DUE = (
    select(schedules.c.id)
    .where(_IS_DUE, schedules.c.route == bindparam("route"))
    .order_by(schedules.c.due_at)
    .limit(bindparam("most"))
)
_OPEN = select(records.c.id).where(
    among(records.c.id, "ids"), checked(records.c.closed_at.is_(None))
)
_WANTING_SLOTS = _OPEN.add_columns(records.c.unfinished_runs).where(
    checked(records.c.due_at.is_(None))
)


@dataclass(slots=True)
class _Woken:
    news: News
    record_id: int | None = None


@dataclass(slots=True)
class _Due:
    row: ScheduleRow
    schedule: Schedule
    envelope: Envelope
    place: Place


class Waking:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        announcer: Announcer,
        routing: Routing,
        delivery: Delivery,
    ) -> None:
        self._settings, self._store, self._announcer = settings, store, announcer
        self._routing, self._delivery = routing, delivery
        self._busy = self._stirred = False
        self._started: dict[str, dict[int, float]] = defaultdict(dict)
        """For each route, when each of the events that may still be running was stored."""

    async def wake(self, _: int = 0) -> None:
        """Go on until nothing is due. A call meanwhile only makes sure of one more look."""
        self._stirred = True
        if self._busy:
            return
        self._busy = True
        try:
            while self._stirred and not self._delivery.leaving:
                self._stirred = False
                names, next_at = await self._store.query(_survey)
                if next_at and next_at < self._store.clock() + 2 * self._settings.sweep_seconds:
                    await self._announcer.tell(News("", jobs=((Job.WAKE_AGENTS, 0, next_at),)))
                # Those of a route that this worker lacks wait for one that has it.
                if due := [name for name in names if name in self._routing.known]:
                    await self._take_turns(due)
                    self._stirred = True
        finally:
            self._busy = False

    async def run_early(self, row_id: int) -> int | None:
        """Run a schedule as if it were due. Gives its event's record, unless it was put off."""

        def run(tx: Tx) -> _Woken:
            tx.lock(row.thread for row in schedules_by_id(tx, [row_id]))
            set_due(tx, row_id, tx.now)
            return self._run_schedules(tx, [row_id])[0]

        woken = await self._store.transact(run)
        await self._announcer.tell(woken.news)
        return woken.record_id

    async def _take_turns(self, names: list[str]) -> None:
        """A batch of each route in turn, so that one's crowd keeps no other's reminder waiting."""
        until = time.monotonic() + _SURVEY_S
        while names and time.monotonic() < until and not self._delivery.leaving:
            began = time.monotonic()
            more, ran = await self._batch(name := names.pop(0))
            if more:
                names.append(name)
            rest_s = (time.monotonic() - began) * _REST_FACTOR
            least_s = _LEAST_REST_S if ran else _FULL_REST_S
            await asyncio.sleep(min(max(rest_s, least_s), _LONGEST_REST_S))

    async def _batch(self, name: str) -> tuple[bool, bool]:
        """Say whether the route may have more, and whether any were run. Its events get a quarter
        of the worker's slots."""
        store, now = self._store, time.monotonic()
        started = self._started[name]
        most = max(1, self._settings.max_concurrent_turns // 4)

        def look(tx: Tx) -> tuple[list[int], list[int]]:
            rows = tx.all(_WANTING_SLOTS, ids=list(started)) if started else []
            running = [n for n, runs in rows if runs or started[n] > now - _BEGINS_WITHIN_S]
            room = max(0, min(_A_BATCH, most - len(running)))
            return running, tx.scalars(_DUE, route=name, now=tx.now, most=room)

        running, ids = await store.query(look)
        self._started[name] = started = {each: started[each] for each in running}
        woken = await asyncio.gather(*map(self._wake_one, ids))
        started |= {each.record_id: now for each in woken if each.record_id}
        await asyncio.gather(*(self._announcer.tell(each.news) for each in woken))
        return len(ids) == _A_BATCH or len(running) + len(ids) >= most, bool(ids)

    async def _wake_one(self, row_id: int) -> _Woken:
        try:
            return await self._store.write(self._run_schedules, row_id)
        except UnavailableError:
            raise
        except Exception as error:
            # Left where it is, it would be first in every batch.
            log.error("schedule.failed", row=row_id, error=describe(error))
            await self._store.transact(set_due, row_id, self._store.clock() + _PUT_OFF_S)
            return _Woken(News(""))

    def _run_schedules(self, tx: Tx, ids: list[int]) -> list[_Woken]:
        outcomes = {each: _Woken(News("")) for each in ids}
        due = _located(tx, ids, self._routing.known)
        strays = [each.row.id for each in due if not _still_leads_there(each)]
        erase_schedules(tx, strays)
        due = [each for each in due if each.row.id not in strays]
        outcomes |= _run(tx, due, self._settings.thread_queue_depth)
        return [outcomes[each] for each in ids]


def _survey(tx: Tx) -> tuple[list[str], float | None]:
    return tx.scalars(_DUE_ROUTES, now=tx.now), tx.scalars(_NEXT_DUE, now=tx.now)[0]


def _located(tx: Tx, ids: list[int], routes: Mapping[str, Route]) -> list[_Due]:
    """Those that are still due, with their threads locked. Another worker may have been first."""
    tx.lock(row.thread for row in schedules_by_id(tx, ids))
    rows = [row for row in schedules_by_id(tx, ids) if row.due_at <= tx.now and row.route in routes]
    due = [
        _Due(row, schedule, envelope, place_of(routes[row.route], envelope))
        for row, (schedule, envelope) in zip(rows, read_schedules(tx, rows), strict=True)
    ]
    locate(tx, [each.place for each in due])
    # A turn of the person's thread may have cancelled one before that was locked.
    linked = [each.row.id for each in due if each.place.thread != each.row.thread]
    gone = {*linked} - {row.id for row in schedules_by_id(tx, linked)}
    due = [each for each in due if each.row.id not in gone]
    return sorted(due, key=lambda each: (each.row.due_at, each.row.id))


def place_of(route: Route, envelope: Envelope) -> Place:
    return Place(route, envelope.target.address, envelope.group, sender=envelope.sender.id)


def _still_leads_there(due: _Due) -> bool:
    """Otherwise it would take a person's conversation to an address that has left it, or bring
    back a person's thread that was deleted."""
    place, row = due.place, due.row
    return place.thread == row.thread or (place.person_id or 0) == row.context_of


def _run(tx: Tx, due: Sequence[_Due], depth: int) -> dict[int, _Woken]:
    found = open_generations(tx, {each.place.thread for each in due})
    waiting = defaultdict(int, {thread: row.waiting for thread, row in found.items()})
    unanswered = {*tx.scalars(_OPEN, ids=[e.row.record_id for e in due if e.row.record_id])}
    capped = [each for each in due if each.place.route.config.turns_per_hour]
    allowances = Allowances(tx, [_allowance(tx, each) for each in capped])
    deleted = deleted_routes(tx, [each.place for each in due])
    moves: dict[int, tuple[float, int | None]] = {}
    running = []
    for each in due:
        row, thread, cap = each.row, each.place.thread, each.place.route.config.turns_per_hour
        if row.record_id in unanswered:
            # Its last run still waits, and stands for this one too.
            wait_s = (_next_run(tx, each) or tx.now + _PUT_OFF_S) - tx.now
        elif waiting[thread] >= max(1, depth // 2) or row.route in deleted:
            wait_s = _PUT_OFF_S
        else:
            wait_s = allowances.spend(_allowance(tx, each), cap) if cap else 0
        if wait_s:
            moves[row.id] = tx.now + wait_s, row.record_id
        else:
            waiting[thread] += 1
            running.append(each)
    allowances.save()
    owners = ensure_generations(tx, [(each.place, each.row.sender) for each in running], found)
    events = [_event(tx, each, owners[each.place.thread]) for each in running]
    outcomes, names = {}, []
    for each, event, record_id in zip(running, events, store_events(tx, events), strict=True):
        outcomes[each.row.id] = _Woken(event.news, record_id)
        if due_at := _next_run(tx, each):
            moves[each.row.id] = due_at, record_id
        elif not each.row.made_in:
            names.append({"digest": run_of(tx, each.row.id), "record_id": record_id, "at": tx.now})
    move_schedules(tx, moves)
    erase_schedules(tx, [each.row.id for each in running if each.row.id not in moves])
    tx.insert(seen, names)
    return outcomes


def run_of(tx: Tx, schedule_id: int) -> str:
    """What the record of an application's scheduled event is found by, once it has one."""
    return tx.digest("run of a schedule", str(schedule_id))


def allowance_of(tx: Tx, thread: str, *, by_agent: bool) -> str:
    """Neither uses up the other's turns, nor the participant's."""
    return tx.digest("schedules" if by_agent else "events", thread)


def _allowance(tx: Tx, due: _Due) -> str:
    return allowance_of(tx, due.place.thread, by_agent=bool(due.row.made_in))


def _next_run(tx: Tx, due: _Due) -> float | None:
    """From now, and not from its last due time, so the runs that it has missed come to one."""
    cron = due.schedule.cron
    return next_run(cron, due.schedule.zone, tx.now) if cron else None


def _event(tx: Tx, due: _Due, generation_id: int) -> NewEvent:
    row, place, envelope = due.row, due.place, due.envelope
    if latest := latest_envelope(tx, row.route, place.thread):
        # The latest message knows of a move, and of when WhatsApp's window was last opened.
        moved = latest.target.address != place.address
        if (moved and not place.person_id) or not (moved or envelope.group):
            envelope = replace(envelope, target=latest.target)
    author = row.sender if envelope.group else place.member
    why = refusal(tx, place.route, envelope, row.sender)
    text, news = due.schedule.text, News(place.thread)
    return NewEvent(generation_id, row.route, row.sender, envelope, text, news, author, why)
