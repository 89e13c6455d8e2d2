"""The three primitives that have two backends: in one process, and on Redis.

A lane is named by a thread's digest. When Redis cannot be reached, every call that is awaited
raises LanesUnavailableError promptly, and works again once it is back.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from msgspec import Struct

from bridge.values.errors import QueueFullError


class Lease(Struct, frozen=True):
    """A hold on a lane. Its token is never issued again, even after Redis is emptied."""

    lane: str
    token: str
    route: str = ""
    """Whose share a turn's hold counts against."""


@dataclass(frozen=True, slots=True)
class Offer:
    """What a worker has room for."""

    most: int
    """Lanes of any route."""
    running: Mapping[str, int] = field(default_factory=dict)
    """Its turns, by route."""
    floor: int = 0
    """A route with fewer turns than this may have lanes past `most`."""
    at_a_stretch: int = 0
    """Lanes in all, counting those."""
    at_ease: bool = False
    """Whether it has the CPU to spare for all the turns that are coming."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LaneState:
    holder: Literal["turn", "door"] | None = None
    turn_tickets: int = 0
    door_tickets: int = 0
    intake_leased: bool = False


def queue_full() -> QueueFullError:
    return QueueFullError("Too many requests are already waiting for this thread.")


class Lanes(Protocol):
    """A FIFO lock for each thread, with the thread's intake lease beside it.

    A turn ticket is an anonymous wake-up, which any worker may claim when it reaches the head of
    a free lane. A door ticket belongs to one waiting caller. A hold lapses one lease after it was
    taken or last renewed; a turn's lapsed hold puts its ticket back at the head.

    The intake lease runs for one lease from each `wake`, from each claim or renewal of a turn's
    hold, and from a turn's release that leaves turn tickets behind. A turn's release that leaves
    none ends it. A lane with no holder and no tickets takes no memory.
    """

    async def wake(self, lane: str, route: str) -> None:
        """Add a turn ticket. Each route's ready lanes wait in a queue of their own."""

    async def revive(self, routes: Mapping[str, str]) -> None:
        """Add a turn ticket to each lane that has neither one nor a turn as its holder. This is
        the sweep's wake-up: it says nothing of live workers, so it starts no intake lease."""

    async def claim(self, offer: Offer) -> list[Lease]:
        """Take ready lanes, without waiting. Cancelling this loses nothing.

        The routes with the fewest turns running go first, equals take turns, and within a route
        the longest ready goes first. A worker at ease that has just taken all there was gets the
        next ones too, since one large batch costs less than several small ones.
        """

    async def wait(self) -> None:
        """Return when a route that had no ready lane at the last claim may have one, or a hold
        may have lapsed. This does not poll."""

    async def renew(self, leases: Sequence[Lease]) -> list[Lease]:
        """Extend the holds in one call, and return those that were lost."""

    def renew_from_thread(self, leases: Sequence[Lease]) -> None:
        """Extend the holds without the event loop, which may be blocked."""

    async def release(self, lease: Lease, *, more: bool = False) -> None:
        """End a hold and pass the lane on, atomically. A lost hold changes no other's.

        `more` says that records are still open: the lane gets a turn ticket if it has none, even
        if the hold was lost. For a door's ticket that is still waiting, this withdraws it.
        """

    def let_go(self, lease: Lease, *, more: bool = False) -> None:
        """`release`, in order with this process's other calls, but with no wait and no error."""

    async def enter(self, ticket: Lease, *, room: int) -> bool:
        """Queue a door's ticket unless it is queued already, and say whether it holds the lane.

        The door calls this until it does, and each call keeps the ticket alive for one lease.
        Raises QueueFullError if `room` other door tickets are waiting and the lane cannot be had
        at once. Turn tickets that no worker has claimed by the end of the intake lease no longer
        keep a door waiting, so a door needs no worker.
        """

    async def inspect(self, lane: str) -> LaneState: ...


class Signals(Protocol):
    """Messages to every process, which are stored nowhere and may be lost."""

    def send(self, subject: str, key: str, payload: str = "") -> None:
        """Never waits or raises. One process's signals on a subject arrive in order."""

    async def subscribe(self, subject: str) -> None:
        """Receive this subject from now on. Returns even if Redis is down."""

    def watch(
        self, subject: str, key: str | None, callback: Callable[[str, str | None], None]
    ) -> AbstractContextManager[None]:
        """Call back with the key and payload of each signal for `key`, or for any key if it is
        None. A payload of None says that signals may have been missed."""


Handler = Callable[[int], Awaitable[None]]


class Jobs(Protocol):
    """Wake-ups for rows that are due. Losing one delays its row until the next sweep."""

    async def defer(self, name: str, row_id: int, due_at: float) -> None:
        """Have one worker call the handler `name` at the Unix time `due_at`, and not before.
        While it waits, deferring the same three values again adds nothing, unless either was
        deferred in a crowd of its kind: the handler may then be called twice."""

    async def run(self, handlers: Mapping[str, Handler]) -> None:
        """Run jobs, concurrently, until cancelled; outlives Redis outages. A handler's error is
        logged, and the job is not tried again. One with no handler is dropped."""


@dataclass(frozen=True, slots=True)
class Coordination:
    lanes: Lanes
    signals: Signals
    jobs: Jobs
