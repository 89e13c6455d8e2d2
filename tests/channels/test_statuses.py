"""Every channel reads an HTTP status and a wait alike, through a real gateway."""

import math
import time
from contextlib import asynccontextmanager
from datetime import datetime

import pytest
from aiohttp import web

import bridge.testing
from bridge.channels.api import CallbackChannel
from bridge.channels.base import Deferred, UnknownOutcome
from bridge.values.waits import LONGEST_WAIT_S
from tests.gateway.driving import deferred, deliveries
from tests.support import cases, teams_cases
from tests.support.google_chat_cases import GoogleChat

pytestmark = pytest.mark.usefixtures("short_backoff")

KINDS = [
    cases.Api,
    cases.TelegramWebhook,
    cases.SlackEvents,
    cases.WhatsApp,
    cases.FacebookMessenger,
    cases.TwilioSms,
    cases.Discord,
    teams_cases.Direct,
    GoogleChat,
]


@pytest.fixture
def running(database_url):
    @asynccontextmanager
    async def start(kind, **route):
        async with kind.provider() as fake:
            case = kind(fake)
            route["channel"] = case.config()
            async with bridge.testing.gateway(route=route, database_url=database_url) as case.chat:
                await case.ready()
                yield case

    return start


def answers(case, status, retry_after=None, **when):
    headers = {"Retry-After": retry_after} if retry_after else {}
    case.fake.answer_with(lambda: web.Response(status=status, headers=headers), **when)


async def sent(case, count):
    await case.fake.wait_until(lambda: len(case.texts()) >= count)
    return case.texts()


@pytest.mark.parametrize("kind", KINDS)
async def test_a_part_that_may_have_arrived_is_held_and_no_other(running, kind):
    async with running(kind, unknown_outcome="hold") as case:
        for status in (500, 502, 504, 524, 408, 425, 429, 503):
            answers(case, status, "0.01", text=f"said {status}")
            await case.deliver(case.message(f"said {status}"))
        assert await sent(case, 4) == ["said 408", "said 425", "said 429", "said 503"]
        held = await deliveries(case.chat, "held", 4)
        assert sorted(part["reason"][-3:] for part in held) == ["500", "502", "504", "524"]


@pytest.mark.parametrize("kind", KINDS)
async def test_an_outage_behind_a_proxy_is_outlasted_by_default(running, kind):
    async with running(kind) as case:
        for status in (500, 502):
            answers(case, status, "0.01", times=6)
        await case.deliver(case.message("one"), case.message("two"))
        assert await sent(case, 2) == ["one", "two"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_wait_of_nan_loses_nothing(running, kind):
    async with running(kind) as case:
        answers(case, 503, "NaN")
        await case.deliver(case.message("one"), case.message("two"))
        assert await sent(case, 2) == ["one", "two"]


@pytest.mark.parametrize("kind", [cases.TelegramWebhook, cases.Discord])
async def test_nor_does_one_in_the_providers_body(running, kind):
    async with running(kind) as case:
        case.fake.rate_limit(math.nan)
        await case.deliver(case.message("one"))
        assert await sent(case, 1) == ["one"]


@pytest.mark.parametrize("asked", ["99999999999", "Fri, 31 Dec 9999 23:59:59 GMT"])
async def test_a_wait_of_years_is_an_hour(running, asked):
    async with running(cases.Api) as case:
        answers(case, 429, asked)
        await case.deliver(case.message("one"))
        due_at = datetime.fromisoformat((await deferred(case.chat))["next_retry_at"]).timestamp()
        assert due_at - time.time() == pytest.approx(LONGEST_WAIT_S, abs=60)


@pytest.mark.parametrize("asked", [math.nan, math.inf, "soon"])
async def test_a_channels_own_unusable_wait_loses_nothing(running, monkeypatch, asked):
    errors, send = [Deferred("busy", retry_after_s=asked)], CallbackChannel.send

    async def busy_once(channel, outgoing):
        if errors:
            raise errors.pop()
        return await send(channel, outgoing)

    monkeypatch.setattr(CallbackChannel, "send", busy_once)
    async with running(cases.Api) as case:
        await case.deliver(case.message("one"))
        assert await sent(case, 1) == ["one"]


def test_a_wait_is_safe_whenever_it_is_set():
    error = UnknownOutcome("busy", retry_after_s=-1)
    assert error.retry_after_s is None
    error.retry_after_s = 10**12
    assert error.retry_after_s == LONGEST_WAIT_S
