"""SQLite, through aiosqlite."""

import asyncio
import fcntl
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import aiosqlite
from msgspec import json
from sqlalchemy import URL, Insert, NullPool, Table, update
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql import bindparam

from bridge.store.reclaiming import Reclaimer
from bridge.store.sql import prepare
from bridge.store.tables.base import installation
from bridge.store.transaction import Rows, Tx
from bridge.values.errors import StoreUnavailableError

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

R = TypeVar("R")

_BUSY_MS = 10_000
# SQLite's own wait backs off to 100 ms, which lets one busy process starve another. So the writer
# waits briefly, over and over.
_WRITER_BUSY_MS = 3
_SCRUB_BUSY_MS = 100
_SCRUB_TRIES = 20
_READERS = 2
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    # Some builds default to it and so hide its omission.
    "secure_delete=ON",
    # Sorts and statement journals would otherwise spill contents into temporary files.
    "temp_store=MEMORY",
    # Busy threads rewrite the same pages, so a longer log (32 MB) is copied back less often.
    "wal_autocheckpoint=8000",
    # Large files stretch the log, which would otherwise keep its greatest length.
    f"journal_size_limit={64 * 2**20}",
)
_TAKE_IDS = (
    update(installation)
    .values(last_id=installation.c.last_id + bindparam("count"))
    .returning(installation.c.last_id)
)


class SqliteTx(Tx):
    dialect = sqlite.dialect()
    erases_in_place = True

    def __init__(self, connection: sqlite3.Connection, now: float, salt: bytes) -> None:
        super().__init__(now, salt)
        self._connection = connection

    def new_ids(self, count: int) -> Iterator[int]:
        [last] = self.scalars(_TAKE_IDS, count=count) if count else [0]
        return iter(range(last - count + 1, last + 1))

    def lock(self, digests: Iterable[str]) -> None:
        """BEGIN IMMEDIATE has locked everything."""

    def _fetch(self, sql: str, arguments: list[Any]) -> Iterable[Sequence[Any]]:
        return self._connection.execute(sql, _lists_as_json(arguments)).fetchall()

    def _execute(self, sql: str, arguments: list[Any]) -> int:
        return self._connection.execute(sql, _lists_as_json(arguments)).rowcount

    def _execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def _insert(self, table: Table, names: tuple[str, ...], rows: Rows) -> None:
        prepared = prepare(_insert_into(table), self.dialect, names)
        self._execute_many(prepared.sql, prepared.each_arguments(rows))


@cache
def _insert_into(table: Table) -> Insert:
    return table.insert().inline()


def _lists_as_json(arguments: list[Any]) -> list[Any]:
    return [json.encode(value).decode() if type(value) is list else value for value in arguments]


class _Connection(aiosqlite.Connection):
    async def run(self, work: Callable[[sqlite3.Connection], R]) -> R:
        """Run a whole transaction in one visit to the connection's thread.

        aiosqlite has no public way to do so, which is why its version is capped.
        """
        try:
            result: R = await self._execute(work, self._conn)  # type: ignore[no-untyped-call]
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTAGES:
                raise StoreUnavailableError(f"SQLite failed: {error}") from error
            raise
        return result


_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}


class SqliteEngine:
    single_writer = True
    salt = b""

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self.path, self._clock = path, clock
        self._stack = AsyncExitStack()
        self._readers: asyncio.LifoQueue[_Connection] = asyncio.LifoQueue()
        self.reclaimer = Reclaimer(
            lambda step: self._writer.run(partial(_transact, _begin_write, step)),
            lambda pages: self._writer.run(partial(_shrink, pages)),
        )

    async def open(self) -> Self:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Never open an existing file here: closing it would drop this process's SQLite locks.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            self._writer = await self._connect()
            await self._writer.execute_fetchall(f"PRAGMA busy_timeout={_WRITER_BUSY_MS}")
            for _ in range(_READERS):
                self._readers.put_nowait(await self._connect())
        except (OSError, sqlite3.Error) as error:
            await self.close()
            raise StoreUnavailableError(f"cannot open {self.path}: {error}") from error
        return self

    async def write(self, body: Callable[[Tx], R]) -> R:
        result, tx = await self._writer.run(
            partial(_transact, _begin_write, partial(self._in_tx, body))
        )
        if tx.left_waste:
            self.reclaimer.wake()
        return result

    async def read(self, body: Callable[[Tx], R]) -> R:
        reader = await self._readers.get()
        try:
            result, _ = await reader.run(
                partial(_transact, _begin_read, partial(self._in_tx, body))
            )
            return result
        finally:
            self._readers.put_nowait(reader)

    async def scrub(self) -> None:
        for _ in range(_SCRUB_TRIES):
            if await self._writer.run(_truncate_wal):
                return
            await asyncio.sleep(_SCRUB_BUSY_MS / 1000)
        raise StoreUnavailableError("an open reader keeps erased text in SQLite's write-ahead log")

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator["AsyncConnection"]:
        from sqlalchemy.ext.asyncio import create_async_engine

        engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(self.path)),
            poolclass=NullPool,
            connect_args={"timeout": 600, "isolation_level": None},
        )
        try:
            async with engine.begin() as connection:
                await connection.exec_driver_sql("PRAGMA secure_delete=ON")
                await connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        finally:
            await engine.dispose()

    async def try_deployment_lock(self, *, shared: bool) -> bool:
        handle = os.open(f"{self.path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(handle)
            return False
        self._stack.callback(os.close, handle)
        return True

    async def close(self) -> None:
        try:
            await self.reclaimer.close()
        finally:
            await self._stack.aclose()

    async def _connect(self) -> _Connection:
        # Opened first, because aiosqlite does not wait for its thread when opening fails there.
        opened = await asyncio.to_thread(_connect, self.path)
        connection = _Connection(lambda: opened, iter_chunk_size=64)
        await self._stack.enter_async_context(connection)
        return connection

    def _in_tx(self, body: Callable[[Tx], R], connection: sqlite3.Connection) -> tuple[R, Tx]:
        tx = SqliteTx(connection, self._clock(), self.salt)
        return body(tx), tx


def _transact(
    begin: Callable[[sqlite3.Connection], None],
    body: Callable[[sqlite3.Connection], R],
    connection: sqlite3.Connection,
) -> R:
    begin(connection)
    try:
        result = body(connection)
        connection.execute("COMMIT")
    except BaseException:
        connection.rollback()
        raise
    return result


def _begin_read(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN")


def _begin_write(connection: sqlite3.Connection) -> None:
    # A deferred BEGIN would fail, without waiting, when a read turns into a write.
    _while_busy(connection.execute, "BEGIN IMMEDIATE")


def _while_busy(execute: Callable[[str], object], sql: str) -> None:
    deadline = time.monotonic() + _BUSY_MS / 1000
    while True:
        try:
            execute(sql)
            return
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.001)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path,
        timeout=_BUSY_MS / 1000,
        isolation_level=None,
        cached_statements=512,
        check_same_thread=False,
    )
    try:
        if not path.stat().st_size:
            # It lets the file shrink, and can only be chosen while the file is empty.
            _while_busy(connection.execute, "PRAGMA auto_vacuum=INCREMENTAL")
        for pragma in _PRAGMAS:
            # Two processes that turn a new file to WAL at once get no help from the busy timeout.
            _while_busy(connection.execute, f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _shrink(pages: int, connection: sqlite3.Connection) -> None:
    # As a script, because the pragma pauses after each page and `execute` would leave it there.
    _while_busy(connection.executescript, f"PRAGMA incremental_vacuum({pages})")


def _truncate_wal(connection: sqlite3.Connection) -> bool:
    # Writers wait while this waits for readers, so it gives up early.
    connection.execute(f"PRAGMA busy_timeout={_SCRUB_BUSY_MS}")
    try:
        blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not blocked
    finally:
        connection.execute(f"PRAGMA busy_timeout={_WRITER_BUSY_MS}")
