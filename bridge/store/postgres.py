"""PostgreSQL, through asyncpg."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import asyncpg
from sqlalchemy import ARRAY, Insert, NullPool, Table, bindparam, func, select
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.util import await_only, greenlet_spawn

from bridge.store.postgres_url import for_asyncpg
from bridge.store.transaction import Rows, Tx
from bridge.values.errors import ConfigError, StoreUnavailableError

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

R = TypeVar("R")

_POOL_SIZE = 6
_CONNECT_S = 5
_CONFLICT_TRIES = 5
_MIGRATION_LOCK, _DEPLOYMENT_LOCK = (0x7462, 1), (0x7462, 2)
_SERVER_SETTINGS = {
    "application_name": "threadbridge",
    # A frozen process must not keep its threads locked for as long as it sleeps.
    "idle_in_transaction_session_timeout": "10s",
    # Statements are short; compiling one would take far longer than running it.
    "jit": "off",
    # Likewise planning one afresh for each batch. A plan is kept while its tables grow, so it must
    # go by the indexes even if it was made when they were empty.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
}
# asyncpg passes any option that it does not know to the server, as a setting.
_REFUSED_SETTINGS = (
    asyncpg.CantChangeRuntimeParamError,
    asyncpg.InvalidParameterValueError,
    asyncpg.SyntaxOrAccessError,
)
_OUTAGES = (
    OSError,
    asyncpg.CannotConnectNowError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.OperatorInterventionError,
    asyncpg.PostgresConnectionError,
    asyncpg.PostgresSystemError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
)


class PostgresTx(Tx):
    dialect = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
    erases_in_place = False

    def __init__(self, connection: asyncpg.Connection, now: float, salt: bytes) -> None:
        super().__init__(now, salt)
        self._connection = connection
        self._locked: set[int] = set()

    def new_ids(self, count: int) -> Iterator[int]:
        sql = "SELECT nextval('row_ids') FROM generate_series(1, $1)"
        return iter([row[0] for row in self._fetch(sql, [count])] if count else ())

    def lock(self, digests: Iterable[str]) -> None:
        # Advisory locks, because a thread's first message has no row to lock yet.
        if keys := sorted({int(digest[:15], 16) for digest in digests} - self._locked):
            self._locked.update(keys)
            self._execute("SELECT pg_advisory_xact_lock(k) FROM unnest($1::bigint[]) k", [keys])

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


@lru_cache(maxsize=512)
def _insert_columns(table: Table, names: tuple[str, ...]) -> Insert:
    """One statement for the whole batch, which takes an array for each column."""
    arrays = [bindparam(name, type_=ARRAY(table.c[name].type)) for name in names]
    source = func.unnest(*arrays).table_valued(*names).render_derived()
    return table.insert().from_select(names, select(source), include_defaults=False).inline()


class PostgresEngine:
    single_writer = False
    salt = b""

    def __init__(self, dsn: str, clock: Callable[[], float]) -> None:
        self._dsn, self._clock = for_asyncpg(dsn), clock
        self._connect = partial(asyncpg.connect, self._dsn, timeout=_CONNECT_S)
        self._deployment: asyncpg.Connection | None = None
        self._joined: tuple[asyncpg.Connection, bool] | None = None
        self._joining = asyncio.Lock()

    async def open(self) -> Self:
        with _outages_translated(), _url_faults_named():
            self._pool = await asyncpg.create_pool(
                self._dsn,
                min_size=1,
                max_size=_POOL_SIZE,
                timeout=_CONNECT_S,
                command_timeout=60,
                statement_cache_size=512,
                server_settings=_SERVER_SETTINGS,
                reset=_nothing_to_reset,
            )
        return self

    async def write(self, body: Callable[[Tx], R]) -> R:
        with _outages_translated():
            for _ in range(_CONFLICT_TRIES - 1):
                try:
                    return await self._transact(body, isolation="read_committed")
                except (asyncpg.DeadlockDetectedError, asyncpg.UniqueViolationError):
                    # The other writer has won; the next run sees what it wrote.
                    continue
            return await self._transact(body, isolation="read_committed")

    async def read(self, body: Callable[[Tx], R]) -> R:
        with _outages_translated():
            return await self._transact(body, isolation="repeatable_read", readonly=True)

    async def scrub(self) -> None:
        """Dead rows are PostgreSQL's to vacuum."""

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator["AsyncConnection"]:
        from sqlalchemy.ext.asyncio import create_async_engine

        engine = create_async_engine(
            "postgresql+asyncpg://", async_creator=self._connect, poolclass=NullPool
        )
        try:
            async with engine.begin() as connection:
                await connection.execute(select(func.pg_advisory_xact_lock(*_MIGRATION_LOCK)))
                yield connection
        finally:
            await engine.dispose()

    async def try_deployment_lock(self, *, shared: bool) -> bool:
        function = "pg_try_advisory_lock_shared" if shared else "pg_try_advisory_lock"
        with _outages_translated():
            if self._deployment is None or self._deployment.is_closed():
                self._deployment = await self._connect()
            if not await self._deployment.fetchval(f"SELECT {function}($1, $2)", *_DEPLOYMENT_LOCK):
                return False
        self._joined = self._deployment, shared
        return True

    async def close(self) -> None:
        if self._deployment:
            self._deployment.terminate()
        await self._pool.close()

    async def _transact(self, body: Callable[[Tx], R], **mode: Any) -> R:
        if self._joined and self._joined[0].is_closed():
            await self._join_again()
        async with self._pool.acquire() as connection, connection.transaction(**mode):
            return await greenlet_spawn(body, PostgresTx(connection, self._clock(), self.salt))

    async def _join_again(self) -> None:
        """The deployment lock ends with its connection, as when PostgreSQL restarts."""
        async with self._joining:
            assert self._joined
            holder, shared = self._joined
            if holder.is_closed() and not await self.try_deployment_lock(shared=shared):
                raise StoreUnavailableError(
                    "another process took this database while the connection was lost; "
                    "this one takes over when the other ends"
                )


async def _nothing_to_reset(connection: asyncpg.Connection) -> None:
    """Saves a round trip: no session state outlives a transaction."""


@contextmanager
def _url_faults_named() -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise ConfigError(
            f"PostgreSQL's certificate was refused ({error.verify_message}): the database URL "
            "must name the host as the certificate does, and a private authority as sslrootcert"
        ) from None
    except (asyncpg.ClientConfigurationError, *_REFUSED_SETTINGS) as error:
        raise ConfigError(f"the database URL was refused: {error}") from None
    except ValueError:
        # Its message quotes what it took for a port, which may be part of a password.
        raise ConfigError(
            "the database URL has a port or a TLS version that is not valid, "
            "or an @ in its password that must be written %40"
        ) from None


@contextmanager
def _outages_translated() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        # A rollback on a connection that has been cut fails too, and would hide the cause.
        cause = error.__context__ if isinstance(error.__context__, _OUTAGES) else error
        raise StoreUnavailableError(
            f"PostgreSQL failed: {str(cause) or type(cause).__name__}"
        ) from error
