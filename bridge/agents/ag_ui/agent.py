"""Runs an AG-UI agent for a turn. A later run sends back the calls and results so far."""

import secrets
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from typing import Any

from bridge.agents import pauses
from bridge.agents.ag_ui.events import Event, Reader, cut, failure
from bridge.agents.ag_ui.interrupts import Resume, resume_of
from bridge.agents.ag_ui.messages import own_messages, to_wire
from bridge.agents.fitting import PROBE, Fault, Fitting, ModelError, blank
from bridge.agents.prompts import Prompt, prompt_for
from bridge.agents.remote import (
    PATIENCE,
    Endpoint,
    Objects,
    RemoteConfig,
    apply_extras,
    note,
    noted,
    read_as,
)
from bridge.agents.speech import Habits, Speech
from bridge.agents.steps import Calls, Returned
from bridge.agents.turn import Turn
from bridge.channels.network import Network
from bridge.values.frozen import replace

_ACCEPT = {"accept": "text/event-stream"}
# A tool that always breaks its run would otherwise be called for as long as the turn is tried.
_MOST_BROKEN_RUNS = 5


class AgUiAgent:
    def __init__(self, config: RemoteConfig, network: Network) -> None:
        self.config, self.endpoint, self.habits = config, Endpoint(config, network), Habits()

    async def run(self, turn: Turn) -> str:
        return await _Run(self, turn).answer()

    async def may_hold(self) -> str:
        return "the messages and files that it was sent"


class _WentOn(Exception):
    """A request has taken steps and given no reply, so the next must carry them."""


class _Run:
    def __init__(self, agent: AgUiAgent, turn: Turn) -> None:
        self._config, self._endpoint, self._turn = agent.config, agent.endpoint, turn
        self._speech = Speech(turn.stream, agent.habits)
        self._prompt = prompt_for(turn, agent.config.files)
        self._thread, self._resume = turn.generation, Resume()

    async def answer(self) -> str:
        turn = self._turn
        while True:
            self._resume = resume_of(turn, self._config.approver)
            self._thread = self._resume.thread or self._thread
            steps = own_messages(turn.steps.all, self._resume.waiting.values())
            self._prompt = replace(self._prompt, steps=steps)
            try:
                return await Fitting(turn, self._prompt, self._probe).send(self._ask)
            except _WentOn:
                continue

    async def _ask(self, prompt: Prompt) -> str:
        turn = self._turn
        if prompt is not self._prompt and not self._resume.entries:
            # The agent's own copy of the thread would still hold what is now left out, or an
            # interrupt that nobody answered.
            self._thread = self._spare_thread()
        state = deepcopy([dict(turn.state), *noted(turn, "state")][-1])
        reader, before = Reader(turn, self._speech, self._resume, state), len(turn.steps.all)
        body = self._input(self._thread, prompt, state)
        if self._resume.entries:
            body["resume"] = self._resume.entries
        try:
            async with self._request(body) as events:
                del body
                finished = await reader.read(events)
            if not finished.outcome.interrupts:
                return self._reply(reader, finished)
        except ModelError as error:
            new = any(isinstance(step, Calls | Returned) for step in turn.steps.all[before:])
            # Each further try would approve the call again, and it may have been made.
            if not (new or (reader.began and self._resume.waiting)):
                raise
            await note(turn, state=reader.state, broke=error.fault is not Fault.LIMITED)
            final = error.fault is Fault.DENIED or sum(noted(turn, "broke")) >= _MOST_BROKEN_RUNS
            if final or error.may_pass or not new:
                raise error.ending(final=final) from None
        else:
            await self._note_pause(reader, finished)
        self._prompt = prompt
        raise _WentOn

    def _reply(self, reader: Reader, finished: Event) -> str:
        turn, text, result = self._turn, reader.text, finished.result
        if not text and result is not None:
            text = result if isinstance(result, str) else pauses.shown(result)
        if not (text.strip() or noted(turn, "extra")):
            raise blank()
        if isinstance(reader.state, dict):
            for key in turn.state.declared:
                if key in reader.state:
                    turn.state[key] = reader.state[key]
                else:
                    turn.state.pop(key, None)
        apply_extras(turn)
        return text

    async def _note_pause(self, reader: Reader, finished: Event) -> None:
        """A step and not the memo, so that a run which is lost as it pauses is not made again."""
        turn = self._turn
        sent = [0, *(pause["rounds"] for pause in noted(turn, "pause"))][-1]
        pause = {
            # No answer to an earlier pause may pass for an answer to this one.
            "name": secrets.token_hex(8),
            "thread": self._thread,
            "rounds": len(turn.steps.rounds),
            "words": f"{pauses.unsent_words(turn, sent)}\n\n{reader.text}".strip(),
            "interrupts": [
                each.model_dump(mode="json", by_alias=True) for each in finished.outcome.interrupts
            ],
        }
        await note(turn, pause=pause, state=reader.state)

    async def _probe(self) -> None:
        body = self._input(self._spare_thread(), PROBE, dict(self._turn.state))
        async with self._request(body) as events:
            async for given in events:
                if (event := read_as(Event, given, "event")).type == "RUN_ERROR":
                    raise failure(event)
                if event.type == "RUN_FINISHED":
                    return
        raise cut()

    def _spare_thread(self) -> str:
        return f"{self._turn.generation}.{secrets.token_hex(6)}"

    def _input(self, thread: str, prompt: Prompt, state: Any) -> dict[str, Any]:
        return {
            "protocolVersion": "1.0",
            "threadId": thread,
            "runId": secrets.token_hex(16),
            "messages": to_wire(prompt, dict(noted(self._turn, "sealed"))),
            "state": state,
            "tools": [],
            "context": [],
            "forwardedProps": self._config.about(self._turn),
        }

    def _request(self, body: object) -> AbstractAsyncContextManager[Objects]:
        silence_s = self._turn.timeout_s * PATIENCE
        return self._endpoint.request(self._endpoint.url, body, _ACCEPT, silence_s)
