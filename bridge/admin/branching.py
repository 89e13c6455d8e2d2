"""Running a turn again as a sibling, and selecting a sibling."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.agents.event_notes import is_event
from bridge.agents.registry import Agents
from bridge.config.settings import Settings
from bridge.erasure.eraser import Eraser
from bridge.erasure.redaction import require_generation
from bridge.history import hosted
from bridge.history.storage import Storage
from bridge.intake.admission import Accepted, Arrival, already_seen, seen_digest
from bridge.intake.events import accept_one
from bridge.intake.intake import check_text
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Route
from bridge.senders.opt_outs import check_not_opted_out
from bridge.store import Store, Tx
from bridge.threads.copies import note_copy
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.expecting import Expected
from bridge.threads.generations import GenerationRow, Place, open_records
from bridge.threads.ids import parse_id
from bridge.threads.locking import BehindQuestionError, ThreadLocks, check_not_paused
from bridge.threads.names import ThreadName, latest_envelope
from bridge.threads.overheard import OVERHEARD
from bridge.threads.quotes import copy_quotes
from bridge.threads.records import live_records
from bridge.threads.staleness import Owed, owe_forgets
from bridge.threads.work import Work
from bridge.values.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    ThreadBusyError,
    UnavailableError,
)
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.history import MediaPart, Message, ThreadError
from bridge.values.messages import Attachment, Inbound, Sender


class BehindTurnsError(BehindQuestionError):
    def __init__(self) -> None:
        ThreadBusyError.__init__(self, "the thread still has messages to answer")


@dataclass(slots=True)
class _Turn:
    """A turn in the history, as far as it is needed to run it again."""

    generation_id: int
    said: list[Message]
    envelope: Envelope


@dataclass(eq=False, repr=False)
class Branching:
    settings: Settings
    store: Store
    storage: Storage
    locks: ThreadLocks
    announcer: Announcer
    agents: Agents
    eraser: Eraser

    async def select(
        self, thread: ThreadName, message_id: str, expect: Expected | None = None
    ) -> str | None:
        """Returns the new head."""

        def select(tx: Tx) -> tuple[str | None, Owed]:
            generation = require_generation(tx, thread)
            if expect:
                expect.check(tx, thread.digest)
            check_not_paused(tx, thread.digest)
            head, moved = hosted.select_beside(tx, generation.id, message_id)
            return head, self._path_changes(tx, generation) if moved else Owed([], [], [])

        async def select_and_forget() -> str | None:
            head, change = await self.store.transact(select)
            await self._finish(change)
            return head

        return await self.locks.under_lane(thread.digest, select_and_forget)

    async def rerun(
        self,
        route: Route,
        thread: ThreadName,
        message_id: str | None,
        *,
        text: str | None = None,
        key: str | None = None,
        expect: Expected | None = None,
    ) -> Accepted:
        """Queue a sibling of the turn that holds a message, or of the last turn. It has the same
        files and texts, unless `text` replaces that message's. A `key` makes a retry safe."""
        if text is not None:
            check_text(text)
        store = self.store
        inbound_id = f"rerun\n{thread.digest}\n{key or secrets.token_hex(16)}"

        async def queue() -> Accepted:
            seen = await store.query(
                lambda tx: already_seen(tx, [seen_digest(tx, route.name, inbound_id)])
            )
            for record_id in seen.values():
                return Accepted(record_id, thread.thread_id, News(thread.digest), repeated=True)
            turn, revision = await store.transact(_find_turn, route, thread, message_id, expect)
            said = [await hosted.load_files(self.storage, turn.generation_id, m) for m in turn.said]
            edits = {} if text is None else {_editable(said, message_id): text}
            message = _inbound(inbound_id, turn.envelope, said, edits)
            copied = [each for each in said if each.id not in edits or message.attachments]
            work = Work(beside=said[0].id, by_operator=bool(edits) or any(map(_by_operator, said)))
            accepted, change = await store.transact(
                self._admit, route, thread, turn, revision, message, work, copied
            )
            # The lane is still held, so the new turn cannot start before the agent has forgotten.
            await self._finish(change)
            return accepted

        return await self.locks.under_lane(thread.digest, queue)

    def _admit(
        self,
        tx: Tx,
        route: Route,
        thread: ThreadName,
        turn: _Turn,
        revision: int,
        message: Inbound,
        work: Work,
        copied: Sequence[Message],
    ) -> tuple[Accepted, Owed]:
        generation = _quiet_generation(tx, thread)
        # An erasure does not wait for the lane, and its text must not come back as a copy.
        if hosted.revisions(tx, [generation.id]) != {turn.generation_id: revision}:
            raise BehindTurnsError
        # Its reply is the operator's doing, and the participant has not asked for it.
        check_not_opted_out(tx, route, message.target)
        place = Place(route, message.target.address, message.group, sender=message.sender.id)
        arrival = Arrival(place, message, self.settings.thread_queue_depth, True, True)
        arrival.work = work
        accepted = accept_one(tx, arrival)
        if place.thread != thread.digest:
            raise ConflictError("this address now writes to another thread", code="thread_moved")
        origins = [origin for each in copied if (origin := parse_id(each.id))]
        note_copy(tx, generation.id, accepted.record_id or 0, origins)
        for record in live_records(tx, [accepted.record_id or 0]).values():
            copy_quotes(tx, turn.said, record)
        change = self._path_changes(tx, generation)
        change.news.append(accepted.news)
        return accepted, change

    def _path_changes(self, tx: Tx, generation: GenerationRow) -> Owed:
        """A memory that the agent keeps elsewhere is of the old path, so it must be rebuilt."""
        return owe_forgets(tx, generation, self.settings, self.agents.blind_to_paths)

    async def _finish(self, change: Owed) -> None:
        await self.announcer.tell(*change.news)
        for row_id in change.forgets:
            try:
                await self.eraser.forget_again(row_id)
            except Exception as error:
                raise UnavailableError(
                    "the change is made, but the agent has not yet forgotten the old path; "
                    f"the workers will see to it: {describe(error)}",
                    code="forget_pending",
                ) from error


def _quiet_generation(tx: Tx, thread: ThreadName) -> GenerationRow:
    generation = require_generation(tx, thread)
    if generation.mode != "agent":
        raise ConflictError("an operator has taken this thread over", code="manual_mode")
    check_not_paused(tx, thread.digest)
    # A turn ahead would be left on the old path, and would rebuild the agent's memory of it.
    if open_records(tx, thread.digest):
        raise BehindTurnsError
    return generation


def _find_turn(
    tx: Tx, route: Route, thread: ThreadName, message_id: str | None, expect: Expected | None
) -> tuple[_Turn, int]:
    if expect:
        tx.lock([thread.digest])
        expect.check(tx, thread.digest)
    history_id = _quiet_generation(tx, thread).id
    group = hosted.group_of(tx, history_id, message_id)
    if group[0] is None:
        raise ThreadError("the message has been redacted or removed", "redacted")
    # Answers to questions are left out: the agent asks again if it needs to.
    said = [each for each in group if each and each.role == "user" and parse_id(each.id)]
    if not said or said[0] is not group[0] or is_event(said[0]) or _overheard(said[0]):
        raise ThreadError("only a participant's turn can be run again", "invalid_group")
    turn = _Turn(history_id, said, _envelope(tx, route, thread, said[-1]))
    return turn, hosted.revisions(tx, [history_id])[history_id]


def _envelope(tx: Tx, route: Route, thread: ThreadName, message: Message) -> Envelope:
    """The message's own, or the nearest to it once its record has expired."""
    for record in live_records(tx, [int(message.id)]).values():
        if record.route != route.name:
            raise InvalidRequestError(f"the message came by the route {record.route}; ask there")
        return read_envelope(tx, record)
    if not (envelope := latest_envelope(tx, route.name, thread.digest)):
        if not thread.address:
            raise NotFoundError("the message's record has expired, and with it the reply address")
        envelope = Envelope(route.channel.target(thread.address), Sender(""))
    if isinstance(voice := message.metadata, dict) and "sender" in voice:
        return replace(envelope, sender=Sender(voice["sender"], voice.get("name")), group=True)
    return (
        envelope
        if envelope.sender.id
        else replace(envelope, sender=Sender(envelope.target.address))
    )


def _editable(said: Sequence[Message], message_id: str | None) -> str:
    for each in said:
        if each.id == message_id:
            return each.id
    raise ThreadError(
        "only a message that began a turn can be edited, and not an answer to a question or "
        "anything of the agent's; regenerate the turn to have its questions asked again",
        "invalid_group",
    )


def _overheard(message: Message) -> bool:
    return isinstance(message.metadata, dict) and OVERHEARD in message.metadata


def _by_operator(message: Message) -> bool:
    return isinstance(message.metadata, dict) and message.metadata.get("by") == "operator"


def _inbound(
    inbound_id: str, envelope: Envelope, said: Sequence[Message], edits: dict[str, str]
) -> Inbound:
    parts = [part for each in said if not isinstance(each.content, str) for part in each.content]
    notes = said[0].metadata if isinstance(said[0].metadata, dict) and not edits else {}
    return Inbound(
        kind=notes.get("kind", "message"),
        value=notes.get("value"),
        id=inbound_id,
        target=envelope.target,
        sender=envelope.sender,
        group=envelope.group,
        mentioned=envelope.mentioned,
        forwarded=envelope.forwarded,
        handle=envelope.handle,
        text="\n".join(filter(None, (edits.get(each.id, each.text) for each in said))),
        attachments=tuple(
            Attachment(name=part.name or "file", media_type=part.media_type, data=part.data)
            for part in parts
            if isinstance(part, MediaPart) and part.data is not None
        ),
    )
