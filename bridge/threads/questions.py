"""A paused turn's question, and answering it."""

from typing import Any

from sqlalchemy import bindparam, select

from bridge.agents.questions import Question
from bridge.channels.base import Channel, HasSignatures
from bridge.runtime.happenings import happened
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.tables.threads import records
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.inputs import asked_refs, decode_question
from bridge.threads.matching import match_answer
from bridge.threads.records import RecordRow, amend_records, resume_record
from bridge.threads.work import Outcome, Work
from bridge.values.frozen import replace
from bridge.values.messages import Choice, Inbound

_EARLIER_WORK = select(records.c.work).where(
    records.c.generation_id == bindparam("generation_id"),
    records.c.id < bindparam("id"),
    records.c.work.is_not(None),
)


def open_question(tx: Tx, record: RecordRow) -> Question:
    asked = Work.decode(record.work).asked[-1]
    question = decode_question(asked, contents.get(tx, asked_refs(asked)))
    return replace(question, id=question_id(record.id, record.attempt))


def question_id(record_id: int, attempt: int) -> str:
    """A run asks at most once, so the run that asked names the question."""
    return f"{record_id}.{attempt}"


def buttons(record_id: int, attempt: int, question: Question) -> tuple[Choice, ...]:
    """Each value names one asking of one question, so an old button answers no later one."""
    return tuple(
        Choice(label, f"{question_id(record_id, attempt)}.{number}")
        for number, label in enumerate(question.shown)
    )


def follows_another(tx: Tx, record: RecordRow, *, in_thread: bool) -> bool:
    """Whether anyone was asked anything before this open question, by its turn or in all its
    thread. If so, an answer that does not name its question may be meant for that one."""
    work = Work.decode(record.work)
    works = [replace(work, asked=work.asked[:-1])]
    if in_thread:
        earlier = tx.scalars(_EARLIER_WORK, generation_id=record.generation_id, id=record.id)
        works += map(Work.decode, earlier)
    return any(each.asked or each.asked_operator or each.asked_sender for each in works)


def typed_answer(
    tx: Tx,
    channel: Channel,
    head: RecordRow,
    question: Question,
    text: str,
    said: Inbound | Envelope,
) -> str | None:
    """The answer that a message gives, if it gives one."""
    files = said.attachments
    if (question.choices or question.form) and isinstance(channel, HasSignatures):
        request = contents.get(tx, [head.text_ref]).get(head.text_ref, b"").decode()
        text = channel.unsigned(text, said.sender, request)
        # A signature's logo came with the request too.
        usual = [(each.media_type, each.size) for each in read_envelope(tx, head).attachments]
        files = tuple(each for each in files if (each.media_type, each.size) not in usual)
    if question.form:
        # The worker reads it, and says what is wrong with it.
        question = Question(question.text)
    return None if files or said.forwarded else match_answer(question, text)


def amend_question(tx: Tx, record: RecordRow, **changes: Any) -> None:
    """Note something on a paused record's question, which stays open."""
    amend_records(tx, "work", {record.id: _amended(Work.decode(record.work), changes).encode()})


def close_question(tx: Tx, record: RecordRow, outcome: Outcome, **answer: int | None) -> Work:
    """Whatever ends a pause calls this, with the row as it was, and stores the work that it gives.
    A record that is not paused has nothing to close."""
    work = Work.decode(record.work)
    if record.status == "paused":
        work = _amended(work, {"outcome": outcome, "closed_at": tx.now, **answer})
        if work.asked[-1].to == "operator":
            about = record.route, record.generation_id, record.id
            named = question_id(record.id, record.attempt)
            happened(tx, "question.closed", *about, question_id=named, outcome=outcome)
    if not (audiences := {each.to for each in work.asked}):
        return work
    return replace(
        work,
        asked_operator=work.asked_operator or "operator" in audiences,
        asked_sender=work.asked_sender or "sender" in audiences,
    )


def resume(
    tx: Tx,
    record: RecordRow,
    answer_ref: int | None,
    news: News,
    *,
    outcome: Outcome = "answered",
    answer_record: int | None = None,
    operator: str | None = None,
    entries: bytes | None = None,
) -> None:
    [name_ref] = contents.put_some(tx, [(record.generation_id, stored_name(operator))])
    refs = {"answer_ref": answer_ref, "answer_record": answer_record, "operator_ref": name_ref}
    if entries is not None:
        refs["entries_ref"] = contents.put_one(tx, record.generation_id, entries)
    resume_record(tx, record.id, close_question(tx, record, outcome, **refs))
    news.wake = record.route
    news.changed += (record.id,)


def stored_name(operator: str | None) -> bytes | None:
    return contents.encode_text(operator) if operator else None


def _amended(work: Work, changes: dict[str, Any]) -> Work:
    return replace(work, asked=(*work.asked[:-1], replace(work.asked[-1], **changes)))
