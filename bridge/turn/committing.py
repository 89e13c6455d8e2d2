"""The store operation that ends a run: history, state and outbox in one guarded transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic_core import to_json
from sqlalchemy import bindparam, case, null, select, update

from bridge.agents.turn import Question
from bridge.core.closing import Closing, close_turns
from bridge.core.core import Job, News
from bridge.core.records import Asked, encode_text, history_id
from bridge.core.state import Slot, save_states
from bridge.core.threads import IS_OPEN
from bridge.delivery.outbox import Claim, Due
from bridge.delivery.queueing import Queued, queue_replies
from bridge.history import hosted
from bridge.history.hosted import NewMessage, View
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import generations, records
from bridge.turn.beginning import Begun
from bridge.values.messages import Part

_THESE = among(records.c.id, "ids")
_STANDING = (
    select(*records.c["id", "status", "attempt", "draft"])
    .join(generations, generations.c.id == records.c.generation_id)
    .where(_THESE, IS_OPEN)
)
_REPORT_BACK = (
    update(records)
    .where(_THESE)
    .values(
        unfinished_runs=case(
            (records.c.unfinished_runs > 0, records.c.unfinished_runs - 1), else_=0
        )
    )
)
_PAUSE = (
    update(records)
    .where(records.c.id == bindparam("id"))
    .values(status="paused", work=bindparam("work"), due_at=bindparam("due_at"), unfinished_runs=0)
)
_PASS_DRAFT_ON = update(records).where(_THESE).values(draft=null())
_HAND_OFF = update(generations).where(among(generations.c.id, "ids")).values(mode="manual")


@dataclass(slots=True)
class Pause:
    question: Question
    answers_kept: int
    memo: bytes | None


@dataclass(slots=True)
class Result:
    """What a run came to. With no status, the turn is handed back to run again."""

    begun: Begun
    status: Literal["answered", "silent", "failed", "paused"] | None = None
    seen: View | None = None
    """The history that the agent saw, if it ran."""
    text: str | None = None
    """The answer, the question or the notice."""
    parts: Sequence[Part] = ()
    messages: Sequence[NewMessage] = ()
    plain_reply: bool = False
    """Whether `text` is still to follow `messages` into the history."""
    reason: str | None = None
    pause: Pause | None = None
    state_changes: Sequence[tuple[str, Slot, bytes | None]] = ()
    handoff: bool = False


@dataclass(slots=True)
class Committed:
    fate: Literal["committed", "uncommitted", "deleted"]
    news: News
    head: Claim | Due | None = None
    overtaken: bool = False
    """Whether the history changed under the run, as a redaction changes it."""
    added: Sequence[NewMessage] = ()
    revision: int = 0
    """The history's, after `added`."""


class Committing:
    def __init__(self, claim_s: float) -> None:
        self._claim_s = claim_s

    def commit(self, tx: Tx, results: list[Result]) -> list[Committed]:
        tx.lock(result.begun.record.thread for result in results)
        standing = {
            row.id: row for row in tx.all(_STANDING, ids=[r.begun.record.id for r in results])
        }
        revisions = hosted.revisions(tx, [result.begun.record.generation_id for result in results])
        outcomes, good, back = [], [], []
        for result in results:
            record = result.begun.record
            row = standing.get(record.id)
            outcome = Committed("uncommitted" if row else "deleted", News(record.thread))
            outcomes.append(outcome)
            # The fence: a run that a later one has replaced writes nothing.
            latest = row and row.status == "accepted" and row.attempt == result.begun.attempt
            if latest and result.seen:
                outcome.overtaken = result.seen.revision != revisions.get(record.generation_id)
            if latest and result.status and not outcome.overtaken:
                outcome.fate = "committed"
                good.append((result, row, outcome))
            elif row:
                back.append(record.id)
        if back:
            tx.run(_REPORT_BACK, ids=back)
        if good:
            self._write(tx, good)
            revisions = hosted.revisions(tx, [r.begun.record.generation_id for r, _, _ in good])
            for result, _, outcome in good:
                outcome.revision = revisions[result.begun.record.generation_id]
        return outcomes

    def _write(self, tx: Tx, good: list[tuple[Result, Row, Committed]]) -> None:
        texts = [
            (r.begun.record.generation_id, encode_text(r.text) if r.text else None)
            for r, _, _ in good
        ]
        closings, replies, senders, drafted = [], [], [], []
        for (result, row, outcome), ref in zip(good, contents.put_some(tx, texts), strict=True):
            begun, record = result.begun, result.begun.record
            if result.pause and ref:
                _pause(tx, begun, result.pause, ref, outcome.news)
            else:
                closings.append(_closing(result, ref))
                outcome.added = closings[-1].messages
            if result.parts:
                senders.append(outcome)
                replies.append(_reply(result, ref, row.draft))
            if row.draft and result.parts:
                drafted.append(record.id)
            elif row.draft:
                outcome.news.jobs += ((Job.DROP_DRAFT, record.id, tx.now),)
            if begun.route.read_back:
                outcome.news.changed += (*begun.inputs.work.carried, record.id)
        close_turns(tx, closings)
        if changes := [(*each, r.begun.record) for r, _, _ in good for each in r.state_changes]:
            save_states(tx, changes)
        if handed_off := [r.begun.record.generation_id for r, _, _ in good if r.handoff]:
            tx.run(_HAND_OFF, ids=handed_off)
        if drafted:
            tx.run(_PASS_DRAFT_ON, ids=drafted)
        for outcome, head in zip(senders, queue_replies(tx, replies, self._claim_s), strict=True):
            outcome.head = head


def _reply(result: Result, text_ref: int | None, draft: str | None) -> Queued:
    begun, record = result.begun, result.begun.record
    return Queued(
        route=begun.route,
        record_id=record.id,
        generation_id=record.generation_id,
        thread_id=begun.thread_id,
        target=begun.inputs.said[-1].envelope.target,
        envelope_ref=record.envelope_ref,
        parts=result.parts,
        text=result.text,
        text_ref=text_ref,
        draft=draft,
        trace=record.trace,
    )


def _closing(result: Result, text_ref: int | None) -> Closing:
    assert result.status is not None
    record, messages = result.begun.record, result.messages
    if result.plain_reply and result.text:
        reply = NewMessage(history_id(record.id, "reply"), "assistant", result.text, None, text_ref)
        messages = (*messages, reply)
    inputs = result.begun.inputs
    return Closing(
        record.id, record.generation_id, result.status, inputs, messages, result.reason, text_ref
    )


def _pause(tx: Tx, begun: Begun, pause: Pause, text_ref: int, news: News) -> None:
    record, work = begun.record, begun.inputs.work
    kept, dropped = work.asked[: pause.answers_kept], work.asked[pause.answers_kept :]
    stale = [work.memo_ref, *(ref for each in dropped for ref in (each.text_ref, each.choices_ref))]
    contents.erase(tx, [*stale, *(each.answer_ref for each in dropped if not each.answer_record)])
    choices_ref = contents.put_one(tx, record.generation_id, to_json(pause.question.choices))
    [memo_ref] = contents.put_some(tx, [(record.generation_id, pause.memo)])
    asked = (*kept, Asked(text_ref, choices_ref, pause.question.to))
    due_at = tx.now + begun.route.config.question_expiry_seconds
    stored = replace(work, asked=asked, memo_ref=memo_ref).encode()
    tx.run(_PAUSE, id=record.id, work=stored, due_at=due_at)
