"""A conversation as a text file, for its visitor to keep."""

from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from operator import attrgetter

from bridge.channels import formatting
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.webchat.appearance import Words
from bridge.webchat.bubbles import Bubble, Option


def transcript(bubbles: Iterable[Bubble], words: Words, zone: tzinfo) -> str:
    in_order = sorted(bubbles, key=attrgetter("rank"))
    entries = ("\n".join(_lines(each, words, zone)) for each in in_order)
    return "\n\n".join([f"{words.title} ({zone})", *entries]) + "\n"


def _lines(bubble: Bubble, words: Words, zone: tzinfo) -> Iterator[str]:
    at = datetime.fromtimestamp(bubble.rank[0], zone)
    yield f"[{at:%Y-%m-%d %H:%M}] {words.labels[bubble.by]}"
    # Indented, so that nobody's text can pass for another's entry.
    yield from (f"  {line}".rstrip() for text in _texts(bubble) for line in text.splitlines())


def _texts(bubble: Bubble) -> Iterator[str]:
    yield bubble.body if bubble.by == "visitor" else _plain(bubble.body)
    yield from (f"📎 {file.name}" for file in bubble.files)
    for card in bubble.cards:
        yield from (f"▸ {card.title}", _plain(card.text), *map(": ".join, card.fields))
        yield from map(_button, card.buttons)
    yield from map(_button, bubble.suggestions)
    # A reaction may be all the answer that a message got.
    yield from (f"({emoji})" for emoji in bubble.reactions)


def _plain(markdown: str) -> str:
    parts = formatting.render(markdown, formatting.PLAIN, 2 * MAX_TEXT_CHARS)
    return "\n".join(part.text for part in parts)


def _button(option: Option) -> str:
    return f"[{option.label}] {option.url or ''}"
