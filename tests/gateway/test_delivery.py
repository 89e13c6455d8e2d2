import time
from datetime import datetime

import pytest

from tests.gateway.driving import (
    THREAD,
    deferred,
    deliveries,
    hook,
    operate,
    problem,
    settled,
    transcript,
    until,
)

NUMBER = "+14155550107"


async def decide(chat, part, decision):
    return await chat.call("POST", f"deliveries/{part['id']}/{decision}")


async def reaches(chat, user, status):
    async def look():
        delivery = (await transcript(chat, user))[0]["delivery"]
        return delivery and delivery["status"] == status and delivery

    return await until(look)


async def test_later_replies_wait_behind_one_that_must_wait(gateway, application, agent):
    application.rate_limit(140)
    route = {"channel": application.config()}
    async with gateway(agent.reply, route=route, max_concurrent_turns=1) as chat:
        await chat.say("one")
        part = await deferred(chat)
        assert 110 < datetime.fromisoformat(part["next_retry_at"]).timestamp() - time.time() <= 140
        await chat.say("two")
        await chat.say("hi", user="other")
        await application.wait_for_texts("other", 1)
        status = (await chat.call("GET", "thread/status", params=THREAD)).json
        assert (status["blocked_reply"]["id"], application.texts("user")) == (part["id"], [])
        await decide(chat, part, "retry")
        assert await application.wait_for_texts("user", 2) == ["re one", "re two"]
        assert agent.heard == ["one", "two", "hi"]


async def test_discarding_a_waiting_reply_lets_the_next_one_go(gateway, application):
    application.rate_limit(140)
    async with gateway(route={"channel": application.config()}) as chat:
        await chat.say("one")
        part = await deferred(chat)
        await chat.say("two")
        await decide(chat, part, "discard")
        assert await application.wait_for_texts("user", 1) == ["two"]
        assert (await transcript(chat))[0]["delivery"]["status"] == "discarded"
        assert problem(await decide(chat, part, "retry")) == (409, "conflict")


async def test_a_permanent_refusal_fails_at_once_and_can_be_retried(gateway, application):
    application.refuse(410)
    async with gateway(route={"channel": application.config()}) as chat:
        await chat.say("one")
        await chat.say("two")
        assert await application.wait_for_texts("user", 1) == ["two"]
        [part] = (await chat.call("GET", "deliveries")).json["items"]
        assert (part["text"], part["attempts"], "410" in part["reason"]) == ("one", 1, True)
        await deliveries_drained(chat)
        await decide(chat, part, "retry")
        await reaches(chat, "user", "sent")
        assert application.texts("user") == ["two", "one"]
        assert problem(await decide(chat, part, "retry")) == (404, "not_found")


async def deliveries_drained(chat):
    async def look():
        status = await chat.call("GET", "thread/status", params=THREAD)
        return status.json["blocked_reply"] is None

    await until(look)


async def test_a_retry_does_not_overtake_a_part_on_the_wire(gateway, application):
    application.refuse(410, text="one")
    release = application.hang(text="two", accepted=False)
    async with gateway(route={"channel": application.config()}) as chat:
        await chat.say("one")
        await chat.say("two")
        [part] = await deliveries(chat, "failed")
        assert problem(await decide(chat, part, "retry")) == (409, "send_in_flight")
        release.set()
        await deliveries_drained(chat)
        await decide(chat, part, "retry")
        assert await application.wait_for_texts("user", 2) == ["two", "one"]


async def test_only_the_part_with_an_unknown_outcome_is_sent_again(gateway, telegram):
    telegram.drop(text="bbb")
    reply = "\n\n".join(letter * 4000 for letter in "abc")
    async with gateway(lambda turn: reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "hi"))
        assert [text[0] for text in await telegram.wait_for_texts(5, 4)] == list("abbc")


@pytest.mark.slow
async def test_a_callback_that_times_out_is_sent_again_under_the_same_id(embedded, application):
    application.hang()
    async with embedded(route={"channel": application.config()}, settle_seconds=0.5) as chat:
        record = await chat.say("hi")
        await reaches(chat, "user", "sent")
        assert len(application.called("callback")) >= 2
        assert list(application.events.values()) == [
            {"message_id": record.message_id, "user": "user", "answer": "hi", **THREAD}
        ]


async def test_a_route_may_hold_an_unknown_outcome_for_the_operator(gateway, application):
    application.drop(accepted=False)
    async with gateway(route={"channel": application.config(), "unknown_outcome": "hold"}) as chat:
        await chat.say("one")
        await chat.say("two")
        assert await application.wait_for_texts("user", 1) == ["two"]
        assert [part["text"] for part in await deliveries(chat, "held")] == ["one"]


@pytest.mark.slow
async def test_a_reply_that_was_waiting_leaves_after_a_restart(gateway, application):
    application.rate_limit(1)
    async with gateway(route={"channel": application.config()}) as chat:
        await chat.say("hi")
        await application.wait_until(lambda: application.calls)
    async with gateway(route={"channel": application.config()}, lease_seconds=2):
        assert await application.wait_for_texts("user", 1) == ["hi"]


@pytest.mark.slow
async def test_sends_to_one_chat_are_paced_after_a_burst(gateway, telegram):
    async with gateway(route={"channel": telegram.config(), "pace_sends": True}) as chat:
        began = time.monotonic()
        await hook(chat, telegram, *(telegram.message(5, text) for text in "abcd"))
        assert await telegram.wait_for_texts(5, 4) == list("abcd")
        assert time.monotonic() - began > 0.95


async def test_a_providers_later_report_tells_delivered_from_failed(gateway, whatsapp):
    async with gateway(route={"channel": whatsapp.config()}) as chat:
        for number, report, code in [
            (NUMBER, "delivered", None),
            (NUMBER[:-1] + "8", "failed", 131047),
        ]:
            await operate(chat, "messages", number, text="hi")
            await reaches(chat, number, "accepted")
            sent = whatsapp.sent[number][0]["id"]
            await hook(chat, whatsapp, *[whatsapp.status(number, sent, report, code)] * 2)
            await reaches(chat, number, report)
            assert len(await transcript(chat, number)) == 1
        [part] = await deliveries(chat, "failed")
        assert "131047" in part["reason"]


async def test_a_report_that_overtakes_the_sends_answer_is_kept(gateway, whatsapp):
    release = whatsapp.hang(text="hi")
    async with gateway(route={"channel": whatsapp.config()}) as chat:
        await hook(chat, whatsapp, whatsapp.message(NUMBER, "hi"))
        await whatsapp.wait_for_texts(NUMBER, 1)
        report = whatsapp.status(NUMBER, whatsapp.sent[NUMBER][0]["id"], "failed", 131047)
        await hook(chat, whatsapp, report)
        release.set()
        await settled(chat, NUMBER)
        assert "131047" in (await reaches(chat, NUMBER, "failed"))["reason"]


async def test_a_draft_is_taken_back_when_its_reply_is_discarded(embedded, telegram):
    async def streams(turn):
        yield "Half"
        await telegram.wait_for_texts(-9, 1)
        yield " done"

    telegram.rate_limit(140, method="editMessageText", text="done")
    route = {"channel": telegram.config(), "groups": "all"}
    async with embedded(streams, route=route, lease_seconds=1) as chat:
        await hook(chat, telegram, telegram.message(-9, "hi", user=5))
        await decide(chat, await deferred(chat), "discard")
        await telegram.wait_until(lambda: telegram.called("deleteMessage"))
        assert telegram.texts(-9) == []
