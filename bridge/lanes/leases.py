"""The leases that this process has on lanes, kept alive by one heartbeat."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import structlog

from bridge.lanes.base import Lanes, Lease
from bridge.values.errors import LanesUnavailableError, ThreadBusyError

log = structlog.get_logger()

_FIRST_RETRY_S = 0.005


class Leases:
    def __init__(self, lanes: Lanes, lease_s: float, on_loss: Callable[[], object]) -> None:
        self._lanes, self._lease_s, self._on_loss = lanes, lease_s, on_loss
        self._kept: dict[Lease, Callable[[], object]] = {}
        self._heartbeat: asyncio.Task[None] | None = None
        self._doors: set[Lease] = set()
        self._renewed_at = self._stood_in_at = 0.0

    def keep(self, lease: Lease, on_lost: Callable[[], object]) -> None:
        self._kept[lease] = on_lost
        if self._heartbeat is None:
            self._renewed_at = time.monotonic()
            self._heartbeat = asyncio.create_task(self._beat())

    def keep_from_thread(self) -> None:
        """Stand in for a heartbeat that is late. Only turns are kept: a listener is better moved
        to a worker that can listen, but a turn that moves may block that one too."""
        now, lease_s = time.monotonic(), self._lease_s
        if now - self._renewed_at < lease_s / 2 or now - self._stood_in_at < lease_s / 4:
            return
        if turns := [lease for lease in self._kept.copy() if lease not in self._doors]:
            with suppress(LanesUnavailableError):
                self._lanes.renew_from_thread(turns)
                self._stood_in_at = now

    def let_go(self, lease: Lease, *, more: bool) -> None:
        self._kept.pop(lease, None)
        self._lanes.let_go(lease, more=more)

    async def release(self, lease: Lease) -> None:
        self._kept.pop(lease, None)
        # Unreleased, the lease lapses, and the sweep wakes what is left.
        with suppress(LanesUnavailableError):
            await self._lanes.release(lease)

    @asynccontextmanager
    async def door(
        self,
        lane: str,
        *,
        wait_s: float,
        room: int = 2**31,
        retry_s: float = 0.05,
        on_lost: Callable[[], object] = lambda: None,
    ) -> AsyncIterator[None]:
        """Queue for a lane, first come first served, and hold it."""
        ticket = Lease(lane, secrets.token_hex(12))
        deadline, pause = time.monotonic() + wait_s, _FIRST_RETRY_S
        try:
            while not await self._lanes.enter(ticket, room=room):
                if time.monotonic() >= deadline:
                    raise ThreadBusyError("the thread's lane did not come free in time")
                await asyncio.sleep(pause)
                pause = min(pause * 2, retry_s, self._lease_s / 3)
            self._doors.add(ticket)
            self.keep(ticket, on_lost)
            yield
        finally:
            self._doors.discard(ticket)
            await self.release(ticket)

    async def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
            await asyncio.wait([self._heartbeat])

    def _has_lapsed(self, lease: Lease) -> bool:
        stood_in_at = 0 if lease in self._doors else self._stood_in_at
        return time.monotonic() - max(self._renewed_at, stood_in_at) > self._lease_s

    async def _beat(self) -> None:
        try:
            while self._kept:
                await asyncio.sleep(self._lease_s / 3)
                leases, began = list(self._kept), time.monotonic()
                try:
                    lost = await self._lanes.renew(leases) if leases else []
                    self._renewed_at = began
                except LanesUnavailableError:
                    # Others may still reach Redis, and there these leases have lapsed.
                    lost = [lease for lease in leases if self._has_lapsed(lease)]
                for lease in lost:
                    if on_lost := self._kept.pop(lease, None):
                        log.warning("lane.lost", thread=lease.lane)
                        self._on_loss()
                        on_lost()
        finally:
            self._heartbeat = None
