"""A record, as the doors and exports show it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, SerializationInfo, field_serializer
from pydantic_core import from_json
from sqlalchemy import bindparam, or_, select

from bridge.agents.questions import Audience, Question
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.outbox import NO_REACTION, outbox
from bridge.store.tables.threads import records
from bridge.threads.answers import answer_files, interim_files
from bridge.threads.envelopes import Envelope
from bridge.threads.feedback import Feedback, feedback_on
from bridge.threads.generations import IS_OPEN
from bridge.threads.inputs import asked_refs, decode_answer, decode_question
from bridge.threads.offers import decode_reply
from bridge.threads.questions import open_question, question_id
from bridge.threads.quotes import read_quotes
from bridge.threads.records import RECORDS, RETRACTED, RecordRow, Status
from bridge.threads.work import Asked, Outcome, Work
from bridge.values.cards import Button, Card
from bridge.values.failures import Error
from bridge.values.messages import Sender, TurnKind
from bridge.values.templates import NamedTemplate
from bridge.values.times import maybe_moment, moment

DeliveryStatus = Literal[
    "failed", "held", "pending", "sending", "discarded", "accepted", "delivered", "sent"
]
# A reply is as far along as its most troubled part.
_WORST_FIRST = (
    "failed",
    "held",
    "sending",
    "pending",
    "discarded",
    "accepted",
    "sent",
    "delivered",
)
FOR_READERS = "read"
"""The context in which a record is written out with its error."""
UNEXPIRED = or_(records.c.closed_at.is_(None), records.c.closed_at > bindparam("since"))
VISIBLE = RECORDS.where(IS_OPEN, UNEXPIRED)
_PARTS = select(outbox.c.record_id, outbox.c.status, outbox.c.reason).where(
    among(outbox.c.record_id, "ids"), NO_REACTION
)


class DeliveryState(BaseModel):
    status: DeliveryStatus
    reason: str | None = None


class FileNote(BaseModel):
    name: str
    media_type: str


class Quoted(BaseModel):
    text: str | None
    """Null if it is not known, or has been erased."""
    name: str | None
    ours: bool


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int


class ClosedQuestion(BaseModel):
    """A question that a turn has asked, and what came of it."""

    id: str | None
    text: str
    choices: list[str]
    labels: list[str] = []
    """An approval's choices as they were shown, in the same order."""
    to: Audience
    outcome: Outcome
    answer: str | None = None
    """An approval that was `missed` has "no", which nobody gave."""
    answer_message_id: str | None = None
    """The sender's answer is also a record of its own, so show only one of the two."""
    operator: str | None = None
    """The name of the operator who answered. The admin key has none."""
    asked_at: datetime | None = None
    closed_at: datetime | None = None


class InterimElements(BaseModel):
    place: int
    """That of its text in `interim`, from 0."""
    cards: list[Card] = []
    suggestions: list[Button] = []
    files: list[FileNote] = []
    """Each is fetched by its place here, and the message's."""


class Record(BaseModel):
    """One inbound message or operator send, with its reply."""

    message_id: str
    thread_id: str
    status: Status
    """`accepted`: waiting, running or scheduled. `paused`: waiting for the answer to `question`.
    `answered`: `answer` is the reply. `silent`: the agent said nothing, an operator has the thread,
    or the message was only overheard. `merged`: another turn took it in. `cancelled`: ended by
    `/stop`, an operator, the sender's delete or an unanswered question. `refused`: stored with no
    turn, for a full queue, a cap, a budget or unreadable content. `failed`: the agent raised,
    passed its deadline or stayed down."""
    route: str | None = None
    kind: Literal[TurnKind, "operator"] = "message"
    sender: Sender | None = None
    text: str | None = None
    value: str | None = None
    """Of a press, the button's value. Its label is the `text`."""
    text_by: Literal["sender", "operator"] = "sender"
    """Who wrote `text`. An operator can edit a message, and run its turn again."""
    files: list[FileNote] = []
    quotes: list[Quoted] = []
    """What the message replies to."""
    forwarded: bool = False
    """Whether the message has a forward in it."""
    retracted: bool = False
    """Whether its sender has unsent it. The agent no longer sees it."""
    reaction: str | None = None
    """The agent's emoji on the message."""
    feedback: list[Feedback] = []
    """Participants' emoji on the reply, oldest first."""
    interim: list[str] = []
    """What the agent sent ahead of its answer."""
    interim_notices: list[int] = []
    """The places in `interim`, from 0, of what the gateway itself said."""
    interim_elements: list[InterimElements] = []
    """The cards, suggestions and files of those in `interim` that had any."""
    template: NamedTemplate | None = None
    """The one that an operator's send or an event has named."""
    answer: str | None = None
    cards: list[Card] = []
    suggestions: list[Button] = []
    """Like the cards, they are part of the answer."""
    answer_files: list[FileNote] = []
    """Each is fetched by its place here, from 0."""
    notice: str | None = None
    """What the gateway told the participant in place of an answer."""
    afterwards: list[str] = []
    """What it told them after that, such as that an operator takes over."""
    question: Question | None = None
    closed_questions: list[ClosedQuestion] = []
    """Those that its turn has asked before, oldest first."""
    operator: str | None = None
    """Of an operator's send: their name. The admin key has none."""
    reason: str | None = None
    """For the operator: why it ended so, or why it waits."""
    error: Error | None = None
    """Why its turn failed, or its latest try. Only a key with the `read` grant is shown it."""
    usage: Usage | None = None
    """Over all its runs, if the agent reported any."""
    merged_into: str | None = None
    """The record whose turn took this message in."""
    history_ids: list[str] = []
    """Its messages in the history, which stays after the record expires."""
    delivery: DeliveryState | None = None
    """How far the reply has got."""
    accepted_at: datetime | None = None
    due_at: datetime | None = None
    """When its question expires, or its scheduled send leaves."""
    retry_at: datetime | None = None
    """Set while it waits for its agent to come back: the earliest time of its next try."""
    closed_at: datetime | None = None

    @field_serializer("error")
    def _for_readers(self, error: Error | None, info: SerializationInfo) -> Error | None:
        return error if info.context == FOR_READERS else None


def describe_records(tx: Tx, rows: Sequence[RecordRow]) -> list[Record]:
    """`rows` are those of `VISIBLE`."""
    refs = {
        r
        for row in rows
        for r in (row.thread_id_ref, row.envelope_ref, row.text_ref, row.answer_ref, row.error_ref)
    }
    for work in (Work.decode(row.work) for row in rows):
        refs.update(work.interim_words, [work.notice_ref, work.elements_ref, work.operator_ref])
        refs.update([work.reaction_ref], *map(asked_refs, work.asked))
    values = contents.get(tx, refs)
    parts = defaultdict(list)
    for part in tx.all(_PARTS, ids=[row.id for row in rows]):
        parts[part.record_id].append(part)
    return [_describe(tx, row, values, parts[row.id]) for row in rows]


def _describe(tx: Tx, row: RecordRow, values: dict[int | None, bytes], parts: list[Row]) -> Record:
    def text(ref: int | None) -> str | None:
        return values[ref].decode() if ref in values else None

    envelope, work = Envelope.decode(values[row.envelope_ref]), Work.decode(row.work)
    said, is_answer = text(row.answer_ref), row.status == "answered" or row.kind == "operator"
    delivery, reply = None, None
    if stored := values.get(work.elements_ref):
        reply = decode_reply("", stored)
    if parts:
        worst = min(parts, key=lambda part: _WORST_FIRST.index(part.status))
        delivery = DeliveryState(status=worst.status, reason=worst.reason)
    elif row.closed_at and (said or row.status == "answered") and row.status != "cancelled":
        delivery = DeliveryState(status="sent")
    interims = [ref for ref in work.interim_refs if ref in values]
    return Record(
        message_id=str(row.id),
        thread_id=values[row.thread_id_ref].decode(),
        status=row.status,
        route=row.route,
        kind=envelope.kind if row.kind == "message" else row.kind,
        sender=envelope.sender if row.kind == "message" else None,
        text=text(row.text_ref),
        value=envelope.value,
        text_by="operator" if work.by_operator else "sender",
        files=[
            FileNote(name=each.name, media_type=each.media_type) for each in envelope.attachments
        ],
        quotes=[Quoted(**each.as_json()) for each in read_quotes(tx, [row.id])[row.id]]
        if work.has_quotes
        else [],
        forwarded=envelope.forwarded,
        retracted=work.retracted or row.reason == RETRACTED,
        reaction=text(work.reaction_ref),
        feedback=feedback_on(tx, [row.id])[row.id] if work.has_feedback else [],
        interim=[values[ref].decode() for ref in interims],
        interim_notices=[n for n, ref in enumerate(interims) if ref in work.notice_refs],
        interim_elements=list(_interim_elements(work, interims, values)) if interims else [],
        template=envelope.template,
        answer=said if is_answer else None,
        cards=list(reply.cards) if reply else [],
        suggestions=list(reply.suggestions) if reply else [],
        answer_files=[
            FileNote(name=each.name or "file", media_type=each.media_type)
            for each in (answer_files(tx, row) if work.has_files else ())
        ],
        notice=text(work.notice_ref) if row.status == "accepted" else None if is_answer else said,
        afterwards=list(filter(None, map(text, work.after_refs))),
        question=open_question(tx, row) if row.status == "paused" else None,
        closed_questions=[
            _closed(row, asked, values)
            for asked in work.asked
            if (asked.outcome or asked.answer_ref)
            and {asked.text_ref, asked.choices_ref} <= values.keys()
        ],
        operator=text(work.operator_ref),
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


def _interim_elements(
    work: Work, interims: list[int], values: dict[int | None, bytes]
) -> Iterator[InterimElements]:
    elements = {ref: values.get(its) for ref, its in work.interim_elements}
    for place, ref in enumerate(interims):
        files = [
            FileNote(name=each.name, media_type=each.media_type)
            for each in interim_files(work, ref, values)
        ]
        if (stored := elements.get(ref)) or files:
            rich = from_json(stored or b"{}", cache_strings=False)
            yield InterimElements(place=place, files=files, **rich)


def _closed(row: RecordRow, asked: Asked, values: dict[int | None, bytes]) -> ClosedQuestion:
    """Version 0.1.0 kept no id, outcome or time."""
    question = decode_question(asked, values)
    given = decode_answer(asked, values) if asked.answer_ref in values else None
    return ClosedQuestion(
        id=question_id(row.id, asked.attempt) if asked.attempt else None,
        text=question.text,
        choices=list(question.choices),
        labels=list(question.labels),
        to=asked.to,
        outcome=asked.outcome or "answered",
        answer=given.answer if given else None,
        answer_message_id=str(asked.answer_record) if asked.answer_record else None,
        operator=given.operator if given else None,
        asked_at=maybe_moment(asked.asked_at),
        closed_at=maybe_moment(asked.closed_at),
    )
