"""Cards and buttons. Their fields are also their JSON, wherever they are stored, shown or taken."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Number
from typing import Any, ClassVar
from urllib.parse import quote

from bridge.values.errors import InvalidRequestError

MAX_LINE_CHARS = 1000
MAX_URL_CHARS = 4000
SHOWN_VALUE_CHARS = 200
"""How much a model is shown of the value of a button that has not been pressed."""

_WEB = r"https?://[^/?#\s\\]+(?:[/?#].*)?"
_IMAGE = re.compile(_WEB, re.IGNORECASE)
_LINK = re.compile(rf"{_WEB}|(?:mailto|tel):.+", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Each of these ends a link in some markup, and means the same once it is escaped.
_LOOSE_IN_URL = re.compile(r"[\s<>\"|\\^`{}]")


class InvalidReplyError(InvalidRequestError, ValueError):
    """It names the field and never quotes it, so it may be logged."""


@dataclass(frozen=True, slots=True)
class Button:
    """With a `url` it opens a link. Otherwise a press starts a turn, whose text is the label and
    whose value is `value`, or else the label."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    label: str
    """One line of up to 1,000 characters."""
    value: str | None = None
    """Any text. It is never sent to the provider."""
    _: KW_ONLY
    url: str | None = None
    """An `https:`, `http:`, `mailto:` or `tel:` link of up to 4,000 characters."""
    token: str | None = field(default=None, compare=False, repr=False)
    """What a press names it by. The gateway sets it, anew each time that the button is sent."""

    def __post_init__(self) -> None:
        _set(self, "label", _line(self.label, "a button's label"))
        if self.url is None:
            value = self.label if self.value is None else _text(self.value, "a button's value")
            _set(self, "value", value)
        elif self.value is None:
            rule = "a button's url starts with https://, http://, mailto: or tel:"
            _set(self, "url", _url(self.url, _LINK, rule))
        else:
            raise InvalidReplyError("a button has a value or a url, and not both")


@dataclass(frozen=True, slots=True)
class Card:
    """`text` is Markdown. The title, the fields and the labels are plain text."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "coerce_numbers_to_str": True}

    title: str
    """One line of up to 1,000 characters."""
    text: str | None = None
    _: KW_ONLY
    image_url: str | None = None
    """A public `https:` or `http:` URL of up to 4,000 characters. The provider or the reader's
    own program fetches it, and never the gateway."""
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Names of one line, each with a text or a number."""
    buttons: Sequence[Button] = ()
    """In Python, a text stands for the button with that label."""

    def __post_init__(self) -> None:
        _set(self, "title", _line(self.title, "a card's title"))
        if self.text is not None:
            text = _text(self.text, "a card's text")
            _set(self, "text", text if text.strip() else None)
        if self.image_url is not None:
            rule = "a card's image_url starts with https:// or http://"
            _set(self, "image_url", _url(self.image_url, _IMAGE, rule))
        _set(self, "fields", _fields(self.fields))
        _set(self, "buttons", as_buttons(self.buttons, "a card's buttons"))


def as_buttons(given: Iterable[Button | str], what: str) -> tuple[Button, ...]:
    """In Python, a text stands for the button with that label."""
    items = listed(given, (Button, str), f"{what} are a list of bridge.Button or of texts")
    return tuple(Button(each) if isinstance(each, str) else each for each in items)


def listed(given: object, kind: type | tuple[type, ...], rule: str) -> tuple[Any, ...]:
    if given is None:
        return ()
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InvalidReplyError(rule)
    items = tuple(given)
    if not all(isinstance(each, kind) for each in items):
        raise InvalidReplyError(rule)
    return items


_set = object.__setattr__


def _text(given: object, what: str) -> str:
    if not isinstance(given, str):
        raise InvalidReplyError(f"{what} is text, and not of type {type(given).__name__}")
    # Half of an emoji could not be stored.
    return given if given.isascii() else given.encode(errors="replace").decode()


def _line(given: object, what: str) -> str:
    line = " ".join(_CONTROL.sub(" ", _text(given, what)).split())
    if not 0 < len(line) <= MAX_LINE_CHARS:
        raise InvalidReplyError(f"{what} has 1 to {MAX_LINE_CHARS:,} characters")
    return line


def _url(given: object, form: re.Pattern[str], rule: str) -> str:
    url = _text(given, "a URL").strip()
    if len(url) > MAX_URL_CHARS:
        raise InvalidReplyError(f"a URL has at most {MAX_URL_CHARS:,} characters")
    if _CONTROL.search(url) or not form.fullmatch(url):
        raise InvalidReplyError(rule)
    scheme, _, rest = url.partition(":")
    if scheme.lower() == "tel":
        rest = "".join(rest.split())
    return f"{scheme.lower()}:{_LOOSE_IN_URL.sub(lambda found: quote(found[0]), rest)}"


def _fields(given: Any) -> dict[str, str]:
    rule = "a card's fields map each name, once, to a text or a number"
    pairs = listed(given.items() if isinstance(given, Mapping) else given, (tuple, list), rule)
    if not all(len(pair) == 2 and isinstance(pair[1], str | Number) for pair in pairs):
        raise InvalidReplyError(rule)
    fields = {_line(name, "a field's name"): _text(str(v), "a field").strip() for name, v in pairs}
    if len(fields) < len(pairs):
        raise InvalidReplyError(rule)
    return fields
