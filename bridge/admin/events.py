"""An application's events, now or later, and an operator's hand on a thread's schedules."""

import asyncio
import secrets
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from bridge.admin.records import LOOK_AGAIN_S, Records
from bridge.admin.waking import allowance_of, place_of, run_of
from bridge.config.settings import Settings
from bridge.intake.admission import Allowances, already_seen
from bridge.intake.intake import check_text
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Route
from bridge.senders.opt_outs import check_not_opted_out
from bridge.senders.unprompted import refusal
from bridge.store import Store, Tx, contents
from bridge.store.tables.threads import generations, records, seen
from bridge.threads.envelopes import Envelope
from bridge.threads.event_records import NewEvent, cancel_schedules, store_events
from bridge.threads.generations import (
    IS_OPEN,
    OPEN_ID,
    Place,
    list_under_routes,
    locate,
    lock_open_generation,
    open_generations,
    read_generations,
    sender_digest,
)
from bridge.threads.names import ThreadName, open_thread, reach
from bridge.threads.schedules import (
    ListedSchedule,
    NewSchedule,
    ScheduleRow,
    add_schedules,
    describe_schedules,
    read_schedules,
    schedules_by_id,
    schedules_in,
)
from bridge.threads.views import Record
from bridge.values.errors import (
    ConflictError,
    ForbiddenError,
    NotFoundError,
    QueueFullError,
    RateLimitedError,
)
from bridge.values.frozen import replace
from bridge.values.messages import Sender, Target
from bridge.values.schedules import When, plan
from bridge.values.templates import NamedTemplate

_LATEST_WRITTEN = (
    select(records.c.envelope_ref)
    .where(records.c.generation_id == bindparam("id"), records.c.route == bindparam("route"))
    .where(records.c.kind != "operator")
    .order_by(records.c.id.desc())
    .limit(1)
)
_EARLIER = select(generations.c.id).where(generations.c.context_of == bindparam("person"), IS_OPEN)


@dataclass(frozen=True, slots=True)
class AppEvent:
    route: Route
    to: ThreadName | Target
    text: str
    key: str | None = None
    """Makes a retry safe."""
    when: When | None = None
    template: NamedTemplate | None = None


@dataclass(eq=False, repr=False)
class Events:
    settings: Settings
    store: Store
    announcer: Announcer
    records: Records

    async def send(self, event: AppEvent) -> tuple[int, str]:
        """Returns the id of its record or, if it is for later, its schedule; and its thread's."""
        check_text(event.text)
        event = replace(event, key=event.key or secrets.token_hex(16))
        row_id, place, news = await self.store.transact(self._store, event)
        await self.announcer.tell(news)
        return row_id, place.thread_id

    async def record(self, row_id: int, wait_s: float) -> Record | None:
        """The record of what `send` has named, after waiting up to so long for it to end. One that
        is for later has none yet, so its schedule is shown as one."""
        store, records = self.store, self.records
        deadline = store.clock() + wait_s
        while isinstance(found := await store.query(_pending, row_id), Record):
            if (left_s := deadline - store.clock()) <= 0:
                return found
            await asyncio.sleep(min(left_s, LOOK_AGAIN_S))
        return await records.wait(found, max(0, deadline - store.clock()))

    async def schedules(self, thread: ThreadName) -> list[ListedSchedule]:
        return await self.store.query(lambda tx: describe_schedules(tx, _schedules_of(tx, thread)))

    async def cancel(self, thread: ThreadName, key: str) -> None:
        def cancel(tx: Tx) -> News:
            tx.lock([thread.digest])
            rows = [find_schedule(tx, thread, key)]
            cancel_schedules(tx, thread.digest, rows, [key], news := News(thread.digest))
            return news

        await self.announcer.tell(await self.store.transact(cancel))

    def _store(self, tx: Tx, event: AppEvent) -> tuple[int, Place, News]:
        route, config = event.route, event.route.config
        place, envelope, sender = _recipient(tx, route, event.to)
        envelope.template = route.checked(event.template)
        digest, news = (
            tx.digest("event", route.name, place.address, event.key or ""),
            News(place.thread),
        )
        for known in already_seen(tx, [digest]).values():
            return known or 0, place, news
        check_not_opted_out(tx, route, envelope.target)
        if why := refusal(tx, route, envelope, sender):
            raise ForbiddenError(why, code="not_allowed")
        owner = open_thread(tx, place)
        if event.when:
            zone, least_s = config.timezone, config.least_schedule_seconds
            schedule = plan("", event.text, event.when, now=tx.now, zone=zone, least_s=least_s)
            if sum(not row.made_in for row in schedules_in(tx, [owner])) >= config.max_schedules:
                raise ConflictError(
                    f"a thread has at most {config.max_schedules} scheduled events",
                    code="too_many_schedules",
                )
            new = NewSchedule(schedule, owner, route.name, sender, envelope, news)
            [row_id] = add_schedules(tx, [new])
            list_under_routes(tx, {(owner, route.name): row_id})
        else:
            self._check_room(tx, place)
            now = NewEvent(owner, route.name, sender, envelope, event.text, news, place.member)
            [row_id] = store_events(tx, [now])
        tx.insert(seen, [{"digest": digest, "record_id": row_id, "at": tx.now}])
        return row_id, place, news

    def _check_room(self, tx: Tx, place: Place) -> None:
        """Half of the line is kept for the participant's own messages."""
        most = max(1, self.settings.thread_queue_depth // 2)
        if open_generations(tx, [place.thread])[place.thread].waiting >= most:
            raise QueueFullError(f"the thread already has {most} messages and events waiting")
        if cap := place.route.config.turns_per_hour:
            allowances = Allowances(tx, [name := allowance_of(tx, place.thread, by_agent=False)])
            if wait_s := allowances.spend(name, cap):
                reason = f"the thread has had this hour's {cap} events"
                raise RateLimitedError(reason, retry_after_s=wait_s)
            allowances.save()


def _recipient(tx: Tx, route: Route, to: ThreadName | Target) -> tuple[Place, Envelope, str | None]:
    """The located place, the envelope, and the digest of the participant of a direct thread."""
    place, reached = reach(tx, route, to)
    generation = lock_open_generation(tx, place.thread)
    envelope = Envelope(reached.target, Sender(place.address), kind="event")
    if reached.group or (generation and not generation.sender and not generation.person_id):
        return place, replace(envelope, sender=Sender(""), group=True), None
    sender = (generation and generation.sender) or sender_digest(tx, route.name, place.address)
    refs = tx.scalars(_LATEST_WRITTEN, id=generation.id, route=route.name) if generation else ()
    for latest in map(Envelope.decode, contents.get(tx, refs).values()):
        if latest.target.address == place.address:
            envelope.sender, sender = latest.sender, sender_digest(tx, route.name, latest.sender.id)
    # A mailbox is linked by its sender, whatever the address of the conversation.
    locate(tx, [place := place_of(route, envelope)])
    return place, envelope, sender


def find_schedule(tx: Tx, thread: ThreadName, key: str) -> ScheduleRow:
    for row in _schedules_of(tx, thread):
        if row.key == key:
            return row
    raise NotFoundError("this thread has no such schedule")


def _schedules_of(tx: Tx, thread: ThreadName) -> list[ScheduleRow]:
    ids = tx.scalars(OPEN_ID, thread=thread.digest)
    if thread.person_id:
        ids += tx.scalars(_EARLIER, person=thread.person_id)
    return schedules_in(tx, ids)


def _pending(tx: Tx, row_id: int) -> Record | int:
    """An application's schedule as a record, or else the id of the record to read."""
    rows = [row for row in schedules_by_id(tx, [row_id]) if not row.made_in]
    for row, (schedule, _) in zip(rows, read_schedules(tx, rows), strict=True):
        ref = read_generations(tx, [row.generation_id])[row.generation_id].thread_id_ref
        return Record(
            message_id=row.key,
            thread_id=contents.get(tx, [ref])[ref].decode(),
            status="accepted",
            route=row.route,
            kind="event",
            text=schedule.text,
            due_at=schedule.due_at,
        )
    return next(iter(already_seen(tx, [run_of(tx, row_id)]).values()), None) or row_id
