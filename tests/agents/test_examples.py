"""The route files under config/examples, as they are."""

import asyncio
import base64
import os
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from bridge.testing import gateway
from tests.support.callbacks import SECRET
from tests.support.model_server import KEY, NAME, calls, fails, says
from tests.support.receiver import Receiver
from tests.support.telegram import TOKEN, FakeTelegram

EXAMPLES = Path(__file__).parents[2] / "config" / "examples"


@pytest.fixture
def example(server, monkeypatch, tmp_path):
    for name, value in {"MODEL_NAME": NAME, "MODEL_URL": server.url, "MODEL_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    return lambda name, file="bridge.toml": gateway(config=EXAMPLES / name / file)


async def test_the_python_example_remembers_a_name_and_hands_off(example):
    async with example("python") as chat:
        assert (await chat.say("Hi")).status == "paused"
        assert (await chat.say("Ada")).answer == "Ada, you wrote: Hi"
        assert (await chat.say("Tea")).answer == "Ada, you wrote: Tea"
        await chat.say("A person, please")
        assert (await chat.say("Hello?")).status == "silent"


@pytest.mark.slow
async def test_the_model_example_uses_its_tools_and_asks_the_operator(example, server):
    server.script(
        calls(("look_up", {"order": 14}), ("in_stock", {"tea": "Assam"})),
        calls(("refund", {"order": 14, "euros": 9})),
        calls(("call_a_person", {})),
        says("Refunded."),
    )
    async with example("model") as chat:
        assert (await chat.say("Refund order 14")).status == "paused"
        assert (await chat.answer("yes")).answer == "Refunded."
        assert (await chat.say("Hello?")).status == "silent"
    results = [text for role, text in server.said() if role == "tool"]
    assert results[:3] == ["shipped on Monday", "12", "9 EUR refunded for order 14"]


async def test_the_pydantic_ai_example_changes_a_plan_once_approved(example, server):
    server.script(calls(("change_plan", {"plan": "annual"})))
    async with example("pydantic-ai") as chat:
        assert (await chat.say("Go annual")).status == "paused"
        await chat.say("1")
        await chat.say("Which plan?")
    assert "plan is annual" in server.said()[0][1]


async def test_the_langgraph_example_keeps_its_state_until_a_delete(example):
    async with example("langgraph") as chat:

        async def book(day):
            await chat.say("A tasting")
            return (await chat.say(day)).answer

        assert await book("friday") == "Booked: Friday."
        assert await book("2") == "Booked: Friday, Saturday."
        await chat.delete()
        assert await book("2") == "Booked: Saturday."


async def test_the_http_example_streams_and_counts(example, monkeypatch):
    monkeypatch.setenv("AGENT_SECRET", "whsec_" + base64.b64encode(b"k" * 32).decode())
    script = EXAMPLES / "http" / "agent_server.py"
    agent = await asyncio.create_subprocess_exec(
        sys.executable, script, "0", stdout=asyncio.subprocess.PIPE
    )
    try:
        monkeypatch.setenv("AGENT_URL", (await agent.stdout.readline()).decode().strip())
        async with example("http") as chat:
            assert (await chat.say("hi")).answer == "Message 1: HI"
            assert (await chat.say("bye")).answer == "Message 2: BYE"
    finally:
        agent.terminate()
        await agent.communicate()


def books():
    with closing(sqlite3.connect("books.db")) as database:
        return database.execute("SELECT * FROM books").fetchall()


async def test_the_shop_shows_its_teas_and_finds_an_order(example):
    async with example("shop") as chat:
        await chat.say("Hello")
        teas = await chat.press("Show teas")
        assert [card.title for card in teas.cards] == ["Assam", "Sencha", "Rooibos"]
        assert (await chat.press("Track an order")).status == "paused"
        found = await chat.say("It is #14.")
        assert found.interim == ["One moment, I am looking it up."]
        assert found.cards[0].fields["Status"] == "delivered"
        assert (await chat.say("Where is order 99?")).answer == "I cannot find that order."
        await chat.press("Talk to a person")
        assert (await chat.say("Hello?")).status == "silent"


async def test_the_shop_pays_an_approved_refund_once_however_often_it_is_asked_for(example):
    async with example("shop") as chat:
        await chat.say("Refund order 15")
        assert "cannot refund" in (await chat.answer("no")).answer
        await chat.say("order 14")
        for _ in range(2):
            assert (await chat.press("Refund")).question.text == "Refund 40 EUR for order 14?"
            paid = await chat.answer("yes")
            assert paid.answer == "Order 14 is refunded: 40 EUR, receipt 1."
            assert paid.interim.count("One moment, I am looking it up.") == 1
    assert books() == [("refund 14", "40 EUR")]


@pytest.mark.parametrize("typed", [False, True])
async def test_the_shop_books_a_return_from_its_form(example, typed):
    async with example("shop") as chat:
        assert "not reached you" in (await chat.say("return 15")).answer
        await chat.say("order 14")
        await chat.press("Return")
        if typed:
            for text in ("ok", "damaged", "99", "2"):
                assert (await chat.say(text)).status == "paused"
            booked = await chat.say("skip")
        else:
            assert (await chat.submit({"reason": "Damaged", "tins": 99})).status == "paused"
            booked = await chat.submit({"tins": 2})
        assert booked.answer == "Please write **return 1** on the parcel."
    [(_, entry)] = books()
    assert entry == 'return from 14: {"reason":"Damaged","tins":2,"remarks":null}'


def with_options(name, folder, telegram):
    """The example's route file with its commented tables switched on, and a fake's address."""
    text = re.sub(r"(?m)^#(?=\S|$)", "", (EXAMPLES / name / "bridge.toml").read_text())
    text = text.replace('"telegram",', f'"telegram", api_url = "{telegram.url}",')
    sys.path.append(str(EXAMPLES / name))
    (path := folder / "bridge.toml").write_text(text)
    return gateway(config=path)


async def test_the_shops_options_tell_the_team_and_a_webhook(example, monkeypatch, tmp_path):
    async with FakeTelegram() as telegram, Receiver() as receiver:
        variables = {"TEAM_CHAT": "-5", "APPROVER": "7", "TELEGRAM_TOKEN": TOKEN}
        variables |= {"WEBHOOK_URL": receiver.url, "WEBHOOK_SECRET": SECRET}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        async with with_options("shop", tmp_path, telegram) as chat:
            chat.route = "web"
            asked = await chat.say("refund 14")
            await receiver.got("question.opened")
            await telegram.wait_for_texts(-5, 1)
            yes = telegram.sent[-5][0]["reply_markup"]["inline_keyboard"][0][0]
            telegram.push(telegram.press(-5, yes["callback_data"], user=7))
            await telegram.wait_until(lambda: telegram.called("editMessageText"))
            paid = await chat.gateway.records.wait(int(asked.message_id), 30)
            assert "is refunded" in paid.answer


@pytest.mark.parametrize("route", ["me", "web"])
async def test_the_assistant_sets_lists_and_cancels_reminders_in_the_users_zone(example, route):
    async with example("assistant") as chat:
        chat.route = route
        await chat.say("Remind me every Monday at 9:05 to water the plants")
        assert "do not know" in (await chat.say("Atlantis")).question.text
        await chat.say(" new  york ")
        await chat.say("remind me at 18:30 to call Sam")
        call, water = sorted(await chat.schedules(), key=lambda each: each.text)
        assert (water.cron, water.zone) == ("5 9 * * mon", "America/New_York")
        fields = {card.title: card.fields for card in (await chat.say("list")).cards}
        assert "18:30" in fields["call Sam"]["When"]
        assert (await chat.press(f"cancel {water.id}")).answer == "Cancelled."
        assert "already gone" in (await chat.press(f"cancel {water.id}")).answer

        rung = await chat.run_schedule(call.id)
        assert rung.answer == "⏰ call Sam"
        await chat.press("Snooze")
        assert [each.text for each in await chat.schedules()] == ["call Sam"]
        assert (await chat.react(rung, "👍")).answer == "Well done!"
        assert (await chat.say("Thanks!")).reaction == "❤️"
        assert "10 years" in (await chat.say("remind me in 99999 days to rest")).answer
        await chat.say("change zone")
        assert "Asia/Tokyo" in (await chat.say("Asia/Tokyo")).answer


async def test_the_assistant_reminds_on_telegram_once_paired(example, monkeypatch, tmp_path):
    monkeypatch.setenv("TELEGRAM_TOKEN", TOKEN)
    async with FakeTelegram() as telegram, with_options("assistant", tmp_path, telegram) as chat:
        telegram.push(telegram.message(7, "hello"))
        code = re.search(r"\w{4}-\w{4}", (await telegram.wait_for_texts(7, 1))[0])[0]
        await chat.call("POST", "/api/senders/approve", json={"code": code})
        for count, text in enumerate(["remind me in 0 seconds to stretch", "Berlin"], 2):
            await telegram.wait_for_texts(7, count)
            telegram.push(telegram.message(7, text))
        await telegram.wait_until(lambda: "⏰ stretch" in telegram.texts(7))


async def test_the_assistant_as_a_model_schedules_in_the_routes_zone(example, server, monkeypatch):
    monkeypatch.setenv("MY_ZONE", "Europe/Berlin")
    server.script(
        calls(("schedule", {"text": "Water", "cron": "0 9 * * mon"}), ("react", {"emoji": "👍"})),
        says("On Mondays at nine."),
        says("Time to water."),
    )
    async with example("assistant", "model.toml") as chat:
        assert (await chat.say("Remind me on Mondays")).reaction == "👍"
        [water] = await chat.schedules()
        assert water.zone == "Europe/Berlin"
        assert (await chat.run_schedule(water.id)).answer == "Time to water."


@pytest.mark.slow
async def test_the_openai_agents_example_keeps_its_calls_and_makes_each_once(
    example, server, short_backoff
):
    look_up, refund = calls(("look_up", {"order": 14})), calls(("refund", {"order": 14}))
    # The answer and the outage each run the agent again from its start.
    server.script(look_up, refund, look_up, refund, fails(503), look_up, refund, says("Refunded."))
    async with example("openai-agents") as chat:
        assert (await chat.say("Refund 14")).question.to == "operator"
        assert (await chat.answer("yes")).answer == "Refunded."
        assert (await chat.say("Thanks")).usage.input_tokens == server.usage[-1][0]
        await (desk := sys.modules["sdk_desk"]).client.close()
    assert desk.REFUNDS == [14]
    messages = server.requests[-1]["messages"]
    assert [call["function"] for m in messages for call in m.get("tool_calls") or ()] == [
        {"name": name, "arguments": '{"order": 14}'} for name in ("look_up", "refund")
    ]
    results = [text for role, text in server.said() if role == "tool"]
    assert results == ["order 14 has shipped", "order 14 is refunded"]
