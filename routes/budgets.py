"""What a process's connections may hold, and which of them gives way when that is used up.

Nobody can tell a signed request from a forged one until all of it has come. But a good one comes
at once, so whoever has kept the server waiting longest gives way.
"""

from collections import Counter
from typing import Protocol

from bridge.values.errors import UnavailableError

# Where a handler finds its connection, unless another server hosts the doors.
SCOPE_KEY = "threadbridge.connection"
SMALL_BYTES = 64 * 2**10


class Holder(Protocol):
    def give_way(self) -> None:
        """Be refused, and give back all that is held."""


def overloaded() -> UnavailableError:
    return UnavailableError("the gateway has no room for this request now", code="overloaded")


class Share:
    """The bytes that one kind of request may hold, so that no kind crowds out another."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.used_bytes = most_bytes, 0
        self.holders: dict[Holder, int] = {}
        self._unfinished: dict[Holder, None] = {}

    def count(self, holder: Holder, size: int, *, finished: bool) -> None:
        """Record that a request now holds `size` bytes. It or older ones may have to give way."""
        self.used_bytes += size - self.holders.get(holder, 0)
        self.holders[holder] = size
        if finished:
            self._unfinished.pop(holder, None)
        else:
            self._unfinished[holder] = None
        while self.used_bytes > self.most_bytes and holder in self.holders:
            next(iter(self._unfinished), holder).give_way()

    def release(self, holder: Holder) -> None:
        self.used_bytes -= self.holders.pop(holder, 0)
        self._unfinished.pop(holder, None)


class Budgets:
    def __init__(self, *, connections: int, request_bytes: int) -> None:
        self.most_connections = connections
        self.open: set[Holder] = set()
        self.waited_for: dict[Holder, None] = {}
        """Connections that are idle, or still sending a request with no key. Longest first."""
        self.refusals: Counter[str] = Counter()
        eighth = request_bytes // 8
        self.keyed = Share(3 * eighth)
        # These three have shown no key.
        self.small, self.large, self.streams = Share(eighth), Share(3 * eighth), Share(eighth)

    def admit(self, holder: Holder) -> None:
        self.open.add(holder)
        self.waited_for[holder] = None
        if len(self.open) > self.most_connections:
            next(iter(self.waited_for)).give_way()

    def check_room_for_stream(self, size: int) -> None:
        """Anyone may open a web chat, and its stream never gives way."""
        streams = self.streams
        if (
            len(streams.holders) >= self.most_connections // 2
            or streams.used_bytes + size > streams.most_bytes
        ):
            self.refusals["overloaded"] += 1
            raise overloaded()
