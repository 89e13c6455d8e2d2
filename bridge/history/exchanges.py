"""Cutting a list of messages between exchanges, which follow roles and not append groups."""

import json
from collections.abc import Sequence

from bridge.values.cards import SHOWN_VALUE_CHARS
from bridge.values.history import (
    ContentPart,
    CountTokens,
    MediaPart,
    Message,
    ProjectionWarning,
    Recent,
    Summary,
    ToolCallPart,
    ToolResultPart,
)
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import Reply

_TOKENS_A_MESSAGE = 4
_TOKENS_A_FILE = 1000
_TAIL_SHARE = 0.4


def estimate_tokens(message: Message) -> int:
    """A token for every four bytes of UTF-8, a few for the message, and a flat rate for a file."""
    content = message.content
    tokens = _of_text(content) if isinstance(content, str) else sum(map(_of_part, content))
    if isinstance(notes := message.metadata, dict) and "quoted" in notes:
        # The gateway's prompts show what a message quotes.
        tokens += _of_text(json.dumps(notes["quoted"], ensure_ascii=False))
    if isinstance(notes, dict) and ("cards" in notes or notes.get("kind") == "press"):
        tokens += _of_buttons(notes)
    return _TOKENS_A_MESSAGE + tokens


def _of_buttons(notes: dict[str, object]) -> int:
    """They also show a reply's cards, and a press's value."""
    shown = Reply.in_metadata(notes)
    texts = [str(notes.get("value", ""))[:MAX_TEXT_CHARS]]
    texts += [b.label + (b.url or b.value or "")[:SHOWN_VALUE_CHARS] for b in shown.buttons]
    for card in shown.cards:
        texts += [card.title, card.text or "", *card.fields, *card.fields.values()]
    return _of_text(" ".join(texts))


def _of_text(text: str) -> int:
    return (len(text.encode()) + 3) // 4


def _of_part(part: ContentPart) -> int:
    match part:
        case MediaPart():
            return _TOKENS_A_FILE
        case ToolCallPart():
            return _of_text(part.name + json.dumps(part.arguments, ensure_ascii=False))
        case ToolResultPart():
            return _of_text(json.dumps(part.output, ensure_ascii=False))
    return _of_text(part.text)


def split_leading(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    """The leading system messages, and the rest."""
    count = next((i for i, each in enumerate(messages) if each.role != "system"), len(messages))
    return messages[:count], messages[count:]


def opens_exchange(messages: Sequence[Message], index: int) -> bool:
    role = messages[index].role
    return role == "system" or (
        role == "user" and messages[index - 1].role in ("assistant", "tool")
    )


def tail_caps(settings: Summary) -> Recent:
    return settings.tail or Recent(tokens=max(int(settings.tokens * _TAIL_SHARE), 1))


def recent_start(
    body: Sequence[Message], caps: Recent, count: CountTokens
) -> tuple[int, ProjectionWarning | None]:
    """Where the newest whole exchanges that fit begin.

    `body` may be just the end of a history: any start above 0 is then the one for all of it.
    """
    size = len(body)
    floor = max(size - caps.messages, 0) if caps.messages else 0
    at_cap = floor > 0
    if (room := caps.tokens) is not None:
        for index in range(size - 1, floor - 1, -1):
            if (cost := count(body[index])) > room:
                floor, at_cap = index + 1, room == 0
                break
            room -= cost
    if floor == 0:
        return 0, None
    for start in range(floor, size):
        if opens_exchange(body, start):
            return start, None if at_cap and start == floor else "stopped_short_of_cap"
    start = next((i for i in range(floor - 1, 0, -1) if opens_exchange(body, i)), 0)
    return start, "newest_exchange_over_cap"
