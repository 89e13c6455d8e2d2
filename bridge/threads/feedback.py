"""Participants' reactions to a record's reply. No other module writes the table.

Each is one content, with its emoji and who gave it, and goes when its record does."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json
from sqlalchemy import bindparam, delete, select

from bridge.store import Tx, contents
from bridge.store.sql import among, typed_row
from bridge.store.tables.context import feedback
from bridge.threads.records import RecordRow, amend_records
from bridge.threads.work import Work
from bridge.values.emoji import plain
from bridge.values.frozen import replace
from bridge.values.messages import Reaction
from bridge.values.times import moment

MOST_OF_A_SENDER = 20
MOST_ON_A_REPLY = 500
_THUMBS = {"👍": 1, "👎": -1}

_OF_RECORDS = select(feedback).where(among(feedback.c.record_id, "ids")).order_by(feedback.c.ref)
_BY_REF = select(feedback).where(feedback.c.ref == bindparam("ref"))
OF_SENDERS = select(feedback).where(among(feedback.c.sender, "senders")).order_by(feedback.c.ref)
_DELETE = delete(feedback).where(among(feedback.c.ref, "refs"))


@typed_row
class FeedbackRow(NamedTuple):
    ref: int
    generation_id: int
    record_id: int
    sender: str
    thumb: int


class Reactor(BaseModel):
    id: str
    name: str | None = None


class Feedback(BaseModel):
    """A participant's reaction to a reply."""

    emoji: str
    """Or a workspace's own, as `:name:`."""
    sender: Reactor
    at: datetime


def change_feedback(tx: Tx, record: RecordRow, sender: str, reaction: Reaction) -> dict[str, int]:
    """Apply a reaction to a locked record. Returns the emoji that are new, each with its ref."""
    rows = tx.all(_OF_RECORDS, ids=[record.id])
    own = read_feedback(tx, [row for row in rows if row.sender == sender])
    held = {each.emoji: ref for ref, each in own.items()}
    gone = held.keys() - reaction.added if reaction.replaces else held.keys() & reaction.removed
    _drop(tx, [held[emoji] for emoji in gone])
    room = min(MOST_OF_A_SENDER - len(held), MOST_ON_A_REPLY - len(rows)) + len(gone)
    new = [emoji for emoji in dict.fromkeys(reaction.added) if emoji not in held][: max(room, 0)]
    if not new:
        return {}
    who, owner = Reactor(id=reaction.sender.id, name=reaction.sender.name), record.generation_id
    given = [Feedback(emoji=emoji, sender=who, at=moment(tx.now)) for emoji in new]
    refs = contents.put(tx, [(owner, each.model_dump_json().encode()) for each in given])
    row = {"generation_id": owner, "record_id": record.id, "sender": sender}
    added = dict(zip(new, refs, strict=True))
    tx.insert(
        feedback,
        [row | {"ref": ref, "thumb": _THUMBS.get(plain(e), 0)} for e, ref in added.items()],
    )
    if not (work := Work.decode(record.work)).has_feedback:
        amend_records(tx, "work", {record.id: replace(work, has_feedback=True).encode()})
    return added


def read_feedback(tx: Tx, rows: Sequence[FeedbackRow]) -> dict[int, Feedback]:
    values = contents.get(tx, [row.ref for row in rows])
    return {
        row.ref: Feedback(**from_json(values[row.ref], cache_strings=False))
        for row in rows
        if row.ref in values
    }


def feedback_on(tx: Tx, record_ids: list[int]) -> dict[int, list[Feedback]]:
    found = defaultdict(list)
    given = read_feedback(tx, rows := tx.all(_OF_RECORDS, ids=record_ids) if record_ids else [])
    for row in rows:
        if row.ref in given:
            found[row.record_id].append(given[row.ref])
    return found


def take_back(tx: Tx, ref: int) -> None:
    """Remove one reaction, if that is what this id is."""
    _drop(tx, [row.ref for row in tx.all(_BY_REF, ref=ref)])


def drop_feedback_on(tx: Tx, record_ids: list[int]) -> None:
    if record_ids:
        _drop(tx, [row.ref for row in tx.all(_OF_RECORDS, ids=record_ids)])


def drop_feedback_of(tx: Tx, senders: Collection[str], before_id: int) -> None:
    rows = tx.all(OF_SENDERS, senders=list(senders))
    _drop(tx, [row.ref for row in rows if row.ref < before_id])


def _drop(tx: Tx, refs: list[int]) -> None:
    if refs:
        tx.run(_DELETE, refs=refs)
        contents.erase(tx, refs)
