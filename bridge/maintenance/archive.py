"""The backup file: a SQLite database with the gateway's tables, whichever database it came from.

Tables are read in batches of bounded size, without what is erased."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from sqlalchemy import ClauseElement, ColumnElement, Select, Table, bindparam, func, select, tuple_
from sqlalchemy.schema import CreateIndex, CreateTable

from bridge.store import Row, Tx
from bridge.store.contents import SQLITE_TABLES, live, tables
from bridge.store.migrations import REVISIONS
from bridge.store.sql import among
from bridge.store.sqlite import SqliteTx
from bridge.store.tables import metadata
from bridge.store.tables.base import contents, sqlite_metadata
from bridge.store.tables.history import histories
from bridge.store.tables.threads import generations
from bridge.values.errors import InvalidRequestError

_TABLES = [*metadata.sorted_tables, *sqlite_metadata.sorted_tables]

Say = Callable[[str], None]

_BATCH_ROWS = 5000
_BATCH_BYTES = 8_000_000


class Manifest(BaseModel):
    format: str
    taken_at: datetime
    rows: int
    files: int = 0
    """Copied in from a folder or S3."""
    files_lost: int = 0
    """Named by the database, and missing from their store."""
    has_files: bool = True


def sql(statement: ClauseElement) -> str:
    options = {"literal_binds": True}
    return str(statement.compile(dialect=SqliteTx.dialect, compile_kwargs=options))


def create(path: Path) -> sqlite3.Connection:
    # A draft that is cut short is thrown away, so it needs no journal.
    archive = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    archive.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
    for table in _TABLES:
        archive.execute(sql(CreateTable(table)))
    return archive


def count_rows(archive: sqlite3.Connection) -> int:
    names = archive.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    counted = (name for (name,) in names if name not in ("manifest", "alembic_version"))
    return sum(archive.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in counted)


def seal(archive: sqlite3.Connection, manifest: Manifest) -> None:
    for table in _TABLES:
        for index in table.indexes:
            archive.execute(sql(CreateIndex(index)))
    archive.execute("CREATE TABLE manifest AS SELECT ? AS json", [manifest.model_dump_json()])
    # A format that no gateway knows, so that none runs on the file and sends its old replies.
    archive.execute("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    archive.execute("INSERT INTO alembic_version VALUES (?)", [f"backup-of-{manifest.format}"])


def unpack(backup: Path, database: Path) -> Manifest:
    """Check a backup, and make of it a database that the store can open."""
    shutil.copyfile(backup, database)
    try:
        with closing(sqlite3.connect(database, isolation_level=None)) as copy:
            [stored] = copy.execute("SELECT json FROM manifest").fetchone()
            manifest = Manifest.model_validate_json(stored)
            [verdict] = copy.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok" or count_rows(copy) != manifest.rows:
                raise InvalidRequestError(f"{backup} is damaged")
            copy.execute("UPDATE alembic_version SET version_num = ?", [manifest.format])
    except (sqlite3.DatabaseError, ValidationError):
        raise InvalidRequestError(
            f"{backup} is damaged, or was not made by `threadbridge backup`"
        ) from None
    if manifest.format not in REVISIONS:
        raise InvalidRequestError(
            f"{backup} has format {manifest.format}, newer than this Threadbridge knows "
            f"({REVISIONS[-1]}); upgrade Threadbridge"
        )
    return manifest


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
