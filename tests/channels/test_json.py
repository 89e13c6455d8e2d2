"""Doors and channels read JSON alike."""

import json
from codecs import BOM_UTF8

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridge.testing
from bridge.values.json_text import json_value, read_json
from tests.channels.test_conversations import running
from tests.gateway.driving import problem
from tests.support import cases
from tests.support.google_chat_cases import GoogleChat

PIECES = ["\\", "\ud83d", "\ude00", "ud83d", "ude00", "u", '"', "é", "\ufeff"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_only_half_a_pair_is_replaced(text):
    mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    body = json.dumps({text: text}).encode()
    assert read_json(body) == json_value(body) == {mended: mended}


def test_one_odd_value_from_a_provider_costs_no_other():
    assert json_value(b'[1e999, NaN, "a\xffb", 1.5]') == [None, None, "a\ufffdb", 1.5]
    assert json_value(b"[" * 100_000) is None


@pytest.mark.parametrize(
    "kind",
    [
        cases.Api,
        cases.TelegramWebhook,
        cases.TelegramPolling,
        cases.SlackEvents,
        cases.SlackSocket,
        cases.WhatsApp,
        cases.FacebookMessenger,
        cases.Instagram,
        cases.Discord,
        GoogleChat,
    ],
)
async def test_text_cut_inside_an_emoji_is_answered(kind):
    async with running(kind, None) as (case, fake):
        await case.deliver(case.message("cut \ud83d"), case.message("whole 😀"))
        await fake.wait_until(lambda: len(case.texts()) == 2)
        assert case.texts() == ["cut \ufffd", "whole 😀"]


async def test_a_door_refuses_a_number_that_is_not_finite_and_stores_nothing():
    async with bridge.testing.gateway() as chat:
        for number in (b"1e999", b"-1E+999", b"NaN", b"Infinity", b"9" * 400 + b".0"):
            for door, body in [
                ("messages", b'{"user": "sam", "text": %b}'),
                ("messages", b'{"user": %b, "text": "hi"}'),
                ("thread/messages", b'{"address": "sam", "text": %b}'),
            ]:
                answer = await chat.call("POST", door, data=body % number)
                assert problem(answer) == (400, "invalid_request")
                assert "not finite" in answer.json["detail"]
        assert (await chat.call("GET", "threads")).json["items"] == []


async def test_a_byte_order_mark_hides_no_depth():
    async with bridge.testing.gateway() as chat:
        answer = await chat.call("POST", "messages", data=BOM_UTF8 + b"[" * 65 + b"]" * 65)
        assert problem(answer) == (400, "too_deep")
