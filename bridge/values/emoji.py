"""Emoji, in one spelling, and by the short names that Slack and people use for them."""

import re
from functools import cache

import regex

_PICTURE = regex.compile(r"[\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]")
_ONE_SIGN = regex.compile(r"\X")
_NAMED = re.compile(r":?([\w+'-]{1,100}?)(?:::skin-tone-([2-6]))?:?")
_LONGEST_CHARS = 32
_SELECTOR = "\ufe0f"
# Light to dark, which Slack numbers from 2.
_TONES = "\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"
_UNTINTED = dict.fromkeys(map(ord, _SELECTOR + _TONES))


def as_emoji(typed: str) -> str | None:
    """The one emoji that this is or names, as in "👍", "+1" or ":thumbsup:"."""
    typed = typed.strip()
    if named := _NAMED.fullmatch(typed.lower()):
        found = _tables()[0].get(named[1].replace("-", "_"))
        if found and named[2]:
            return found[0] + _TONES[int(named[2]) - 2] + found[1:].removeprefix(_SELECTOR)
        if found:
            return found
    if len(typed) > _LONGEST_CHARS or not (_ONE_SIGN.fullmatch(typed) and _PICTURE.search(typed)):
        return None
    # Providers differ on whether a heart has its selector.
    known = _tables()[1].get(typed.replace(_SELECTOR, ""))
    return known[0] if known else typed


def custom(name: str | None) -> str:
    """How a workspace's own picture is written, since it has no character."""
    return f":{(name or 'custom')[:100]}:"


def plain(emoji: str) -> str:
    """Without its skin tone or its selector."""
    return emoji.translate(_UNTINTED)


def short_name(emoji: str) -> str | None:
    if not (known := _tables()[1].get(plain(emoji))):
        return None
    tones = [_TONES.index(each) + 2 for each in emoji if each in _TONES]
    return f"{known[1]}::skin-tone-{tones[0]}" if tones else known[1]


@cache
def _tables() -> tuple[dict[str, str], dict[str, tuple[str, str]]]:
    """Each name's emoji; and by its plain form, each emoji with its main name."""
    # It reads a megabyte of JSON, which a gateway with no reactions is spared.
    from emoji_data_python import emoji_data

    by_name = {n.replace("-", "_"): each.char for each in emoji_data for n in each.short_names}
    by_sign = {
        each.char.replace(_SELECTOR, ""): (each.char, each.short_name) for each in emoji_data
    }
    return by_name, by_sign
