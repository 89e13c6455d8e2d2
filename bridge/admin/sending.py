"""Operator sends, now or at a set time."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam

from bridge.delivery.claiming import Claim, Due
from bridge.delivery.outbox import Precedence
from bridge.delivery.queueing import queue_replies, reply_to
from bridge.delivery.sender import Delivery
from bridge.history import hosted
from bridge.history.codec import NewMessage
from bridge.history.publishing import Group
from bridge.history.storage import Storage
from bridge.intake.admission import already_seen
from bridge.intake.intake import check_text
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route, Routing
from bridge.senders.opt_outs import OPTED_OUT, check_not_opted_out, has_opted_out
from bridge.store import Store, Tx, contents
from bridge.store.contents import encode_text
from bridge.store.tables.threads import authors, records, seen
from bridge.threads import waits
from bridge.threads.answers import (
    annotated,
    answer_message,
    store_record_files,
    stored_as,
    unsent_files,
)
from bridge.threads.closing import cancel_record, make_way
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.expecting import Expected
from bridge.threads.generations import (
    IS_OPEN,
    Place,
    list_under_routes,
    locate,
    open_records,
)
from bridge.threads.locking import ThreadLocks
from bridge.threads.names import ThreadName, open_thread, reach
from bridge.threads.offers import decode_reply, open_offer, store_elements
from bridge.threads.questions import stored_name
from bridge.threads.records import (
    RECORDS,
    Ending,
    RecordRow,
    close_records,
    insert_records,
    live_records,
    lock_record,
    record_row,
)
from bridge.threads.work import Work
from bridge.values.errors import UnavailableError
from bridge.values.frozen import replace
from bridge.values.messages import Part, Reply, Target
from bridge.values.templates import NamedTemplate
from bridge.values.tokens import with_tokens

# Each has a transaction of its own, and a crowd of them must not keep turns from the store.
_PUBLISHED_AT_ONCE = 4
_LONGEST_PLACE_S = 0.25

_NEXT_SCHEDULED = (
    RECORDS.where(records.c.generation_id == bindparam("generation"), IS_OPEN)
    .where(records.c.closed_at.is_(None), records.c.kind == "operator")
    .where(records.c.route == bindparam("route"), records.c.due_at.is_not(None))
    .order_by(records.c.due_at, records.c.id)
    .limit(1)
)


@dataclass(frozen=True, slots=True)
class _Send:
    place: Place
    envelope: Envelope
    reply: Reply
    key: str
    send_at: float | None
    operator: str | None
    expect: Expected | None
    named: str
    """The thread that the expectation is of. A linked address's own is not the one written to."""


@dataclass(eq=False, repr=False)
class Sending:
    store: Store
    locks: ThreadLocks
    announcer: Announcer
    routing: Routing
    delivery: Delivery
    storage: Storage

    def __post_init__(self) -> None:
        self._places: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_PUBLISHED_AT_ONCE)
        )

    async def send(
        self,
        route: Route,
        to: ThreadName | Target,
        said: str | Reply,
        *,
        key: str | None = None,
        send_at: datetime | None = None,
        operator: str | None = None,
        expect: Expected | None = None,
        template: NamedTemplate | None = None,
    ) -> tuple[int | None, str]:
        """Returns the record's id and its thread's. A `key` makes a retry safe."""
        reply = with_tokens(said if isinstance(said, Reply) else Reply(said))
        if reply.text.strip() or not (reply.is_rich or reply.files):
            check_text(reply.text)
        store = self.store
        place, envelope = await store.transact(reach, route, to)
        envelope.template = route.checked(template)
        due_at = send_at.timestamp() if send_at and send_at.timestamp() > store.clock() else None
        named = to.digest if isinstance(to, ThreadName) else place.thread
        send = _Send(
            place, envelope, reply, key or secrets.token_hex(16), due_at, operator, expect, named
        )
        if due_at:
            record_id, fresh = await store.transact(_store, send)
            if record_id and fresh:
                await self.announcer.tell(
                    News(place.thread, jobs=((Job.SEND_SCHEDULED, record_id, due_at),))
                )
            return record_id, place.thread_id
        if reply.files:
            return await self._send_with_files(route, send), place.thread_id
        parts = await route.render(reply)

        def commit(tx: Tx) -> tuple[int | None, Claim | Due | None]:
            record_id, fresh = _store(tx, send)
            if not (record_id and fresh):
                return record_id, None
            record = live_records(tx, [record_id])[record_id]
            message = answer_message(record_id, reply, by="operator")
            return record_id, self._publish(tx, route, record, reply, message, parts)

        async def commit_and_send() -> int | None:
            record_id, head = await store.transact(commit)
            await self.announcer.tell(News(place.thread, changed=(record_id or 0,)))
            await self.delivery.drain(head)
            return record_id

        return await self.locks.under_lane(place.thread, commit_and_send), place.thread_id

    async def _send_with_files(self, route: Route, send: _Send) -> int | None:
        """Files can be uploaded only for a thread that is open, so it is first stored as due."""

        def store_as_due(tx: Tx) -> tuple[int | None, RecordRow | None]:
            record_id, fresh = _store(tx, replace(send, send_at=tx.now))
            if not (record_id and fresh):
                return record_id, None
            return record_id, live_records(tx, [record_id])[record_id]

        record_id, record = await self.store.transact(store_as_due)
        if record:
            # It is stored, so the sweep will send it.
            with suppress(UnavailableError):
                await self._send_due(route, record, on_stored=lambda: None)
        return record_id

    async def send_scheduled(self, record_id: int) -> None:
        """Jobs run in any order, so that of a thread's first send goes on to those behind it."""
        record = await self.store.read(_records, record_id)
        if (
            record is None
            or record.closed_at
            or not (route := await self.routing.find(record.route))
        ):
            return
        await (places := self._places[route.name]).acquire()
        placed = True

        def give_place() -> None:
            nonlocal placed
            if placed:
                placed = False
                places.release()

        # One that waits for a busy thread does not keep the rest waiting.
        timer = asyncio.get_running_loop().call_later(_LONGEST_PLACE_S, give_place)
        try:
            first = await self.store.query(_next_scheduled, record)
            due = first if first and first.id == record_id else None
            while due and not self.delivery.leaving:
                await self._send_due(route, due, on_stored=give_place)
                due = await self.store.query(_due_after, due)
        finally:
            timer.cancel()
            give_place()

    async def _send_due(
        self, route: Route, record: RecordRow, on_stored: Callable[[], None]
    ) -> None:
        store, record_id = self.store, record.id
        if not (reply := await store.query(_stored_reply, record)):
            return
        parts, history = await route.render(reply), record.generation_id
        message = answer_message(record_id, reply, by="operator")
        if reply.files:
            [message] = await hosted.stage(self.storage, history, [message])

        def commit(tx: Tx) -> Claim | Due | None:
            # It may have been cancelled, or sent by another worker, during the wait for the lane.
            due = lock_record(tx, record_id)
            if due is None or due.closed_at:
                return None
            if has_opted_out(tx, route, read_envelope(tx, due).target):
                cancel_record(tx, due, OPTED_OUT, News(due.thread))
                return None
            return self._publish(tx, route, due, reply, message, parts)

        async def commit_and_send() -> None:
            head = await store.transact(commit)
            on_stored()
            await self.announcer.tell(News(record.thread, changed=(record_id,)))
            await self.delivery.drain(head)

        try:
            await self.locks.under_lane(record.thread, commit_and_send)
        finally:
            if reply.files:
                await hosted.unstage(self.storage, history, [message])

    def _publish(
        self,
        tx: Tx,
        route: Route,
        record: RecordRow,
        reply: Reply,
        message: NewMessage,
        parts: Sequence[Part],
    ) -> Claim | Due | None:
        work = Work.decode(record.work)
        for name in contents.get(tx, [work.operator_ref]).values():
            message = annotated(message, operator=name.decode())
        message = stored_as(message, record.answer_ref, work.elements_ref)
        if (line := open_records(tx, record.thread)) and line[0].status == "paused":
            make_way(tx, line, reply.text)
        hosted.append_groups(tx, [Group(record.generation_id, [message])])
        close_records(tx, [Ending(record.id, "answered", None, record.answer_ref, message.id)])
        contents.erase(tx, work.file_refs)
        if work.elements_ref:
            open_offer(tx, record, work.elements_ref, reply, parts)
        queued = reply_to(tx, route, record, parts, reply.text, record.answer_ref)
        scheduled = (record.due_at or 0) > record.accepted_at
        if not scheduled:
            waits.attend(tx, record.generation_id)
        queued.precedence = (Precedence.SCHEDULED if scheduled else Precedence.OPERATOR).value
        return queue_replies(tx, [queued], self.delivery.claim_s)[0] if queued.parts else None


def _store_the_rest(tx: Tx, owner: int, reply: Reply, operator: str | None) -> Work:
    named = {"operator": operator} if operator else {}
    elements = answer_message(0, reply, by="operator", **named).metadata
    return Work(
        elements_ref=store_elements(tx, owner, elements) if reply.is_rich else None,
        file_refs=store_record_files(tx, owner, reply.files),
        has_files=bool(reply.files),
        operator_ref=contents.put_some(tx, [(owner, stored_name(operator))])[0],
    )


def _stored_reply(tx: Tx, record: RecordRow) -> Reply | None:
    work = Work.decode(record.work)
    values = contents.get(tx, [record.answer_ref, work.elements_ref])
    files = [file for each in unsent_files(tx, record) if (file := each.read(tx))]
    # Another worker may have sent it, and erased these.
    if record.answer_ref not in values or 2 * len(files) != len(work.file_refs):
        return None
    reply = decode_reply(values[record.answer_ref].decode(), values.get(work.elements_ref))
    return replace(reply, files=tuple(files))


def _records(tx: Tx, ids: list[int]) -> list[RecordRow | None]:
    found = live_records(tx, ids)
    return [found.get(record_id) for record_id in ids]


def _next_scheduled(tx: Tx, beside: RecordRow) -> RecordRow | None:
    row: RecordRow | None
    row = tx.first(_NEXT_SCHEDULED, generation=beside.generation_id, route=beside.route)
    return row


def _due_after(tx: Tx, sent: RecordRow) -> RecordRow | None:
    row = _next_scheduled(tx, sent)
    return row if row and row.id != sent.id and (row.due_at or 0) <= tx.now else None


def _store(tx: Tx, send: _Send) -> tuple[int | None, bool]:
    place, route = send.place, send.place.route.name
    locate(tx, [place])
    digest = tx.digest("operator send", route, place.address, send.key)
    if known := already_seen(tx, [digest]):
        return known[digest], False
    if send.expect:
        send.expect.check(tx, send.named)
    check_not_opted_out(tx, place.route, send.envelope.target)
    owner = open_thread(tx, place)
    reply = send.reply
    refs = contents.put(tx, [(owner, send.envelope.encode()), (owner, encode_text(reply.text))])
    [record_id] = tx.new_ids(1)
    row = record_row(tx, record_id, owner, route, kind="operator", due_at=send.send_at)
    if reply.is_rich or reply.files or send.operator:
        row["work"] = _store_the_rest(tx, owner, reply, send.operator).encode()
    insert_records(tx, [row | {"envelope_ref": refs[0], "answer_ref": refs[1]}])
    tx.insert(seen, [{"digest": digest, "record_id": record_id, "at": tx.now}])
    if place.member:
        tx.insert(
            authors, [{"record_id": record_id, "generation_id": owner, "sender": place.member}]
        )
    list_under_routes(tx, {(owner, route): record_id})
    return record_id, True
