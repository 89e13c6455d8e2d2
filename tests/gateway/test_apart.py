"""What one agent or turn may not do to the rest, short of ending the process."""

import asyncio
import threading

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from bridge.agents.pools import Pool
from bridge.agents.steps import Progress
from bridge.turn import answering
from bridge.turn.beginning import MOST_WASTED_RUNS
from bridge.turn.stepping import ShutOut
from bridge.values.errors import StoreUnavailableError
from tests.gateway.driving import delete, ended, post
from tests.support.scripting import eventually


def as_graph(function):
    def node(state):
        return {"messages": [("assistant", function())]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    return {"kind": "langgraph", "target": graph, "history": "all"}


def as_tool(function):
    def tool() -> str:
        return function()

    return {"kind": "pydantic-ai", "target": Agent(TestModel(), tools=[tool]), "history": "all"}


def as_function(function):
    return {"kind": "python", "target": lambda turn: function()}


@pytest.mark.parametrize("kind", [as_graph, as_tool, as_function])
async def test_fifty_plain_functions_run_at_once_and_hold_up_nobody(embedded, kind):
    hung, release = [], threading.Event()

    def hang():
        hung.append(threading.current_thread().name)
        release.wait(60)
        return "late"

    agents = {"hangs": kind(hang), "well": kind(lambda: "fine")}
    routes = {name: {"agent": name, "channel": {"kind": "api"}} for name in agents}
    async with embedded(config={"agents": agents, "routes": routes}) as chat:

        async def say(route, user):
            body = {"user": user, "text": "hi", "wait_seconds": 30}
            return (await chat.call("POST", f"/api/conversations/{route}/messages", json=body)).body

        hanging = [say("hangs", f"u{n}") for n in range(50)]
        hanging = asyncio.gather(*hanging)
        try:
            await eventually(lambda: len(hung) == 50, 30)
            assert "fine" in str(await say("well", "ann"))
            assert await asyncio.to_thread(lambda: threading.current_thread().name) not in agents
        finally:
            release.set()
        await hanging
    assert set(hung) == {"hangs"}


def test_a_full_pool_starts_no_thread_and_keeps_no_call_that_was_given_up():
    pool, release, made = Pool("full", 2), threading.Event(), []
    hung = [pool.submit(release.wait, 60) for _ in range(2)]
    for _ in range(100):
        assert pool.submit(made.append, "given up").cancel()
    patient = pool.submit(made.append, "patient")
    assert sum(thread.name == "full" for thread in threading.enumerate()) == 2
    assert len(pool._waiting) <= 3
    release.set()
    for each in (*hung, patient):
        each.result(60)
    assert made == ["patient"]


class Unusual(BaseException):
    pass


ERRORS = [SystemExit, KeyboardInterrupt, Unusual, asyncio.CancelledError]
to_raise = []


async def forget(generation):
    if to_raise:
        raise to_raise[0]


@pytest.mark.parametrize("error", ERRORS)
async def test_whatever_an_agent_or_its_hook_raises_the_gateway_goes_on(embedded, error):
    async def reply(turn):
        if turn.text == "raise":
            raise error
        return "fine"

    agent = {"kind": "python", "target": reply, "forget": f"{__name__}:forget"}
    async with embedded(agent) as chat:
        assert (await ended(chat, await post(chat, "raise")))["status"] == "failed"
        to_raise.append(error)
        try:
            assert (await delete(chat)).status == 503
        finally:
            to_raise.clear()
        assert "fine" in str(await chat.say("hi", user="another"))


@pytest.mark.parametrize(
    ("error", "status", "runs"),
    [(ShutOut(), "failed", MOST_WASTED_RUNS), (StoreUnavailableError("down"), "answered", 25)],
)
async def test_runs_that_cannot_commit_are_capped_unless_an_outage_is_why(
    gateway, error, status, runs
):
    made = []

    async def reply(turn):
        made.append(turn)
        if len(made) < 25:
            raise error
        return "at last"

    async with gateway(reply) as chat:
        assert (await ended(chat, await post(chat, "hi")))["status"] == status
    assert len(made) == runs


async def test_answers_do_not_count_toward_the_cap_on_runs(embedded):
    async def reply(turn):
        return "".join([await turn.ask(f"Number {n}?") for n in range(MOST_WASTED_RUNS + 2)])

    async with embedded(reply) as chat:
        await chat.say("hi")
        said = [await chat.say("x") for _ in range(MOST_WASTED_RUNS + 2)]
    assert "x" * (MOST_WASTED_RUNS + 2) in str(said[-1])


def nested(levels):
    value = []
    for _ in range(levels):
        value = [value]
    return value


UNREADABLE = {"long": lambda: 10**5000, "deep": lambda: nested(230), "nearly": lambda: nested(199)}


@pytest.mark.parametrize("value", UNREADABLE)
@pytest.mark.parametrize("where", ["state", "memo", "state in a step", "progress"])
async def test_what_could_not_be_read_back_fails_its_turn_and_not_the_thread(
    embedded, where, value
):
    async def reply(turn):
        def write():
            turn.state["kept"] = UNREADABLE[value]()

        if turn.text == "next":
            return "fine"
        if where == "memo":
            turn.memo = UNREADABLE[value]()
            await turn.ask("Sure?")
        elif where == "progress":
            await turn.steps.store(Progress([[UNREADABLE[value]()]]))
        else:
            write() if where == "state" else await turn.once("write", write)
        return "written"

    async with embedded({"kind": "python", "target": reply, "state": {"kept": "thread"}}) as chat:
        record = await ended(chat, await post(chat, "write"))
        assert (record["status"], "not JSON" in record["reason"]) == ("failed", True)
        assert "fine" in str(await chat.say("next"))


async def test_a_memo_that_was_stored_before_it_was_refused_does_not_stop_its_thread(
    embedded, monkeypatch
):
    monkeypatch.setattr(answering, "json_of", lambda *_: b"[" * 230 + b"]" * 230)

    async def reply(turn):
        turn.memo = turn.memo or 1
        return await turn.ask("Sure?") + turn.memo[:2]

    async with embedded(reply) as chat:
        await chat.say("hi")
        assert "yes[[" in str(await chat.say("yes"))
