"""Cards and buttons in a terminal: showing them, and reading them from a file."""

import json
from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

import click

from bridge.cli.terminal import Json, excerpt

_VALUE_CHARS = 60


def buttons_of(shown: Json) -> list[Json]:
    """Those that can be pressed, in the order of their numbers."""
    in_cards = (button for card in shown.get("cards") or () for button in card["buttons"])
    return [each for each in (*in_cards, *(shown.get("suggestions") or ())) if each["token"]]


def described(shown: Json, *, values: bool) -> Iterator[tuple[str, str]]:
    """The cards, then the suggestions, of a record or a message's metadata: each with its name."""
    numbers = count(1)

    def written(button: Json) -> str:
        if button["url"]:
            return f"{button['label']}: {button['url']}"
        value = value_note(button["label"], button["value"]) if values else ""
        return f"{next(numbers)}. {button['label']}{value}"

    for card in shown.get("cards") or ():
        lines = [card["title"], card["text"], *map(": ".join, card["fields"].items())]
        lines += [card["image_url"], *map(written, card["buttons"])]
        yield "card", "\n".join(filter(None, lines))
    if suggestions := shown.get("suggestions"):
        yield "buttons", "\n".join(map(written, suggestions))


def value_note(label: str | None, value: str | None) -> str:
    return "" if value in (None, label) else f" ({excerpt(value, _VALUE_CHARS)})"


def read_cards(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> object:
    """The door checks the cards themselves."""
    try:
        given = json.load(file) if file else []
    except ValueError as error:
        raise click.BadParameter(f"is not JSON: {error}") from None
    return [given] if isinstance(given, dict) else given
