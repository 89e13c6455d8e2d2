"""Taking an address's words out of the thread of a person whom it has left."""

from collections.abc import Collection

from sqlalchemy import BigInteger, bindparam, delete, select

from bridge.erasure.blanking import blank_ids, blank_turns, drop_records
from bridge.people.reach import AUTHORS
from bridge.runtime.news import WHOLE_THREAD, News
from bridge.store import Tx, contents
from bridge.store.tables.history import messages
from bridge.store.tables.threads import records, states
from bridge.threads.generations import GenerationRow
from bridge.threads.ids import history_id, record_of
from bridge.threads.records import RECORDS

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
    blank_ids(tx, generation, echoes)
    if theirs:
        contents.erase(tx, tx.scalars(_DROP_STATES, first=first, **where))
    return news, len(theirs)
