"""The `model` kind's loop: ask the model, store what it calls, make the calls, ask again."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from bridge.agents import pauses
from bridge.agents.fitting import PROBE, Fitting, blank, reached_limit, summarise_with
from bridge.agents.model import ModelAgentConfig
from bridge.agents.model.abilities import Abilities
from bridge.agents.model.protocol import Model, Request, Response, Toolkit
from bridge.agents.prompts import SUMMARY_INSTRUCTIONS, Prompt, prompt_for, quoted
from bridge.agents.questions import Paused
from bridge.agents.speech import Habits, Speech
from bridge.agents.steps import Calls, Returned, traffic
from bridge.agents.turn import Turn
from bridge.values.errors import AgentError
from bridge.values.frozen import replace
from bridge.values.history import MediaPart, Message, TextPart

if TYPE_CHECKING:
    from bridge.agents.model.tools import Tools

# In plain words: a small model would copy a note in brackets as its own answer.
_NOTED = Message("", "assistant", "Understood.")
# Short of the turn's deadline, so that a model which hangs is an outage and not a failure.
_SILENCE_OF_A_TURN = 0.8
# Only on a turn's first try: some servers are silent for as long as a tool call takes to write.
_STALL_S = 45
_MOST_NAME_CHARS = 100


class ModelAgent:
    def __init__(self, config: ModelAgentConfig, model: Model, tools: "Tools | None") -> None:
        self.config, self.model, self.habits, self._tools = config, model, Habits(), tools

    async def run(self, turn: Turn) -> str:
        toolkit: Toolkit | None
        async with self._tools.for_turn(turn) if self._tools else nullcontext() as toolkit:
            if self.config.abilities:
                toolkit = Abilities(self.config.abilities, turn, toolkit)
            try:
                return await _Run(self, turn, toolkit).answer()
            except Paused:
                turn.lead_in = pauses.unsent_words(turn)
                raise

    async def summarise(self, messages: Sequence[Message]) -> str:
        async def ask(transcript: str) -> str:
            request = Request(SUMMARY_INSTRUCTIONS, [Message("", "user", transcript)])
            if not (text := (await self.model.respond(request, Speech())).text).strip():
                raise blank()
            return text

        return await summarise_with(ask, messages)

    async def close(self) -> None:
        await self.model.close()
        if self._tools:
            await self._tools.close()


class _Run:
    def __init__(self, agent: ModelAgent, turn: Turn, toolkit: Toolkit | None) -> None:
        self._config, self._model, self._turn, self._toolkit = (
            agent.config,
            agent.model,
            turn,
            toolkit,
        )
        self._speech = Speech(turn.stream if agent.config.stream else None, agent.habits)
        self._deadline = time.monotonic() + turn.timeout_s
        self._briefing = _briefing(turn) if agent.config.briefing else ()

    async def answer(self) -> str:
        steps = self._turn.steps
        # No attribute: that would be a cycle, and keep the history until the collector came by.
        fitting = Fitting(self._turn, prompt_for(self._turn, self._config.files), self._probe)
        if self._toolkit:
            await self._toolkit.prepare(fitting.prompt.messages())
        rounds = steps.rounds
        for _ in range(self._config.max_requests):
            for calls in rounds:
                added = await self._make(calls)
                fitting.prompt = replace(fitting.prompt, steps=[*fitting.prompt.steps, *added])
            if self._toolkit and rounds:
                await self._toolkit.prepare(fitting.prompt.messages())
            response = await fitting.send(self._ask)
            if not response.calls_tools:
                for file in response.files:
                    self._turn.attach(file)
                self._turn.cut_short = reached_limit(response.finish_reason)
                return response.text
            rounds = [steps.calls(response.parts, response.metadata)]
            await steps.store(*rounds)
        raise AgentError("the turn reached its limit of model requests")

    async def _ask(self, prompt: Prompt) -> Response:
        request = self._request(prompt.messages(*self._briefing))
        request.may_force_tools = not prompt.steps
        self._speech.begin()
        response = await self._model.respond(request, self._speech)
        if not (response.text.strip() or response.calls_tools or response.files or self._has_shown):
            raise blank()
        return response

    @property
    def _has_shown(self) -> bool:
        """Whether the participant gets something even if the model has no words."""
        return bool(self._turn.displayed or self._turn.reaction)

    async def _probe(self) -> None:
        await self._model.respond(self._request(PROBE.messages()), Speech())

    def _request(self, messages: list[Message]) -> Request:
        instructions, toolkit = self._config.instructions, self._toolkit
        if toolkit and toolkit.instructions:
            instructions = "\n\n".join(filter(None, (instructions, *toolkit.instructions)))
        silence_s = (self._deadline - time.monotonic()) * _SILENCE_OF_A_TURN
        stall_s = silence_s if self._turn.waited_s else _STALL_S
        return Request(
            instructions, messages, toolkit.definitions if toolkit else (), silence_s, stall_s
        )

    async def _make(self, calls: Calls) -> list[Message]:
        """Make a response's calls, or take their stored results. Returns both, for the prompt."""
        turn, toolkit = self._turn, self._toolkit
        # An ability acts only as its turn commits, which one that was corrected may never have.
        abilities = toolkit.tools if isinstance(toolkit, Abilities) else ()
        each = [
            partial(
                turn.step,
                key,
                partial(toolkit.call if toolkit else _no_tool, key, call),
                inherit=call.name not in abilities,
            )
            for key, call in calls.calls
        ]
        if len(each) == 1 or not toolkit or toolkit.one_at_a_time:
            results = [await make() for make in each]
        else:
            # One call's failure or question must not cut short another that is moving money.
            ended = await asyncio.gather(*(make() for make in each), return_exceptions=True)
            results = [each for each in ended if isinstance(each, Returned)]
            if raised := [each for each in ended if isinstance(each, BaseException)]:
                raise raised[0]
        added = traffic([calls, *results])
        if files := [file for result in results for file in result.shown]:
            media = [MediaPart(media_type=f.media_type, name=f.name, data=f.data) for f in files]
            added.append(Message("", "user", [TextPart("[The files of those results]"), *media]))
        return added


async def _no_tool(key: str, _: object) -> Returned:
    return Returned(key, "There are no tools. Answer in words.", True)


def _briefing(turn: Turn) -> tuple[Message, Message]:
    """An exchange of its own, just ahead of the message. All that comes before it stays the same
    from turn to turn, for the provider's cache, and many servers take no later system message."""
    now = datetime.now(turn.timezone)
    place = "a group chat" if turn.group else "a direct conversation"
    name = turn.sender.name
    way = "an event, for" if turn.kind == "event" else "from"
    speaker = f" The next message is {way} {quoted(name[:_MOST_NAME_CHARS])}." if name else ""
    text = (
        f"[Context, which the user does not see: it is {now:%A, %Y-%m-%d %H:%M} in the time zone "
        f"{turn.timezone}. This is {place} on the {turn.channel} channel.{speaker}]"
    )
    return Message("", "user", text), _NOTED
