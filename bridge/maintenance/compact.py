"""Giving back all the space of erased contents at once, with no gateway running."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bridge.config.settings import Settings
from bridge.maintenance.archive import Say
from bridge.maintenance.formats import audited, open_existing, sqlite_path
from bridge.store.tables import metadata
from bridge.values.actions import AuditAction
from bridge.values.errors import UnavailableError

R = TypeVar("R")

_RETRY_S = 0.25
_IN_USE = (
    "another process has the database open, and compacting rewrites all of it: "
    "stop every gateway that uses it"
)
_DROP_ERASED = """
    PRAGMA secure_delete=ON;
    DELETE FROM contents WHERE erased;
    DELETE FROM moved_contents WHERE erased;
    UPDATE waste SET bytes = 0;
    PRAGMA auto_vacuum=INCREMENTAL;
    VACUUM"""


@dataclass(frozen=True, slots=True)
class Compaction:
    bytes_before: int
    bytes_after: int


async def compact(
    settings: Settings,
    *,
    wait_s: float = 0,
    on_wait: Say = lambda _: None,
    say: Say = lambda _: None,
) -> Compaction:
    """`on_wait` is told, once, why the work cannot start yet."""

    deadline = time.monotonic() + wait_s

    async def alone(try_lock: Callable[[], Awaitable[R | None]]) -> R:
        if lock := await try_lock():
            return lock
        if wait_s:
            on_wait(_IN_USE)
        while time.monotonic() < deadline:
            await asyncio.sleep(_RETRY_S)
            if lock := await try_lock():
                return lock
        raise UnavailableError(_IN_USE, code="in_use")

    async with audited(settings, AuditAction.COMPACT):
        if settings.on_sqlite:
            path = sqlite_path(settings)
            live = await alone(lambda: asyncio.to_thread(_open_alone, path))
            return await asyncio.to_thread(_compact_sqlite, live, path, say)
        async with open_existing(settings) as store:
            await alone(lambda: store.engine.try_deployment_lock(shared=False))
            return await _compact_postgres(settings.store_url, say)


def _open_alone(path: Path) -> sqlite3.Connection | None:
    """SQLite's own lock, which also sees programs that use the history as a library."""
    live = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        live.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN IMMEDIATE; COMMIT")
    except sqlite3.OperationalError as error:
        # Left open, it would keep a half-taken lock that shuts new connections out.
        live.close()
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return None
    return live


def _compact_sqlite(live: sqlite3.Connection, path: Path, say: Say) -> Compaction:
    """Deleting rows scatters copies of their neighbours, which no later erasure would reach if the
    VACUUM then failed. So both happen in a nameless file, which is copied back in one commit."""
    with closing(live), closing(sqlite3.connect("", isolation_level=None)) as scratch:
        live.executescript("PRAGMA synchronous=FULL; PRAGMA wal_checkpoint(TRUNCATE)")
        before = path.stat().st_size
        say("Copying the database")
        live.backup(scratch)
        say("Dropping erased rows")
        scratch.executescript(_DROP_ERASED)
        say("Writing the database back")
        scratch.backup(live)
        live.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return Compaction(before, path.stat().st_size)


async def _compact_postgres(url: str, say: Say) -> Compaction:
    import asyncpg

    names = [table.name for table in metadata.sorted_tables]
    size = "SELECT sum(pg_total_relation_size(name::regclass)) FROM unnest($1::text[]) name"
    # VACUUM cannot run in a transaction, and the store runs nothing outside one.
    connection = await asyncpg.connect(f"postgresql://{url.strip().partition('://')[2]}")
    try:
        before = await connection.fetchval(size, names)
        for name in names:
            say(f"Rewriting {name}")
            await connection.execute(f'VACUUM (FULL, ANALYZE) "{name}"')
        return Compaction(int(before), int(await connection.fetchval(size, names)))
    finally:
        await connection.close()
