"""The transactions that publish a redaction: in the history, the records and the outbox."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from sqlalchemy import BigInteger, bindparam, delete, select

from bridge.delivery.outbox import locked_parts, withdraw_parts, withdraw_records
from bridge.delivery.posts import erase_posts, find_posts
from bridge.history import erasing, hosted
from bridge.people.reach import AUTHORS
from bridge.runtime.news import WHOLE_THREAD, News
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.history import messages
from bridge.store.tables.threads import generations, records, states
from bridge.threads import schedules
from bridge.threads.closing import cancel_record, end_turn
from bridge.threads.copies import with_copies
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.feedback import drop_feedback_on
from bridge.threads.generations import GenerationRow, lock_by_id
from bridge.threads.ids import history_id, parse_id, record_of
from bridge.threads.inputs import scratch_refs, trail_refs
from bridge.threads.notes import erase_notes_before
from bridge.threads.offers import offers_in
from bridge.threads.quotes import drop_quotes_of
from bridge.threads.records import RECORDS, RecordRow, amend_records, delete_records, live_records
from bridge.threads.staleness import Stale, mark_stale
from bridge.threads.unquoting import unquote_records
from bridge.threads.work import Work
from bridge.values.errors import NotFoundError
from bridge.values.messages import Sender, Target

REDACTED = "redacted"

# Of the ids from "7" up to "7.", all but "7" itself start with "7-".
_OF_RECORD = select(messages.c.id, messages.c.history, messages.c.content_ref).where(
    messages.c.id >= bindparam("first"), messages.c.id < bindparam("past")
)
_HOMES = (
    select(messages.c.id, messages.c.history)
    .join(generations, generations.c.id == messages.c.history)
    .where(among(messages.c.id, "ids"))
)

_ID = bindparam("generation_id", type_=BigInteger)
_RECORDS = RECORDS.where(records.c.generation_id == _ID)
_MESSAGES = select(messages.c.id, messages.c.role, messages.c.place).where(
    messages.c.history == _ID, messages.c.content_ref.is_not(None)
)
_DROP_STATES = (
    delete(states)
    .where(states.c.subject == _ID, states.c.value_ref > bindparam("first"))
    .returning(states.c.value_ref)
)


def messages_of(tx: Tx, generation_id: int, record_id: int) -> dict[str, int | None]:
    """The ids and content refs of what a record has put in the history, even one that is gone."""
    found = tx.all(_OF_RECORD, first=str(record_id), past=f"{record_id}.")
    return {row.id: row.content_ref for row in found if row.history == generation_id}


def blank_messages(
    tx: Tx, generation: GenerationRow, message_ids: Collection[str], news: News
) -> list[str]:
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
            ids.update(messages_of(tx, generation.id, record.id))
    return sorted(blank_ids(tx, generation, ids, news))


def blank_turns(tx: Tx, generation: GenerationRow, record_ids: Collection[int], news: News) -> None:
    """Redact these records whole. The agent's side goes too, since it tends to repeat them."""
    _end_turns(tx, generation, record_ids, news)
    ids = {name for each in record_ids for name in messages_of(tx, generation.id, each)}
    ids.update(history_id(each, part) for each in record_ids for part in ("", "reply"))
    blank_ids(tx, generation, ids, news)


def _records(tx: Tx, generation: GenerationRow, ids: Iterable[int | None]) -> dict[int, RecordRow]:
    found = live_records(tx, list(set(filter(None, ids))))
    return {n: row for n, row in found.items() if row.generation_id == generation.id}


def _end_turns(tx: Tx, generation: GenerationRow, record_ids: Collection[int], news: News) -> None:
    """No turn may go on that would read one of these records."""
    named = _records(tx, generation, record_ids)
    carriers = _records(tx, generation, (row.merged_into for row in named.values()))
    for _, record in sorted((named | carriers).items()):
        if record.closed_at is None and record.kind == "operator":
            cancel_record(tx, record, REDACTED, news)
        elif record.closed_at is None:
            end_turn(tx, record, "cancelled", REDACTED, news, retracted=record.id in named)
            news.wake = record.route


def blank_ids(tx: Tx, generation: GenerationRow, ids: set[str], news: News) -> set[str]:
    """Redact these history ids, and what their records and the outbox have of them. Returns them
    with those of the presses that went too."""
    ids = ids | _blank_offers(tx, generation, ids, news)
    if published := [each for each in ids if hosted.has_message(tx, generation.id, each)]:
        erasing.redact_messages(tx, generation.id, published)
    found = _records(tx, generation, map(record_of, ids))
    turns = found | _records(tx, generation, (r.merged_into for r in found.values()))
    schedules.erase_of_turns(tx, generation.id, {*turns, *map(record_of, ids)})
    erase_posts(tx, find_posts(tx, "record_id", list(turns)), for_good=False)
    silenced = set()
    for each in turns.values():
        # These repeat parts of the turn. Without them, a failed one cannot be run again.
        work = Work.decode(each.work)
        left_over = [*scratch_refs(work), *trail_refs(work)] if each.closed_at else []
        contents.erase(tx, [work.reaction_ref, *left_over])
        # A message that another took over from may have been spoken to already.
        for row in (each, *_records(tx, generation, work.carried).values()):
            if said := Work.decode(row.work).interim_contents:
                contents.erase(tx, said)
                silenced.add(row.id)
    unquote_records(tx, generation.id, {*filter(None, map(record_of, ids))})
    for message_id in ids:
        record, part = found.get(record_of(message_id) or 0), message_id.partition("-")[2]
        if record is None or part.startswith("step"):
            continue
        silenced.add(record.id)
        if part == "reply" or record.kind == "operator":
            contents.erase(tx, [record.answer_ref, Work.decode(record.work).elements_ref])
            amend_records(tx, "answer_ref", {record.id: None})
            if record.kind == "operator" and read_envelope(tx, record).template:
                _blank_message(tx, record)
        elif not part.startswith("question") and record.text_ref:
            _blank_message(tx, record)
    withdraw_parts(tx, locked_parts(tx, record_ids=list(silenced)), REDACTED)
    erasing.owe_scrub(tx, generation.id)
    return ids


def _blank_offers(tx: Tx, generation: GenerationRow, ids: set[str], news: News) -> set[str]:
    """A press repeats its button's label and value, so it goes with the reply. Gives their ids."""
    offers = offers_in(tx, generation.id, ids)
    if not (pressed := [int(each) for offer in offers for each in offer.presses.split()]):
        return set()
    homes = _generations_of(tx, pressed)
    said = with_copies(tx, generation.id, homes.pop(generation.id, []))
    _end_turns(tx, generation, said, news)
    blanked = set(map(history_id, said))
    # Buttons go on working after a link, and their presses are then in the person's thread.
    for generation_id, record_ids in homes.items():
        if other := lock_by_id(tx, generation_id):
            said, its_news = with_copies(tx, other.id, record_ids), News(other.thread)
            _end_turns(tx, other, said, its_news)
            blanked |= blank_ids(tx, other, set(map(history_id, said)), its_news)
            mark_stale(tx, other.id, Stale.THROUGHOUT)
            news.jobs += its_news.jobs
    return blanked


def _generations_of(tx: Tx, record_ids: list[int]) -> dict[int, list[int]]:
    """The history still knows where a record was that has expired."""
    homes = {row.id: row.generation_id for row in live_records(tx, record_ids).values()}
    expired = [history_id(each) for each in record_ids if each not in homes]
    homes |= {int(row.id): row.history for row in tx.all(_HOMES, ids=expired)}
    grouped = defaultdict(list)
    for record_id, generation_id in homes.items():
        grouped[generation_id].append(record_id)
    return grouped


def _blank_message(tx: Tx, record: RecordRow) -> None:
    """The envelope keeps what the thread's own id tells, and no more."""
    if not (stored := contents.get(tx, [record.envelope_ref])):
        return
    old = Envelope.decode(stored[record.envelope_ref])
    sender = Sender("" if old.group else old.sender.id)
    blank = Envelope(Target(old.target.address), sender, old.group).encode()
    contents.erase(tx, [record.text_ref, record.envelope_ref, *Work.decode(record.work).file_refs])
    drop_quotes_of(tx, [record.id], in_history=False)
    ref = contents.put_one(tx, record.generation_id, blank)
    amend_records(tx, "envelope_ref", {record.id: ref})
    amend_records(tx, "text_ref", {record.id: None})


def drop_records(tx: Tx, rows: list[RecordRow]) -> int:
    """Erase closed records of locked threads. What the history has of them stays."""
    withdraw_records(tx, ids := [row.id for row in rows])
    erase_posts(tx, find_posts(tx, "record_id", ids), for_good=False)
    contents.erase(tx, [ref for row in rows for ref in _own_refs(tx, row)])
    works = {row.id: Work.decode(row.work) for row in rows}
    drop_feedback_on(tx, [each for each in ids if works[each].has_feedback])
    for published in (True, False):
        quoting = (
            r.id for r in rows if works[r.id].has_quotes and bool(r.history_ids) == published
        )
        drop_quotes_of(tx, list(quoting), in_history=published)
    return delete_records(tx, ids)


def _own_refs(tx: Tx, record: RecordRow) -> set[int | None]:
    refs = {record.envelope_ref, record.text_ref, record.answer_ref, record.error_ref}
    work = Work.decode(record.work)
    refs.update(work.interim_contents, scratch_refs(work), trail_refs(work))
    refs.update([work.operator_ref, work.reaction_ref])
    if not record.history_ids:
        refs.add(work.elements_ref)
    return refs - {*messages_of(tx, record.generation_id, record.id).values()}


def blank_departed(
    tx: Tx, generation: GenerationRow, senders: Collection[str], left_id: int, before_id: int
) -> tuple[News, int]:
    """Erase their turns in a locked generation, and whatever the agent has said or kept there
    since, which may repeat them. What others wrote stays. Also counts their turns."""
    where = {"generation_id": generation.id}
    author = dict(tx.all(AUTHORS, **where))
    rows = [(record_of(row.id) or 0, row) for row in tx.all(_MESSAGES, **where)]
    stored = {row.id for row in tx.all(_RECORDS, **where)} | {record_id for record_id, _ in rows}
    # A turn from before they left may be theirs if nothing says whose it is.
    theirs = {
        each
        for each in stored
        if each < before_id and (author[each] in senders if each in author else each < left_id)
    }
    news = News(generation.thread, changed=(WHOLE_THREAD,))
    first = min(theirs, default=before_id)
    blank_turns(tx, generation, theirs, news)
    # A record has the address that its reply goes to.
    drop_records(tx, [row for row in tx.all(_RECORDS, **where) if row.id in theirs])
    # An operator's words open a group of their own.
    echoes = {
        message_id
        for record_id, row in rows
        if first < record_id < before_id and row.role != "user" and row.place
        for message_id in (row.id, history_id(record_id, "reply"))
    }
    blank_ids(tx, generation, echoes, news)
    # Any note may be about them.
    erase_notes_before(tx, generation.id, before_id)
    if theirs:
        contents.erase(tx, tx.scalars(_DROP_STATES, first=first, **where))
    return news, len(theirs)
