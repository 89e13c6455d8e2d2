"""A prompt as AG-UI's messages."""

from base64 import b64encode
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from bridge.agents.prompts import Prompt, output_text, parts_of, user_content
from bridge.agents.steps import Step, traffic
from bridge.values.history import (
    MediaPart,
    Message,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)


def own_messages(steps: Sequence[Step], waiting: Collection[str]) -> list[Message]:
    """The turn's calls and results. Those with `waiting` keys get none: the agent makes them."""
    return [m for m in traffic(steps) if m.role != "tool" or m.metadata["step"] not in waiting]


def to_wire(prompt: Prompt, sealed: Mapping[str, str]) -> list[dict[str, Any]]:
    """`sealed` has what the agent wants back unread, by the id of its call."""
    messages, wire, name, count = prompt.messages(), [], "start", 0
    own_from = len(messages) - len(prompt.steps)
    for place, message in enumerate(messages):
        if message.id:
            name, count = message.id, 0
        for each in _forms(message, sealed, own=place >= own_from):
            wire.append({"id": f"{name}.{count}" if count else name, **each})
            count += 1
    return wire


def _forms(message: Message, sealed: Mapping[str, str], *, own: bool) -> Iterator[dict[str, Any]]:
    parts = parts_of(message)
    if message.role == "user":
        content = user_content(message)
        yield {"role": "user", "content": content if isinstance(content, str) else _parts(content)}
    elif message.role == "tool":
        for result in (part for part in parts if isinstance(part, ToolResultPart)):
            text = output_text(result)
            error = {"error": text} if result.is_error else {}
            yield {"role": "tool", "toolCallId": result.call_id, "content": text, **error}
    else:
        # A provider wants back the reasoning of the turn under way, and no other's.
        for part in parts if own else ():
            if isinstance(part, ReasoningPart):
                yield {"role": "reasoning", "content": part.text, "encryptedValue": part.signature}
        calls = [_call(p, sealed.get(p.id)) for p in parts if isinstance(p, ToolCallPart)]
        text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
        said = {"content": text} if text or not calls else {}
        yield {"role": message.role, **said, **({"toolCalls": calls} if calls else {})}


def _call(call: ToolCallPart, sealed: str | None) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    function = {"name": call.name, "arguments": to_json(arguments).decode()}
    described = {"id": call.id, "type": "function", "function": function}
    return described | ({"encryptedValue": sealed} if sealed else {})


def _parts(items: Sequence[str | MediaPart]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": i} if isinstance(i, str) else _file(i) for i in items]


def _file(file: MediaPart) -> dict[str, Any]:
    family, data = file.media_type.partition("/")[0], b64encode(file.data or b"").decode()
    return {
        "type": family if family in ("image", "audio", "video") else "document",
        "source": {"type": "data", "value": data, "mimeType": file.media_type},
        "metadata": {"filename": file.name},
    }
