import asyncio
import random

import pytest

from bridge.lanes.base import Lease, Offer
from bridge.values.errors import QueueFullError
from tests.lanes.clocked import LEASE_S, clocked_lanes
from tests.lanes.helpers import on_one_route

LANES = "abc"


async def play(url, seed):
    """Everything observed in a seeded run of concurrent calls, with tokens left out."""
    chance, seen = random.Random(seed), []
    doors = [Lease(lane, f"door{number}") for lane in LANES for number in range(3)]
    leases = []

    def some_call(lanes):
        lane, door = chance.choice(LANES), chance.choice(doors)
        lease = chance.choice(leases[-4:] or doors)
        more, room = chance.random() < 0.3, chance.randrange(3)
        route, running = chance.choice("xy"), {"x": chance.randrange(3)}
        offer = Offer(chance.randrange(4), running, floor=room, at_a_stretch=chance.randrange(3))
        calls = [
            lambda: lanes.wake(lane, route),
            lambda: lanes.claim(offer),
            lambda: lanes.release(lease, more=more),
            lambda: lanes.release(door, more=more),
            lambda: lanes.enter(door, room=room),
            lambda: lanes.inspect(lane),
            lambda: renew(lanes, [lease, door]),
            lambda: lanes.revive(on_one_route([lane, door.lane])),
        ]
        return chance.choices(calls, weights=[2, 4, 5, 2, 4, 3, 2, 1])[0]()

    async def renew(lanes, held):
        return tuple(map(held.index, await lanes.renew(held)))

    async with clocked_lanes(url) as (lanes, advance):
        for _ in range(400):
            advance(chance.choice([0, 0, 0, 1, 1, 3, LEASE_S]))
            batch = [some_call(lanes) for _ in range(chance.randint(1, 5))]
            for result in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(result, list):
                    leases += result
                    seen.append([(lease.lane, lease.route) for lease in result])
                else:
                    assert isinstance(result, QueueFullError) or not isinstance(result, Exception)
                    seen.append(repr(result))
    assert len({lease.token for lease in leases}) == len(leases) > 20
    return seen


@pytest.mark.parametrize("seed", range(8))
async def test_both_backends_give_the_same_answers(redis_server, seed):
    assert await play(redis_server.url, seed) == await play(None, seed)
