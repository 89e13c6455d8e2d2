"""The store: operations in, batched transactions out.

Whatever is waiting when the writer comes free goes into the next transaction. So one fsync serves
many turns, and an idle gateway adds no delay.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import select

from bridge.store.engine import Engine
from bridge.store.migrations import migrate
from bridge.store.passing import PassingWriter
from bridge.store.tables.base import installation
from bridge.store.transaction import Tx, digest
from bridge.values.batching import Batcher
from bridge.values.errors import ConfigError, StoreUnavailableError

Item = TypeVar("Item")
R = TypeVar("R")
P = ParamSpec("P")
Operation = Callable[[Tx, list[Item]], Sequence[R | Exception]]
"""Takes a batch and gives a result for each item, in a constant number of statements. A result
that is an exception is raised to that item's caller, and the transaction still commits."""
Witness = Callable[[Tx], Callable[[], None] | None]
"""Runs last in a transaction in which something happened. What it returns is called once that has
committed."""
_Call = tuple[Operation[Any, Any], Any]
_RETRY_S = 0.5
_SALT = select(installation.c.salt)


class Store:
    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self.engine, self.clock = engine, clock
        self.witness: Witness | None = None
        self._writers: dict[object, Batcher[_Call, Any] | PassingWriter] = {}
        self._readers: dict[object, Batcher[_Call, Any]] = defaultdict(
            lambda: Batcher(lambda calls: engine.read(partial(_run_calls, calls)))
        )
        self._scrubber: Batcher[None, None] = Batcher(self._scrub)

    def write(self, operation: Operation[Item, R], item: Item) -> asyncio.Future[R]:
        """Commit one item, together with all the others that are waiting."""
        # SQLite has one writer, so all operations share a commit. On PostgreSQL each has its own
        # transaction, which lets it take its locks in order.
        key = None if self.engine.single_writer else operation
        return (self._writers.get(key) or self._new_writer(key)).submit((operation, item))

    async def write_through_outage(
        self, operation: Operation[Item, R], item: Item, for_s: float
    ) -> R:
        """Repeat a guarded write, so that an outage throws away no work that is already done."""
        until = time.monotonic() + for_s
        while True:
            try:
                return await self.write(operation, item)
            except StoreUnavailableError:
                if time.monotonic() >= until:
                    raise
                await asyncio.sleep(_RETRY_S)

    def read(self, operation: Operation[Item, R], item: Item) -> asyncio.Future[R]:
        return self._readers[operation].submit((operation, item))

    def transact(
        self, body: Callable[Concatenate[Tx, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[R]:
        """Commit `body` in a transaction of its own, for work that is too rare to batch."""
        return self._commit(lambda tx: body(tx, *args, **kwargs))

    def query(
        self, body: Callable[Concatenate[Tx, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[R]:
        """Run `body` on a snapshot of its own."""
        return self.engine.read(lambda tx: body(tx, *args, **kwargs))

    def scrub(self) -> asyncio.Future[None]:
        """Finish an erasure: once this returns, SQLite's files hold no copy of what was erased."""
        return self._scrubber.submit(None)

    def digest(self, *names: str) -> str:
        return digest(self.engine.salt, *names)

    async def load_salt(self) -> None:
        [self.engine.salt] = await self.query(lambda tx: tx.scalars(_SALT))

    async def close(self) -> None:
        for batcher in (*self._writers.values(), *self._readers.values()):
            await batcher.idle()
        await self._scrubber.idle()
        await self.engine.close()

    def _new_writer(self, operation: object) -> Batcher[_Call, Any] | PassingWriter:
        if locks := getattr(operation, "locks", None):
            self._writers[operation] = PassingWriter(locks, _run_calls, self._commit)
        else:
            self._writers[operation] = Batcher(
                lambda calls: self._commit(partial(_run_calls, calls)), gathers=True
            )
        return self._writers[operation]

    async def _commit(self, body: Callable[[Tx], R]) -> R:
        def witnessed(tx: Tx) -> tuple[R, Callable[[], None] | None]:
            return body(tx), self.witness(tx) if tx.happened and self.witness else None

        result, afterwards = await self.engine.write(witnessed)
        if afterwards:
            afterwards()
        return result

    async def _scrub(self, callers: list[None]) -> list[None]:
        await self.engine.scrub()
        return callers


def _run_calls(calls: list[_Call], tx: Tx) -> list[Any]:
    batches = defaultdict(list)
    for operation, item in calls:
        batches[operation].append(item)
    results = {operation: iter(operation(tx, items)) for operation, items in batches.items()}
    return [next(results[operation]) for operation, _ in calls]


@asynccontextmanager
async def open_store(url: str, *, clock: Callable[[], float] = time.time) -> AsyncIterator[Store]:
    """Connect, and bring the schema up to date."""
    store = Store(await open_engine(url, clock), clock)
    try:
        await migrate(store.engine)
        await store.load_salt()
        yield store
    finally:
        await store.close()


async def open_engine(url: str, clock: Callable[[], float]) -> Engine:
    scheme, _, rest = url.strip().partition("://")
    match scheme.lower().partition("+")[0]:
        case "sqlite" if rest.startswith("/") and rest not in ("/", "/:memory:"):
            if "?" in rest:
                raise ConfigError("a SQLite URL takes no options: leave out the ? and what follows")
            from bridge.store.sqlite import SqliteEngine

            return await SqliteEngine(Path(rest[1:]).absolute(), clock).open()
        case "postgres" | "postgresql":
            from bridge.store.postgres import PostgresEngine

            return await PostgresEngine(f"postgresql://{rest}", clock).open()
    raise ConfigError("a database URL is sqlite:///path/to/file.db or postgresql://…")
