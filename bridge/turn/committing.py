"""The store operation that ends a run: history, state and outbox in one guarded transaction."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from pydantic_core import to_json
from sqlalchemy import select

from bridge.delivery.outbox import Precedence
from bridge.delivery.queueing import Queued, queue_replies
from bridge.history import hosted
from bridge.history.codec import NewMessage
from bridge.intake.ahead import take_typed_ahead
from bridge.runtime.happenings import happened
from bridge.runtime.news import Job, News
from bridge.store import Tx, contents, passes_over
from bridge.store.contents import encode_text
from bridge.store.sql import among, checked
from bridge.store.tables.threads import generations, records
from bridge.threads.answers import store_record_files, stored_as
from bridge.threads.closing import Closing, close_turns, with_decisions
from bridge.threads.generations import IS_OPEN, thread_digest
from bridge.threads.ids import history_id
from bridge.threads.inputs import Inputs, encode_choices, has_acted, own_refs
from bridge.threads.offers import open_offer, store_elements
from bridge.threads.questions import question_id
from bridge.threads.records import (
    RecordRow,
    Waiting,
    add_usage,
    amend_records,
    live_records,
    pause_record,
    put_back,
    report_back,
)
from bridge.threads.state import save_states
from bridge.threads.work import Asked, Work
from bridge.turn import budgets, handoffs, outages
from bridge.turn.beginning import Begun, Fence
from bridge.turn.reacting import commit_reaction
from bridge.turn.results import Committed, Pause, Result
from bridge.turn.scheduling import save_schedules
from bridge.values.failures import Error
from bridge.values.frozen import replace
from bridge.values.messages import Part, Reply
from bridge.values.templates import with_fallback

_SOON_S = 15
_WITH_A_NOTICE = ("failed", "refused", "waiting")
_PROMPTED, _UNPROMPTED = Precedence.REPLY.value, Precedence.SCHEDULED.value
_FENCES = (
    select(*records.c[Fence._fields[:-1]], hosted.revision_of(generations.c.id).label("revision"))
    .select_from(records)
    .join(generations, generations.c.id == records.c.generation_id)
    .where(among(records.c.id, "ids"), checked(IS_OPEN))
)


def standing(tx: Tx, turns: Sequence[Begun]) -> dict[int, RecordRow]:
    """Lock these turns' threads, and read the records that have not been deleted."""
    tx.lock(begun.record.thread for begun in turns)
    return live_records(tx, [begun.record.id for begun in turns])


def reply_locks(tx: Tx, begun: Begun) -> tuple[str, str]:
    """Its thread and its reply's queue. Those differ for a linked person, and to take the queue
    only later would be out of order, and deadlock."""
    address = begun.inputs.said[-1].envelope.target.address
    return begun.record.thread, thread_digest(tx, begun.route.name, address)


class _Good(Struct):
    result: Result
    row: Fence
    outcome: Committed
    inputs: Inputs
    """With the work as it is now: the run has stored steps since it began."""
    text_ref: int | None = None


class Committing:
    def __init__(self, claim_s: float) -> None:
        self._claim_s = claim_s

    @passes_over(lambda tx, results: [reply_locks(tx, result.begun) for result in results])
    def commit(self, tx: Tx, results: list[Result]) -> list[Committed]:
        tx.lock(result.begun.record.thread for result in results)
        ids = [result.begun.record.id for result in results]
        rows: dict[int, Fence] = {row.id: row for row in tx.all(_FENCES, ids=ids)}
        outcomes, good, back, wasted = [], [], [], {}
        for result in results:
            begun, record = result.begun, result.begun.record
            row = rows.get(record.id)
            outcome = Committed("uncommitted" if row else "deleted", News(record.thread))
            outcomes.append(outcome)
            latest = begun.is_latest(row)
            if row and latest and result.seen:
                outcome.overtaken = result.seen.revision != row.revision
            if row and latest and result.status and not outcome.overtaken:
                outcome.fate, inputs = "committed", begun.inputs
                if row.work != record.work:
                    inputs = replace(inputs, work=Work.decode(row.work))
                if result.status == "failed" and has_acted(tx, record, inputs.work):
                    # "Try again" would invite a second payment.
                    result.text = begun.notices.failed_midway
                    result.parts = begun.route.notice(result.text)
                if record.kind == "event" and result.status in _WITH_A_NOTICE and begun.unprompted:
                    # A notice would puzzle someone who has written nothing.
                    result.text, result.parts = None, ()
                elif result.wait and inputs.work.notice_ref:
                    # The notice of delay went out while this run was under way.
                    result.text, result.parts = None, ()
                good.append(_Good(result, row, outcome, inputs))
            if row and (result.wait or outcome.fate != "committed"):
                back.append(record.id)
                if outcome.fate != "committed" and row.status == "accepted" and not result.excused:
                    work = Work.decode(row.work)
                    wasted[row.id] = replace(work, wasted_runs=work.wasted_runs + 1).encode()
        if back:
            report_back(tx, back)
            amend_records(tx, "work", wasted)
        if good:
            self._write(tx, good)
        _count_tokens(tx, [result for result in results if result.usage])
        return outcomes

    def _write(self, tx: Tx, good: list[_Good]) -> None:
        texts = [
            (r.begun.record.generation_id, encode_text(r.text) if r.text else None)
            for r in (each.result for each in good)
        ]
        closings, replies, drafted = [], [], []
        for each, ref in zip(good, contents.put_some(tx, texts), strict=True):
            result, row, outcome, each.text_ref = each.result, each.row, each.outcome, ref
            begun, record = result.begun, result.begun.record
            # A notice of delay is erased when the turn ends, perhaps before it has been sent.
            own = [_reply(result, None if result.wait else ref)] if result.parts else []
            if result.pause and ref:
                own[:0] = _pause(tx, each, result.pause, ref)
                if result.pause.follows_on and take_typed_ahead(
                    tx, begun.route, record.thread, outcome.news
                ):
                    own = []
            elif not result.wait:
                closings.append((closing := _closing(result, each.inputs, ref), outcome))
                if result.reply:
                    _keep_answer(tx, each, result.reply, closing)
            if result.pause or result.status == "failed":
                _tell(tx, result, row)
            if result.completed:
                _complete(tx, result)
            if result.error:
                _keep_error(tx, record, row.error_ref, result.error)
            replies += [(reply, outcome) for reply in own]
            if row.draft and own:
                own[0].draft = row.draft
                drafted.append(record.id)
            elif row.draft:
                outcome.news.jobs += ((Job.DROP_DRAFT, record.id, tx.now),)
            if begun.route.read_back:
                outcome.news.changed += (*begun.inputs.work.carried, record.id)
        close_turns(tx, [closing for closing, _ in closings])
        for closing, outcome in closings:
            outcome.added = closing.messages
        results = [each.result for each in good]
        if changes := [change for result in results for change in result.state_changes]:
            save_states(tx, changes)
        for each in good:
            result, begun = each.result, each.result.begun
            if result.handoff:
                told = handoffs.hand_off(tx, begun, tell=bool(result.parts) or not begun.unprompted)
            elif begun.generation.mode == "manual" and begun.record.kind == "message":
                told = handoffs.leave_to_operators(tx, begun)
            else:
                continue
            replies += [(notice, each.outcome) for notice in told]
        if scheduling := [
            (r.begun, r.scheduled or (), each.outcome.news)
            for each in good
            if (r := each.result).scheduled
            or (r.scheduled is not None and r.begun.inputs.work.beside)
        ]:
            save_schedules(tx, scheduling)
        amend_records(tx, "draft", dict.fromkeys(drafted))
        heads = queue_replies(tx, [reply for reply, _ in replies], self._claim_s)
        for (_, outcome), head in zip(replies, heads, strict=True):
            outcome.head = outcome.head or head
        for each in good:
            if emoji := each.result.reaction:
                commit_reaction(tx, each.result.begun, emoji, each.outcome.news)
        _note_waits(tx, good)


def lacking_files(tx: Tx, begun: Begun) -> set[str]:
    """The turn's messages that have files, and are in the history with only their text."""
    refs = {
        history_id(s.record_id): s.text_ref for s in begun.inputs.said if s.envelope.attachments
    }
    return hosted.sharing(tx, begun.record.generation_id, refs)


def _complete(tx: Tx, result: Result) -> None:
    # A run that never read the history is not shut out by a redaction.
    lacking = lacking_files(tx, result.begun)
    messages = [each for each in result.completed if each.id in lacking]
    hosted.complete_messages(tx, result.begun.record.generation_id, messages)


def _tell(tx: Tx, result: Result, row: Fence) -> None:
    about = row.route, result.begun.record.generation_id, row.id
    if result.pause and result.pause.question.to == "operator":
        happened(tx, "question.opened", *about, question_id=question_id(row.id, row.attempt))
    if result.status == "failed":
        happened(tx, "turn.failed", *about)


def _note_waits(tx: Tx, good: list[_Good]) -> None:
    """Tell each route's outage how its runs went, and have those turns wait that must."""
    succeeded, failed = Counter[str](), dict[str, list[int]]()
    for each in good:
        result, record = each.result, each.result.begun.record
        if result.wait:
            failed.setdefault(record.route, []).extend([record.id] if result.ran else [])
        elif result.ran and result.status != "failed":
            succeeded[record.route] += 1
    down, rows = outages.note_runs(tx, succeeded, failed, good[0].outcome.news), []
    for each in good if failed else ():
        if wait := each.result.wait:
            record, work = each.result.begun.record, each.inputs.work
            work = replace(
                work,
                wasted_runs=0,
                waiting_since=wait.since,
                notice_ref=each.text_ref or work.notice_ref,
            )
            retry_at, due_at = wait.retry_at, min(wait.retry_at, wait.look_at)
            if record.route in down:
                # The outage says when it goes: as a probe, or as soon as the agent is back.
                retry_at, due_at = retry_at - wait.backoff_s, wait.look_at
            rows.append(Waiting(record.id, work.encode(), each.result.reason, retry_at, due_at))
            # The sweep defers those that are further off, so thousands cost Redis nothing.
            if due_at < tx.now + _SOON_S:
                each.outcome.news.jobs += ((Job.RETRY_TURN, record.id, due_at),)
    put_back(tx, rows)


def _keep_answer(tx: Tx, good: _Good, reply: Reply, closing: Closing) -> None:
    record, ref = good.result.begun.record._replace(route=good.row.route), None
    *earlier, own = closing.messages
    if reply.is_rich:
        ref = store_elements(tx, record.generation_id, own.metadata)
        open_offer(tx, record, ref, reply, good.result.parts)
    closing.messages = [*earlier, stored_as(own, good.text_ref, ref)]
    work = replace(good.inputs.work, elements_ref=ref, has_files=bool(reply.files))
    amend_records(tx, "work", {record.id: work.encode()})


def _keep_error(tx: Tx, record: RecordRow, old_ref: int | None, error: Error) -> None:
    value = to_json(error)
    if contents.get(tx, [old_ref]).get(old_ref or 0) != value:
        contents.erase(tx, [old_ref])
        ref = contents.put_one(tx, record.generation_id, value)
        amend_records(tx, "error_ref", {record.id: ref})


def _count_tokens(tx: Tx, results: list[Result]) -> None:
    """They were used, whether or not their runs commit."""
    totals = [(r.begun, r.usage.total) for r in results if r.usage]
    add_usage(tx, [(begun.record.id, tokens) for begun, tokens in totals])
    budgets.spend(tx, [(b.route, b.record.sender, sum(n)) for b, n in totals if b.route.has_budget])


def _reply(result: Result, text_ref: int | None) -> Queued:
    begun, record, parts = result.begun, result.begun.record, result.parts
    if template := begun.inputs.said[-1].envelope.template:
        parts = with_fallback(parts, template, answer=result.status in ("answered", "paused"))
    return Queued(
        route=begun.route,
        record_id=record.id,
        generation_id=record.generation_id,
        thread_id=begun.thread_id,
        target=begun.inputs.said[-1].envelope.target,
        envelope_ref=record.envelope_ref,
        parts=parts,
        text=result.text,
        text_ref=text_ref,
        trace=record.trace,
        precedence=_UNPROMPTED if record.kind == "event" and begun.unprompted else _PROMPTED,
    )


def _closing(result: Result, inputs: Inputs, text_ref: int | None) -> Closing:
    assert result.status is not None
    assert result.status != "waiting"
    record, messages = result.begun.record, result.messages
    if result.plain_reply and result.text:
        reply = NewMessage(history_id(record.id, "reply"), "assistant", result.text, None, text_ref)
        messages = (*messages, reply)
    if inputs.answers:
        messages = with_decisions(record.id, inputs, messages)
    closing = Closing(
        record.id, record.generation_id, result.status, inputs, messages, result.reason, text_ref
    )
    if result.begun.generation.mode == "manual":
        closing.may_return = bool(result.begun.route.config.hand_back_seconds)
    return closing


def store_interim(
    tx: Tx, begun: Begun, work: Work, reply: Reply, parts: Sequence[Part]
) -> tuple[Work, Queued | None]:
    """Store a message that goes ahead of the reply. Gives the new work, and what to send."""
    record = begun.record
    ref = contents.put_one(tx, record.generation_id, encode_text(reply.text))
    work = replace(work, interim_refs=(*work.interim_refs, ref))
    if reply.is_rich:
        elements_ref = store_elements(tx, record.generation_id, reply.elements())
        open_offer(tx, record, elements_ref, reply, parts)
        work = replace(work, interim_elements=(*work.interim_elements, (ref, elements_ref)))
    if begun.route.read_back and reply.files:
        refs = store_record_files(tx, record.generation_id, reply.files)
        files = ((ref, *pair) for pair in zip(refs[::2], refs[1::2], strict=True))
        work = replace(work, interim_file_refs=(*work.interim_file_refs, *files))
    if begun.route.config.channel.kind == "api":
        # Or the application would take it for the answer.
        parts = [replace(part, extra={**(part.extra or {}), "interim": True}) for part in parts]
    return work, _reply(Result(begun, text=reply.text, parts=parts), ref) if parts else None


def _pause(tx: Tx, good: _Good, pause: Pause, text_ref: int) -> list[Queued]:
    """Open the question. Returns what is to be sent ahead of it, or in its place."""
    begun, work, question = good.result.begun, good.inputs.work, pause.question
    record, ahead = begun.record, []
    if pause.lead_in:
        work, queued = store_interim(tx, begun, work, Reply(pause.lead_in), pause.lead_in_parts)
        ahead.append(queued)
    tell = question.to == "operator" and not (work.asked_operator or begun.unprompted)
    if tell and (notice := handoffs.with_hours(begun, begun.notices.asked_operator, tx.now)):
        work, queued = store_interim(tx, begun, work, Reply(notice), begun.route.notice(notice))
        work = replace(work, notice_refs=(*work.notice_refs, work.interim_refs[-1]))
        ahead.append(queued)
    kept, dropped = work.asked[: pause.answers_kept], work.asked[pause.answers_kept :]
    stale = [ref for each in dropped for ref in own_refs(each)]
    contents.erase(tx, [work.memo_ref, work.notice_ref, good.row.error_ref, *stale])
    choices_ref = contents.put_one(tx, record.generation_id, encode_choices(question))
    [memo_ref] = contents.put_some(tx, [(record.generation_id, pause.memo)])
    asked = Asked(
        text_ref,
        choices_ref,
        question.to,
        key=pause.key,
        attempt=begun.attempt,
        asked_at=tx.now,
        follows_on=pause.follows_on,
    )
    work = replace(work, asked=(*kept, asked), memo_ref=memo_ref)
    work = replace(work, waiting_since=None, notice_ref=None)
    pause_record(tx, record.id, work, tx.now + begun.route.config.question_expiry_seconds)
    return [each for each in ahead if each]
