"""What each channel's parts look like, and how it measures them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from bridge.channels.formatting import markup
from bridge.channels.formatting.styled import Styled
from bridge.values.messages import Part

_WEB = re.compile(r"(?i)https?://(?:[\w-]+\.)+[\w-]+(?::\d+)?(?:[/?#]|$)")
_ROOM = re.compile(r"(?i)(?<!\w)@(?=room\b)")
_ENTITY_TYPES = {
    "bold": "bold",
    "italic": "italic",
    "strike": "strikethrough",
    "code": "code",
    "pre": "pre",
    "quote": "blockquote",
    "link": "text_link",
}


def _utf16_units(part: Part) -> int:
    text = part.text
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def _json_bytes(part: Part) -> int:
    bodies = (part.text, *(part.extra or {}).values())
    return sum(len(json.dumps(b, ensure_ascii=False).encode(errors="replace")) for b in bodies)


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    write: Callable[[Styled], Part]
    size: Callable[[Part], int] = _utf16_units
    special: re.Pattern[str] | None = None
    """Finds whatever `write` might change in a text that has no spans."""
    links: re.Pattern[str] | None = None
    """Matches the URLs that can stand behind a label. Others are written out after it."""
    max_spans: int | None = None


def _entities(styled: Styled) -> Part:
    text = styled.text
    spans = [span for span in styled.spans if span.kind in _ENTITY_TYPES]
    if not spans:
        return Part(text)
    units = [0, *accumulate(1 + (character > "\uffff") for character in text)]
    entities = []
    link_end = 0
    for kind, start, end, value in spans:
        # Telegram drops a link that has code inside it.
        if kind == "code" and start < link_end:
            continue
        entity: dict[str, Any] = {
            "type": _ENTITY_TYPES[kind],
            "offset": units[start],
            "length": units[end] - units[start],
        }
        if kind == "link":
            entity["url"], link_end = value, end
        elif value:
            entity["language"] = value
        entities.append(entity)
    return Part(text, {"entities": entities})


def _discord(styled: Styled) -> Part:
    return Part(markup.disarm(markup.Discord.MENTION, markup.Discord(styled).write()))


def _email(styled: Styled) -> Part:
    text = markup.Plain(styled).write()
    if all(span.kind in {"url", "together"} for span in styled.spans):
        return Part(text)
    return Part(text, {"html": markup.Html(styled).write()})


def _matrix(styled: Styled) -> Part:
    # Only the plain body is searched for mentions.
    part = _email(styled)
    return Part(markup.disarm(_ROOM, part.text), part.extra)


_ANY_LINK = re.compile("")

TELEGRAM = Dialect(write=_entities, links=_WEB, max_spans=100)
"""Plain text, with `extra["entities"]`. Telegram ignores any entity after the hundredth."""

SLACK = Dialect(
    write=lambda styled: Part(markup.Slack(styled).write()),
    special=re.compile(r"[&<>@_~]"),
    links=re.compile(r"(?i)https?:|mailto:"),
)
"""mrkdwn."""

WHATSAPP = Dialect(
    write=lambda styled: Part(markup.WhatsApp(styled).write()), special=re.compile(r"[_~]")
)
"""WhatsApp's markup, with each link written out after its label."""

GOOGLE_CHAT = Dialect(
    write=lambda styled: Part(markup.GoogleChat(styled).write()),
    special=re.compile(r"[_~<]"),
    links=_WEB,
)
"""Chat's own markup, `MARKUP_SYNTAX_CHAT`."""

PLAIN = Dialect(write=lambda styled: Part(markup.Plain(styled).write()))
"""For SMS."""

DISCORD = Dialect(write=_discord, special=re.compile(r"[\\_~|\[\]<>#@]|\n *\d+\. "), links=_WEB)
"""Discord's Markdown."""

MATRIX = Dialect(write=_matrix, size=_json_bytes, special=_ROOM, links=_ANY_LINK)
"""A plain body, with `extra["html"]` if it is styled. The limit is on both, as bytes of JSON."""

EMAIL = Dialect(write=_email, links=_ANY_LINK)
"""A plain body, with `extra["html"]`, a fragment, if it is styled. The limit is on the first."""
