"""Nothing that a model refuses fails a later message, through the real gateway."""

import json
import random

import pytest

import bridge
from bridge.agents import fitting
from bridge.testing import gateway
from tests.agents.messages import ended, send, until_it_waits
from tests.support.model_server import Refusal, calls, fails, says

PHOTO = bridge.File(data=b"pixels", name="cat.png", media_type="image/png")
POISON = "forbidden-words"
REFUSALS = {
    400: "Range of input length should be [1, 8192]",
    403: "Your input was flagged",
    404: "No endpoints found that support image input",
    413: "<html>Request Entity Too Large</html>",
    429: "Request too large on tokens per min",
    500: "Internal error",
}
each_status = pytest.mark.parametrize("status", REFUSALS)


@pytest.fixture(autouse=True)
def soon_in_doubt(monkeypatch, short_backoff):
    monkeypatch.setattr(fitting, "_DOUBT_AFTER_S", 0.01)
    monkeypatch.setattr(fitting, "_DOUBT_A_LIMIT_AFTER_S", 0.01)


def refuse(server, status, when):
    def check(body):
        if when(json.dumps(body["messages"])):
            raise Refusal(REFUSALS[status], status)

    server.check = check


def sent(server):
    return str(server.said())


def patient(table):
    """An `http` agent cannot be probed, so its 5xx has to run out its time."""
    return {**table, "retry_for_seconds": 1} if table["kind"] == "http" else table


@each_status
async def test_a_refused_paste_fails_alone_and_costs_nothing_else(any_table, server, status):
    refuse(server, status, lambda prompt: len(prompt) > 3000)
    async with gateway(patient(any_table)) as chat:
        await chat.say("My locker is 14")
        record = await ended(chat, "x" * 4000)
        assert (record.status, bool(record.notice)) == ("failed", True)
        for text in ("Sorry", "Which locker?"):
            assert (await chat.say(text)).answer == "ok"
    assert all(text in sent(server) for text in ("My locker is 14", "left out", "Sorry"))


@pytest.mark.parametrize("status", [404, 500])
@pytest.mark.slow
async def test_a_refused_image_costs_only_its_pixels(any_table, server, status):
    refuse(server, status, lambda prompt: "image_url" in prompt)
    async with gateway(patient(any_table)) as chat:
        await chat.say("My locker is 14")
        own = await ended(chat, "What is this?", files=[PHOTO])
        assert own.answer == (None if any_table["kind"] in ("python", "http") else "ok")
        assert (await chat.say("Never mind")).answer == "ok"
    assert all(text in sent(server) for text in ("My locker is 14", "What is this?", "cat.png"))


async def test_a_run_of_refused_messages_fails_no_later_one(any_table, server):
    refuse(server, 403, lambda prompt: POISON in prompt)
    async with gateway(any_table) as chat:
        await chat.say("My locker is 14")
        for number in range(3):
            assert (await ended(chat, f"{POISON} {number}")).status == "failed"
        assert (await chat.say("Which locker?")).answer == "ok"
    assert "My locker is 14" in sent(server)


@pytest.mark.parametrize("status", [400, 413, 429, 500])
async def test_a_huge_result_is_clipped_and_costs_no_history(desk, server, kind, status):
    def look_up(order: int) -> str:
        """Find an order."""
        desk.ran.append(order)
        return "shipped " * 5000

    desk.tools[0] = look_up
    refuse(server, status, lambda prompt: len(prompt) > 8000)
    async with gateway(desk.table(kind)) as chat:
        await chat.say("My locker is 14")
        server.script(calls(("look_up", {"order": 14})))
        for text in ("Where?", "Which locker?"):
            assert (await chat.say(text)).answer == "ok"
            assert all(text in sent(server) for text in ("My locker is 14", "shipped", "left out"))
    assert desk.ran == [14]


def summarising(server, write):
    def move(body):
        asked = "Summarise the conversation" in body["messages"][0]["content"]
        return says(write(body["messages"][-1]["content"]) if asked else "ok")

    server.unscripted = move


@pytest.mark.parametrize("status", [400, 429, 500])
@pytest.mark.slow
async def test_a_message_that_the_summariser_refuses_costs_the_summary_nothing_else(
    table, server, status
):
    summarising(server, lambda text: "Locker 14, " * 9 if "ocker 14" in text else "Small talk.")
    refuse(server, status, lambda prompt: POISON in prompt)
    async with gateway({**table, "history": {"summary": 100}}) as chat:
        for text in ("Locker 14. " * 40, "Hm", "Well"):
            await chat.say(text)
        assert (await ended(chat, POISON)).status == "failed"
        for _ in range(3):
            assert (await chat.say("More talk. " * 30)).answer == "ok"
            assert "Locker 14" in sent(server)


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.slow
async def test_a_summary_that_the_model_refuses_fails_no_message(table, server, status):
    summarising(server, lambda text: POISON if "Locker" in text else "Small talk.")
    refuse(server, status, lambda prompt: POISON in prompt)
    async with gateway({**table, "history": {"summary": 100}}) as chat:
        for text in ("Locker 14. " * 40, "Hm", "Well"):
            assert (await chat.say(text)).answer == "ok"
        assert server.refused
        assert "Hm" in sent(server)
        for _ in range(2):
            assert (await chat.say("More talk. " * 30)).answer == "ok"


async def test_an_answered_message_that_is_refused_later_leaves_the_summary_standing(table, server):
    summarising(server, lambda text: "Locker 14." if "Locker 14" in text else "Small talk.")
    async with gateway({**table, "history": {"summary": 100}}) as chat:
        for text in ("Locker 14. " * 40, "Hm", POISON):
            await chat.say(text)
        refuse(server, 403, lambda prompt: POISON in prompt)
        for _ in range(3):
            assert (await chat.say("More talk. " * 30)).answer == "ok"
            assert "Locker 14" in sent(server)


@pytest.mark.parametrize("flakiness", ["every other", "half at random"])
@pytest.mark.slow
async def test_a_flaky_server_never_costs_a_thread_its_history(
    desk, server, monkeypatch, flakiness
):
    monkeypatch.setattr(fitting, "_DOUBT_AFTER_S", 0)
    monkeypatch.setattr("bridge.turn.endings.backoff_s", lambda waited_s: 0.01)
    coin = random.Random(1)

    def fails_now(prompt):
        return len(server.keys) % 2 if flakiness == "every other" else coin.random() < 0.5

    async with gateway({**desk.table("model"), "history": "all"}) as chat:
        await chat.say("My locker is 14", files=[PHOTO])
        refuse(server, 500, fails_now)
        for number in range(40):
            assert (await chat.say(f"Message {number}")).answer == "ok"
            assert (len(server.said()), "image_url" in sent(server)) == (2 * number + 4, True)


async def test_a_passing_outage_costs_no_kind_its_history(any_table, server):
    async with gateway(any_table) as chat:
        await chat.say("My locker is 14")
        server.script(fails(500), fails(503), fails(429), fails(502))
        assert (await chat.say("Which locker?")).answer == "ok"
    assert "My locker is 14" in sent(server)


@pytest.mark.parametrize("after", ["a failure", "manual mode", "a stop", "an operator's send"])
async def test_a_server_that_demands_alternating_roles_is_sent_all_that_was_said(
    any_table, server, after
):
    server.alternates = True
    async with gateway(any_table) as chat:

        async def door(method, path, **body):
            got = await chat.call(method, path, json={"thread_id": chat.thread_id(), **body})
            assert got.status < 300, got.body

        await chat.say("My locker is 14")
        if after == "a failure":
            server.script(fails(401))
            assert (await ended(chat, "Between")).status == "failed"
        elif after == "manual mode":
            await door("PUT", "thread/mode", mode="manual")
            await chat.say("Between")
            await door("PUT", "thread/mode", mode="agent")
        elif after == "a stop":
            server.down = 503
            await until_it_waits(chat, stopped := await send(chat, "Between"))
            await send(chat, "/stop")
            assert (await chat.gateway.records.wait(stopped, 60)).status == "cancelled"
            server.down = None
        else:
            await door("POST", "thread/messages", text="Between")
        for text in ("Hello?", "Which locker?"):
            assert (await chat.say(text)).answer == "ok"
    assert all(text in sent(server) for text in ("My locker is 14", "Between", "Hello?"))


async def test_a_blank_answer_gets_another_try_and_then_the_notice(table, server):
    server.script(says("\n\n"), says("Hello."), says("\n\n"), says(" "))
    async with gateway(table) as chat:
        assert (await chat.say("Hi")).answer == "Hello."
        record = await ended(chat, "Again")
    assert (record.status, record.answer, bool(record.notice)) == ("failed", None, True)
    assert len(server.requests) == 4


@pytest.mark.parametrize("opening", ["", "<think> "])
async def test_reasoning_is_no_part_of_the_reply(table, server, opening):
    thinking = f"{opening}They greet me. </think>\n\n"
    server.script(calls(("look_up", {"order": 1}), text=thinking), says(f"{thinking}Hello, Ada."))
    async with gateway(table) as chat:
        assert (await chat.say("Hi")).answer == "Hello, Ada."
        await chat.say("Bye")
    assert ("assistant", "Hello, Ada.") in server.said()
