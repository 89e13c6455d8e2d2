"""Closing a turn: by its worker's commit, or from outside."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from sqlalchemy import select

from bridge.agents.steps import UNFINISHED, Step, traffic
from bridge.history import hosted
from bridge.history.codec import NewMessage, encode
from bridge.history.publishing import Group
from bridge.runtime.happenings import happened
from bridge.runtime.news import Job, News
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import records
from bridge.threads import waits
from bridge.threads.answers import annotated
from bridge.threads.generations import open_records
from bridge.threads.ids import history_id, record_of
from bridge.threads.inputs import Inputs, read_inputs, read_steps, scratch_refs, unfinished
from bridge.threads.questions import amend_question, close_question
from bridge.threads.records import Ending, RecordRow, Status, amend_records, close_records
from bridge.threads.work import NO_WORK, Outcome, Work
from bridge.values.frozen import replace

_ASKS = frozenset("?？؟")
_ERRORS = select(records.c.error_ref).where(among(records.c.id, "ids"))


class Closing(Struct):
    record_id: int
    generation_id: int
    status: Status
    inputs: Inputs
    messages: Sequence[NewMessage]
    """The turn's one group in the history. Its steps go in ahead of its reply."""
    reason: str | None = None
    answer_ref: int | None = None
    unfinished: str = UNFINISHED
    may_return: bool = False
    """Whether it is left to operators, and gets a turn after all if they stay quiet."""


def close_turns(tx: Tx, closings: Sequence[Closing]) -> None:
    if stepped := [each for each in closings if each.inputs.work.step_refs]:
        for each, steps in zip(
            stepped, read_steps(tx, [c.inputs.work for c in stepped]), strict=True
        ):
            each.messages = _with_steps(each, steps)
    history_ids: dict[int | None, list[str]] = defaultdict(list)
    rows, scratch, recovered = [], [], []
    for closing in closings:
        inputs = closing.inputs
        if inputs.work is NO_WORK:
            own = [message.id for message in closing.messages]
        else:
            for message_id in (*inputs.work.published, *(each.id for each in closing.messages)):
                history_ids[record_of(message_id)].append(message_id)
            own = history_ids.pop(closing.record_id, [])
            # An operator may run a failed turn again.
            if closing.status != "failed" and not closing.may_return:
                scratch += scratch_refs(inputs.work)
                scratch += [ref for said in inputs.said for ref in said.file_refs]
                recovered += [closing.record_id] if inputs.work.waiting_since else []
        ids = " ".join(own) or None
        rows.append(
            Ending(closing.record_id, closing.status, closing.reason, closing.answer_ref, ids)
        )
    close_records(tx, rows)
    amend_records(tx, "history_ids", {k: " ".join(v) for k, v in history_ids.items() if k})
    if recovered:
        scratch += tx.scalars(_ERRORS, ids=recovered)
    contents.erase(tx, scratch)
    groups = [
        Group(each.generation_id, each.messages, each.inputs.work.beside)
        for each in closings
        if each.messages
    ]
    if groups:
        hosted.append_groups(tx, groups)


def _with_steps(closing: Closing, steps: Sequence[Step]) -> list[NewMessage]:
    work, record_id = closing.inputs.work, closing.record_id
    added = [
        encode(NewMessage(history_id(record_id, f"step{number}"), *message[1:]))
        for number, message in enumerate(
            traffic(steps, closing.unfinished, work.told, interims=True), len(work.published)
        )
    ]
    replies = [each for each in closing.messages if each.id == history_id(record_id, "reply")]
    return [*closing.messages[: len(closing.messages) - len(replies)], *added, *replies]


def with_decisions(
    record_id: int, inputs: Inputs, messages: Sequence[NewMessage]
) -> Sequence[NewMessage]:
    """Operators' answers are noted on the reply that they led to, or else on the request."""
    bearers = [
        m for m in messages if m.id in (history_id(record_id), history_id(record_id, "reply"))
    ]
    if not (bearers and (decisions := inputs.decisions())):
        return messages
    return [annotated(m, operator_answers=decisions) if m is bearers[-1] else m for m in messages]


def make_way(tx: Tx, line: Sequence[RecordRow], text: str) -> None:
    """An operator's words follow what the participant has written, and leave a question open."""
    head = line[0]
    asked = head.status == "paused" and Work.decode(head.work).asked[-1].to == "sender"
    if asked and not _ASKS.isdisjoint(text):
        amend_question(tx, head, overtaken=True)
        line = open_records(tx, head.thread)
    publish_line(tx, line)


def publish_line(tx: Tx, line: Sequence[RecordRow]) -> None:
    """Put a thread's open messages in the history ahead of their turns, so that an operator's
    words can follow them. Each still gets its turn, as a failed one that runs again does.

    Only a worker can fetch files, so a message gets its own when its turn commits.
    """
    every = read_inputs(tx, line, [Work.decode(record.work) for record in line])
    for record, inputs in zip(line, every, strict=True):
        work = inputs.work
        if not (messages := inputs.opening()):
            continue
        hosted.append_groups(tx, [Group(record.generation_id, messages, work.beside)])
        work = replace(work, published=(*work.published, *(m.id for m in messages)), beside=None)
        amend_records(tx, "work", {record.id: work.encode()})
        ids: dict[int, list[str]] = defaultdict(list)
        for message_id in work.published:
            ids[record_of(message_id) or 0].append(message_id)
        amend_records(tx, "history_ids", {each: " ".join(own) for each, own in ids.items()})


def end_turn(
    tx: Tx,
    record: RecordRow,
    status: Status,
    reason: str,
    news: News,
    *,
    retracted: bool = False,
    outcome: Outcome = "cancelled",
) -> None:
    """Close an open record without its worker, which is thereby shut out.

    What the participant wrote still enters the history, so "try again" has something to refer to,
    and so do its steps.
    """
    if record.status == "paused":
        waits.end(tx, [record.id])
    work = close_question(tx, record, outcome)
    if record.status == "paused":
        amend_records(tx, "work", {record.id: work.encode()})
    [inputs] = read_inputs(tx, [record], [work])
    own = history_id(record.id)
    messages = [each for each in inputs.opening() if not (retracted and each.id == own)]
    noted = with_decisions(record.id, inputs, messages)
    closing = Closing(record.id, record.generation_id, status, inputs, noted, reason)
    if status == "failed":
        happened(tx, "turn.failed", record.route, record.generation_id, record.id)
    close_turns(tx, [replace(closing, unfinished=unfinished(record.status))])
    news.stops += ((record.id, record.attempt),)
    news.changed += (record.id,)
    # A turn that is paused or put back has no worker to pass its lane on.
    if record.due_at is not None:
        news.wake = record.route
    if record.draft:
        news.jobs += ((Job.DROP_DRAFT, record.id, tx.now),)


def cancel_record(tx: Tx, record: RecordRow, reason: str, news: News) -> None:
    """Cancel an open message or event, or a scheduled operator send."""
    if record.kind != "operator":
        end_turn(tx, record, "cancelled", reason, news)
    else:
        close_records(tx, [Ending(record.id, "cancelled", reason, record.answer_ref)])
