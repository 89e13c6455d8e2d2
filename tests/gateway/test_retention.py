import pytest

from bridge.erasure.retention import close_idle
from tests.gateway.driving import travel
from tests.gateway.test_redaction import THREAD, counts
from tests.support.telegram import HEADERS
from tests.support.traces import holds, until

DAY = 86_400


async def threads(chat):
    return [each["thread_id"] for each in (await chat.call("GET", "threads")).json["items"]]


async def test_records_expire_with_their_own_contents_and_the_history_stays(gateway):
    async with gateway(counts) as chat:
        body = {"user": "user", "name": "CANARY", "text": "kept", "wait_seconds": 30}
        await chat.call("POST", "messages", json=body)
        assert await chat.gateway.retention.expire_records() == 0
        travel(chat, 31 * DAY)
        await chat.say("young")
        assert await chat.gateway.retention.expire_records() == 1
        assert not await holds(chat, "CANARY")
        assert [e.content for e in await chat.history()] == ["kept", "seen 0", "young", "seen 2"]
        again = THREAD | {"message_id": (await chat.history())[0].id, "wait_seconds": 30}
        assert (await chat.call("POST", "thread/regenerate", json=again)).json["text"] == "kept"


async def test_a_paused_turn_keeps_the_answers_that_it_has_had(gateway):
    async def asks_twice(turn):
        return await turn.ask("A?") + await turn.ask("B?")

    async with gateway(asks_twice, route={"question_expiry_seconds": 99 * DAY}) as chat:
        await chat.say("start")
        await chat.say("a")
        travel(chat, 31 * DAY)
        assert await chat.gateway.retention.expire_records() == 0
        assert (await chat.say("b")).answer == "ab"
        travel(chat, 62 * DAY)
        assert await chat.gateway.retention.expire_records() == 3
        assert [e.content for e in await chat.history()] == ["start", "A?", "a", "B?", "b", "ab"]


@pytest.mark.slow
async def test_the_worker_forgets_idle_threads_by_itself(gateway):
    async with gateway(route={"forget_idle_seconds": 0.2}, lease_seconds=0.5) as chat:
        await chat.call("POST", "messages", json={"user": "CANARY", "text": "CANARY"})

        async def gone():
            return not await holds(chat, "CANARY")

        await until(gone)
        assert await threads(chat) == []


async def test_a_thread_that_is_written_to_after_it_was_picked_is_not_forgotten(gateway):
    async with gateway(route={"forget_idle_seconds": DAY}) as chat:
        for user in ("idle", "user"):
            await chat.say("one", user=user)
        picked = [
            int(
                (await chat.call("GET", "thread/tree", params=THREAD))
                .json["revision"]
                .split(".")[0]
            )
        ]
        travel(chat, 2 * DAY)
        await chat.say("two")
        store = chat.gateway.store
        assert await store.transact(close_idle, picked, {"test": DAY}, 1) == ([], [])
        assert await chat.gateway.retention.forget_idle_threads() == 1
        assert await threads(chat) == [THREAD["thread_id"]]


async def test_forget_erases_after_confirming_and_a_redelivery_erases_no_more(gateway, telegram):
    async def notes(turn):
        turn.state["note"] = turn.text
        return "noted"

    agent, user = {"target": notes, "state": {"note": "person"}}, 7_654_321_987
    async with gateway(agent, route={"channel": telegram.config()}) as chat:

        async def send(update, replies):
            await chat.call("POST", "/hooks/test", json=update, headers=HEADERS)
            await telegram.wait_for_texts(user, replies)

        await send(telegram.message(user, "CANARY"), 1)
        await send(telegram.message(user, "/forget"), 2)
        assert await holds(chat, "CANARY")
        await send(confirmation := telegram.message(user, " /Forget  Confirm."), 3)
        assert telegram.texts(user)[-1] == "Our conversation has been erased."
        assert not await holds(chat, "CANARY")
        assert not await holds(chat, str(user))
        await send(telegram.message(user, "anew"), 4)
        await send(telegram.message(user, "/forget"), 5)
        await send(confirmation, 5)
        assert await holds(chat, "anew")


@pytest.mark.parametrize("asked_ago_s", [None, 601])
async def test_a_confirmation_that_was_not_just_asked_for_only_asks(gateway, asked_ago_s):
    async with gateway() as chat:
        await chat.say("kept")
        if asked_ago_s:
            await chat.say("/forget")
            travel(chat, asked_ago_s)
        assert "cannot be undone" in (await chat.say("/forget confirm")).answer
        assert await holds(chat, "kept")


async def test_forget_erases_a_linked_persons_earlier_threads_too(gateway):
    async with gateway() as chat:
        await chat.say("CANARY early", user="other")
        addresses = [{"route": "test", "address": each} for each in ("user", "other")]
        await chat.call("POST", "/api/people", json={"addresses": addresses})
        for text in ("CANARY late", "/forget"):
            await chat.say(text)
        done = await chat.call("POST", "messages", json={"user": "user", "text": "/forget confirm"})
        assert done.json["answer"] == "Our conversation has been erased."
        assert not await holds(chat, "CANARY")


async def test_forget_erases_nothing_in_a_group(gateway, telegram):
    async with gateway(route={"channel": telegram.config(), "groups": "all"}) as chat:
        for text in ("kept", "/forget", "/forget confirm"):
            update = telegram.message(-5, text, user=1)
            await chat.call("POST", "/hooks/test", json=update, headers=HEADERS)
        await telegram.wait_for_texts(-5, 2)
        assert await holds(chat, "kept")
