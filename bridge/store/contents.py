"""The one table that holds content, and the one way to read and to erase it.

On SQLite a deleted or resized row can leave stale copies behind when the B-tree rebalances, even
with `secure_delete`. So rows are only ever appended, and erasing overwrites a value with zeros of
the same length. `Store.scrub` must follow, to drop the copies in the write-ahead log. The space
comes back through `reclaiming`, which keeps some of the rows in a second table while it works.

A ref is never given to another value, so a stale one reads nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from sqlalchemy import (
    ColumnElement,
    Integer,
    Select,
    Table,
    bindparam,
    delete,
    false,
    func,
    select,
    true,
    update,
)
from sqlalchemy.dialects.sqlite import insert

from bridge.store.reclaiming import LOOK_EVERY_BYTES, ROW_BYTES
from bridge.store.sql import among, by_dialect
from bridge.store.tables.base import contents, moved_contents, waste
from bridge.store.transaction import Tx

T = TypeVar("T")

SQLITE_TABLES = (moved_contents, contents)
"""Their live rows, one table after the other, are in the order of their ids."""


def tables(tx: Tx) -> Sequence[Table]:
    return SQLITE_TABLES if tx.erases_in_place else (contents,)


def live(table: Table) -> ColumnElement[bool]:
    return table.c.erased == false()


def _of_ref(
    ref: ColumnElement[Any], pick: Callable[[ColumnElement[bytes]], ColumnElement[T]]
) -> ColumnElement[T]:
    # Subqueries and not a join, so that no planner is tempted to scan `contents`.
    moved, here = (
        select(pick(table.c.value)).where(table.c.id == ref, live(table)).scalar_subquery()
        for table in SQLITE_TABLES
    )
    return by_dialect(sqlite=func.coalesce(here, moved), postgresql=here)


def value_of(ref: ColumnElement[Any]) -> ColumnElement[bytes]:
    """NULL if it is erased."""
    return _of_ref(ref, lambda value: value)


def size_of(ref: ColumnElement[Any]) -> ColumnElement[int]:
    """In bytes, without reading the value. 0 if it is erased."""
    return func.coalesce(_of_ref(ref, func.length), 0)


def count_owned(owners: str) -> Select[int]:
    """Counts the values of the owners in the parameter of this name."""
    moved, here = (
        select(func.count()).where(among(table.c.owner, owners), live(table)).scalar_subquery()
        for table in SQLITE_TABLES
    )
    return select(by_dialect(sqlite=here + moved, postgresql=here))


_READ_MOVED, _READ = (
    select(table.c.id, table.c.value).where(among(table.c.id, "refs"), live(table))
    for table in SQLITE_TABLES
)
_STARTS = tuple(
    select(table.c.id, func.substr(table.c.value, 1, bindparam("size", type_=Integer))).where(
        among(table.c.id, "refs"), live(table)
    )
    for table in SQLITE_TABLES
)
_SIZE = select(size_of(bindparam("ref")))
_ADD_WASTE = (
    insert(waste)
    .values(id=1, bytes=bindparam("size"))
    .on_conflict_do_update(["id"], set_={"bytes": waste.c.bytes + bindparam("size")})
    .returning(waste.c.bytes)
)


class _Erase:
    def __init__(self, column: str) -> None:
        self._delete = delete(contents).where(among(contents.c[column], "ids"))
        self._zero, sizes = [], []
        for table in SQLITE_TABLES:
            chosen, length = among(table.c[column], "ids") & live(table), func.length(table.c.value)
            # SQLite stores 0 and 1 in the same number of bytes, so the flag resizes no row.
            zeros = {"value": func.zeroblob(length), "erased": true()}
            self._zero.append(update(table).where(chosen).values(zeros))
            sizes.append(select(func.coalesce(func.sum(length + ROW_BYTES), 0)).where(chosen))
        self._sizes = select(*(each.scalar_subquery() for each in sizes))

    def __call__(self, tx: Tx, ids: Iterable[int | None]) -> int:
        if not (chosen := [each for each in ids if each is not None]):
            return 0
        if not tx.erases_in_place:
            return tx.run(self._delete, ids=chosen)
        [sizes] = tx.all(self._sizes, ids=chosen)
        if freed := sum(sizes):
            [total] = tx.scalars(_ADD_WASTE, size=freed)
            tx.left_waste |= total % LOOK_EVERY_BYTES < freed
        found = zip(self._zero, sizes, strict=True)
        return sum(tx.run(zero, ids=chosen) for zero, any_there in found if any_there)


erase = _Erase("id")
"""Erase the contents with these refs."""
erase_owned = _Erase("owner")
"""Erase everything that these owners have."""


def put(tx: Tx, values: Sequence[tuple[int, bytes]]) -> list[int]:
    """Store (owner, value) pairs, and return their refs."""
    refs = list(tx.new_ids(len(values)))
    rows = zip(refs, values, strict=True)
    tx.insert(contents, [{"id": ref, "owner": owner, "value": v} for ref, (owner, v) in rows])
    return refs


def put_one(tx: Tx, owner: int, value: bytes) -> int:
    return put(tx, [(owner, value)])[0]


def put_some(tx: Tx, values: Sequence[tuple[int, bytes | None]]) -> list[int | None]:
    """`put`, where a value of None gets no row and the ref None."""
    refs = iter(put(tx, [(owner, value) for owner, value in values if value is not None]))
    return [None if value is None else next(refs) for _, value in values]


def get(tx: Tx, refs: Iterable[int | None]) -> dict[int | None, bytes]:
    """The values behind these refs. Erased ones are left out."""
    wanted = [ref for ref in refs if ref is not None]
    values = dict(tx.all(_READ, refs=wanted)) if wanted else {}
    if tx.erases_in_place and (missing := [ref for ref in wanted if ref not in values]):
        values.update(tx.all(_READ_MOVED, refs=missing))
    return values


def get_starts(tx: Tx, refs: Iterable[int | None], size: int) -> dict[int | None, bytes]:
    """`get`, for the first `size` bytes of each."""
    wanted, reads = list(filter(None, refs)), _STARTS if tx.erases_in_place else _STARTS[1:]
    found = (row for read in reads for row in tx.all(read, refs=wanted, size=size))
    # SQLite's substr makes NULL of an empty value.
    return {ref: start or b"" for ref, start in found}


def size(tx: Tx, ref: int | None) -> int:
    return int(tx.scalars(_SIZE, ref=ref)[0])


def encode_text(text: str) -> bytes:
    return text.encode(errors="replace")
