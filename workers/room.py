"""How many turns a worker's event loop has room for."""

import asyncio
from collections.abc import Callable

_TICK_S = 0.05
_SATURATED_S = 0.2
_FEWEST, _AT_FIRST, _GROWTH = 16, 256, 128


class Room:
    """A timer that fires late shows a saturated loop. More turns would only slow those that run,
    and another worker may be free to take them."""

    def __init__(self, running: Callable[[], int], on_growth: Callable[[], object]) -> None:
        self._running, self._on_growth = running, on_growth
        self._watching = False
        self.turns = _AT_FIRST

    def watch(self) -> None:
        """Until no turn is running, so that an idle worker sleeps."""
        if not self._watching:
            self._watching, loop = True, asyncio.get_running_loop()
            loop.call_later(_TICK_S, self._tick, loop.time() + _TICK_S)

    def _tick(self, due: float) -> None:
        running, self._watching = self._running(), False
        if asyncio.get_running_loop().time() - due > _SATURATED_S:
            self.turns = max(_FEWEST, running * 3 // 4)
        elif self.turns < running + _GROWTH:
            self.turns += min(_GROWTH, self.turns // 4)
            self._on_growth()
        if running:
            self.watch()
