"""Finding the turn that kills workers, among those that were running when they died.

Suspects run in groups, one group at a time on a worker, beside ordinary turns. Those of a group
that dies run next in groups of half its size. A turn fails only once it has died again and again
in a group of one, and its worker has lived through the waits between.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from bridge.threads.work import Trial

DEATHS_TO_SUSPECT = 2
DEATHS_ALONE_TO_FAIL = 3
# The lanes of a dead worker come back together, but not in one claim.
_GATHER_S = 0.25


@dataclass(frozen=True, slots=True)
class Suspect:
    deaths: int
    trial: Trial | None

    @property
    def width(self) -> int | None:
        """The size of the largest group that it may join, once it has been in one."""
        if not self.trial:
            return None
        return _half(self.trial.group) if self.deaths > self.trial.deaths else self.trial.group

    @property
    def deaths_alone(self) -> int:
        return self.deaths - self.trial.deaths if self.trial and self.trial.group == 1 else 0

    @property
    def guilty(self) -> bool:
        return self.deaths_alone >= DEATHS_ALONE_TO_FAIL

    def tried_in(self, group: int) -> Trial:
        return self.trial if self.trial and self.trial.group == 1 else Trial(self.deaths, group)


class Groups:
    def __init__(self, lease_s: float, slots: int) -> None:
        self._lease_s, self._slots = lease_s, slots
        self._waiting: dict[asyncio.Future[int], int | None] = {}
        self._running: set[asyncio.Future[int]] = set()
        self._gathering: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def place(self, suspect: Suspect) -> AsyncIterator[asyncio.Future[int]]:
        """A place in line. The future gives the size of its group, when that is to start."""
        loop = asyncio.get_running_loop()
        start: asyncio.Future[int] = loop.create_future()
        # If something else is killing workers, it does so meanwhile, and this turn is not blamed.
        calm = loop.call_later(suspect.deaths_alone * self._lease_s, self._join, start, suspect)
        try:
            yield start
        finally:
            calm.cancel()
            self._waiting.pop(start, None)
            self._running.discard(start)
            self._gather()

    def _join(self, start: asyncio.Future[int], suspect: Suspect) -> None:
        self._waiting[start] = suspect.width
        self._gather()

    def _gather(self) -> None:
        if self._waiting and not (self._running or self._gathering):
            self._gathering = asyncio.get_running_loop().call_later(_GATHER_S, self._start_group)

    def _start_group(self) -> None:
        """The widest goes first, so that most are done before the next death."""
        self._gathering = None
        untried = _half(sum(width is None for width in self._waiting.values()))
        widths = {start: width or untried for start, width in self._waiting.items()}
        self._waiting.update(widths)
        widest = max(widths.values(), default=0)
        group = [start for start in widths if widths[start] == widest][: min(widest, self._slots)]
        for start in group:
            del self._waiting[start]
            self._running.add(start)
            start.set_result(len(group))


def _half(count: int) -> int:
    return (count + 1) // 2
