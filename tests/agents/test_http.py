import asyncio
import base64
import json
import socket
from datetime import datetime

import pytest
from aiohttp import web

from bridge import File
from bridge.agents.base import Forgets
from bridge.agents.questions import Question
from bridge.agents.state import UndeclaredStateError
from bridge.testing import gateway
from bridge.values.errors import AgentError
from tests.agents.bench import GENERATION
from tests.agents.messages import ended
from tests.agents.remote import EVENTS, LINES, streaming


@pytest.fixture
def chat(bench, remote):
    return bench(remote.table, state={"plan": "thread", "seats": "thread"})


async def test_a_request_has_the_quote_and_an_answer_can_react(remote):
    remote.script.append({"text": "No.", "react": "thinking_face"})
    async with gateway(remote.table) as chat:
        assert (await chat.say("Right?", quoted="2 + 2 = 5")).reaction == "🤔"
    sent = remote.events[0]["data"]
    assert (sent["text"], sent["quoted"], sent["channel"]) == ("Right?", "2 + 2 = 5", "api")


async def test_an_answer_can_carry_files_steps_state_and_a_handoff(chat, remote):
    chat.state = {"seats": 2}
    remote.script.append(
        {
            "text": "Here.",
            "files": [{"name": "bill.txt", "base64": "YmlsbA=="}],
            "steps": [{"name": "look_up", "arguments": {"order": 14}, "output": "shipped"}],
            "state": {"plan": "annual", "seats": None},
            "handoff": True,
            "question": None,
        }
    )
    assert await chat.say("Bill?", files=[File(data=b"\xfb\xff", name="a")]) == "Here."
    assert chat.turn.attached == [File(data=b"bill", name="bill.txt")]
    assert chat.turn.handed_off
    await chat.say("Thanks")
    first, second = (event["data"] for event in remote.events)
    assert first["files"][0]["base64"] == "+/8="
    assert first["sender"] == {"id": "7", "name": "Ada", "language": None, "claims": {}}
    assert first["state"] == {"seats": 2}
    assert second["state"] == {"plan": "annual"}
    said, call, result, reply = second["history"]
    assert said["files"] == [{"name": "a", "media_type": "application/octet-stream"}]
    assert call["tool_calls"][0]["id"] == result["tool_results"][0]["call_id"]
    assert reply == {"id": "1-reply", "role": "assistant", "text": "Here."}


async def test_earlier_files_are_sent_again_on_request(bench, remote):
    chat = bench(remote.table, history_files=True)
    await chat.say("One", files=[File(data=b"bill")])
    await chat.say("Two")
    assert remote.events[1]["data"]["history"][0]["files"][0]["base64"] == "YmlsbA=="


async def test_plain_text_is_a_reply_and_no_content_is_silence(chat, remote):
    remote.script += [web.Response(text="Olá"), web.Response(status=204)]
    assert [await chat.say("a"), await chat.say("b")] == ["Olá", ""]


async def test_a_question_comes_back_with_its_answer_and_memo_under_a_new_id(chat, remote):
    asked = {"text": "Refund?", "choices": ["yes", "no"], "to": "operator"}
    remote.script.append({"question": asked, "memo": {"order": 14}})
    assert await chat.say("Refund") == Question("Refund?", ("yes", "no"), "operator")
    chat.give("yes")
    await chat.run()
    await chat.finish()
    resumed = remote.events[1]["data"]
    assert resumed["answers"] == [{"question": asked, "answer": "yes"}]
    assert resumed["memo"] == {"order": 14}
    assert remote.ids[0] != remote.ids[1] == remote.ids[2]


@pytest.mark.parametrize(
    ("content_type", "first", "rest"),
    [
        (
            EVENTS,
            ': hi\r\n\r\ndata: {"delta":\r\ndata: "Hel"}\r\n\r\nda',
            'ta:{"delta":"ló"}\n\ndata: %s\n\n',
        ),
        (LINES, '{"delta": "Hel"}\r\n\n{"del', 'ta": "ló"}\n%s\n'),
    ],
)
async def test_a_stream_is_shown_as_it_comes_and_ends_at_done(
    chat, remote, content_type, first, rest
):
    async def until_shown():
        while chat.streamed != ["Hel"]:
            await asyncio.sleep(0.01)

    big = bytes(2**20)
    done = json.dumps({"done": True, "files": [{"base64": base64.b64encode(big).decode()}]})
    remote.script.append(
        streaming(content_type, first, until_shown, rest % done, asyncio.Event().wait)
    )
    assert await chat.say("Hi") == "Helló"
    assert chat.turn.attached[0].data == big


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (streaming(LINES, '{"delta": "Half"}\n'), 'no "done" event'),
        (streaming(LINES, '{"delta": "Half"}\n{"error": "secret"}'), "reported an error"),
        (streaming(EVENTS, "data: secret\n\n"), "not a JSON object"),
        ({"secret": "hello"}, "keys among: text"),
        ({"text": ["secret"]}, "text is not valid"),
        ({"files": [{"base64": "secret!"}]}, "files is not valid"),
        ({"question": {"text": " "}}, "question is not valid"),
        ({"question": {"text": "Sure?"}, "state": {"plan": "secret"}}, "with its question"),
        ({"state": {"plan": float("nan")}}, "a number is not finite"),
        ({"retry": {"after_seconds": -1}}, "retry is not valid"),
        ({"usage": {"input_tokens": -1}}, "whole numbers of tokens"),
        (web.Response(status=500, text="secret"), "HTTP 500"),
        (web.Response(status=307, headers={"Location": "/secret"}), "HTTP 307"),
        (web.Response(status=429, headers={"Retry-After": "600"}), "HTTP 429"),
    ],
)
async def test_a_bad_answer_fails_once_with_a_safe_reason(chat, remote, answer, cause):
    remote.script.append(answer)
    with pytest.raises(AgentError, match=cause) as raised:
        await chat.say("Hi")
    assert "secret" not in str(raised.value)
    assert len(remote.events) == 1


async def test_undeclared_state_is_an_error(chat, remote):
    remote.script.append({"state": {"colour": "red"}})
    with pytest.raises(UndeclaredStateError):
        await chat.say("Hi")


@pytest.mark.parametrize(
    ("answer", "least_s"),
    [
        (lambda: web.Response(status=503), 0),
        (lambda: web.Response(status=500), 0),
        (lambda: web.Response(status=429, headers={"Retry-After": "1"}), 1),
        (lambda: {"retry": True}, 0),
        (lambda: {"retry": {"after_seconds": 1}}, 1),
        (lambda: streaming(LINES, '{"delta": "Half"}\n'), 0),
        (lambda: streaming(LINES, '{"delta": "Half"}\n{"retry": true}\n', asyncio.Event().wait), 0),
    ],
)
async def test_a_busy_agent_is_tried_again_under_the_same_id_and_no_sooner_than_it_asks(
    remote, answer, least_s
):
    remote.script.append(answer())
    async with gateway(remote.table) as chat:
        assert (await chat.say("Hi")).answer == "ok"
    first, second = (datetime.fromisoformat(each["timestamp"]) for each in remote.events)
    assert (second - first).total_seconds() >= least_s
    assert remote.ids[0] == remote.ids[1]


@pytest.mark.slow
async def test_an_agent_that_is_down_fails_at_last_without_its_url(remote):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/?k=secret"
        async with gateway({**remote.table, "url": url, "retry_for_seconds": 1}) as chat:
            record = await ended(chat, "Hi")
    assert record.status == "failed"
    assert "could not connect" in record.reason
    assert "secret" not in f"{record.reason} {record.error}"


async def test_usage_counts_from_every_try(remote):
    usage = {"input_tokens": 10, "output_tokens": 2, "model": "tiny"}
    remote.script += [{"usage": usage, "retry": True}, {"usage": usage, "text": "Hi."}]
    async with gateway(remote.table) as chat:
        assert dict((await chat.say("Hi")).usage) == {"input_tokens": 20, "output_tokens": 4}


async def test_an_answer_with_a_byte_order_mark_or_half_an_emoji_is_read(chat, remote):
    body = b'\xef\xbb\xbf{"text": "Cut \\ud83d"}'
    remote.script.append(web.Response(body=body, content_type="application/json"))
    assert await chat.say("Hi") == "Cut \ufffd"


async def test_cancelling_a_turn_hangs_up_on_the_agent(chat, remote):
    started, dropped = asyncio.Event(), asyncio.Event()

    async def hang():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            dropped.set()

    remote.script.append(streaming(LINES, '{"delta": "a"}\n', hang))
    running = asyncio.create_task(chat.say("Hi"))
    await started.wait()
    running.cancel()
    assert await asyncio.wait_for(dropped.wait(), 60)


async def test_forgetting_is_signed_and_must_succeed(chat, bench, remote):
    assert not isinstance(chat.agent, Forgets)
    agent = bench(remote.table, forget_url=f"{remote.url}/forget").agent
    remote.script.append(web.Response(status=500))
    with pytest.raises(AgentError, match="HTTP 500"):
        await agent.forget(GENERATION)
    await agent.forget(GENERATION)
    assert (remote.events[1]["type"], remote.events[1]["data"]) == (
        "forget",
        {"generation": GENERATION},
    )
    assert remote.ids[0] != remote.ids[1]
