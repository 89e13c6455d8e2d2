"""Batching with no timer: whatever waits when the last call ends goes into the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from bridge.values.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs `work` on one batch at a time, in the order submitted.

    `work` gives a result for each item; one that is an exception is raised to its caller alone,
    and one that is a task stands for what that task comes to.
    If `work` itself raises it must have changed nothing, for the batch is halved until the bad
    item stands alone. An outage fails the whole batch.
    """

    def __init__(
        self,
        work: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        most: int = 256,
    ) -> None:
        self._work, self._most = work, most
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """The item is worked on even if its future is cancelled."""
        loop = self._draining.get_loop() if self._draining else asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((item, future))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return future

    async def idle(self) -> None:
        if self._draining:
            await asyncio.shield(self._draining)

    async def _drain(self) -> None:
        waiting = self._waiting
        try:
            while waiting:
                await self._run([waiting.popleft() for _ in range(min(len(waiting), self._most))])
        finally:
            self._draining = None

    async def _run(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._work([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, UnavailableError):
                await self._run(batch[: len(batch) // 2])
                await self._run(batch[len(batch) // 2 :])
                return
            results = [error] * len(batch)
        for (_, future), result in zip(batch, results, strict=True):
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
