import asyncio
import operator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from bridge import File, Retry
from bridge.agents.questions import Answered, Question
from bridge.agents.steps import Progress, encode_step
from bridge.testing import gateway
from bridge.values.errors import ConfigError
from bridge.values.history import Message
from tests.agents.bench import GENERATION
from tests.agents.messages import ended
from tests.support.model_server import calls, fails, says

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


async def redact_history(chat):
    """As the gateway does: an open turn keeps only its calls and their results."""
    chat.history, chat.memo = [], None
    chat._stored = [encode_step(s) for s in chat.turn.steps.all if not isinstance(s, Progress)]
    await chat.agent.forget(GENERATION)


async def retried(chat, text):
    """A turn whose first run is put back, and whose second is in a new process."""
    chat.begin(text)
    with pytest.raises(Retry):
        await chat.run()
    await chat.restart()
    return await chat.finish()


def failing_once():
    failures = [Retry()]

    def stumble(state=None):
        if failures:
            raise failures.pop()

    return stumble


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
    await redact_history(chat)
    assert await chat.answer("yes") == Question("Sure?", to="operator")
    assert await chat.answer("yes") == "a /"


async def test_interrupts_in_one_node_survive_restarts_and_lost_runs(open_graph):
    ran = []

    def prepare(state):
        ran.append("prepare")

    def book(state):
        day = interrupt({"question": "Which day?", "choices": ["Mon", "Tue"], "to": "sender"})
        seats = interrupt("Seats?", response_schema=Literal[1, 2])
        sure = interrupt({"question": "Book?", "to": "operator"}, response_schema=bool)
        return {"messages": [("assistant", repr((day, seats, sure)))]}

    chat = open_graph(line(prepare, book))
    assert await chat.say("a") == Question("Which day?", ("Mon", "Tue"))
    for answer, then in [
        ("Tue", Question("Seats?", ("1", "2"), "operator")),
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
    assert await chat.finish() == Question("Pay 900?", to="operator")


@pytest.mark.parametrize("inside", ["graph", "subgraph", "async node", "plain node"])
async def test_a_run_resumes_after_its_last_finished_node(open_graph, inside):
    ran = []

    def pay(state):
        ran.append(state["messages"][-1].text)
        return {"notes": ["paid"]}

    async def invoke(state):
        return await inner.ainvoke(state)

    builder = line(pay, failing_once(), recite)
    inner = builder.compile()
    nodes = {"subgraph": inner, "async node": invoke, "plain node": lambda s: inner.invoke(s)}
    if inside in nodes:
        builder = StateGraph(Notes).add_node("outer", nodes[inside]).add_edge(START, "outer")
    assert await retried(open_graph(builder), "a") == "a / paid"
    assert ran == ["a"]


async def test_a_finished_task_of_a_parallel_step_keeps_what_it_did_to_the_turn(bench):
    ran, stumble = [], failing_once()

    async def pay(state, config):
        ran.append(turn := config["configurable"]["turn"])
        turn.state["paid"] = turn.state.get("paid", 0) + 1
        turn.attach(File(data=b"receipt", name="a.txt", media_type="text/plain"))
        turn.handoff()
        return {"notes": ["paid"]}

    async def ship(state, config):
        while not config["configurable"]["turn"].steps.progress:
            await asyncio.sleep(0)
        stumble()

    builder = line(pay).add_node(ship).add_node(recite).add_edge(START, "ship")
    chat = bench(KIND, target=builder.add_edge(["pay", "ship"], "recite"), state={"paid": "thread"})
    assert await retried(chat, "a") == "a / paid"
    assert (len(ran), chat.state, chat.turn.handed_off) == (1, {"paid": 1}, True)
    assert [file.data for file in chat.turn.attached] == [b"receipt"]


async def test_each_visit_to_a_node_has_its_own_names_keys_and_questions(open_graph):
    keys, stumble = [], failing_once()

    async def pay(state, config):
        turn = config["configurable"]["turn"]
        await turn.once("pay", lambda: keys.append(turn.idempotency_key))
        stumble()
        return {"notes": [await turn.ask("More?")]}

    builder = line(pay).add_node(recite)
    builder.add_conditional_edges("pay", lambda s: "pay" if s["notes"][-1] == "yes" else "recite")
    chat = open_graph(builder)
    assert await retried(chat, "a") == await chat.answer("yes") == Question("More?")
    assert await chat.answer("no") == "a / yes no"
    assert len(keys) == len(set(keys)) == 2


async def test_a_tool_node_repeats_only_the_call_that_did_not_return(bench):
    keys, stumble = [], failing_once()

    def pay(config: RunnableConfig, call_id: Annotated[str, InjectedToolCallId]):
        """Pay."""
        keys.append(config["configurable"]["turn"].idempotency_key)
        result = ToolMessage("paid", tool_call_id=call_id)
        return Command(update={"notes": ["paid"], "messages": [result]})

    def ship(config: RunnableConfig):
        """Ship."""
        keys.append((turn := config["configurable"]["turn"]).idempotency_key)
        stumble()
        return turn.ask_sync("Where?")

    def plan(state):
        wanted = [{"id": name, "name": name, "args": {}} for name in ("pay", "ship")]
        return {"messages": [AIMessage("On it.", tool_calls=wanted)]}

    tools = ToolNode([pay, ship], handle_tool_errors=True)
    builder = line(plan).add_sequence([("tools", tools), recite]).add_edge("plan", "tools")
    chat = bench(KIND, target=builder)
    assert await retried(chat, "a") == Question("Where?")
    assert chat.turn.lead_in == "On it."
    assert await chat.answer("Leeds") == "a On it. paid Leeds / paid"
    assert sorted(map(keys.count, set(keys))) == [1, 3]
    assert [step.content[0].output for step in chat.steps[1:]] == ["paid", "Leeds"]


async def test_a_run_that_starts_afresh_sees_the_calls_that_were_made(bench, desk, server):
    server.script(calls(("look_up", {"order": 1})), *[fails(503)] * 3)
    chat = bench(KIND, target=desk.saved(desk.graph))
    chat.history = [Message("90", "user", "secret")]
    chat.begin("Where?")
    with pytest.raises(Retry):
        await chat.run()
    await redact_history(chat)
    assert await chat.finish() == "ok"
    assert server.said()[1:] == [
        ("user", "Where?"),
        ("assistant", None),
        ("tool", "order 1 has shipped"),
    ]
    assert (desk.ran, len(chat.steps)) == ([("look_up", 1)], 2)


async def test_an_inner_agents_own_calls_are_made_once_and_stay_its_own(bench, desk, server):
    inner = desk.graph()

    async def delegate(state):
        return {"messages": [(await inner.ainvoke(state))["messages"][-1]]}

    server.script(calls(("look_up", {"order": 1})), *[fails(503)] * 3)
    chat = bench(KIND, target=line(delegate))
    assert await retried(chat, "Where?") == "ok"
    assert (desk.ran, chat.steps) == ([("look_up", 1)], [])


async def test_a_result_too_long_for_the_model_is_clipped_and_not_fetched_again(
    bench, desk, server
):
    def read() -> str:
        """Read."""
        desk.ran.append("read")
        return "x" * 9000

    server.context_chars = 4000
    server.script(calls(("read", {})))
    chat = bench(KIND, target=create_agent(desk.chat_model(), [read]))
    assert await chat.say("Read") == "ok"
    assert (desk.ran, len(chat.steps[1].content[0].output)) == (["read"], 9000)


async def test_a_blank_answer_from_a_node_of_any_name_gets_another_try(bench, desk, server):
    async def chatbot(state):
        return {"messages": [await desk.chat_model().ainvoke(state["messages"])]}

    server.script(says("\n\n"), says("Hello."))
    assert await bench(KIND, target=line(chatbot)).say("Hi") == "Hello."


async def test_roles_alternate_only_once_a_server_has_refused_them(bench, desk, server):
    model, seen = desk.chat_model(), []

    async def agent(state):
        seen.append(roles := [each.type for each in state["messages"]])
        if strict and roles[:2] == ["human", "human"]:
            server.script(fails(400))
        return {"messages": [await model.ainvoke(state["messages"])]}

    chat = bench(KIND, target=line(agent))
    for strict in (False, True, True):  # noqa: B007
        chat.history = [Message("90", "user", "manual")]
        assert await chat.say("Hi") == "ok"
    assert seen == [["human", "human"]] * 2 + [["human", "ai", "human"]] * 2


async def test_what_is_stored_of_a_run_holds_neither_the_history_nor_unchanged_state(bench, desk):
    def note(state):
        return None if state["notes"] else {"notes": ["n" * 50_000]}

    def agree(state):
        return {"messages": [AIMessage("Yes.")]}

    chat = bench(KIND, target=desk.saved(line(note, agree).compile))
    await chat.say("h" * 50_000)
    await chat.say("b")
    assert sum(len(encode_step(step)) for step in chat.turn.steps.all) < 10_000


async def test_a_breakpoint_is_not_passed_because_its_question_was_lost(open_graph):
    chat = open_graph(line(failing_once(), recite), interrupt_before=["recite"])
    chat.begin("a")
    with pytest.raises(Retry):
        await chat.run()
    assert await chat.run() == await chat.finish() == chat.turn.question
    assert await chat.answer("yes") == "a /"


async def test_an_operators_rerun_goes_on_from_the_node_that_failed(desk):
    ran = []

    def pay(state):
        ran.append("pay")
        return {"notes": ["paid"]}

    def ship(state):
        ran.append("ship")
        if ran.count("ship") == 1:
            raise OSError

    async with gateway({**KIND, "target": desk.saved(line(pay, ship, recite).compile)}) as chat:
        failed = await ended(chat, "a")
        assert failed.status == "failed"
        body = {"thread_id": chat.thread_id(), "message_id": failed.message_id}
        assert (await chat.call("POST", "thread/retry", json=body)).status < 300
        assert (await chat.say("b")).answer == "a b / paid a paid"
    assert ran == ["pay", "ship", "ship", "pay", "ship"]


async def test_an_answer_to_a_node_that_version_0_1_stored_still_counts(open_graph):
    async def book(state, config):
        turn = config["configurable"]["turn"]
        return {"notes": [await turn.ask("Day?"), await turn.ask("Seats?")]}

    chat = open_graph(line(book, recite))
    chat.begin("a")
    chat._answers = [Answered(Question("Day?"), "Mon")]
    assert await chat.finish() == Question("Seats?")
    assert await chat.answer("2") == "a / Mon 2"


def extended(notes, writes):
    return [*notes, *(note for write in writes for note in write)]


class Deltas(MessagesState):
    notes: Annotated[list[str], DeltaChannel(extended)]


async def test_a_delta_channel_carries_over(bench):
    saver = InMemorySaver()
    chat = bench(KIND, target=line(failing_once(), recite, state=Deltas).compile(saver))
    assert await retried(chat, "a") == "a /"
    assert [await chat.say(text) for text in "bc"] == ["a b / a", "a b c / a b"]


async def test_a_subgraph_with_a_memory_of_its_own_keeps_it(bench, desk):
    inner = line(recite).compile(checkpointer=True)
    builder = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    chat = bench(KIND, target=desk.saved(builder.compile))
    await chat.say("a")
    assert (await chat.say("b")).endswith("/ a")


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
    assert "amount: 40" in (await chat.say("a")).text
    chat.close_unanswered()
    assert await chat.say("b") == "a b /"


@pytest.mark.parametrize(("answer", "reply"), [("yes", "a /"), ("no", "Stopped.")])
async def test_a_breakpoint_asks_whether_to_go_on(open_graph, answer, reply):
    chat = open_graph(line(recite), interrupt_before=["recite"])
    assert await chat.say("a") == Question("Go on with recite?", ("yes", "no"), "operator")
    await chat.restart()
    assert await chat.answer(answer) == reply


@pytest.mark.parametrize(
    ("value", "schema", "stated", "to"),
    [
        ("Refund?", None, {}, "operator"),
        ({"question": "返金しますか?", "choices": ["はい", "いいえ"]}, None, {}, "operator"),
        ({"question": "Book?", "to": "sender"}, bool, {}, "sender"),
        ("Pay?", bool, {"approver": "Sender"}, "sender"),
        ("Which day?", None, {"sender_nodes": ["ask"]}, "sender"),
        ({"question": "Pay?", "to": "operator"}, None, {"sender_nodes": ["ask"]}, "operator"),
        (
            {"type": "tool_approval", "name": "pay", "args": {}},
            None,
            {"sender_nodes": ["ask"]},
            "operator",
        ),
    ],
)
async def test_an_interrupt_goes_to_the_sender_only_where_that_is_stated(
    bench, value, schema, stated, to
):
    def ask(state):
        interrupt(value, response_schema=schema)

    assert (await bench(KIND, target=line(ask), **stated).say("a")).to == to


async def test_a_misspelt_sender_node_is_refused(bench):
    with pytest.raises(ConfigError, match="no node named aks"):
        await bench(KIND, target=line(recite), sender_nodes=["aks"]).say("a")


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
        question = await chat.answer("yes" if "amount: 2" in question.text else "no")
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
