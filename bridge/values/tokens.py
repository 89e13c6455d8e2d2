"""What a provider is given in place of a button's value: its reply's random key, and its number."""

import re
import secrets
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from bridge.values.cards import Button
from bridge.values.frozen import replace
from bridge.values.messages import Reply

_TOKEN = re.compile(r"tb([\w-]{22})\.([1-9][0-9]{0,2})", re.ASCII)


class Token(NamedTuple):
    key: str
    number: int
    """Its place among the reply's buttons that are not links, from 1."""


def read_token(text: str | None) -> Token | None:
    found = _TOKEN.fullmatch(text or "")
    return Token(found[1], int(found[2])) if found else None


def with_tokens(reply: Reply) -> Reply:
    """The reply as it is to be stored and sent."""
    if not reply.is_rich:
        return reply
    key, numbers = secrets.token_urlsafe(16), count(1)

    def marked(buttons: Iterable[Button]) -> tuple[Button, ...]:
        return tuple(
            replace(each, token=None if each.url else f"tb{key}.{next(numbers)}")
            for each in buttons
        )

    cards = tuple(replace(card, buttons=marked(card.buttons)) for card in reply.cards)
    return replace(reply, cards=cards, suggestions=marked(reply.suggestions))


def tokens_of(reply: Reply) -> tuple[str, ...]:
    return tuple(button.token for button in reply.buttons if button.token)
