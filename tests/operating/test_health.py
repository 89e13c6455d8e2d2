"""Each fault is in the status and the metrics while it lasts, and only then."""

import asyncio
import time
from types import SimpleNamespace

import bridge.testing
from bridge import Retry
from bridge.channels.base import Refused
from bridge.threads.records import start_runs
from bridge.workers.listeners import _persist
from tests.gateway.driving import Gated, deferred, ended, hook, post, put_back, travel, until
from tests.operating.test_monitoring import samples
from tests.support.telegram import FakeTelegram


async def faults(chat):
    return [each["kind"] for each in (await chat.call("GET", "/api/status")).json["faults"]]


async def shows(chat, *kinds):
    async def look():
        metrics = [s.labels["kind"] for s in await samples(chat) if s.name == "threadbridge_fault"]
        return metrics == await faults(chat) == list(kinds)

    await until(look)


async def test_a_message_without_a_slot_starves_and_one_behind_its_own_thread_does_not(
    database_url,
):
    agent, settings = Gated(), {"database_url": database_url, "max_concurrent_turns": 1}
    async with bridge.testing.gateway(agent.reply, **settings) as chat:
        await post(chat, "slow")
        await post(chat, "next")
        await agent.running()
        travel(chat, 100)
        assert await faults(chat) == []
        waiting = await post(chat, "hi", "another")
        assert await faults(chat) == []
        travel(chat, 200)
        await shows(chat, "starved")
        agent.gate.set()
        await ended(chat, waiting)
        await shows(chat)


async def test_a_turn_that_never_ends_is_stuck_and_one_that_was_long_paused_is_not(database_url):
    gate, resumed = asyncio.Event(), asyncio.Event()

    async def agent(turn):
        if turn.text == "ask":
            await turn.ask("Sure?")
        resumed.set()
        await gate.wait()

    async with bridge.testing.gateway(agent, database_url=database_url) as chat:
        await chat.say("ask")
        travel(chat, 2000)
        await post(chat, "yes")
        await resumed.wait()
        assert await faults(chat) == []
        resumed.clear()
        await post(chat, "hang", "another")
        await resumed.wait()
        travel(chat, 4000)
        assert await faults(chat) == ["stuck"]
        gate.set()
        await shows(chat)


async def test_an_agent_that_is_down_is_one_fault_however_long_its_turns_wait():
    async def agent(turn):
        raise Retry(3000)

    async with bridge.testing.gateway(agent) as chat:
        for user in "abcde":
            await put_back(chat, await post(chat, "hi", user))
        travel(chat, 1000)
        await shows(chat, "agent_down")


async def test_an_agent_that_blocks_the_loop_is_named_for_a_minute(database_url):
    async def agent(turn):
        while not chat.gateway.metrics.last_blocked:
            time.sleep(0.01)

    async with bridge.testing.gateway(agent, database_url=database_url) as chat:
        await chat.say("hi")
        await shows(chat, "agent_blocks")
        [fault] = (await chat.call("GET", "/api/status")).json["faults"]
        assert fault["route"] == chat.route
        assert "test_health.py:" in fault["detail"]
        travel(chat, 100)
        await shows(chat)


async def test_a_message_that_two_workers_died_under_is_named_until_it_ends(database_url):
    agent = Gated()
    async with bridge.testing.gateway(agent.reply, database_url=database_url) as chat:
        message = (await post(chat, "slow")).json["message_id"]
        await agent.running()
        for expected in ([], ["workers_dying"]):
            await chat.gateway.store.transact(start_runs, [int(message)])
            await shows(chat, *expected)
        [fault] = (await chat.call("GET", "/api/status")).json["faults"]
        assert f"at least 2 times while message {message} " in fault["detail"]
        thread = (await chat.call("GET", f"messages/{message}")).json["thread_id"]
        await chat.call("POST", "thread/cancel", json={"thread_id": thread})
        await shows(chat)


async def test_a_dead_token_shows_when_a_reply_is_refused():
    async with (
        FakeTelegram() as telegram,
        bridge.testing.gateway(route={"channel": telegram.config() | {"token": "1:dead"}}) as chat,
    ):
        await hook(chat, telegram, telegram.message(5, "hi"))
        await shows(chat, "credentials_refused")


async def test_a_dead_token_shows_on_a_listener_that_has_nothing_to_send():
    settings = {"secret_key": "s", "allow_private_urls": True}
    async with FakeTelegram() as telegram, bridge.testing.gateway(**settings) as chat:
        for change, expected in (({"token": "1:dead"}, ["not_receiving"]), ({}, [])):
            table = {"agent": "echo", "channel": telegram.config(polling=True) | change}
            await chat.call("PUT", "/api/conversations/shop", json=table)
            await shows(chat, *expected)


async def test_a_listener_that_is_refused_tries_again_soon_and_then_seldom(monkeypatch):
    waits = []

    async def wait(seconds):
        waits.append(seconds)

    async def dial():
        if len(waits) < 7:
            raise Refused("the token is wrong")

    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "sleep", wait)
        await _persist(SimpleNamespace(name="shop"), "listen", dial, {}, once=True)
    assert waits == [10, 20, 40, 80, 160, 300, 300]


async def test_a_quiet_route_whose_sends_all_fail_is_stuck_after_a_minute(database_url):
    async with FakeTelegram() as telegram:
        route = {"channel": telegram.config()}
        async with bridge.testing.gateway(route=route, database_url=database_url) as chat:
            telegram.refuse(503, chat=1, times=100)
            await hook(chat, telegram, telegram.message(1, "hi"))
            await deferred(chat)
            assert await faults(chat) == []
            travel(chat, 100)
            await shows(chat, "stuck")
            [fault] = (await chat.call("GET", "/api/status")).json["faults"]
            assert "every send has failed" in fault["detail"]
            assert "503" in fault["detail"]
            await hook(chat, telegram, telegram.message(2, "hi"))
            await shows(chat)


async def test_a_provider_that_is_down_is_told_from_one_reply_that_is_stuck(database_url):
    async with FakeTelegram() as telegram:
        route = {"channel": telegram.config()}
        async with bridge.testing.gateway(route=route, database_url=database_url) as chat:
            telegram.refuse(429, retry_after=3000)
            await hook(chat, telegram, telegram.message(1, "hi"))
            await deferred(chat)
            assert await faults(chat) == []
            travel(chat, 1000)
            assert await faults(chat) == ["stuck"]
            for _ in range(40):
                telegram.refuse(503)
            await hook(chat, telegram, *(telegram.message(n, "hi") for n in range(2, 8)))
            await shows(chat, "provider_down")
