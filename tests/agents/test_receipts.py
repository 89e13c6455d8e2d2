"""A receipt says what an agent may still hold."""

import asyncio

import pytest
from langgraph.store.memory import InMemoryStore

from bridge.testing import gateway


async def held_after_erasing(table):
    async with gateway(table) as chat, asyncio.timeout(60):
        await chat.say("Hi", user="violet")
        erasure = (await chat.call("POST", "/api/erasures", json={"address": "violet"})).json
        while not erasure["receipt"]:
            await asyncio.sleep(0.02)
            erasure = (await chat.call("GET", f"/api/erasures/{erasure['id']}")).json
    return list(erasure["receipt"]["agents_may_hold"].values())


async def test_an_http_agent_may_hold_what_it_was_sent_unless_it_can_be_told_to_forget(remote):
    [held] = await held_after_erasing(remote.table)
    assert "was sent" in held
    assert await held_after_erasing({**remote.table, "forget_url": f"{remote.url}/forget"}) == []


@pytest.mark.slow
async def test_an_agent_behind_a_protocol_may_hold_the_conversation(ag_ui, a2a):
    assert "was sent" in (await held_after_erasing(ag_ui.table))[0]
    assert "its own history" in (await held_after_erasing(a2a.table))[0]


async def test_a_graph_is_named_only_if_it_has_a_store(desk):
    table = desk.table("langgraph")
    assert await held_after_erasing(table) == []
    table["target"] = desk.graph().copy({"store": InMemoryStore()})
    assert await held_after_erasing(table) == ["what its graph put in its store"]
