"""A run that shows nothing for a long time does not leave its sender in silence."""

import asyncio

import pytest

import bridge
from bridge.config.notices import Notices
from bridge.turn import endings
from tests.gateway.driving import post, record

DELAYED = Notices().delayed


@pytest.fixture(autouse=True)
def _soon(monkeypatch):
    monkeypatch.setattr(endings, "DELAYED_AFTER_S", 0.35)


@pytest.mark.parametrize("retries", [0, 1])
async def test_a_run_that_hangs_is_told_of_once(gateway, application, retries):
    gate, left = asyncio.Event(), [retries]

    async def agent(turn):
        await gate.wait()
        if left[0]:
            left[0] -= 1
            raise bridge.Retry
        return "Done."

    async with gateway(agent, route={"channel": application.config()}) as chat:
        sent = await post(chat, "hi")
        assert await application.wait_for_texts("user", 1) == [DELAYED]
        assert (await record(chat, sent.json["message_id"]))["notice"] == DELAYED
        gate.set()
        assert await application.wait_for_texts("user", 2) == [DELAYED, "Done."]


async def test_a_reply_that_is_being_shown_needs_no_notice(embedded, application):
    gate = asyncio.Event()

    async def agent(turn):
        turn.stream(turn.text.removeprefix("silent"))
        await gate.wait()

    async with embedded(agent, route={"channel": application.config()}) as chat:
        await post(chat, "Well")
        await post(chat, "silent", user="later")
        await application.wait_for_texts("later", 1)
        gate.set()
        assert await application.wait_for_texts("user", 1) == ["Well"]
