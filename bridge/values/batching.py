"""Batching: whatever waits when the last call ends goes into the next."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from bridge.values.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGE, _HALF_LIFE_S = 8, 0.1
_WAIT_S_AN_ITEM, _LONGEST_WAIT_S = 0.0004, 0.015


class Batcher(Generic[Item, Result]):
    """Runs `work` on one batch at a time, in the order submitted.

    `work` gives a result for each item; one that is an exception is raised to its caller alone,
    and one that is a task stands for what that task comes to.
    If `work` itself raises it must have changed nothing, for the batch is halved until the bad
    item stands alone. An outage fails the whole batch.

    In a rush, large batches alternate with a trickle, and each drop would pay for a call of its
    own. So one that `gathers` waits briefly for as many as lately came at once. Out of a rush it
    delays nothing.
    """

    def __init__(
        self,
        work: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        most: int = 256,
        *,
        gathers: bool = False,
    ) -> None:
        self._work, self._most, self._gathers = work, most, gathers
        self._items: list[Item] = []
        self._futures: list[asyncio.Future[Result]] = []
        self._new_future: Callable[[], asyncio.Future[Result]]
        self._draining: asyncio.Task[None] | None = None
        self._expected, self._recent, self._recent_at = 0, 0.0, 0.0
        self._gathered: asyncio.Future[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """The item is worked on even if its future is cancelled."""
        if self._draining is None:
            loop = asyncio.get_running_loop()
            self._draining, self._new_future = loop.create_task(self._drain()), loop.create_future
        self._items.append(item)
        self._futures.append(future := self._new_future())
        if self._gathered and len(self._items) == self._expected:
            self._gathered.set_result(None)
        return future

    async def idle(self) -> None:
        if self._draining:
            await asyncio.shield(self._draining)

    async def _drain(self) -> None:
        items, futures, most = self._items, self._futures, self._most
        try:
            while items:
                if self._gathers:
                    await self._gather()
                batch = items[:most], futures[:most]
                del items[:most], futures[:most]
                await self._run(*batch)
        finally:
            self._draining = None

    async def _gather(self) -> None:
        recent = self._recent * 0.5 ** ((time.monotonic() - self._recent_at) / _HALF_LIFE_S)
        self._expected = min(int(recent), self._most)
        if self._expected >= _LARGE and len(self._items) < self._expected:
            self._gathered = asyncio.Future()
            wait_s = min(self._expected * _WAIT_S_AN_ITEM, _LONGEST_WAIT_S)
            await asyncio.wait([self._gathered], timeout=wait_s)
            self._gathered = None
        self._recent, self._recent_at = max(recent, len(self._items)), time.monotonic()

    async def _run(self, items: list[Item], futures: list[asyncio.Future[Result]]) -> None:
        try:
            results = await self._work(items)
        except Exception as error:
            if (half := len(items) // 2) and not isinstance(error, UnavailableError):
                await self._run(items[:half], futures[:half])
                await self._run(items[half:], futures[half:])
                return
            results = [error] * len(items)
        for future, result in zip(futures, results, strict=True):
            if isinstance(result, asyncio.Task):
                result.add_done_callback(partial(_follow, future))
            elif future.done():
                continue
            elif isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


def _follow(future: asyncio.Future[Result], task: asyncio.Task[Result]) -> None:
    if task.cancelled():
        future.cancel()
    elif (error := task.exception()) and not future.done():
        future.set_exception(error)
    elif not future.done():
        future.set_result(task.result())
