"""Which choice a typed text is. Where there is doubt it is none, and its writer is asked again."""

import re
import unicodedata

from bridge.agents.questions import Question

# This runs inside a transaction, and a longer text is no choice with some decoration.
_MOST_DECORATION = 200
_SHORTCODE = re.compile(r"(?<!\w):(?:[+-]1|[a-z][a-z0-9_-]*):")
_ASKING = re.compile(r"[?¿؟‽❓❔🤔🤷]|:(?:(?:grey_)?question|thinking(?:_face)?|shrug):")
_AGAINST = re.compile(r"[👎❌❎✖✗✘🚫⛔🛑🙅]|:(?:-1|thumbsdown|x|no_entry\w*|no_good):")
# Marks that make another amount or name: 1.5, 1 5, -5, .5, 5%, C#.
_TELLING = re.compile(r"(?<=\d)\W+(?=\d)|(?<!\w)[-.,](?=\d)|%|(?<=\w)#")
_EMOJI_STYLE = re.compile("[\ufe0e\ufe0f\u20e3\U0001f3fb-\U0001f3ff]")
_ACCENT = re.compile("[\u0300-\u0328]")


def match_answer(question: Question, typed: str, *, numbered: bool = True) -> str | None:
    """The answer that this text gives, if it gives one. A choice is given as it was shown."""
    if not question.choices:
        return typed if typed.strip() else None
    shown = question.shown
    if typed in shown:
        return typed
    if len(typed := typed.strip()) > max(map(len, shown)) + _MOST_DECORATION:
        return None
    place = _position_of(question, typed, numbered)
    if place is None or _casts_doubt(typed, shown[place], question.choices[place]):
        return None
    return shown[place]


def _position_of(question: Question, typed: str, numbered: bool) -> int | None:
    shown = question.shown
    numbers = [str(number) for number in range(1, len(shown) + 1)]
    listed = [f"{number}. {label}" for number, label in zip(numbers, shown, strict=True)]
    # Labels come first: when the choices are "2" and "5", "2" does not mean the second.
    for names in (shown, question.choices, *((numbers, listed) if numbered else ())):
        for spell in (_plain, _bare, _unaccented):
            wanted = spell(typed)
            if wanted and (places := [n for n, name in enumerate(names) if spell(name) == wanted]):
                return places[0] if len({shown[n] for n in places}) == 1 else None
    return None


def _casts_doubt(typed: str, label: str, choice: str) -> bool:
    """Whether it has a mark that the choice lacks, and that may take the choice back."""
    marks = [_ASKING] if _bare(choice) == "no" else [_ASKING, _AGAINST]
    typed, label = _plain(typed), _plain(label)
    return any(set(mark.findall(typed)) - set(mark.findall(label)) for mark in marks)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _EMOJI_STYLE.sub("", text)).casefold().split())


def _bare(text: str) -> str:
    """Its letters, digits, and signs of money or mathematics."""
    text = _SHORTCODE.sub("", _plain(text))
    telling = {at for found in _TELLING.finditer(text) for at in range(*found.span())}
    return "".join(
        char
        for at, char in enumerate(text)
        if at in telling or unicodedata.category(char).startswith(("L", "M", "N", "Sc", "Sm"))
    )


def _unaccented(text: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFD", _bare(text)))
