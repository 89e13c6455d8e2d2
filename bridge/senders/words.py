"""The words that opt out and in, as people type them."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

from bridge.runtime.routing import Route

Sense = Literal["out", "out, unless an answer", "in", "yes"]

_OUT = (
    *("stop", "stop all", "stop messages", "stop messaging me", "stop texting me"),
    # The label that Meta gives a marketing template's opt-out button.
    "stop promotions",
    *("unsubscribe", "unsubscribe me", "opt out", "opt me out", "arret", "stopp"),
)
_IN = ("start", "unstop", "opt in", "resubscribe")
_COURTESIES = re.compile(r"\b(please|pls|plz|thanks|thank you|thx)\b")
LONGEST_CHARS = 64


def meaning(route: Route, text: str) -> Sense | None:
    """A word counts only as the whole message. `/stop` is a command, which ends one turn."""
    if len(text := text.strip()) > LONGEST_CHARS or text.startswith("/"):
        return None
    config = route.config
    known = _known(route.opt_out_words or (), config.opt_out_words, config.opt_in_words)
    return known.get(bare(text))


def bare(text: str) -> str:
    """Its letters and digits, without case, accents or courtesies."""
    plain = _COURTESIES.sub("", unicodedata.normalize("NFKD", text).casefold())
    return "".join(filter(str.isalnum, plain))


@lru_cache(maxsize=256)
def _known(
    of_channel: tuple[str, ...], more_out: tuple[str, ...], more_in: tuple[str, ...]
) -> dict[str, Sense]:
    lists: list[tuple[tuple[str, ...], Sense]] = [
        (("yes",), "yes"),
        (of_channel, "out, unless an answer"),
        ((*_IN, *more_in), "in"),
        ((*_OUT, *more_out), "out"),
    ]
    return {bare(word): means for words, means in lists for word in words if bare(word)}
