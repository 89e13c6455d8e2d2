"""The route files under config/examples, as they are."""

import asyncio
import base64
import os
import sys
from pathlib import Path

import pytest

from bridge.testing import gateway
from tests.support.model_server import KEY, NAME, calls, says

EXAMPLES = Path(__file__).parents[2] / "config" / "examples"


@pytest.fixture
def example(server, monkeypatch, tmp_path):
    for name, value in {"MODEL_NAME": NAME, "MODEL_URL": server.url, "MODEL_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    return lambda name: gateway(config=EXAMPLES / name / "bridge.toml")


async def test_the_python_example_remembers_a_name_and_hands_off(example):
    async with example("python") as chat:
        assert (await chat.say("Hi")).status == "paused"
        assert (await chat.say("Ada")).answer == "Ada, you wrote: Hi"
        assert (await chat.say("Tea")).answer == "Ada, you wrote: Tea"
        await chat.say("A person, please")
        assert (await chat.say("Hello?")).status == "silent"


@pytest.mark.slow
async def test_the_model_example_uses_its_tools_and_asks_the_operator(example, server):
    server.script(
        calls(("look_up", {"order": 14}), ("in_stock", {"tea": "Assam"})),
        calls(("refund", {"order": 14, "euros": 9})),
        calls(("call_a_person", {})),
        says("Refunded."),
    )
    async with example("model") as chat:
        assert (await chat.say("Refund order 14")).status == "paused"
        assert (await chat.answer("yes")).answer == "Refunded."
        assert (await chat.say("Hello?")).status == "silent"
    results = [text for role, text in server.said() if role == "tool"]
    assert results[:3] == ["shipped on Monday", "12", "9 EUR refunded for order 14"]


async def test_the_pydantic_ai_example_changes_a_plan_once_approved(example, server):
    server.script(calls(("change_plan", {"plan": "annual"})))
    async with example("pydantic-ai") as chat:
        assert (await chat.say("Go annual")).status == "paused"
        await chat.say("1")
        await chat.say("Which plan?")
    assert "plan is annual" in server.said()[0][1]


async def test_the_langgraph_example_keeps_its_state_until_a_delete(example):
    async with example("langgraph") as chat:

        async def book(day):
            await chat.say("A tasting")
            return (await chat.say(day)).answer

        assert await book("friday") == "Booked: Friday."
        assert await book("2") == "Booked: Friday, Saturday."
        await chat.delete()
        assert await book("2") == "Booked: Saturday."


async def test_the_http_example_streams_and_counts(example, monkeypatch):
    monkeypatch.setenv("AGENT_SECRET", "whsec_" + base64.b64encode(b"k" * 32).decode())
    script = EXAMPLES / "http" / "agent_server.py"
    agent = await asyncio.create_subprocess_exec(
        sys.executable, script, "0", stdout=asyncio.subprocess.PIPE
    )
    try:
        monkeypatch.setenv("AGENT_URL", (await agent.stdout.readline()).decode().strip())
        async with example("http") as chat:
            assert (await chat.say("hi")).answer == "Message 1: HI"
            assert (await chat.say("bye")).answer == "Message 2: BYE"
    finally:
        agent.terminate()
        await agent.communicate()
