"""Reading whole tables in batches of bounded size, and leaving out what is erased."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Table, bindparam, func, select, tuple_

from bridge.store import Row, Tx
from bridge.store.contents import SQLITE_TABLES, live, tables
from bridge.store.sql import among
from bridge.store.tables.base import contents
from bridge.store.tables.history import histories
from bridge.store.tables.threads import generations

Progress = Callable[[str], None]

_BATCH_ROWS = 5000
_BATCH_BYTES = 8_000_000


def kept_rows(table: Table) -> list[Select[Any]]:
    """What a copy of a SQLite database takes of the table, in the order of its key."""
    if table is not contents:
        return [select(table)]
    return [select(each).where(_worth_keeping(each)) for each in SQLITE_TABLES]


def _worth_keeping(table: Table) -> ColumnElement[bool]:
    # A deletion is published before its bytes are gone, and a copy must not keep them meanwhile.
    closed = select(generations.c.id).where(generations.c.closed_at.is_not(None))
    gone = select(histories.c.id).where(histories.c.gone, histories.c.owed.is_not(None))
    return live(table) & table.c.owner.not_in(closed) & table.c.owner.not_in(gone)


def batches(tx: Tx, table: Table) -> Iterator[list[NamedTuple]]:
    """The table's `kept_rows`, from either database."""
    if table is contents:
        for each in tables(tx):
            yield from _contents(tx, each)
    else:
        yield from _pages(tx, select(table), list(table.primary_key))


def _contents(tx: Tx, table: Table) -> Iterator[list[Row]]:
    # One value may be a file of 50 MB, so these are counted in bytes.
    sizes = select(table.c.id, func.length(table.c.value).label("size"))
    chosen = select(table).where(among(table.c.id, "ids")).order_by(table.c.id)
    for page in _pages(tx, sizes.where(_worth_keeping(table)), [table.c.id]):
        ids, size = [], 0
        for row in page:
            ids.append(row.id)
            size += row.size
            if size >= _BATCH_BYTES or row is page[-1]:
                yield tx.all(chosen, ids=ids)
                ids, size = [], 0


def _pages(tx: Tx, chosen: Select[Any], key: list[ColumnElement[Any]]) -> Iterator[list[Row]]:
    first = chosen.order_by(*key).limit(bindparam("most"))
    last = [bindparam(f"last_{column.name}", type_=column.type) for column in key]
    rows = tx.all(first, most=_BATCH_ROWS)
    later = first.where(tuple_(*key) > tuple_(*last))
    while rows:
        yield rows
        if len(rows) < _BATCH_ROWS:
            return
        after = {f"last_{column.name}": getattr(rows[-1], column.name) for column in key}
        rows = tx.all(later, most=_BATCH_ROWS, **after)
