"""Restoring a backup into an empty database.

Erasures are repeated, and work under way is held, in a private copy. Only then is the copy loaded,
in one transaction. So the new database never has an erased person's bytes, not even in its log, and
no gateway can find it half done.
"""

import asyncio
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import SecretStr
from sqlalchemy import Boolean, bindparam, delete, func, literal_column, select, text, update

from bridge.config.secrets import load_secrets
from bridge.config.settings import Settings
from bridge.gateway import open_gateway
from bridge.maintenance import archive, files
from bridge.maintenance.auditing import DONE
from bridge.maintenance.halting import Halted, describe_halted, halt
from bridge.maintenance.repeating import Deed, repeat_erasures
from bridge.maintenance.rows import Progress, batches
from bridge.runtime.audit import Action, open_entries
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx, open_store
from bridge.store.sqlite import SqliteTx
from bridge.store.tables import metadata
from bridge.store.tables.base import installation
from bridge.store.tables.processes import processes
from bridge.store.tables.routes import routes
from bridge.values.actions import AuditAction
from bridge.values.errors import ConflictError, UnavailableError

WORKSPACE = "restoring"

# The lost database went on giving out row ids, which Redis, callers and providers' idempotency
# keys still hold. New ones start beyond any that it could have reached.
_MOST_IDS_A_SECOND = 100_000
_CLOCKS_DIFFER_BY_S = 60

# What processes report of themselves is no part of an installation's data.
_TABLES = [table for table in metadata.sorted_tables if table is not processes]
_SKIP_IDS = update(installation).values(last_id=installation.c.last_id + bindparam("count"))
_SET_SEQUENCE = select(func.setval(literal_column("'row_ids'"), installation.c.last_id))
_STORED_ROUTES = select(routes.c.name).where(~routes.c.deleting)


@dataclass(frozen=True, slots=True, kw_only=True)
class Restored:
    taken_at: datetime
    rows: int
    receipts: int
    held: Halted
    unusable_routes: list[str]


async def restore(
    settings: Settings,
    backup: Path,
    receipts: Sequence[Deed],
    *,
    resume: bool = False,
    progress: Progress = lambda _: None,
) -> Restored:
    """With `resume` nothing is held, which is right only if no gateway has run since the backup."""
    async with open_store(settings.store_url) as target:
        await _claim(target)
        with _workspace(settings) as folder:
            progress("Checking the backup")
            path = folder / "copy.db"
            manifest = await asyncio.to_thread(archive.unpack, backup, path)
            async with open_gateway(_settings_for_copy(settings, path)) as gateway:
                copy, storage = gateway.store, gateway.storage
                await (files.check_unused if manifest.has_files else files.check_marks)(storage)
                await copy.transact(_skip_ids, manifest.taken_at.timestamp())
                # First, so that no paused turn is in a redaction's way.
                stopped = None if resume else await copy.transact(halt)
                await repeat_erasures(gateway, receipts, progress)
                held = await copy.query(describe_halted, stopped) if stopped else Halted()
                unusable = await unusable_routes(copy, gateway.routing)
                # In the copy, because a restore that fails must leave the database empty.
                entry = Action(None, AuditAction.RESTORE, None, status=DONE)
                await copy.transact(open_entries, [entry])
                async with files.moved_out(storage, progress):
                    rows = await target.transact(load_rows, path, progress)
        await target.scrub()
    return Restored(
        taken_at=manifest.taken_at,
        rows=rows,
        receipts=len(receipts),
        held=held,
        unusable_routes=unusable,
    )


async def unusable_routes(store: Store, routing: Routing) -> list[str]:
    """Those made at the doors whose secret key or agent is missing here."""
    await routing.refresh()
    stored = await store.query(lambda tx: tx.scalars(_STORED_ROUTES))
    return sorted(set(stored) - set(routing.known))


async def _claim(target: Store) -> None:
    if not await target.engine.try_deployment_lock(shared=False):
        raise UnavailableError("a gateway is using the database; stop it first", code="in_use")
    await target.query(_check_empty)


def _check_empty(tx: Tx) -> None:
    for table in _TABLES:
        if table is not installation and tx.first(select(*table.primary_key).limit(1)):
            raise ConflictError(
                f"the database is not empty ({table.name} has rows). Point BRIDGE_DATA_DIR or "
                "BRIDGE_DATABASE_URL at a new one",
                code="not_empty",
            )


@contextmanager
def _workspace(settings: Settings) -> Iterator[Path]:
    """Always the same folder, so that the next restore clears what a killed one left."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = settings.data_dir / WORKSPACE
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _settings_for_copy(settings: Settings, path: Path) -> Settings:
    secret_key = load_secrets(settings).secret_key
    return settings.model_copy(
        update={
            "data_dir": path.parent,
            "database_url": f"sqlite:///{path}",
            "redis_url": None,
            "secret_key": secret_key and SecretStr(secret_key),
        }
    )


def _skip_ids(tx: Tx, taken_at: float) -> None:
    seconds = max(tx.now - taken_at, 0) + _CLOCKS_DIFFER_BY_S
    tx.run(_SKIP_IDS, count=int(seconds * _MOST_IDS_A_SECOND))


def load_rows(tx: Tx, copy: Path, progress: Progress) -> int:
    """The salt comes too, since every digest was made with it."""
    _check_empty(tx)
    tx.run(delete(installation))
    loaded = 0
    with closing(sqlite3.connect(copy)) as connection:
        # One snapshot, since the copy's own store may be moving its contents.
        connection.execute("BEGIN")
        source = SqliteTx(connection, tx.now, b"")
        for table in _TABLES:
            flags = [column.name for column in table.c if isinstance(column.type, Boolean)]
            for rows in batches(source, table):
                named = [dict(zip(table.c.keys(), row, strict=True)) for row in rows]
                for row in named:
                    row.update({name: bool(row[name]) for name in flags if row[name] is not None})
                tx.insert(table, named)
                loaded += len(rows)
                progress(f"Loading {table.name}: {loaded:,} rows so far")
    if tx.dialect.name == "postgresql":
        tx.scalars(_SET_SEQUENCE)
        # Until autovacuum came by, the planner would take every table for empty.
        for table in _TABLES:
            tx.run(text(f'ANALYZE "{table.name}"'))
    return loaded
