import asyncio

from bridge.values.timers import Timers
from tests.support.scripting import eventually


async def test_each_key_rings_once_in_order_unless_it_was_cancelled():
    rung = []
    timers = Timers(0.02, rung.append)
    for key in "abc":
        timers.set(key)
    timers.cancel("a")
    await asyncio.sleep(0.01)
    timers.set("d")
    await eventually(lambda: "d" in rung)
    timers.set("e")
    await eventually(lambda: "e" in rung)
    assert rung == list("bcde")
