"""A graph's tasks and tool calls as the turn's steps."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from bridge.agents.agenda import Change
from bridge.agents.langgraph import messages
from bridge.agents.langgraph.checkpoints import Graph
from bridge.agents.langgraph.journal import Journal
from bridge.agents.langgraph.saver import Writes
from bridge.agents.side_by_side import SideBySide
from bridge.agents.steps import Returned, Step, returned
from bridge.agents.turn import Turn
from bridge.values.errors import Retry
from bridge.values.frozen import replace
from bridge.values.messages import File

STEPPING_KEY = "__bridge_stepping"
_CHANGES = TypeAdapter(list[Change])
_TASK = "langgraph_checkpoint_ns"
_LAST_TASK = re.compile(r"(\|\d+)?\|[^|]*$")


def with_stepped_tools(graph: Graph) -> Graph:
    """A copy whose tool nodes, and those of its subgraphs, make each call as a step."""
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if isinstance(node.bound, ToolNode):
            nodes[name] = node.copy({"bound": _stepped(node.bound)})
        elif isinstance(node.bound, Pregel):
            nodes[name] = node.copy({"bound": with_stepped_tools(node.bound)})
    return graph.copy({"nodes": nodes})


def _stepped(node: ToolNode) -> ToolNode:
    # A tool node takes a wrapper only as it is built, and this one has been.
    async def run_one(call: ToolCall, input_type: Any, runtime: Any) -> Any:
        stepping: Stepping = runtime.config["configurable"][STEPPING_KEY]
        return await stepping.call(call, lambda: node._arun_one(call, input_type, runtime))

    stepped: Any = copy(node)
    stepped._arun_one, stepped.afunc = run_one, stepped._afunc
    return stepped  # type: ignore[no-any-return]


class Stepping(BaseCallbackHandler):
    raise_error = run_inline = ignore_llm = ignore_chat_model = True

    def __init__(self, turn: Turn, journal: Journal) -> None:
        self._turn, self._journal, self._calls = turn, journal, SideBySide()
        self._places: dict[str, str] = dict(journal.of("place"))
        self._taken = set(self._places.values())
        self._tasks: dict[str, str] = {}
        self._keys = {(message, call): key for message, call, key in journal.of("call")}
        self._latest = {call: key for (_, call), key in self._keys.items()}
        self._retries: dict[str | None, Retry] = {}
        self._state, self._scheduled = turn.state.encoded(), 0
        self.written_at: dict[str | None, int] = {}
        """For each of a model's messages, the journal's length before it."""

    def redo_effects(self) -> None:
        """Do to the turn what the finished tasks did."""
        turn = self._turn
        for state, files, handed_off in self._journal.of("effects"):
            for name, value in state.items():
                turn.state[name] = value and from_json(value)
                if value is None:
                    del turn.state[name]
            for data, name, media_type in files:
                turn.attach(File(data=data, name=name, media_type=media_type))
            turn.handed_off |= handed_off
        for (emoji,) in self._journal.of("reaction"):
            turn.reaction = emoji
        for (elements,) in self._journal.of("displayed"):
            turn.display(from_json(elements))
        for (changes,) in self._journal.of("scheduled"):
            turn.agenda.redo(_CHANGES.validate_json(changes))
        self._state, self._scheduled = turn.state.encoded(), len(turn.agenda.changes)

    def node(self) -> str:
        """Names the running task, in the same way on every run. LangGraph's own id does not."""
        config = var_child_runnable_config.get() or {}
        return self._places.get(config.get("metadata", {}).get(_TASK, ""), "")

    def on_chain_start(self, *_: Any, metadata: Mapping[str, Any] | None = None, **__: Any) -> None:
        if not (metadata and (task := metadata.get(_TASK))):
            return
        self._tasks[task.rpartition(":")[2]] = task
        if task not in self._places:
            outer = self._places.get(_LAST_TASK.sub("", task))
            path = [each for each in metadata["langgraph_path"] if isinstance(each, int)]
            place = self._turn.steps.digest(outer, metadata["langgraph_node"], path)
            while place in self._taken:
                place = self._turn.steps.digest(place)
            self._places[task] = place
            self._taken.add(place)
            self._journal.add("place", task, place)

    def on_tool_error(
        self, error: BaseException, *, tool_call_id: str | None = None, **_: Any
    ) -> None:
        if isinstance(error, Retry):
            self._retries[tool_call_id] = error

    def finished(self, space: str, task_id: str, writes: Writes) -> list[Step]:
        """Note what a task did to the turn, and give the steps that its writes tell of."""
        turn, task = self._turn, self._tasks.get(task_id, "")
        written = [m for name, v in writes if name == "messages" for m in messages.added_by(v)]
        for message in written:
            self.written_at.setdefault(message.id, len(self._journal))
        before, self._state = self._state, turn.state.encoded()
        state = {k: self._state.get(k) for k in before | self._state}
        state = {name: value for name, value in state.items() if value != before.get(name)}
        attached = turn.attached_at(self._places.get(task, "?"))
        if state or attached or turn.handed_off:
            files = [(file.data, file.name, file.media_type) for file in attached]
            self._journal.add("effects", state, files, turn.handed_off)
        for elements in turn.displayed_at(self._places.get(task, "?")):
            self._journal.add("displayed", to_json(elements))
        if changes := turn.agenda.changes[self._scheduled :]:
            self._scheduled += len(changes)
            self._journal.add("scheduled", _CHANGES.dump_json(changes))
        if turn.reaction and [turn.reaction] not in map(list, [*self._journal.of("reaction")][-1:]):
            self._journal.add("reaction", turn.reaction)
        outermost = turn.steps.digest("within", task.partition("|")[0])
        steps = self.steps_in(written, outermost if space else "")
        # A subgraph's calls stay in the history only if it passes them on, or never finishes.
        inner = {key for c in turn.steps.rounds if c.within == outermost for key in c.keys}
        told = {self._latest.get(m.tool_call_id) for m in written if isinstance(m, ToolMessage)}
        if not space and inner and inner.isdisjoint(told):
            steps.append(Returned(outermost))
        return steps

    def steps_in(self, written: Sequence[Any], within: str = "") -> list[Step]:
        steps, made, ended = self._turn.steps, list[Step](), set()
        for message in written:
            if isinstance(message, AIMessage):
                calls = [call for call in message.tool_calls if call["id"]]
                if new := [call for call in calls if (message.id, call["id"]) not in self._keys]:
                    step = steps.calls(messages.spoken(message, new), beside=made)
                    made.append(replace(step, within=within))
                    for key, call in step.calls:
                        self._keys[message.id, call.id] = key
                        self._journal.add("call", message.id, call.id, key)
                # Some servers number each response's calls afresh.
                self._latest |= {call["id"]: self._keys[message.id, call["id"]] for call in calls}
            elif isinstance(message, ToolMessage):
                key = self._latest.get(message.tool_call_id, "")
                if key and key not in ended and steps.position_of(key) is None:
                    ended.add(key)
                    made.append(_returned(key, message))
        return made

    async def call(self, call: ToolCall, make: Callable[[], Awaitable[Any]]) -> Any:
        if (key := self._latest.get(call["id"])) is None:
            return await make()
        journal, own = self._journal, []

        async def execute() -> Returned:
            own.append(output := await make())
            result = _returned(key, _result_in(output, call))
            # The tool node may have been told to show every error to the model.
            if (retry := self._retries.pop(call["id"], None)) and result.is_error:
                raise retry
            if not _is_plain(output):
                journal.add("output", key, journal.packing.dumps(output))
                await journal.store()
            return result

        result = await self._calls.run(self._turn.step(key, execute))
        if own:
            return own[0]
        if blob := dict(journal.of("output")).get(key):
            return journal.packing.loads(blob)
        return messages.result_message(call["id"], call["name"], result.output, result.is_error)


def _is_plain(output: Any) -> bool:
    """Whether its step holds all of it."""
    return isinstance(output, ToolMessage) and type(output.content) is str and not output.artifact


def _result_in(output: Any, call: ToolCall) -> ToolMessage:
    for each in output if isinstance(output, list) else [output]:
        update = each.update if isinstance(each, Command) else each
        for found in messages.added_by(update.get("messages") if type(update) is dict else update):
            if isinstance(found, ToolMessage) and found.tool_call_id == call["id"]:
                return found
    return ToolMessage("Done.", tool_call_id=call["id"])


def _returned(key: str, message: ToolMessage) -> Returned:
    return returned(key, str(message.text) or message.content, is_error=message.status == "error")
