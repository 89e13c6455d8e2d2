"""Many timers of one length on a single timer of the event loop, whose own are costly to set."""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context
from typing import Generic, TypeVar

Key = TypeVar("Key")


class Timers(Generic[Key]):
    """Calls `ring` with each key that is not cancelled within `after_s` of being set."""

    def __init__(self, after_s: float, ring: Callable[[Key], object]) -> None:
        self._after_s, self._ring = after_s, ring
        self._due: dict[Key, float] = {}
        self._ticking = False

    def set(self, key: Key) -> None:
        self._due[key] = time.monotonic() + self._after_s
        if not self._ticking:
            self._tick_in(self._after_s)

    def cancel(self, key: Key) -> None:
        self._due.pop(key, None)

    def _tick_in(self, seconds: float) -> None:
        self._ticking = True
        asyncio.get_running_loop().call_later(seconds, self._tick, context=Context())

    def _tick(self) -> None:
        now, over, self._ticking = time.monotonic(), [], False
        for key, due in self._due.items():
            if due > now:
                self._tick_in(due - now)
                break
            over.append(key)
        for key in over:
            del self._due[key]
        for key in over:
            self._ring(key)
