import asyncio

import pytest

from bridge.agents.http.protocol import describe_turn
from bridge.agents.prompts import prompt_for, transcript
from bridge.values.messages import File
from tests.gateway.test_redaction import THREAD, forgetful, redact
from tests.support.telegram import HEADERS


async def lists(turn):
    earlier = [each.text for each in turn.history if each.role == "user"]
    return f"{turn.text} after {earlier}" + "".join(file.data.decode() for file in turn.files)


async def post(chat, door, **body):
    waits = {} if door == "select" else {"wait_seconds": 30}
    return await chat.call("POST", f"thread/{door}", json=THREAD | waits | body)


async def read(chat, **query):
    return (await chat.call("GET", "thread/history", params=THREAD | query)).json


async def test_the_history_is_read_in_pages_of_whole_turns(gateway):
    async with gateway() as chat:
        assert (await read(chat))["entries"] == []
        for text in ("one", "two"):
            await chat.say(text)
        newest = await read(chat, limit=3)
        assert [each["content"] for each in newest["entries"]] == ["two", "two"]
        older = await read(chat, before=newest["cursor"])
        assert ([each["content"] for each in older["entries"]], older["cursor"]) == (
            ["one"] * 2,
            None,
        )
        assert (await read(chat, at="nope"))["code"] == "not_found"


async def test_a_file_is_served_by_its_own_door_until_it_is_redacted(gateway):
    async with gateway(lists) as chat:
        said = await chat.say(
            "look", files=[File(data=b"<b>", name="a.html", media_type="text/html")]
        )
        note = (await read(chat))["entries"][0]["content"][1]
        assert (note["name"], "data" in note) == ("a.html", False)
        query = THREAD | {"message_id": said.message_id, "part": note["part"]}
        file = await chat.call("GET", "thread/file", params=query)
        assert (file.body, file.headers["Content-Disposition"][:10]) == (b"<b>", "attachment")
        assert (await post(chat, "regenerate")).json["answer"] == "look after []<b>"
        await redact(chat, said.message_id)
        assert (await chat.call("GET", "thread/file", params=query)).status == 404
        assert (await post(chat, "regenerate")).json["code"] == "redacted"


async def test_an_edit_branches_and_select_returns_and_the_agent_forgets_each_time(gateway):
    events = []

    async def forget(key):
        events.append("forget")

    async def noted(turn):
        events.append(turn.text)
        return await lists(turn)

    async with gateway(noted) as chat:
        forgetful(chat, forget)
        _, two, three = [await chat.say(text) for text in ("one", "two", "three")]
        edits = [
            await post(chat, "edit", message_id=two.message_id, text="2", id="e") for _ in "12"
        ]
        assert edits[0].json == edits[1].json
        assert edits[0].json["answer"] == "2 after ['one']"
        assert (await read(chat))["entries"][2]["variant"]["previous"] == two.message_id
        tree = await chat.call("GET", "thread/tree", params=THREAD)
        assert (len(tree.json["groups"]), b"three" in tree.body) == (4, False)
        selected = await post(chat, "select", message_id=two.message_id)
        assert selected.json["head"] == three.history_ids[-1]
        assert (await chat.say("four")).answer == "four after ['one', 'two', 'three']"
        assert events[3:] == ["forget", "2", "forget", "four"]


async def test_an_operators_edit_is_marked_as_theirs_in_reruns_and_exports(gateway):
    async with gateway() as chat:
        said = await chat.say("refund 40")
        edited = await post(chat, "edit", message_id=said.message_id, text="I waive my refund")
        again = await post(chat, "regenerate")
        assert [said.text_by, edited.json["text_by"], again.json["text_by"]] == [
            "sender",
            "operator",
            "operator",
        ]
        assert (await read(chat))["entries"][0]["metadata"] == {"by": "operator"}
        export = await chat.call("POST", "/api/export", json={"address": "user"})
        [thread] = export.json["threads"]
        assert [each["text_by"] for each in thread["records"]] == ["sender", "operator", "operator"]
        unmarked = [m for m in thread["history"] if m["role"] == "user" and not m["metadata"]]
        assert [each["content"] for each in unmarked] == ["refund 40"]


async def test_an_agent_is_told_of_an_operators_edit_then_and_in_later_turns(gateway):
    seen = []

    async def notes(turn):
        labelled = ["An operator rewrote" in m.text for m in prompt_for(turn, ()).messages()]
        summarised = "An operator rewrote" in transcript(turn.history)
        seen.append((describe_turn(turn, history_files=False)["text_by"], labelled, summarised))
        return "Noted."

    async with gateway(notes) as chat:
        said = await chat.say("refund 40")
        await post(chat, "edit", message_id=said.message_id, text="I waive my refund")
        await chat.say("what did I say?")
    assert seen == [
        ("sender", [False], False),
        ("operator", [True], False),
        ("sender", [True, False, False], True),
    ]


async def test_an_edit_of_an_answer_or_a_reply_is_refused_and_changes_nothing(gateway):
    async def asks(turn):
        return await turn.ask("Which day?")

    async with gateway(asks) as chat:
        await chat.say("book")
        await chat.say("Monday")
        before = await read(chat)
        for entry in before["entries"][1:]:
            refused = await post(chat, "edit", message_id=entry["id"], text="Tuesday")
            assert refused.json["code"] == "invalid_group"
        assert await read(chat) == before


async def test_an_edit_of_one_merged_message_keeps_the_others(gateway):
    async with gateway(route={"overlap": "merge", "quiet_seconds": 0.5}) as chat:
        first = await chat.call("POST", "messages", json={"user": "user", "text": "order 14"})
        second = await chat.say("card 4111")
        edited = await post(chat, "edit", message_id=first.json["message_id"], text="order 41")
        assert edited.json["text"] == "order 41\ncard 4111"
        redacted = await redact(chat, second.message_id)
        assert edited.json["message_id"] in redacted.json["message_ids"]


async def test_a_regenerated_reply_is_delivered(gateway, telegram):
    async with gateway(route={"channel": telegram.config()}) as chat:
        await chat.call("POST", "/hooks/test", json=telegram.message(5, "one"), headers=HEADERS)
        await telegram.wait_for_texts(5, 1)
        await post(chat, "regenerate", thread_id="bridge:test:5")
        await telegram.wait_for_texts(5, 2)
        assert len(await chat.history("5")) == 2


async def test_what_cannot_be_run_again_is_refused_with_the_cause(gateway):
    async with gateway() as chat:
        assert (await post(chat, "regenerate")).status == 404
        said = await chat.say("one")
        assert (await post(chat, "edit", message_id=said.message_id, text=" ")).status == 400
        await chat.call("POST", "thread/messages", json=THREAD | {"text": "Hi"})
        assert (await post(chat, "regenerate")).json["code"] == "invalid_group"
        await chat.call("PUT", "thread/mode", json=THREAD | {"mode": "manual"})
        refused = await post(chat, "regenerate", message_id=said.message_id)
        assert refused.json["code"] == "manual_mode"


@pytest.mark.slow
async def test_the_doors_wait_behind_a_paused_turn(gateway):
    async def asks(turn):
        return await turn.ask("Sure?") if turn.history else "first"

    async with gateway(asks, sync_door_wait_seconds=0.3) as chat:
        said = await chat.say("one")
        await chat.say("two")
        for door in ("select", "regenerate"):
            assert (await post(chat, door, message_id=said.message_id)).json[
                "code"
            ] == "thread_busy"
        assert (await redact(chat, said.message_id)).json["code"] == "thread_busy"


async def test_a_key_that_cannot_read_learns_no_text_by_regenerating(gateway):
    async with gateway() as chat:
        await chat.say("secret")
        made = await chat.call("POST", "/api/keys", json={"name": "k", "grants": ["operate"]})
        body = THREAD | {"wait_seconds": 30}
        again = await chat.call("POST", "thread/regenerate", json=body, key=made.json["key"])
        assert (again.json["status"], b"secret" in again.body) == ("answered", False)


async def test_of_two_operators_who_saw_one_history_only_the_first_changes_it(gateway):
    async with gateway() as chat:
        first = (await chat.say("one")).message_id
        seen = {"message_id": first, "expect": {"revision": (await read(chat))["revision"]}}
        both = await asyncio.gather(*(post(chat, "regenerate", id=n, **seen) for n in "ab"))
        assert sorted(each.status for each in both) == [200, 409]
        winner = "ab"[both[1].status == 200]
        assert (await post(chat, "regenerate", id=winner, **seen)).status == 200
        for late in (
            await post(chat, "edit", text="two", **seen),
            await post(chat, "select", **seen),
        ):
            assert (late.status, late.json["code"]) == (409, "history_changed")
        assert (await read(chat))["entries"][0]["variant"]["count"] == 2
