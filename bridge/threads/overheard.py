"""A group's talk that was not meant for us, on a route that listens.

Each message is a record that is closed as it arrives. It enters the history only when a later turn
begins, so that talk never makes a running turn start again, and a group that never calls the agent
leaves nothing once its records have expired."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, literal_column, select

from bridge.history import hosted
from bridge.history.codec import NewMessage
from bridge.history.publishing import Group
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import authors, records
from bridge.threads.ids import history_id
from bridge.threads.inputs import EDITED, Said, read_inputs
from bridge.threads.quotes import drop_quotes_of
from bridge.threads.records import RECORDS, RecordRow, amend_records, delete_records, live_records
from bridge.threads.work import Work

OVERHEARD = "overheard"
MOST_UNREAD = 100
LONGEST_CHARS = 2000

_IS_UNREAD = (
    records.c.generation_id == bindparam("generation_id"),
    # A literal, or the partial index would go unused.
    records.c.reason == literal_column(f"'{OVERHEARD}'"),
    records.c.history_ids.is_(None),
)
_UNREAD = RECORDS.where(
    *_IS_UNREAD, records.c.id < bindparam("before_id"), records.c.text_ref.is_not(None)
).order_by(records.c.id)
_BEYOND = (
    select(records.c.id)
    .where(*_IS_UNREAD)
    .order_by(records.c.id.desc())
    .limit(bindparam("most"))
    .offset(bindparam("kept"))
)
_DROP_AUTHORS = delete(authors).where(among(authors.c.record_id, "ids"))


def unread(tx: Tx, turn: RecordRow) -> list[Said]:
    """What was said ahead of a turn's message, and is not in the history yet."""
    rows = tx.all(_UNREAD, generation_id=turn.generation_id, before_id=turn.id)
    works = [Work.decode(row.work) for row in rows]
    return [each.said[0] for each in read_inputs(tx, rows, works)] if rows else []


def remember(tx: Tx, turn: RecordRow) -> None:
    """Each message is a group of its own, so that it can be unsent alone."""
    talk = unread(tx, turn)
    for said in talk:
        hosted.append_groups(tx, [Group(turn.generation_id, [_message(said)])])
    amend_records(tx, "history_ids", {said.record_id: history_id(said.record_id) for said in talk})


def _message(said: Said) -> NewMessage:
    message = said.message()
    notes = {**(message.metadata or {}), OVERHEARD: True}
    if original := notes.pop("corrects", None):
        notes["edits"] = original
        return message._replace(content=EDITED + said.text, metadata=notes, ref=None)
    return message._replace(metadata=notes)


def trim(tx: Tx, generation_id: int) -> None:
    """Forget the oldest of a locked generation's unread talk, beyond what a turn would read."""
    while ids := tx.scalars(_BEYOND, generation_id=generation_id, kept=MOST_UNREAD, most=500):
        drop_unread(tx, list(live_records(tx, ids).values()))


def drop_unread(tx: Tx, rows: Sequence[RecordRow]) -> None:
    ids = [row.id for row in rows]
    contents.erase(tx, [ref for row in rows for ref in (row.envelope_ref, row.text_ref)])
    drop_quotes_of(tx, ids, in_history=False)
    tx.run(_DROP_AUTHORS, ids=ids)
    delete_records(tx, ids)
