"""A process's sends in flight, shared fairly between routes."""

import asyncio
from bisect import insort
from collections import Counter
from itertools import count

# A send cannot be taken off the wire to make room, so each route has some that is always its own.
_OWN_SHARE = 8

_Waiter = tuple[tuple[int, int], int, asyncio.Future[bool]]


class SendSlots:
    """One route may take them all. Another may then still have an eighth as many, and each slot
    that comes free goes to the waiting route that has fewest."""

    def __init__(self, most: int) -> None:
        self.most, self._own = most, max(1, most // _OWN_SHARE)
        self._total = 0
        self._taken: Counter[str] = Counter()
        self._waiting: dict[str, list[_Waiter]] = {}
        self._arrivals = count()

    def take(self, route: str) -> bool:
        if room := self._total < self.most or self._taken[route] < self._own:
            self._total += 1
            self._taken[route] += 1
        return room

    async def wait(self, route: str, place: tuple[int, int], for_s: float) -> bool:
        """For one that `take` has refused. Within a route, the lowest `place` goes first."""
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        waiter = (place, next(self._arrivals), granted)
        insort(self._waiting.setdefault(route, []), waiter)
        try:
            await asyncio.wait([granted], timeout=for_s)
        except asyncio.CancelledError:
            if granted.done():
                self.give_back(route)
            raise
        finally:
            if not granted.done():
                self._leave(route, waiter)
        return granted.done()

    def give_back(self, route: str) -> None:
        self._total -= 1
        self._taken[route] -= 1
        while self._waiting and self.take(route := min(self._waiting, key=self._taken.__getitem__)):
            *_, granted = first = self._waiting[route][0]
            self._leave(route, first)
            granted.set_result(True)

    def _leave(self, route: str, waiter: _Waiter) -> None:
        self._waiting[route].remove(waiter)
        if not self._waiting[route]:
            del self._waiting[route]
