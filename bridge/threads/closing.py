"""Closing a turn: by its worker's commit, or from outside."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from bridge.threads.ids import history_id, record_of
from bridge.threads.inputs import Inputs, read_inputs, read_steps, scratch_refs, unfinished
from bridge.threads.questions import tell_closed
from bridge.threads.records import Ending, RecordRow, Status, amend_records, close_records
from bridge.threads.work import NO_WORK, Work

_ERRORS = select(records.c.error_ref).where(among(records.c.id, "ids"))


@dataclass(slots=True)
class Closing:
    record_id: int
    generation_id: int
    status: Status
    inputs: Inputs
    messages: Sequence[NewMessage]
    """The turn's one group in the history. Its steps go in ahead of its reply."""
    reason: str | None = None
    answer_ref: int | None = None
    unfinished: str = UNFINISHED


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
            if closing.status != "failed":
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
            traffic(steps, closing.unfinished, work.told), len(work.published)
        )
    ]
    replies = [each for each in closing.messages if each.id == history_id(record_id, "reply")]
    return [*closing.messages[: len(closing.messages) - len(replies)], *added, *replies]


def end_turn(
    tx: Tx, record: RecordRow, status: Status, reason: str, news: News, *, retracted: bool = False
) -> None:
    """Close an open record without its worker, which is thereby shut out.

    What the participant wrote still enters the history, so "try again" has something to refer to,
    and so do its steps.
    """
    if record.status == "paused":
        waits.end(tx, [record.id])
    [inputs] = read_inputs(tx, [record], [Work.decode(record.work)])
    own = history_id(record.id)
    messages = [each for each in inputs.opening() if not (retracted and each.id == own)]
    closing = Closing(record.id, record.generation_id, status, inputs, messages, reason)
    if status == "failed":
        happened(tx, "turn.failed", record.route, record.generation_id, record.id)
    close_turns(tx, [replace(closing, unfinished=unfinished(record.status))])
    tell_closed(tx, record, "expired" if (record.due_at or 0) <= tx.now else "cancelled")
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
