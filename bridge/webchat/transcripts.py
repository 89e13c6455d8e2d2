"""A conversation as a text file, for its visitor to keep."""

from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from operator import attrgetter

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
    yield bubble.body
    yield from (f"📎 {file.name}" for file in bubble.files)
    for card in bubble.cards:
        yield from (f"▸ {card.title}", card.text, *map(": ".join, card.fields))
        yield from map(_button, card.buttons)
    yield from map(_button, bubble.suggestions)


def _button(option: Option) -> str:
    return f"[{option.label}] {option.url or ''}"
