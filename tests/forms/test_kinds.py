"""Forms from a model's tool and from an `http` agent, and what becomes of their values."""

import pytest

from bridge.testing import harness
from bridge.values.errors import AgentError
from tests.forms.bookings import BOOKED, GOOD, TableBooking, book, described
from tests.gateway.driving import delete, found_in, operate, transcript
from tests.support.model_server import calls, says

SCHEMA = {
    "properties": {
        "guests": {"type": "integer", "minimum": 1},
        "size": {"oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
        "note": {"type": ["string", "null"]},
    },
    "required": ["guests"],
}
ASKING = {"text": "Details?", "form": SCHEMA}


async def test_a_tool_asks_for_a_form_and_its_model_is_not_called_meanwhile(
    embedded, desk, server, kind, monkeypatch
):
    turns, run = [], harness._Watched.run

    def noting(self, turn):
        turns.append(turn)
        return run(self, turn)

    monkeypatch.setattr(harness._Watched, "run", noting)

    async def reserve() -> str:
        """Book a table."""
        return described(await turns[-1].ask("Let us book.", form=TableBooking))

    desk.tools.insert(0, reserve)
    server.script(calls(("reserve", {})), says("Done."))
    async with embedded(desk.table(kind)) as chat:
        for text in ("book", "ok", "Sam", "2", "2030-01-28", "skip"):
            asked = (await chat.say(text)).question
        assert "closed on Mondays" in asked.text
        assert (await chat.say("2030-01-31")).answer == "Done."
    assert len(server.requests) == 2
    assert BOOKED in str(server.requests[-1])


async def test_an_http_agent_gets_whole_values_and_can_turn_some_down(embedded, remote):
    remote.script += [
        {"question": ASKING, "memo": "kept"},
        {"question": ASKING | {"errors": {"guests": "We are full."}}, "memo": "again"},
    ]
    async with embedded(remote.table) as chat:
        for text in ("book", "ok", "0", "9", "large"):
            await chat.say(text)
        assert len(remote.events) == 1
        assert (await chat.say("-")).question.text.startswith("We are full.")
        assert (await chat.say("2")).answer == "ok"
    _, first, last = (each["data"] for each in remote.events)
    assert (first["memo"], last["memo"]) == ("kept", "again")
    assert [each["values"] for each in last["answers"]] == [
        {"guests": 9, "size": "l"},
        {"guests": 2, "size": "l"},
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"form": {}}, "1 to 30 fields"),
        ({"form": {"properties": {"a": 1}}}, "valid JSON Schema"),
        ({"form": {"properties": {"a": {"$ref": "#/$defs/gone"}}}}, "valid JSON Schema"),
        ({"form": {"properties": {"a": {"type": "integer", "minimum": "1"}}}}, "wrong type"),
        ({"errors": {"guests": "No"}}, "last answered"),
        ({"choices": ["a"]}, "not both"),
    ],
)
async def test_an_http_agents_bad_form_fails_its_turn_with_the_cause(
    embedded, remote, changes, cause
):
    remote.script.append({"question": ASKING | changes})
    async with embedded(remote.table) as chat:
        with pytest.raises(AgentError, match=cause):
            await chat.say("book")


async def test_a_form_goes_on_in_another_process_and_is_erased_midway(gateway, tmp_path):
    async with gateway(book) as chat:
        await chat.say("book")
        await chat.submit(GOOD | {"name": "violet-ibis", "guests": 99})
        await chat.say("book", user="other")
        await chat.submit(GOOD | {"guests": 99}, user="other")
    async with gateway(book) as chat:
        assert (await chat.submit({"guests": 2}, user="other")).answer == BOOKED
        await operate(chat, "cancel")
        assert (await delete(chat)).status == 200
    assert found_in(tmp_path / "data", "violet-ibis") == []


async def test_redacting_a_submit_takes_every_copy_of_its_values(embedded, tmp_path):
    async def agent(turn):
        await turn.ask("Let us book.", form=TableBooking)
        return "Thanks"

    async with embedded(agent) as chat:
        await chat.say("book")
        await chat.submit(GOOD | {"name": "violet-ibis", "guests": 99})
        await chat.submit({"guests": 2})
        submit = (await transcript(chat))[1]
        done = await operate(chat, "redact", message_ids=[submit["message_id"]])
        assert done.status == 200, done.body
        assert "violet-ibis" not in str(await transcript(chat))
    assert found_in(tmp_path / "data", "violet-ibis") == []
