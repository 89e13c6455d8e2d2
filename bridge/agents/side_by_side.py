"""Calls that run at the same time."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from bridge.agents.questions import Paused

T = TypeVar("T")


class SideBySide:
    """Frameworks cancel a response's other calls when one raises, and one of those may be moving
    money. So the one that raises waits for them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Future[None]] = set()

    async def run(self, call: Awaitable[T]) -> T:
        self._running.add(over := asyncio.get_running_loop().create_future())
        try:
            try:
                return await call
            finally:
                self._running.remove(over)
                over.set_result(None)
        except (Exception, Paused):
            while self._running:
                await asyncio.wait(self._running)
            raise
