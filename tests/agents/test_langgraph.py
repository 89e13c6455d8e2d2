import asyncio
import operator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt
from pydantic import BaseModel

from bridge import File
from bridge.agents.langgraph import checkpoints
from bridge.agents.turn import Question
from bridge.values.errors import ConfigError
from bridge.values.history import Message
from tests.agents.bench import GENERATION
from tests.support.model_server import calls, says

KIND = {"kind": "langgraph", "history": "all"}


class Notes(MessagesState):
    notes: Annotated[list[str], operator.add]


def line(*nodes, state=Notes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def recite(state):
    """Replies with the messages it was given, then what only its checkpoint remembers."""
    texts = [
        each.text for each in state["messages"] if each.type == "human" or "/" not in each.text
    ]
    reply = f"{' '.join(texts)} / {' '.join(state['notes'])}".strip()
    return {"messages": [AIMessage(reply)], "notes": [texts[-1]]}


@pytest.fixture
def chat(bench, desk):
    return bench(KIND, target=desk.saved(line(recite).compile))


@pytest.fixture(params=["sqlite", "memory", "none"])
def open_graph(request, bench, desk):
    def open_(builder, **options):
        def compile_(saver):
            return builder.compile(saver, **options)

        targets = {
            "sqlite": desk.saved(compile_),
            "memory": lambda: compile_(InMemorySaver()),
            "none": compile_(None),
        }
        return bench(KIND, target=targets[request.param])

    return open_


async def test_state_is_carried_from_turn_to_turn_and_over_a_restart(chat):
    await chat.say("a")
    await chat.restart()
    assert await chat.say("b") == "a b / a"


@pytest.mark.parametrize("earlier", ["", "a"])
async def test_a_run_that_was_never_committed_leaves_no_trace(chat, earlier):
    if earlier:
        await chat.say(earlier)
    chat.begin("b")
    assert await chat.run() == await chat.finish() == f"{earlier} b / {earlier}".strip()
    assert await chat.say("c") == f"{earlier} b c / {earlier} b".replace("  ", " ").strip()


async def test_a_turn_cancelled_after_its_graph_ended_keeps_only_its_message(chat):
    await chat.say("a")
    chat.begin("b")
    await chat.run()
    chat.close_unanswered()
    assert await chat.say("c") == "a b c / a"


async def test_the_graph_sees_what_was_said_without_it(chat):
    await chat.say("a")
    chat.history += [Message("90", "user", "manual"), Message("91", "assistant", "operator")]
    assert await chat.say("b") == "a manual operator b / a"


async def test_an_edit_and_a_selection_each_find_the_state_of_their_branch(chat):
    await chat.say("a")
    await chat.say("b")
    original, chat.history = chat.history, chat.history[:2]
    assert await chat.say("edited") == "a edited / a"
    chat.history = original
    assert await chat.say("c") == "a b c / a b"


async def test_state_outlives_the_projection(bench, desk):
    chat = bench(KIND, target=desk.saved(line(recite).compile), history={"recent": 1})
    await chat.say("a")
    chat.history = [Message("90", "user", "manual")]
    assert await chat.say("b") == "manual b / a"


async def test_a_silent_turn_keeps_its_state(bench, desk):
    def listen(state):
        return recite(state) if state["notes"] else {"notes": ["heard"]}

    chat = bench(KIND, target=desk.saved(line(listen).compile))
    assert await chat.say("a") == ""
    assert await chat.say("b") == "a b / heard"


async def test_forgetting_works_in_a_process_that_never_ran_a_turn(chat, desk):
    await chat.agent.forget(GENERATION)
    await chat.say("violet-otter-42")
    await chat.agent.forget("another")
    assert b"violet-otter-42" in desk.checkpoint_bytes()
    await chat.restart()
    await chat.agent.forget(GENERATION)
    assert desk.checkpoint_rows() == 0
    assert b"violet-otter-42" not in desk.checkpoint_bytes()


@pytest.mark.parametrize("cancelled", [True, False])
async def test_a_run_that_overlaps_forgetting_brings_nothing_back(bench, desk, cancelled):
    reached, go = asyncio.Event(), asyncio.Event()

    async def wait(state):
        if state["notes"] == ["secret", "b"]:
            reached.set()
            await go.wait()

    chat = bench(KIND, target=desk.saved(line(recite, wait).compile))
    await chat.say("secret")
    chat.begin("b")
    running = asyncio.create_task(chat.run())
    await reached.wait()
    if cancelled:
        running.cancel()
    await chat.agent.forget(GENERATION)
    go.set()
    await asyncio.wait([running])
    if cancelled:
        assert desk.checkpoint_rows() == 0
    chat.history = []
    assert await chat.finish() == "b /"
    await chat.restart()
    assert b"secret" not in desk.checkpoint_bytes()


async def test_a_paused_run_whose_history_was_redacted_starts_over(open_graph):
    def confirm(state):
        interrupt("Sure?")

    chat = open_graph(line(confirm, recite))
    chat.history = [Message("90", "user", "secret")]
    await chat.say("a")
    chat.history = []
    await chat.agent.forget(GENERATION)
    assert await chat.answer("yes") == Question("Sure?")
    assert await chat.answer("yes") == "a /"


async def test_interrupts_in_one_node_survive_restarts_and_lost_runs(open_graph):
    ran = []

    def prepare(state):
        ran.append("prepare")

    def book(state):
        day = interrupt({"question": "Which day?", "choices": ["Mon", "Tue"]})
        seats = interrupt("Seats?", response_schema=Literal[1, 2])
        sure = interrupt({"question": "Book?", "to": "operator"}, response_schema=bool)
        return {"messages": [("assistant", repr((day, seats, sure)))]}

    chat = open_graph(line(prepare, book))
    assert await chat.say("a") == Question("Which day?", ("Mon", "Tue"))
    for answer, then in [
        ("Tue", Question("Seats?", ("1", "2"))),
        ("2", Question("Book?", ("yes", "no"), "operator")),
        ("no", "('Tue', 2, False)"),
    ]:
        await chat.restart()
        chat.give(answer)
        assert await chat.run() == then
        assert await chat.finish() == then
    assert ran == ["prepare"]


@pytest.mark.parametrize("nested", [False, True])
async def test_a_yes_given_to_a_run_that_died_does_not_answer_the_next_interrupt(
    open_graph, nested
):
    crashes = [OSError()]

    def pay(state):
        interrupt("Pay 1?")
        if crashes:
            raise crashes.pop()
        interrupt("Pay 900?")

    builder = StateGraph(Notes).add_node("pay", line(pay).compile() if nested else pay)
    chat = open_graph(builder.add_edge(START, "pay"))
    await chat.say("a")
    chat.give("yes")
    with pytest.raises(OSError, match="pay"):
        await chat.run()
    assert await chat.finish() == Question("Pay 900?")


async def test_a_run_reads_its_own_end_though_a_stale_one_wrote_later(chat, monkeypatch):
    left_by = checkpoints.left_by

    async def after_a_stale_run(graph, generation, *rest):
        await graph.ainvoke({"messages": [("user", "stale")]}, checkpoints.address(generation))
        return await left_by(graph, generation, *rest)

    monkeypatch.setattr(checkpoints, "left_by", after_a_stale_run)
    assert [await chat.say("a"), await chat.say("b")] == ["a /", "a b / a"]


async def test_parallel_and_nested_interrupts_each_get_their_own_answer(open_graph):
    ran = []

    def left(state):
        return {"notes": [f"left={interrupt('left')}"]}

    def before(state):
        ran.append("before")

    def right(state):
        return {"notes": [f"right={interrupt('right')}"]}

    def join(state):
        return {"messages": [AIMessage(" ".join(sorted(state["notes"])))]}

    builder = line(left).add_node("inner", line(before, right).compile()).add_node(join)
    chat = open_graph(builder.add_edge(START, "inner").add_edge(["left", "inner"], "join"))
    question = await chat.say("a")
    for _ in range(2):
        await chat.restart()
        question = await chat.answer(question.text.upper())
    assert (question, ran) == ("left=LEFT right=RIGHT", ["before"])


async def test_an_abandoned_question_does_not_hold_up_the_next_turn(open_graph):
    def confirm(state):
        if state["messages"][-1].text == "a":
            interrupt({"amount": 40})

    chat = open_graph(line(confirm, recite))
    assert '"amount": 40' in (await chat.say("a")).text
    chat.close_unanswered()
    assert await chat.say("b") == "a b /"


@pytest.mark.parametrize(("answer", "reply"), [("yes", "a /"), ("no", "Stopped.")])
async def test_a_breakpoint_asks_whether_to_go_on(open_graph, answer, reply):
    chat = open_graph(line(recite), interrupt_before=["recite"])
    assert await chat.say("a") == Question("Go on with `recite`?", ("yes", "no"), "operator")
    await chat.restart()
    assert await chat.answer(answer) == reply


@pytest.mark.parametrize(
    ("value", "schema", "stated", "to"),
    [
        ("Which day?", None, {}, "sender"),
        ({"question": "Which day?", "choices": ["Today", "Yesterday"]}, None, {}, "sender"),
        ({"question": "Book?", "to": "sender"}, bool, {}, "sender"),
        ("Pay?", bool, {}, "operator"),
        ("Pay?", Literal["Accept", "Decline"], {}, "operator"),
        ({"question": "Pay?", "choices": ["Yes", "No"]}, None, {}, "operator"),
        ({"question": "Pay?", "amount": 40}, None, {}, "operator"),
        ("Do you approve?", None, {}, "operator"),
        ("Pay?", bool, {"approver": "Sender"}, "sender"),
        ("Zahlen?", None, {"approver": "operator"}, "operator"),
    ],
)
async def test_only_a_plain_question_goes_to_the_sender(bench, value, schema, stated, to):
    def ask(state):
        interrupt(value, response_schema=schema)

    assert (await bench(KIND, target=line(ask), **stated).say("a")).to == to


async def test_an_approver_is_shown_whom_a_mail_would_go_to(bench):
    def send(state):
        interrupt({"action": "send_email", "to": "ada@example.org"})

    assert "ada@example.org" in (await bench(KIND, target=line(send)).say("a")).text


async def test_a_prebuilt_agent_with_no_checkpointer_resumes_its_approval(bench, desk, server):
    server.script(calls(("look_up", {"order": 1})), calls(("refund", {"amount": 40})))
    chat = bench(KIND, target=desk.graph())
    assert (await chat.say("Refund")).to == "operator"
    await chat.restart()
    assert await chat.answer("yes") == "ok"
    assert desk.ran == [("look_up", 1), ("refund", 40)]


async def test_approvals_asked_call_by_call_are_understood(bench, desk, server):
    server.script(calls(("refund", {"amount": 1}), ("refund", {"amount": 2})))
    chat = bench(KIND, target=desk.graph(interrupt_mode="per_call"))
    question = await chat.say("Refund")
    for _ in range(2):
        question = await chat.answer("yes" if '"amount": 2' in question.text else "no")
    assert desk.ran == [("refund", 2)]


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


class Replaced(TypedDict):
    messages: list


class Validated(BaseModel):
    messages: Annotated[list, add_messages]


@pytest.mark.parametrize("state", [Appended, Replaced, Validated])
async def test_any_kind_of_messages_key_is_given_the_history_once(bench, desk, state):
    def count(given):
        messages = given.messages if state is Validated else given["messages"]
        return {"messages": [{"role": "assistant", "content": str(len(messages))}]}

    chat = bench(KIND, target=desk.saved(line(count, state=state).compile))
    assert [await chat.say(text) for text in "abc"] == ["1", "3", "5"]


async def test_only_the_named_nodes_are_streamed(bench, desk, server):
    model = desk.chat_model()

    async def judge(state):
        await model.ainvoke("Is this fraud?")

    async def speak(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    server.script(says("Probably fraud."), says("Hello."))
    chat = bench(KIND, target=line(judge, speak), stream_nodes=["speak"])
    assert await chat.say("Hi") == "".join(chat.streamed) == "Hello."


async def test_a_node_reaches_the_turn_and_its_context_and_can_send_a_file(bench):
    @dataclass
    class Caller:
        name: str

    async def act(state, config, runtime):
        turn = config["configurable"]["turn"]
        turn.state["plan"] = await turn.ask("Which plan?")
        image = {"type": "image", "base64": "cGl4ZWxz", "mime_type": "image/png"}
        return {"messages": [AIMessage([{"type": "text", "text": runtime.context.name}, image])]}

    settings = {"context": lambda turn: Caller(turn.sender.name), "state": {"plan": "thread"}}
    chat = bench(KIND, target=line(act), **settings)
    assert await chat.say("Hi") == Question("Which plan?")
    assert await chat.answer("annual") == "Ada"
    assert chat.state == {"plan": "annual"}
    assert chat.turn.attached == [File(data=b"pixels", name="file.png", media_type="image/png")]


async def test_a_factory_is_opened_once_tried_again_after_failing_and_closed(bench):
    events = []

    @contextmanager
    def opened():
        yield line(recite)
        events.append("closed")

    async def factory():
        events.append("called")
        if len(events) == 1:
            raise OSError("the database is starting")
        return opened()

    chat = bench(KIND, target=factory)
    with pytest.raises(OSError, match="starting"):
        await chat.say("a")
    await asyncio.gather(chat.agent.forget(GENERATION), chat.say("b"))
    await chat.close()
    assert events == ["called", "called", "closed"]


async def test_a_graph_that_cannot_work_is_refused_with_the_cause(bench):
    class Bare(TypedDict):
        text: str

    with pytest.raises(ConfigError, match='"messages" key'):
        bench(KIND, target=line(recite, state=Bare))
    with pytest.raises(ConfigError, match="a int, not a LangGraph graph"):
        bench(KIND, target=3)
    with pytest.raises(ConfigError, match="needs model"):
        bench(KIND, target=line(recite), history={"summary": 100})
    with (
        SqliteSaver.from_conn_string(":memory:") as saver,
        pytest.raises(ConfigError, match="AsyncSqliteSaver"),
    ):
        bench(KIND, target=line(recite).compile(saver))
