import asyncio

import pytest

from bridge.values import batching
from bridge.values.batching import Batcher


@pytest.fixture
def gathering(monkeypatch):
    """Makes a batcher that has just had a rush, and would wait for minutes."""
    for name in ("_WAIT_S_AN_ITEM", "_LONGEST_WAIT_S"):
        monkeypatch.setattr(batching, name, 600)
    monkeypatch.setattr(batching, "_HALF_LIFE_S", float("inf"))

    async def after(rush):
        sizes = []

        async def work(items):
            sizes.append(len(items))
            return items

        batcher = Batcher(work, gathers=True)
        await asyncio.gather(*map(batcher.submit, range(rush)))
        return batcher, sizes

    return after


async def test_a_trickle_after_a_rush_shares_one_batch_and_keeps_its_order(gathering):
    batcher, sizes = await gathering(20)
    futures = []
    for item in range(20):
        futures.append(batcher.submit(item))
        await asyncio.sleep(0)
    assert await asyncio.wait_for(asyncio.gather(*futures), 5) == list(range(20))
    assert sizes == [20, 20]


async def test_a_few_items_make_the_next_wait_for_nothing(gathering):
    batcher, sizes = await gathering(7)
    assert await asyncio.wait_for(batcher.submit("alone"), 5) == "alone"
    assert sizes == [7, 1]


@pytest.mark.parametrize("ending", ["_LONGEST_WAIT_S", "_HALF_LIFE_S"])
async def test_the_wait_ends_though_no_more_come(gathering, monkeypatch, ending):
    batcher, sizes = await gathering(20)
    monkeypatch.setattr(batching, ending, 1e-9)
    assert await asyncio.wait_for(batcher.submit("last"), 5) == "last"
    assert sizes == [20, 1]
