"""PostgreSQL, through asyncpg.

A prepared statement keeps its plan while the tables grow. So a condition on rows that are found by
key is wrapped in `sql.checked`, and a test reads the plans of a turn.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import asyncpg
from sqlalchemy import (
    ARRAY,
    BindParameter,
    ClauseElement,
    Insert,
    NullPool,
    Table,
    bindparam,
    func,
    select,
)
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import replacement_traverse
from sqlalchemy.util import await_only, greenlet_spawn

from bridge.store.postgres_link import PostgresLink, outages_translated
from bridge.store.sql import Statement, for_dialect
from bridge.store.transaction import Rows, Tx

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

R = TypeVar("R")

_ALL = "all_"
_CONFLICT_TRIES = 5
_MIGRATION_LOCK = (0x7462, 1)


class PostgresTx(Tx):
    dialect = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
    erases_in_place = False

    def __init__(
        self, connection: asyncpg.Connection, clock: Callable[[], float], salt: bytes
    ) -> None:
        super().__init__(clock(), salt)
        self._connection, self._clock = connection, clock
        self._locked: set[int] = set()

    def new_ids(self, count: int) -> Iterator[int]:
        sql = "SELECT nextval('row_ids') FROM generate_series(1, $1)"
        return iter([row[0] for row in self._fetch(sql, [count])] if count else ())

    def lock(self, digests: Iterable[str]) -> None:
        # Advisory locks, because a thread's first message has no row to lock yet.
        if keys := sorted({*map(_key, digests)} - self._locked):
            self._locked.update(keys)
            self._execute("SELECT pg_advisory_xact_lock(k) FROM unnest($1::bigint[]) k", [keys])
            # Or a claim that is made after a long wait would have run out already.
            self.now = self._clock()

    def try_lock(self, digests: Iterable[str]) -> set[str]:
        if not (keys := {digest: _key(digest) for digest in digests}):
            return set()
        sql = "SELECT k FROM unnest($1::bigint[]) k WHERE NOT pg_try_advisory_xact_lock(k)"
        taken = {row[0] for row in self._fetch(sql, [list(keys.values())])}
        self._locked |= {*keys.values()} - taken
        return {digest for digest, key in keys.items() if key in taken}

    def together(self, statement: Statement, rows: Rows) -> None:
        if rows:
            names = tuple(rows[0])
            columns = {_ALL + name: [row[name] for row in rows] for name in names}
            self.run(_set_wise(statement, names), **columns)

    def _fetch(self, sql: str, arguments: list[Any]) -> Iterable[Sequence[Any]]:
        rows: list[Sequence[Any]] = await_only(self._connection.fetch(sql, *arguments))
        return rows

    def _execute(self, sql: str, arguments: list[Any]) -> int:
        status: str = await_only(self._connection.execute(sql, *arguments))
        count = status.rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    def _execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        await_only(self._connection.executemany(sql, rows))

    def _insert(self, table: Table, names: tuple[str, ...], rows: Rows) -> None:
        columns = {name: [row[name] for row in rows] for name in names}
        self.run(_insert_columns(table, names), **columns)


def _key(digest: str) -> int:
    return int(digest[:15], 16)


@lru_cache(maxsize=512)
def _insert_columns(table: Table, names: tuple[str, ...]) -> Insert:
    """One statement for the whole batch, which takes an array for each column."""
    arrays = [bindparam(name, type_=ARRAY(table.c[name].type)) for name in names]
    source = func.unnest(*arrays).table_valued(*names).render_derived()
    return table.insert().from_select(names, select(source), include_defaults=False).inline()


@lru_cache(maxsize=512)
def _set_wise(statement: Statement, names: tuple[str, ...]) -> ClauseElement:
    """The same statement, with an array for each of these parameters."""
    one = for_dialect(statement, PostgresTx.dialect)
    binds = cast(SQLCompiler, one.compile(dialect=PostgresTx.dialect, column_keys=[])).binds
    arrays = [bindparam(_ALL + name, type_=ARRAY(binds[name].type)) for name in names]
    columns: dict[str, Any]
    if isinstance(one, Insert):
        # A single row of VALUES is a select list, where unnest makes many.
        columns = dict(zip(names, map(func.unnest, arrays), strict=True))
    else:
        columns = dict(func.unnest(*arrays).table_valued(*names).render_derived().c.items())

    def column(element: Any, **_: Any) -> Any:
        return columns.get(element.key) if isinstance(element, BindParameter) else None

    return cast(ClauseElement, replacement_traverse(one, {}, column))


class PostgresEngine:
    single_writer = False
    salt = b""

    def __init__(self, dsn: str, clock: Callable[[], float]) -> None:
        self._link, self._clock = PostgresLink(dsn), clock

    async def open(self) -> Self:
        await self._link.open()
        return self

    async def write(self, body: Callable[[Tx], R]) -> R:
        with outages_translated():
            for _ in range(_CONFLICT_TRIES - 1):
                try:
                    return await self._transact(body, isolation="read_committed")
                except (asyncpg.DeadlockDetectedError, asyncpg.UniqueViolationError):
                    # The other writer has won; the next run sees what it wrote.
                    continue
            return await self._transact(body, isolation="read_committed")

    async def read(self, body: Callable[[Tx], R]) -> R:
        with outages_translated():
            return await self._transact(body, isolation="repeatable_read", readonly=True)

    async def scrub(self) -> None:
        """Dead rows are PostgreSQL's to vacuum."""

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator["AsyncConnection"]:
        from sqlalchemy.ext.asyncio import create_async_engine

        engine = create_async_engine(
            "postgresql+asyncpg://", async_creator=self._link.connect, poolclass=NullPool
        )
        try:
            async with engine.begin() as connection:
                await connection.execute(select(func.pg_advisory_xact_lock(*_MIGRATION_LOCK)))
                yield connection
        finally:
            await engine.dispose()

    async def try_deployment_lock(self, *, shared: bool) -> bool:
        return await self._link.try_deployment_lock(shared=shared)

    async def close(self) -> None:
        await self._link.close()

    async def _transact(self, body: Callable[[Tx], R], **mode: Any) -> R:
        async with self._link.transaction(**mode) as connection:
            return await greenlet_spawn(body, PostgresTx(connection, self._clock, self.salt))
