"""Users' functions, async or plain, behind one way of calling."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from bridge.agents.pools import AGENTS_POOL, Pool, current_pool, settle
from bridge.values.errors import AgentError, ConfigError
from bridge.values.failures import describe

AsyncFunction = Callable[..., Awaitable[Any]]


def as_async(function: object, name: str) -> AsyncFunction:
    if not callable(function):
        raise ConfigError(f"{name} is not a function")
    if inspect.iscoroutinefunction(function):
        return function

    async def call(*arguments: Any) -> Any:
        if inspect.isasyncgenfunction(function):
            return function(*arguments)
        result = await in_thread(function, *arguments)
        return await result if inspect.isawaitable(result) else result

    return call


def from_any_thread(function: Callable[[str], None]) -> Callable[[str], None]:
    """Have `function` run on this event loop, whichever thread calls it."""
    loop, home = asyncio.get_running_loop(), threading.get_ident()

    async def on_loop(text: str) -> None:
        function(text)

    def call(text: str) -> None:
        if threading.get_ident() == home:
            function(text)
        else:
            asyncio.run_coroutine_threadsafe(on_loop(text), loop).result()

    return call


def wait_from_thread(
    loop: asyncio.AbstractEventLoop,
    work: Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]],
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> Any:
    """Run `work` on the loop and wait for it. It is given a way to call `function` back here, for
    a plain function may use what only its caller's thread can, such as a SQLite connection."""
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is loop:
            raise AgentError(
                "an async function awaits once(); once_sync() is for a plain one, as is say_sync()"
            )
    calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    async def here() -> Any:
        outcome: Future[Any] = Future()
        calls.put(partial(settle, outcome, _in_context(function, arguments)))
        result = await asyncio.wrap_future(outcome)
        return await result if inspect.isawaitable(result) else result

    async def on_loop() -> Any:
        try:
            return await work(here)
        except (SystemExit, KeyboardInterrupt) as error:
            # Raised out of a task, it would stop the event loop.
            raise RuntimeError(f"the function raised {type(error).__name__}") from error

    done = asyncio.run_coroutine_threadsafe(on_loop(), loop)
    done.add_done_callback(lambda _: calls.put(None))
    while call := calls.get():
        call()
    return done.result()


def in_thread(function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
    """Call on one of the running agent's threads."""
    return asyncio.wrap_future(current_pool().submit(_in_context(function, arguments)))


def contained(function: AsyncFunction, pool: Pool) -> AsyncFunction:
    """For a hook, whose callers are the gateway's own tasks and expect only an Exception."""

    async def call(*arguments: Any) -> Any:
        token = AGENTS_POOL.set(pool)
        try:
            return await function(*arguments)
        except (Exception, GeneratorExit):
            raise
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            raise AgentError(f"a hook raised {describe(error)}") from error
        finally:
            AGENTS_POOL.reset(token)

    return call


def _in_context(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[[], Any]:
    return partial(contextvars.copy_context().run, function, *arguments)
