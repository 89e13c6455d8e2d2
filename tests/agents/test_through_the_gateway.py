"""Each kind that calls a model, behind the real doors, store and worker."""

import asyncio
import sqlite3
from contextlib import closing

import pydantic_ai as ai
import pytest
from structlog.testing import capture_logs

import bridge
from bridge.agents.steps import UNFINISHED
from bridge.history import erasing
from bridge.history.handle import Handle
from bridge.testing import gateway
from bridge.values.errors import AgentError
from tests.support.model_server import KEY, calls, fails, says

MARKER = "violet-otter-42"
LOOK_UP = ("look_up", {"order": 14})
REFUND = ("refund", {"amount": 1})


async def roles(chat):
    return [entry.role for entry in await chat.history()]


async def door(chat, method, path, **body):
    got = await chat.call(method, path, json={"thread_id": chat.thread_id(), **body})
    assert got.status < 300, got.body
    return got


async def redact(chat, index):
    await door(chat, "POST", "thread/redact", message_ids=[(await chat.history())[index].id])


async def cancel_during_a_tool(chat, desk, text):
    desk.server.script(calls(("hang", {})))
    running = asyncio.create_task(chat.say(text))
    await asyncio.wait_for(desk.hanging.wait(), 60)
    await door(chat, "POST", "thread/cancel")
    assert (await running).status == "cancelled"


async def test_tool_calls_and_results_enter_the_history_as_one_group(table, server):
    server.script(calls(LOOK_UP, ("look_up", {"order": 15})), says("Both shipped."))
    async with gateway(table) as chat:
        assert (await chat.say("Where?")).answer == "Both shipped."
        thread = bridge.thread(chat.thread_id(), storage=chat.gateway.storage)
        [group] = (await thread.inspect()).groups
        assert [each.role for each in group.messages] == [
            "user",
            "assistant",
            "tool",
            "tool",
            "assistant",
        ]
        during = server.said()
        await chat.say("Thanks")
    assert server.said()[: len(during)] == during


async def test_an_approval_survives_a_restart(table, server, desk, tmp_path):
    server.script(calls(LOOK_UP), calls(("refund", {"amount": 40})), says("Refunded."))
    async with gateway(table, data_dir=tmp_path / "data") as chat:
        assert (await chat.say("Refund me")).status == "paused"
    async with gateway(table, data_dir=tmp_path / "data") as chat:
        assert (await chat.say("Yes")).answer == "Refunded."
        assert (await chat.say("Thanks")).answer == "ok"
    assert desk.ran == [("look_up", 14), ("refund", 40)]
    assert (len(server.requests), server.refused) == (4, [])


@pytest.mark.parametrize("kind", ["model", "pydantic-ai", "langgraph"])
async def test_by_default_a_sender_cannot_approve_their_own_request(
    desk, server, database_url, kind
):
    table = {k: v for k, v in desk.table(kind).items() if k not in ("approver", "approve")}
    if kind == "model":
        table["tools"] = [ai.Tool(desk.tools[-1], requires_approval=True)]
    server.script(calls(REFUND))
    async with gateway(table, database_url=database_url) as chat:
        assert (await chat.say("Refund me")).question.to == "operator"
        yes = await chat.call("POST", "messages", json={"user": "user", "text": "yes"})
        assert (yes.json["status"], desk.ran) == ("accepted", [])
        await chat.answer("yes")
    assert desk.ran == [("refund", 1)]


async def test_a_window_never_parts_a_result_from_its_call(table, server):
    async with gateway({**table, "history": {"recent": 7}}) as chat:
        for number in range(3):
            server.script(calls(LOOK_UP, LOOK_UP), says("Shipped."))
            await chat.say(f"Question {number}")
    assert server.refused == []
    assert [text for role, text in server.said() if role == "user"] == ["Question 1", "Question 2"]


async def test_a_turn_cancelled_during_a_tool_leaves_no_open_call(table, server, desk):
    async with gateway(table) as chat:
        await cancel_during_a_tool(chat, desk, "Do it")
        assert (await chat.say("Try again")).answer == "ok"
        assert await roles(chat) == ["user", "assistant", "tool", "user", "assistant"]
    assert server.said()[1] == ("user", "Do it")
    assert UNFINISHED in server.said()[3][1]
    assert server.refused == []


async def test_a_message_that_interrupts_a_tool_carries_the_first_along(table, server, desk):
    server.script(says("Hello."), calls(("hang", {})), says("Both noted."))
    async with gateway(table, route={"overlap": "interrupt"}) as chat:
        await chat.say("Hi")
        first = asyncio.create_task(chat.say("One"))
        await asyncio.wait_for(desk.hanging.wait(), 60)
        assert (await chat.say("Two")).answer == "Both noted."
        await first
    *_, carried, call, result = server.said()
    assert (len(server.said()), call[0], result[0]) == (6, "assistant", "tool")
    assert carried[1].split() == ["One", "Two"]
    assert UNFINISHED in result[1]


async def test_an_empty_response_is_not_stored_and_the_next_turn_works(table, server):
    server.script(says(""), says(""))
    async with gateway(table) as chat:
        await chat.call("POST", "messages", json={"user": "user", "text": "Hi", "wait_seconds": 30})
        assert await roles(chat) == ["user"]
        server.forget_script()
        assert (await chat.say("Hello?")).answer == "ok"


@pytest.mark.parametrize("move", [fails(401), says("Half a reply", ending="error")])
async def test_a_provider_error_leaves_a_safe_reason_and_no_reply(table, server, move):
    server.script(move)
    with capture_logs() as logs:
        async with gateway({**table, "retry_for_seconds": 0}) as chat:
            with pytest.raises(AgentError):
                await chat.say("Hi")
            got = await chat.call("GET", "transcript", params={"thread_id": chat.thread_id()})
            assert await roles(chat) == ["user"]
    [record] = got.json["items"]
    assert record["status"] == "failed"
    assert "the model provider" in record["reason"]
    assert record["answer"] is None
    assert KEY not in str(record.pop("error"))
    assert not any(word in f"{record} {logs}" for word in (KEY, "req_violet", "Half"))


async def test_a_long_thread_is_summarised_by_the_agents_model(table, server):
    async with gateway({**table, "history": {"summary": 100}}) as chat:
        await chat.say("My locker is 14. " * 30)
        server.script(says("Noted."))
        await chat.say("Remember that.")
        server.script(says("The locker is 14."), says("14."))
        assert (await chat.say("Which locker?")).answer == "14."
    assert "My locker is 14." in server.said(-2)[-1][1]
    assert server.said()[1][1].startswith("[Summary of the conversation so far]\nThe locker is 14.")
    assert "My locker" not in str(server.said())


async def test_a_photo_is_sent_in_its_turn_and_from_the_history(table, server):
    async with gateway(table) as chat:
        await chat.say("Look", files=[bridge.File(data=b"pixels", media_type="image/png")])
        await chat.say("Well?")
    assert server.said(0)[1] == server.said(1)[1]
    assert server.said()[1][1][1]["image_url"]["url"] == "data:image/png;base64,cGl4ZWxz"


async def test_the_model_sees_a_takeover(table, server):
    async with gateway(table) as chat:
        await chat.say("Hi")
        await door(chat, "PUT", "thread/mode", mode="manual")
        await chat.say("A person, please")
        await door(chat, "POST", "thread/messages", text="Sam here.")
        await door(chat, "PUT", "thread/mode", mode="agent")
        await chat.say("Thanks")
    texts = [text for _, text in server.said()[1:]]
    assert texts == ["Hi", "ok", "A person, please", "Sam here.", "Thanks"]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_after_a_delete_the_checkpointer_holds_nothing(desk, server, cancelled):
    async with gateway(desk.table("langgraph")) as chat:
        await chat.say(MARKER)
        assert MARKER.encode() in desk.checkpoint_bytes()
        if cancelled:
            await cancel_during_a_tool(chat, desk, "Wait")
        await chat.delete()
        assert desk.checkpoint_rows() == 0
        assert MARKER.encode() not in desk.checkpoint_bytes()
        await chat.say("Hello")
    assert server.said()[1:] == [("user", "Hello")]


async def test_after_a_redaction_the_checkpoint_is_rebuilt_from_what_remains(desk, server):
    async with gateway(desk.table("langgraph")) as chat:
        await chat.say("Hi")
        await chat.say(MARKER)
        await redact(chat, 2)
        assert MARKER.encode() not in desk.checkpoint_bytes()
        await chat.say("Next")
    assert [text for _, text in server.said()[1:]] == ["Hi", "ok", "ok", "Next"]
    assert MARKER.encode() not in desk.checkpoint_bytes()


async def test_a_delete_is_unfinished_while_a_reader_pins_the_checkpointers_log(desk):
    def build(saver):
        savers.append(saver)
        return desk.graph(saver)

    savers = []
    async with gateway({**desk.table("langgraph"), "target": desk.saved(build)}) as chat:
        await chat.say(MARKER)
        await savers[0].conn.execute_fetchall("PRAGMA busy_timeout=10")
        thread = {"thread_id": chat.thread_id()}
        with closing(sqlite3.connect(desk.checkpoints, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT 1 FROM checkpoints").fetchall()
            assert (await chat.call("DELETE", "thread", params=thread)).status >= 500
        assert (await chat.call("DELETE", "thread", params=thread)).status == 200
        assert MARKER.encode() not in desk.checkpoint_bytes()


@pytest.mark.parametrize("kind", ["model", "pydantic-ai", "langgraph", "no checkpointer"])
async def test_a_redaction_erases_what_a_paused_turn_kept_of_the_history(
    desk, server, tmp_path, kind
):
    table = desk.table("langgraph" if kind == "no checkpointer" else kind)
    if kind == "no checkpointer":
        table["target"] = desk.graph()
    async with gateway(table, data_dir=tmp_path / "data") as chat:
        await chat.say(MARKER)
        [secret, _] = await chat.history()
        # The door waits behind a thread's own paused turn, but not behind that of its person.
        addresses = [{"route": chat.route, "address": "user"}]
        assert (await chat.call("POST", "/api/people", json={"addresses": addresses})).status < 300
        # Words beside a call are sent, and stay as a reply does. Reasoning is only kept.
        has_memo = kind not in ("model", "pydantic-ai")
        thought = f"Hm, {MARKER}"
        quoting = {"text": f"<think>{thought}</think>"} if has_memo else {"reasoning": thought}
        server.script(calls(LOOK_UP, **quoting), calls(REFUND))
        assert (await chat.say("Refund")).status == "paused"

        def stored():
            files = [*(tmp_path / "data").iterdir(), *tmp_path.glob("checkpoints.db*")]
            return b"".join(path.read_bytes() for path in files if path.is_file())

        assert (b'"questions":' if has_memo else f"Hm, {MARKER}".encode()) in stored()
        # A graph's progress is encoded, so a search for the text would miss it.
        assert (b'{"entries":' in stored()) == has_memo
        await door(chat, "POST", "thread/redact", message_ids=[secret.id])
        assert b'"questions":' not in stored()
        assert b'{"entries":' not in stored()
        assert MARKER.encode() not in stored()
        server.script(calls(("refund", {"amount": 999})))
        assert "amount: 999" in (await chat.say("yes")).question.text
    assert MARKER not in str(server.said())
    assert desk.ran == [("look_up", 14)]


async def test_a_paused_graph_starts_over_if_its_history_changed_meanwhile(desk, server):
    async with gateway({**desk.table("langgraph"), "target": desk.graph()}) as chat:
        await chat.say(MARKER)
        server.script(calls(REFUND))
        await chat.say("Refund")
        store, first = chat.gateway.store, (await chat.history())[0].id
        history = await store.query(Handle(chat.thread_id()).existing)
        await store.transact(erasing.remove_group, history.id, first)
        await chat.say("yes")
    assert MARKER not in str(server.said())
    assert desk.ran == []


async def test_a_reply_that_reached_its_token_limit_is_sent_with_a_mark(table, server):
    server.script(says("As far as\n```py\nx =", reason="length"), says("Whole."))
    async with gateway(table) as chat:
        marked = "As far as\n```py\nx =\n```\n\n(Diese Antwort wurde abgeschnitten.)"
        assert (await chat.say("Hi", language="de")).answer == marked
        assert (await chat.say("Go on")).answer == "Whole."
