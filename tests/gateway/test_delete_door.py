import asyncio
import sys

import pytest

import bridge
from bridge import File
from tests.gateway.driving import (
    THREAD,
    deferred,
    delete,
    ended,
    found_in,
    hook,
    operate,
    post,
    problem,
    remembered,
    settled,
    transcript,
    travel,
)
from tests.support.scripting import eventually


class Memory:
    """An agent's own memory, whose forget hook can be held or broken."""

    def __init__(self):
        self.kept, self.asked, self.broken, self.gate = {}, [], False, asyncio.Event()
        self.gate.set()
        self.table = {"target": self.reply, "forget": f"{__name__}:MEMORY.forget"}

    async def reply(self, turn):
        self.kept.setdefault(turn.generation, []).append(turn.text)
        return " ".join(self.kept[turn.generation])

    async def forget(self, generation):
        self.asked.append(generation)
        await self.gate.wait()
        if self.broken:
            raise OSError("violet")
        self.kept.pop(generation, None)


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "MEMORY", made := Memory(), raising=False)
    return made


async def asks(turn):
    return await turn.ask("Sure?", ["yes"])


async def test_a_bad_route_or_id_is_refused_and_erases_nothing(embedded):
    async with embedded() as chat:
        await chat.say("hi")
        for route, thread_id, refusal in [
            ("Test", "bridge:Test:user", (400, "invalid_route")),
            ("test", " ", (400, "invalid_thread_id")),
            ("test", "user", (400, "invalid_thread_id")),
            ("test", "bridge:test:", (400, "invalid_thread_id")),
            ("tes", "bridge:test:user", (400, "invalid_thread_id")),
            ("test", "bridge:@person:nobody", (404, "not_found")),
        ]:
            path = f"/api/conversations/{route}/thread"
            answer = await chat.call("DELETE", path, params={"thread_id": thread_id})
            assert problem(answer) == refusal
        assert problem(await chat.call("DELETE", "thread")) == (400, "invalid_thread_id")
        assert len(await transcript(chat)) == 1


@pytest.mark.parametrize("route", ["test", "gone"])
async def test_any_valid_id_succeeds(gateway, route):
    async with gateway() as chat:
        named = {"thread_id": f"bridge:{route}:never"}
        answer = await chat.call("DELETE", f"/api/conversations/{route}/thread", params=named)
        assert answer.json == {"removed": 0, "route_name": route, "states_erased": 0, **named}


async def test_the_checkpoint_goes_even_when_the_records_have_expired(gateway, memory):
    async with gateway(memory.table, answer_retention_seconds=60) as chat:
        await chat.say("hi")
        travel(chat, 61)
        assert (await delete(chat)).json["removed"] == 0
        assert (memory.kept, await remembered(chat)) == ({}, [])


async def test_a_delete_forgets_its_own_thread_alone(gateway, memory):
    async with gateway(memory.table) as chat:
        await chat.say("one")
        await chat.say("theirs", user="user2")
        assert (await delete(chat)).json["removed"] == 1
        listed = (await chat.call("GET", "threads")).json["items"]
        assert [each["thread_id"] for each in listed] == ["bridge:test:user2"]
        assert list(memory.kept.values()) == [["theirs"]]
        assert (await chat.say("two")).answer == "two"


async def test_a_turn_in_flight_is_a_conflict(gateway, agent):
    async with gateway(agent.reply) as chat:
        slow = await post(chat, "slow")
        refused = await delete(chat)
        assert (problem(refused), refused.headers["Retry-After"]) == ((409, "turn_in_flight"), "1")
        agent.gate.set()
        assert (await ended(chat, slow))["answer"] == "re slow"
        assert (await delete(chat)).status == 200


async def test_behind_a_paused_turn_a_delete_gives_up_and_tears_nothing_down(gateway):
    async with gateway(asks, sync_door_wait_seconds=0.2) as chat:
        await chat.say("hi")
        busy = await delete(chat)
        assert (problem(busy), busy.json["title"]) == ((503, "thread_busy"), "ThreadBusyError")
        assert (await chat.say("yes")).answer == "yes"


async def test_a_waiting_delete_spares_a_thread_that_has_begun_since(gateway, monkeypatch):
    async with gateway() as chat:
        await chat.say("old")
        handle = (await chat.call("GET", "thread/status", params=THREAD)).json["handle"]
        locks = chat.gateway.eraser.locks

        async def overtaken(*arguments):
            monkeypatch.undo()
            await chat.delete()
            await chat.say("new")
            return await locks.under_lane(*arguments)

        monkeypatch.setattr(locks, "under_lane", overtaken)
        late = await chat.call("DELETE", "thread", params=THREAD | {"if_handle": handle})
        assert problem(late) == (409, "thread_deleted")
        assert await remembered(chat) == ["new", "new"]


async def test_a_full_queue_is_refused_at_once(embedded):
    async with embedded(asks, thread_queue_depth=1) as chat:
        await chat.say("hi")
        assert problem(await delete(chat)) == (503, "queue_full")


async def test_an_operator_send_in_flight_drains_first(gateway, application):
    release = application.hang(accepted=False)
    async with gateway(route={"channel": application.config()}) as chat:
        sending = asyncio.create_task(operate(chat, "messages", text="Hi"))
        await application.wait_until(lambda: application.calls)
        deleting = asyncio.create_task(delete(chat))
        assert not (await asyncio.wait([deleting], timeout=0.2))[0]
        release.set()
        assert ((await sending).status, (await deleting).json["removed"]) == (200, 1)
        assert application.texts("user") == ["Hi"]


async def test_a_message_during_the_teardown_opens_a_new_thread(gateway, memory):
    async with gateway(memory.table) as chat:
        await chat.say("old")
        memory.gate.clear()
        deleting = asyncio.create_task(delete(chat))
        await eventually(lambda: memory.asked)
        new = await post(chat, "new")
        memory.gate.set()
        assert (await deleting).json["removed"] == 1
        assert (await ended(chat, new))["answer"] == "new"
        assert await remembered(chat) == ["new", "new"]


@pytest.mark.parametrize("finisher", ["retry", "sweep"])
async def test_a_teardown_that_fails_is_an_error_and_is_finished_later(gateway, memory, finisher):
    async with gateway(memory.table, lease_seconds=0.5 if finisher == "sweep" else 600) as chat:
        await chat.say("hi")
        memory.broken = True
        failed = await delete(chat)
        assert (problem(failed), b"violet" in failed.body) == ((503, "teardown_incomplete"), False)
        assert await transcript(chat) == []
        memory.broken = False
        if finisher == "retry":
            assert (await delete(chat)).json["removed"] == 1
        await eventually(lambda: not memory.kept)


@pytest.mark.slow
async def test_an_agent_that_writes_after_its_thread_is_deleted_is_told_to_forget_again(
    embedded, memory
):
    started, late = asyncio.Event(), asyncio.Event()

    async def stubborn(turn):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            await late.wait()
            await memory.reply(turn)

    table = memory.table | {"target": stubborn}
    async with embedded(table, turn_timeout_seconds=1, lease_seconds=1) as chat:
        await post(chat, "hi")
        await started.wait()
        await operate(chat, "cancel")
        assert (await delete(chat)).status == 200
        late.set()
        await eventually(lambda: len(memory.asked) > 1 and not memory.kept)


async def test_a_redelivery_does_not_bring_a_deleted_message_back(gateway, telegram):
    async with gateway(route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, update := telegram.message(5, "hi"))
        await settled(chat, 5)
        await delete(chat, 5)
        await hook(chat, telegram, update)
        assert (await chat.call("GET", "threads")).json["items"] == []


async def test_a_retry_at_the_messages_door_is_told_that_its_message_is_erased(embedded):
    async with embedded() as chat:
        await post(chat, "hi", id="1", wait_seconds=30)
        await delete(chat)
        retried = (await post(chat, "hi", id="1", wait_seconds=30)).json
        assert (retried["status"], retried["text"], await transcript(chat)) == (
            "cancelled",
            None,
            [],
        )


@pytest.mark.slow
async def test_a_send_on_the_wire_is_never_repeated_and_unsent_ones_never_leave(
    gateway, application
):
    application.rate_limit(140)
    async with gateway(route={"channel": application.config()}, settle_seconds=1) as chat:
        await chat.say("on the wire")
        part = await deferred(chat)
        await chat.say("unsent")
        application.hang(accepted=False)
        await chat.call("POST", f"deliveries/{part['id']}/retry")
        await application.wait_until(lambda: len(application.calls) == 2)
        assert (await delete(chat)).json["removed"] == 2
        await chat.say("new")
        assert await application.wait_for_texts("user", 1) == ["new"]
        assert len(application.calls) == 3


async def test_the_library_cannot_delete_a_history_that_the_gateway_uses(embedded):
    async with embedded() as chat:
        await chat.say("hi")
        with pytest.raises(bridge.ThreadInUseError):
            await bridge.thread(THREAD["thread_id"], storage=chat.gateway.storage).delete()


async def test_no_byte_of_a_deleted_thread_is_left_in_the_data_folder(
    embedded, application, tmp_path
):
    async def uses_everything(turn):
        turn.state["note"], turn.memo = "violet-state", "violet-memo"
        await turn.ask("violet-question", ["violet-choice"])
        turn.attach(File(data=b"violet-sent", name="violet-sent-name"))
        return "violet-reply"

    user, table = "violet-user", {"target": uses_everything, "state": {"note": "thread"}}
    application.refuse(410, text="violet-reply")
    async with embedded(table, route={"channel": application.config()}) as chat:
        files = [File(data=b"violet-file", name="violet-name")]
        await chat.say("violet-text", user=user, files=files)
        await chat.say("1", user=user)
        await operate(chat, "messages", user, text="violet-later", send_at="2999-01-01T00:00:00Z")
        await post(chat, "violet-open", user, name="violet-sender", id="violet-id", wait_seconds=30)
        await operate(chat, "cancel", user)
        assert found_in(tmp_path / "data", "violet")
        assert (await delete(chat, user)).json["removed"] == 4
        assert found_in(tmp_path / "data", "violet") == []
