"""One run's events, as words, steps and state."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jsonpatch
from jsonpointer import JsonPointerException
from pydantic import ConfigDict

from bridge.agents import pauses
from bridge.agents.ag_ui.interrupts import Interrupt, Resume
from bridge.agents.effects import tool_line
from bridge.agents.fitting import Fault, ModelError
from bridge.agents.remote import OURS, Objects, Shape, note, read_as, take_extra
from bridge.agents.speech import Speech
from bridge.agents.steps import Returned, Spoken, fits_history, returned
from bridge.agents.turn import Turn
from bridge.values.errors import AgentError
from bridge.values.frozen import replace
from bridge.values.history import ReasoningPart, TextPart, ToolCallPart
from bridge.values.json_text import json_value

# As an error's code, or as Pydantic AI's adapter opens its message.
_STATUS = re.compile(r"([45]\d\d)\n|\nstatus_code: ([45]\d\d),")


class _Outcome(Shape):
    # A default that can change is copied for every event.
    model_config = ConfigDict(frozen=True)

    type: str = "success"
    interrupts: tuple[Interrupt, ...] = ()
    pending_tool_call_ids: tuple[str, ...] = ()


class _Tokens(Shape):
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0


class Event(Shape):
    type: str
    message_id: str = ""
    role: str = ""
    subagent_run_id: str = ""
    delta: str | list[dict[str, Any]] = ""
    tool_call_id: str = ""
    tool_call_name: str = ""
    content: Any = ""
    entity_id: str = ""
    encrypted_value: str = ""
    snapshot: Any = None
    messages: tuple[dict[str, Any], ...] = ()
    name: str = ""
    value: Any = None
    message: str = ""
    code: str | int = ""
    result: Any = None
    outcome: _Outcome = _Outcome()
    usage: tuple[_Tokens, ...] = ()


def failure(event: Event) -> ModelError:
    if found := _STATUS.match(f"{event.code}\n{event.message}"):
        status = int(found[1] or found[2])
        return ModelError.of_status(status, event.message[:4000], who="the agent's model")
    return ModelError("the agent's run failed", Fault.FAILED, event.message[:4000])


def cut() -> ModelError:
    return ModelError("the agent's stream ended before its run did", Fault.FAILED)


@dataclass(slots=True)
class _Call:
    name: str
    pieces: list[str] = field(default_factory=list)
    ended: bool = False


class Reader:
    """`state` is the agent's own, as its events leave it."""

    def __init__(self, turn: Turn, speech: Speech, resume: Resume, state: Any) -> None:
        self._turn, self._speech, self._resume, self.state = turn, speech, resume, state
        self._running = dict(resume.waiting)
        self._calls: dict[str, _Call] = {}
        self._texts: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._sealed: dict[str, str] = {}
        self._others: set[str] = set()
        self._message = self._call = self._snapshot_text = ""
        self.began = self._calling = self._old_interrupt = False
        speech.begin()

    async def read(self, events: Objects) -> Event:
        """To the event that finishes the run."""
        try:
            async for given in events:
                event, self.began = read_as(Event, given, "event"), True
                for used in event.usage:
                    self._turn.report_usage(**used.model_dump())
                if event.type == "RUN_ERROR":
                    raise failure(event)
                if event.type == "RUN_FINISHED":
                    return await self._finish(event)
                await self._take(event)
            raise cut()
        finally:
            self._turn.progress("")

    @property
    def text(self) -> str:
        """What was said since the last call."""
        self._end_message()
        return "\n\n".join(self._texts) or self._snapshot_text

    async def _take(self, event: Event) -> None:
        delta = event.delta if isinstance(event.delta, str) else ""
        match event.type:
            case "TEXT_MESSAGE_START" | "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK":
                self._say(event, delta)
            case "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_CHUNK" | "TOOL_CALL_END":
                self._write_call(event, delta)
                await self._store_calls()
            case "TOOL_CALL_RESULT":
                await self._store_result(event.tool_call_id, event.content)
            case "REASONING_MESSAGE_CONTENT" | "REASONING_MESSAGE_CHUNK":
                name = event.message_id or next(reversed(self._reasoning), "")
                self._reasoning.setdefault(name, []).append(delta)
            case "REASONING_MESSAGE_START":
                self._reasoning[event.message_id] = []
            case "REASONING_ENCRYPTED_VALUE":
                self._sealed[name := event.entity_id] = event.encrypted_value
                if name in self._calls or name in self._running:
                    await note(self._turn, sealed=[name, event.encrypted_value])
            case "STATE_SNAPSHOT":
                self.state = event.snapshot
            case "STATE_DELTA" if isinstance(event.delta, list):
                self._patch(event.delta)
            case "MESSAGES_SNAPSHOT":
                await self._take_snapshot(event.messages)
            case "CUSTOM" if event.name == OURS:
                await take_extra(self._turn, event.value)
            case "CUSTOM" if event.name == "on_interrupt":
                self._old_interrupt = True
            case "CUSTOM" if event.name == "pydantic_ai_model_response_rejected":
                self._end_message()
                self._texts = []

    def _say(self, event: Event, delta: str) -> None:
        name = event.message_id or self._message
        if event.subagent_run_id or event.role not in ("", "assistant"):
            self._others.add(name)
        if name != self._message:
            self._end_message()
            self._message = name
        if delta and name not in self._others:
            self._speech.add(delta)

    def _end_message(self) -> None:
        if (text := self._speech.end()).strip():
            self._texts.append(text)
        self._speech.begin()

    def _write_call(self, event: Event, delta: str) -> None:
        self._call = name = event.tool_call_id or self._call
        # A call that is resumed may be announced again.
        if event.tool_call_name and name not in self._running:
            self._calls.setdefault(name, _Call(event.tool_call_name))
        if call := self._calls.get(name):
            call.pieces.append(delta)
            # Chunks have no end of their own.
            whole = event.type == "TOOL_CALL_CHUNK" and delta.rstrip().endswith("}")
            call.ended = event.type == "TOOL_CALL_END" or (
                whole and json_value("".join(call.pieces)) is not None
            )

    async def _store_calls(self, *, also: str = "") -> None:
        whole = {name: c for name, c in self._calls.items() if c.ended or name == also}
        if not whole:
            return
        self._end_message()
        sealed, steps = self._sealed, self._turn.steps
        parts: list[Spoken] = [
            ReasoningPart("".join(pieces), sealed[name])
            for name, pieces in self._reasoning.items()
            if name in sealed
        ]
        parts += [TextPart("\n\n".join(self._texts))] if self._texts else []
        parts += [ToolCallPart(name, c.name, _arguments(c.pieces)) for name, c in whole.items()]
        # No event ends a response, so its calls are those with no result between them.
        calls, self._calling = replace(steps.calls(parts), continues=self._calling), True
        await steps.store(*self._declined(), calls)
        self._running |= {call.id: key for key, call in calls.calls}
        self._calls = {name: call for name, call in self._calls.items() if name not in whole}
        self._texts, self._reasoning, self._snapshot_text = [], {}, ""
        self._turn.progress(tool_line(calls.calls[-1][1].name))

    def _declined(self) -> list[Returned]:
        """Not every agent reports a result for a call that it was told not to make."""
        names = [name for name, key in self._running.items() if key in self._resume.declined]
        return [Returned(self._running.pop(name), pauses.DECLINED, True) for name in names]

    async def _store_result(self, call_id: str, content: Any) -> None:
        await self._store_calls(also=call_id)
        if key := self._running.pop(call_id, None):
            declined, self._calling = key in self._resume.declined, False
            await self._turn.steps.store(returned(key, _output(content), is_error=declined))
        if not self._running:
            self._turn.progress("")

    async def _take_snapshot(self, messages: Sequence[dict[str, Any]]) -> None:
        """Some agents tell a result, or their reply, in no other way."""
        asked = max((n for n, m in enumerate(messages) if m.get("role") == "user"), default=-1)
        for message in messages[asked + 1 :]:
            if isinstance(call_id := message.get("toolCallId"), str) and (
                call_id in self._running or call_id in self._calls
            ):
                await self._store_result(call_id, message.get("content", ""))
        match messages[asked + 1 :]:
            case [*_, {"role": "assistant", "content": str(text)} as last]:
                self._snapshot_text = "" if last.get("toolCalls") else text

    def _patch(self, operations: list[dict[str, Any]]) -> None:
        for operation in operations:
            key, *deeper = str(operation.get("path", "")).removeprefix("/").split("/")
            # The agent may have filled in a default for a key that it was not sent.
            if operation.get("op") == "replace" and key and not deeper:
                operation["op"] = "add" if isinstance(self.state, dict) else "replace"
            try:
                self.state = jsonpatch.apply_patch(self.state, [operation], in_place=True)
            except (jsonpatch.JsonPatchException, JsonPointerException, TypeError):
                if key in self._turn.state.declared:
                    raise AgentError(
                        f"the agent's patch does not fit the state key {key}"
                    ) from None

    async def _finish(self, event: Event) -> Event:
        for call in self._calls.values():
            call.ended = True
        await self._store_calls()
        if declined := self._declined():
            await self._turn.steps.store(*declined)
        outcome = event.outcome
        if outcome.pending_tool_call_ids:
            raise AgentError("the agent left a call for its client to make, and a turn makes none")
        if self._old_interrupt and not outcome.interrupts:
            raise AgentError("the agent's interrupt has no outcome: turn on emit_interrupt_outcome")
        if outcome.type != "success" and not outcome.interrupts:
            raise AgentError("the agent's run was cancelled, or ended in a way that is not known")
        return event


def _arguments(pieces: list[str]) -> Any:
    value = json_value((text := "".join(pieces)).strip() or "{}")
    return value if isinstance(value, dict) and fits_history(value) else text


def _output(content: Any) -> Any:
    """The history keeps no file of a result."""
    if not isinstance(content, list):
        return content
    parts = (part for part in content if isinstance(part, dict))
    return "\n".join(str(part.get("text", "[A file]")) for part in parts)
