"""Running a turn again, as itself if it failed or else as a sibling, and selecting a sibling."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, literal_column, select

from bridge.agents.event_notes import is_event
from bridge.agents.registry import Agents
from bridge.agents.steps import Interim, Returned
from bridge.config.settings import Settings
from bridge.delivery.outbox import withdraw_records
from bridge.erasure.eraser import Eraser
from bridge.erasure.redaction import require_generation
from bridge.history import hosted
from bridge.history.storage import Storage
from bridge.intake.admission import Accepted, Arrival, already_seen, seen_digest
from bridge.intake.events import accept_one
from bridge.intake.intake import check_text
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route
from bridge.senders.opt_outs import check_not_opted_out
from bridge.store import Store, Tx, contents
from bridge.store.pages import Page, paginate
from bridge.store.tables.threads import records
from bridge.threads import waits
from bridge.threads.copies import note_copy, with_copies
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.expecting import Expected
from bridge.threads.generations import GenerationRow, Place, locate, open_generations, open_records
from bridge.threads.ids import parse_id
from bridge.threads.inputs import asked_refs, read_steps
from bridge.threads.locking import BehindQuestionError, ThreadLocks, check_not_paused
from bridge.threads.names import ThreadName, latest_envelope
from bridge.threads.overheard import OVERHEARD
from bridge.threads.quotes import copy_quotes
from bridge.threads.records import RecordRow, live_records, reopen_record, reschedule_record
from bridge.threads.staleness import Owed, owe_forgets
from bridge.threads.views import VISIBLE, Record, describe_records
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

_ON_ROUTE = VISIBLE.where(records.c.route == bindparam("route"))
_ONE = _ON_ROUTE.where(records.c.id == bindparam("id"))
# A literal, since no planner matches a parameter to the condition of a partial index.
_FAILED = (
    _ON_ROUTE.where(records.c.status == literal_column("'failed'"))
    .where(records.c.id > bindparam("cursor"))
    .order_by(records.c.id)
    .limit(bindparam("most"))
)
# A command's record is answered too, but adds nothing to the history.
_ANSWERED_LATER = (
    select(records.c.id)
    .where(records.c.generation_id == bindparam("generation_id"), records.c.id > bindparam("id"))
    .where(records.c.status == "answered", records.c.history_ids.is_not(None))
    .where((records.c.sender == bindparam("sender")) | (records.c.kind == "operator"))
    .limit(1)
)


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


@dataclass(eq=False, repr=False)
class Reruns:
    settings: Settings
    store: Store
    announcer: Announcer

    async def list_failed(
        self, route: str, since: float, cursor: int | None, limit: int
    ) -> Page[Record]:
        def read(tx: Tx) -> Page[Record]:
            oldest = max(since, tx.now - self.settings.answer_retention_seconds)
            found = tx.all(_FAILED, route=route, since=oldest, cursor=cursor or 0, most=limit + 1)
            rows, next_cursor = paginate(found, limit)
            return Page(items=describe_records(tx, rows), next_cursor=next_cursor)

        return await self.store.query(read)

    async def rerun(self, route: Route, thread: ThreadName, record_id: int) -> None:
        """It needs no lane: under the thread's lock, no later turn can begin."""

        def put_in_line(tx: Tx) -> News:
            tx.lock([thread.digest])
            return _put_in_line(tx, route, self._failed(tx, route, thread, record_id))

        await self.announcer.tell(await self.store.transact(put_in_line))

    async def rerun_unseen(
        self, route: Route, turns: Mapping[int, ThreadName]
    ) -> dict[int, ConflictError | NotFoundError]:
        """For turns that no operator has looked at, in one commit. Gives those passed over."""

        def put_in_line(tx: Tx) -> tuple[list[News], dict[int, ConflictError | NotFoundError]]:
            tx.lock(thread.digest for thread in turns.values())
            news, passed_over = [], dict[int, ConflictError | NotFoundError]()
            for record_id, thread in turns.items():
                try:
                    record = self._failed(tx, route, thread, record_id)
                    news.append(_put_in_line(tx, route, record, unseen=True))
                except (ConflictError, NotFoundError) as error:
                    passed_over[record_id] = error
            return news, passed_over

        news, passed_over = await self.store.transact(put_in_line)
        await asyncio.gather(*map(self.announcer.tell, news))
        return passed_over

    def _failed(self, tx: Tx, route: Route, thread: ThreadName, record_id: int) -> RecordRow:
        since = tx.now - self.settings.answer_retention_seconds
        record: RecordRow | None = tx.first(_ONE, route=route.name, id=record_id, since=since)
        if record is None or record.thread != thread.digest:
            raise NotFoundError("this thread has no such message on this route")
        if record.status != "failed":
            raise ConflictError("this message has not failed", code="not_failed")
        return record


def _put_in_line(tx: Tx, route: Route, record: RecordRow, *, unseen: bool = False) -> News:
    """It refuses before it changes the record, so the transaction can go on.

    The notice of a failure asks for the message again, so an `unseen` one whose sender has had an
    answer since may well have been acted on.
    """
    if unseen and not waits.is_waiting(tx, record.id):
        raise ConflictError(
            "an operator has dismissed it; if it still needs a run, retry it by its id",
            code="dismissed",
        )
    _check_address(tx, route, record)
    if record.kind == "operator":
        return _send_again(tx, record)
    _check_thread(tx, record)
    if unseen and tx.first(
        _ANSWERED_LATER, generation_id=record.generation_id, id=record.id, sender=record.sender
    ):
        raise ConflictError(
            "its sender has been answered since; if it still needs a run, retry it by its id",
            code="answered_since",
        )
    _reopen(tx, record, news := News(record.thread))
    return news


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


def _check_thread(tx: Tx, record: RecordRow) -> None:
    if open_generations(tx, [record.thread])[record.thread].mode != "agent":
        raise ConflictError("an operator has taken this thread over", code="manual_mode")
    if any(each.id > record.id and each.attempt for each in open_records(tx, record.thread)):
        raise ConflictError(
            "a later turn has begun; wait for its end, or cancel it", code="turn_in_flight"
        )


def _check_address(tx: Tx, route: Route, record: RecordRow) -> None:
    """The reply would take a person's conversation to an address that has left it."""
    envelope = read_envelope(tx, record)
    place = Place(route, envelope.target.address, envelope.group, sender=envelope.sender.id)
    locate(tx, [place])
    if place.thread != record.thread:
        raise ConflictError("this address now writes to another thread", code="thread_moved")


def _send_again(tx: Tx, record: RecordRow) -> News:
    if not contents.get(tx, [record.answer_ref]):
        raise ConflictError("this send has since been erased", code="superseded")
    reschedule_record(tx, record.id)
    return News(
        record.thread, changed=(record.id,), jobs=((Job.SEND_SCHEDULED, record.id, tx.now),)
    )


def _is_current(tx: Tx, record: RecordRow, work: Work, published: tuple[str, ...]) -> bool:
    """Whether the turn's messages are all still there, and still what their sender means."""
    found = [hosted.find_message(tx, record.generation_id, each) for each in published]
    return (
        bool(found)
        and all(each and each.message and each.on_selected_path for each in found)
        and len(live_records(tx, list(work.carried))) == len(work.carried)
        and max(with_copies(tx, record.generation_id, [record.id, *work.carried])) <= record.id
    )


def _reopen(tx: Tx, record: RecordRow, news: News) -> None:
    """Put a failed record of a locked thread back in line, under its own id and with its steps.

    What it put in the history stays there, and its next ending adds only what is new.
    """
    work = Work.decode(record.work)
    answers = [each.answer_record for each in work.asked if each.answer_record]
    sources = [record, *live_records(tx, [*work.carried, *answers]).values()]
    published = tuple(each for row in sources for each in (row.history_ids or "").split())
    if not _is_current(tx, record, work, published):
        raise ConflictError(
            "this message has since been erased, unsent, edited or replaced", code="superseded"
        )
    # Version 0.1.0 kept no answers past a failure.
    asked = [ref for each in work.asked for ref in asked_refs(each) if ref]
    if len(contents.get(tx, asked)) < len(asked):
        work = replace(work, asked=(), memo_ref=None)
    [steps] = read_steps(tx, [work])
    told = tuple(step.key for step in steps if isinstance(step, Returned | Interim))
    withdraw_records(tx, [record.id])
    contents.erase(tx, [record.answer_ref, record.error_ref, work.notice_ref])
    work = replace(
        work, published=published, told=told, beside=None, waiting_since=None, notice_ref=None
    )
    reopen_record(tx, record.id, replace(work, noted=len(work.asked)))
    news.wake = record.route
    news.changed += (record.id,)
