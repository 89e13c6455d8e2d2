"""A thread that tells a blocked event loop from a dead process.

While the loop is blocked, it keeps the turns' leases and names the line. After a whole turn
deadline it raises an exception in that line, and if even that does not help, ends the process.

Turns keep their leases because one that moved would block the next worker too. Listeners' leases
are left to lapse.
"""

import asyncio
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any

import structlog

from bridge.agents.pools import AGENTS_POOL
from bridge.config.logs import is_users
from bridge.config.settings import Settings
from bridge.runtime.metrics import Blocked, Metrics
from bridge.store import Store
from bridge.values.failures import BlockedTooLong, describe, source_lines
from bridge.values.log_context import current_record

log = structlog.get_logger()

GRACE_S = 30.0
"""From the first interruption to the end of the process."""
_LOOK_S = 0.25
_LOOKS_TO_REPORT = 4
_REMEMBERED_LOOKS = 20_000
_STANDARD_ERROR = 2


@dataclass(slots=True)
class _Block:
    """One task's stretch without an await. Many short ones in a row are a busy loop, and pass."""

    task: asyncio.Task[Any] | None
    record: int | None
    in_agent: bool
    place: str = ""
    seconds: float = 0
    looks: int = 0


class Watchdog:
    def __init__(
        self, settings: Settings, store: Store, metrics: Metrics, keep_leases: Callable[[], object]
    ) -> None:
        self._store, self._metrics = store, metrics
        self._keep_leases, self._limit_s = keep_leases, settings.turn_timeout_seconds
        self._look_s = min(_LOOK_S, settings.lease_seconds / 10)
        self._block: _Block | None = None
        self._delays: deque[tuple[float, float, int | None]] = deque(maxlen=_REMEMBERED_LOOKS)
        self._looked_at = 0.0
        self._owns_process = False

    def own_process(self) -> None:
        """Allow signals and an exit, which a gateway inside another program may not use."""
        self._owns_process = True
        signal.signal(signal.SIGVTALRM, self._on_signal)

    def delay_s(self, record: int, since: float) -> float:
        """For how long others have blocked the loop, since this time on the monotonic clock."""
        delays = self._delays.copy()
        return sum(min(s, at - since) for at, s, by in delays if at > since and by != record)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        over, where = threading.Event(), (asyncio.get_running_loop(), threading.get_ident())
        thread = threading.Thread(
            target=self._watch, args=(*where, over), name="watchdog", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            if self._owns_process:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                faulthandler.cancel_dump_traceback_later()

    def _watch(self, loop: asyncio.AbstractEventLoop, home: int, over: threading.Event) -> None:
        answered = threading.Event()
        answered.set()
        while not (over.wait(self._look_s) or loop.is_closed()):
            before, self._looked_at = self._looked_at, time.monotonic()
            if self._owns_process:
                self._set_alarms()
            if answered.is_set():
                self._block = None
                answered.clear()
                loop.call_soon_threadsafe(answered.set)
            else:
                self._note_block(asyncio.current_task(loop), home, self._looked_at - before)
            if self._owns_process or not self._block or self._block.seconds < self._limit_s:
                try:
                    self._keep_leases()
                except Exception as error:
                    # Were this thread to end, its alarms would end the process.
                    log.error("lane.not_kept", error=describe(error))

    def _set_alarms(self) -> None:
        """They go off only if this thread stops looking, as when a call keeps the interpreter's
        lock. A regular expression does, but runs signal handlers. Other native code may not."""
        signal.setitimer(signal.ITIMER_VIRTUAL, 3 * self._look_s, self._look_s / 5)
        faulthandler.dump_traceback_later(self._limit_s + GRACE_S, file=_STANDARD_ERROR, exit=True)

    def _note_block(self, task: asyncio.Task[Any] | None, home: int, seconds: float) -> None:
        block = self._block
        if block and block.task is task:
            block.seconds += seconds
        else:
            context = _context_of(task)
            block = _Block(task, context.get(current_record), bool(context.get(AGENTS_POOL)))
            self._block = block
        block.looks += 1
        self._delays.append((self._looked_at, seconds, block.record))
        if block.looks == _LOOKS_TO_REPORT:
            block.place = _line_of(home)
            log.warning("loop.blocked", record=block.record, place=block.place)
        if block.place and block.record and block.in_agent:
            now = self._store.clock()
            self._metrics.last_blocked = Blocked(block.record, block.place, block.seconds, now)
        if self._owns_process and block.looks > _LOOKS_TO_REPORT:
            if block.seconds > self._limit_s + GRACE_S:
                log.error("loop.stuck", record=block.record, place=_line_of(home))
                os._exit(1)
            if block.seconds > self._limit_s:
                signal.pthread_kill(home, signal.SIGVTALRM)

    def _on_signal(self, *_: object) -> None:
        """Runs on the loop's thread, inside the call that blocks it."""
        block = self._block
        overdue = block and block.task and block.seconds > self._limit_s
        if block and overdue and AGENTS_POOL.get() and block.task is _running_task():
            place = _line_of(threading.get_ident())
            raise BlockedTooLong(f"it blocked the event loop for {self._limit_s:g} s at {place}")
        if time.monotonic() - self._looked_at > 2 * self._look_s:
            time.sleep(self._look_s / 10)


def _running_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _context_of(task: asyncio.Task[Any] | None) -> Context:
    # Python 3.11 has no `Task.get_context`.
    contexts = (each for each in gc.get_referents(task) if isinstance(each, Context))
    return next(contexts, Context())


def _line_of(thread: int) -> str:
    """The innermost lines, and the user's own if it is further out."""
    frame = sys._current_frames().get(thread)
    stack = [each for each in walk_stack(frame) if each[0].f_code.co_filename != __file__]
    own = [each for each in stack if is_users(each[0].f_code.co_filename)][:1]
    return source_lines(stack[:2] + [each for each in own if each not in stack[:2]])
