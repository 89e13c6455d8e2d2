"""Lanes on Redis. Whatever a process asks at one time goes into one call of one Lua script."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from importlib.resources import files
from typing import Any

from msgspec import json
from redis.exceptions import NoScriptError

from bridge.lanes.base import LaneState, Lease, Offer, queue_full
from bridge.lanes.redis_link import RedisLink
from bridge.values.batching import Batcher

# The verb, the lane, a token, the verb's option and a route, as lua/batch.lua reads them.
Call = tuple[str, str, str, object, str]


def read_script() -> str:
    folder = files("bridge.lanes") / "lua"
    parts = ("ready", "state", "rules", "batch")
    return "".join((folder / f"{part}.lua").read_text() for part in parts)


class RedisLanes:
    def __init__(self, link: RedisLink, namespace: str, lease_s: float) -> None:
        self._link, self._namespace, self._lease_s = link, namespace, lease_s
        self._script = read_script()
        self._sha = hashlib.sha1(self._script.encode(), usedforsecurity=False).hexdigest()
        self._worker, self._bell = secrets.token_hex(8), f"{namespace}:bell"
        keys = [f"{namespace}:{key}" for key in ("lanes", "expiries", "routes", "bell", "first")]
        self._arguments = (len(keys), *keys, round(lease_s * 1000))
        self._calls: Batcher[Call, Any] = Batcher(self._run, most=1000)
        self._quiet_until, self._last_ring = 0.0, ""

    async def wake(self, lane: str, route: str) -> None:
        await self._calls.submit(("wake", lane, "", 0, route))

    async def revive(self, routes: Mapping[str, str]) -> None:
        await asyncio.gather(
            *(self._calls.submit(("revive", lane, "", 0, route)) for lane, route in routes.items())
        )

    async def claim(self, offer: Offer) -> list[Lease]:
        prefix = secrets.token_hex(8)
        taken = self._calls.submit(("claim", self._worker, prefix, offer, ""))
        try:
            return _leases(await asyncio.shield(taken), prefix)
        except asyncio.CancelledError:
            taken.add_done_callback(lambda _: self._hand_back(taken, prefix))
            raise

    async def wait(self) -> None:
        quiet_s = self._quiet_until - time.monotonic()
        if quiet_s <= 0 or not self._last_ring:
            await asyncio.sleep(quiet_s)
            return
        # Redis would read a timeout that rounds to 0 as "for ever".
        async with self._link.call(blocks_s=quiet_s) as redis:
            await redis.xread({self._bell: self._last_ring}, block=round(quiet_s * 1000) + 2)

    async def renew(self, leases: Sequence[Lease]) -> list[Lease]:
        held = await asyncio.gather(
            *(self._calls.submit(("renew", lease.lane, lease.token, 0, "")) for lease in leases)
        )
        return [lease for lease, kept in zip(leases, held, strict=True) if not kept]

    def renew_from_thread(self, leases: Sequence[Lease]) -> None:
        async def renew() -> None:
            async with aclosing(RedisLink(self._link.url)) as link:
                await RedisLanes(link, self._namespace, self._lease_s).renew(leases)

        asyncio.run(renew())

    async def release(self, lease: Lease, *, more: bool = False) -> None:
        await self._release(lease, more)

    def let_go(self, lease: Lease, *, more: bool = False) -> None:
        self._release(lease, more).cancel()

    async def enter(self, ticket: Lease, *, room: int) -> bool:
        outcome: str = await self._calls.submit(("enter", ticket.lane, ticket.token, room, ""))
        if outcome == "full":
            raise queue_full()
        return outcome == "held"

    async def inspect(self, lane: str) -> LaneState:
        holder, turns, doors, leased = await self._calls.submit(("inspect", lane, "", 0, ""))
        return LaneState(
            holder=holder or None, turn_tickets=turns, door_tickets=doors, intake_leased=leased
        )

    async def aclose(self) -> None:
        # The second wait is for what a cancelled claim hands back once its answer has come.
        for _ in range(2):
            await asyncio.sleep(0)
            await self._calls.idle()

    def _release(self, lease: Lease, more: bool) -> asyncio.Future[Any]:
        return self._calls.submit(("release", lease.lane, lease.token, bool(more), lease.route))

    def _hand_back(self, taken: asyncio.Future[Any], prefix: str) -> None:
        if not taken.exception():
            for lease in _leases(taken.result(), prefix):
                # No one waits for this. If it fails, the hold lapses.
                self._calls.submit(("hand_back", lease.lane, lease.token, 0, "")).cancel()

    async def _run(self, calls: list[Call]) -> list[Any]:
        arguments: tuple[Any, ...] = (*self._arguments, json.encode(calls))
        sent_at = time.monotonic()
        async with self._link.call() as redis:
            try:
                answer = await redis.evalsha(self._sha, *arguments)  # type: ignore[misc]
            except NoScriptError:
                answer = await redis.eval(self._script, *arguments)  # type: ignore[misc]
        results, waiting = json.decode(answer)
        if waiting:
            quiet_ms, self._last_ring = waiting
            self._quiet_until = sent_at + quiet_ms / 1000
        return list(results)


def _leases(taken: list[list[str]], prefix: str) -> list[Lease]:
    return [Lease(lane, f"{prefix}{n}", route) for n, (lane, route) in enumerate(taken)]
