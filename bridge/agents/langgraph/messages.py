"""The history's messages as LangChain's, and back."""

import json
import mimetypes
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core import messages as lc

from bridge.agents.prompts import parts_of, user_content
from bridge.agents.steps import Spoken, Step, Steps, as_json, returned
from bridge.values.history import (
    MediaPart,
    Message,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from bridge.values.messages import File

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
            yield lc.ToolMessage(
                part.output
                if isinstance(part.output, str)
                else json.dumps(part.output, ensure_ascii=False),
                tool_call_id=part.call_id,
                name=tool_names.get(part.call_id),
                status="error" if part.is_error else "success",
            )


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
    messages = lc.convert_to_messages(state.get("messages") or ())
    return [each for each in messages if not (each.id or "").startswith(_GIVEN)]


def reply_in(added: Sequence[lc.BaseMessage]) -> str:
    """The graph's last word: the model's, or that of a tool which returns directly."""
    spoken = [each for each in added if isinstance(each, lc.AIMessage | lc.ToolMessage)]
    return str(spoken[-1].text) if spoken else ""


def files_in(added: Sequence[lc.BaseMessage]) -> Iterator[File]:
    blocks: Sequence[Any] = added[-1].content_blocks if added and added[-1].type == "ai" else ()
    for block in blocks:
        if block["type"] in (*_MEDIA, "file") and block.get("base64"):
            media_type = block.get("mime_type") or "application/octet-stream"
            name = block.get("extras", {}).get("filename")
            name = name or f"file{mimetypes.guess_extension(media_type) or ''}"
            yield File(data=b64decode(block["base64"]), name=name, media_type=media_type)


def to_steps(steps: Steps, added: Sequence[lc.BaseMessage]) -> list[Step]:
    made: list[Step] = []
    keys: dict[str, str] = {}
    for message in added:
        if isinstance(message, lc.AIMessage) and any(call["id"] for call in message.tool_calls):
            parts: list[Spoken] = [TextPart(str(message.text))] if message.text.strip() else []
            parts += [
                ToolCallPart(call["id"], call["name"], as_json(call["args"]))
                for call in message.tool_calls
                if call["id"]
            ]
            made.append(calls := steps.calls(parts, beside=made))
            keys = {call.id: key for key, call in calls.calls}
        elif isinstance(message, lc.ToolMessage) and (key := keys.get(message.tool_call_id)):
            output = str(message.text) or message.content
            made.append(returned(key, output, is_error=message.status == "error"))
    return made
