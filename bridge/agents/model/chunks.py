"""Putting a Chat Completions response together from its chunks, in the shapes that servers send."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from msgspec import DecodeError, Struct, ValidationError
from msgspec.json import Decoder
from pydantic_core import from_json, to_json

from bridge.agents.fitting import Fault, ModelError, check_finish, cut_short
from bridge.agents.model.protocol import Response
from bridge.agents.speech import Speech
from bridge.agents.steps import Spoken, as_json, fits_history
from bridge.values.history import ReasoningPart, TextPart, ToolCallPart

CHAT = "chat"
"""The key, in a message's metadata, of what its server wants back with it."""
_REASONING_FIELDS = ("reasoning_content", "reasoning")


# msgspec skips the fields that are not named here, which makes a token several times cheaper.
class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_CHUNKS = Decoder(list[_Chunk], strict=False)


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

    def add(self, chunks: bytes) -> None:
        """Take JSON chunks with commas between, and pass their text on in one piece. A whole
        response is one chunk."""
        texts: list[str] = []
        try:
            for chunk in _CHUNKS.decode(b"[%b]" % chunks):
                if chunk.usage or chunk.error:
                    self._add_rest(chunk)
                if chunk.choices:
                    choice = chunk.choices[0]
                    if choice.finish_reason or choice.message:
                        self._finish = choice.finish_reason or "stop"
                    if not (delta := choice.delta or choice.message):
                        continue
                    if type(delta.content) is str:
                        texts.append(delta.content)
                    elif isinstance(delta.content, list):
                        texts += [p["text"] for p in delta.content if p.get("type") == "text"]
                    if (
                        delta.tool_calls
                        or delta.reasoning_content
                        or delta.reasoning
                        or delta.refusal
                    ):
                        self._add_delta(delta, texts)
            text = "".join(texts)
        except (ValidationError, AttributeError, LookupError, TypeError) as error:
            reason = "the model's answer is not in the form of Chat Completions"
            raise ModelError(reason, Fault.DENIED, repr(error)) from None
        except (DecodeError, ValueError) as error:
            detail = f"{error}: {chunks[:500].decode(errors='replace')}"
            raise ModelError("the model's answer is not JSON", Fault.FAILED, detail) from None
        if text:
            self.size += len(text)
            self._speech.add(text)

    def response(self) -> Response:
        if self._finish is None:
            raise cut_short()
        check_finish(self._finish)
        text = self._speech.end()
        if not self._calls:
            return Response(text, (), finish_reason=self._finish)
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

    def _add_delta(self, delta: _Delta, texts: list[str]) -> None:
        texts.append(delta.refusal or "")
        for name in _REASONING_FIELDS:
            if isinstance(thought := getattr(delta, name), str) and thought:
                self._reasoning.append(thought)
                self._reasoning_field, self.size = name, self.size + len(thought)
                break
        for piece in delta.tool_calls or ():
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

    def _add_rest(self, chunk: _Chunk) -> None:
        if error := chunk.error:
            detail, code = to_json(error).decode(), isinstance(error, dict) and error.get("code")
            if type(code) is int and 400 <= code < 600:
                raise ModelError.of_status(code, detail)
            raise ModelError("the model provider sent an error", Fault.FAILED, detail)
        if chunk.usage and chunk.usage.prompt_tokens:
            self.usage = chunk.usage.prompt_tokens, chunk.usage.completion_tokens or 0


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
