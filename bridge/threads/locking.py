"""A door's bounded wait for its turn in a thread."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from bridge.config.settings import Settings
from bridge.lanes.leases import Leases
from bridge.store import Store, Tx
from bridge.threads.generations import open_generations, open_records
from bridge.values.errors import QueueFullError, ThreadBusyError

R = TypeVar("R")

_LOOK_AGAIN_S = 0.2


class NotYetError(ThreadBusyError):
    """The lane was free, but the thread has a turn that must end first."""


class BehindQuestionError(NotYetError):
    def __init__(self) -> None:
        super().__init__("the thread is paused on a question; answer it, or cancel the turn")


def check_not_paused(tx: Tx, thread: str) -> None:
    """A paused turn keeps the head of its lane. SQL holds that, so it costs Redis nothing."""
    if any(record.status == "paused" for record in open_records(tx, thread)):
        raise BehindQuestionError


class ThreadLocks:
    def __init__(self, settings: Settings, store: Store, leases: Leases) -> None:
        self._settings, self._store, self._leases = settings, store, leases

    async def under_lane(self, thread: str, action: Callable[[], Awaitable[R]]) -> R:
        """Run `action` while holding the lane, and again later if it raises NotYetError."""
        settings = self._settings
        deadline = time.monotonic() + settings.sync_door_wait_seconds
        generation = (await self._store.query(open_generations, [thread])).get(thread)
        room = settings.thread_queue_depth - (generation.waiting if generation else 0)
        while True:
            try:
                async with self._leases.door(thread, wait_s=deadline - time.monotonic(), room=room):
                    return await action()
            except NotYetError:
                if room <= 0:
                    raise QueueFullError("the thread's queue is full") from None
                if (left_s := deadline - time.monotonic()) <= 0:
                    raise
                await asyncio.sleep(min(_LOOK_AGAIN_S, left_s))
