"""Runs a Pydantic AI agent for a turn."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import pydantic_ai as ai
from pydantic_ai import direct
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.models import Model

from bridge.agents import pauses
from bridge.agents.fitting import PROBE, Fitting, ModelError, blank, reached_limit, summarise_with
from bridge.agents.functions import AsyncFunction
from bridge.agents.lifetimes import Kept, made_for
from bridge.agents.pools import current_pool
from bridge.agents.prompts import SUMMARY_INSTRUCTIONS, Prompt, prompt_for
from bridge.agents.pydantic_ai import RunConfig, deferring
from bridge.agents.pydantic_ai.messages import files_in, to_model, to_prompt
from bridge.agents.pydantic_ai.responses import (
    check_response,
    close_mcp_with,
    model_errors,
    text_in,
)
from bridge.agents.pydantic_ai.stepping import Stepping
from bridge.agents.questions import Paused
from bridge.agents.speech import Habits, Speech, without_reasoning
from bridge.agents.steps import Calls, traffic
from bridge.agents.turn import Turn
from bridge.values.errors import ConfigError
from bridge.values.frozen import replace
from bridge.values.history import Message
from bridge.values.messages import Reply

_AS_WRITTEN = (str, None, ai.BinaryImage, ai.DeferredToolRequests)


def checked(target: object) -> AbstractAgent[Any, Any]:
    if not isinstance(target, AbstractAgent):
        raise ConfigError(f"the target is a {type(target).__name__}, not a pydantic_ai.Agent")
    return target


class PydanticAiAgent:
    def __init__(
        self, agent: AbstractAgent[Any, Any], config: RunConfig, deps: AsyncFunction | None
    ) -> None:
        self._agent, self._config, self._deps = agent, config, deps
        self._connections, self._habits = Kept(self._connected), Habits()
        given = agent.output_type
        outputs = list(given) if isinstance(given, Sequence) else [given]
        outputs = [one for each in outputs for one in _alternatives(each)]
        validated = bool(getattr(agent, "_output_validators", None))
        # Text that the agent may yet reject or rewrite is not shown.
        final = not validated and all(each in _AS_WRITTEN for each in outputs)
        self._streams, self._may_be_silent = config.stream and final, None in outputs

    async def run(self, turn: Turn) -> str | None:
        await deferring.adopt_paused_run(turn)
        await self._connections.get()
        speech = Speech(turn.stream, self._habits)
        probe = self._probe if self._agent.model else None
        fitting = Fitting(turn, prompt_for(turn, self._config.files), probe)
        async with made_for(turn, self._deps, turn) as deps:
            try:
                # Left to itself it uses AnyIO's pool, which all agents and the doors share.
                with ai.Agent.using_thread_executor(current_pool()):
                    while True:
                        fitting.prompt = replace(fitting.prompt, steps=_finished_rounds(turn))
                        if result := await fitting.send(partial(self._run, turn, deps, speech)):
                            return _reply(turn, result)
            except (Paused, BaseExceptionGroup):
                turn.lead_in = pauses.unsent_words(turn)
                raise

    async def summarise(self, messages: Sequence[Message]) -> str:
        await self._connections.get()

        async def ask(transcript: str) -> str:
            request = ai.ModelRequest.user_text_prompt(
                transcript, instructions=SUMMARY_INSTRUCTIONS
            )
            if not (text := without_reasoning((await self._request([request])).text or "")).strip():
                raise blank()
            return text

        return await summarise_with(ask, messages)

    async def close(self) -> None:
        await self._connections.close()

    async def _probe(self) -> None:
        await self._request(to_model(PROBE.messages()))

    async def _request(self, messages: Sequence[ai.ModelMessage]) -> ai.ModelResponse:
        if self._agent.model is None:
            raise ConfigError("the agent has no model of its own to ask")
        with model_errors():
            response = await direct.model_request(self._agent.model, messages)
        check_response(messages, response, streamed=False)
        return response

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        """MCP sessions are left to each run, which starts a server again if it has died."""
        async with AsyncExitStack() as stack:
            if isinstance(self._agent.model, Model):
                await stack.enter_async_context(self._agent.model)
            for toolset in self._agent.toolsets:
                close_mcp_with(stack, toolset)
            yield

    async def _run(
        self, turn: Turn, deps: Any, speech: Speech, prompt: Prompt
    ) -> ai.AgentRunResult[Any] | None:
        """None if a request was refused after new steps, which the prompt must first take in."""
        stepping = Stepping(turn, self._config.approver, self._streams, self._may_be_silent)
        messages, stored = prompt.messages(), len(turn.steps.all)
        if (rounds := turn.steps.rounds) and _is_open(turn, rounds[-1]):
            # Pydantic AI makes the calls that a history ends in.
            messages.append(Message("", "assistant", rounds[-1].parts, rounds[-1].metadata))
            stepping.take_up(rounds[-1])

        async def relay(_: object, events: AsyncIterable[ai.AgentStreamEvent]) -> None:
            speech.begin()
            async for event in events:
                if text := text_in(event):
                    speech.add(text)
            speech.end()

        try:
            with model_errors():
                result = await self._agent.run(
                    None if rounds else to_prompt(messages.pop()),
                    message_history=to_model(messages),
                    deps=deps,
                    conversation_id=turn.generation,
                    infer_name=False,
                    event_stream_handler=relay if self._streams else None,
                    # Pydantic AI leaves `system_prompt` out of a run that has a history.
                    capabilities=[ReinjectSystemPrompt(), stepping],
                )
        except ModelError as error:
            if len(turn.steps.all) == stored:
                raise
            if error.may_pass:
                raise error.ending() from None
            return None
        await stepping.store_results(result.all_messages()[-1])
        return result


def _alternatives(output: Any) -> Sequence[Any]:
    if get_origin(output) not in (Union, UnionType):
        return [output]
    return [None if each is NoneType else each for each in get_args(output)]


def _is_open(turn: Turn, calls: Calls) -> bool:
    return any(turn.steps.position_of(key) is None for key in calls.keys)


def _finished_rounds(turn: Turn) -> list[Message]:
    """Their messages. What their calls did to the turn is done again."""
    finished = [calls for calls in turn.steps.rounds if not _is_open(turn, calls)]
    results = [turn.stored_result(key) for calls in finished for key in calls.keys]
    return traffic([*finished, *filter(None, results)])


def _reply(turn: Turn, result: ai.AgentRunResult[Any]) -> str:
    output, files = result.output, files_in(result.response)
    turn.cut_short = isinstance(output, str) and reached_limit(result.response.finish_reason)
    if isinstance(output, ai.BinaryContent):
        files = files or files_in(ai.ModelResponse([ai.FilePart(output)]))
        output = result.response.text
    for file in files:
        turn.attach(file)
    if isinstance(output, Reply):
        output = turn.take(output)
    if output is None or isinstance(output, str):
        return without_reasoning(output or "").lstrip("\n")
    return pauses.shown(output)
