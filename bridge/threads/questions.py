"""A paused turn's question, and answering it."""

import unicodedata
from dataclasses import replace

from sqlalchemy import bindparam, select

from bridge.agents.turn import Question
from bridge.runtime.happenings import happened
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import records
from bridge.threads.inputs import asked_refs, decode_question
from bridge.threads.records import RecordRow, resume_record
from bridge.threads.work import Work
from bridge.values.messages import Choice

_EARLIER_WORK = select(records.c.work).where(
    records.c.generation_id == bindparam("generation_id"),
    records.c.id < bindparam("id"),
    records.c.work.is_not(None),
)
_UNSENT = select(outbox.c.id).where(
    outbox.c.record_id == bindparam("id"),
    # Ids rise with time, so this leaves out an earlier notice or question of the same turn.
    outbox.c.id > bindparam("asked"),
    among(outbox.c.status, "statuses"),
    outbox.c.unknown_outcomes == 0,
)


def open_question(tx: Tx, record: RecordRow) -> Question:
    asked = Work.decode(record.work).asked[-1]
    question = decode_question(asked, contents.get(tx, asked_refs(asked)))
    return replace(question, id=question_id(record.id, record.attempt))


def question_id(record_id: int, attempt: int) -> str:
    """A run asks at most once, so the run that asked names the question."""
    return f"{record_id}.{attempt}"


def tell_closed(tx: Tx, record: RecordRow, outcome: str) -> None:
    """Call it with the row as it was, from whatever ends a pause."""
    if record.status == "paused" and Work.decode(record.work).asked[-1].to == "operator":
        about = record.route, record.generation_id, record.id
        named = question_id(record.id, record.attempt)
        happened(tx, "question.closed", *about, question_id=named, outcome=outcome)


def buttons(record_id: int, attempt: int, question: Question) -> tuple[Choice, ...]:
    """Each value names one asking of one question, so an old button answers no later one."""
    return tuple(
        Choice(label, f"{question_id(record_id, attempt)}.{number}")
        for number, label in enumerate(question.choices)
    )


def match_answer(question: Question, typed: str) -> str | None:
    """The answer that this text gives, if it gives one: a choice in any letter case, or its
    number."""
    if not question.choices:
        return typed if typed.strip() else None
    if typed in question.choices:
        return typed
    for spell in (_plain, _bare):
        # Labels come first: when the choices are "2" and "5", "2" does not mean the second.
        matches = [choice for choice in question.choices if spell(choice) == spell(typed)]
        if matches and spell(typed):
            return matches[0] if len(set(matches)) == 1 else None
    return {str(n): choice for n, choice in enumerate(question.choices, 1)}.get(_bare(typed))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _bare(text: str) -> str:
    return _plain(text).rstrip(".!) ")


def with_questions_closed(work: Work) -> Work:
    asked_operator = work.asked_operator or any(each.to == "operator" for each in work.asked)
    return replace(work, asked_operator=asked_operator)


def follows_another(tx: Tx, record: RecordRow, *, in_thread: bool) -> bool:
    """Whether operators were asked anything before this open question, by its turn or in all its
    thread. If so, an answer that does not name its question may be meant for that one."""
    work = Work.decode(record.work)
    works = [replace(work, asked=work.asked[:-1])]
    if in_thread:
        earlier = tx.scalars(_EARLIER_WORK, generation_id=record.generation_id, id=record.id)
        works += map(Work.decode, earlier)
    return any(with_questions_closed(each).asked_operator for each in works)


def is_unsent(tx: Tx, record: RecordRow) -> bool:
    """Whether some of a paused turn's question has certainly not reached its sender."""
    asked, statuses = Work.decode(record.work).asked[-1], ["pending", "failed", "discarded"]
    return bool(tx.first(_UNSENT, id=record.id, asked=asked.text_ref, statuses=statuses))


def resume(
    tx: Tx, record: RecordRow, answer_ref: int | None, answer_record: int | None, news: News
) -> None:
    work = with_questions_closed(Work.decode(record.work))
    answered = replace(work.asked[-1], answer_ref=answer_ref, answer_record=answer_record)
    tell_closed(tx, record, "answered")
    resume_record(tx, record.id, replace(work, asked=(*work.asked[:-1], answered)))
    news.wake = record.route
    news.changed += (record.id,)
