"""Questions whose sends fail, or have no outcome."""

import pytest

from bridge.config.routes import Notices
from bridge.intake.unsent import UNDELIVERED
from tests.gateway.driving import (
    deliveries,
    hook,
    operate,
    statuses,
    transcript,
    unanswered_in_an_outage,
    until,
)
from tests.gateway.test_questions import asks, button

FAILED = Notices().failed


async def inbox(chat):
    return [item["reason"] for item in (await chat.call("GET", "/api/inbox")).json["items"]]


@pytest.mark.parametrize(("request_text", "typed"), [("refund", "yes"), ("form", "hello?")])
async def test_a_text_does_not_answer_a_question_that_is_being_sent_again(
    gateway, telegram, request_text, typed
):
    async with gateway(asks, route={"channel": telegram.config()}) as chat:
        asked = await unanswered_in_an_outage(chat, telegram, request_text)
        await hook(chat, telegram, telegram.message(asked, typed))
        assert await statuses(chat, asked) == ["paused", "accepted"]


async def test_a_press_does_and_the_question_is_then_not_sent_again(gateway, telegram):
    async with gateway(asks, route={"channel": telegram.config()}) as chat:
        asked = await unanswered_in_an_outage(chat, telegram, "refund")
        await hook(chat, telegram, telegram.press(asked, button(telegram, asked, 0)))

        async def waiting():
            parts = await deliveries(chat, "pending")
            own = [part["text"] for part in parts if part["thread_id"].endswith(f":{asked}")]
            return "said Yes" in own and own

        assert await until(waiting) == ["said Yes"]


@pytest.mark.parametrize("status", ["failed", "held"])
async def test_a_question_that_has_stopped_is_put_again_when_its_sender_writes(
    gateway, telegram, status
):
    route = {"channel": telegram.config(), "unknown_outcome": "hold"}
    async with gateway(asks, route=route) as chat:
        telegram.refuse() if status == "failed" else telegram.drop(accepted=False)
        await hook(chat, telegram, telegram.message(5, "form"))
        await deliveries(chat, status)
        await hook(chat, telegram, telegram.message(5, "hello?"))
        assert await telegram.wait_for_texts(5, 1) == ["Name?"]
        assert await inbox(chat) == []
        await hook(chat, telegram, telegram.message(5, "Ann"))
        await telegram.wait_for_texts(5, 2)
        await hook(chat, telegram, telegram.message(5, "Ulm"))
        assert (await telegram.wait_for_texts(5, 4))[2:] == ["Ann of Ulm", "re hello?"]


async def test_one_that_fails_again_fails_its_turn_which_an_operator_can_retry(gateway, telegram):
    async with gateway(asks, route={"channel": telegram.config()}) as chat:
        telegram.refuse(400, text="Name?", times=2)
        for text in ("form", "one"):
            await hook(chat, telegram, telegram.message(5, text))
            await deliveries(chat, "failed")
        await hook(chat, telegram, telegram.message(5, "two"))
        assert await telegram.wait_for_texts(5, 3) == [FAILED, "re one", "re two"]
        record = (await transcript(chat, 5))[0]
        assert (record["status"], record["reason"]) == ("failed", UNDELIVERED)
        assert await inbox(chat) == ["failed_turn"]
        await operate(chat, "retry", 5, message_id=record["message_id"])
        assert (await telegram.wait_for_texts(5, 4))[3] == "Name?"


async def test_nobody_reads_that_a_question_which_they_never_saw_has_expired(gateway, telegram):
    route = {"channel": telegram.config(), "question_expiry_seconds": 0.3}
    async with gateway(asks, route=route, lease_seconds=1) as chat:
        telegram.rate_limit(600)
        await hook(chat, telegram, telegram.message(5, "form"))
        assert await telegram.wait_for_texts(5, 1) == [FAILED]
        assert await statuses(chat, 5) == ["failed"]


async def test_discarding_an_unsent_question_cancels_its_turn(gateway, telegram):
    async with gateway(asks, route={"channel": telegram.config()}) as chat:
        telegram.rate_limit(600)
        await hook(chat, telegram, telegram.message(5, "form"))
        [part] = await deliveries(chat, "pending")
        await hook(chat, telegram, telegram.message(5, "hello?"))
        await chat.call("POST", f"deliveries/{part['id']}/discard")
        assert await telegram.wait_for_texts(5, 1) == ["re hello?"]
        assert await statuses(chat, 5) == ["cancelled", "answered"]


async def test_discarding_one_that_may_have_arrived_leaves_it_to_be_answered(gateway, telegram):
    route = {"channel": telegram.config(), "unknown_outcome": "hold"}
    async with gateway(asks, route=route) as chat:
        telegram.drop()
        await hook(chat, telegram, telegram.message(5, "refund"))
        [part] = await deliveries(chat, "held")
        await chat.call("POST", f"deliveries/{part['id']}/discard")
        await hook(chat, telegram, telegram.message(5, "yes"))
        assert await telegram.wait_for_texts(5, 2) == ["Refund?", "said Yes"]
