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

from bridge.values.errors import AgentError, ConfigError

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
            raise AgentError("an async function awaits once(); once_sync() is for a plain one")
    calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    async def here() -> Any:
        outcome: Future[Any] = Future()
        calls.put(partial(contextvars.copy_context().run, _settle, outcome, function, arguments))
        result = await asyncio.wrap_future(outcome)
        return await result if inspect.isawaitable(result) else result

    async def on_loop() -> Any:
        try:
            return await work(here)
        except SystemExit as error:
            # Raised out of a task, it would end the event loop.
            raise RuntimeError("the function raised SystemExit") from error

    done = asyncio.run_coroutine_threadsafe(on_loop(), loop)
    done.add_done_callback(lambda _: calls.put(None))
    while call := calls.get():
        call()
    return done.result()


def in_thread(function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
    """Call on a daemon thread of its own.

    A thread cannot be stopped. In a pool, a few that hang would starve every other conversation,
    and one would keep the process from exiting.
    """
    outcome: Future[Any] = Future()
    run = partial(contextvars.copy_context().run, _settle, outcome, function, arguments)
    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)


def _settle(outcome: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(function(*arguments))
        except StopIteration as error:
            # An asyncio future refuses to carry this one, and its waiter would hang.
            outcome.set_exception(RuntimeError().with_traceback(error.__traceback__))
        except BaseException as error:
            outcome.set_exception(error)
