"""Putting a Chat Completions response together from its chunks, in the shapes that servers send."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from bridge.agents.fitting import Fault, ModelError, check_finish, cut_short
from bridge.agents.model.protocol import Response
from bridge.agents.speech import Speech
from bridge.agents.steps import Spoken, as_json, fits_history
from bridge.values.history import ReasoningPart, TextPart, ToolCallPart

CHAT = "chat"
"""The key, in a message's metadata, of what its server wants back with it."""
_REASONING_FIELDS = ("reasoning_content", "reasoning")


@dataclass(slots=True)
class _Call:
    index: object
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class Chunks:
    def __init__(self, speech: Speech) -> None:
        self._speech = speech
        self._calls: list[_Call] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._finish: str | None = None
        self.usage: tuple[int, int] | None = None
        self.size = 0
        """How many characters the model has written."""

    def add(self, chunks: Sequence[Any]) -> None:
        """Pass their text on in one piece. A whole response is one chunk."""
        texts: list[str] = []
        try:
            for chunk in chunks:
                if (choices := chunk.get("choices")) and (delta := choices[0].get("delta")):
                    # Nearly every chunk is a piece of text and no more.
                    if len(delta) == 1 and type(text := delta.get("content")) is str:
                        texts.append(text)
                        if not (choices[0].get("finish_reason") or chunk.get("usage")):
                            continue
                    else:
                        self._add_delta(delta, texts)
                elif choices:
                    self._add_delta(choices[0].get("message") or {}, texts)
                self._add_rest(chunk)
            text = "".join(texts)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            reason = "the model's answer is not in the form of Chat Completions"
            raise ModelError(reason, Fault.DENIED, repr(error)) from None
        if text:
            self.size += len(text)
            self._speech.add(text)

    def response(self) -> Response:
        if self._finish is None:
            raise cut_short()
        check_finish(self._finish)
        text = self._speech.end()
        if not self._calls:
            return Response(text, ())
        if self._finish == "length":
            raise ModelError("the model reached its token limit inside a tool call", Fault.DENIED)
        parts: list[Spoken] = []
        given: dict[str, Any] = {}
        if self._reasoning:
            parts.append(ReasoningPart("".join(self._reasoning)))
            given["reasoning"] = self._reasoning_field
        if text.strip():
            parts.append(TextPart(text))
        ids = set[str]()
        for call in self._calls:
            call_id = call.id if call.id and call.id not in ids else f"call_{secrets.token_hex(12)}"
            ids.add(call_id)
            parts.append(ToolCallPart(call_id, call.name, _arguments("".join(call.arguments))))
            if call.extra:
                given.setdefault("calls", {})[call_id] = call.extra
        return Response(text, parts, {CHAT: given} if given else None)

    def _add_delta(self, delta: dict[str, Any], texts: list[str]) -> None:
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            texts += [part["text"] for part in content if part.get("type") == "text"]
        elif content:
            texts.append(content)
        for name in _REASONING_FIELDS:
            if isinstance(thought := delta.get(name), str) and thought:
                self._reasoning.append(thought)
                self._reasoning_field, self.size = name, self.size + len(thought)
                break
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)

    def _add_call(self, piece: dict[str, Any]) -> None:
        """Some servers number no call, some number them all 0, and some give no ids. So a new id
        starts a call, as does a name once the call before has its arguments."""
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        call = next((each for each in reversed(self._calls) if each.index == index), None)
        if call and name and call.name:
            renamed = call_id and call.id and call_id != call.id
            if renamed or (not call_id and arguments and _is_whole(call.arguments)):
                call = None
        if call is None:
            self._calls.append(call := _Call(index, ""))
        call.id, call.name = call.id or str(call_id or ""), call.name or str(name or "")
        if arguments:
            written = arguments if isinstance(arguments, str) else to_json(arguments).decode()
            call.arguments.append(written)
            self.size += len(written)
        if extra := piece.get("extra_content"):
            call.extra["extra_content"] = extra

    def _add_rest(self, chunk: dict[str, Any]) -> None:
        if error := chunk.get("error"):
            detail, code = to_json(error).decode(), isinstance(error, dict) and error.get("code")
            if type(code) is int and 400 <= code < 600:
                raise ModelError.of_status(code, detail)
            raise ModelError("the model provider sent an error", Fault.FAILED, detail)
        if (usage := chunk.get("usage")) and usage.get("prompt_tokens"):
            self.usage = int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0)
        if choices := chunk.get("choices"):
            whole = "stop" if "message" in choices[0] else None
            self._finish = choices[0].get("finish_reason") or self._finish or whole


def _is_whole(pieces: list[str]) -> bool:
    return bool(pieces) and isinstance(_arguments("".join(pieces)), dict)


def _arguments(written: str) -> Any:
    """What is not a JSON object stays as it was written, for the tool's validator to refuse."""
    try:
        arguments = from_json(written.strip() or "{}", allow_inf_nan=False, cache_strings=False)
    except ValueError:
        return written
    if arguments is None:
        return {}
    return (
        as_json(arguments) if isinstance(arguments, dict) and fits_history(arguments) else written
    )
