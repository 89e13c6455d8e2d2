"""Restoring a backup, and stopping what it caught under way: the lost database may have done it.

Erasures are repeated, and work under way is held, in a private copy. Only then is the copy loaded,
in one transaction. So the new database never has an erased person's bytes, not even in its log, and
no gateway can find it half done.
"""

import asyncio
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import SecretStr
from sqlalchemy import Boolean, bindparam, delete, func, literal_column, select, text, update

from bridge.config.settings import Settings, load_secrets
from bridge.delivery.outbox import hold_everything
from bridge.gateway import open_gateway
from bridge.maintenance import archive, files
from bridge.maintenance.archive import Say, batches
from bridge.maintenance.formats import DONE
from bridge.maintenance.repeating import Deed, repeat_erasures
from bridge.runtime.audit import Action, open_entries
from bridge.runtime.keeping import KEPT
from bridge.runtime.news import News
from bridge.store import Store, Tx, contents, open_store
from bridge.store.sqlite import SqliteTx
from bridge.store.tables import metadata
from bridge.store.tables.base import installation
from bridge.store.tables.outbox import outbox
from bridge.store.tables.processes import processes
from bridge.store.tables.routes import cursors
from bridge.store.tables.threads import records
from bridge.threads.closing import cancel_record
from bridge.threads.event_records import skip_overdue
from bridge.threads.generations import IS_OPEN
from bridge.threads.records import OPEN, RECORDS, amend_records, live_records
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

_MAY_BE_SENT = "restored from a backup; it may have been sent since"
_MAY_BE_ANSWERED = "restored from a backup; it may have been answered since"

_COUNT_HELD = select(func.count()).where(outbox.c.reason == _MAY_BE_SENT, outbox.c.status == "held")
# By now a draft has become the reply, which taking it back would delete.
_DRAFTED = select(records.c.id).where(records.c.draft.is_not(None))
_OPEN = RECORDS.where(OPEN, IS_OPEN).order_by(records.c.id)
_SCHEDULED = (records.c.kind == "operator") & records.c.closed_at.is_(None)
_OVERDUE = RECORDS.where(_SCHEDULED, records.c.due_at <= bindparam("now"))
_STILL_SCHEDULED = select(records.c.id).where(_SCHEDULED).order_by(records.c.id)
# From an old cursor a listener would fetch every later message again, erased ones included.
_DROP_CURSORS = delete(cursors).where(~cursors.c.route.endswith(KEPT))


@dataclass(frozen=True, slots=True)
class RecordName:
    route: str
    thread_id: str
    message_id: str


@dataclass(frozen=True, slots=True)
class Halted:
    parts: int = 0
    cancelled_messages: list[RecordName] = field(default_factory=list)
    cancelled_sends: list[RecordName] = field(default_factory=list)
    scheduled_sends: list[RecordName] = field(default_factory=list)
    """Not due yet, so they cannot have been sent. They stay scheduled."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Restored:
    taken_at: datetime
    rows: int
    receipts: int
    held: Halted
    unusable_routes: list[str]


class Stopped(NamedTuple):
    messages: list[int]
    sends: list[int]


async def restore(
    settings: Settings,
    backup: Path,
    receipts: Sequence[Deed],
    *,
    resume: bool = False,
    say: Say = lambda _: None,
) -> Restored:
    """With `resume` nothing is held, which is right only if no gateway has run since the backup."""
    async with open_store(settings.store_url) as target:
        await _claim(target)
        with _workspace(settings) as folder:
            say("Checking the backup")
            path = folder / "copy.db"
            manifest = await asyncio.to_thread(archive.unpack, backup, path)
            async with open_gateway(_settings_for_copy(settings, path)) as gateway:
                copy, storage = gateway.store, gateway.storage
                await (files.check_unused if manifest.has_files else files.check_marks)(storage)
                await copy.transact(_skip_ids, manifest.taken_at.timestamp())
                # First, so that no paused turn is in a redaction's way.
                stopped = None if resume else await copy.transact(halt)
                await repeat_erasures(gateway, receipts, say)
                held = await copy.query(describe_halted, stopped) if stopped else Halted()
                await gateway.routing.refresh()
                unusable = sorted(gateway.routing.broken)
                # In the copy, because a restore that fails must leave the database empty.
                entry = Action(None, AuditAction.RESTORE, None, status=DONE)
                await copy.transact(open_entries, [entry])
                async with files.moved_out(storage, say):
                    rows = await target.transact(load_rows, path, say)
        await target.scrub()
    return Restored(
        taken_at=manifest.taken_at,
        rows=rows,
        receipts=len(receipts),
        held=held,
        unusable_routes=unusable,
    )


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


def load_rows(tx: Tx, copy: Path, say: Say) -> int:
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
                say(f"Loading {table.name}: {loaded:,} rows so far")
    if tx.dialect.name == "postgresql":
        tx.scalars(_SET_SEQUENCE)
        # Until autovacuum came by, the planner would take every table for empty.
        for table in _TABLES:
            tx.run(text(f'ANALYZE "{table.name}"'))
    return loaded


def halt(tx: Tx) -> Stopped:
    """Afterwards nothing that the lost database may have done runs again without an operator."""
    hold_everything(tx, _MAY_BE_SENT)
    amend_records(tx, "draft", dict.fromkeys(tx.scalars(_DRAFTED)))
    tx.run(_DROP_CURSORS)
    # Paused turns too: a second answer to the question would approve its action twice.
    unanswered, overdue = tx.all(_OPEN), tx.all(_OVERDUE, now=tx.now)
    for reason, rows in ((_MAY_BE_ANSWERED, unanswered), (_MAY_BE_SENT, overdue)):
        for record in rows:
            cancel_record(tx, record, reason, News(record.thread))
    skipped = skip_overdue(tx, _MAY_BE_ANSWERED)
    return Stopped(
        [record.id for record in unanswered] + skipped, [record.id for record in overdue]
    )


def describe_halted(tx: Tx, stopped: Stopped) -> Halted:
    """Called after erasures are repeated, so that the report names nobody who was erased."""
    return Halted(
        parts=tx.scalars(_COUNT_HELD)[0],
        cancelled_messages=_named(tx, stopped.messages),
        cancelled_sends=_named(tx, stopped.sends),
        scheduled_sends=_named(tx, tx.scalars(_STILL_SCHEDULED)),
    )


def _named(tx: Tx, ids: list[int]) -> list[RecordName]:
    rows = [row for _, row in sorted(live_records(tx, ids).items())]
    names = contents.get(tx, [row.thread_id_ref for row in rows])
    return [RecordName(row.route, names[row.thread_id_ref].decode(), str(row.id)) for row in rows]
