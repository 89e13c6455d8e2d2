import asyncio

import pytest

from tests.gateway.driving import (
    asked,
    hook,
    key_with,
    operate,
    post,
    problem,
    record,
    remembered,
    retried,
    settled,
    travel,
)
from tests.support.scripting import eventually


class Broken:
    """Until it is mended, fails on any text with "bad" in it."""

    def __init__(self):
        self.mended, self.turns = False, []

    async def reply(self, turn):
        self.turns.append(turn)
        if "bad" in turn.text and not self.mended:
            raise ValueError(f"cannot read {turn.text}")
        if turn.text == "slow":
            await asyncio.Event().wait()
        return await turn.ask("Which?") if turn.text == "ask" else f"re {turn.text}"


@pytest.fixture
def broken():
    return Broken()


async def retry(chat, failed, user="user"):
    return problem(await operate(chat, "retry", user, message_id=failed["message_id"]))


async def link(chat, *users):
    addresses = [{"route": "test", "address": user} for user in users]
    return (await chat.call("POST", "/api/people", json={"addresses": addresses})).json


async def test_a_failed_turn_runs_again_under_its_own_id_and_is_audited(gateway, broken):
    async with gateway(broken.reply) as chat:
        failed = await asked(chat, "bad", files=[{"base64": "YQ=="}])
        assert (await retried(chat, failed))["status"] == "failed"
        broken.mended = True
        answered = await retried(chat, failed)
        assert (answered["answer"], answered["notice"], answered["error"]) == ("re bad", None, None)
        last = broken.turns[-1]
        assert (last.history, last.files[0].data) == ([], b"a")
        assert (await remembered(chat))[1:] == ["re bad"]
        assert await retry(chat, failed) == (409, "not_failed")
        log = await chat.call("GET", "/api/audit", params={"action": "retry_turn"})
        assert log.json["items"][1]["ids"] == [failed["message_id"]]


@pytest.mark.parametrize("later", ["slow", "ask"])
async def test_no_rerun_overtakes_a_turn_that_has_begun(gateway, broken, later):
    async with gateway(broken.reply) as chat:
        failed = await asked(chat, "bad")
        await post(chat, later)
        await (eventually(lambda: len(broken.turns) == 2) if later == "slow" else settled(chat))
        assert await retry(chat, failed) == (409, "turn_in_flight")
        await operate(chat, "cancel")
        broken.mended = True
        assert (await retried(chat, failed))["answer"] == "re bad"


async def test_a_rerun_is_refused_where_its_reply_no_longer_belongs(gateway, broken):
    async with gateway(broken.reply) as chat:
        person = await link(chat, "left", "stays")
        users = ("manual", "redacted", "regenerated", "left", "old")
        manual, redacted, regenerated, left, old = [await asked(chat, "bad", u) for u in users]
        await operate(chat, "mode", "manual", mode="manual")
        await operate(chat, "redact", "redacted", message_ids=[redacted["message_id"]])
        await operate(chat, "regenerate", "regenerated", wait_seconds=30)
        leaving = {"route": "test", "address": "left"}
        await chat.call("POST", f"/api/people/{person['person_id']}/unlink", json=leaving)

        assert await retry(chat, manual, "manual") == (409, "manual_mode")
        assert await retry(chat, redacted, "redacted") == (409, "superseded")
        assert await retry(chat, regenerated, "regenerated") == (409, "superseded")
        body = {name: left[name] for name in ("thread_id", "message_id")}
        assert problem(await chat.call("POST", "thread/retry", json=body)) == (409, "thread_moved")
        assert await retry(chat, old, "manual") == (404, "not_found")
        travel(chat, 31 * 86_400)
        assert await retry(chat, old, "old") == (404, "not_found")


async def test_all_failed_turns_run_again_in_order_a_page_at_a_time(gateway, broken):
    async with gateway(broken.reply) as chat:
        said = [("bad 1", "a"), ("bad", "b"), ("bad 2", "a"), ("bad", "c"), ("bad 3", "a")]
        failed = [await asked(chat, *each) for each in said]
        ids = [each["message_id"] for each in failed]
        await operate(chat, "mode", "b", mode="manual")
        await asked(chat, "good", "c")
        await asked(chat, "/stop", "a")

        async def listed(**query):
            page = (await chat.call("GET", "failures", params=query)).json
            return [each["message_id"] for each in page["items"]]

        assert await listed() == ids
        assert await listed(since=failed[3]["accepted_at"], limit=1) == ids[3:4]
        broken.mended, pages, body = True, [], {"limit": 2}
        while not pages or body["cursor"]:
            pages.append((await chat.call("POST", "failures/retry", json=body)).json)
            body["cursor"] = pages[-1]["next_cursor"]
        assert [page["message_ids"] for page in pages] == [[each] for each in ids[::2]]
        passed = [(each["message_id"], each["code"]) for p in pages for each in p["passed_over"]]
        assert passed == [(ids[1], "manual_mode"), (ids[3], "answered_since")]
        await settled(chat, "a")
        assert (await remembered(chat, "a"))[3:] == ["re bad 1", "re bad 2", "re bad 3"]
        assert (await retried(chat, failed[3], "c"))["answer"] == "re bad"
        assert await listed() == ids[1:2]


async def test_only_a_key_that_may_read_is_shown_an_error(embedded, broken, application):
    async with embedded(broken.reply, route={"channel": application.config()}) as chat:
        sender, reader, operator = [await key_with(chat, g) for g in ("send", "read", "operate")]
        body = {"user": "user", "text": "bad", "wait_seconds": 30}
        failed = (await chat.call("POST", "messages", json=body, key=sender)).json
        message_id = failed["message_id"]
        assert (failed["status"], failed["error"]) == ("failed", None)
        error = (await record(chat, message_id, key=reader))["error"]
        assert (error["type"], error["message"]) == ("ValueError", "cannot read bad")
        assert "in reply" in error["traceback"]
        again = {"thread_id": failed["thread_id"], "wait_seconds": 30}
        for answer in (
            await chat.call("GET", f"messages/{message_id}", key=sender),
            await chat.call("GET", f"messages/{message_id}/stream", key=sender),
            await chat.call("GET", f"messages/{message_id}/stream", key=reader),
            await chat.call("POST", "thread/regenerate", json=again, key=operator),
        ):
            assert b'"failed"' in answer.body
            assert b"cannot read" not in answer.body
        assert await application.wait_for_texts("user", 2) == [failed["notice"]] * 2
        assert "cannot read" not in repr(vars(application))
        assert (await chat.call("GET", "failures", key=sender)).status == 403
        assert (await chat.call("POST", "failures/retry", json={}, key=reader)).status == 403


async def test_a_message_that_is_unsent_during_its_rerun_leaves_the_history(gateway, whatsapp):
    turns, number = [], "+14155550107"

    async def agent(turn):
        turns.append(turn)
        assert len(turns) > 1
        if turn.text == "oops":
            await asyncio.Event().wait()

    async with gateway(agent, route={"channel": whatsapp.config()}) as chat:
        await hook(chat, whatsapp, oops := whatsapp.message(number, "oops"))
        [failed] = await settled(chat, number)
        await retry(chat, failed, number)
        await eventually(lambda: len(turns) == 2)
        await hook(chat, whatsapp, whatsapp.deletion(oops), whatsapp.message(number, "next"))
        assert [each["status"] for each in await settled(chat, number)] == ["cancelled", "silent"]
        assert turns[-1].history == []
