"""The `model` and `pydantic-ai` kinds."""

import asyncio
import socket
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pydantic_ai as ai
import pytest
import uvicorn
from pydantic import BaseModel, ValidationError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CannedModel

from bridge import File, Turn
from bridge.agents.questions import Question
from bridge.values.errors import AgentError, ConfigError
from tests.agents import mcp_server
from tests.support.model_server import KEY, calls, says

OWN = {"kind": "pydantic-ai", "history": "all"}
STOCK = {
    "command": sys.executable,
    "args": [str(Path(__file__).with_name("mcp_server.py"))],
    "env": {"LEFT": "3"},
}


@pytest.fixture
def model(desk):
    return {**desk.table("model"), "approve": {}}


@pytest.mark.slow
async def test_an_mcp_server_is_kept_restarted_guarded_and_ended(bench, model, server, capfd):
    chat = bench(
        model, mcp={"shop": {**STOCK, "prefix": "shop"}}, approve={"shop_stock": "operator"}
    )

    async def process():
        server.script(calls(("shop_stock", {"item": "otters"})))
        assert (await chat.say("Any left?")).to == "operator"
        await chat.answer("yes")
        left, pid = server.said()[-1][1].split(", says ")
        assert left == "3 of otters"
        return psutil.Process(int(pid))

    first = await process()
    assert await process() == first
    first.kill()
    async with asyncio.timeout(60):
        while first.is_running():
            await asyncio.sleep(0.01)
    second = await process()
    await chat.close()
    assert not second.is_running()
    assert "otters" not in capfd.readouterr().err


@pytest.mark.slow
async def test_an_mcp_server_at_a_url_gets_its_headers(bench, model, server, monkeypatch):
    monkeypatch.setenv("LEFT", "5")
    app, keys = mcp_server.server.streamable_http_app(json_response=True), set()

    async def recording(scope, receive, send):
        keys.update(value for name, value in scope.get("headers", ()) if name == b"x-key")
        await app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        remote = uvicorn.Server(uvicorn.Config(recording, log_config=None, ws="none"))
        serving = asyncio.create_task(remote.serve([listener]))
        shop = {
            "url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp",
            "headers": {"x-key": "k"},
        }
        server.script(calls(("stock", {"item": "tins"})))
        try:
            await bench(model, mcp={"shop": shop}).say("Any left?")
        finally:
            remote.should_exit = True
            await serving
    assert server.said()[-1][1].startswith("5 of tins")
    assert keys == {b"k"}


@pytest.mark.slow
async def test_concurrent_turns_share_one_mcp_server(bench, model, server):
    chat = bench(model, mcp={"shop": STOCK})
    others = [bench(model) for _ in range(3)]
    for other in others:
        other.agent = chat.agent
    assert await asyncio.gather(*(each.say("Hi") for each in others)) == ["ok"] * 3
    started = [each for each in psutil.Process().children() if STOCK["args"][0] in each.cmdline()]
    assert len(started) == 1


@pytest.mark.slow
async def test_an_mcp_server_that_cannot_start_is_named(bench, model):
    chat = bench(model, mcp={"shop": {"command": "./missing"}})
    with pytest.raises(AgentError, match="the MCP server shop"):
        await chat.say("Hi")


async def test_a_misspelt_approval_never_leaves_a_tool_unguarded(bench, model, server):
    with pytest.raises(ConfigError, match="no tool is named refnud"):
        bench(model, approve={"refnud": "operator"})
    chat = bench(model, tools=[ai.FunctionToolset(model["tools"])], approve={"refnud": "operator"})
    with pytest.raises(AgentError, match="no tool is named refnud"):
        await chat.say("Hi")
    assert server.requests == []


async def test_the_openai_key_is_not_sent_to_another_server(bench, model, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(AgentError, match="HTTP 401"):
        await bench(model, api_key=None).say("Hi")
    assert KEY not in server.keys


async def test_a_provider_is_found_by_name(bench, model, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    settings = {"temperature": 0.5, "openai_user": "desk"}
    chat = bench(model, model="openai-chat:tiny", base_url=None, settings=settings, stream=False)
    assert await chat.say("Hi") == "ok"
    assert (server.requests[0]["temperature"], server.requests[0]["user"]) == (0.5, "desk")
    assert chat.streamed == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"base_url": None}, "Unknown model"),
        ({"base_url": None, "model": "nobody:tiny"}, "nobody"),
        ({"base_url": None, "api_key": None, "model": "anthropic:any"}, "ANTHROPIC_API_KEY"),
        ({"settings": {"temprature": 1}}, "settings.temprature"),
        ({"tools": ["math:pi"]}, "not a function"),
        ({"mcp": {"shop": {**STOCK, "url": "http://127.0.0.1/"}}}, "either command"),
    ],
)
async def test_a_bad_table_is_refused_with_the_cause(bench, model, settings, cause, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with pytest.raises((ConfigError, ValidationError), match=cause):
        bench(model, **settings)


async def test_a_model_that_loops_is_stopped(bench, model, server):
    server.script(*[calls(("look_up", {"order": 1}))] * 5)
    with pytest.raises(AgentError, match="limit of model requests"):
        await bench(model, max_requests=3).say("Hi")
    assert len(server.requests) == 3


async def test_tools_reach_the_turn_and_plain_ones_stay_off_the_shared_pool(bench, model, server):
    def act(ctx: ai.RunContext[Turn], plan: str) -> dict:
        """Change the plan."""
        ctx.deps.state["plan"] = ctx.deps.ask_sync(f"{plan}?")
        ctx.deps.attach(File(data=b"bill"))
        ctx.deps.handoff()
        return {"thread": threading.current_thread().name, "odd": (float("nan"), b"\xff")}

    server.script(calls(("act", {"plan": "annual"})))
    chat = bench(model, tools=[act], state={"plan": "thread"})
    assert await chat.say("Hi") == Question("annual?")
    await chat.answer("monthly")
    assert (chat.state, chat.turn.handed_off) == ({"plan": "monthly"}, True)
    assert chat.turn.attached == [File(data=b"bill")]
    assert chat.steps[1].content[0].output["thread"] == "unnamed"
    assert server.requests[0]["tools"][0]["function"]["description"] == "Change the plan."


async def test_an_approved_tool_can_ask_a_question_of_its_own(bench, model, server):
    async def ship(ctx: ai.RunContext[Turn]) -> str:
        return await ctx.deps.ask("Where to?")

    server.script(calls(("ship", {})))
    chat = bench(model, tools=[ship], approve={"ship": "operator"})
    await chat.say("Ship it")
    assert await chat.answer("yes") == Question("Where to?")
    assert await chat.answer("Oslo") == "ok"
    assert server.said()[-1] == ("tool", "Oslo")


async def test_a_deferred_question_gives_the_tool_its_result(bench, model, server):
    def choose() -> str:
        raise ai.CallDeferred({"question": "Size?", "choices": ["S", "L"]}, kind="question")

    server.script(calls(("choose", {})))
    chat = bench(model, tools=[choose])
    assert await chat.say("Hi") == Question("Size?", ("S", "L"))
    await chat.answer("L")
    assert server.said()[-1] == ("tool", "L")


async def test_a_tool_can_choose_its_approver_and_deps_last_for_the_run(bench, desk, server):
    events = []

    @asynccontextmanager
    async def deps(turn):
        yield turn.sender.name
        events.append("closed")

    def pay(ctx: ai.RunContext[str]) -> str:
        if not ctx.tool_call_approved:
            raise ai.ApprovalRequired({"to": "operator"})
        return ctx.deps

    server.script(calls(("pay", {})))
    agent = desk.agent(tools=[pay], output_type=[str, ai.DeferredToolRequests])
    chat = bench(OWN, target=agent, deps=deps)
    assert (await chat.say("Pay")).to == "operator"
    events.clear()
    await chat.answer("yes")
    assert (server.said()[-1], events) == (("tool", "Ada"), ["closed"])


@pytest.mark.parametrize("validated", [False, True])
async def test_an_approval_needs_no_change_to_the_agents_output_type(
    bench, desk, server, validated
):
    server.script(calls(("refund", {"amount": 1})))
    agent = desk.agent(tools=[ai.Tool(desk.tools[-1], requires_approval=True)])
    if validated:
        agent.output_validator(lambda text: text)
    chat = bench(OWN, target=agent)
    assert (await chat.say("Pay")).choices == ("yes", "no")
    assert await chat.answer("yes") == "ok"


async def test_text_that_a_validator_may_reject_is_not_streamed_or_kept(bench, desk, server):
    agent = desk.agent()

    @agent.output_validator
    def polite(text: str) -> str:
        if "fool" in text:
            raise ai.ModelRetry("Be polite.")
        return text

    server.script(says("You fool."), says("Hello."))
    chat = bench(OWN, target=agent)
    assert await chat.say("Hi") == "Hello."
    assert (chat.streamed, chat.steps) == ([], [])


async def test_structured_output_is_sent_as_json(bench, desk, server):
    class Order(BaseModel):
        number: int

    server.script(calls(("final_result", {"number": 14})))
    chat = bench(OWN, target=desk.agent(output_type=Order))
    assert await chat.say("Hi") == '```json\n{\n  "number": 14\n}\n```'


async def test_a_file_from_the_model_is_attached_and_signatures_go_back(bench, desk):
    seen = []
    signed = {"provider_name": "acme", "provider_details": {"signature": "s2"}}

    def respond(messages, _):
        seen.append(messages)
        if len(seen) == 1:
            thinking = ai.ThinkingPart("Hm.", signature="s1", provider_name="acme")
            return ai.ModelResponse([thinking, ai.ToolCallPart("look_up", {"order": 1}, **signed)])
        image = ai.BinaryContent(b"pixels", media_type="image/png")
        return ai.ModelResponse([ai.TextPart("Here."), ai.FilePart(image)])

    chat = bench(OWN, target=ai.Agent(FunctionModel(respond), tools=desk.tools), stream=False)
    assert await chat.say("Draw") == "Here."
    assert chat.turn.attached == [File(data=b"pixels", name="file.png", media_type="image/png")]
    await chat.say("Again")
    assert seen[-1][1].parts == seen[1][1].parts


async def test_a_model_with_no_provider_needs_no_finish_reason(bench):
    chat = bench(OWN, target=ai.Agent(CannedModel(custom_output_text="Canned.")))
    assert await chat.say("Hi") == "Canned."


async def test_a_target_that_is_no_agent_is_refused(bench):
    with pytest.raises(ConfigError, match=r"not a pydantic_ai\.Agent"):
        bench(OWN, target="math:pi")


@pytest.mark.parametrize(
    ("choice", "offered"), [("required", 3), (["look_up"], 1), (["look_up", "refund"], 2)]
)
async def test_a_forced_tool_choice_holds_until_the_first_call(
    bench, model, server, choice, offered
):
    server.script(calls(("look_up", {"order": 1})))
    assert await bench(model, settings={"tool_choice": choice}).say("Hi") == "ok"
    sent = [(each.get("tool_choice"), len(each["tools"])) for each in server.requests]
    assert sent == [("required", offered), (None, 3)]
