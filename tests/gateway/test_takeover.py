import time
from datetime import UTC, datetime

from tests.gateway.driving import (
    deferred,
    deliveries,
    operate,
    post,
    problem,
    remembered,
    settled,
    travel,
)
from tests.support.scripting import eventually


def in_seconds(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()


async def test_taking_over_ends_the_turn_and_the_agent_later_sees_what_was_said(gateway, agent):
    async with gateway(agent.reply) as chat:
        await post(chat, "slow")
        await agent.running()
        await post(chat, "two")
        await operate(chat, "mode", mode="Manual")
        await eventually(lambda: agent.interrupted)
        assert [record["status"] for record in await settled(chat)] == ["cancelled", "silent"]
        await operate(chat, "messages", text="Sam here")
        await operate(chat, "mode", mode="agent")
        await chat.say("three")
        assert [message.content for message in agent.turns[1].history] == [
            "slow",
            "two",
            "Sam here",
        ]


async def test_taking_over_holds_the_agents_unsent_replies_but_not_the_operators(
    gateway, application
):
    application.rate_limit(140)
    async with gateway(route={"channel": application.config()}, lease_seconds=600) as chat:
        await chat.say("one")
        await deferred(chat)
        await operate(chat, "messages", text="Sam here")
        await operate(chat, "mode", mode="manual")
        assert await application.wait_for_texts("user", 1) == ["Sam here"]
        assert [part["text"] for part in await deliveries(chat, "held")] == ["one"]


async def test_a_thread_can_be_taken_over_before_its_first_message(gateway):
    async with gateway() as chat:
        await operate(chat, "mode", mode="manual")
        assert (await chat.say("hi")).status == "silent"


async def test_a_handoff_sends_its_reply_and_lists_the_thread_as_manual(gateway):
    async def hands_off(turn):
        if turn.text == "human":
            turn.handoff()
        return "ok"

    async with gateway(hands_off) as chat:
        await chat.say("hi", user="other")
        assert (await chat.say("human")).answer == "ok"
        assert (await chat.say("hello?")).status == "silent"
        for mode, user in (("manual", "user"), ("agent", "other")):
            listed = (await chat.call("GET", "threads", params={"mode": mode})).json["items"]
            assert [each["thread_id"] for each in listed] == [chat.thread_id(user)]


async def test_an_operator_send_with_an_id_is_safe_to_repeat(gateway, telegram):
    async with gateway(route={"channel": telegram.config()}) as chat:
        for _ in range(2):
            sent = await operate(chat, "messages", 5, text="Hi", id="1")
            assert (sent.status, sent.json["delivery"]["status"]) == (200, "sent")
        assert problem(await operate(chat, "messages", 5, text="Ho", id="1")) == (409, "id_reused")
        assert telegram.texts(5) == await remembered(chat, 5) == ["Hi"]


async def test_an_operator_send_waits_a_bounded_time_behind_a_turn(embedded, agent):
    async with embedded(agent.reply, sync_door_wait_seconds=0.2) as chat:
        await post(chat, "slow")
        await agent.running()
        assert problem(await operate(chat, "messages", text="Hi")) == (503, "thread_busy")
        agent.gate.set()
        assert len(await settled(chat)) == 1


async def test_a_scheduled_send_leaves_at_its_time_unless_it_is_cancelled(gateway, application):
    async with gateway(route={"channel": application.config()}) as chat:
        never = await operate(chat, "messages", text="never", send_at=in_seconds(3600))
        assert never.status == 202
        await operate(chat, "cancel", message_id=never.json["message_id"])
        for seconds in (3600, 0.3):
            await operate(chat, "messages", text="later", id="1", send_at=in_seconds(seconds))
        await chat.say("now")
        due = time.time() + 0.6
        await operate(chat, "messages", text="soon", send_at=in_seconds(0.6))
        assert await application.wait_for_texts("user", 2) == ["now", "soon"]
        assert time.time() >= due
        assert await remembered(chat) == ["now", "now", "soon"]


async def test_scheduled_sends_leave_by_their_time_and_then_as_they_were_made(gateway, application):
    async with gateway(route={"channel": application.config()}) as chat:
        together = in_seconds(3600)
        times = {"2": together, "3": together, "1": in_seconds(3500), "not yet": in_seconds(9000)}
        made = {
            text: await operate(chat, "messages", text=text, send_at=at)
            for text, at in times.items()
        }
        travel(chat, 4000)
        for text in "321":
            await chat.gateway.sending.send_scheduled(int(made[text].json["message_id"]))
        assert await application.wait_for_texts("user", 3) == ["1", "2", "3"]
        assert await remembered(chat) == ["1", "2", "3"]
