"""Interim messages, the progress line, abilities and transcription, through the gateway."""

import asyncio
import base64
import json

import pytest
from aiohttp import web

from bridge.testing import gateway
from bridge.values.errors import ConfigError
from tests.agents.remote import LINES, streaming
from tests.gateway.driving import asked, hook, remembered
from tests.support.model_server import KEY, NAME, calls, fails, says
from tests.support.scripting import ScriptedServer, eventually
from tests.support.slack import FakeSlack

EVERY = ["handoff", " Schedule", "cards", "react"]
DAILY = {"text": "Water the plants", "cron": "0 9 * * *", "at": "", "after_seconds": 0}
TEA = {"title": "Sencha", "fields": [{"name": "Price", "value": 9}], "buttons": [{"label": "Buy"}]}


@pytest.fixture
def able(server):
    table = {"model": NAME, "base_url": server.url, "api_key": KEY, "history": "all"}
    return {"kind": "model", "abilities": EVERY, **table}


def results(server):
    return [text for role, text in server.said() if role == "tool"]


async def test_slack_shows_a_tools_name_and_never_its_arguments(table, desk, server):
    server.script(calls(("hang", {}), ("look_up", {"order": 4417})))
    async with FakeSlack() as slack:
        route = {"channel": slack.config(), "allow": "everyone"}
        async with gateway(table, route=route) as chat:
            await hook(chat, slack, slack.message("U1", "Where?", thread="1.5"))

            def statuses():
                return [each["status"] for each in slack.called("assistant.threads.setStatus")]

            await eventually(lambda: "is working: Hang…" in statuses())
            assert "4417" not in str(statuses())


async def test_an_http_agent_says_things_as_it_streams(remote):
    say = json.dumps({"say": {"text": "One moment.", "suggestions": ["Stop"]}}) + "\n"
    remote.script.append(streaming(LINES, say, '{"done": true, "text": "Here."}\n'))
    async with gateway(remote.table) as chat:
        record = await chat.say("Look")
        assert (record.interim, record.answer) == (["One moment."], "Here.")
        assert record.interim_elements[0].suggestions[0].label == "Stop"


@pytest.mark.parametrize("settings", [{}, {"openai_store": False}], ids=["direct", "pydantic-ai"])
async def test_abilities_outlast_an_outage_of_the_model(able, server, short_backoff, settings):
    made = ("schedule", DAILY), ("show_cards", {"cards": [TEA]}), ("handoff", {})
    server.script(calls(*made, ("react", {"emoji": "👍"})), fails(503), says("Done."))
    async with gateway(able | {"settings": settings}, route={"timezone": "Asia/Tokyo"}) as chat:
        record = await chat.say("Do it all")
        [schedule] = await chat.schedules()
        told = json.loads(results(server)[0])
        assert (told["id"], told["zone"], told["next"][-5:]) == (schedule.id, "Asia/Tokyo", "09:00")
        assert [card.fields for card in record.cards] == [{"Price": "9"}]
        assert (await chat.say("Hello?")).status == "silent"
    assert not {"$ref", "anyOf"} & set(json.dumps(server.requests[0]["tools"]).split('"'))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (("schedule", {"text": "x", "at": "2001-01-01T09:00"}), "has passed; it is now"),
        (("schedule", {"text": "x", "cron": "daily"}), "five fields"),
        (("schedule", {"text": "x", "when": "soon"}), "when"),
        (("unschedule", {"id": "7"}), "list_schedules"),
        (("show_cards", {"cards": [TEA | {"image_url": "file:///a"}]}), "https://"),
        (("react", {"emoji": "very good"}), "one emoji"),
        (("remind", {}), "There are: handoff, schedule"),
    ],
)
async def test_a_model_is_told_how_to_mend_a_call(able, server, call, cause):
    server.script(calls(call), says("Sorry."))
    async with gateway(able) as chat:
        record = await chat.say("Do it")
        assert (record.answer, record.cards, await chat.schedules()) == ("Sorry.", [], [])
    assert cause in results(server)[0]


async def test_abilities_stand_beside_tools_and_wait_through_an_approval(desk, server):
    server.script(calls(("schedule", DAILY), ("refund", {"amount": 1})), says("Done."))
    async with gateway(desk.table("model") | {"abilities": ["schedule"]}) as chat:
        await chat.say("Refund, and remind me")
        assert await chat.schedules() == []
        await chat.say("yes")
        [made] = await chat.schedules()
        server.script(calls(("list_schedules", {})), calls(("unschedule", {"id": made.id})))
        await chat.run_schedule(made.id)
        assert (made.id in results(server)[-2], await chat.schedules()) == (True, [])


async def test_cards_need_no_words_beside_them(able, server):
    server.script(calls(("show_cards", {"cards": [TEA]})), says(""))
    async with gateway(able) as chat:
        assert len((await chat.say("Tea?")).cards) == 1


class SpeechServer(ScriptedServer):
    """Refuses what OpenAI's refuses. A sound is its own words."""

    send_method = "transcribe"

    def table(self):
        return {
            "base_url": f"{self.url}/v1/",
            "model": "whisper-1",
            "api_key": KEY,
            "language": "de",
        }

    def _add_routes(self, router):
        router.add_post("/v1/audio/transcriptions", self._serve)

    async def _serve(self, request):
        form = await request.post()

        async def answer():
            if request.headers.get("Authorization") != f"Bearer {KEY}":
                return web.Response(status=401)
            ending = form["file"].filename.rpartition(".")[2]
            known = ending in ("flac", "m4a", "mp3", "mp4", "mpeg", "mpga", "ogg", "wav", "webm")
            if not (known and form.get("model")):
                return web.Response(status=400)
            return web.json_response({"text": f" {form['file'].file.read().decode()}"})

        try:
            return await self._respond(request, "transcribe", dict(form), answer, chat="", text="")
        finally:
            form["file"].file.close()


def voice(words):
    sound = base64.b64encode(words.encode()).decode()
    return [
        {"base64": sound, "name": "a.oga", "media_type": "audio/ogg; codecs=opus", "voice": True}
    ]


async def test_a_voice_note_is_transcribed_once_through_both_outages(able, server, short_backoff):
    server.script(fails(503), says("Gern."))
    async with SpeechServer() as speech, gateway(able | {"transcribe": speech.table()}) as chat:
        speech.answer_with(lambda: web.Response(status=503))
        assert (await asked(chat, "", files=voice("Ein Tee")))["answer"] == "Gern."
        await chat.say("Danke")
        assert [each["language"] for each in speech.called("transcribe")] == ["de", "de"]
        assert server.said()[0][1].startswith("Ein Tee\n")
        assert (await remembered(chat))[0][0].text == "Ein Tee"


@pytest.mark.parametrize("status", [200, 400, 401, 503])
async def test_a_voice_note_that_cannot_be_transcribed_is_still_answered(able, server, status):
    table = able | {"retry_for_seconds": 0}
    async with SpeechServer() as speech, gateway(table | {"transcribe": speech.table()}) as chat:
        speech.answer_with(lambda: web.Response(status=status))
        assert (await asked(chat, "", files=voice("x")))["answer"] == "ok"
        assert "could not be transcribed" in server.said()[-1][1]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"transcribe": {"model": "w"}}, "transcribe.base_url"), ({"abilities": ["fly"]}, "handoff")],
)
async def test_a_bad_setting_is_named(able, keys, cause):
    with pytest.raises(ConfigError, match=cause):
        async with gateway(able | keys):
            await asyncio.sleep(0)
