"""Lanes in one process. The files under lua/ hold the same rules for Redis."""

import asyncio
import itertools
import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from bridge.lanes.base import LaneState, Lease, Offer, queue_full


@dataclass(slots=True)
class _Door:
    token: str
    expires_at: float
    turns_ahead: int


@dataclass(slots=True)
class _Lane:
    """Turn tickets are all alike, so they are counted, and a door knows how many precede it."""

    turns: int = 0
    doors: list[_Door] = field(default_factory=list)
    holder: Literal["turn", "door"] | None = None
    token: str = ""
    held_until: float = 0
    intake_until: float = 0
    listed: bool = False
    route: str = ""

    @property
    def claimable(self) -> bool:
        return not self.holder and (self.doors[0].turns_ahead if self.doors else self.turns) > 0

    def shift(self, turns: int) -> None:
        """Add turn tickets at the head, or take them from it."""
        self.turns += turns
        for door in self.doors:
            door.turns_ahead += turns

    def held_by(self, token: str) -> bool:
        return self.holder is not None and self.token == token

    def expire(self, now: float) -> None:
        if self.holder and self.held_until <= now:
            if self.holder == "turn":
                self.shift(1)
            self.holder = None
        if self.doors:
            self.doors = [door for door in self.doors if door.expires_at > now]


class LocalLanes:
    def __init__(self, lease_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._lease_s, self._clock = lease_s, clock
        self._lanes: dict[str, _Lane] = {}
        self._ready: dict[str, deque[str]] = {}
        """By route, the one that was served longest ago first."""
        self._became_ready = asyncio.Event()
        self._expiries: dict[str, float] = {}
        self._next_expiry = 0.0
        prefix = secrets.token_hex(8)
        self._tokens = (f"{prefix}{number}" for number in itertools.count())

    async def wake(self, lane: str, route: str) -> None:
        state, now = self._open(lane)
        state.turns += 1
        state.intake_until = now + self._lease_s
        state.route = state.route if state.listed else route
        self._settle(lane, state)

    async def revive(self, routes: Mapping[str, str]) -> None:
        for lane, route in routes.items():
            state, _ = self._open(lane)
            if not state.turns and state.holder != "turn":
                state.turns = 1
            state.route = state.route if state.listed else route
            self._settle(lane, state)

    async def claim(self, offer: Offer) -> list[Lease]:
        self._find_lapsed()
        self._became_ready.clear()
        leases: list[Lease] = []
        running = {route: offer.running.get(route, 0) for route in self._ready}
        while self._ready:
            # The route with the fewest catches up, by its part of what is left.
            route = min(self._ready, key=running.__getitem__)
            left = max(
                offer.most - len(leases),
                min(offer.floor - running[route], offer.at_a_stretch - len(leases)),
            )
            if left <= 0:
                break
            held = self._lease_out(route, -(-left // len(self._ready)))
            running[route] += len(held)
            leases += held
        return leases

    async def wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._next_expiry - self._clock()):
                await self._became_ready.wait()

    async def renew(self, leases: Sequence[Lease]) -> list[Lease]:
        lost = []
        for lease in leases:
            state, now = self._open(lease.lane)
            if state.held_by(lease.token):
                self._extend(state, now)
            else:
                lost.append(lease)
            self._settle(lease.lane, state)
        return lost

    def renew_from_thread(self, leases: Sequence[Lease]) -> None:
        # It only moves times on, so the loop may be anywhere in another method.
        for lease in leases:
            if (state := self._lanes.get(lease.lane)) and state.held_by(lease.token):
                self._extend(state, self._clock())

    async def release(self, lease: Lease, *, more: bool = False) -> None:
        self.let_go(lease, more=more)

    def let_go(self, lease: Lease, *, more: bool = False) -> None:
        state, now = self._open(lease.lane)
        if more and not state.turns:
            state.turns = 1
        state.route = state.route or lease.route
        if state.held_by(lease.token):
            if state.holder == "turn":
                state.intake_until = now + self._lease_s if state.turns else 0
            state.holder = None
        else:
            state.doors = [door for door in state.doors if door.token != lease.token]
        self._settle(lease.lane, state)

    async def enter(self, ticket: Lease, *, room: int) -> bool:
        state, now = self._open(ticket.lane)
        try:
            if not state.held_by(ticket.token) and not self._queue(state, ticket.token, room, now):
                return False
            self._extend(state, now)
            return True
        finally:
            self._settle(ticket.lane, state)

    async def inspect(self, lane: str) -> LaneState:
        state, now = self._open(lane)
        self._settle(lane, state)
        return LaneState(
            holder=state.holder,
            turn_tickets=state.turns,
            door_tickets=len(state.doors),
            intake_leased=state.intake_until > now,
        )

    def _lease_out(self, route: str, most: int) -> list[Lease]:
        queue, leases = self._ready.pop(route), []
        for lane in [queue.popleft() for _ in range(min(most, len(queue)))]:
            state, now = self._open(lane)
            state.listed = False
            # A door may have taken the lane since it was listed.
            if state.claimable:
                state.shift(-1)
                state.holder, state.token = "turn", next(self._tokens)
                self._extend(state, now)
                leases.append(Lease(lane, state.token, route))
            self._settle(lane, state)
        if queue:
            self._ready[route] = queue
        return leases

    def _queue(self, state: _Lane, token: str, room: int, now: float) -> bool:
        """Give the lane to this door if its time has come, or else keep its place."""
        queued = next((door for door in state.doors if door.token == token), None)
        door = queued or _Door(token, 0, state.turns)
        first = not state.doors or state.doors[0] is door
        if first and not state.holder and (not door.turns_ahead or state.intake_until <= now):
            del state.doors[:1]
            state.holder, state.token = "door", token
            return True
        if not queued:
            if len(state.doors) >= room:
                raise queue_full()
            state.doors.append(door)
        door.expires_at = now + self._lease_s
        return False

    def _extend(self, state: _Lane, now: float) -> None:
        state.held_until = now + self._lease_s
        if state.holder == "turn":
            state.intake_until = state.held_until

    def _open(self, lane: str) -> tuple[_Lane, float]:
        now = self._clock()
        state = self._lanes.get(lane) or _Lane()
        state.expire(now)
        return state, now

    def _settle(self, lane: str, state: _Lane) -> None:
        """End every change: list the lane if it is ready, note its expiry, drop it if empty."""
        if state.claimable and not state.listed:
            state.listed = True
            if state.route not in self._ready:
                self._ready[state.route] = deque()
                self._became_ready.set()
            self._ready[state.route].append(lane)
        expiries = [door.expires_at for door in state.doors]
        if state.holder:
            expiries.append(state.held_until)
        if expiries:
            self._expiries[lane] = min(expiries)
        else:
            self._expiries.pop(lane, None)
        if expiries or state.turns:
            self._lanes[lane] = state
        else:
            self._lanes.pop(lane, None)

    def _find_lapsed(self) -> None:
        now = self._clock()
        if now < self._next_expiry:
            return
        for _, lane in sorted((at, lane) for lane, at in self._expiries.items() if at <= now):
            self._settle(lane, self._open(lane)[0])
        # Whatever is leased from here on lasts a whole lease, so nothing expires before this.
        self._next_expiry = min(self._expiries.values(), default=now + self._lease_s)
