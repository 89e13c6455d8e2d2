"""What a graph's run has done so far, as entries among the turn's steps."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from typing import Any

import ormsgpack

from bridge.agents.langgraph.packing import Packing
from bridge.agents.steps import MAX_STEPS, Progress, Step, Steps


def last_beginning(steps: Steps) -> dict[str, Any] | None:
    return next((each["begin"] for each in reversed(steps.progress) if "begin" in each), None)


class Journal:
    """Entries wait until a node finishes, so that a node costs one write."""

    def __init__(self, steps: Steps, packing: Packing, begin: dict[str, Any] | None) -> None:
        """With `begin`, this starts afresh. Without, it goes on from what is stored."""
        self._steps, self.packing, self._begin = steps, packing, begin
        self._entries: list[Sequence[Any]] = []
        self._lock = asyncio.Lock()
        self._failure: BaseException | None = None
        stored = [] if begin else steps.progress
        first = max((n for n, each in enumerate(stored) if "begin" in each), default=0)
        for each in stored[first:]:
            messages, kept, entries = ormsgpack.unpackb(b64decode(each["entries"]))
            packing.add_messages(messages)
            self._entries[kept:] = entries
        self._stored = len(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_long(self) -> bool:
        """Whether to leave the rest of the turn's steps for its calls."""
        return len(self._steps.all) >= MAX_STEPS

    def of(self, kind: str) -> Iterator[Any]:
        return (entry[1:] for entry in self._entries if entry[0] == kind)

    def add(self, kind: str, *values: Any) -> None:
        self._entries.append((kind, *values))

    def cut(self, length: int) -> None:
        del self._entries[length:]
        self._stored = min(self._stored, length)

    async def store(self, *beside: Step) -> None:
        new = [self.packing.take_messages(), self._stored, self._entries[self._stored :]]
        value: dict[str, Any] = {"entries": b64encode(ormsgpack.packb(new)).decode()}
        if self._begin:
            value["begin"] = self._begin
        self._stored, self._begin = len(self._entries), None
        async with self._lock:
            self._check()
            try:
                await self._steps.store(*beside, Progress(value))
            except BaseException as error:
                self._failure = error
                raise

    async def settled(self) -> None:
        """LangGraph does not wait for a task's writes, and no node may start ahead of them."""
        async with self._lock:
            self._check()

    def _check(self) -> None:
        if self._failure:
            raise self._failure
