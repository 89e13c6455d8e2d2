"""How many turns a worker has room for, and how its routes share it.

One worker is filled before another is woken, since large batches cost less. It goes first until it
is full, is no longer at ease, or has claimed nothing for 150 ms.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from bridge.lanes.base import Offer

_TICK_S = 0.05
_SATURATED_S = 0.2
_CPU_AT_EASE = 0.7
_FEWEST, _AT_FIRST, _GROWTH = 16, 256, 128
_MOST_A_CLAIM = 256


class Room:
    """One route may take every slot, and a running turn cannot be made to give its slot up. So half
    as many again are kept for routes that have less than an even part of those.

    A timer that fires late shows a saturated loop. More turns would only slow those that run, and
    another worker may be free to take them.
    """

    def __init__(self, slots: int, on_growth: Callable[[], object]) -> None:
        self._slots, self._on_growth = slots, on_growth
        self._by_route: Counter[str] = Counter()
        self._turns, self._cpu = _AT_FIRST, 0.0
        self._watching = False
        self.running = 0

    def offer(self, routes: int) -> Offer:
        limit = min(self._slots, self._turns)
        free, kept = limit - self.running, limit // 2
        return Offer(
            most=min(free, _MOST_A_CLAIM),
            running=self._by_route,
            floor=max(1, kept // max(1, routes)),
            at_a_stretch=min(free + kept, _MOST_A_CLAIM),
            at_ease=self._cpu < _CPU_AT_EASE,
        )

    def take(self, route: str) -> None:
        self.running += 1
        self._by_route[route] += 1
        if not self._watching:
            self._watch()

    def free(self, route: str) -> None:
        self.running -= 1
        self._by_route[route] -= 1
        if not self._by_route[route]:
            del self._by_route[route]
        self._on_growth()

    def _watch(self) -> None:
        self._watching, loop = True, asyncio.get_running_loop()
        loop.call_later(_TICK_S, self._tick, loop.time(), time.process_time())

    def _tick(self, since: float, cpu_s: float) -> None:
        took_s = asyncio.get_running_loop().time() - since
        self._cpu = (self._cpu + (time.process_time() - cpu_s) / took_s) / 2
        if took_s - _TICK_S > _SATURATED_S:
            self._turns = max(_FEWEST, self.running * 3 // 4)
        elif self._turns < self.running + _GROWTH:
            self._turns += min(_GROWTH, self._turns // 4)
            self._on_growth()
        # An idle worker sleeps.
        self._watching = False
        if self.running:
            self._watch()
