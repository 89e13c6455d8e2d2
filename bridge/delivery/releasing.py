"""Letting a route's parked parts go, as fast as its account, its rate and the send slots allow.

A part is parked when its account is down, when no send slot came free within a second, or when it
is unprompted and the account's rate is taken. Replies go first, then operators' sends, then
scheduled ones. An address's own order never changes: a send that a reply waits behind moves up with
it.
"""

import asyncio
import time
from contextlib import suppress

import structlog
from sqlalchemy import bindparam, select

from bridge.channels.base import Rate
from bridge.delivery.accounts import accounts_down, locked_outages, probe_is_due, set_probe
from bridge.delivery.claiming import Claim, claim_heads
from bridge.delivery.outbox import PARKED, read_parts, unpark_parts
from bridge.delivery.sender import Delivery
from bridge.runtime.routing import Route, Routing
from bridge.store import Store, Tx
from bridge.store.tables.outbox import outbox
from bridge.values.failures import describe
from bridge.values.outages import LONGEST_PROBE_GAP_S, backoff_s

log = structlog.get_logger()

# Each success lets one more be out, so a provider that is just back does not meet them all at once.
_AT_FIRST = 8
_MOST_A_STEP = 100
_STEP_S = 0.1
_LOOK_AGAIN_S = 0.5
# Wrong passwords can lock an account, and a route that holds unknown outcomes may hold each probe.
_LONGEST_COSTLY_PROBE_GAP_S = 30

_PARKED = (
    select(outbox.c.id, outbox.c.queue)
    .where(PARKED, outbox.c.route == bindparam("route"))
    .limit(bindparam("most"))
)
_NEXT = _PARKED.order_by(outbox.c.precedence, outbox.c.id)
# Or one address that always fails would keep the account down for everyone.
_LEAST_TRIED = _PARKED.order_by(outbox.c.attempt, outbox.c.precedence, outbox.c.id)


class Releasing:
    def __init__(self, store: Store, routing: Routing, delivery: Delivery) -> None:
        self._store, self._routing, self._delivery = store, routing, delivery

    async def release(self, part_id: int) -> None:
        """Work until this part's route has none parked. Any number of workers may, at once."""
        watched = self._delivery.parking
        for part in await self._store.query(read_parts, [part_id]):
            route = await self._routing.outlet(part.route)
            if part.route in watched:
                watched[part.route].set()
            elif route:
                watched[part.route] = stirred = asyncio.Event()
                # A store that fails must not cut short the sends that are under way.
                async with asyncio.TaskGroup() as sends:
                    try:
                        await self._release_forever(route, stirred, sends)
                    except Exception as error:
                        log.error("delivery.interrupted", route=part.route, error=describe(error))
                    finally:
                        del watched[part.route]

    async def _release_forever(
        self, route: Route, stirred: asyncio.Event, sends: asyncio.TaskGroup
    ) -> None:
        delivery, out, window = self._delivery, 0, _AT_FIRST
        most, not_before = 1, 0.0

        async def send(claim: Claim) -> None:
            nonlocal out, window
            try:
                if await delivery.drain(claim):
                    window = min(window + 1, delivery.slots.most)
            except Exception as error:
                log.error("delivery.interrupted", route=claim.route, error=describe(error))
            out -= 1
            stirred.set()

        while not delivery.leaving:
            stirred.clear()
            if (early_s := not_before - time.monotonic()) > 0:
                await asyncio.sleep(min(early_s, _LOOK_AGAIN_S))
                continue
            if out < window:
                began = time.monotonic()
                claims, down, more = await self._store.transact(
                    _release, route, min(most, window - out), delivery.claim_s
                )
                out += len(claims)
                for claim in claims:
                    sends.create_task(send(claim))
                if down:
                    window, not_before = _AT_FIRST, began + _STEP_S
                elif claims:
                    most, each_s = _ration(_account_rate(route, claims[0]))
                    not_before = began + each_s * len(claims)
                if not (more or stirred.is_set()):
                    return
                if not down:
                    continue
            with suppress(TimeoutError):
                await asyncio.wait_for(stirred.wait(), _LOOK_AGAIN_S)


def _account_rate(route: Route, claim: Claim) -> Rate | None:
    return route.channel.pace(claim.target).account if route.config.pace_sends else None


def _ration(rate: Rate | None) -> tuple[int, float]:
    """How many parts to release at once, and how long each takes up."""
    if not (rate and rate.interval_s):
        return _MOST_A_STEP, 0
    return max(1, min(int(_STEP_S / rate.interval_s), _MOST_A_STEP)), rate.interval_s


def _release(tx: Tx, route: Route, most: int, claim_s: float) -> tuple[list[Claim], bool, bool]:
    """Gives the claims, whether the account is down, and whether any part was parked."""
    name = route.name
    down = accounts_down(tx).get(name)
    rows = tx.all(_NEXT, route=name, most=most)
    if down and rows:
        if not probe_is_due(tx, name):
            return [], True, True
        rows = tx.all(_LEAST_TRIED, route=name, most=1)
    # Other workers are releasing too, and to wait for one queue would keep the rest locked.
    taken = tx.try_lock(row.queue for row in rows)
    free = [row for row in rows if row.queue not in taken] or rows[:1]
    tx.lock(queues := [row.queue for row in free])
    if down and rows:
        if not locked_outages(tx, [name]) or not probe_is_due(tx, name):
            return [], True, True
        costly = down.cause == "credentials" or route.config.unknown_outcome == "hold"
        longest_s = _LONGEST_COSTLY_PROBE_GAP_S if costly else LONGEST_PROBE_GAP_S
        set_probe(tx, name, tx.now + min(backoff_s(tx.now - down.since), longest_s))
    unpark_parts(tx, [row.id for row in free])
    heads = claim_heads(tx, queues, claim_s, probing=bool(down)).values()
    return [head for head in heads if isinstance(head, Claim)], bool(down), bool(rows)
