"""Reading a visitor's conversation: its end as it changes, earlier pages, and its files.

Replies are not sent to the page, but read from their records. A stream opens with the latest and
goes on with what changes. Earlier pages are fetched, and again when the stream's count of erasures
moves.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from sqlalchemy import and_, bindparam, case, func, or_, select

from bridge.admin.processes import sealing_otherwise
from bridge.admin.records import Streams, Working
from bridge.config.settings import Settings
from bridge.history.codec import StoredMedia
from bridge.history.storage import Storage
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx
from bridge.store.pages import NO_CURSOR
from bridge.store.sql import among
from bridge.store.tables.history import REMOVED, messages
from bridge.store.tables.threads import generations, records
from bridge.threads.answers import RecordFile, interim_file, own_file
from bridge.threads.downloads import Download, download_of
from bridge.threads.envelopes import read_envelope
from bridge.threads.generations import IS_OPEN, sender_digest
from bridge.threads.records import RecordRow
from bridge.threads.views import VISIBLE
from bridge.threads.work import Work
from bridge.values.frozen import replace
from bridge.webchat.bubbles import Bubble, Rank, bubbles_of, parsed, stored_files, thumbs_on
from bridge.webchat.markdown import Draft, Growing
from bridge.webchat.visitors import Visitor

RECORDS_A_PAGE = 30
_IDLE_LOOK_S = 15
# A draft repeats its last block, so the longer that is, the less often one is sent.
_DRAFT_REST_S = 0.04
_DRAFT_CHARS_A_SECOND = 20_000

State = Literal["idle", "working", "asking", "waiting"]

_OF_THREADS = among(generations.c.thread, "threads")
_OWN = VISIBLE.where(
    _OF_THREADS,
    records.c.route == bindparam("route"),
    or_(
        records.c.sender == bindparam("sender"),
        and_(records.c.kind == "operator", records.c.status == "answered"),
    ),
)
_BEFORE = _OWN.where(records.c.id < bindparam("before")).order_by(records.c.id.desc())
_PAGE = _BEFORE.limit(bindparam("most"))
# An earlier record still belongs at the end while it is open, or if it closed only lately.
_LATE = _BEFORE.where(records.c.closed_at.is_(None) | (records.c.closed_at > bindparam("after")))
_ONE = _OWN.where(records.c.id == bindparam("id"))
_ERASURES = _OWN.with_only_columns(
    func.min(records.c.id),
    func.count(case((records.c.text_ref.is_(None) & (records.c.kind != "operator"), records.c.id))),
    select(func.count())
    .where(messages.c.history.in_(select(generations.c.id).where(_OF_THREADS, IS_OPEN).correlate()))
    .where(messages.c.state >= REMOVED)
    .scalar_subquery(),
    maintain_column_froms=True,
)


@dataclass(frozen=True, slots=True)
class Update:
    """The end of the conversation."""

    order: list[str]
    """The keys of all its bubbles."""
    bubbles: list[Bubble]
    """Those that this connection has not yet had as they are now."""
    state: State
    turn: int | None
    """The record that Stop would end."""
    floor: int
    """Records below this id are on earlier pages. 0 if there are none."""
    erasures: str
    """Changes when something has been erased, so that the page reads those again."""
    lasts_s: float | None = None
    """How much longer the visitor's token is good, if it ends."""


@dataclass(frozen=True, slots=True)
class Renewed:
    """An anonymous visitor's token from now on, which outlasts the old secret key."""

    token: str


@dataclass(frozen=True, slots=True)
class Earlier:
    bubbles: list[Bubble]
    floor: int


@dataclass(slots=True)
class _Seen:
    """What one connection has been sent. It holds no content."""

    rows: dict[int, RecordRow] = field(default_factory=dict)
    ranks: dict[int, list[tuple[Rank, str]]] = field(default_factory=dict)
    thread: str = ""
    erasures: str = ""
    thumbs: dict[int, int] = field(default_factory=dict)
    """A hash of each record's, which change while its row does not."""


@dataclass(eq=False, repr=False)
class Conversations:
    settings: Settings
    store: Store
    storage: Storage
    routing: Routing
    streams: Streams

    async def follow(self, visitor: Visitor) -> AsyncGenerator[Update | Draft | Working | Renewed]:
        """The end of the conversation, then its changes. It ends if the visitor's thread becomes
        another, the route changes or the token expires; the page then connects again."""
        seen, growing, drafted, line = _Seen(), Growing(), "", ""
        thread, renewed = (await self.store.query(visitor.threads))[-1], visitor.renewed
        with self.streams.watch(thread) as watch:
            while self.routing.known.get(visitor.route.name) is visitor.route:
                if (left_s := visitor.expires_at - self.store.clock()) <= 0:
                    return
                if watch.should_look(min(_IDLE_LOOK_S, left_s)):
                    seen, update = await self.store.query(self._look, visitor, seen)
                    if update:
                        bubbles = [await parsed(each) for each in update.bubbles]
                        lasts_s = left_s if visitor.signed_in else None
                        yield replace(update, bubbles=bubbles, lasts_s=lasts_s)
                    if renewed and await self._all_seal_alike():
                        yield Renewed(renewed)
                        renewed = None
                    if seen.thread != thread:
                        return
                    if any(row.status == "accepted" for row in seen.rows.values()):
                        watch.hurry()
                # A person's thread also carries the turns of their other accounts.
                if own := seen.rows.get(watch.record_id):
                    watch.check(own)
                awaited = own and _is_awaited(own)
                if (progress := watch.progress if awaited else "") != line:
                    yield Working(line := progress)
                if (text := watch.text if awaited else "") != drafted:
                    drafted = text
                    yield await growing.draft(text)
                    await asyncio.sleep(_DRAFT_REST_S + growing.open_chars / _DRAFT_CHARS_A_SECOND)
                await watch.wait()

    async def earlier(self, visitor: Visitor, before: int) -> Earlier:
        page = await self.store.query(self._earlier, visitor, before)
        return replace(page, bubbles=[await parsed(each) for each in page.bubbles])

    async def backwards(self, visitor: Visitor) -> AsyncIterator[list[Bubble]]:
        """All of it, the newest page first, and not parsed."""
        before = NO_CURSOR
        while before:
            page = await self.store.query(self._earlier, visitor, before)
            before = page.floor
            yield page.bubbles

    async def file(
        self, visitor: Visitor, record_id: int, number: int, *, own: bool, interim: int | None
    ) -> Download | None:
        def find(tx: Tx) -> tuple[int, RecordFile | StoredMedia] | None:
            row = tx.first(_ONE, id=record_id, **self._scope(tx, visitor))
            if row is None or read_envelope(tx, row).target.address != visitor.address:
                return None
            if interim is not None:
                said = interim_file(tx, row, interim, number)
                return (row.generation_id, said) if said else None
            if own and row.kind == "event":
                return None
            if own and (kept := own_file(tx, row, number)):
                return row.generation_id, kept
            found = stored_files(tx, row, "" if own else "reply")[number : number + 1]
            return (row.generation_id, found[0]) if found else None

        found = await self.store.query(find)
        return await download_of(self.storage, *found) if found else None

    async def _all_seal_alike(self) -> bool:
        """Sooner, a process might refuse a renewed token, and the page would drop it."""
        mark, every_s = self.routing.sealer.mark, self.settings.sweep_seconds
        return not await self.store.query(sealing_otherwise, mark, every_s)

    def _scope(self, tx: Tx, visitor: Visitor) -> dict[str, Any]:
        return {
            "threads": visitor.threads(tx),
            "route": visitor.route.name,
            "sender": sender_digest(tx, visitor.route.name, visitor.address),
            "since": tx.now - self.settings.answer_retention_seconds,
        }

    def _earlier(self, tx: Tx, visitor: Visitor, before: int) -> Earlier:
        rows, floor = _page(tx, self._scope(tx, visitor), before)
        bubbles = [
            b
            for row in rows.values()
            for b in bubbles_of(tx, visitor.route, visitor.address, row, rows)
        ]
        return Earlier(sorted(bubbles, key=attrgetter("rank")), floor)

    def _look(self, tx: Tx, visitor: Visitor, before: _Seen) -> tuple[_Seen, Update | None]:
        scope = self._scope(tx, visitor)
        rows, floor = _page(tx, scope, NO_CURSOR)
        if floor:
            late = tx.all(_LATE, before=floor, after=rows[floor].accepted_at, **scope)
            rows |= {row.id: row for row in late}
        [counts] = tx.all(_ERASURES, **scope)
        seen, fresh = _Seen(rows, {}, scope["threads"][-1], ".".join(map(str, counts))), []
        # A redaction may take a text and leave its row as it was.
        known = before.rows if before.erasures == seen.erasures else {}
        for row in rows.values():
            seen.thumbs[row.id] = hash(thumbs_on(tx, row))
            if known.get(row.id) == row and before.thumbs[row.id] == seen.thumbs[row.id]:
                seen.ranks[row.id] = before.ranks[row.id]
                continue
            bubbles = bubbles_of(tx, visitor.route, visitor.address, row, rows)
            seen.ranks[row.id] = [(bubble.rank, bubble.key) for bubble in bubbles]
            fresh += bubbles
        if (before.erasures, before.thumbs, known) == (seen.erasures, seen.thumbs, rows):
            return seen, None
        order = [key for _, key in sorted(each for ranks in seen.ranks.values() for each in ranks)]
        line = [row for row in reversed(rows.values()) if row.closed_at is None]
        head = line[0] if any(map(_is_awaited, line)) else None
        turn = head.id if head else None
        return seen, Update(order, fresh, _state(head), turn, floor, seen.erasures)


def _page(tx: Tx, scope: dict[str, Any], before: int) -> tuple[dict[int, RecordRow], int]:
    """Records, newest first, and the last one's id if there are more."""
    found = tx.all(_PAGE, before=before, most=RECORDS_A_PAGE + 1, **scope)
    rows = {row.id: row for row in found[:RECORDS_A_PAGE]}
    return rows, min(rows) if len(found) > RECORDS_A_PAGE else 0


def _is_awaited(row: RecordRow) -> bool:
    """A visitor knows nothing of an event's turn until it speaks to them."""
    return row.kind != "event" or any(each.to == "sender" for each in Work.decode(row.work).asked)


def _state(head: RecordRow | None) -> State:
    if head is None or head.status == "accepted":
        return "working" if head else "idle"
    return "asking" if Work.decode(head.work).asked[-1].to == "sender" else "waiting"
