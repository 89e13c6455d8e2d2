"""Listing threads, and saying why one is waiting."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import bindparam, select

from bridge.admin.deliveries import DeliveryPart, blocked_part
from bridge.agents.turn import Question
from bridge.lanes.base import Lanes
from bridge.store import Store, Tx, contents
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.sql import among
from bridge.store.tables.threads import generations, records, thread_index
from bridge.threads.generations import IS_OPEN, Mode, open_generations, open_records
from bridge.threads.names import ThreadName
from bridge.threads.questions import open_question
from bridge.threads.work import Work
from bridge.values.times import maybe_moment, moment

LISTED = newest_first(
    select(*thread_index.c["position", "active_at"], *generations.c["thread_id_ref", "mode"])
    .join(generations, generations.c.id == thread_index.c.generation_id)
    .where(thread_index.c.route == bindparam("route"), IS_OPEN),
    thread_index.c.position,
)
_LISTED = LISTED.add_columns(generations.c.id)
_IN_MODE = generations.c.mode == bindparam("mode")
_PAUSED = select(records.c.generation_id).where(
    records.c.closed_at.is_(None), records.c.status == "paused"
)
_IS_PAUSED = generations.c.id.in_(_PAUSED)
_LISTS = {
    (False, False): _LISTED,
    (True, False): _LISTED.where(_IN_MODE),
    (False, True): _LISTED.where(_IS_PAUSED),
    (True, True): _LISTED.where(_IN_MODE, _IS_PAUSED),
}
_PAUSED_WORK = _PAUSED.add_columns(records.c.work).where(among(records.c.generation_id, "ids"))


class ThreadSummary(BaseModel):
    thread_id: str
    mode: Mode
    active_at: datetime
    asking: Literal["sender", "operator"] | None = None
    """Whose answer its paused turn waits for."""


class ThreadStatus(BaseModel):
    thread_id: str
    digest: str
    """What logs call this thread."""
    mode: Mode = "agent"
    lane_holder: Literal["turn", "door"] | None = None
    queue_depth: int = 0
    """Messages that are waiting, running or paused."""
    head_message_id: str | None = None
    waiting_since: datetime | None = None
    retry_at: datetime | None = None
    """Set while the head waits for its agent: the earliest time of its next try."""
    reason: str | None = None
    """Why it does."""
    question: Question | None = None
    blocked_reply: DeliveryPart | None = None


def list_threads(
    tx: Tx, route: str, *, mode: Mode | None, paused: bool, cursor: int | None, limit: int
) -> Page[ThreadSummary]:
    statement = _LISTS[bool(mode), paused]
    found = tx.all(statement, route=route, mode=mode, cursor=cursor or NO_CURSOR, most=limit + 1)
    rows, next_cursor = paginate(found, limit, lambda row: row.position)
    names = contents.get(tx, [row.thread_id_ref for row in rows])
    works = tx.all(_PAUSED_WORK, ids=[row.id for row in rows])
    asking = {row.generation_id: Work.decode(row.work).asked[-1].to for row in works}
    items = [
        ThreadSummary(
            thread_id=names[row.thread_id_ref].decode(),
            mode=row.mode,
            active_at=moment(row.active_at),
            asking=asking.get(row.id),
        )
        for row in rows
    ]
    return Page(items=items, next_cursor=next_cursor)


async def thread_status(store: Store, lanes: Lanes, thread: ThreadName) -> ThreadStatus:
    status = await store.query(_stored_status, thread)
    status.lane_holder = (await lanes.inspect(thread.digest)).holder
    return status


def _stored_status(tx: Tx, thread: ThreadName) -> ThreadStatus:
    status = ThreadStatus(thread_id=thread.thread_id, digest=thread.digest)
    if generation := open_generations(tx, [thread.digest]).get(thread.digest):
        status.mode, status.queue_depth = generation.mode, generation.waiting
        status.blocked_reply = blocked_part(tx, generation.id)
    for head in open_records(tx, thread.digest)[:1]:
        status.head_message_id, status.waiting_since = str(head.id), maybe_moment(head.accepted_at)
        status.retry_at, status.reason = maybe_moment(head.retry_at), head.reason
        status.question = open_question(tx, head) if head.status == "paused" else None
    return status
