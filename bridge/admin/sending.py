"""Operator sends, now or at a set time."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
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
from bridge.intake.admission import already_seen
from bridge.intake.intake import check_text
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route, Routing
from bridge.senders.opt_outs import OPTED_OUT, check_not_opted_out, has_opted_out
from bridge.store import Store, Tx, contents
from bridge.store.contents import encode_text
from bridge.store.tables.threads import authors, records, seen
from bridge.threads import waits
from bridge.threads.closing import cancel_record
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.generations import (
    IS_OPEN,
    Place,
    list_under_routes,
    locate,
)
from bridge.threads.ids import history_id
from bridge.threads.locking import ThreadLocks, check_not_paused
from bridge.threads.names import ThreadName, open_thread, reach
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
from bridge.values.messages import Part, Reply, Target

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
    text: str
    key: str
    send_at: float | None


@dataclass(eq=False, repr=False)
class Sending:
    store: Store
    locks: ThreadLocks
    announcer: Announcer
    routing: Routing
    delivery: Delivery

    def __post_init__(self) -> None:
        self._places: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_PUBLISHED_AT_ONCE)
        )

    async def send(
        self,
        route: Route,
        to: ThreadName | Target,
        text: str,
        *,
        key: str | None = None,
        send_at: datetime | None = None,
    ) -> tuple[int | None, str]:
        """Returns the record's id and its thread's. A `key` makes a retry safe."""
        check_text(text)
        store = self.store
        place, envelope = await store.transact(reach, route, to)
        due_at = send_at.timestamp() if send_at and send_at.timestamp() > store.clock() else None
        send = _Send(place, envelope, text, key or secrets.token_hex(16), due_at)
        if due_at:
            record_id, fresh = await store.transact(_store, send)
            if record_id and fresh:
                await self.announcer.tell(
                    News(place.thread, jobs=((Job.SEND_SCHEDULED, record_id, due_at),))
                )
            return record_id, place.thread_id
        parts = await route.render(Reply(text))

        def commit(tx: Tx) -> tuple[int | None, Claim | Due | None]:
            record_id, fresh = _store(tx, send)
            if not (record_id and fresh):
                return record_id, None
            check_not_paused(tx, place.thread)
            return record_id, self._publish(
                tx, route, live_records(tx, [record_id])[record_id], parts
            )

        async def commit_and_send() -> int | None:
            record_id, head = await store.transact(commit)
            await self.announcer.tell(News(place.thread, changed=(record_id or 0,)))
            await self.delivery.drain(head)
            return record_id

        return await self.locks.under_lane(place.thread, commit_and_send), place.thread_id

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
        stored = await store.query(contents.get, [record.answer_ref])
        if record.answer_ref not in stored:
            return
        parts = await route.render(Reply(stored[record.answer_ref].decode()))

        def commit(tx: Tx) -> Claim | Due | None:
            # It may have been cancelled, or sent by another worker, during the wait for the lane.
            due = lock_record(tx, record_id)
            if due is None or due.closed_at:
                return None
            if has_opted_out(tx, route, read_envelope(tx, due).target):
                cancel_record(tx, due, OPTED_OUT, News(due.thread))
                return None
            return self._publish(tx, route, due, parts)

        async def commit_and_send() -> None:
            head = await store.transact(commit)
            on_stored()
            await self.announcer.tell(News(record.thread, changed=(record_id,)))
            await self.delivery.drain(head)

        await self.locks.under_lane(record.thread, commit_and_send)

    def _publish(
        self, tx: Tx, route: Route, record: RecordRow, parts: Sequence[Part]
    ) -> Claim | Due | None:
        text = contents.get(tx, [record.answer_ref])[record.answer_ref].decode()
        message_id = history_id(record.id, "reply")
        message = NewMessage(message_id, "assistant", text, {"by": "operator"}, record.answer_ref)
        hosted.append_groups(tx, [Group(record.generation_id, [message])])
        close_records(tx, [Ending(record.id, "answered", None, record.answer_ref, message_id)])
        if not record.due_at:
            waits.attend(tx, record.generation_id)
        reply = reply_to(tx, route, record, parts, text, record.answer_ref)
        reply.precedence = (Precedence.SCHEDULED if record.due_at else Precedence.OPERATOR).value
        return queue_replies(tx, [reply], self.delivery.claim_s)[0] if parts else None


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
    check_not_opted_out(tx, place.route, send.envelope.target)
    owner = open_thread(tx, place)
    refs = contents.put(tx, [(owner, send.envelope.encode()), (owner, encode_text(send.text))])
    [record_id] = tx.new_ids(1)
    row = record_row(tx, record_id, owner, route, kind="operator", due_at=send.send_at)
    insert_records(tx, [row | {"envelope_ref": refs[0], "answer_ref": refs[1]}])
    tx.insert(seen, [{"digest": digest, "record_id": record_id, "at": tx.now}])
    if place.member:
        tx.insert(
            authors, [{"record_id": record_id, "generation_id": owner, "sender": place.member}]
        )
    list_under_routes(tx, {(owner, route): record_id})
    return record_id, True
