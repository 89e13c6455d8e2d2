"""The connection to Redis, on which a call fails promptly if the server is down or hung."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import SSLConnection, parse_url
from redis.exceptions import ReadOnlyError, RedisError

from bridge.values.errors import ConfigError, LanesUnavailableError

FAILURES = (RedisError, OSError)
TIMEOUT_S = 0.75
GRACE_S = 0.25
PROBE_WAIT_S = 0.02
_FROM_A_CLUSTER = re.compile(r"^(CROSSSLOT|MOVED|CLUSTERDOWN)\b|in cluster mode")


class ClusterModeError(LanesUnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "Redis is in cluster mode, which Threadbridge cannot use. Give BRIDGE_REDIS_URL a "
            "server with `cluster-enabled no`; a small one will do, as it holds no content."
        )


class RedisLink:
    def __init__(self, url: str) -> None:
        self.url = url
        try:
            self._options = _connection_options(url)
            self.pool = self.new_pool()
            self.pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            raise ConfigError(
                "The Redis URL is not valid. Write redis://[user:password@]host[:port][/db], or "
                "rediss:// for TLS, and percent-encode any punctuation in the password."
            ) from None
        self.db: int = self._options.get("db", 0)
        self._redis: Redis = Redis(connection_pool=self.pool)
        self._probe: asyncio.Task[None] | None = None

    def new_pool(self, socket_timeout_s: float | None = None) -> ConnectionPool:
        options: dict[str, Any] = {**self._options, "socket_timeout": socket_timeout_s}
        return ConnectionPool(**options)

    @asynccontextmanager
    async def call(self, blocks_s: float = 0) -> AsyncIterator[Redis]:
        """Lend the client for one exchange, which is never tried twice: it may have been run."""
        if self._probe:
            await asyncio.wait([self._probe], timeout=PROBE_WAIT_S)
            if self._probe:
                raise LanesUnavailableError("Redis is not answering.")
        try:
            async with _deadline(blocks_s + TIMEOUT_S):
                yield self._redis
        except FAILURES as error:
            if isinstance(error, TimeoutError):
                # Until Redis answers again, callers are spared a timeout each.
                self._probe = self._probe or asyncio.create_task(self._await_answer())
            elif isinstance(error, ReadOnlyError):
                # After a failover these connections lead to what is now a replica.
                await close_pool(self.pool, in_use=False)
            elif _FROM_A_CLUSTER.search(str(error)):
                raise ClusterModeError from None
            # The error's own text may name the server.
            raise LanesUnavailableError(f"Redis is unavailable ({type(error).__name__}).") from None

    async def check(self) -> None:
        """Raises LanesUnavailableError unless Redis answers, and takes several keys in a call."""
        # Hosted clusters do not all say what they are, but all refuse keys of different slots.
        async with self.call(blocks_s=3) as redis:
            await redis.exists("threadbridge:a", "threadbridge:b")

    async def aclose(self) -> None:
        await stop(self._probe)
        await close_pool(self.pool)

    async def _await_answer(self) -> None:
        while self._probe:
            # After a failover the idle connections are silent too, and each would cost a timeout.
            await close_pool(self.pool, in_use=False)
            # Connecting afresh can take a distant server longer than any call should.
            with suppress(TimeoutError):
                async with asyncio.timeout(4 * TIMEOUT_S):
                    # A refusal will do, since callers then fail promptly by themselves.
                    with suppress(*FAILURES):
                        await self._redis.ping()
                self._probe = None


async def stop(*tasks: asyncio.Task[Any] | None) -> None:
    """Cancel until it takes: redis-py can swallow a cancellation, or wait again on its way out."""
    started = [task for task in tasks if task]
    while running := [task for task in started if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)
    await asyncio.gather(*started, return_exceptions=True)


async def close_pool(pool: ConnectionPool, *, in_use: bool = True) -> None:
    with suppress(*FAILURES):
        async with asyncio.timeout(TIMEOUT_S):
            await pool.disconnect(inuse_connections=in_use)


@asynccontextmanager
async def _deadline(seconds: float) -> AsyncIterator[None]:
    """A timeout whose last stretch starts only once the event loop has seen the first one end.

    Otherwise a loop that was blocked would throw away an answer that had arrived in time.
    """
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds, lambda: timeout.reschedule(loop.time() + GRACE_S))
        try:
            yield
        finally:
            timer.cancel()


def _connection_options(url: str) -> dict[str, Any]:
    options: dict[str, Any] = {**parse_url(url), "retry_on_timeout": False}
    if options.get("connection_class") is SSLConnection:
        # redis-py 5 would accept a certificate made out to any host.
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    return options
