"""What a participant sees while a turn runs: a typing signal, a progress line, or the reply so far.

None of it is stored, and none of it can fail a turn.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import structlog
from pydantic_core import to_json

from bridge.channels.base import ChannelError, DraftStopped, EndsTyping, ShowsDrafts, ShowsTyping
from bridge.delivery.notices import end_with_notice
from bridge.intake.steering import STOPPED
from bridge.lanes.base import Signals
from bridge.runtime.news import PROGRESS, Announcer, News, Subject
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx
from bridge.store.contents import encode_text
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.inputs import has_acted
from bridge.threads.records import RecordRow, amend_records, live_records, lock_record
from bridge.threads.work import Work
from bridge.turn.beginning import Begun
from bridge.values.errors import AgentError, UnavailableError
from bridge.values.failures import describe
from bridge.values.limits import MAX_TEXT_CHARS

log = structlog.get_logger()

REPLY_TOO_LONG = f"the reply is longer than {MAX_TEXT_CHARS:,} characters"
_DRAFT_CALL_S = 5
_PROGRESS_CHARS = 100
# A quick tool costs the provider no call.
_PROGRESS_AFTER_S = 0.3


class Presence:
    # Most turns set none of these.
    sending: tuple[asyncio.Task[None], ...] = ()
    """What its lane waits for: the sends of its interim messages, and the end of its typing."""
    _lock: asyncio.Lock | None = None
    _held = False
    _progress = ""

    def __init__(self, store: Store, signals: Signals, announcer: Announcer, begun: Begun) -> None:
        self._store, self._signals = store, signals
        self._announcer, self._begun = announcer, begun
        self._pieces: list[str] = []
        self.length = 0
        self._ended = self._resting = False
        self._typing: asyncio.Task[None] | None = None
        self._drafting: asyncio.Task[None] | None = None
        self._stirred: asyncio.Event | None = None

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def stream(self, text: str) -> None:
        if not isinstance(text, str):
            raise AgentError(f"the agent streamed a {type(text).__name__}, not text")
        if self._ended or not text:
            return
        if self.length + len(text) > MAX_TEXT_CHARS:
            raise AgentError(REPLY_TOO_LONG)
        if self._begun.route.read_back:
            self._publish(self.length, text)
        self._pieces.append(text)
        self.length += len(text)
        self._draft()

    def _draft(self) -> None:
        if (drafts := self._begun.route.drafts) and self._stirred is None and not self._held:
            self._stirred = asyncio.Event()
            self._drafting = asyncio.create_task(self._show_drafts(drafts, self._stirred))
        if self._stirred and not self._resting:
            self._stirred.set()

    def progress(self, text: str) -> None:
        text, route = " ".join(text.split())[:_PROGRESS_CHARS], self._begun.route
        if self._ended or text == self._progress or not route.config.progress:
            return
        self._progress = text
        if route.read_back:
            self._publish(PROGRESS, text)
        elif route.progress:
            self.start_typing(_PROGRESS_AFTER_S)

    def one_at_a_time(self) -> asyncio.Lock:
        self._lock = self._lock or asyncio.Lock()
        return self._lock

    async def hold_drafts(self) -> None:
        """Until `show_again`. A draft on the wire is waited for, so its handle is stored."""
        self._held = True
        if self._drafting and self._stirred:
            self._stirred.set()
            await asyncio.wait([self._drafting])
        self._drafting = self._stirred = None

    def show_again(self) -> None:
        """All that was said has left, and the provider has ended its typing signal on that."""
        if not (self._ended or (self._lock and self._lock.locked())):
            self._held = False
            if self._pieces:
                self._draft()
            elif self._typing:
                self.start_typing()

    def replay(self) -> None:
        if self._progress and not self._ended:
            self._publish(PROGRESS, self._progress)
        if self._pieces and not self._ended:
            self._publish(0, self.text)

    def start_typing(self, after_s: float = 0) -> None:
        if self._typing:
            self._typing.cancel()
        if typing := self._begun.route.typing:
            self._typing = asyncio.create_task(self._show_typing(typing, after_s))

    async def end(self) -> None:
        """Wait for a draft on the wire, which could otherwise land on top of the reply."""
        self._ended = True
        if self._typing:
            self._typing.cancel()
        if self._drafting and self._stirred:
            self._stirred.set()
            await self._drafting
        if self._typing and (channel := self._begun.route.ends_typing):
            # Beside the reply, and ahead of the next turn's signal.
            self.sending += (asyncio.create_task(self._end_typing(channel)),)

    async def _end_typing(self, channel: EndsTyping) -> None:
        with suppress(Exception):
            async with asyncio.timeout(_DRAFT_CALL_S):
                await channel.end_typing(self._begun.inputs.said[-1].envelope.target)

    def _publish(self, offset: int, text: str) -> None:
        begun = self._begun
        piece = to_json([begun.record.id, begun.attempt, offset, encode_text(text)])
        self._signals.send(Subject.STREAM, begun.record.thread, piece.decode())

    async def _show_typing(self, channel: ShowsTyping, after_s: float) -> None:
        target, lines = self._begun.inputs.said[-1].envelope.target, self._begun.route.progress
        if after_s:
            await asyncio.sleep(after_s)
        with suppress(Exception):
            while True:
                if lines and self._progress:
                    await lines.show_progress(target, self._progress)
                else:
                    await channel.show_typing(target)
                await asyncio.sleep(channel.typing_lasts_s * 0.9)

    async def _show_drafts(self, channel: ShowsDrafts, stirred: asyncio.Event) -> None:
        record, target = self._begun.record, self._begun.inputs.said[-1].envelope.target
        draft, shown = None if self.sending else record.draft, 0
        try:
            while not (self._ended or self._held):
                stirred.clear()
                if shown == self.length or not (text := self.text).strip():
                    await stirred.wait()
                    continue
                shown = len(text)
                async with asyncio.timeout(_DRAFT_CALL_S):
                    handle = await channel.show_draft(target, text, draft)
                if handle is None:
                    return
                if self._typing:
                    self._typing.cancel()
                if handle != draft:
                    # Stored, so that whoever ends the turn can put the draft right.
                    await self._store.write(_set_drafts, (record.id, draft := handle))
                await self._rest(channel.draft_interval_s, stirred)
        except DraftStopped:
            with suppress(UnavailableError):
                await self._announcer.tell(await self._store.transact(_stop, self._begun))
        except Exception as error:
            log.info("draft.abandoned", record=record.id, error=describe(error))

    async def _rest(self, seconds: float, stirred: asyncio.Event) -> None:
        """Only the turn's end, or an interim message, cuts it short."""
        if not (self._ended or self._held):
            stirred.clear()
            self._resting, timer = True, asyncio.get_running_loop().call_later(seconds, stirred.set)
            await stirred.wait()
            self._resting = False
            timer.cancel()


async def drop_draft(store: Store, routing: Routing, record_id: int) -> None:
    """Take back the draft of a turn that ended with nothing to put in its place."""
    if found := await store.query(_leftover_draft, record_id):
        record, envelope = found
        route = await routing.find(record.route)
        if route and route.drafts and record.draft:
            with suppress(ChannelError, TimeoutError):
                async with asyncio.timeout(_DRAFT_CALL_S):
                    await route.drafts.drop_draft(envelope.target, record.draft)
        await store.write(_set_drafts, (record_id, None))


def _stop(tx: Tx, begun: Begun) -> News:
    """The provider shows that it has stopped, so only steps that were taken need a notice."""
    news, record = News(begun.record.thread), lock_record(tx, begun.record.id)
    if record and begun.is_latest(record):
        amend_records(tx, "draft", {record.id: None})
        acted = has_acted(tx, record, Work.decode(record.work))
        notice = begun.notices.stopped_midway if acted else ""
        end_with_notice(tx, begun.route, record._replace(draft=None), STOPPED, notice, news)
    return news


def _leftover_draft(tx: Tx, record_id: int) -> tuple[RecordRow, Envelope] | None:
    record = live_records(tx, [record_id]).get(record_id)
    if record is None or record.draft is None or record.status == "accepted":
        return None
    return record, read_envelope(tx, record)


def _set_drafts(tx: Tx, drafts: Sequence[tuple[int, str | None]]) -> list[None]:
    amend_records(tx, "draft", dict(drafts))
    return [None] * len(drafts)
