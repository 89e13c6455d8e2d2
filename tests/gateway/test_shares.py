"""Routes share a worker's turn slots."""

import asyncio

from tests.gateway.driving import ended, post
from tests.support.scripting import eventually


def routes(agent, *names):
    route = {"agent": "gated", "channel": {"kind": "api"}, "turns_per_hour": 0}
    return {
        "agents": {"gated": {"kind": "python", "target": agent.reply}},
        "routes": dict.fromkeys(names, route),
    }


async def test_a_route_that_hangs_in_every_slot_keeps_no_other_waiting(embedded, agent):
    async with embedded(config=routes(agent, "hung", "calm"), max_concurrent_turns=8) as chat:
        sent = await asyncio.gather(*(post(chat, "slow", f"user{n}") for n in range(30)))
        await agent.running(8)
        chat.route = "calm"
        assert (await chat.say("hi")).answer == "re hi"
        assert agent.heard.count("slow") == 8

        chat.route = "hung"
        agent.gate.set()
        assert {(await ended(chat, each))["status"] for each in sent} == {"answered"}


async def test_however_many_routes_hang_a_worker_stays_within_half_again(embedded, agent):
    names = [f"route{n}" for n in range(8)]
    async with embedded(config=routes(agent, *names), max_concurrent_turns=4) as chat:
        for chat.route in names:
            await asyncio.gather(*(post(chat, "slow", f"user{n}") for n in range(4)))
        await agent.running(6)
        assert chat.gateway.metrics.running_turns == 6
        agent.gate.set()
        await eventually(lambda: len(agent.turns) == 32)
