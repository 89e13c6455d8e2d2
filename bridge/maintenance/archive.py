"""The backup file: a SQLite database with the gateway's tables, whichever database it came from."""

import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError
from sqlalchemy import ClauseElement
from sqlalchemy.schema import CreateIndex, CreateTable

from bridge.store.migrations import REVISIONS
from bridge.store.sqlite import SqliteTx
from bridge.store.tables import metadata
from bridge.store.tables.base import sqlite_metadata
from bridge.values.errors import InvalidRequestError

_TABLES = [*metadata.sorted_tables, *sqlite_metadata.sorted_tables]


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
