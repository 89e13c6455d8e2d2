"""Operators' notes on a thread. They are in no record and no history, so no agent reads them."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import bindparam, delete, select

from bridge.store import Row, Tx, contents
from bridge.store.contents import encode_text
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.sql import among
from bridge.store.tables.inbox import notes
from bridge.values.times import moment

_OWNED = among(notes.c.generation_id, "owners")
_PAGE = newest_first(select(notes).where(_OWNED), notes.c.id)
_BY_ID = select(notes).where(_OWNED, among(notes.c.id, "ids"))
_DELETE = delete(notes).where(_OWNED).returning(notes.c.text_ref)
_DELETE_SOME = _DELETE.where(among(notes.c.id, "ids"))
_DELETE_BEFORE = _DELETE.where(notes.c.id < bindparam("before_id"))


class Note(BaseModel):
    id: str
    text: str
    author: str
    """The name of the key that wrote it."""
    written_at: datetime


def add_note(tx: Tx, generation_id: int, author: str, text: str) -> int:
    ref, [note_id] = contents.put_one(tx, generation_id, encode_text(text)), tx.new_ids(1)
    row = {"id": note_id, "generation_id": generation_id, "text_ref": ref, "author": author}
    tx.insert(notes, [row | {"written_at": tx.now}])
    return note_id


def find_note(tx: Tx, generation_ids: list[int], note_id: int) -> Note | None:
    return next(iter(_describe(tx, tx.all(_BY_ID, owners=generation_ids, ids=[note_id]))), None)


def list_notes(
    tx: Tx, generation_ids: list[int], cursor: int | None = None, limit: int = 2**30
) -> Page[Note]:
    """Newest first."""
    found = tx.all(_PAGE, owners=generation_ids, cursor=cursor or NO_CURSOR, most=limit + 1)
    rows, next_cursor = paginate(found, limit)
    return Page(items=_describe(tx, rows), next_cursor=next_cursor)


def erase_notes(tx: Tx, generation_ids: list[int], ids: list[int]) -> None:
    contents.erase(tx, tx.scalars(_DELETE_SOME, owners=generation_ids, ids=ids))


def erase_notes_before(tx: Tx, generation_id: int, before_id: int) -> None:
    contents.erase(tx, tx.scalars(_DELETE_BEFORE, owners=[generation_id], before_id=before_id))


def _describe(tx: Tx, rows: Sequence[Row]) -> list[Note]:
    texts = contents.get(tx, [row.text_ref for row in rows])
    return [
        Note(
            id=str(row.id),
            text=texts[row.text_ref].decode(),
            author=row.author,
            written_at=moment(row.written_at),
        )
        for row in rows
    ]
