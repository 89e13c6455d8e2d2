"""The examples that open the agents' pages do what the pages say."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from bridge.agents.http.protocol import parse_answer
from bridge.config.routes import route_file_of
from bridge.testing import gateway

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [source for kind, source in found if kind == language]


def running(page):
    exec(blocks(page, "python")[0], names := {"__name__": __name__})
    return gateway(names["reply"])


async def test_the_card_can_be_pressed():
    async with running("replies") as chat:
        await chat.say("A mug?")
        assert (await chat.press("Buy")).answer == "You chose Buy (sku:4417)."


async def test_the_form_books_a_table():
    async with running("forms") as chat:
        await chat.say("A table")
        booked = await chat.submit({"name": "Sam", "guests": 2, "day": "31 Jan 2030"})
        assert booked.answer == "Booked for 2 on 2030-01-31."


async def test_a_quote_and_a_forward_are_told_apart():
    async with running("context") as chat:
        assert (await chat.say("Right?", quoted="In May")).answer == "You are asking about: In May"
        assert "ticket" in (await chat.say("Cancel it", forwarded=True)).answer
        assert (await chat.say("Thanks")).reaction == "👍"


async def test_the_reminder_comes_and_can_be_stopped():
    async with running("schedules") as chat:
        await chat.say("Remind me")
        [schedule] = await chat.schedules()
        assert (await chat.run_schedule(schedule.id)).answer == "Reminder: Water the plants"
        await chat.say("stop them")
        assert not await chat.schedules()


async def test_the_streams_pieces_are_the_reply():
    async with running("streaming") as chat:
        assert (await chat.say("Hello")).answer == "Let me look."


@pytest.mark.parametrize("page", ["agents", "agent-kinds", "remote-agents"])
def test_the_opening_route_file_is_whole(page):
    assert list(route_file_of(tomllib.loads(blocks(page, "toml")[0])).routes) == ["web"]


def test_the_json_is_what_an_http_agent_may_answer():
    [stream], [cards] = blocks("agent-kinds", ""), blocks("replies", "json")
    events = [parse_answer(line.encode()) for line in stream.splitlines()]
    assert [event.ends_stream for event in events] == [False, False, False, True]
    assert parse_answer(cards.encode()).cards[0].title == json.loads(cards)["cards"][0]["title"]
