"""A process's connections to PostgreSQL, which are replaced together if they go silent.

A statement may rightly take long, so its silence proves nothing. One connection, the sentry, holds
the deployment lock and runs only what is answered at once. Its silence stands for all of them.
"""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from weakref import WeakSet

import asyncpg

from bridge.store.postgres_url import for_asyncpg
from bridge.values.errors import ConfigError, StoreUnavailableError

_POOL_SIZE = 6
_CONNECT_S = 5
_PING_EVERY_S = 2
_SILENT_S = 5
# Sooner than a firewall or a NAT forgets an idle connection, which it does without a word.
_IDLE_S = 60
_DEPLOYMENT_LOCK = (0x7462, 2)
# Set once connected, since a pooler refuses them as part of the login.
_SETTINGS = {
    # A host that vanishes must not keep the deployment lock for the system's two hours.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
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
_SET_UP = "".join(f"SET {name} = '{value}';" for name, value in _SETTINGS.items())
# Every connection holds the lock `mark`, shared, so having it alone proves that all have ended.
_END_MARKED = """
    SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
        AND (classid::bigint << 32 | objid::bigint) = {mark};
    SELECT pg_advisory_xact_lock({mark})
"""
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


class PostgresLink:
    def __init__(self, url: str) -> None:
        self._dsn = for_asyncpg(url)
        self._connections: WeakSet[asyncpg.Connection] = WeakSet()
        # Above every thread's key.
        self._mark = 2**62 + secrets.randbits(62)
        self._lock: str | None = None
        """The statement that took the deployment lock."""
        self._locked_on: asyncpg.Connection | None = None
        self._asking = asyncio.Lock()
        self._mending: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            with outages_translated(), _url_faults_named():
                await self._require_sessions()
                self._sentry = await self._set_up(await self.connect())
                self._pool = await asyncpg.create_pool(
                    min_size=0,
                    max_size=_POOL_SIZE,
                    max_inactive_connection_lifetime=_IDLE_S,
                    connect=lambda *_, **__: self.connect(
                        command_timeout=60, statement_cache_size=512
                    ),
                    init=self._admit,
                    reset=_nothing_to_reset,
                )
        except BaseException:
            self._cut()
            raise
        self._watching = asyncio.create_task(self._watch())

    @asynccontextmanager
    async def transaction(self, **mode: Any) -> AsyncIterator[asyncpg.Connection]:
        await self._require_lock()
        async with self._pool.acquire() as connection:
            transaction = connection.transaction(**mode)
            await transaction.start()
            try:
                yield connection
            except BaseException:
                # On a connection that has been cut this fails too, and must not hide the cause,
                # which may be a cancellation. The pool takes back no open transaction.
                with suppress(*_OUTAGES):
                    await transaction.rollback()
                raise
            await transaction.commit()

    async def connect(self, **options: Any) -> asyncpg.Connection:
        """A connection with the server's own settings."""
        connection = await asyncpg.connect(
            self._dsn,
            timeout=_CONNECT_S,
            server_settings={"application_name": "threadbridge"},
            **options,
        )
        self._connections.add(connection)
        return connection

    async def try_deployment_lock(self, *, shared: bool) -> bool:
        function = "pg_try_advisory_lock_shared" if shared else "pg_try_advisory_lock"
        with outages_translated():
            if self._sentry.is_closed():
                await self._mend()
            return await self._try_lock(f"SELECT 1 WHERE {function}{_DEPLOYMENT_LOCK}")

    async def close(self) -> None:
        tasks = [task for task in (self._watching, self._mending) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENT_S):
                await self._pool.close()
        self._cut()

    async def _require_sessions(self) -> None:
        """Refuse a pooler that lends a server's session for less than a whole connection."""
        clients = [await self.connect(statement_cache_size=0)]

        async def session(client: asyncpg.Connection) -> int:
            return int(await client.fetchval("SELECT pg_backend_pid()", timeout=_CONNECT_S))

        # A pooler makes up the process id that it gives at login.
        if await session(clients[0]) != clients[0].get_server_pid():
            clients.append(await self.connect(statement_cache_size=0))
            for client in clients:
                # Some poolers give a client a session of its own once it has set something.
                await _promptly(client, "SET application_name = 'threadbridge'")
            # In this order, sessions that are lent last in, first out or in rotation both show.
            seen = {(n, await session(clients[n])) for n in (0, 0, 1, 1, 0, 1)}
            if not len(seen) == len({pid for _, pid in seen}) == len(clients):
                raise ConfigError(
                    "the database URL leads to a pooler in transaction or statement mode, which "
                    "cannot keep Threadbridge's locks: connect to PostgreSQL directly, or give "
                    "PgBouncer pool_mode = session"
                )
        for client in clients:
            await client.close(timeout=_CONNECT_S)

    async def _require_lock(self) -> None:
        if self._sentry.is_closed() or (self._lock and self._locked_on is not self._sentry):
            await self._mend()
            if self._lock and self._locked_on is not self._sentry:
                raise StoreUnavailableError(
                    "another process took this database while the connection was lost; "
                    "this one takes over when the other ends"
                )

    async def _admit(self, connection: asyncpg.Connection) -> None:
        # Its caller may have been waiting for the pool since before the lock was lost.
        await self._require_lock()
        await self._set_up(connection)

    async def _set_up(self, connection: asyncpg.Connection) -> asyncpg.Connection:
        await _promptly(connection, f"{_SET_UP} SELECT pg_advisory_lock_shared({self._mark})")
        return connection

    async def _try_lock(self, statement: str) -> bool:
        async with self._asking:
            sentry = self._sentry
            if taken := await _promptly(sentry, statement) == "SELECT 1":
                self._lock, self._locked_on = statement, sentry
        return taken

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_PING_EVERY_S)
            with suppress(asyncpg.PostgresError, *_OUTAGES):
                async with self._asking:
                    status = await _promptly(self._sentry, "SELECT WHERE pg_is_in_recovery()")
                    # A gateway that reconnected too early may have reached the old primary.
                    if self._lock and status == "SELECT 1":
                        self._sentry.terminate()
            with suppress(StoreUnavailableError, asyncpg.PostgresError, *_OUTAGES):
                await self._require_lock()

    async def _mend(self) -> None:
        """All who wait share one attempt, so that an outage costs them one timeout."""
        if self._mending is None or self._mending.done():
            self._mending = asyncio.create_task(self._join_again())
            # Its callers may all have been cancelled.
            self._mending.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._mending)

    async def _join_again(self) -> None:
        """The deployment lock ends with its connection, as when PostgreSQL restarts."""
        if self._sentry.is_closed():
            self._cut()
            sentry = await self.connect()
            try:
                # If only the way to the server was lost, the old sessions still hold their locks.
                with suppress(asyncpg.InsufficientPrivilegeError):
                    await _promptly(sentry, _END_MARKED.format(mark=self._mark))
                self._sentry = await self._set_up(sentry)
            except BaseException:
                sentry.terminate()
                raise
        if self._lock:
            await self._try_lock(self._lock)

    def _cut(self) -> None:
        for connection in list(self._connections):
            connection.terminate()
        self._connections.clear()


async def _promptly(connection: asyncpg.Connection, sql: str) -> str:
    """Run what takes a server no time, or else end the connection. Gives the last status."""
    answer: asyncio.Task[str] = asyncio.create_task(connection.execute(sql))
    # Its caller may be cancelled.
    answer.add_done_callback(lambda task: task.cancelled() or task.exception())
    # In steps, so that the time for which our own loop was blocked is not held against the server.
    for _ in range(_SILENT_S * 4):
        if (await asyncio.wait([answer], timeout=1 / 4))[0]:
            return answer.result()
    connection.terminate()
    raise TimeoutError(f"no answer in {_SILENT_S} s, from the server or for a place in its pooler")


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
    except asyncpg.ProtocolViolationError as error:
        if "startup parameter" not in str(error):
            raise
        raise ConfigError(
            f"the pooler refused the database URL ({error}): leave that option out, and set it "
            "with ALTER ROLE … SET"
        ) from None
    except ValueError:
        # Its message quotes what it took for a port, which may be part of a password.
        raise ConfigError(
            "the database URL has a port or a TLS version that is not valid, "
            "or an @ in its password that must be written %40"
        ) from None


@contextmanager
def outages_translated() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        raise StoreUnavailableError(
            f"PostgreSQL failed: {str(error) or type(error).__name__}"
        ) from error
