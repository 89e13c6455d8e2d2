import pytest

import bridge.testing
from benchmarks.space import FILE_BYTES, canaries_in, churn


@pytest.mark.slow
async def test_a_state_that_grows_every_turn_reuses_its_space():
    async def note(turn):
        turn.state["notes"] = [*turn.state.get("notes", []), "<otternote0-0>".ljust(197)]
        return "noted"

    async with bridge.testing.gateway({"target": note, "state": {"notes": "thread"}}) as chat:
        store, sizes = chat.gateway.store, []
        for _ in range(2):
            # These write 100 MB of state.
            for _ in range(1000):
                assert (await chat.say("more")).answer == "noted"
                sizes += await store.query(lambda tx: tx.scalars(FILE_BYTES))
            await chat.delete()
            assert not canaries_in(chat.gateway.settings.data_dir)
        assert max(sizes) < 10_000_000


@pytest.mark.slow
async def test_under_churn_the_file_follows_its_live_data_and_keeps_no_trace():
    result = await churn(threads=40, rounds=48, scale=7, patient=True)

    most_live = max(live for _, live in result.sizes)
    assert result.written > 10 * most_live > 10 * 4_000_000
    assert result.bounded
    assert not result.traces
    assert not result.missing
    assert result.rows_left == {"installation": 1, "processes": 1}
    assert result.file_left < 6_000_000
