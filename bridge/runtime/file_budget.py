"""The bytes of files that a worker's turns may hold, and which turn goes next when it is used up.

One route has at most three quarters, so the others always find room. A turn that needs more than
that counts as that much, and so runs as its route's only one.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

Parked = Callable[[], AbstractContextManager[None]]


class FileBudget:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self._share = most_bytes, most_bytes * 3 // 4
        self.used_bytes = 0
        self._by_route: Counter[str] = Counter()
        self._holders: dict[FileRoom, int] = {}
        """What each counts as. Oldest first."""
        self.waiting: dict[asyncio.Future[None], tuple[FileRoom, int]] = {}

    def count(self, room: "FileRoom") -> None:
        """Take in a room's new size."""
        counted = min(room.size, self._share)
        change = counted - self._holders.get(room, 0)
        self._holders[room] = counted
        if not counted:
            del self._holders[room]
        self.used_bytes += change
        self._by_route[room.route] += change
        if change < 0:
            self.admit()

    def admit(self) -> None:
        """Turns that have begun go first, then the routes that hold least, each in its order."""
        stopped: set[str] = set()
        crowded = False
        for admitted in sorted(self.waiting, key=self._rank):
            room, more = self.waiting[admitted]
            if admitted.done() or (room.route in stopped and not room.size):
                continue
            # Only small ones pass a turn that lacks room, or it might never have any.
            passing = crowded and self._by_route[room.route] + more > self.most_bytes // 16
            if self._is_oldest(room) or (not passing and self.fits(room, more)):
                admitted.set_result(None)
                room.add(more)
            else:
                stopped.add(room.route)
                crowded |= self._in_share(room, more)

    def fits(self, room: "FileRoom", more: int) -> bool:
        within = self.used_bytes + self._growth(room, more) <= self.most_bytes
        return within and self._in_share(room, more)

    def _in_share(self, room: "FileRoom", more: int) -> bool:
        return self._by_route[room.route] + self._growth(room, more) <= self._share

    def _growth(self, room: "FileRoom", more: int) -> int:
        return min(room.size + more, self._share) - self._holders.get(room, 0)

    def _is_oldest(self, room: "FileRoom") -> bool:
        """It never waits, or turns that each hold some and need more would wait for each other."""
        return next(iter(self._holders), None) is room

    def _rank(self, admitted: asyncio.Future[None]) -> tuple[bool, int]:
        room, _ = self.waiting[admitted]
        return not room.size, self._by_route[room.route]


class FileRoom:
    """One run's part of the budget."""

    __slots__ = ("_budget", "_closed", "_parked", "_since", "_waited_s", "route", "size")

    def __init__(self, budget: FileBudget, route: str, parked: Parked) -> None:
        self._budget, self.route, self._parked = budget, route, parked
        self.size, self._closed = 0, False
        self._waited_s, self._since = 0.0, 0.0

    @property
    def waited_s(self) -> float:
        return self._waited_s + (time.monotonic() - self._since if self._since else 0)

    async def take(self, more: int) -> None:
        """Wait until there is room for this many more bytes."""
        if more <= 0 or self._closed:
            return
        budget, admitted = self._budget, asyncio.get_running_loop().create_future()
        budget.waiting[admitted] = self, more
        try:
            budget.admit()
            if not admitted.done():
                self._since = time.monotonic()
                with self._parked():
                    await admitted
        finally:
            self._waited_s, self._since = self.waited_s, 0
            del budget.waiting[admitted]
            if admitted.cancelled():
                budget.admit()

    def take_now(self, more: int) -> bool:
        budget = self._budget
        if fits := bool(self.size or not budget.waiting) and budget.fits(self, more):
            self.add(more)
        return fits

    def take_spare(self, more: int) -> bool:
        """For bytes that the turn may never look at."""
        budget = self._budget
        return budget.used_bytes + more <= budget.most_bytes // 4 and self.take_now(more)

    def add(self, more: int) -> None:
        """Count bytes that are in memory already. Fewer than none gives some back."""
        if more and not self._closed:
            self.size += more
            self._budget.count(self)

    def close(self) -> None:
        """An agent that was left behind may go on reading, and nothing would give that back."""
        size, self.size, self._closed = self.size, 0, True
        if size:
            self._budget.count(self)
