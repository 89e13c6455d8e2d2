"""A turn outlasts its model's outages and acts once, through the real gateway."""

import asyncio
import itertools
import json

import pydantic_ai as ai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

import bridge
from bridge.config.routes import Notices
from bridge.testing import gateway
from bridge.values.history import MediaPart, ToolCallPart, ToolResultPart
from tests.agents.messages import edited, ended, send, until_it_waits
from tests.agents.remote import LINES, streaming
from tests.support.model_server import KEY, SHAPES, Refusal, calls, fails, says

LOOK_UP = ("look_up", {"order": 14})
REFUND = ("refund", {"amount": 40})
REFUNDED = {"name": "refund", "arguments": {"amount": 40}, "output": "refunded 40"}
BILL = bridge.File(data=b"bill", name="bill.txt", media_type="text/plain")


async def parts(chat, kind):
    contents = [entry.content for entry in await chat.history()]
    return [part for each in contents for part in each if isinstance(part, kind)]


async def outputs(chat):
    return [part.output for part in await parts(chat, ToolResultPart)]


def lines(*events):
    return streaming(LINES, *(f"{json.dumps(each)}\n" for each in events))


def down_after_a_result(server):
    """Until the test clears `server.check`."""

    def check(body):
        if any(message["role"] == "tool" for message in body["messages"]):
            server.down = 503
            raise Refusal("The service is not available", 503)

    server.check = check


def recover(server):
    server.down, server.check = None, lambda body: None


@pytest.mark.parametrize("outage", [503, "no connection"])
async def test_messages_sent_during_an_outage_are_all_answered_in_order(any_table, server, outage):
    server.unscripted = lambda body: says(f"Re: {body['messages'][-1]['content']}")
    server.down = outage
    if outage == "no connection":
        await server.stop()
    async with gateway(any_table, route={"overlap": "queue"}) as chat:
        sent = [
            await send(chat, f"{user}{number}", user=user)
            for number in range(2)
            for user in "abcdef"
        ]
        for first in sent[:6]:
            await until_it_waits(chat, first)
        recover(server)
        if outage == "no connection":
            await server.start()
        for each in sent:
            record = await chat.gateway.records.wait(each, 60)
            assert (record.answer, record.error) == (f"Re: {record.text}", None)
        for user in "abcdef":
            texts = [entry.content for entry in await chat.history(user)]
            assert texts == [f"{user}0", f"Re: {user}0", f"{user}1", f"Re: {user}1"]


async def test_a_stream_that_is_cut_is_asked_for_again_and_leaves_no_trace(table, server, desk):
    server.script(calls(LOOK_UP, text="Half a", ending="reset"), says("Whole."))
    async with gateway(table) as chat:
        assert (await chat.say("Hi")).answer == "Whole."
        assert [entry.content for entry in await chat.history()] == ["Hi", "Whole."]
    assert desk.ran == []


async def test_after_an_outage_and_a_restart_a_turn_resumes_past_its_approved_call(
    table, server, desk, tmp_path
):
    server.script(calls(REFUND), says("Refunded."))
    down_after_a_result(server)
    async with gateway(table, data_dir=tmp_path / "data") as chat:
        turn = int((await chat.say("Refund me")).message_id)
        await send(chat, "yes")
        await until_it_waits(chat, turn)
    recover(server)
    async with gateway(table, data_dir=tmp_path / "data") as chat:
        assert (await chat.gateway.records.wait(turn, 60)).answer == "Refunded."
        assert await outputs(chat) == ["refunded 40"]
    assert desk.ran == [("refund", 40)]


@pytest.mark.slow
async def test_a_turn_that_fails_at_last_leaves_its_call_and_result_in_sight(table, server, desk):
    server.script(calls(REFUND))
    down_after_a_result(server)
    async with gateway({**table, "retry_for_seconds": 1}) as chat:
        turn = int((await chat.say("Refund me")).message_id)
        await send(chat, "yes")
        await until_it_waits(chat, turn)
        assert (await chat.gateway.records.wait(turn, 60)).status == "failed"
        recover(server)
        assert (await chat.say("Please try again")).answer == "ok"
    assert ("tool", "refunded 40") in server.said()
    assert desk.ran == [("refund", 40)]


@pytest.mark.parametrize(("tries", "status"), [(2, "answered"), (1000, "failed")])
async def test_a_functions_approved_step_is_taken_once_and_stays_in_sight(tries, status):
    paid, runs = [], itertools.count(1)

    async def agent(turn):
        await turn.ask("Refund?", ["yes", "no"], to="operator")
        await turn.once("refund", lambda: paid.append(40) or "refunded 40")
        if next(runs) < tries:
            raise bridge.Retry
        return "Refunded."

    async with gateway({"target": agent, "retry_for_seconds": 1}) as chat:
        turn = int((await chat.say("Refund me")).message_id)
        await chat.call(
            "POST", "thread/answer", json={"thread_id": chat.thread_id(), "answer": "yes"}
        )
        assert (await chat.gateway.records.wait(turn, 60)).status == status
        assert (paid, await outputs(chat)) == ([40], ["refunded 40"])


@pytest.mark.parametrize(
    ("then", "status"), [({"text": "Done."}, "answered"), ({"error": "x"}, "failed")]
)
async def test_an_http_agent_is_told_the_steps_of_its_cut_stream(remote, then, status):
    remote.script += [lines({"steps": [REFUNDED]}, {"delta": "Half"}), then]
    async with gateway(remote.table) as chat:
        assert (await ended(chat, "Refund me")).status == status
        assert await outputs(chat) == ["refunded 40"]
    assert [each["data"]["steps"] for each in remote.events] == [
        [],
        [REFUNDED | {"is_error": False}],
    ]


@pytest.mark.parametrize("pause", ["outage", "approval"])
@pytest.mark.parametrize("kind", ["model", "pydantic-ai", "python"])
async def test_what_a_tool_did_to_its_turn_survives_a_resume(desk, server, kind, pause):
    def act(turn):
        desk.ran.append("act")
        turn.state["plan"] = "annual"
        del turn.state["seats"]
        turn.attach(BILL)
        turn.handoff()
        return "acted"

    async def tool(ctx: ai.RunContext[bridge.Turn]) -> str:
        return act(ctx.deps)

    async def seat(ctx: ai.RunContext[bridge.Turn]) -> str:
        return str(ctx.deps.state.setdefault("seats", 2))

    async def function(turn):
        if turn.text == "Seat":
            turn.state["seats"] = 2
        elif turn.text == "Act":
            await turn.once("act", act, turn)
            if pause == "approval":
                await turn.ask("Go on?")
            elif server.down:
                raise bridge.Retry
        states.append(dict(turn.state))
        return "ok"

    async def look(ctx: ai.RunContext[bridge.Turn]) -> str:
        states.append(dict(ctx.deps.state))
        return "seen"

    states, tools = [], [tool, seat, look, ai.Tool(desk.tools[-1], requires_approval=True)]
    table = {
        "model": {**desk.table("model"), "tools": tools},
        "pydantic-ai": {**desk.table("pydantic-ai"), "target": desk.agent(tools=tools)},
        "python": {"target": function},
    }[kind]
    async with gateway({**table, "state": {"plan": "thread", "seats": "thread"}}) as chat:
        server.script(calls(("seat", {})), says("ok"), calls(("tool", {})))
        await chat.say("Seat")
        if pause == "approval":
            server.script(calls(REFUND))
            await chat.say("Act")
            record = await chat.say("yes")
        else:
            server.down = kind == "python" and 503
            server.check = lambda body: "act" in desk.ran and refuse(503)
            await until_it_waits(chat, turn := await send(chat, "Act"))
            recover(server)
            record = await chat.gateway.records.wait(turn, 60)
        assert record.answer == "ok"
        assert [part.name for part in await parts(chat, MediaPart)] == ["bill.txt"]
        assert (await chat.say("Anyone?")).status == "silent"
        await chat.call("PUT", "thread/mode", json={"thread_id": chat.thread_id(), "mode": "agent"})
        server.script(calls(("look", {})))
        await chat.say("Look")
    assert (states[-1], desk.ran.count("act")) == ({"plan": "annual"}, 1)


def refuse(status):
    raise Refusal("No", status)


async def test_an_edit_after_a_call_is_a_correction_that_sees_what_was_done(table, server, desk):
    server.script(calls(LOOK_UP), says("Shipped."), calls(LOOK_UP), says("As I said."))
    async with gateway(table) as chat:
        await ended(chat, "Were is 14?", named="first")
        assert (await edited(chat, "first", "Where is 14?")).answer == "As I said."
    *earlier, (_, correction) = server.said(2)
    assert ("tool", "order 14 has shipped") in earlier
    assert "corrected" in correction
    assert correction.endswith("Where is 14?")
    assert desk.ran == [("look_up", 14)]


async def test_a_function_is_told_of_a_correction_and_keeps_its_key_and_result():
    turns, added = [], []

    async def agent(turn):
        turns.append(turn)
        return await turn.once("add_event", lambda: added.append(turn.text) or "added")

    async with gateway(agent) as chat:
        await ended(chat, "Add dentst", named="first")
        assert (await edited(chat, "first", "Add dentist")).answer == "added"
    first, second = turns
    assert (added, second.message_id) == (["Add dentst"], first.message_id)
    assert (first.corrects, second.corrects) == (None, second.history[0].id)
    assert isinstance(second.history[1].content[0], ToolCallPart)


async def test_an_http_agent_is_told_of_a_correction_and_of_what_it_did(remote):
    remote.script.append({"text": "Refunded.", "steps": [REFUNDED]})
    async with gateway(remote.table) as chat:
        await ended(chat, "Refnud", named="first")
        await edited(chat, "first", "Refund")
    first, second = (each["data"] for each in remote.events)
    said, _, result, _ = second["history"]
    assert (first["corrects"], second["corrects"]) == (None, said["id"])
    assert (second["text"], second["message_id"]) == ("Refund", first["message_id"])
    assert result["tool_results"][0]["output"] == "refunded 40"


async def test_words_beside_a_call_that_waits_for_approval_are_sent_once(table, server):
    server.script(
        calls(REFUND, text="One moment."), calls(("refund", {"amount": 2})), says("Done.")
    )
    async with gateway(table) as chat:
        assert (await chat.say("Refund me")).interim == ["One moment."]
        assert (await chat.say("yes")).interim == ["One moment."]
        record = await chat.say("yes")
    assert (record.interim, record.answer) == (["One moment."], "Done.")


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_http_agents_words_beside_its_question_are_sent(remote, streamed):
    asking = {"question": {"text": "Refund?", "to": "operator"}}
    whole = {"text": "One moment.", **asking}
    remote.script.append(
        lines({"delta": "One moment."}, {"done": True, **asking}) if streamed else whole
    )
    async with gateway(remote.table) as chat:
        record = await chat.say("Refund me")
    assert (record.status, record.interim) == ("paused", ["One moment.", Notices().asked_operator])


async def test_what_a_function_streamed_before_its_question_is_in_its_reply():
    async def agent(turn):
        yield "One moment. "
        yield await turn.ask("Refund?", to="operator")

    async with gateway(agent) as chat:
        await chat.say("Refund me")
        assert (await chat.answer("Done.")).answer == "One moment. Done."


async def test_the_record_tells_a_reader_why_a_provider_refused(any_table, server):
    def check(body):
        raise Refusal(f"tiny does not support tools, for {KEY}")

    server.check = check
    async with gateway(any_table) as chat:
        await ended(chat, "Hi")
        got = await chat.call("GET", "transcript", params={"thread_id": chat.thread_id()})
    [record] = got.json["items"]
    assert "tiny does not support tools" in record["error"]["message"]
    assert "support" not in f"{record['reason']} {record['notice']}"
    assert KEY not in str(record)


@pytest.mark.parametrize("kind", ["model", "pydantic-ai", "python"])
async def test_the_record_tells_which_module_is_missing(desk, server, kind):
    def look_up(order: int) -> str:
        return __import__("no_such_module").find(order)

    table = {
        "model": {**desk.table("model"), "tools": [look_up], "approve": {}},
        "pydantic-ai": {**desk.table("pydantic-ai"), "target": desk.agent(tools=[look_up])},
        "python": {"target": look_up},
    }[kind]
    server.script(calls(LOOK_UP))
    async with gateway(table) as chat:
        error = (await ended(chat, "Hi")).error
    assert (error.type, error.message) == (
        "ModuleNotFoundError",
        "No module named 'no_such_module'",
    )
    assert "in look_up" in error.traceback


async def test_the_record_tells_what_an_http_agent_reported(remote):
    remote.script += [{"error": "No module named 'x'"}, web.Response(status=401, text="Bad key")]
    async with gateway(remote.table) as chat:
        assert "No module named 'x'" in (await ended(chat, "Hi")).error.message
        assert "Bad key" in (await ended(chat, "Hi")).error.message


@pytest.mark.parametrize("shape", SHAPES)
async def test_calls_are_read_and_sent_back_in_each_servers_shape(desk, server, shape):
    server.shape = shape
    server.script(
        calls(LOOK_UP, ("look_up", {"order": 15}), text="Hm."), calls(REFUND), says("Done.")
    )
    async with gateway({**desk.table("model"), "briefing": True}) as chat:
        await chat.say("Refund me")
        record = await chat.say("yes")
        assert (record.answer, (await chat.say("Thanks")).answer) == ("Done.", "ok")
    assert sorted(desk.ran) == [("look_up", 14), ("look_up", 15), ("refund", 40)]
    assert tuple(dict(record.usage).values()) == tuple(
        map(sum, zip(*server.usage[:3], strict=True))
    )
    assert server.refused == []


async def test_usage_is_that_of_all_a_turns_requests(table, server):
    server.script(calls(LOOK_UP), says("Shipped."))
    async with gateway(table) as chat:
        usage = (await chat.say("Where?")).usage
    assert (usage.input_tokens, usage.output_tokens) == tuple(
        map(sum, zip(*server.usage, strict=True))
    )


@pytest.mark.parametrize("kind", ["model", "pydantic-ai"])
async def test_usage_is_estimated_where_a_server_tells_none(desk, server, kind):
    server.reports_usage = False
    server.script(says("word " * 80))
    async with gateway(desk.table(kind)) as chat:
        usage = (await chat.say("word " * 800)).usage
    assert 800 <= usage.input_tokens <= 1600
    assert 80 <= usage.output_tokens <= 160


async def test_the_briefing_leaves_the_prompts_prefix_as_it_was(desk, server):
    table = {**desk.table("model"), "briefing": True}
    async with gateway(table, route={"timezone": "Asia/Tokyo"}) as chat:
        for text in ("One", "Two", "Three"):
            await chat.say(text)
    *prefix, (_, briefing), _, message = server.said(1)
    assert server.said(2)[: len(prefix) + 2] == [*prefix, message, ("assistant", "ok")]
    assert "Asia/Tokyo" in briefing
    assert "api channel" in briefing


async def test_a_connection_that_the_server_was_closing_costs_no_wait(desk, server):
    server.script(calls(LOOK_UP), says("", ending="hang up"), says("Shipped."))
    async with gateway({**desk.table("model"), "retry_for_seconds": 0}) as chat:
        assert (await chat.say("Where?")).answer == "Shipped."


@pytest.mark.parametrize(
    ("moves", "notices", "told"),
    [
        ([], {}, Notices().failed),
        ([calls(LOOK_UP)], {}, Notices().failed_midway),
        ([calls(LOOK_UP)], {"failed": "Fehler."}, "Fehler."),
    ],
)
async def test_a_turn_that_fails_after_a_call_does_not_invite_a_repeat(
    table, server, moves, notices, told
):
    server.script(*moves)
    server.unscripted = lambda body: fails(401)
    async with gateway(table, route={"notices": notices}) as chat:
        assert (await ended(chat, "Go")).notice == told


async def test_a_stop_says_whether_a_call_may_have_been_made(table, server, desk):
    server.script(calls(REFUND), calls(("hang", {})))
    async with gateway(table) as chat:
        assert (await chat.say("Refund me")).status == "paused"
        assert (await chat.say("/stop")).answer == Notices().stopped
        await send(chat, "Go")
        await desk.hanging.wait()
        assert (await chat.say("/stop")).answer == Notices().stopped_midway


@pytest.mark.parametrize("settings", [{}, {"thinking": False}], ids=["direct", "model classes"])
async def test_a_stream_that_hangs_is_asked_for_again_and_its_sender_is_told(
    desk, server, monkeypatch, settings
):
    monkeypatch.setattr("bridge.agents.model.agent._STALL_S", 0.2)
    monkeypatch.setattr("bridge.turn.endings.DELAYED_AFTER_S", 0.2)
    server.script(
        says("Half a", gate=asyncio.Event()), says("Whole.", gate=(go := asyncio.Event()))
    )
    table = {**desk.table("model"), "settings": settings}
    async with gateway(table) as chat:
        await until_it_waits(chat, turn := await send(chat, "Hi"))
        assert (await chat.gateway.records.get(turn)).notice == Notices().delayed
        go.set()
        assert (await chat.gateway.records.wait(turn, 60)).answer == "Whole."


async def test_keep_alives_do_not_hide_a_model_that_has_fallen_silent(desk):
    async def hangs(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await response.write(b": processing\n\n")
            await asyncio.sleep(0.02)

    app = web.Application()
    app.router.add_post("/chat/completions", hangs)
    async with Server(app) as proxy:
        table = {**desk.table("model"), "base_url": str(proxy.make_url("/"))}
        async with gateway({**table, "settings": {"timeout": 0.2}}) as chat:
            await until_it_waits(chat, turn := await send(chat, "Hi"))
            assert (await chat.gateway.records.get(turn)).reason == "the model fell silent"


@pytest.mark.parametrize("status", [503, 529])
@pytest.mark.slow
async def test_a_server_that_sheds_its_larger_requests_is_waited_for(
    desk, server, monkeypatch, status
):
    monkeypatch.setattr("bridge.agents.fitting._DOUBT_AFTER_S", 0)
    tries = itertools.count()

    def shed(body):
        if "Which locker?" in json.dumps(body) and next(tries) < 2:
            raise Refusal("Overloaded", status)

    async with gateway(desk.table("model")) as chat:
        await chat.say("My locker is 14")
        server.check = shed
        assert (await chat.say("Which locker?")).answer == "ok"
    assert len(server.requests) == 2
    assert ("user", "My locker is 14") in server.said()
