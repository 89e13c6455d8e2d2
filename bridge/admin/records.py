"""Reading records: one, a thread's transcript, or one as soon as it ends."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, SerializationInfo, field_serializer
from pydantic_core import from_json
from sqlalchemy import bindparam, or_, select

from bridge.admin.views import NO_CURSOR, Page, maybe_moment, moment, paginate
from bridge.agents.turn import Question
from bridge.core.core import Core, Subject
from bridge.core.questions import open_question
from bridge.core.records import RECORDS, Envelope, Status, Work
from bridge.core.threads import IS_OPEN
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import generations, records
from bridge.values.failures import Error
from bridge.values.messages import Sender

DeliveryStatus = Literal[
    "failed", "held", "pending", "sending", "discarded", "accepted", "delivered", "sent"
]
# A reply is as far along as its most troubled part.
_WORST_FIRST = ("failed", "held", "sending", "pending", "discarded", "accepted", "delivered")
# Signals can be lost, so a waiting caller also looks this often.
_LOOK_AGAIN_S = 1.0

FOR_READERS = "read"
"""The context in which a record is written out with its error."""

UNEXPIRED = or_(records.c.closed_at.is_(None), records.c.closed_at > bindparam("since"))
VISIBLE = RECORDS.where(IS_OPEN, UNEXPIRED)
_BY_ID = VISIBLE.where(among(records.c.id, "ids"))
_GENERATION = select(generations.c.id).where(generations.c.thread == bindparam("thread"), IS_OPEN)
# By one id and not by a join, or PostgreSQL sorts the whole thread to find a page of it.
_OF_THREAD = VISIBLE.where(
    records.c.generation_id == _GENERATION.correlate(None).scalar_subquery()
).limit(bindparam("most"))
_OLDEST_FIRST = _OF_THREAD.where(records.c.id > bindparam("cursor")).order_by(records.c.id)
_NEWEST_FIRST = _OF_THREAD.where(records.c.id < bindparam("cursor")).order_by(records.c.id.desc())
_PARTS = select(outbox.c.record_id, outbox.c.status, outbox.c.reason).where(
    among(outbox.c.record_id, "ids")
)


class DeliveryState(BaseModel):
    status: DeliveryStatus
    reason: str | None = None


class FileNote(BaseModel):
    name: str
    media_type: str


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int


class Record(BaseModel):
    """One inbound message or operator send, with its reply."""

    message_id: str
    thread_id: str
    status: Status
    route: str | None = None
    kind: Literal["message", "operator"] = "message"
    sender: Sender | None = None
    text: str | None = None
    text_by: Literal["sender", "operator"] = "sender"
    """Who wrote `text`. An operator can edit a message, and run its turn again."""
    files: list[FileNote] = []
    interim: list[str] = []
    """What the agent sent ahead of its answer."""
    answer: str | None = None
    notice: str | None = None
    """What the gateway told the participant in place of an answer."""
    question: Question | None = None
    reason: str | None = None
    error: Error | None = None
    """Why its turn failed, or its latest try. Only a key with the `read` grant is shown it."""
    usage: Usage | None = None
    merged_into: str | None = None
    """The record whose turn took this message in."""
    history_ids: list[str] = []
    delivery: DeliveryState | None = None
    accepted_at: datetime | None = None
    due_at: datetime | None = None
    """When its question expires, or its scheduled send leaves."""
    retry_at: datetime | None = None
    """Set while it waits for its agent to come back: the earliest time of its next try."""
    closed_at: datetime | None = None

    @field_serializer("error")
    def _for_readers(self, error: Error | None, info: SerializationInfo) -> Error | None:
        return error if info.context == FOR_READERS else None


class Records:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._retention_s = core.settings.answer_retention_seconds

    async def get(self, record_id: int) -> Record | None:
        found = await self._core.store.read(self._read, record_id)
        return found and found[0]

    async def wait(self, record_id: int, seconds: float, lane: str | None = None) -> Record | None:
        """The record once it has ended or paused, or as it is after `seconds`."""
        store, changed, wanted = self._core.store, asyncio.Event(), (str(record_id), None)
        if lane is None or not seconds:
            record, lane = await store.read(self._read, record_id) or (None, "")
            if record is None or record.status != "accepted" or not seconds:
                return record
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds

        def notice(_: str, payload: str | None) -> None:
            if payload in wanted:
                changed.set()

        with self._core.signals.watch(Subject.CHANGED, lane, notice):
            while True:
                changed.clear()
                record, left_s = await self.get(record_id), deadline - loop.time()
                if record is None or record.status != "accepted" or left_s <= 0:
                    return record
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left_s, _LOOK_AGAIN_S)):
                        await changed.wait()

    async def transcript(
        self, lane: str, *, cursor: int | None, limit: int, newest_first: bool = False
    ) -> Page[Record]:
        def read(tx: Tx) -> Page[Record]:
            statement, start = (_NEWEST_FIRST, NO_CURSOR) if newest_first else (_OLDEST_FIRST, 0)
            since = tx.now - self._retention_s
            found = tx.all(
                statement, thread=lane, cursor=cursor or start, most=limit + 1, since=since
            )
            rows, next_cursor = paginate(found, limit)
            return Page(items=describe_records(tx, rows), next_cursor=next_cursor)

        return await self._core.store.query(read)

    def _read(self, tx: Tx, ids: list[int]) -> list[tuple[Record, str] | None]:
        rows = tx.all(_BY_ID, ids=ids, since=tx.now - self._retention_s)
        described = zip(rows, describe_records(tx, rows), strict=True)
        found = {row.id: (record, row.thread) for row, record in described}
        return [found.get(each) for each in ids]


def describe_records(tx: Tx, rows: Sequence[Row]) -> list[Record]:
    """`rows` are those of `VISIBLE`."""
    refs = {
        r
        for row in rows
        for r in (row.thread_id_ref, row.envelope_ref, row.text_ref, row.answer_ref, row.error_ref)
    }
    for work in (Work.decode(row.work) for row in rows):
        refs.update(work.interim_refs, [work.notice_ref])
    values = contents.get(tx, refs)
    parts = defaultdict(list)
    for part in tx.all(_PARTS, ids=[row.id for row in rows]):
        parts[part.record_id].append(part)
    return [_describe(tx, row, values, parts[row.id]) for row in rows]


def _describe(tx: Tx, row: Row, values: dict[int, bytes], parts: list[Row]) -> Record:
    def text(ref: int | None) -> str | None:
        return values[ref].decode() if ref in values else None

    envelope, work = Envelope.decode(values[row.envelope_ref]), Work.decode(row.work)
    said, is_answer = text(row.answer_ref), row.status == "answered" or row.kind == "operator"
    delivery = None
    if parts:
        worst = min(parts, key=lambda part: _WORST_FIRST.index(part.status))
        delivery = DeliveryState(status=worst.status, reason=worst.reason)
    elif row.closed_at and (said or row.status == "answered") and row.status != "cancelled":
        delivery = DeliveryState(status="sent")
    return Record(
        message_id=str(row.id),
        thread_id=values[row.thread_id_ref].decode(),
        status=row.status,
        route=row.route,
        kind=row.kind,
        sender=envelope.sender if row.kind == "message" else None,
        text=text(row.text_ref),
        text_by="operator" if work.by_operator else "sender",
        files=[
            FileNote(name=each.name, media_type=each.media_type) for each in envelope.attachments
        ],
        interim=list(filter(None, map(text, work.interim_refs))),
        answer=said if is_answer else None,
        notice=text(work.notice_ref) if row.retry_at else None if is_answer else said,
        question=open_question(tx, row) if row.status == "paused" else None,
        reason=row.reason,
        error=Error(**from_json(values[row.error_ref], cache_strings=False))
        if row.error_ref in values
        else None,
        usage=None
        if row.input_tokens is None
        else Usage(input_tokens=row.input_tokens, output_tokens=row.output_tokens),
        merged_into=row.merged_into and str(row.merged_into),
        history_ids=(row.history_ids or "").split(),
        delivery=delivery,
        accepted_at=moment(row.accepted_at),
        due_at=None if row.retry_at else maybe_moment(row.due_at),
        retry_at=maybe_moment(row.retry_at),
        closed_at=maybe_moment(row.closed_at),
    )
