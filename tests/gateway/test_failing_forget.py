"""One agent's failing `forget` holds up no erasure but its own threads'."""

import asyncio
import time

import pytest

from bridge.erasure import retention, routes
from bridge.runtime.news import Job
from bridge.workers import jobs
from tests.gateway.driving import travel, until

called = []


async def fails(generation):
    called.append(generation)
    raise OSError("down")


async def hangs(generation):
    await asyncio.Event().wait()


async def fails_for_the_first(generation):
    called.append(generation)
    if generation == called[0]:
        raise OSError("down")


async def echo(turn):
    return turn.text


def config(hook):
    called.clear()
    agent = {"kind": "python", "target": echo}
    route = {"channel": {"kind": "api"}, "forget_idle_seconds": 3600}
    return {
        "agents": {"bad": agent | {"forget": f"{__name__}:{hook}"}, "good": agent},
        "routes": {"bad": route | {"agent": "bad"}, "good": route | {"agent": "good"}},
    }


async def talk(chat, route, *users):
    chat.route = route
    for user in users:
        await chat.say("hi", user=user)


async def listed(chat, route):
    found = await chat.gateway.store.query(
        lambda tx: tx.all(retention._QUIETEST_THREADS, route=route, cursor=0)
    )
    return len(found)


@pytest.mark.parametrize("hook", ["fails", "hangs"])
async def test_idle_threads_of_other_routes_are_forgotten(gateway, hook):
    async with gateway(config=config(hook), lease_seconds=1) as chat:
        await talk(chat, "bad", "a")
        await talk(chat, "good", "b")
        travel(chat, 7200)
        await chat.gateway.retention.forget_idle_threads()

        async def gone():
            return not await listed(chat, "good")

        await until(gone)
        assert await listed(chat, "bad") == 1


async def test_a_route_is_erased_past_a_thread_that_fails(gateway, monkeypatch):
    monkeypatch.setattr(routes, "_NEXT_THREADS", routes._NEXT_THREADS.limit(1))
    async with gateway(config=config("fails_for_the_first"), secret_key="k" * 44) as chat:
        made = {"agent": "bad", "channel": {"kind": "api"}}
        assert (await chat.call("PUT", "/api/conversations/made", json=made)).status < 300
        await talk(chat, "made", "a", "b", "c")
        assert (await chat.call("DELETE", "/api/conversations/made")).status == 503
        assert await listed(chat, "made") == 1


async def test_a_teardown_that_fails_is_tried_less_and_less_often(embedded, monkeypatch):
    async with embedded(config=config("fails")) as chat:
        await talk(chat, "bad", "a")
        [row] = await chat.gateway.store.query(
            lambda tx: tx.all(retention._QUIETEST_THREADS, route="bad", cursor=0)
        )
        await chat.gateway.store.transact(retention.close_generations, [row.generation_id], 1)
        runner = jobs.JobRunner(chat.gateway)

        class Clock:
            now, time = 1, time.time
            monotonic = staticmethod(lambda: Clock.now)

        monkeypatch.setattr(jobs, "time", Clock)
        for Clock.now in range(1, 1200, 5):
            await runner._run(Job.TEAR_DOWN, row.generation_id)
        assert 20 < len(called) < 40
