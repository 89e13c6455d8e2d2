"""Backing up, beside a running gateway.

Rows are copied, not pages, so a backup holds neither zeroed rows nor free space.
"""

import asyncio
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import column, select, table

from bridge.config.settings import Settings
from bridge.history import Storage
from bridge.maintenance import archive
from bridge.maintenance.archive import Manifest, Say, batches, kept_rows
from bridge.maintenance.files import copy_in
from bridge.maintenance.formats import CURRENT, DONE, audited, open_existing, sqlite_path
from bridge.store import Tx
from bridge.store.tables import metadata
from bridge.values.actions import AuditAction
from bridge.values.errors import ConflictError, NotFoundError

_LAST_ID = select(table("row_ids", column("last_value")))


async def back_up(
    settings: Settings, path: Path, *, files: bool = True, say: Say = lambda _: None
) -> Manifest:
    """The file appears whole or not at all, and never replaces another."""
    if path.exists():
        raise ConflictError(f"{path} exists already", code="exists")
    if not path.parent.is_dir():
        raise NotFoundError(f"there is no folder {path.parent}")
    async with audited(settings, AuditAction.BACKUP) as entry_id, open_existing(settings) as store:
        with _drafted(path) as draft, closing(archive.create(draft)) as copy:
            manifest = Manifest(format=CURRENT, taken_at=datetime.now(UTC), rows=0, has_files=files)
            if settings.on_sqlite:
                await asyncio.to_thread(_copy_sqlite, sqlite_path(settings), draft, say)
            else:
                await store.query(_copy_postgres, copy, say)
            if files:
                storage = Storage(store, settings.files_url or "database")
                manifest.files, manifest.files_lost = await copy_in(storage, copy, say)
            # Wherever this copy is read, the backup has succeeded.
            copy.execute("UPDATE audit SET status = ? WHERE id = ?", [DONE, entry_id])
            say("Indexing")
            manifest.rows = archive.count_rows(copy)
            archive.seal(copy, manifest)
    return manifest


def _copy_sqlite(source: Path, draft: Path, say: Say) -> None:
    """Without passing through Python, since no erasure can finish while this snapshot is open."""
    with closing(sqlite3.connect(source, isolation_level=None, timeout=60)) as live:
        live.execute("ATTACH ? AS draft", [str(draft)])
        live.executescript("PRAGMA draft.journal_mode=OFF; PRAGMA draft.synchronous=OFF")
        live.execute("BEGIN")
        for each in metadata.sorted_tables:
            say(f"Copying {each.name}")
            for rows in kept_rows(each):
                live.execute(f'INSERT INTO draft."{each.name}" {archive.sql(rows)}')
        live.execute("COMMIT")


def _copy_postgres(tx: Tx, copy: sqlite3.Connection, say: Say) -> None:
    copied = 0
    copy.execute("BEGIN")
    for each in metadata.sorted_tables:
        insert = f'INSERT INTO "{each.name}" VALUES ({", ".join("?" * len(each.c))})'
        for rows in batches(tx, each):
            copy.executemany(insert, rows)
            copied += len(rows)
            say(f"Copying {each.name}: {copied:,} rows so far")
    copy.execute("UPDATE installation SET last_id = ?", tx.scalars(_LAST_ID))
    copy.execute("COMMIT")


@contextmanager
def _drafted(path: Path) -> Iterator[Path]:
    """A file beside `path` that only its owner can read, and that becomes `path` on success."""
    handle, name = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    draft = Path(name)
    try:
        yield draft
        os.fsync(handle)
        draft.rename(path)
    finally:
        os.close(handle)
        draft.unlink(missing_ok=True)
