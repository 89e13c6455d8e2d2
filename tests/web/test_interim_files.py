"""Files given to `turn.say`, where replies are read from their records."""

import base64

import aiohttp
import pytest

import bridge
from bridge.testing import gateway
from bridge.webchat import signing_in
from tests.gateway.driving import asked, found_in
from tests.support.callbacks import FakeApplication
from tests.support.scripting import eventually
from tests.web.visiting import SECRET, bubbles, identity, new_token, web, write

QUOTE = bridge.File(data=b"violet-bytes", name="violet-name.pdf", media_type="application/pdf")


async def quoting(turn):
    await turn.say("One moment.")
    await turn.say(bridge.Reply(files=[QUOTE]))
    return "Ordered." if await turn.ask("Accept it?", ["yes", "no"]) == "yes" else 1 / 0


async def fetch(chat, path, key):
    headers = {"Authorization": f"Bearer {key}"}
    async with aiohttp.ClientSession() as http, http.get(chat.url + path, headers=headers) as got:
        return await got.read() if got.ok else got.status


async def test_a_visitor_has_it_before_the_question_and_after_signing_in(database_url, monkeypatch):
    route = web(identity_secret=SECRET)
    async with gateway(quoting, route=route, database_url=database_url, secret_key=SECRET) as chat:
        await write(chat, token := await new_token(chat), "A quote, please")
        shown = await bubbles(chat, token)
        assert [len(each["files"]) for each in shown] == [0, 0, 1, 0]
        path = f"/chat/test/{shown[2]['files'][0]['path']}"
        assert await fetch(chat, path, token) == QUOTE.data
        assert await fetch(chat, path, await new_token(chat)) == 404

        def sign_in():
            return chat.call("POST", "/chat/test/sign-ins", key=identity(), json={"token": token})

        with monkeypatch.context() as patch:
            patch.setattr(signing_in, "MAX_FILE_BYTES", len(QUOTE.data) - 1)
            assert (await sign_in()).status == 413
        assert (await sign_in()).status == 204
        assert await fetch(chat, path, identity()) == QUOTE.data


@pytest.mark.parametrize("answer", ["yes", "no"])
async def test_it_is_sent_once_however_the_turn_ends_and_redacted_with_it(tmp_path, answer):
    async with (
        FakeApplication() as application,
        gateway(
            quoting, route={"channel": application.config()}, data_dir=tmp_path, admin_key=SECRET
        ) as chat,
    ):
        record = await asked(chat, "A quote, please")
        [elements] = record["interim_elements"]
        assert (elements["place"], elements["files"][0]["name"]) == (1, QUOTE.name)
        own = f"messages/{record['message_id']}"
        path = f"/api/conversations/test/{own}/files/0?interim="
        assert [await fetch(chat, path + n, SECRET) for n in "012"] == [404, QUOTE.data, 404]

        await asked(chat, answer)
        ended = (await chat.call("GET", f"{own}?wait_seconds=30")).json
        assert (ended["interim_elements"], ended["answer_files"]) == ([elements], [])
        await eventually(lambda: len(application.texts("user")) == 3)
        [sent] = [each for each in application.events.values() if "file" in each]
        assert sent["interim"]
        assert base64.b64decode(sent["file"]["base64"]) == QUOTE.data

        exported = await chat.call("POST", "/api/export", json={"address": "user"})
        assert sent["file"]["base64"] in str(exported.json)

        redaction = {"thread_id": record["thread_id"], "message_ids": [record["message_id"]]}
        assert (await chat.call("POST", "thread/redact", json=redaction)).status == 200
        assert await fetch(chat, path + "1", SECRET) == 404
        assert not found_in(tmp_path, "violet-bytes")
