"""Modals: who may open them, when they cannot open, and what they show."""

from datetime import date, time
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from bridge.config.notices import Notices
from tests.forms.bookings import BOOKED, book
from tests.gateway.driving import hook
from tests.support import discord as fake_discord
from tests.support import slack as fake_slack
from tests.support.scripting import eventually

NOTICES = Notices()
TYPED = {"name": "Sam", "guests": "2", "day": "2030-01-31"}


@pytest.fixture
async def discord():
    async with fake_discord.FakeDiscord() as fake:
        yield fake


async def test_in_a_slack_channel_only_the_one_who_was_asked_opens_and_submits(gateway, slack):
    async with gateway(book, route={"channel": slack.config()}) as chat:
        await hook(chat, slack, slack.message("C1", f"<@{fake_slack.BOT}> book", user="U7"))
        await slack.wait_for_texts("C1", 1)
        await hook(chat, slack, slack.press_form("C1", user="U8"))
        assert slack.views[-1]["blocks"][0]["text"]["text"] == NOTICES.form_closed
        await hook(chat, slack, slack.press_form("C1", user="U7"))
        await hook(chat, slack, slack.submission("U8", TYPED | {"name": "Eve"}))
        await hook(chat, slack, slack.press_form("C1", user="U7"))
        await hook(chat, slack, slack.submission("U7", TYPED))
        assert (await slack.wait_for_texts("C1", 3))[1:] == [NOTICES.form_closed, BOOKED]
        assert slack.sent["C1"][0]["thread_ts"] == slack.sent["C1"][1]["thread_ts"]
        await hook(chat, slack, slack.press_form("C1", user="U7"))
        assert "submit" not in slack.views[-1]


async def test_in_a_discord_server_anyone_else_is_told_in_private(embedded, discord):
    room = fake_discord.CHANNEL
    async with embedded(book, route={"channel": discord.config()}):
        await discord.wait_for_session()
        await discord.push(discord.message(room, f"<@{fake_discord.BOT['id']}> book"))
        await discord.wait_for_texts(room, 1)
        await discord.push(discord.press_form(room, user=8), discord.press_form(room))
        await eventually(lambda: discord.modals and discord.whispers)
        assert discord.whispers == [NOTICES.form_closed]
        await discord.push(discord.submission(room, TYPED))
        assert (await discord.wait_for_texts(room, 2))[1] == BOOKED


async def test_an_expired_trigger_is_told_of_and_a_modal_outlasts_typing(embedded, slack):
    async with embedded(book, route={"channel": slack.config()}) as chat:
        await hook(chat, slack, slack.message("U7", "book"))
        await slack.wait_for_texts("U7", 1)
        late = slack.press_form("U7")
        slack.triggers[late["trigger_id"]] -= 4
        await hook(chat, slack, late)
        assert (slack.views, slack.texts("U7")[1]) == ([], NOTICES.form_unopened)
        await hook(chat, slack, slack.press_form("U7"), slack.message("U7", "one moment"))
        assert "Your name" in (await slack.wait_for_texts("U7", 3))[2]
        await hook(chat, slack, slack.submission("U7", TYPED))
        assert (await slack.wait_for_texts("U7", 4))[3] == BOOKED


async def test_whoever_submits_a_form_that_has_closed_is_told(embedded, slack):
    async with embedded(book, route={"channel": slack.config()}) as chat:
        await hook(chat, slack, slack.message("U7", "book"))
        await slack.wait_for_texts("U7", 1)
        await hook(chat, slack, slack.press_form("U7"), slack.message("U7", "/stop"))
        await hook(chat, slack, slack.submission("U7", TYPED))
        assert (await slack.wait_for_texts("U7", 3))[2] == NOTICES.form_closed


async def test_a_refused_button_gives_way_to_a_text_that_says_how_to_go_on(embedded, slack):
    slack.refuse("invalid_blocks")
    async with embedded(book, route={"channel": slack.config()}) as chat:
        await hook(chat, slack, slack.message("U7", "book"))
        assert await slack.wait_for_texts("U7", 1) == [f"Let us book.\n\n{NOTICES.form_by_typing}"]


class AllKindsOfInputUnderAVeryLongNameThatNoModalTakes(BaseModel):
    extras: list[Literal["Milk", "Ice"]] = ["Ice"]
    gift: bool = False
    at: time = time(9, 30)
    on: date | None = None
    story: str = Field("Once", max_length=5000)


async def all_kinds(turn):
    got = await turn.ask("Go", form=AllKindsOfInputUnderAVeryLongNameThatNoModalTakes)
    return " ".join(map(str, [*got.extras, got.gift, got.at, got.on, got.story]))


CHANGES, ALL = {"extras": ["Ice", "Milk"], "gift": "true"}, "Milk Ice True 09:30:00 None Once"


async def test_each_kind_of_input_comes_back_from_slack(embedded, slack):
    async with embedded(all_kinds, route={"channel": slack.config()}) as chat:
        await hook(chat, slack, slack.message("U7", "go"))
        await slack.wait_for_texts("U7", 1)
        await hook(chat, slack, slack.press_form("U7"))
        await hook(chat, slack, slack.submission("U7", CHANGES))
        assert (await slack.wait_for_texts("U7", 2))[1] == ALL


async def test_each_kind_of_input_comes_back_from_discord(embedded, discord):
    async with embedded(all_kinds, route={"channel": discord.config()}):
        await discord.wait_for_session()
        await discord.push(discord.message(7, "go"))
        await discord.wait_for_texts(7, 1)
        await discord.push(discord.press_form(7))
        await eventually(lambda: discord.modals)
        await discord.push(discord.submission(7, CHANGES))
        assert (await discord.wait_for_texts(7, 2))[1].replace("\\", "") == ALL


async def test_a_sixth_field_is_too_many_for_discord(embedded, discord):
    model = create_model("Six", **{f"f{n}": (str, ...) for n in range(6)})

    async def agent(turn):
        await turn.ask("Go", form=model)

    async with embedded(agent, route={"channel": discord.config()}):
        await discord.wait_for_session()
        await discord.push(discord.message(7, "go"))
        assert await discord.wait_for_texts(7, 1) == ["Go\n\n**F0**"]
