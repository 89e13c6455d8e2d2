"""Batches that pass over the items whose locks another transaction has.

On PostgreSQL a batch that waits for one lock keeps those that it has, and others then wait for
those. Under load every batch meets every other, so all processes write one at a time, and one
that is frozen stops them all.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, TypeVar

from bridge.store.transaction import Tx
from bridge.values.batching import Batcher

F = TypeVar("F", bound=Callable[..., Any])
Locks = Callable[[Tx, list[Any]], Sequence[Collection[str]]]
"""Gives the digests that each item of a batch will lock."""
_Body = Callable[[Tx], list[Any]]

# Then it queues for its locks, or writers that take turns with one would keep it out for ever.
_PAUSES_S = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
_PASSED = object()


def passes_over(locks: Locks) -> Callable[[F], F]:
    """Mark an operation whose items may be written in any order. It still takes its own locks."""

    def mark(operation: F) -> F:
        operation.locks = locks  # type: ignore[attr-defined]
        return operation

    return mark


class PassingWriter:
    """For one operation. A call is that operation with an item."""

    def __init__(
        self,
        locks: Locks,
        run: Callable[[list[Any], Tx], list[Any]],
        commit: Callable[[_Body], Awaitable[list[Any]]],
    ) -> None:
        self._locks, self._run, self._commit = locks, run, commit
        self._trying: Batcher[tuple[Any, int], Any] = Batcher(self._try, gathers=True)
        self._queueing: Batcher[Any, Any] = Batcher(
            lambda calls: commit(partial(self._wait, calls))
        )
        self._passed: set[asyncio.Task[Any]] = set()

    def submit(self, call: Any) -> asyncio.Future[Any]:
        return self._trying.submit((call, 0))

    async def idle(self) -> None:
        await self._trying.idle()
        while self._passed:
            await asyncio.wait(self._passed)

    async def _try(self, tries: list[tuple[Any, int]]) -> list[Any]:
        results = await self._commit(partial(self._run_free, [call for call, _ in tries]))
        for place, result in enumerate(results):
            if result is _PASSED:
                results[place] = task = asyncio.create_task(self._again(*tries[place]))
                self._passed.add(task)
                task.add_done_callback(self._passed.discard)
        return results

    async def _again(self, call: Any, passes: int) -> Any:
        if passes == len(_PAUSES_S):
            return await self._queueing.submit(call)
        await asyncio.sleep(_PAUSES_S[passes])
        return await self._trying.submit((call, passes + 1))

    def _run_free(self, calls: list[Any], tx: Tx) -> list[Any]:
        locks = self._locks(tx, [item for _, item in calls])
        if not (taken := tx.try_lock(chain.from_iterable(locks))):
            return self._run(calls, tx)
        free = [taken.isdisjoint(digests) for digests in locks]
        results = iter(self._run(list(compress(calls, free)), tx))
        return [next(results) if is_free else _PASSED for is_free in free]

    def _wait(self, calls: list[Any], tx: Tx) -> list[Any]:
        tx.lock(chain.from_iterable(self._locks(tx, [item for _, item in calls])))
        return self._run(calls, tx)
