"""A hand-off's notices, the team's hours, and the return to the agent."""

import time
from datetime import datetime

import pytest

import bridge
from bridge.admin.returning import hand_back, quiet_threads
from bridge.config.notices import Notices
from tests.gateway.driving import (
    THREAD,
    asked,
    operate,
    remembered,
    settled,
    statuses,
    transcript,
    travel,
    until,
)
from tests.web.test_chat_doors import conversation, new_token, web, write

NOTICES = Notices()
HOURS = {"opening_hours": "Mon-Fri 9am-5pm", "timezone": "Europe/Berlin"}


async def desk(turn):
    if turn.text in ("human", "quietly"):
        turn.handoff()
        return "One moment." if turn.text == "human" else None
    if turn.text == "approve":
        return await turn.ask("Approve?", to="operator")
    return f"re {turn.text!r}, {len(turn.history)} before, {[f.data for f in turn.files]}"


def go_to(chat, berlin_time):
    travel(chat, datetime.fromisoformat(f"{berlin_time}+01:00").timestamp() - time.time())


async def mode(chat):
    return (await chat.call("GET", "thread/status", params=THREAD)).json["mode"]


async def mode_after_a_sweep(chat):
    gateway = chat.gateway
    due = await gateway.store.query(lambda tx: list(quiet_threads(tx, gateway.routing.known, 9)))
    for generation_id in due * 2:
        await hand_back(gateway.store, gateway.announcer, gateway.routing, generation_id)
    return await mode(chat)


async def test_a_hand_off_is_told_after_the_reply_and_is_no_part_of_the_history(
    gateway, application
):
    async with gateway(desk, route={"channel": application.config()}) as chat:
        record = await chat.say("human")
        assert (record.answer, record.afterwards) == ("One moment.", [NOTICES.handed_off])
        assert await application.wait_for_texts("user", 2) == ["One moment.", NOTICES.handed_off]
        assert await remembered(chat) == ["human", "One moment."]


async def test_out_of_hours_the_participant_is_told_once_when_the_team_is_back(gateway):
    async with gateway(desk, route=HOURS) as chat:
        go_to(chat, "2030-01-04T18:00")
        away = "The team is away now, and is back on Monday at 09:00 CET."
        assert (await chat.say("human")).afterwards == [f"{NOTICES.handed_off}\n\n{away}"]
        assert (await chat.say("hello?")).afterwards == []
        [told] = (await asked(chat, "approve", user="other", language="de"))["interim"]
        assert told.endswith("am Montag ab 09:00 CET wieder erreichbar.")
        go_to(chat, "2030-01-07T10:00")
        assert (await chat.say("still there?")).afterwards == []
        go_to(chat, "2030-01-07T20:00")
        told = [(await chat.say(text)).afterwards for text in ("and now?", "now?")]
        assert told == [[away.replace("Monday", "Tuesday")], []]


async def test_unanswered_texts_become_one_turn_at_the_return(gateway, application, clock):
    route = {"channel": application.config(), "hand_back_seconds": 600}
    async with gateway(desk, route=route) as chat:
        await chat.say("human")
        await chat.say("look", files=[bridge.File(data=b"photo")])
        clock.shift(500)
        # Asking again does not put the return off.
        await chat.say("hello??")
        assert await mode_after_a_sweep(chat) == "manual"
        clock.shift(101)
        assert await mode_after_a_sweep(chat) == "agent"
        answer = "re 'look\\nhello??', 2 before, [b'photo']"
        assert (await application.wait_for_texts("user", 4))[2:] == [NOTICES.handed_back, answer]
        assert await statuses(chat) == ["answered", "merged", "answered"]
        _, _, (look, photo), *rest = await remembered(chat)
        assert (look.text, photo.name, rest) == ("look", "file", ["hello??", answer])


async def test_an_operator_has_the_whole_time_to_answer_and_their_help_needs_no_apology(gateway):
    async with gateway(desk, route={"hand_back_seconds": 600}) as chat:
        await chat.say("human")
        await chat.say("my parcel")
        travel(chat, 500)
        await operate(chat, "messages", text="It is on its way.")
        travel(chat, 1000)
        await chat.say("thanks")
        travel(chat, 1500)
        assert await mode_after_a_sweep(chat) == "manual"
        travel(chat, 1601)
        assert await mode_after_a_sweep(chat) == "agent"
        _, parcel, _, thanks = await settled(chat)
        assert (parcel["status"], thanks["interim"]) == ("silent", [])
        assert thanks["answer"].startswith("re 'thanks'")


async def test_a_return_after_an_operators_last_word_says_nothing(embedded):
    async with embedded(desk, route={"hand_back_seconds": 600}) as chat:
        await chat.say("human")
        await operate(chat, "messages", text="Done.")
        before = await transcript(chat)
        travel(chat, 601)
        assert await mode_after_a_sweep(chat) == "agent"
        assert await transcript(chat) == before


@pytest.mark.parametrize("text", ["human", "quietly"])
async def test_the_turn_that_handed_off_is_not_run_again_and_a_night_does_not_count(embedded, text):
    async with embedded(desk, route=HOURS | {"hand_back_seconds": 3600}) as chat:
        go_to(chat, "2030-01-04T16:30")
        status = (await chat.say(text)).status
        go_to(chat, "2030-01-07T09:25")
        assert await mode_after_a_sweep(chat) == "manual"
        go_to(chat, "2030-01-07T09:35")
        assert await mode_after_a_sweep(chat) == "agent"
        [record] = await transcript(chat)
        assert record["status"] == status
        assert record["afterwards"] == [NOTICES.handed_off, NOTICES.handed_back]


async def test_a_redacted_text_is_not_answered_at_the_return(embedded):
    async with embedded(desk, route={"hand_back_seconds": 600}) as chat:
        await operate(chat, "mode", mode="manual")
        await chat.say("hello")
        await operate(chat, "redact", message_ids=[(await chat.say("my PIN")).message_id])
        travel(chat, 601)
        assert await mode_after_a_sweep(chat) == "agent"
        assert (await settled(chat))[0]["answer"] == "re 'hello', 0 before, []"


async def test_the_sweep_returns_a_thread_that_fell_due_while_nothing_ran(gateway, redis_server):
    async with gateway(desk) as chat:
        await chat.say("human")
        await chat.say("anyone?")
    async with gateway(
        desk, route={"hand_back_seconds": 0.1}, redis_url=redis_server.url, lease_seconds=1
    ) as chat:

        async def answered():
            return (await transcript(chat))[-1]["answer"]

        assert (await until(answered)).startswith("re 'anyone?'")
        assert await mode(chat) == "agent"


async def test_the_web_chat_shows_the_notice_below_the_reply(embedded):
    async with embedded(desk, route=web()) as chat:
        await write(chat, token := await new_token(chat), "human")
        assert await conversation(chat, token) == ["human", "One moment.", NOTICES.handed_off]
