"""What a turn has to work with: its messages, its questions and its stored steps.

Each step is one of its generation's contents, listed in the record's work."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from bridge.agents.questions import Answered, Question
from bridge.agents.state import stored_json
from bridge.agents.steps import (
    NOT_RUN,
    UNFINISHED,
    Calls,
    Interim,
    Progress,
    Returned,
    Step,
    Transcript,
    decode_step,
    encode_step,
)
from bridge.history.codec import NewMessage
from bridge.store import Tx, contents
from bridge.threads.envelopes import Envelope
from bridge.threads.ids import history_id
from bridge.threads.quotes import IN_METADATA, read_quotes
from bridge.threads.records import RETRACTED, RecordRow, live_records
from bridge.threads.work import NO_WORK, Asked, Work
from bridge.values.forms import Form
from bridge.values.frozen import replace
from bridge.values.history import ToolCallPart
from bridge.values.quotes import Quote

EDITED = "[Edited an earlier message to read:]\n"

_FORM = TypeAdapter(Form)


class Said(Struct):
    """One participant's message."""

    record_id: int
    text: str
    text_ref: int | None
    envelope: Envelope
    file_refs: tuple[int | None, ...]
    by_operator: bool = False
    corrects: str | None = None
    quotes: Sequence[Quote] = ()

    def message(self) -> NewMessage:
        sender = self.envelope.sender
        # In a group, the agent must be able to tell the voices apart.
        metadata: dict[str, Any] | None = None
        if self.envelope.group:
            metadata = {"sender": sender.id, "name": sender.name}
        if self.by_operator:
            metadata = {**(metadata or {}), "by": "operator"}
        if self.corrects:
            metadata = {**(metadata or {}), "corrects": self.corrects}
        if (kind := self.envelope.kind) != "message":
            metadata = {**(metadata or {}), "kind": kind, "value": self.envelope.value}
        if self.quotes:
            metadata = {**(metadata or {}), IN_METADATA: [each.as_json() for each in self.quotes]}
        return NewMessage(history_id(self.record_id), "user", self.text, metadata, self.text_ref)


class Inputs(Struct):
    work: Work
    said: list[Said]
    """Oldest first. The last is the record's own, and fixes where the reply goes."""
    answers: Sequence[Answered] = ()
    memo: Any = None
    dropped: Question | None = None
    """The question that its sender has missed, if that ends the turn."""

    @property
    def quotes(self) -> Sequence[Quote]:
        return () if self.work is NO_WORK else [q for said in self.said for q in said.quotes]

    def opening(self, heard: Sequence[NewMessage] = ()) -> list[NewMessage]:
        """What goes into the history ahead of the turn's steps. `heard` has the files too."""
        messages = list(heard) or [said.message() for said in self.said]
        if self.work is NO_WORK:
            return messages
        return [m for m in messages + self._dialogue() if m.id not in self.work.published]

    def _dialogue(self) -> list[NewMessage]:
        """The questions that the sender has answered, with the answers, and those that they missed,
        without which their next messages would make no sense."""
        messages, own = [], self.said[-1].record_id
        questions = [*(each.question for each in self.answers), *filter(None, [self.dropped])]
        for number, (asked, question) in enumerate(zip(self.work.asked, questions, strict=False)):
            if asked.to != "sender":
                continue
            question_id = history_id(own, f"question{number}")
            messages.append(
                NewMessage(question_id, "assistant", question.text, None, asked.text_ref)
            )
            if asked.outcome != "missed":
                answer_id = history_id(asked.answer_record or own, f"answer{number}")
                said = question.label_for(self.answers[number].answer)
                messages.append(NewMessage(answer_id, "user", said, None, asked.answer_ref))
        return messages

    def decisions(self) -> list[dict[str, Any]]:
        """What operators have answered, for the history's metadata, where no model reads it."""
        pairs = list(zip(self.work.asked, self.answers, strict=False))[self.work.noted :]
        return [
            {"question": given.question.text, "answer": given.answer, "operator": given.operator}
            | ({"label": given.question.label_for(given.answer)} if given.question.labels else {})
            for asked, given in pairs
            if asked.to == "operator"
        ]


def read_inputs(tx: Tx, rows: Sequence[RecordRow], works: Sequence[Work]) -> list[Inputs]:
    carried = live_records(tx, [record_id for work in works for record_id in work.carried])
    refs = [ref for row in (*rows, *carried.values()) for ref in (row.envelope_ref, row.text_ref)]
    for work in works:
        if work.asked:
            refs += [work.memo_ref, *(ref for each in work.asked for ref in asked_refs(each))]
    values = contents.get(tx, refs)

    def said(row: RecordRow, work: Work) -> Said:
        envelope = Envelope.decode(values[row.envelope_ref])
        text = values[row.text_ref].decode()
        corrects = history_id(work.corrects[-1]) if work.corrects else None
        quotes = read_quotes(tx, [row.id])[row.id] if work.has_quotes else ()
        return Said(
            row.id, text, row.text_ref, envelope, work.file_refs, work.by_operator, corrects, quotes
        )

    found = []
    for row, work in zip(rows, works, strict=True):
        inputs = Inputs(work, [said(row, work)])
        if work is not NO_WORK:
            earlier = [carried[each] for each in work.carried if each in carried]
            kept = [each for each in earlier if each.reason != RETRACTED]
            inputs.said[:0] = [said(each, Work.decode(each.work)) for each in kept]
            inputs.answers = [decode_answer(each, values) for each in work.asked if each.answer_ref]
            for last in work.asked[-1:]:
                if last.outcome == "missed" and not last.answer_ref:
                    inputs.dropped = decode_question(last, values)
            inputs.memo = stored_json(values[work.memo_ref]) if work.memo_ref else None
        found.append(inputs)
    return found


def asked_refs(asked: Asked) -> list[int | None]:
    return [
        asked.text_ref,
        asked.choices_ref,
        asked.entries_ref,
        asked.answer_ref,
        asked.operator_ref,
    ]


def own_refs(asked: Asked) -> list[int | None]:
    """A sender's answer is the text of a record of its own."""
    return asked_refs(asked)[:3] if asked.answer_record else asked_refs(asked)


def encode_choices(question: Question) -> bytes:
    labelled = {"choices": question.choices, "labels": question.labels}
    if question.form:
        return to_json({**labelled, "form": question.form})
    return to_json(labelled if question.labels else question.choices)


def decode_question(asked: Asked, values: dict[int | None, bytes]) -> Question:
    stored = from_json(values[asked.choices_ref], cache_strings=False)
    named = stored if isinstance(stored, dict) else {"choices": stored, "labels": ()}
    text, labels = values[asked.text_ref].decode(), tuple(named["labels"])
    form = _FORM.validate_python(named["form"]) if "form" in named else None
    return Question(text, tuple(named["choices"]), asked.to, labels=labels, form=form)


def decode_answer(asked: Asked, values: dict[int | None, bytes]) -> Answered:
    question, answer = decode_question(asked, values), values[asked.answer_ref].decode()
    # What the gateway gives in the sender's place is a choice, whatever the labels are.
    choice = answer if asked.outcome == "missed" else question.choice_for(answer)
    operator, stored = values.get(asked.operator_ref, b"").decode(), values.get(asked.entries_ref)
    entries = from_json(stored, cache_strings=False) if stored else None
    return Answered(question, choice, asked.key, operator or None, entries)


def scratch_refs(work: Work) -> list[int | None]:
    """Contents that a record needs only until its turn is over, and can never run again."""
    return [work.memo_ref, work.notice_ref, *work.file_refs, *work.step_refs]


def trail_refs(work: Work) -> list[int | None]:
    """What a closed record keeps of who was asked what, apart from what the history shares."""
    refs = []
    for asked in work.asked:
        if asked.to == "sender" and asked.outcome == "missed":
            refs += [asked.choices_ref, asked.answer_ref]
        elif asked.to == "sender" and asked.answer_ref:
            refs += [asked.choices_ref, asked.entries_ref]
        else:
            refs += asked_refs(asked)
    return refs


def read_steps(tx: Tx, works: Sequence[Work]) -> list[list[Step]]:
    values = contents.get(tx, [ref for work in works for ref in work.step_refs])
    return [[decode_step(values[r]) for r in work.step_refs if r in values] for work in works]


def has_acted(tx: Tx, record: RecordRow, work: Work) -> bool:
    """Whether an open turn has made a call, or may be making one."""
    [steps] = read_steps(tx, [work])
    return any(isinstance(step, Calls | Returned) for step in _begun(steps, record))


def close_steps(tx: Tx, record: RecordRow, work: Work) -> Work:
    """What the turn was asked has changed. What it did stands, and it goes on with nothing else."""
    [steps] = read_steps(tx, [work])
    steps = _begun(steps, record)
    done = {step.key for step in steps if isinstance(step, Returned)}
    keys = [key for s in steps if isinstance(s, Calls) and s.by_model for key in s.keys]
    steps += [Returned(key, unfinished(record.status), True) for key in keys if key not in done]
    return _rewrite(tx, record, work, steps)


def strip_steps(tx: Tx, record: RecordRow, work: Work) -> Work:
    """Keep only the calls and their results, since the rest may quote an erased message."""
    [steps] = read_steps(tx, [work])
    bare = [
        Calls(tuple(p for p in s.parts if isinstance(p, ToolCallPart)), s.keys, None, s.within)
        if isinstance(s, Calls)
        else Interim(s.key)
        if isinstance(s, Interim)
        else s
        for s in _begun(steps, record)
        if not isinstance(s, Transcript)
    ]
    return _rewrite(tx, record, work, bare)


def unfinished(status: str) -> str:
    """What the history says in place of a result, when a turn with this status ends."""
    return NOT_RUN if status == "paused" else UNFINISHED


def _begun(steps: list[Step], record: RecordRow) -> list[Step]:
    """Without a framework's progress, and without calls that have done nothing but wait."""
    done = {step.key for step in steps if isinstance(step, Returned)}
    done |= {step.within for step in steps if isinstance(step, Calls)}
    return [
        step
        for step in steps
        if not isinstance(step, Progress)
        and not (
            isinstance(step, Calls) and record.status == "paused" and done.isdisjoint(step.keys)
        )
    ]


def _rewrite(tx: Tx, record: RecordRow, work: Work, steps: Sequence[Step]) -> Work:
    if not work.step_refs:
        return work
    contents.erase(tx, work.step_refs)
    refs = contents.put(tx, [(record.generation_id, encode_step(step)) for step in steps])
    return replace(work, step_refs=tuple(refs))
