"""Listing and searching a route's threads, and saying why one is waiting.

There is no text index, since it would be a second copy of every text for an erasure to find.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import accumulate, compress
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Select, bindparam, func, select

from bridge.admin.deliveries import DeliveryPart, blocked_part
from bridge.admin.previews import Preview, Speaker, previews
from bridge.agents.questions import Question
from bridge.lanes.base import Lanes
from bridge.runtime.callers import Caller
from bridge.store import Row, Store, Tx, contents
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.sql import among, unindexed
from bridge.store.tables.threads import generations, records, thread_index
from bridge.threads.assignments import assignees
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import IS_OPEN, Mode, open_generations, open_records
from bridge.threads.handles import handle_of
from bridge.threads.names import ThreadName, find_person, person_routes
from bridge.threads.questions import open_question
from bridge.threads.schedules import ListedSchedule, describe_schedules, schedules_in
from bridge.threads.views import UNEXPIRED, VISIBLE, Record, describe_records
from bridge.threads.waits import failed_turns
from bridge.threads.work import Work
from bridge.values.threads import PERSON_PREFIX
from bridge.values.times import maybe_moment, moment

_ON_ROUTE = (
    select(*thread_index.c["position", "active_at"], *generations.c["thread_id_ref", "mode"])
    .add_columns(generations.c.id, generations.c.thread)
    .join(generations, generations.c.id == thread_index.c.generation_id)
    .where(thread_index.c.route == bindparam("route"), IS_OPEN)
)
_LISTED = newest_first(_ON_ROUTE, thread_index.c.position)
_IN_MODE = generations.c.mode == bindparam("mode")
_PAUSED = select(records.c.generation_id).where(
    records.c.closed_at.is_(None), records.c.status == "paused"
)
_ID = thread_index.c.generation_id
_IS_MANUAL = _ID.in_(select(generations.c.id).where(_IN_MODE).correlate(None))
_PAUSED_WORK = _PAUSED.add_columns(records.c.work).where(among(records.c.generation_id, "ids"))

Within = Literal["messages", "addresses"]

MOST_ROWS = 1_000
MOST_BYTES = 1_000_000
_CHARS_BEFORE, _CHARS_AFTER = 30, 90
_PHONE = re.compile(r"\+?[0-9 ().-]*[0-9][0-9 ().-]*")


_TEXT_REFS = records.c["text_ref", "answer_ref", "envelope_ref"]
_NEWEST = newest_first(select(records.c.id), records.c.id).subquery()
_STRETCH = select(func.min(_NEWEST.c.id), func.count())
_text_bytes, _answer_bytes, _envelope_bytes = map(contents.size_of, _TEXT_REFS)
_MESSAGES = (
    select(
        *records.c["id", "generation_id", "accepted_at"],
        *_TEXT_REFS,
        *generations.c["thread_id_ref", "mode"],
        (_text_bytes + _answer_bytes + _envelope_bytes).label("size"),
    )
    .join(generations, generations.c.id == records.c.generation_id)
    .where(records.c.id >= bindparam("oldest"), records.c.id < bindparam("cursor"))
    .where(records.c.route == bindparam("route"), IS_OPEN, UNEXPIRED)
    .order_by(records.c.id.desc())
)

_QUOTED = select(records.c.id, *_TEXT_REFS).where(
    among(records.c.id, "ids"), records.c.route == bindparam("route"), UNEXPIRED
)
_SCHEDULED = (
    VISIBLE.where(records.c.generation_id == bindparam("id"), records.c.closed_at.is_(None))
    .where(records.c.kind == "operator")
    .order_by(records.c.due_at, records.c.id)
    .limit(100)
)


class ThreadSummary(BaseModel):
    thread_id: str
    handle: str
    """Stands for the thread in a link, and holds no address."""
    mode: Mode
    active_at: datetime
    asking: Literal["sender", "operator"] | None = None
    """Whose answer its paused turn waits for."""
    name: str | None = None
    """The participant's, if their channel gives one."""
    preview: str | None = None
    """The start of its latest message."""
    preview_by: Speaker | None = None


class FailedTurn(BaseModel):
    route: str
    message_id: str


class ThreadStatus(BaseModel):
    thread_id: str
    digest: str
    """What logs call this thread."""
    handle: str | None = None
    """Null if the thread does not exist. After a delete, the next message brings a new one."""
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
    additions: list[Record] = []
    """The messages that wait behind the question, oldest first. Read them before answering."""
    blocked_reply: DeliveryPart | None = None
    assignee: str | None = None
    failed: list[FailedTurn] = []
    """The first hundred of its failed turns that are still in the inbox."""
    scheduled: list[Record] = []
    """The next 100 sends that operators have scheduled."""
    schedules: list[ListedSchedule] = []
    """Those that wake its agent."""


class Excerpt(BaseModel):
    before: str
    match: str
    after: str


class Hit(BaseModel):
    id: str
    """Give it to the list of threads, to learn whether what it quotes is still stored."""
    thread_id: str
    mode: Mode
    at: datetime
    message_id: str | None = None
    excerpt: Excerpt


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    route: str
    text: str
    within: Within
    mode: Mode | None
    cursor: int | None
    limit: int


_Hits = Iterator[tuple[int, Hit]]
"""Each hit, with the cursor that goes on after it."""


@cache
def _listing(mode: Mode | None, paused: bool, by_id: bool) -> Select[Any]:
    """Manual, paused and named threads are few, so they are found first and then sorted."""
    filters = (_IS_MANUAL, _ID.in_(_PAUSED), among(_ID, "only"))
    few = list(compress(filters, (mode == "manual", paused, by_id)))
    rows = newest_first(_ON_ROUTE, unindexed(thread_index.c.position)) if few else _LISTED
    return rows.where(*few, *[_IN_MODE] * (mode == "agent"))


def list_threads(
    tx: Tx,
    caller: Caller,
    route: str,
    retention_s: float,
    *,
    mode: Mode | None,
    paused: bool,
    cursor: int | None,
    limit: int,
    only: list[int] | None = None,
) -> Page[ThreadSummary]:
    statement = _listing(mode, paused, only is not None)
    wanted = {"route": route, "mode": mode, "only": only}
    found = tx.all(statement, **wanted, cursor=cursor or NO_CURSOR, most=limit + 1)
    rows, next_cursor = paginate(found, limit, lambda row: row.position)
    names = contents.get(tx, [row.thread_id_ref for row in rows])
    works = tx.all(_PAUSED_WORK, ids=[row.id for row in rows])
    asking = {row.generation_id: Work.decode(row.work).asked[-1].to for row in works}
    readable = [row.id for row in rows if _may_read(tx, caller, names[row.thread_id_ref].decode())]
    shown = defaultdict(Preview, previews(tx, readable, retention_s))
    items = [
        ThreadSummary(
            thread_id=names[row.thread_id_ref].decode(),
            handle=handle_of(row.id, row.thread),
            mode=row.mode,
            active_at=moment(row.active_at),
            asking=asking.get(row.id),
            name=shown[row.id].name,
            preview=shown[row.id].latest,
            preview_by=shown[row.id].latest_by,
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
        status.handle = handle_of(generation.id, generation.thread)
        status.scheduled = describe_records(tx, tx.all(_SCHEDULED, id=generation.id, since=0))
        status.schedules = describe_schedules(tx, schedules_in(tx, [generation.id]))
        status.blocked_reply = blocked_part(tx, generation.id)
        status.assignee = assignees(tx, [generation.id]).get(generation.id)
        failed = failed_turns(tx, generation.id)
        status.failed = [FailedTurn(route=route, message_id=str(n)) for n, route in failed]
    line = open_records(tx, thread.digest)
    for head in line[:1]:
        status.head_message_id, status.waiting_since = str(head.id), maybe_moment(head.accepted_at)
        status.retry_at, status.reason = maybe_moment(head.retry_at), head.reason
        status.question = open_question(tx, head) if head.status == "paused" else None
        if status.question and line[1:]:
            status.additions = describe_records(tx, line[1:])
    return status


def search(tx: Tx, caller: Caller, wanted: Search, retention_s: float) -> Page[Hit]:
    """A page may be empty and still have a cursor: only the lack of one ends the search."""
    hits, last = (
        _in_addresses(tx, wanted)
        if wanted.within == "addresses"
        else _in_messages(tx, wanted, tx.now - retention_s)
    )
    items = []
    for cursor, hit in hits:
        if wanted.mode in (None, hit.mode) and _may_read(tx, caller, hit.thread_id):
            items.append(hit)
            if len(items) == wanted.limit:
                return Page(items=items, next_cursor=str(cursor))
    return Page(items=items, next_cursor=str(last) if last else None)


def standing(tx: Tx, route: str, hit_ids: Sequence[str], retention_s: float) -> list[int]:
    """The generations of those hits whose words have not been erased, and have not expired."""
    hits = [list(map(int, each.split("."))) for each in hit_ids]
    ids, since = [hit[1] for hit in hits if hit[1:]], tx.now - retention_s
    rows = tx.all(_QUOTED, ids=ids, route=route, since=since)
    own = {(row.id, ref) for row in rows for ref in row[1:]}
    refs = [hit[2] for hit in hits if tuple(hit[1:]) in own]
    stored = contents.get(tx, refs)
    return [hit[0] for hit in hits if not hit[1:] or hit[2] in stored]


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _in_messages(tx: Tx, wanted: Search, since: float) -> tuple[_Hits, int | None]:
    # No index leads from a route to its records, so the stretch is one of every route's.
    cursor = wanted.cursor or NO_CURSOR
    [(oldest, count)] = tx.all(_STRETCH, cursor=cursor, most=MOST_ROWS)
    rows = tx.all(_MESSAGES, route=wanted.route, oldest=oldest or 0, cursor=cursor, since=since)
    last = oldest if count == MOST_ROWS else None
    fitting = max(1, bisect_right(list(accumulate(row.size for row in rows)), MOST_BYTES))
    if fitting < len(rows):
        rows, last = rows[:fitting], rows[fitting - 1].id
    return _message_hits(tx, rows, tidy(wanted.text).casefold()), last


def _message_hits(tx: Tx, rows: Sequence[Row], needle: str) -> _Hits:
    refs = {r for m in rows for r in (m.text_ref, m.answer_ref, m.envelope_ref, m.thread_id_ref)}
    values = contents.get(tx, refs)
    for row in rows:
        texts = [(r, values[r].decode()) for r in (row.text_ref, row.answer_ref) if r in values]
        if stored_envelope := values.get(row.envelope_ref):
            envelope = Envelope.decode(stored_envelope)
            names = [envelope.sender.name or "", *(each.name for each in envelope.attachments)]
            texts += [(row.envelope_ref, name) for name in names]
        found = ((ref, each) for ref, text in texts if (each := _find(needle, text)))
        ref, excerpt = next(found, (0, None))
        if excerpt and (name := values.get(row.thread_id_ref)):
            hit = Hit(
                id=f"{row.generation_id}.{row.id}.{ref}",
                thread_id=name.decode(),
                mode=row.mode,
                at=moment(row.accepted_at),
                message_id=str(row.id),
                excerpt=excerpt,
            )
            yield row.id, hit


def _in_addresses(tx: Tx, wanted: Search) -> tuple[_Hits, int | None]:
    rows = tx.all(_LISTED, route=wanted.route, cursor=wanted.cursor or NO_CURSOR, most=MOST_ROWS)
    last = rows[-1].position if len(rows) == MOST_ROWS else None
    return _address_hits(tx, rows, wanted), last


def _address_hits(tx: Tx, rows: Sequence[Row], wanted: Search) -> _Hits:
    typed = tidy(wanted.text).casefold()
    needles = [typed, re.sub("[^0-9]", "", typed)] if _PHONE.fullmatch(typed) else [typed]
    names = contents.get(tx, [row.thread_id_ref for row in rows])
    for row in rows:
        name = names.get(row.thread_id_ref, b"").decode()
        # The prefix is the same in every id, so it counts only when a whole id was pasted.
        text = name if typed.startswith("bridge:") else name.split(":", 2)[-1]
        if excerpt := next(filter(None, (_find(needle, text) for needle in needles)), None):
            at = moment(row.active_at)
            yield (
                row.position,
                Hit(id=str(row.id), thread_id=name, mode=row.mode, at=at, excerpt=excerpt),
            )


def _find(needle: str, text: str) -> Excerpt | None:
    text = tidy(text)
    folded = text.casefold()
    if (start := folded.find(needle)) < 0:
        return None
    stop = start + len(needle)
    if len(folded) != len(text):
        # Folding lengthened a letter, as it does ß, so the places differ between the two.
        ends = list(accumulate(len(letter.casefold()) for letter in text))
        start, stop = bisect_right(ends, start), bisect_left(ends, stop) + 1
    first, last = max(0, start - _CHARS_BEFORE), stop + _CHARS_AFTER
    return Excerpt(
        before=("…" if first else "") + text[first:start],
        match=text[start:stop],
        after=text[stop:last] + ("…" if last < len(text) else ""),
    )


def _may_read(tx: Tx, caller: Caller, thread_id: str) -> bool:
    if caller.routes is None or not thread_id.startswith(PERSON_PREFIX):
        return True
    person = find_person(tx, thread_id.removeprefix(PERSON_PREFIX))
    return person is not None and all(map(caller.reaches, person_routes(tx, person)))
