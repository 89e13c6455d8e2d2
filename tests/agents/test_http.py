import asyncio
import base64
import json
import socket
from collections import deque

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from bridge import File
from bridge.agents.base import Forgets
from bridge.agents.turn import Question, UndeclaredStateError
from bridge.values.errors import AgentError
from tests.agents.bench import GENERATION

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()
EVENTS, LINES = "text/event-stream", "application/x-ndjson"


class Remote:
    """Checks signatures with the specification's own library, and answers from a script."""

    def __init__(self):
        self.script, self.events, self.ids = deque(), [], []

    async def handle(self, request):
        self.events.append(Webhook(SECRET).verify(await request.read(), dict(request.headers)))
        self.ids.append(request.headers["webhook-id"])
        answer = self.script.popleft() if self.script else {"text": "ok"}
        if isinstance(answer, dict):
            return web.json_response(answer)
        return answer if isinstance(answer, web.Response) else await answer(request)


def streaming(content_type, *pieces):
    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        for piece in pieces:
            await (response.write(piece.encode()) if isinstance(piece, str) else piece())
        return response

    return answer


@pytest.fixture
async def remote():
    made, app = Remote(), web.Application()
    app.router.add_post("/{path}", made.handle)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    made.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    made.table = {"kind": "http", "url": f"{made.url}/turn", "secret": SECRET}
    yield made
    await runner.cleanup()


@pytest.fixture
def chat(bench, remote):
    return bench(remote.table, state={"plan": "thread", "seats": "thread"})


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
    assert (first["sender"], first["state"]) == ({"id": "7", "name": "Ada"}, {"seats": 2})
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
        ({"question": {"text": "Sure?"}, "text": "secret"}, "more than a memo"),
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


async def test_a_busy_agent_is_tried_again_under_the_same_id(chat, remote):
    remote.script.append(web.Response(status=503))
    assert await chat.say("Hi") == "ok"
    assert remote.ids[0] == remote.ids[1]


async def test_an_agent_that_is_down_fails_without_its_url(bench, remote, monkeypatch):
    monkeypatch.setattr("bridge.agents.http._RETRY_WAITS_S", (0,))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        chat = bench(remote.table, url=f"http://127.0.0.1:{unheard.getsockname()[1]}/?k=secret")
        with pytest.raises(AgentError, match="could not connect") as raised:
            await chat.say("Hi")
    assert "secret" not in str(raised.value)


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
