import asyncio
from collections import Counter
from dataclasses import replace

import pytest

from bridge.lanes.base import LaneState, Lease, Offer
from bridge.values.errors import QueueFullError
from tests.lanes.clocked import LEASE_S, clocked_lanes
from tests.lanes.helpers import claim, is_blocked, on_one_route, soon, until

DOOR, NEXT_DOOR = Lease("a", "door"), Lease("a", "next door")


@pytest.fixture
async def clocked(backend_url):
    async with clocked_lanes(backend_url) as opened:
        yield opened


@pytest.fixture
def lanes(clocked):
    return clocked[0]


@pytest.fixture
def advance(clocked):
    return clocked[1]


async def hold(lanes, tickets=1):
    for _ in range(tickets):
        await lanes.wake("a", "main")
    [lease] = await soon(claim(lanes, 10))
    return lease


def names(leases):
    return "".join(lease.lane for lease in leases)


async def test_a_dead_workers_lease_lapses_though_redis_clock_is_set_back(redis_server):
    async with clocked_lanes(redis_server.url) as (lanes, advance):
        await hold(lanes)
        advance(-3600)
        await lanes.revive({"a": "main"})
        advance(LEASE_S)
        assert names(await soon(claim(lanes, 10))) == "a"


async def test_lanes_are_claimed_longest_ready_first(lanes):
    for lane in "cabc":
        await lanes.wake(lane, "main")
    assert names(await claim(lanes, 2)) == "ca"
    assert names(await claim(lanes, 2)) == "b"
    assert await lanes.claim(Offer(0)) == []


async def test_a_lane_has_one_holder_and_a_turn_for_each_ticket(lanes):
    first = await hold(lanes, tickets=2)
    assert await lanes.claim(Offer(10)) == []
    assert await lanes.inspect("a") == LaneState(holder="turn", turn_tickets=1, intake_leased=True)
    await lanes.release(first)
    [second] = await claim(lanes, 10)
    assert second.token != first.token
    await lanes.release(second)
    assert await lanes.inspect("a") == LaneState()


async def test_a_busy_lane_goes_behind_the_others(lanes):
    lease = await hold(lanes, tickets=2)
    await lanes.wake("b", "main")
    await lanes.release(lease)
    assert names(await claim(lanes, 10)) == "ba"


@pytest.mark.parametrize("tickets", [1, 2])
async def test_more_adds_a_ticket_only_if_there_is_none(lanes, tickets):
    await lanes.release(await hold(lanes, tickets), more=True)
    assert await lanes.inspect("a") == LaneState(turn_tickets=1, intake_leased=True)


async def test_more_counts_even_from_a_lost_hold(lanes):
    await lanes.release(Lease("a", "lost"), more=True)
    assert await lanes.inspect("a") == LaneState(turn_tickets=1)


@pytest.mark.parametrize("more", [False, True])
async def test_letting_go_is_a_release_that_the_next_call_sees(lanes, more):
    lanes.let_go(await hold(lanes), more=more)
    assert await lanes.inspect("a") == LaneState(turn_tickets=int(more), intake_leased=more)
    assert names(await lanes.claim(Offer(10))) == "a" * more


async def test_letting_go_passes_the_lane_on_with_no_further_call(lanes, backend_url):
    lease = await hold(lanes, tickets=2)
    assert await lanes.claim(Offer(10)) == []
    waiting = asyncio.create_task(claim(lanes, 10))
    await until(lambda: is_blocked(lanes, backend_url))
    lanes.let_go(lease)
    assert names(await soon(waiting)) == "a"


async def test_letting_go_of_a_lapsed_hold_leaves_its_successor(lanes, advance):
    stale = await hold(lanes)
    advance(LEASE_S)
    [fresh] = await lanes.claim(Offer(10))
    lanes.let_go(stale)
    assert await lanes.renew([fresh, stale]) == [stale]


async def test_revive_wakes_only_forgotten_lanes_and_leases_nothing(lanes):
    await hold(lanes)
    await lanes.wake("b", "main")
    await lanes.revive(on_one_route(["a", "b", "c", "c"]))
    assert [(await lanes.inspect(lane)).turn_tickets for lane in "abc"] == [0, 1, 1]
    assert not (await lanes.inspect("c")).intake_leased


async def test_renewal_keeps_the_hold_and_the_intake_lease(lanes, advance):
    lease = await hold(lanes)
    for _ in range(3):
        advance(LEASE_S - 1)
        assert await lanes.renew([lease]) == []
    assert await lanes.inspect("a") == LaneState(holder="turn", intake_leased=True)


async def test_a_lapsed_holder_cannot_disturb_its_successor(lanes, advance):
    stale = await hold(lanes)
    advance(LEASE_S)
    [fresh] = await lanes.claim(Offer(10))
    await lanes.release(stale)
    assert await lanes.renew([fresh, stale]) == [stale]


async def test_a_lapsed_turn_goes_back_ahead_of_a_waiting_door(lanes, advance):
    await hold(lanes)
    advance(1)
    assert not await lanes.enter(DOOR, room=1)
    advance(LEASE_S - 1)
    assert names(await lanes.claim(Offer(10))) == "a"


async def test_doors_and_turns_are_served_in_the_order_they_came(lanes):
    await lanes.wake("a", "main")
    assert not await lanes.enter(DOOR, room=2)
    await lanes.wake("a", "main")
    assert not await lanes.enter(NEXT_DOOR, room=2)
    for door in (DOOR, NEXT_DOOR):
        assert not await lanes.enter(door, room=2)
        [lease] = await lanes.claim(Offer(10))
        await lanes.release(lease)
        assert await lanes.claim(Offer(10)) == []
        assert await lanes.enter(door, room=2)
        assert await lanes.claim(Offer(10)) == []
        await lanes.release(door)
    assert await lanes.inspect("a") == LaneState()


async def test_a_full_queue_refuses_only_new_doors_that_would_wait(lanes):
    assert await lanes.enter(DOOR, room=0)
    assert await lanes.enter(DOOR, room=0)
    assert not await lanes.enter(NEXT_DOOR, room=1)
    with pytest.raises(QueueFullError):
        await lanes.enter(Lease("a", "third"), room=1)
    assert not await lanes.enter(NEXT_DOOR, room=1)
    assert await lanes.inspect("a") == LaneState(holder="door", door_tickets=1)


async def test_a_door_needs_no_worker_and_loses_no_ticket(lanes, advance):
    await lanes.wake("a", "main")
    assert not await lanes.enter(DOOR, room=1)
    advance(LEASE_S)
    assert await lanes.enter(DOOR, room=1)
    assert await lanes.claim(Offer(10)) == []
    await lanes.release(DOOR)
    assert names(await lanes.claim(Offer(10))) == "a"


@pytest.mark.parametrize("leaves_by", ["withdrawing", "dying"])
async def test_a_door_that_left_keeps_no_turn_waiting(lanes, advance, leaves_by):
    lease = await hold(lanes)
    await lanes.enter(DOOR, room=1)
    await lanes.release(lease, more=True)
    assert await lanes.claim(Offer(10)) == []
    if leaves_by == "dying":
        advance(LEASE_S)
    else:
        await lanes.release(DOOR)
    assert names(await lanes.claim(Offer(10))) == "a"


async def test_thousands_of_lanes_are_taken_renewed_and_recovered_at_once(lanes, advance):
    wanted = [f"{number:05}" for number in range(9000)]
    await lanes.revive(on_one_route(wanted))
    leases = await claim(lanes, 10_000)
    assert [lease.lane for lease in leases] == wanted
    assert await lanes.renew(leases) == []
    advance(LEASE_S)
    recovered = []
    while taken := await lanes.claim(Offer(10_000)):
        recovered += taken
    assert [lease.lane for lease in recovered] == wanted


async def test_a_waiting_claim_is_woken_and_finds_a_lapse_by_itself(
    backend_url, connect, background
):
    lanes = (await connect(backend_url, lease_s=0.2)).lanes
    waiting = background(claim(lanes, 1))
    await until(lambda: is_blocked(lanes, backend_url))
    await lanes.wake("a", "main")
    [abandoned] = await soon(waiting)
    [recovered] = await soon(claim(lanes, 1))
    assert recovered.lane == "a"
    assert recovered != abandoned


async def test_a_claim_cancelled_at_any_moment_loses_nothing(backend_url, connect):
    lanes = (await connect(backend_url)).lanes
    for steps in range(40):
        claiming = asyncio.create_task(claim(lanes, 1))
        await lanes.wake("a", "main")
        for _ in range(steps):
            await asyncio.sleep(0)
        [lease] = await soon(claim(lanes, 1) if claiming.cancel() else claiming)
        await lanes.release(lease)
        assert await lanes.inspect("a") == LaneState()


async def fill(lanes, **ready):
    for route, count in ready.items():
        await lanes.revive({f"{route}{number}": route for number in range(count)})


async def shares(lanes, offer):
    return Counter(lease.route for lease in await lanes.claim(offer))


async def test_routes_with_fewer_turns_catch_up_and_one_may_have_all_that_is_spare(lanes):
    await fill(lanes, busy=500, calm=200, quiet=2)
    assert await shares(lanes, Offer(102, {"busy": 40})) == {"busy": 30, "calm": 70, "quiet": 2}
    assert await shares(lanes, Offer(1000)) == {"busy": 470, "calm": 130}


async def test_equal_routes_take_turns(lanes):
    await fill(lanes, x=3, y=3)
    assert [(await lanes.claim(Offer(1)))[0].route for _ in range(4)] == list("xyxy")


async def test_a_full_worker_takes_only_for_routes_below_the_floor(lanes):
    await fill(lanes, hung=50, calm=50, quiet=50)
    full = Offer(0, {"hung": 20, "calm": 3}, floor=5, at_a_stretch=10)
    assert await shares(lanes, full) == {"calm": 2, "quiet": 5}
    assert (await shares(lanes, replace(full, at_a_stretch=4))).total() == 4


async def test_a_full_worker_hears_of_another_route_and_not_of_more_for_the_same(
    backend_url, connect, background
):
    lanes = (await connect(backend_url)).lanes
    await fill(lanes, hung=2)
    assert await lanes.claim(Offer(0)) == []
    waiting = background(lanes.wait())
    await lanes.wake("a", "hung")
    await lanes.inspect("a")
    assert not waiting.done()
    await lanes.wake("b", "calm")
    await soon(waiting)
