"""Words that a message carries and its sender did not write: quotes and forwards."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bridge.values.frozen import replace

MAX_QUOTE_CHARS = 4096
MAX_QUOTED_CHARS = 8000
MAX_QUOTES = 30
UNAVAILABLE = "[An earlier message, which is not available]"
LEFT_OUT = "[Some messages are left out here]"

_CUT = " [The rest is left out]"
_NAME_CHARS = 100
_US = "The assistant"


@dataclass(frozen=True, slots=True, kw_only=True)
class Quote:
    """An earlier message that a new one points to."""

    text: str | None = None
    """None if it is not known, or has been erased."""
    name: str | None = None
    """Its author's."""
    ours: bool = False
    """Whether the agent or an operator wrote it."""

    # For the gateway.
    id: str = ""
    """What its `Inbound.id` was or would have been, or what `send` returned for it."""
    author: str = ""
    """Its author's `Sender.id`, so that erasing them erases it."""
    of_thread: bool = False
    """Whether it is a thread's talk, which the sender did not point to. Then it is left out if
    the agent has had it before."""
    abridged: bool = False
    """Whether `text` may be only its start. Then our own copy is shown, where we have one."""

    def as_json(self) -> dict[str, Any]:
        """As agents, records and the history show it."""
        return {"text": self.text, "name": self.name, "ours": self.ours}


def bounded(quotes: Sequence[Quote]) -> list[Quote]:
    """The first, which a thread is about, and as many of the latest as fit. Each cut is marked."""
    first, *rest = map(_clipped, quotes)
    room, latest = MAX_QUOTED_CHARS - len(first.text or ""), list[Quote]()
    for quote in reversed(rest):
        room -= len(quote.text or "")
        if room < 0 or len(latest) + 1 == MAX_QUOTES:
            latest.append(Quote(text=LEFT_OUT))
            break
        latest.append(quote)
    return [first, *reversed(latest)]


def _clipped(quote: Quote) -> Quote:
    text = quote.text and clip(quote.text, MAX_QUOTE_CHARS)
    return replace(quote, text=text or None, name=quote.name and quote.name[:_NAME_CHARS])


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - len(_CUT)] + _CUT


def as_text(quotes: Sequence[Quote]) -> str | None:
    """One quote's text, or several, each after its author's name."""
    if len(quotes) == 1:
        return quotes[0].text or UNAVAILABLE
    lines = []
    for quote in quotes:
        name = _US if quote.ours else quote.name
        # Indented, so that no line of one can pass as another's.
        text = "\n  ".join((quote.text or UNAVAILABLE).splitlines())
        lines.append(f"{' '.join(name.split())}: {text}" if name else text)
    return "\n".join(lines) or None


def with_files(text: str, names: Sequence[str]) -> str:
    """For a message whose files are not fetched."""
    notes = (f"[Attached: {json.dumps(name, ensure_ascii=False)}]" for name in names)
    return "\n".join(filter(None, [text, *notes]))


def forward(text: str, origin: str | None = None) -> str:
    """Forwarded words, as they go in a message's text. Every line is marked, so none of them can
    pass as the sender's own."""
    named = f" from {json.dumps(origin[:_NAME_CHARS], ensure_ascii=False)}" if origin else ""
    return f"[Forwarded{named}]\n{set_off(text)}".rstrip()


def set_off(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())
