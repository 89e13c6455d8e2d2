"""No provider, route, chat or crowd of unprompted sends stops the other replies."""

import asyncio
import math
import time
from datetime import UTC, datetime

import pytest

from bridge.channels.api import CallbackChannel
from bridge.channels.base import Pace, Rate
from bridge.delivery import releasing, settling
from bridge.delivery.accounts import accounts_down
from bridge.delivery.slots import SendSlots
from bridge.values.messages import Target
from tests.gateway.driving import deferred, delete, deliveries, hook, post, until
from tests.support.callbacks import FakeApplication

USERS = [f"u{n}" for n in range(8)]


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(releasing, "backoff_s", lambda _: 0.05)
    monkeypatch.setattr(settling, "_LONGEST_BACKOFF_S", 0.02)


def paced(monkeypatch, interval_s):
    pace = Pace(account=Rate(interval_s=interval_s))
    monkeypatch.setattr(CallbackChannel, "pace", lambda *_: pace)


async def account(chat):
    return (await chat.gateway.store.query(accounts_down)).get("test")


async def stopped(chat):
    return (await chat.call("GET", "deliveries")).json["items"]


def mend(fake):
    fake._scripts.clear()


async def schedule(chat, users, text):
    """They fall due together."""
    gateway, at = chat.gateway, time.time() + 3600
    route, when = gateway.routing.known["test"], datetime.fromtimestamp(at, UTC)
    sends = [gateway.sending.send(route, Target(user), text, send_at=when) for user in users]
    for record_id, _ in await asyncio.gather(*sends):
        await gateway.jobs.defer("send_scheduled", record_id, 0)


async def test_a_hung_provider_takes_no_turn_slot_and_not_every_send_slot(gateway, application):
    users = [f"u{n}" for n in range(30)]
    release = application.hang(accepted=False, times=math.inf)
    async with FakeApplication() as healthy:
        routes = {
            name: {"agent": "echo", "channel": fake.config()}
            for name, fake in (("test", application), ("other", healthy))
        }
        limits = {"max_concurrent_turns": 2, "max_concurrent_sends": 8, "settle_seconds": 60}
        async with gateway(config={"routes": routes}, **limits) as chat:
            await asyncio.gather(*(chat.say("hi", user=user) for user in users))
            await deliveries(chat, "pending")
            body = {"user": "well", "text": "hello"}
            await chat.call("POST", "/api/conversations/other/messages", json=body)
            assert await healthy.wait_for_texts("well", 1) == ["hello"]
            assert len(application.calls) == 8
            release.set()
            await application.wait_until(lambda: len(application.events) == len(users))
            assert len(application.calls) == len(users)


async def test_a_freed_slot_goes_to_the_route_with_fewest_and_there_to_a_reply():
    slots, order = SendSlots(16), []
    assert [slots.take("a") for _ in range(17)].count(True) == 16
    assert [slots.take("b") for _ in range(3)] == [True, True, False]

    async def wait(route, precedence):
        assert await slots.wait(route, (precedence, 0), 30)
        order.append((route, precedence))

    waiting = [asyncio.create_task(wait(*each)) for each in (("a", 0), ("b", 2), ("b", 0))]
    assert not await slots.wait("b", (0, -1), 0.01)
    for _ in range(5):
        slots.give_back("a")
    await asyncio.gather(*waiting)
    assert order == [("b", 0), ("b", 2), ("a", 0)]
    assert not slots.take("a")


@pytest.mark.parametrize("fault", ["hang", "drop", 500, 503])
async def test_an_outage_pauses_the_account_and_all_go_in_order_after(gateway, application, fault):
    if fault in ("hang", "drop"):
        getattr(application, fault)(accepted=False, times=math.inf)
    else:
        application.refuse(fault, times=math.inf)
    async with gateway(route={"channel": application.config()}, settle_seconds=0.3) as chat:
        for text in ("first", "second"):
            await asyncio.gather(*(chat.say(text, user=user) for user in USERS))
        assert (await until(lambda: account(chat))).cause == "unavailable"
        tried = len(application.calls)
        await application.wait_until(lambda: len(application.calls) > tried + 5)
        mend(application)
        for user in USERS:
            assert await application.wait_for_texts(user, 2) == ["first", "second"]
        assert (await stopped(chat), await account(chat)) == ([], None)


async def test_a_lone_chat_outlasts_an_outage_too(gateway, application):
    application.drop(accepted=False, times=12)
    async with gateway(route={"channel": application.config()}) as chat:
        await chat.say("first")
        await chat.say("second")
        assert await application.wait_for_texts("user", 2) == ["first", "second"]


@pytest.mark.slow
async def test_a_dead_token_pauses_the_account_across_a_restart_and_past_a_day(
    gateway, telegram, monkeypatch, clock
):
    monkeypatch.setattr(releasing, "backoff_s", lambda _: 3600)
    telegram.refuse(401, "Unauthorized", times=math.inf)
    route = {"channel": telegram.config()}
    async with gateway(route=route) as chat:
        await hook(chat, telegram, telegram.message(1, "first"))
        down = await until(lambda: account(chat))
        assert (down.cause, "token" in down.reason) == ("credentials", True)
        await telegram.wait_until(lambda: len(telegram.called("sendMessage")) == 2)
        await deferred(chat)
    async with gateway(route=route) as chat:
        await hook(chat, telegram, telegram.message(1, "second"), telegram.message(2, "other"))

        async def all_wait():
            parts = await deliveries(chat, "pending", 3)
            return sum("account is down" in (part["reason"] or "") for part in parts) == 2

        await until(all_wait)
        assert (len(telegram.called("sendMessage")), await account(chat)) == (2, down)
        clock.shift(2 * 86_400)
        await telegram.wait_until(lambda: len(telegram.called("sendMessage")) == 3)
        await until(all_wait)
        mend(telegram)
        part = (await deliveries(chat, "pending"))[0]
        await chat.call("POST", f"deliveries/{part['id']}/retry")
        assert await telegram.wait_for_texts(1, 2) == ["first", "second"]
        assert await telegram.wait_for_texts(2, 1) == ["other"]


async def test_a_parked_reply_is_deleted_with_its_thread(gateway, application):
    application.refuse(503, times=math.inf)
    async with gateway(route={"channel": application.config()}) as chat:
        await asyncio.gather(*(chat.say("hi", user=user) for user in USERS))
        await until(lambda: account(chat))
        await chat.say("violet")

        async def deleted():
            return (await delete(chat)).status == 200

        await until(deleted)
        await chat.say("again")
        mend(application)
        assert await application.wait_for_texts("user", 1) == ["again"]


async def test_a_callback_that_always_fails_pauses_nothing(gateway, application):
    application.refuse(500, chat="user", times=math.inf)
    async with gateway(route={"channel": application.config()}) as chat:
        await chat.say("hi")
        await application.wait_until(lambda: len(application.calls) > 10)
        assert await account(chat) is None


async def test_chats_that_are_told_to_wait_pause_nothing(gateway, application):
    application.rate_limit(140, times=len(USERS))
    async with gateway(route={"channel": application.config()}) as chat:
        await asyncio.gather(*(chat.say("hi", user=user) for user in USERS))
        await deliveries(chat, "pending", len(USERS))
        assert await account(chat) is None


async def test_a_provider_that_delivers_and_never_answers_gets_a_bounded_number_of_copies(
    gateway, application, monkeypatch
):
    monkeypatch.setattr(settling, "_MOST_UNANSWERED", 7)
    application.hang(accepted=True, times=math.inf)
    async with gateway(route={"channel": application.config()}, settle_seconds=0.2) as chat:
        await chat.say("hi")
        [held] = await deliveries(chat, "held")
        assert (len(application.calls), held["reason"]) == (7, "no answer within 0.2 s")


async def test_a_part_that_alone_gets_no_answer_is_held(gateway, application):
    application.drop(accepted=False, text="poison", times=math.inf)
    async with gateway(route={"channel": application.config()}) as chat:
        await chat.say("poison")

        async def held():
            await chat.say("fine", user="other")
            return await stopped(chat)

        [part] = await until(held)
        assert (part["status"], part["text"]) == ("held", "poison")


async def test_replies_go_ahead_of_other_addresses_scheduled_sends(
    gateway, application, monkeypatch
):
    paced(monkeypatch, 0.2)
    users = [f"u{n}" for n in range(60)]
    async with gateway(route={"channel": application.config(), "pace_sends": True}) as chat:
        await schedule(chat, users, "offer")
        await until(lambda: chat.history(users[-1]))
        await post(chat, "hello", "customer")
        await post(chat, "me too", users[-1])
        assert await application.wait_for_texts("customer", 1) == ["hello"]
        assert await application.wait_for_texts(users[-1], 2) == ["offer", "me too"]
        assert len(application.events) < len(users) / 2


async def test_scheduled_sends_all_go_within_the_accounts_rate(gateway, application, monkeypatch):
    paced(monkeypatch, 0.025)
    async with gateway(route={"channel": application.config(), "pace_sends": True}) as chat:
        began = time.monotonic()
        await schedule(chat, [f"u{n}" for n in range(41)], "offer")
        await application.wait_until(lambda: len(application.events) == 41)
        assert time.monotonic() - began > 0.95
        assert len(application.calls) == 41
