"""Runs a LangGraph graph for a turn."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, cast

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from bridge.agents import pauses
from bridge.agents.fitting import blank, summarise_with
from bridge.agents.functions import AsyncFunction
from bridge.agents.langgraph import LangGraphAgentConfig, checkpoints, responses
from bridge.agents.langgraph.checkpoints import Graph
from bridge.agents.langgraph.run import Habits, Run
from bridge.agents.langgraph.stepping import with_stepped_tools
from bridge.agents.lifetimes import Kept, entered, made_for
from bridge.agents.prompts import SUMMARY_INSTRUCTIONS
from bridge.agents.turn import Turn
from bridge.values.errors import AgentError, ConfigError
from bridge.values.history import Message

_UNWIND_S = 5


class LangGraphAgent:
    def __init__(
        self, target: Any, config: LangGraphAgentConfig, context: AsyncFunction | None, model: Any
    ) -> None:
        if not callable(target):
            target = _checked(target, config)
        if model is not None and not hasattr(model, "ainvoke"):
            raise ConfigError(f"model is a {type(model).__name__}, not a LangChain chat model")
        self._config, self._context, self._model = config, context, model
        self._graph, self._habits = Kept(partial(_opened, target, config)), Habits()
        self._running: dict[asyncio.Task[Any], str] = {}

    async def run(self, turn: Turn) -> str | None:
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._running[task] = turn.generation
        try:
            paused, graph = pauses.resumed_run(turn), await self._graph.get()
            async with made_for(turn, self._context, None) as context:
                return await Run(graph, self._config, self._habits, turn, context, paused).answer()
        finally:
            del self._running[task]
            # An answer with no key is one from version 0.1.0.
            turn.question_key = turn.question_key or "interrupt"

    async def forget(self, generation: str) -> None:
        saver = (await self._graph.get()).checkpointer
        # A cancelled run may be in the middle of writing its checkpoint.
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

    async def may_hold(self) -> str | None:
        graph = await self._graph.get()
        graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))]
        stores = any(getattr(each, "store", None) is not None for each in graphs)
        return "what its graph put in its store" if stores else None

    async def summarise(self, messages: Sequence[Message]) -> str:
        async def ask(transcript: str) -> str:
            asked = [("system", SUMMARY_INSTRUCTIONS), ("user", transcript)]
            if not (text := await responses.ask(self._model, asked)).strip():
                raise blank()
            return text

        return await summarise_with(ask, messages)

    async def close(self) -> None:
        await self._graph.close()


@asynccontextmanager
async def _opened(target: Any, config: LangGraphAgentConfig) -> AsyncIterator[Graph]:
    # Called on the loop, since an async saver binds to the one that is running.
    async with entered(target() if callable(target) else target) as made:
        graph = _checked(made, config)
        await checkpoints.zero_freed_space(graph.checkpointer)
        yield with_stepped_tools(graph)


def _checked(graph: object, config: LangGraphAgentConfig) -> Graph:
    if isinstance(graph, StateGraph):
        graph = graph.compile()
    if not isinstance(graph, Pregel):
        raise ConfigError(f"the target gives a {type(graph).__name__}, not a LangGraph graph")
    if "messages" not in graph.channels:
        raise ConfigError('the state of the graph needs a "messages" key')
    for name in set(config.sender_nodes) - graph.nodes.keys():
        raise ConfigError(f"sender_nodes: the graph has no node named {name}")
    saver = graph.checkpointer
    if not isinstance(saver, BaseCheckpointSaver):
        return graph.copy({"checkpointer": None})
    if type(saver).adelete_thread is BaseCheckpointSaver.adelete_thread:
        raise ConfigError(
            f"{type(saver).__name__} has no adelete_thread, so it could never forget; "
            "use an async checkpointer, such as AsyncSqliteSaver"
        )
    return graph
