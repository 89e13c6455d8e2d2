"""The history's messages as LangChain's, and back."""

import json
import mimetypes
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core import messages as lc
from langgraph.types import Overwrite
from pydantic import TypeAdapter, ValidationError

from bridge.agents.prompts import parts_of, user_content
from bridge.agents.speech import without_reasoning
from bridge.agents.steps import Spoken, as_json, fits_history
from bridge.values.errors import AgentError
from bridge.values.history import (
    MediaPart,
    Message,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from bridge.values.messages import File, Reply
from bridge.values.validation import explain

# Marks the messages that the graph was given, to tell them from those it adds.
_GIVEN = "bridge:"
_MEDIA = ("image", "audio", "video")


def to_graph(messages: Sequence[Message]) -> list[lc.BaseMessage]:
    converted: list[lc.BaseMessage] = []
    tool_names: dict[str, str] = {}
    for number, message in enumerate(messages):
        for index, each in enumerate(_convert(message, tool_names)):
            each.id = f"{_GIVEN}{number}.{index}"
            converted.append(each)
    return converted


def _convert(message: Message, tool_names: dict[str, str]) -> Iterator[lc.BaseMessage]:
    parts = parts_of(message)
    if message.role == "system":
        yield lc.SystemMessage(message.text)
    elif message.role == "user":
        content = user_content(message)
        yield lc.HumanMessage(content if isinstance(content, str) else list(map(_block, content)))
    elif message.role == "assistant":
        calls = [part for part in parts if isinstance(part, ToolCallPart)]
        tool_names |= {call.id: call.name for call in calls}
        yield lc.AIMessage(message.text, tool_calls=list(map(_call, calls)))
    for part in parts:
        if isinstance(part, ToolResultPart):
            name = tool_names.get(part.call_id)
            yield result_message(part.call_id, name, part.output, part.is_error)


def result_message(call_id: Any, name: str | None, output: Any, is_error: bool) -> lc.ToolMessage:
    text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
    status = "error" if is_error else "success"
    return lc.ToolMessage(text, tool_call_id=call_id, name=name, status=status)


def _call(call: ToolCallPart) -> lc.ToolCall:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return lc.ToolCall(id=call.id, name=call.name, args=arguments)


def _block(item: str | MediaPart) -> Any:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    block = {"base64": b64encode(item.data or b"").decode(), "mime_type": item.media_type}
    if (kind := item.media_type.partition("/")[0]) in _MEDIA:
        return {"type": kind, **block}
    return {"type": "file", **block, "extras": {"filename": item.name}}


def added_in(state: Any) -> list[lc.BaseMessage]:
    return added_by(state.get("messages"))


def added_by(update: Any) -> list[lc.BaseMessage]:
    """The graph's own messages in a value of `messages`, or in an update to it."""
    update = update.value if isinstance(update, Overwrite) else update
    try:
        messages = lc.convert_to_messages(update if isinstance(update, list) else [update])
    except (ValueError, NotImplementedError):
        # A reducer of the graph's own may take anything.
        return []
    return [each for each in messages if not (each.id or "").startswith(_GIVEN)]


def is_blank(message: lc.AIMessage) -> bool:
    called = message.tool_calls or message.invalid_tool_calls
    return not (
        called or reply_in([message]).strip() or any(files_in([message])) or elements_in([message])
    )


def reply_in(added: Sequence[lc.BaseMessage]) -> str:
    """The graph's last word: the model's, or that of a tool which returns directly."""
    spoken = [each for each in added if isinstance(each, lc.AIMessage | lc.ToolMessage)]
    text = str(spoken[-1].text) if spoken else ""
    return without_reasoning(text) if spoken and spoken[-1].type == "ai" else text


def elements_in(added: Sequence[lc.BaseMessage]) -> dict[str, Any]:
    """The cards and suggestions in the last message's `additional_kwargs`."""
    given = added[-1].additional_kwargs if added else {}
    if not (named := {key: given[key] for key in ("cards", "suggestions") if given.get(key)}):
        return {}
    try:
        return TypeAdapter(Reply).validate_python(named).elements()
    except ValidationError as error:
        raise AgentError(f"the graph's reply is not valid: {explain(error)}") from None


def files_in(added: Sequence[lc.BaseMessage]) -> Iterator[File]:
    blocks: Sequence[Any] = added[-1].content_blocks if added and added[-1].type == "ai" else ()
    for block in blocks:
        if block["type"] in (*_MEDIA, "file") and block.get("base64"):
            media_type = block.get("mime_type") or "application/octet-stream"
            name = block.get("extras", {}).get("filename")
            name = name or f"file{mimetypes.guess_extension(media_type) or ''}"
            yield File(data=b64decode(block["base64"]), name=name, media_type=media_type)


def spoken(message: lc.AIMessage, calls: Sequence[lc.ToolCall]) -> list[Spoken]:
    parts: list[Spoken] = [TextPart(text)] if (text := reply_in([message])).strip() else []
    for call in calls:
        arguments = as_json(call["args"])
        arguments = arguments if fits_history(arguments) else json.dumps(arguments)
        parts.append(ToolCallPart(str(call["id"]), call["name"], arguments))
    return parts
