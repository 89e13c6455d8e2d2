"""A form from `ask` to its instance: at once, field by field, and at the doors."""

import enum
from datetime import date
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, SecretStr, create_model

import bridge.testing
from bridge.values.errors import AgentError
from tests.forms.bookings import BOOKED, GOOD, TableBooking, book, described


async def test_a_submitted_form_is_an_instance_and_is_in_the_history_once():
    async with bridge.testing.gateway(book) as chat:
        asked = (await chat.say("book")).question
        assert (asked.text, asked.form.title) == ("Let us book.", "Table booking")
        assert [(f.name, f.kind, f.required) for f in asked.form.fields] == [
            ("name", "text", True),
            ("guests", "integer", True),
            ("day", "date", True),
            ("area", "choice", False),
        ]
        again = (await chat.submit(GOOD | {"guests": "twelve"})).question
        assert again.text == "Please check:\n- Guests: That is not a whole number, such as 12."
        assert (await chat.submit(GOOD)).answer == BOOKED
        assert [entry.content for entry in await chat.history()] == [
            "book",
            "Let us book.",
            "Your name: Sam\nGuests: twelve\nDay: 2030-01-31",
            again.text,
            "Guests: 2",
            BOOKED,
        ]


async def test_the_models_own_validators_ask_again_and_good_values_are_kept():
    async with bridge.testing.gateway(book) as chat:
        await chat.say("book")
        form = (await chat.submit(GOOD | {"day": date(2030, 1, 28)})).question.form
        assert form.errors == {"day": "We are closed on Mondays."}
        form = (await chat.submit(GOOD | {"guests": 6, "area": " terrace"})).question.form
        assert form.errors == {"": "The terrace seats four."}
        assert (await chat.submit({"area": "Inside"})).answer == "Sam 6 2030-01-31 Inside"


async def test_typing_goes_field_by_field_and_runs_the_agent_only_at_the_end():
    runs = []

    def plain(turn):
        runs.append(turn.text)
        return described(turn.ask_sync("Let us book.", form=TableBooking))

    async with bridge.testing.gateway(plain) as chat:

        async def asked(text):
            return (await chat.say(text)).question

        await chat.say("book")
        first = await asked("what is this for?")
        assert first.text.endswith("Send /stop to leave it.\n\n**Your name**\nAs on your card")
        assert (await asked(" Sam ")).text == "**Guests**"
        assert (await asked("9")).text.startswith("It must be at most 8.\nPlease try again")
        await asked("6")
        assert "2030-04-03 or 2030-03-04" in (await asked("3/4/2030")).text
        assert (await asked("28 Jan 2030")).choices == ("Inside", "Terrace", "Skip")
        assert len(runs) == 1
        assert (await asked("2")).text.startswith("We are closed on Mondays.")
        which = await asked("31.01.2030")
        assert which.text.startswith("The terrace seats four.")
        assert which.choices == ("Your name", "Guests", "Day", "Area")
        assert (await asked("nonsense")).choices == which.choices
        assert (await asked("area")).text == "**Area**"
        assert (await chat.say("skip")).answer == "Sam 6 2030-01-31 None"


async def test_stop_leaves_a_form_midway():
    async with bridge.testing.gateway(book) as chat:
        for text in ("book", "ok", "Sam"):
            await chat.say(text)
        assert (await chat.say("/stop")).answer == "Stopped."
        assert (await chat.say("2")).answer == "echo: 2"


async def test_two_forms_and_a_question_in_one_turn_each_get_their_own_answers():
    async def agent(turn):
        first = await turn.ask("First?", form=TableBooking)
        sure = await turn.ask("Another?", ["yes", "no"])
        second = await turn.ask("Second?", form=TableBooking)
        return f"{first.name} {sure} {second.name}"

    async with bridge.testing.gateway(agent) as chat:
        first = (await chat.say("book")).question
        await chat.submit(GOOD)
        assert (await chat.say("yes")).question.form.values == {}
        stale = {"user": "user", "question_id": first.id, "values": GOOD}
        assert (await chat.call("POST", "messages", json=stale)).status == 409
        assert (await chat.submit(GOOD | {"name": "Kim"})).answer == "Sam yes Kim"


async def test_the_door_takes_values_once_and_only_from_the_one_who_was_asked():
    async with bridge.testing.gateway(book) as chat:
        paused = await chat.say("book")
        body = {"user": "user", "question_id": paused.question.id, "values": GOOD}

        async def post(**changes):
            got = await chat.call("POST", "messages", json=body | changes)
            return got.status, got.json.get("code") or got.json["merged_into"]

        assert await post(user="other") == (409, "no_question")
        assert (await post(values={"nmae": "Sam"}))[0] == 400
        assert (await post(question_id=None))[0] == 400
        assert (await post(values={"name": "x" * 100_001}))[0] == 413
        assert await post(id="a") == await post(id="a") == (202, paused.message_id)
        assert await post(id="b") == (409, "no_question")
        done = await chat.call("GET", f"messages/{paused.message_id}", params={"wait_seconds": 20})
        assert done.json["answer"] == BOOKED


class Size(enum.IntEnum):
    LARGE = 2
    SMALL = 1


class Everything(BaseModel):
    model_config = ConfigDict(strict=True)

    price: Decimal = Field(alias="unitPrice", gt=0)
    size: Size
    extras: set[Literal["Milk", "Sugar", "Ice"]]
    gift: bool = True
    note: str | None
    day: date = date(2030, 1, 1)


async def test_a_strict_model_with_aliases_enums_and_defaults_is_filled_in():
    got = []

    async def agent(turn):
        got.append(await turn.ask("Order", form=Everything))

    async with bridge.testing.gateway(agent) as chat:
        for text in ("go", "ok", "1.234,50", "1", "ice and 1", "NO!", "-", "Skip"):
            await chat.say(text)
    wanted = {"size": Size.SMALL, "extras": {"Milk", "Ice"}, "gift": False, "note": None}
    assert got == [Everything(unitPrice=Decimal("1234.50"), **wanted)]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (TableBooking, "is not one text"),
        (list[str], "is not one text"),
        (dict[str, int], "is not one text"),
        (int | str, "is not one text"),
        (Any, "is not one text"),
        (bytes, "is not one text"),
        (SecretStr, "is a secret"),
        (AwareDatetime, "time zone"),
        (Literal[1, "1"], "read the same"),
    ],
)
async def test_a_field_that_no_form_can_show_is_refused_at_once(kind, cause):
    async def agent(turn):
        await turn.ask("Go", form=create_model("Odd", odd_one=(kind, ...)))

    async with bridge.testing.gateway(agent) as chat:
        with pytest.raises(AgentError, match=rf"(?s){cause}.*odd_one"):
            await chat.say("go")


async def test_a_form_for_an_operator_is_refused():
    async def agent(turn):
        await turn.ask("Go", to="operator", form=TableBooking)

    async with bridge.testing.gateway(agent) as chat:
        with pytest.raises(AgentError, match="only the sender"):
            await chat.say("go")
