"""The history's messages as Pydantic AI's, and back."""

import mimetypes
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import messages as ai

from bridge.agents.prompts import parts_of, user_content
from bridge.agents.speech import without_reasoning
from bridge.agents.steps import Returned, Spoken, Step, Steps, as_json, fits_history, returned
from bridge.values.frozen import replace
from bridge.values.history import (
    Message,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from bridge.values.messages import File

# Some providers take a call back only with the signatures that they gave it.
_ORIGINS = "pydantic_ai"
_ORIGIN_FIELDS = ("id", "provider_name", "provider_details")


def to_prompt(message: Message) -> str | list[ai.UserContent]:
    content = user_content(message)
    if isinstance(content, str):
        return content
    return [
        item
        if isinstance(item, str)
        else ai.BinaryContent(item.data or b"", media_type=item.media_type)
        for item in content
    ]


def to_model(history: Sequence[Message]) -> list[ai.ModelMessage]:
    converted: list[ai.ModelMessage] = []
    tool_names: dict[str, str] = {}
    for message in history:
        if message.role == "assistant":
            response = ai.ModelResponse(list(_response_parts(message)))
            tool_names |= {call.tool_call_id: call.tool_name for call in response.tool_calls}
            converted.append(response)
        else:
            converted.append(ai.ModelRequest(_request_parts(message, tool_names)))
    return converted


def _request_parts(message: Message, tool_names: dict[str, str]) -> list[ai.ModelRequestPart]:
    if message.role == "system":
        return [ai.SystemPromptPart(message.text)]
    if message.role == "user":
        return [ai.UserPromptPart(to_prompt(message))]
    return [
        ai.ToolReturnPart(
            tool_names[part.call_id],
            part.output,
            part.call_id,
            outcome="failed" if part.is_error else "success",
        )
        for part in parts_of(message)
        if isinstance(part, ToolResultPart)
    ]


def _response_parts(message: Message) -> Iterator[ai.ModelResponsePart]:
    origins = message.metadata.get(_ORIGINS, {}) if isinstance(message.metadata, dict) else {}
    for number, part in enumerate(parts_of(message)):
        origin = origins.get(str(number), {})
        match part:
            case TextPart(text):
                yield ai.TextPart(text, **origin)
            case ReasoningPart(text, signature):
                yield ai.ThinkingPart(text, signature=signature, **origin)
            case ToolCallPart(call_id, name, arguments):
                yield ai.ToolCallPart(name, arguments, call_id, **origin)


def to_steps(steps: Steps, messages: Sequence[ai.ModelMessage]) -> list[Step]:
    """A run's calls and results, none of which is among `steps` yet."""
    made: list[Step] = []
    keys: dict[str, str] = {}
    for message in messages:
        if isinstance(message, ai.ModelResponse) and message.tool_calls:
            made.append(calls := steps.calls(*spoken(message), beside=made))
            keys = {call.id: key for key, call in calls.calls}
        for part in message.parts:
            if isinstance(part, ai.ToolReturnPart) and part.tool_call_id in keys:
                failed = part.outcome != "success"
                made.append(to_returned(keys[part.tool_call_id], part, is_error=failed))
    return made


def to_returned(key: str, given: Any, *, is_error: bool = False) -> Returned:
    """What a tool returned, with the files in it set apart."""
    beside: Sequence[Any] = ()
    if isinstance(given, ai.ToolReturn):
        beside = [given.content] if isinstance(given.content, str) else given.content or ()
        given = given.return_value
    part = given if isinstance(given, ai.ToolReturnPart) else ai.ToolReturnPart("", given, "")
    if not (part.files or beside):
        return returned(key, part.content, is_error=is_error)
    items = [*part.files, *beside]
    texts = [item if isinstance(item, str) else getattr(item, "url", "") for item in items]
    text = "\n".join(filter(None, [part.model_response_str(wrap_if_error=False), *texts]))
    files = tuple(_file(item) for item in items if isinstance(item, ai.BinaryContent))
    return replace(returned(key, text or "[Files]", is_error=is_error), shown=files)


def files_in(response: ai.ModelResponse) -> list[File]:
    return list(map(_file, response.files))


def _file(content: ai.BinaryContent) -> File:
    name = f"file{mimetypes.guess_extension(content.media_type) or ''}"
    return File(data=content.data, name=name, media_type=content.media_type)


def spoken(response: ai.ModelResponse) -> tuple[list[Spoken], Any]:
    """Its parts, and the metadata that goes with them."""
    parts: list[Spoken] = []
    origins = {}
    for part in response.parts:
        if isinstance(part, ai.TextPart) and (text := without_reasoning(part.content)).strip():
            parts.append(TextPart(text))
        elif isinstance(part, ai.ThinkingPart):
            parts.append(ReasoningPart(part.content, part.signature))
        elif isinstance(part, ai.ToolCallPart):
            arguments = as_json(part.args_as_dict())
            arguments = arguments if fits_history(arguments) else part.args_as_json_str()
            parts.append(ToolCallPart(part.tool_call_id, part.tool_name, arguments))
        else:
            continue
        if origin := {name: value for name in _ORIGIN_FIELDS if (value := getattr(part, name))}:
            origins[str(len(parts) - 1)] = as_json(origin)
    return parts, {_ORIGINS: origins} if origins else None
