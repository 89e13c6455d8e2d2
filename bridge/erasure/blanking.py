"""The transaction that publishes a redaction: in the history, the records and the outbox."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from sqlalchemy import bindparam, null, select, update

from bridge.core.closing import end_turn
from bridge.core.copies import with_copies
from bridge.core.core import News
from bridge.core.inputs import scratch_refs
from bridge.core.records import OPEN, Envelope, Work, history_id, live_records, parse_id, record_of
from bridge.core.steps import strip_steps
from bridge.delivery.outbox import own_refs
from bridge.history import hosted
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.history import messages
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import records
from bridge.values.errors import NotFoundError
from bridge.values.messages import Sender, Target

REDACTED = "redacted"

# Of the ids from "7" up to "7.", all but "7" itself start with "7-".
_OF_RECORD = select(messages.c.id, messages.c.history, messages.c.content_ref).where(
    messages.c.id >= bindparam("first"), messages.c.id < bindparam("past")
)

_MAY_RUN = select(records).where(
    records.c.generation_id == bindparam("generation_id"), OPEN | (records.c.status == "failed")
)
_RECORD = update(records).where(records.c.id == bindparam("id"))
_BLANK_MESSAGE = _RECORD.values(text_ref=null(), envelope_ref=bindparam("envelope_ref"))
_BLANK_ANSWER = _RECORD.values(answer_ref=null())
_SET_WORK = _RECORD.values(work=bindparam("work"))
_UNSCHEDULE = _RECORD.values(
    status="cancelled", reason=REDACTED, due_at=null(), closed_at=bindparam("now")
)

_PARTS = select(outbox).where(among(outbox.c.record_id, "ids"))
_THESE_PARTS = update(outbox).where(among(outbox.c.id, "ids"))
_EMPTY_PARTS = (
    _THESE_PARTS.values(
        dict.fromkeys(("text_ref", "extra_ref", "file_ref", "envelope_ref", "draft"), null())
    ),
    _THESE_PARTS.where(among(outbox.c.status, "unsent")).values(
        status="discarded", reason=REDACTED, due_at=null()
    ),
    _THESE_PARTS.where(outbox.c.status == "sending").values(
        status="forgotten", record_id=null(), generation_id=null()
    ),
)


def messages_of(tx: Tx, generation_id: int, record_id: int) -> list[Row]:
    """What a record has put in the history, whether or not the record is still there."""
    found = tx.all(_OF_RECORD, first=str(record_id), past=f"{record_id}.")
    return [row for row in found if row.history == generation_id]


def blank_messages(tx: Tx, generation: Row, message_ids: Collection[str], news: News) -> list[str]:
    """Redact messages of a locked generation, with their copies. Returns the ids of them all.

    A record's own id names its message even if that never reached the history.
    """
    own = _records(tx, generation, map(parse_id, message_ids))
    for each in message_ids:
        if each not in map(str, own) and not hosted.has_message(tx, generation.id, each):
            raise NotFoundError(f"the thread has no message {each!r}")
    said = with_copies(tx, generation.id, list(filter(None, map(parse_id, message_ids))))
    # A failed turn that is running again has its own copy of the steps in the history.
    _end_turns(tx, generation, {*said, *filter(None, map(record_of, message_ids))}, news)
    ids = {*message_ids, *map(history_id, said)}
    for record in _records(tx, generation, said).values():
        # An answer to a question, or an operator's text, has another id in the history.
        if record.merged_into or record.kind == "operator":
            ids.update(row.id for row in messages_of(tx, generation.id, record.id))
    blank_ids(tx, generation, ids)
    return sorted(ids)


def blank_turns(tx: Tx, generation: Row, record_ids: Collection[int], news: News) -> None:
    """Redact these records whole. The agent's side goes too, since it tends to repeat them."""
    _end_turns(tx, generation, record_ids, news)
    ids = {row.id for each in record_ids for row in messages_of(tx, generation.id, each)}
    ids.update(history_id(each, part) for each in record_ids for part in ("", "reply"))
    blank_ids(tx, generation, ids)


def drop_memos(tx: Tx, generation: Row) -> None:
    """Erase what turns that may yet run have kept of the history: a memo, a model's words, an
    error. Their calls and results stay, so that none is made twice."""
    for record in tx.all(_MAY_RUN, generation_id=generation.id):
        contents.erase(tx, [record.error_ref])
        if (work := Work.decode(record.work)).memo_ref or work.step_refs:
            contents.erase(tx, [work.memo_ref])
            work = strip_steps(tx, record, replace(work, memo_ref=None))
            tx.run(_SET_WORK, id=record.id, work=work.encode())


def _records(tx: Tx, generation: Row, ids: Iterable[int | None]) -> dict[int, Row]:
    found = live_records(tx, list(set(filter(None, ids))))
    return {n: row for n, row in found.items() if row.generation_id == generation.id}


def _end_turns(tx: Tx, generation: Row, record_ids: Collection[int], news: News) -> None:
    """No turn may go on that would read one of these records."""
    named = _records(tx, generation, record_ids)
    carriers = _records(tx, generation, (row.merged_into for row in named.values()))
    for _, record in sorted((named | carriers).items()):
        if record.closed_at is None and record.kind == "operator":
            tx.run(_UNSCHEDULE, id=record.id, now=tx.now)
        elif record.closed_at is None:
            end_turn(tx, record, "cancelled", REDACTED, news, retracted=record.id in named)
            news.wake = True


def blank_ids(tx: Tx, generation: Row, ids: set[str]) -> None:
    """Redact just these history ids, and what their records and the outbox have of them."""
    if published := [each for each in ids if hosted.has_message(tx, generation.id, each)]:
        hosted.redact_messages(tx, generation.id, published)
    found = _records(tx, generation, map(record_of, ids))
    for record in (
        found | _records(tx, generation, (r.merged_into for r in found.values()))
    ).values():
        # These repeat parts of the turn. Without them, a failed one cannot be run again.
        work = Work.decode(record.work)
        contents.erase(tx, [*work.interim_refs, *(scratch_refs(work) if record.closed_at else ())])
    silenced = set()
    for message_id in ids:
        record, part = found.get(record_of(message_id) or 0), message_id.partition("-")[2]
        if record is None or part.startswith("step"):
            continue
        silenced.add(record.id)
        if part == "reply" or record.kind == "operator":
            contents.erase(tx, [record.answer_ref])
            tx.run(_BLANK_ANSWER, id=record.id)
        elif not part.startswith("question") and record.text_ref:
            _blank_message(tx, record)
    _empty_parts(tx, list(silenced))
    hosted.owe_scrub(tx, generation.id)


def _blank_message(tx: Tx, record: Row) -> None:
    """The envelope keeps what the thread's own id tells, and no more."""
    if not (stored := contents.get(tx, [record.envelope_ref])):
        return
    old = Envelope.decode(stored[record.envelope_ref])
    sender = Sender("" if old.group else old.sender.id)
    blank = Envelope(Target(old.target.address), sender, old.group).encode()
    contents.erase(tx, [record.text_ref, record.envelope_ref, *Work.decode(record.work).file_refs])
    ref = contents.put_one(tx, record.generation_id, blank)
    tx.run(_BLANK_MESSAGE, id=record.id, envelope_ref=ref)


def _empty_parts(tx: Tx, record_ids: list[int]) -> None:
    """The rows stay, so that a record does not claim that a cancelled reply was sent."""
    tx.lock(row.queue for row in tx.all(_PARTS, ids=record_ids))
    if rows := tx.all(_PARTS, ids=record_ids):
        contents.erase(tx, [ref for row in rows for ref in own_refs(row)])
        for statement in _EMPTY_PARTS:
            tx.run(statement, ids=[row.id for row in rows], unsent=["pending", "held", "failed"])
