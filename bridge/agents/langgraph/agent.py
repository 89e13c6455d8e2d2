"""Runs a LangGraph graph for a turn."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any, cast
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command, Overwrite, StateSnapshot

from bridge.agents import pauses
from bridge.agents.fitting import Fault, Fitting, ModelError, check_finish, cut_short
from bridge.agents.functions import AsyncFunction
from bridge.agents.langgraph import LangGraphAgentConfig, checkpoints, interrupts, messages
from bridge.agents.langgraph.checkpoints import Graph, Saver, address
from bridge.agents.lifetimes import Kept, entered, made_for
from bridge.agents.prompts import SUMMARY_INSTRUCTIONS, Prompt, prompt_for, transcript
from bridge.agents.turn import Turn
from bridge.values.errors import AgentError, ConfigError
from bridge.values.history import Message

STOPPED = "Stopped."
_UNWIND_S = 5
# Each provider has its own word for it: finish_reason, stop_reason, done_reason, status.
_FINISH_WORDS = ("finish", "stop", "done", "status")


class LangGraphAgent:
    def __init__(
        self, target: Any, config: LangGraphAgentConfig, context: AsyncFunction | None, model: Any
    ) -> None:
        if not callable(target):
            target = _checked(target)
        if model is not None and not hasattr(model, "ainvoke"):
            raise ConfigError(f"model is a {type(model).__name__}, not a LangChain chat model")
        self._config, self._context, self._model = config, context, model
        self._graph = Kept(partial(_opened, target))
        self._running: dict[asyncio.Task[Any], str] = {}

    async def run(self, turn: Turn) -> str | None:
        paused = pauses.resumed_run(turn)
        graph = await self._graph.get()
        if graph.checkpointer is None:
            graph = graph.copy({"checkpointer": InMemorySaver()})
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._running[task] = turn.generation
        try:
            async with made_for(turn, self._context, None) as context:
                return await _Run(graph, self._config, turn, context).answer(paused)
        finally:
            del self._running[task]

    async def forget(self, generation: str) -> None:
        saver = (await self._graph.get()).checkpointer
        # A cancelled run writes one last checkpoint as it unwinds.
        if unwinding := [
            t for t, own in self._running.items() if own == generation and t.cancelling()
        ]:
            await asyncio.wait(unwinding, timeout=_UNWIND_S)
        if isinstance(saver, BaseCheckpointSaver) and not await checkpoints.erase(
            saver, generation
        ):
            raise AgentError("an open reader keeps erased text in the checkpointer's log")

    async def remembers(self, generation: str) -> bool:
        saver = (await self._graph.get()).checkpointer
        return isinstance(saver, BaseCheckpointSaver) and await checkpoints.any_of(
            saver, generation
        )

    async def summarise(self, messages: Sequence[Message]) -> str:
        asked = [("system", SUMMARY_INSTRUCTIONS), ("user", transcript(messages))]
        return str((await self._model.ainvoke(asked, {"callbacks": [_Guard()]})).text)

    async def close(self) -> None:
        await self._graph.close()


@asynccontextmanager
async def _opened(target: Any) -> AsyncIterator[Graph]:
    # Called on the loop, since an async saver binds to the one that is running.
    async with entered(target() if callable(target) else target) as made:
        graph = _checked(made)
        await checkpoints.zero_freed_space(graph.checkpointer)
        yield graph


def _checked(graph: object) -> Graph:
    if isinstance(graph, StateGraph):
        graph = graph.compile()
    if not isinstance(graph, Pregel):
        raise ConfigError(f"the target gives a {type(graph).__name__}, not a LangGraph graph")
    if "messages" not in graph.channels:
        raise ConfigError('the state of the graph needs a "messages" key')
    saver = graph.checkpointer
    if not isinstance(saver, BaseCheckpointSaver):
        return graph.copy({"checkpointer": None})
    if type(saver).adelete_thread is BaseCheckpointSaver.adelete_thread:
        raise ConfigError(
            f"{type(saver).__name__} has no adelete_thread, so it could never forget; "
            "use an async checkpointer, such as AsyncSqliteSaver"
        )
    return graph


@dataclass
class _Run:
    graph: Graph
    config: LangGraphAgentConfig
    turn: Turn
    context: Any

    @property
    def saver(self) -> Saver:
        return cast(Saver, self.graph.checkpointer)

    async def answer(self, paused: tuple[dict[str, Any], list[str]] | None) -> str:
        if paused and await self._restore(paused[0]):
            run, answers = paused
            if not run["plan"] and answers != [pauses.YES]:
                return STOPPED
            resume = interrupts.resume_values(run["plan"], answers)
            state = await self._advance(
                Command(resume=resume) if resume else None, run["checkpoint"]
            )
        else:
            state = await Fitting(self.turn, prompt_for(self.turn, self.config.files)).send(
                self._start
            )
        if state.next or state.interrupts:
            await self._pause(state)
        added = messages.added_in(state.values)
        if steps := messages.to_steps(self.turn.steps, added):
            await self.turn.steps.store(*steps)
        for file in messages.files_in(added):
            self.turn.attach(file)
        return messages.reply_in(added)

    async def _start(self, prompt: Prompt) -> StateSnapshot:
        whole = self.config.history is None
        start = await checkpoints.starting_point(self.graph, self.saver, self.turn, whole=whole)
        given = messages.to_graph(prompt.messages())
        has_reducer = not isinstance(self.graph.channels["messages"], LastValue)
        return await self._advance({"messages": Overwrite(given) if has_reducer else given}, start)

    async def _advance(self, given: Any, checkpoint_id: str | None) -> StateSnapshot:
        turn, guard = self.turn, _Guard(started=not isinstance(given, dict))
        place, run_id = address(turn.generation, checkpoint_id), uuid4().hex
        config: RunnableConfig = {
            "configurable": {**place["configurable"], "turn": turn},
            "metadata": {checkpoints.TURN_KEY: turn.history_id, checkpoints.RUN_KEY: run_id},
            "callbacks": [guard],
        }
        stream = self.graph.astream(
            given,
            config,
            context=self.context,
            stream_mode="messages" if self.config.stream_nodes else "custom",
            # A turn commits whole or not at all, so a step in its middle is no place to resume.
            durability="exit",
        )
        try:
            async with aclosing(cast(AsyncGenerator[Any], stream)):
                await self._relay(stream)
        except Exception as error:
            if error is not guard.model_error:
                raise
            if isinstance(status := getattr(error, "status_code", None), int):
                failure = ModelError.of_status(status, str(error))
            else:
                reason = f"the model provider failed: {type(error).__name__}"
                failure = ModelError(reason, Fault.FAILED, str(error))
            if guard.started:
                raise failure.ending() from None
            raise failure from None
        return await checkpoints.left_by(self.graph, turn.generation, run_id, checkpoint_id)

    async def _relay(self, stream: AsyncIterator[Any]) -> None:
        speaking = None
        async for event in stream:
            match event:
                case (AIMessage() as piece, {"langgraph_node": node}) if piece.text:
                    if node in self.config.stream_nodes:
                        gap = "\n\n" if speaking not in (None, piece.id) else ""
                        self.turn.stream(gap + piece.text)
                        speaking = piece.id

    async def _pause(self, state: StateSnapshot) -> None:
        questions, plan = interrupts.questions_of(state, self.config.approver, self.config.asked)
        run = {
            "checkpoint": checkpoints.id_of(state),
            "plan": plan,
            "answers": await checkpoints.count_answers(self.saver, self.turn),
            "history": self._history_mark(),
        }
        if isinstance(self.saver, InMemorySaver):
            run["saved"] = await checkpoints.export_run(self.saver, self.turn)
        pauses.pause_run(self.turn, run, questions)

    async def _restore(self, run: dict[str, Any]) -> bool:
        """Whether the paused run can go on. If not, the turn starts over and asks again."""
        if run["history"] != self._history_mark():
            return False
        place = address(self.turn.generation, run["checkpoint"])
        if "saved" in run and not await self.saver.aget_tuple(place):
            await checkpoints.import_run(self.saver, run["saved"])
        await checkpoints.rewind_answers(self.saver, self.turn, run["answers"])
        return await self.saver.aget_tuple(place) is not None

    def _history_mark(self) -> str:
        return sha256(" ".join(message.id for message in self.turn.history).encode()).hexdigest()


class _Guard(BaseCallbackHandler):
    """Tells a model's errors from the graph's own, and stops a response that was cut short before
    any tool that it calls can run."""

    raise_error = run_inline = True

    def __init__(self, *, started: bool = False) -> None:
        self.started = started
        self.model_error: BaseException | None = None
        self._streamed: set[UUID] = set()

    def on_tool_start(self, *_: Any, **__: Any) -> None:
        self.started = True

    def on_llm_new_token(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self.started = True
        self._streamed.add(run_id)

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        self.model_error = error

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        notes = message.response_metadata if message else {}
        reasons = [notes[key] for key in notes if key.startswith(_FINISH_WORDS)]
        if run_id in self._streamed and "model_provider" in notes and not any(reasons):
            raise cut_short()
        for reason in reasons:
            check_finish(reason)
        self.started = True
