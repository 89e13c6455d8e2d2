"""The threads on which plain functions run: a pool for each agent, apart from the gateway's.

The loop's default executor picks the pool by who calls it, so the gateway's own calls and look-ups
never wait behind an agent's.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any

import structlog

log = structlog.get_logger()

_IDLE_S = 10


class Pool(Executor):
    """Up to `most` daemon threads, after which calls wait.

    A thread cannot be stopped. The standard pool would keep the process from exiting while one
    hangs, and would keep every cancelled call that had waited behind it.
    """

    def __init__(self, agent: str, most: int) -> None:
        self._agent, self._most = agent, most
        self._waiting: OrderedDict[Future[Any], Callable[[], Any]] = OrderedDict()
        self._changed = threading.Condition()
        self._threads = self._idle = 0

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        outcome.add_done_callback(self._withdraw)
        with self._changed:
            if len(self._waiting) < self._idle:
                self._changed.notify()
            elif self._threads < self._most:
                threading.Thread(target=self._run_calls, name=self._agent, daemon=True).start()
                self._threads += 1
            elif len(self._waiting) == self._idle:
                log.warning("agent.out_of_threads", agent=self._agent, threads=self._most)
            self._waiting[outcome] = partial(function, *arguments, **named)
        return outcome

    def _withdraw(self, outcome: Future[Any]) -> None:
        if outcome.cancelled():
            with self._changed:
                self._waiting.pop(outcome, None)

    def _run_calls(self) -> None:
        while call := self._next():
            settle(*call)
            # An idle thread must not keep what was said.
            del call

    def _next(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._waiting, _IDLE_S)
            self._idle -= 1
            if self._waiting:
                return self._waiting.popitem(last=False)
            self._threads -= 1
            return None


AGENTS_POOL: ContextVar[Pool | None] = ContextVar("pool", default=None)
"""Set while an agent's code runs, and so in every task that it starts."""


def current_pool() -> Pool:
    return AGENTS_POOL.get() or Pool("unnamed", 1)


class ByCaller(ThreadPoolExecutor):
    """An event loop's default executor, whose own threads serve the gateway alone. Frameworks,
    and `asyncio.to_thread` in an agent, get that agent's pool."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        submit = pool.submit if (pool := AGENTS_POOL.get()) else super().submit
        return submit(function, *arguments, **named)


def settle(outcome: Future[Any], call: Callable[[], Any]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except StopIteration as error:
            # An asyncio future refuses to carry this one, and its waiter would hang.
            outcome.set_exception(RuntimeError().with_traceback(error.__traceback__))
        except BaseException as error:
            outcome.set_exception(error)
