"""The `ag-ui` kind, against events that the protocol's own package checks and encodes."""

import asyncio
import subprocess
import sys

import pytest
from pydantic import ValidationError

from bridge.testing import gateway
from bridge.values.errors import AgentError, Retry
from tests.agents.messages import ended
from tests.agents.protocols import TOKEN
from tests.agents.test_refused_prompts import soon_in_doubt
from tests.support.model_server import calls, says
from tests.support.scripting import eventually

__all__ = ["soon_in_doubt"]
pytestmark = pytest.mark.slow
DONE, BROKE = {"type": "RUN_FINISHED"}, {"type": "RUN_ERROR", "message": "It broke"}


def text(words, name="m", **more):
    return {"type": "TEXT_MESSAGE_CHUNK", "messageId": name, "delta": words, **more}


def call(name="c"):
    return {"type": "TOOL_CALL_CHUNK", "toolCallId": name, "toolCallName": "pay", "delta": "{}"}


def asks(reason="input_required", **more):
    interrupt = {"id": "i", "reason": reason, "message": "Well?", **more}
    return DONE | {"outcome": {"type": "interrupt", "interrupts": [interrupt]}}


async def test_an_approval_is_the_operators_and_no_address_is_sent(ag_ui, server, desk):
    server.script(calls(("refund", {"amount": 40})), says("Refunded."))
    async with gateway(ag_ui.table) as chat:
        assert (await chat.say("Refund me", user="violet")).question.to == "operator"
        await chat.say("yes", user="violet")
        assert desk.ran == []
        assert (await chat.answer("yes", user="violet")).answer == "Refunded."
    assert desk.ran == [("refund", 40)]
    assert "violet" not in str(ag_ui.requests)
    assert len({each["threadId"] for each in ag_ui.requests}) == 1


async def test_the_sender_is_named_only_if_the_table_says_so(ag_ui, bench):
    await bench(ag_ui.table, identify_sender=True).say("Hi")
    assert ag_ui.requests[0]["forwardedProps"]["threadbridge"]["sender"]["id"] == "7"


FIELDS = {"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]}


@pytest.mark.parametrize(
    ("interrupt", "answers", "payload"),
    [
        (asks("confirmation"), ["no"], False),
        (asks("desk:own"), ["Monday"], "Monday"),
        (asks(responseSchema={"enum": [1, 2]}), ["2"], 2),
        (asks(responseSchema=FIELDS), ["many", "4"], {"seats": 4}),
    ],
)
async def test_an_answer_has_the_shape_that_was_asked_for(ag_ui, interrupt, answers, payload):
    ag_ui.script = [[interrupt], [text("Booked."), DONE]]
    async with gateway(ag_ui.table) as chat:
        record = await chat.say("Book")
        for answer in answers:
            assert record.question.to == "operator"
            record = await chat.answer(answer, question_id=record.question.id)
    assert record.answer == "Booked."
    assert ag_ui.requests[1]["resume"] == [
        {"interruptId": "i", "status": "resolved", "payload": payload}
    ]


async def test_a_sender_is_asked_for_an_object_with_a_form(ag_ui):
    ag_ui.script = [[asks(responseSchema=FIELDS, metadata={"to": "sender"})], [text("Ok"), DONE]]
    async with gateway(ag_ui.table) as chat:
        await chat.say("Book")
        assert (await chat.submit({"seats": 4})).answer == "Ok"
    assert ag_ui.requests[1]["resume"][0]["payload"] == {"seats": 4}


async def test_state_outlasts_a_pause_and_its_declared_keys_the_turn(ag_ui, bench):
    patch = [{"op": "add", "path": "/basket/-", "value": "tea"}]
    snapshot = {"type": "STATE_SNAPSHOT", "snapshot": {"basket": [], "draft": 1}}
    delta = {"type": "STATE_DELTA", "delta": patch}
    ag_ui.script = [[snapshot, asks()], [delta, text("Added."), DONE], [text("No."), DONE]]
    chat = bench(ag_ui.table, state={"basket": "thread"})
    await chat.say("Tea")
    await chat.answer("Assam")
    await chat.say("And?")
    states = [each["state"] for each in ag_ui.requests]
    assert states == [{}, {"basket": [], "draft": 1}, {"basket": ["tea"]}]


SNAPSHOT = [
    {"id": "1", "role": "user", "content": "Hi"},
    {"id": "2", "role": "assistant", "content": "Ho"},
]


@pytest.mark.parametrize(
    ("events", "reply"),
    [
        ([text("A"), text("B"), text("C", "n"), DONE], "AB\n\nC"),
        ([text("Aside", "s", subagentRunId="s"), text("Ho"), DONE], "Ho"),
        ([{"type": "MESSAGES_SNAPSHOT", "messages": SNAPSHOT}, DONE], "Ho"),
        ([DONE | {"result": "Ho"}], "Ho"),
    ],
)
async def test_the_reply_is_read_in_each_way_that_it_may_come(ag_ui, bench, events, reply):
    ag_ui.script = [events]
    assert await bench(ag_ui.table).say("Hi") == reply


async def test_a_custom_event_brings_files_once_however_often_it_is_sent(ag_ui, bench):
    value = {"files": [{"name": "a.txt", "base64": "aGk="}], "handoff": True}
    extra = {"type": "CUSTOM", "name": "threadbridge", "value": value}
    ag_ui.script = [[extra, asks()], [extra, text("Here."), DONE]]
    await (chat := bench(ag_ui.table)).say("Hi")
    await chat.answer("Go")
    assert ([file.data for file in chat.turn.attached], chat.turn.handed_off) == ([b"hi"], True)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([asks(expiresAt="2020-01-01T00:00:00Z")], "expired"),
        ([DONE | {"outcome": {"type": "cancelled"}}], "cancelled"),
        ([call(), DONE | {"outcome": {"type": "success", "pendingToolCallIds": ["c"]}}], "client"),
        (
            [{"type": "CUSTOM", "name": "on_interrupt", "value": "?"}, DONE],
            "emit_interrupt_outcome",
        ),
        ([{"type": "CUSTOM", "name": "threadbridge", "value": {"text": "a"}}, DONE], "keys among"),
        ([BROKE | {"code": "401"}], "HTTP 401"),
    ],
)
async def test_a_run_that_cannot_go_on_fails_and_names_the_cause(ag_ui, bench, events, cause):
    ag_ui.script = [events]
    with pytest.raises(AgentError, match=cause) as raised:
        await bench(ag_ui.table).say("Hi")
    assert not isinstance(raised.value, Retry)


async def test_after_a_cut_the_agent_is_told_that_its_call_may_have_been_made(ag_ui):
    ag_ui.script = [[call()], [text("Let me check."), DONE]]
    async with gateway(ag_ui.table) as chat:
        assert (await chat.say("Pay")).answer == "Let me check."
    assert "is not known" in ag_ui.requests[1]["messages"][-1]["content"]


async def test_a_call_is_stored_while_it_runs(ag_ui, bench, server):
    server.script(calls(("hang", {})))
    (chat := bench(ag_ui.table)).begin("Wait")
    running = asyncio.create_task(chat.run())
    await eventually(lambda: chat._stored)
    running.cancel()
    await asyncio.wait([running])
    assert (chat.steps[0].content[0].name, chat.steps[1].content[0].is_error) == ("hang", True)


async def test_an_approved_call_is_not_sent_again_with_each_lighter_prompt(ag_ui, bench):
    await (chat := bench(ag_ui.table)).say("Hello")
    ag_ui.script = [[call(), asks("tool_call", toolCallId="c")], [BROKE | {"code": "400"}]]
    await chat.say("Pay")
    with pytest.raises(AgentError, match="HTTP 400"):
        await chat.answer("yes")
    assert len(ag_ui.requests) == 3


async def test_a_tool_that_always_breaks_the_run_is_not_called_for_an_hour(ag_ui):
    ag_ui.unscripted = lambda given: [call(given.run_id), BROKE]
    async with gateway(ag_ui.table) as chat:
        assert (await ended(chat, "Pay")).status == "failed"
    assert len(ag_ui.requests) == 5


async def test_an_interrupt_that_nobody_answered_does_not_block_the_thread(ag_ui):
    def remembering(given):
        blocked = given.thread_id == ag_ui.requests[0]["threadId"]
        return [BROKE] if blocked else [text("Hello"), DONE]

    ag_ui.script, ag_ui.unscripted = [[asks()]], remembering
    async with gateway(ag_ui.table) as chat:
        await chat.say("Book")
        await chat.say("/stop")
        assert (await chat.say("Hi")).answer == "Hello"


async def test_signed_reasoning_goes_back_with_its_call(ag_ui, bench):
    thought = {"type": "REASONING_MESSAGE_CHUNK", "messageId": "r", "delta": "Hm"}
    signed = {"type": "REASONING_ENCRYPTED_VALUE", "subtype": "message", "entityId": "r"}
    first = [thought, signed | {"encryptedValue": "sig"}, call(), asks("tool_call", toolCallId="c")]
    ag_ui.script = [first, [text("Left."), DONE]]
    await (chat := bench(ag_ui.table)).say("Pay")
    assert await chat.answer("no") == "Left."
    _, reasoning, calling = ag_ui.requests[1]["messages"]
    assert (reasoning["encryptedValue"], calling["toolCalls"][0]["id"]) == ("sig", "c")
    assert "declined" in chat.steps[1].content[0].output


async def test_headers_are_masked_and_a_wrong_one_fails_at_once(ag_ui, bench):
    assert "amber" not in repr(bench(ag_ui.table).agent.config)
    assert await bench(ag_ui.table, headers={" authorization ": f"{TOKEN}\n"}).say("Hi") == "ok"
    with pytest.raises(ValidationError, match="one line") as raised:
        bench(ag_ui.table, headers={"Key": "amber\nowl"})
    assert "amber" not in str(raised.value)
    async with gateway({**ag_ui.table, "headers": {}}) as chat:
        assert "HTTP 401" in (await ended(chat, "Hi")).reason


def test_neither_protocol_needs_its_package():
    code = (
        "import sys, bridge.agents.ag_ui.agent, bridge.agents.a2a.agent;"
        "print([each for each in ('ag_ui', 'a2a', 'pydantic_ai') if each in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
