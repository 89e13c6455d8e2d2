"""How a chat looks and reads: its colours, and its words in the visitor's language."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.channels.web import WebConfig, Wording
from bridge.channels.web_labels import LABELS
from bridge.config.routes import RouteConfig
from bridge.values.languages import language_tag

_RIGHT_TO_LEFT = {"ar", "ckb", "dv", "fa", "he", "ps", "sd", "ug", "ur", "yi", "Arab", "Hebr"}
_WEIGHT = re.compile(r"\s*q\s*=\s*([01](?:\.[0-9]{0,3})?)\s*", re.IGNORECASE)
_MOST_LANGUAGES = 20

Rgb = tuple[float, ...]
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
# Of the style sheet's surfaces, the darkest light one and the lightest dark one.
_LIGHT_SURFACE, _DARK_SURFACE = (0xE9, 0xEB, 0xF0), (0x2E, 0x32, 0x3C)
_READABLE = 4.6


@dataclass(frozen=True, slots=True)
class Words:
    language: str
    direction: str
    title: str
    greeting: str
    starters: tuple[str, ...]
    labels: dict[str, str]


def wanted_languages(accept_language: str) -> list[str]:
    """The tags of an Accept-Language header, the best liked first."""
    weighed = []
    for each in accept_language.split(",")[:_MOST_LANGUAGES]:
        name, _, rest = each.partition(";")
        weight = float(found[1]) if (found := _WEIGHT.fullmatch(rest)) else 1
        if weight and (tag := language_tag(name)):
            weighed.append((weight, tag))
    return [tag for _, tag in sorted(weighed, key=lambda pair: -pair[0])]


def languages_of(route: RouteConfig, config: WebConfig) -> list[str]:
    """Those that the chat speaks, as its notices do. The route's own comes first."""
    home = _first_spoken([route.language], list(LABELS | config.labels)) or "en"
    return list(dict.fromkeys([home, *(LABELS if route.translate_notices else ()), *config.labels]))


def _first_spoken(wanted: Sequence[str], spoken: list[str]) -> str | None:
    matches = (
        each
        for tag in wanted
        for each in (*_broader(tag), *(s for s in spoken if _broader(s)[-1] == _broader(tag)[-1]))
        if each in spoken
    )
    return next(matches, None)


def words_in(route: RouteConfig, config: WebConfig, wanted: Sequence[str]) -> Words:
    """In the first of these languages that the chat speaks, or else in the route's own."""
    spoken = languages_of(route, config)
    language = _first_spoken(wanted, spoken) or spoken[0]
    labels, own = dict(LABELS["en"]), Wording().model_dump()
    for tag in reversed(_broader(language)):
        labels |= LABELS.get(tag, {})
        own |= config.labels.get(tag, Wording()).model_dump(exclude_none=True)
    title, greeting, starters = (
        getattr(config, key) if (given := own.pop(key)) is None else given
        for key in ("title", "greeting", "starters")
    )
    direction = "ltr" if _RIGHT_TO_LEFT.isdisjoint(language.split("-")) else "rtl"
    return Words(language, direction, title, greeting, starters, labels | own)


def _broader(tag: str) -> list[str]:
    """pt-BR, then pt."""
    parts = tag.split("-")
    return ["-".join(parts[:length]) for length in range(len(parts), 0, -1)]


def palette(colour: str) -> dict[str, str]:
    """Any colour may be chosen, so the text on it and the links in it are made readable."""
    accent = tuple(bytes.fromhex(colour[1:]))
    return {
        "accent": colour,
        "on-accent": "#fff" if _contrast(accent, _WHITE) >= 4.5 else "#000",
        "link-light": _readable(accent, _LIGHT_SURFACE, _BLACK),
        "link-dark": _readable(accent, _DARK_SURFACE, _WHITE),
    }


def _readable(colour: Rgb, surface: Rgb, towards: Rgb) -> str:
    mixes = (
        tuple(round(a + (b - a) * step / 20) for a, b in zip(colour, towards, strict=True))
        for step in range(21)
    )
    return "#" + bytes(next(mix for mix in mixes if _contrast(mix, surface) >= _READABLE)).hex()


def _contrast(*colours: Rgb) -> float:
    """WCAG 2's ratio."""
    darker, lighter = sorted(map(_luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def _luminance(colour: Rgb) -> float:
    parts = (each / 255 for each in colour)
    red, green, blue = (p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)
