"""What users' factories give: a value, an awaitable or a context manager."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from typing import Any, Generic, TypeVar

from bridge.agents.base import AgentContext
from bridge.agents.functions import AsyncFunction, as_async
from bridge.agents.turn import Turn

T = TypeVar("T")


def loaded(context: AgentContext, target: object) -> Any:
    """A route file names an object; Python code may pass the object itself."""
    return context.load(target) if isinstance(target, str) else target


def turn_hook(context: AgentContext, target: object) -> AsyncFunction | None:
    return None if target is None else as_async(loaded(context, target), str(target))


@asynccontextmanager
async def entered(made: Any) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        if inspect.isawaitable(made):
            made = await made
        if isinstance(made, AbstractAsyncContextManager):
            made = await stack.enter_async_context(made)
        elif isinstance(made, AbstractContextManager):
            made = stack.enter_context(made)
        yield made


@asynccontextmanager
async def made_for(turn: Turn, hook: AsyncFunction | None, default: object) -> AsyncIterator[Any]:
    async with entered(await hook(turn) if hook else default) as made:
        yield made


class Kept(Generic[T]):
    """Opened on first use and kept until `close`. If opening fails, the next use tries again.

    A task of its own holds it: the turn that first needs it may be cancelled, and many context
    managers must be left by the task that entered them.
    """

    def __init__(self, open_: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open = open_
        self._keeping: tuple[asyncio.Task[None], asyncio.Future[T]] | None = None
        self._closing = asyncio.Event()

    async def get(self) -> T:
        if self._keeping is None or self._keeping[0].done():
            ready: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._keeping = asyncio.create_task(self._keep(ready)), ready
        keeper, ready = self._keeping
        if not ready.done():
            either: list[asyncio.Future[Any]] = [keeper, ready]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if keeper.done():
            keeper.result()
        return ready.result()

    async def close(self) -> None:
        if self._keeping and not self._keeping[0].done():
            keeper, ready = self._keeping
            self._closing.set()
            if ready.done():
                await keeper
            else:
                keeper.cancel()
                await asyncio.wait([keeper])

    async def _keep(self, ready: asyncio.Future[T]) -> None:
        async with self._open() as value:
            ready.set_result(value)
            await self._closing.wait()
