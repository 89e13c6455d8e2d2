"""One run of a graph for a turn: from the start, or from its last finished node."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, cast
from uuid import uuid4

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Overwrite, StateSnapshot
from pydantic_core import from_json

from bridge.agents import pauses, speech
from bridge.agents.fitting import PROBE, Fitting, ModelError, blank, reached_limit
from bridge.agents.langgraph import LangGraphAgentConfig, checkpoints, interrupts, messages
from bridge.agents.langgraph.checkpoints import Graph, Saver, address
from bridge.agents.langgraph.journal import Journal, last_beginning
from bridge.agents.langgraph.packing import Packing
from bridge.agents.langgraph.responses import Responses, ask, finish_reasons
from bridge.agents.langgraph.saver import TurnSaver
from bridge.agents.langgraph.stepping import STEPPING_KEY, Stepping
from bridge.agents.prompts import Prompt, output_text, parts_of, prompt_for
from bridge.agents.questions import Paused
from bridge.agents.steps import Calls, Step, traffic
from bridge.agents.turn import Turn
from bridge.values.frozen import replace
from bridge.values.history import Message, ToolResultPart


class Habits(speech.Habits):
    alternates = False
    """Whether its server has refused a history whose roles did not alternate."""


@dataclass
class Run:
    graph: Graph
    config: LangGraphAgentConfig
    habits: Habits
    turn: Turn
    context: Any
    paused: tuple[dict[str, Any], list[str]] | None

    async def answer(self) -> str:
        turn = self.turn
        self._own = cast(Saver, self.graph.checkpointer or InMemorySaver())
        self._speech, self._state = speech.Speech(turn.stream, self.habits), turn.state.encoded()
        self._scheduled = len(turn.agenda.changes)
        await self._find_beginning()
        whole = replace(prompt_for(turn, self.config.files), alternate=self.habits.alternates)
        fitting = self._fitting = Fitting(turn, whole)
        while True:
            self._traffic = _traffic(turn.steps.all)
            fitting.prompt = whole = replace(fitting.prompt, steps=self._traffic)
            reply = await fitting.send(self._attempt)
            self.habits.alternates |= fitting.prompt == replace(whole, alternate=True)
            if reply is not None:
                return reply

    async def _find_beginning(self) -> None:
        turn, start = self.turn, None
        if self.graph.checkpointer:
            whole = self.config.history is None
            start = await checkpoints.starting_point(self.graph, self._own, turn, whole=whole)
        begin = last_beginning(turn.steps)
        # Version 0.1.0 ran a graph from its start, and knew an answer to `ask` by its place alone.
        by_place = not self.paused and any(each.key is None for each in turn.answers)
        # The journal has all the state that a checkpointer in memory has lost.
        lost = start is None and isinstance(self._own, InMemorySaver)
        if begin and (begin["start"] == start or lost) and not by_place and self._only_grew(begin):
            self._begin, self._stored = begin, len(turn.steps.progress) - 1
        else:
            self._begin = {"start": start, "steps": len(turn.steps.all), "by_place": by_place}
            self._begin["history"] = _marks(turn.history)
            self._stored = len(turn.steps.progress)

    def _only_grew(self, begin: dict[str, Any]) -> bool:
        """Of the history. What a run has done may quote a message that has left it since."""
        (mark, length, last), now = begin["history"], _marks(self.turn.history)
        return bool(now[0] == mark or (now[1] >= length and now[2] != last))

    async def _attempt(self, prompt: Prompt) -> str | None:
        """None if a request was refused after new steps, which the prompt must first take in."""
        turn, begin = self.turn, self._begin
        earlier = turn.steps.all[: begin["steps"]]
        given = messages.to_graph(
            replace(prompt, steps=prompt.steps[: len(_traffic(earlier))]).messages()
        )
        packing = Packing(self._own.serde, given, _clipped(prompt.steps, self._traffic))
        resumed = len(turn.steps.progress) > self._stored
        journal = self._journal = Journal(turn.steps, packing, None if resumed else begin)
        self._rewind(earlier)
        stepping = self._stepping = Stepping(turn, journal)
        stepping.redo_effects()
        turn.node = None if begin["by_place"] else stepping.node
        saver = TurnSaver(self._own, turn.generation, begin["start"], journal, stepping.finished)
        await saver.load()
        self._saver, self._graph = saver, self.graph.copy({"checkpointer": saver})
        self._responses = Responses(self.config.stream_nodes)
        try:
            return await self._go_on(given)
        except ModelError as error:
            if model := self._responses.failed:
                self._fitting.probe = partial(ask, model, PROBE.message.text)
            if _traffic(turn.steps.all) == self._traffic:
                raise
            if error.may_pass:
                raise error.ending() from None
            return None
        except (Paused, BaseExceptionGroup):
            if turn.question:
                await self._lead_in()
            raise

    def _rewind(self, earlier: Sequence[Step]) -> None:
        """To the turn as it was when the graph began."""
        turn = self.turn
        turn.rewind({name: from_json(value) for name, value in self._state.items()})
        del turn.agenda.changes[self._scheduled :]
        for step in earlier:
            for key in step.keys if isinstance(step, Calls) and step.by_model else ():
                turn.stored_result(key)

    async def _go_on(self, given: Any) -> str:
        journal, paused = self._journal, self.paused
        if paused and "checkpoint" in paused[0] and not len(journal):
            await self._adopt(paused[0])
        if not any(journal.of("checkpoint")):
            has_reducer = not isinstance(self.graph.channels["messages"], LastValue)
            return await self._advance({"messages": Overwrite(given) if has_reducer else given})
        if not (stops := [place for (place,) in journal.of("pause")]):
            return await self._advance(None)
        if not paused or paused[0].get("pause") != stops[-1]:
            # The run that stopped here was lost before its question was put.
            self._ask(await self._graph.aget_state(address(self.turn.generation)), stops[-1])
        run, answers = paused
        if not run["plan"] and answers != [pauses.YES]:
            return self.turn.wording("sender").stopped
        resume = interrupts.resume_values(run["plan"], answers)
        return await self._advance(Command(resume=resume) if resume else None)

    async def _adopt(self, run: dict[str, Any]) -> None:
        if saved := await checkpoints.paused_by_0_1(self._own, self.turn, run):
            await self._saver.adopt(saved)
            state = await self._graph.aget_state(address(self.turn.generation))
            self._journal.add("pause", None)
            await self._journal.store(*self._stepping.steps_in(messages.added_in(state.values)))

    async def _advance(self, given: Any) -> str:
        turn, responses = self.turn, self._responses
        place = address(turn.generation)
        config: RunnableConfig = {
            "configurable": {**place["configurable"], "turn": turn, STEPPING_KEY: self._stepping},
            "metadata": {checkpoints.TURN_KEY: turn.history_id},
            "callbacks": [responses, self._stepping],
        }
        mode: Any = "messages" if self.config.stream_nodes else "custom"
        stream = self._graph.astream(
            given, config, context=self.context, stream_mode=mode, durability="sync"
        )
        with responses.model_errors():
            async with aclosing(cast(AsyncGenerator[Any], stream)):
                await self._relay(stream)
        state = await self._graph.aget_state(place)
        if state.next or state.interrupts:
            self._saver.note_interrupts()
            self._journal.add("pause", stop := uuid4().hex)
            self._ask(state, stop)
        return await self._reply(messages.added_in(state.values))

    async def _relay(self, stream: AsyncIterator[Any]) -> None:
        speaking, nodes = None, self.config.stream_nodes
        async for event in stream:
            match event:
                case (AIMessage() as piece, {"langgraph_node": node}) if node in nodes:
                    if text := piece.content if type(piece.content) is str else piece.text:
                        if piece.id != speaking:
                            self._speech.end()
                            self._speech.begin()
                        self._speech.add(str(text))
                        speaking = piece.id
        self._speech.end()

    async def _reply(self, added: Sequence[Any]) -> str:
        last = added[-1] if added else None
        if isinstance(last, AIMessage) and last.response_metadata and messages.is_blank(last):
            # The node that wrote it runs again.
            self._journal.cut(self._stepping.written_at.get(last.id, len(self._journal)))
            await self._journal.store()
            raise blank()
        if isinstance(last, AIMessage):
            self.turn.cut_short = any(map(reached_limit, finish_reasons(last)))
        if self.graph.checkpointer:
            await self._saver.hand_over()
        for file in messages.files_in(added):
            self.turn.attach(file)
        self.turn.display(messages.elements_in(added))
        return messages.reply_in(added)

    def _ask(self, state: StateSnapshot, stop: str) -> NoReturn:
        questions, plan = interrupts.questions_of(
            self.turn, state, self.config.approver, self.config.sender_nodes
        )
        pauses.pause_run(self.turn, {"pause": stop, "plan": plan}, questions)

    async def _lead_in(self) -> None:
        turn, journal = self.turn, self._journal
        # Words went out with a question if that has been answered.
        sent = [rounds for asked, rounds in journal.of("words") if asked < len(turn.answers)]
        turn.lead_in = pauses.unsent_words(turn, max(sent, default=0))
        journal.add("words", len(turn.answers), len(turn.steps.rounds))
        await journal.store()


def _marks(history: Sequence[Message]) -> tuple[str, int, str]:
    return checkpoints.history_mark(history), len(history), history[-1].id if history else ""


def _traffic(steps: Sequence[Step]) -> list[Message]:
    return traffic([step for step in steps if not isinstance(step, Calls) or step.by_model])


def _clipped(steps: Sequence[Message], whole: Sequence[Message]) -> dict[str, str]:
    return {
        part.call_id: output_text(part)
        for message, original in zip(steps, whole, strict=True)
        for part in (parts_of(message) if message != original else ())
        if isinstance(part, ToolResultPart)
    }
