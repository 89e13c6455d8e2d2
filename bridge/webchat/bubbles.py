"""What a web chat visitor sees of their records. Only what is named here reaches the page."""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import and_, bindparam, or_

from bridge.admin.records import Streams
from bridge.channels.web import to_html
from bridge.config.settings import Settings
from bridge.history import assets, hosted
from bridge.history.codec import StoredMedia
from bridge.history.storage import Storage
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import generations, records
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import sender_digest
from bridge.threads.ids import history_id
from bridge.threads.questions import buttons, open_question
from bridge.threads.records import RecordRow
from bridge.threads.views import VISIBLE
from bridge.threads.work import Work
from bridge.values.messages import Choice, File
from bridge.webchat.visitors import Visitor

RECORDS_SHOWN = 100
_IDLE_LOOK_S = 15
# Each draft is the whole text again, so the longer it is, the less often it is sent.
_DRAFT_REST_S = 0.04
_DRAFT_CHARS_A_SECOND = 20_000
_RENDERED_ON_THE_LOOP = 2000

Author = Literal["visitor", "agent", "operator", "gateway"]
State = Literal["idle", "working", "asking", "waiting"]

_OWN = VISIBLE.where(
    among(generations.c.thread, "threads"),
    records.c.route == bindparam("route"),
    or_(
        records.c.sender == bindparam("sender"),
        and_(records.c.kind == "operator", records.c.status == "answered"),
    ),
)
_LATEST = _OWN.order_by(records.c.id.desc()).limit(RECORDS_SHOWN)
_ONE = _OWN.where(records.c.id == bindparam("id"))


@dataclass(frozen=True, slots=True)
class Attached:
    name: str
    media_type: str
    path: str | None = None


@dataclass(frozen=True, slots=True)
class Bubble:
    key: str
    by: Author
    body: str
    """A visitor's own text, as typed. Anyone else's is HTML by the time it leaves."""
    files: tuple[Attached, ...] = ()
    choices: tuple[Choice, ...] = ()


@dataclass(frozen=True, slots=True)
class Update:
    """The keys of all bubbles in order, and the bubbles that this connection has not yet had."""

    order: list[str]
    bubbles: list[Bubble]
    state: State


@dataclass(frozen=True, slots=True)
class Draft:
    html: str


_Rank = tuple[float, int, float]
_Ranked = tuple[_Rank, str]


@dataclass(slots=True)
class _Seen:
    """What one connection has been sent. It holds no content."""

    rows: dict[int, RecordRow] = field(default_factory=dict)
    ranks: dict[int, list[_Ranked]] = field(default_factory=dict)
    thread: str = ""


@dataclass(eq=False, repr=False)
class Bubbles:
    settings: Settings
    store: Store
    storage: Storage
    routing: Routing
    streams: Streams

    async def follow(self, visitor: Visitor) -> AsyncGenerator[Update | Draft]:
        """The whole conversation, then its changes. It ends if the visitor's thread becomes
        another, or the route changes; the page then connects again."""
        seen, drafted = _Seen(), ""
        thread = (await self.store.query(visitor.threads))[-1]
        with self.streams.watch(thread) as watch:
            while self.routing.known.get(visitor.route.name) is visitor.route:
                if watch.should_look(_IDLE_LOOK_S):
                    seen, update = await self.store.query(self._look, visitor, seen)
                    if update:
                        yield replace(update, bubbles=[await _written(b) for b in update.bubbles])
                    if seen.thread != thread:
                        return
                    if any(row.status == "accepted" for row in seen.rows.values()):
                        watch.hurry()
                # A person's thread also carries the turns of their other accounts.
                if own := seen.rows.get(watch.record_id):
                    watch.check(own)
                if (text := watch.text if own else "") != drafted:
                    drafted = text
                    yield Draft(await html_of(text))
                    await asyncio.sleep(_DRAFT_REST_S + len(text) / _DRAFT_CHARS_A_SECOND)
                await watch.wait()

    async def file(self, visitor: Visitor, record_id: int, number: int) -> File | None:
        def find(tx: Tx) -> tuple[int, list[StoredMedia]]:
            row = tx.first(_ONE, id=record_id, **self._scope(tx, visitor))
            return (
                (row.generation_id, _reply_files(tx, row)[number : number + 1]) if row else (0, [])
            )

        history, found = await self.store.query(find)
        for media in found:
            for data in (await assets.load(self.storage, history, [media.key])).values():
                return File(data=data, name=media.name or "file", media_type=media.media_type)
        return None

    def _scope(self, tx: Tx, visitor: Visitor) -> dict[str, Any]:
        return {
            "threads": visitor.threads(tx),
            "route": visitor.route.name,
            "sender": sender_digest(tx, visitor.route.name, visitor.address),
            "since": tx.now - self.settings.answer_retention_seconds,
        }

    def _look(self, tx: Tx, visitor: Visitor, before: _Seen) -> tuple[_Seen, Update | None]:
        scope = self._scope(tx, visitor)
        rows = {row.id: row for row in tx.all(_LATEST, **scope)}
        seen, fresh = _Seen(rows, {}, scope["threads"][-1]), []
        for row in rows.values():
            if before.rows.get(row.id) == row:
                seen.ranks[row.id] = before.ranks[row.id]
                continue
            ranked = list(_bubbles(tx, visitor, row, rows))
            seen.ranks[row.id] = [(rank, bubble.key) for rank, bubble in ranked]
            fresh += [bubble for _, bubble in ranked]
        if before.thread and rows == before.rows:
            return seen, None
        order = sorted(each for ranks in seen.ranks.values() for each in ranks)
        return seen, Update([key for _, key in order], fresh, _state(rows))


async def html_of(markdown: str) -> str:
    if len(markdown) > _RENDERED_ON_THE_LOOP:
        return await asyncio.to_thread(to_html, markdown)
    return to_html(markdown)


async def _written(bubble: Bubble) -> Bubble:
    return bubble if bubble.by == "visitor" else replace(bubble, body=await html_of(bubble.body))


def _state(rows: dict[int, RecordRow]) -> State:
    head = next((row for row in reversed(rows.values()) if row.closed_at is None), None)
    if head is None or head.status == "accepted":
        return "working" if head else "idle"
    return "asking" if Work.decode(head.work).asked[-1].to == "sender" else "waiting"


def _bubbles(
    tx: Tx, visitor: Visitor, row: RecordRow, rows: dict[int, RecordRow]
) -> Iterator[tuple[_Rank, Bubble]]:
    """A record's bubbles, each with its rank in time."""
    work = Work.decode(row.work)
    asked = work.asked
    refs = [row.envelope_ref, row.text_ref, row.answer_ref, *(each.text_ref for each in asked)]
    values = contents.get(tx, [*refs, *work.interim_refs, *work.after_refs, work.notice_ref])
    envelope = Envelope.decode(values[row.envelope_ref])
    if envelope.target.address != visitor.address:
        return
    text, answer = (values.get(ref, b"").decode() for ref in (row.text_ref, row.answer_ref))
    sent = tuple(Attached(each.name, each.media_type) for each in envelope.attachments)
    # An event is for the agent alone.
    if (text or sent) and row.kind != "event":
        writer: Author = "operator" if work.by_operator else "visitor"
        yield (row.accepted_at, row.id, 0), Bubble(str(row.id), writer, text, sent)
    said = [row, *filter(None, (rows.get(each.answer_record or 0) for each in asked))]
    meanwhile: list[tuple[int | None, Author]] = [(ref, "agent") for ref in work.interim_refs]
    if row.status == "accepted":
        meanwhile.append((work.notice_ref, "gateway"))
    for ref, speaker in meanwhile:
        if ref and ref in values:
            # Ids rise with time, so it follows the last of the turn's messages with a lower one.
            after = max((each for each in said if each.id < ref), key=lambda e: e.id, default=row)
            bubble = Bubble(history_id(row.id, f"aside{ref}"), speaker, values[ref].decode())
            yield (after.accepted_at, after.id, 0.5), bubble
    for number, question in enumerate(asked):
        if question.to != "sender" or not (words := values.get(question.text_ref)):
            continue
        bubble = Bubble(history_id(row.id, f"question{number}"), "agent", words.decode())
        if reply := rows.get(question.answer_record or 0):
            yield (reply.accepted_at, reply.id, -1), bubble
        elif row.status == "paused" and not question.answer_ref:
            choices = buttons(row.id, row.attempt, open_question(tx, row))
            yield (math.inf, row.id, 0), replace(bubble, choices=choices)
        else:
            yield (row.accepted_at, row.id, 1 + number), bubble
    files = tuple(
        Attached(media.name or "file", media.media_type, f"files/{row.id}/{number}")
        for number, media in enumerate(_reply_files(tx, row))
    )
    if row.closed_at and (answer or files):
        by: Author = "operator" if row.kind == "operator" else "agent"
        # A notice is no part of the history.
        by = by if row.status == "answered" and row.history_ids else "gateway"
        bubble = Bubble(history_id(row.id, "reply"), by, answer, files)
        yield (row.closed_at, row.id, 1 + len(asked)), bubble
    for place, after_ref in enumerate(work.after_refs, 2 + len(asked)):
        if words := values.get(after_ref):
            bubble = Bubble(history_id(row.id, f"aside{after_ref}"), "gateway", words.decode())
            yield (row.closed_at or row.accepted_at, row.id, place), bubble


def _reply_files(tx: Tx, row: RecordRow) -> list[StoredMedia]:
    if row.status != "answered" or row.kind == "operator":
        return []
    found = hosted.find_message(tx, row.generation_id, history_id(row.id, "reply"))
    content = found.message.content if found and found.message else ()
    return [] if isinstance(content, str) else [p for p in content if isinstance(p, StoredMedia)]
