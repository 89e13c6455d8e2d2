"""Messages that were made from others, and go when those do."""

from sqlalchemy import bindparam, select

from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.copies import copies

_COPIES = select(copies).where(copies.c.generation_id == bindparam("generation_id"))
_ORIGINS = _COPIES.where(among(copies.c.record_id, "ids"))
_COPIES_OF = _COPIES.where(among(copies.c.origin_id, "ids"))


def note_copy(tx: Tx, generation_id: int, record_id: int, made_from: list[int]) -> None:
    row = {"generation_id": generation_id, "record_id": record_id}
    tx.insert(copies, [row | {"origin_id": n} for n in _origins(tx, generation_id, made_from)])


def with_copies(tx: Tx, generation_id: int, ids: list[int]) -> set[int]:
    """These records, their origins, and all that was made from those."""
    origins = _origins(tx, generation_id, ids)
    copied = tx.all(_COPIES_OF, generation_id=generation_id, ids=list(origins))
    return origins | {row.record_id for row in copied}


def _origins(tx: Tx, generation_id: int, ids: list[int]) -> set[int]:
    rows = tx.all(_ORIGINS, generation_id=generation_id, ids=ids)
    return set(ids) - {row.record_id for row in rows} | {row.origin_id for row in rows}
