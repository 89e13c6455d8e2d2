"""The clock is set back an hour, and nothing waits for it to catch up."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import bridge
from bridge.channels.api import CallbackChannel
from bridge.channels.base import Pace, Rate
from tests.gateway.driving import deferred, deliveries, ended, post, put_back

SWEEPING = {"lease_seconds": 0.5}


@pytest.fixture
def set_back(clock):
    return lambda: clock.shift(-3600)


@pytest.mark.parametrize("restart", [False, True])
async def test_a_paced_route_goes_on(gateway, application, monkeypatch, set_back, restart):
    rate = Rate(interval_s=0.05)
    monkeypatch.setattr(CallbackChannel, "pace", lambda *_: Pace(address=rate, account=rate))
    route = {"channel": application.config(), "pace_sends": True}
    async with AsyncExitStack() as running:
        chat = await running.enter_async_context(gateway(route=route, **SWEEPING))
        await chat.say("one")
        await application.wait_for_texts("user", 1)
        if restart:
            await running.aclose()
        set_back()
        if restart:
            chat = await running.enter_async_context(gateway(route=route, **SWEEPING))
        await chat.say("two")
        assert await application.wait_for_texts("user", 2) == ["one", "two"]


async def test_a_reply_and_a_turn_are_tried_again(gateway, application, set_back):
    tries = []

    def reply(turn):
        tries.append(turn.text)
        if tries == ["one", "two"]:
            raise bridge.Retry(1)
        return turn.text

    application.rate_limit(1)
    async with gateway(reply, route={"channel": application.config()}, **SWEEPING) as chat:
        await chat.say("one")
        await deferred(chat)
        await put_back(chat, sent := await post(chat, "two"))
        set_back()
        assert (await ended(chat, sent))["status"] == "answered"
        assert await application.wait_for_texts("user", 2) == ["one", "two"]


async def test_a_dead_workers_claim_runs_out(gateway, application, set_back, monkeypatch):
    route = {"channel": application.config()}

    async def dies(*_):
        raise asyncio.CancelledError

    with monkeypatch.context() as patch:
        patch.setattr(CallbackChannel, "send", dies)
        async with gateway(route=route, **SWEEPING) as chat:
            await chat.say("one")
            await deliveries(chat, "sending")
    set_back()
    async with gateway(route=route, settle_seconds=0.2, **SWEEPING):
        assert await application.wait_for_texts("user", 1) == ["one"]


async def test_a_paused_account_is_probed(gateway, application, set_back):
    users = [f"u{n}" for n in range(6)]
    application.refuse(503, times=len(users) + 1)
    async with gateway(route={"channel": application.config()}, **SWEEPING) as chat:
        await asyncio.gather(*(chat.say("hi", user=user) for user in users))
        await application.wait_until(lambda: len(application.calls) > len(users))
        set_back()
        await application.wait_until(lambda: len(application.events) == len(users))
