import asyncio
from dataclasses import replace

import pytest

from bridge.threads.generations import sender_digest
from bridge.values.messages import File, Inbound, Sender, Target
from tests.support.telegram import HEADERS
from tests.support.traces import holds, until

THREAD = {"thread_id": "bridge:test:user"}


async def counts(turn):
    return f"seen {len(turn.history)}"


def forgetful(chat, forget):
    agents = chat.gateway.agents
    agents._loaded["test"] = replace(agents["test"], forgetters=(forget,))


async def redact(chat, *ids, thread=THREAD):
    return await chat.call("POST", "thread/redact", json={**thread, "message_ids": ids})


async def in_group(chat, name, text):
    message = Inbound(
        id=text, target=Target("room"), sender=Sender(name, name.upper()), text=text, group=True
    )
    route = await chat.gateway.routing.get("test")
    return (await chat.gateway.intake.submit(route, message)).record_id


async def test_a_redacted_message_leaves_no_text_name_or_file_and_the_thread_goes_on(gateway):
    async with gateway(counts) as chat:
        file = {"base64": "Q0FOQVJZLWJ5dGVz", "name": "CANARY.pdf"}
        body = {"user": "user", "name": "CANARY Ann", "text": "CANARY", "files": [file]}
        said = (await chat.call("POST", "messages", json=body | {"wait_seconds": 30})).json
        await chat.say("keep me")
        assert await holds(chat, "CANARY")
        for _ in range(2):
            assert (await redact(chat, said["history_ids"][0])).status == 200
        assert not await holds(chat, "CANARY")
        first, second = (await chat.call("GET", "transcript", params=THREAD)).json["items"]
        assert (first["text"], first["files"], first["answer"]) == (None, [], "seen 0")
        assert second["text"] == "keep me"
        assert (await chat.say("on")).answer == "seen 3"


async def test_one_unknown_id_redacts_nothing_and_nor_does_another_threads(gateway):
    async with gateway(counts) as chat:
        own, other = await chat.say("mine"), await chat.say("theirs", user="other")
        for wrong in ("nope", other.message_id):
            assert (await redact(chat, own.message_id, wrong)).status == 404
        assert await holds(chat, "mine")
        assert await holds(chat, "theirs")


async def test_a_question_and_its_answer_are_blanked_in_their_records(gateway):
    async def asks(turn):
        await turn.ask("CANARY question?")
        return "thanks"

    async with gateway(asks) as chat:
        await chat.say("start")
        await chat.say("CANARY answer")
        ids = [each.id for each in await chat.history() if "CANARY" in each.content]
        assert (await redact(chat, *ids)).status == 200
        assert not await holds(chat, "CANARY")
        records = (await chat.call("GET", "transcript", params=THREAD)).json["items"]
        assert [record["text"] for record in records] == ["start", None]


async def test_copies_made_by_regenerating_go_with_whichever_is_named(gateway):
    async with gateway(counts) as chat:
        ids = [(await chat.say("CANARY")).message_id]
        for _ in range(2):
            again = await chat.call("POST", "thread/regenerate", json=THREAD | {"wait_seconds": 30})
            ids.append(again.json["message_id"])
        assert set((await redact(chat, ids[1])).json["message_ids"]) == set(ids)
        assert not await holds(chat, "CANARY")


async def test_an_unsent_reply_is_cancelled_and_the_next_one_leaves(gateway, telegram):
    telegram.refuse(429, retry_after=3600)
    thread = {"thread_id": "bridge:test:5"}
    async with gateway(route={"channel": telegram.config()}) as chat:

        async def waiting():
            return (await chat.call("GET", "deliveries?status=pending")).json["items"]

        for text in ("CANARY *1*.", "two"):
            await chat.call("POST", "/hooks/test", json=telegram.message(5, text), headers=HEADERS)
            if text != "two":
                await until(waiting)
                ids = [each.id for each in await chat.history("5")]
                assert (await redact(chat, *ids, thread=thread)).status == 200
        await telegram.wait_for_texts(5, 1)
        assert telegram.texts(5) == ["two"]
        assert not await holds(chat, "CANARY")
        records = (await chat.call("GET", "transcript", params=thread)).json["items"]
        assert records[0]["delivery"] == {"status": "discarded", "reason": "redacted"}


@pytest.mark.slow
async def test_a_forget_that_fails_is_an_error_and_the_sweep_finishes_it(gateway):
    calls = []

    async def forget(key):
        calls.append(key)
        if len(calls) == 1:
            raise OSError

    async def called_again():
        return len(calls) > 1

    async with gateway(counts, lease_seconds=1) as chat:
        forgetful(chat, forget)
        failed = await redact(chat, (await chat.say("CANARY")).message_id)
        assert (failed.status, failed.json["code"]) == (503, "redaction_incomplete")
        await until(called_again)
        assert not await holds(chat, "CANARY")


async def test_a_sender_is_erased_from_a_group_even_mid_turn_and_others_stay(gateway):
    hanging = asyncio.Event()

    async def notes(turn):
        turn.state["note"] = turn.text
        if turn.text.endswith("hang"):
            hanging.set()
            await asyncio.Event().wait()
        return f"re {turn.text}"

    async with gateway({"target": notes, "state": {"note": "person"}}) as chat:
        gate = chat.gateway
        await gate.records.wait(await in_group(chat, "canary", "CANARY expired"), 30)
        later = gate.store.clock() + 31 * 86_400
        clock, gate.store.clock = gate.store.clock, lambda: later
        assert await gate.retention.expire_records() == 1
        gate.store.clock = clock
        await in_group(chat, "canary", "CANARY hang")
        await in_group(chat, "canary", "CANARY waiting")
        bobs = await in_group(chat, "bob", "from bob")
        await hanging.wait()
        sender = await gate.store.query(sender_digest, "test", "canary")
        assert [await gate.redactor.redact_sender(sender) for _ in range(2)] == [3, 0]
        assert (await gate.records.wait(bobs, 30)).answer == "re from bob"
        assert not await holds(chat, "CANARY")
        assert not await holds(chat, "canary")


async def test_redacting_an_earlier_thread_makes_the_persons_agent_forget(gateway):
    forgotten = []

    async def forget(key):
        forgotten.append(key)

    async def tells_key(turn):
        return turn.generation

    async with gateway(tells_key) as chat:
        forgetful(chat, forget)
        early = await chat.say("CANARY", files=[File(data=b"x")])
        addresses = [{"route": "test", "address": each} for each in ("user", "other")]
        await chat.call("POST", "/api/people", json={"addresses": addresses})
        linked = await chat.say("later")
        assert (await redact(chat, early.message_id)).status == 200
        assert {early.answer, linked.answer} <= set(forgotten)
