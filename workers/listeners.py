"""Channels that must be dialled: listeners, in one worker at a time, registrations and renewals."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import structlog

from bridge.channels.base import Listens, Refused, Registers, Renews
from bridge.intake.cursors import listener_lane, read_cursor, recent_targets, write_cursors
from bridge.lanes.leases import Leases
from bridge.runtime.metrics import Metrics
from bridge.runtime.routing import Route, Routing
from bridge.senders.screening import Screening
from bridge.store import Store
from bridge.values.failures import describe
from bridge.values.messages import Event, Target
from bridge.values.outages import FAILURES_TO_BE_DOWN
from bridge.values.waits import safe_wait_s

log = structlog.get_logger()

_LONGEST_BACKOFF_S = 60
# Providers punish repeated bad logins, but a refusal that soon passes must not cost minutes.
_FIRST_AFTER_REFUSAL_S, _LONGEST_AFTER_REFUSAL_S = 10, 300
_STANDBY_RETRY_S = 1
_RENEW_EVERY_S = 3600


class StoredInbox:
    def __init__(self, store: Store, intake: Screening, route: Route, cursor: str | None) -> None:
        self._store = store
        self._intake, self._route = intake, route
        self.cursor = cursor

    async def put(self, events: Sequence[Event], cursor: str | None = None) -> None:
        # One chat's full queue must not hold up the whole stream, so nothing is left to redeliver.
        await self._intake.receive(self._route, events, redelivers=False)
        # Never ahead of its messages. A crash in between repeats them, and dedupe drops those.
        if cursor is not None and cursor != self.cursor:
            await self._store.write(write_cursors, (self._route.name, cursor))
            self.cursor = cursor

    async def recent_targets(self, most: int) -> Sequence[Target]:
        return await self._store.query(recent_targets, self._route.name, most)


class Listeners:
    def __init__(
        self, store: Store, leases: Leases, routing: Routing, intake: Screening, metrics: Metrics
    ) -> None:
        self._store, self._leases, self._routing = store, leases, routing
        self._intake, self._failing = intake, metrics.not_receiving
        self._not_renewed = metrics.not_renewed

    async def run_forever(self) -> None:
        """Keep one task for each route, as routes come, change and go."""
        routing = self._routing
        tasks: dict[Route, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                current = set(routing.known.values())
                for route in tasks.keys() - current:
                    tasks.pop(route).cancel()
                for route in current - tasks.keys():
                    tasks[route] = group.create_task(self._attend(route))
                await routing.changed()

    async def _attend(self, route: Route) -> None:
        if not isinstance(channel := route.channel, Renews):
            return await self._dial(route)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._dial(route))
            while True:
                await _persist(route, "renew", channel.renew, self._not_renewed, once=True)
                await asyncio.sleep(_RENEW_EVERY_S)

    async def _dial(self, route: Route) -> None:
        if isinstance(route.channel, Registers):
            await _persist(route, "register", route.channel.register, self._failing, once=True)
        if isinstance(route.channel, Listens):
            await _persist(route, "listen", partial(self._lead, route, route.channel), {})

    async def _lead(self, route: Route, channel: Listens) -> None:
        """Wait for the route's lane, and listen until it is lost. Failures are waited out under
        the lane, or each worker in turn would dial a provider that has just said no."""
        lost = asyncio.Event()

        async def listen() -> None:
            cursor = await self._store.query(read_cursor, route.name)
            await channel.listen(StoredInbox(self._store, self._intake, route, cursor))

        lane = listener_lane(self._store, route.name)
        hold = self._leases.door(lane, wait_s=math.inf, retry_s=_STANDBY_RETRY_S, on_lost=lost.set)
        async with hold, asyncio.TaskGroup() as group:
            log.info("channel.listening", route=route.name)
            listening = group.create_task(_persist(route, "listen", listen, self._failing))
            await lost.wait()
            listening.cancel()


async def _persist(
    route: Route,
    action: str,
    attempt: Callable[[], Awaitable[None]],
    failing: dict[str, str],
    *,
    once: bool = False,
) -> None:
    """`failing` has the route from a refusal, or several failures, until an attempt lasts."""
    backoff_s, failures = 0.5, 0

    def healthy() -> None:
        nonlocal backoff_s, failures
        backoff_s, failures = 0.25, 0
        failing.pop(route.name, None)

    try:
        while True:
            wait_s, lasted = 0.0, asyncio.get_running_loop().call_later(_LONGEST_BACKOFF_S, healthy)
            try:
                await attempt()
                if once:
                    return
            except Exception as error:
                if refused := isinstance(error, Refused):
                    wait_s = min(_FIRST_AFTER_REFUSAL_S * 2**failures, _LONGEST_AFTER_REFUSAL_S)
                wait_s = safe_wait_s(getattr(error, "retry_after_s", None)) or wait_s
                log.warning(f"channel.{action}_failed", route=route.name, error=describe(error))
                failures += 1
                if refused or failures >= FAILURES_TO_BE_DOWN:
                    failing[route.name] = describe(error)
            finally:
                lasted.cancel()
            backoff_s = min(backoff_s * 2, _LONGEST_BACKOFF_S)
            await asyncio.sleep(max(wait_s, backoff_s))
    finally:
        failing.pop(route.name, None)
