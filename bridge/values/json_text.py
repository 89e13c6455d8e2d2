"""The one reader of JSON from outside: the doors' bodies, and all that providers send."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import msgspec

from bridge.values.errors import InvalidRequestError

_HIGH, _LOW = r"\\u[dD][89abAB][0-9a-fA-F]{2}", r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF_A_PAIR = re.compile(f"{_HIGH}(?!{_LOW})|{_LOW}(?<!{_HIGH}{_LOW})")


def read_json(body: bytes) -> Any:
    """For a caller who can be told of a fault. Raises InvalidRequestError, naming it."""
    try:
        return _read(body, "strict", _REFUSING)
    except (ValueError, RecursionError) as error:
        # Python's words give a place, and none of the text.
        raise InvalidRequestError(f"the body is not valid JSON: {error}") from None


def json_value(body: bytes | str) -> Any:
    """For a provider, which can only send the same again, often with other people's messages.
    So a bad byte becomes U+FFFD and a number that is not finite None. None if it is not JSON."""
    try:
        return _read(body, "replace", _FORGIVING)
    except (ValueError, RecursionError):
        return None


def json_object(body: bytes | str) -> dict[str, Any] | None:
    value = json_value(body)
    return value if isinstance(value, dict) else None


def _read(body: bytes | str, bad_bytes: str, decoder: json.JSONDecoder) -> Any:
    try:
        # Several times as quick, and it refuses all that has to be mended or named.
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError):
        text = body if isinstance(body, str) else body.decode(errors=bad_bytes)
    # Text that a client cut in the middle of an emoji is still someone's message.
    if _HALF_A_PAIR.search(text) or "\\\\u" in text:
        # With escaped backslashes spelled otherwise, each one that is left begins an escape.
        text = _HALF_A_PAIR.sub("\ufffd", text.replace("\\\\", "\\u005c"))
    return decoder.decode(text.removeprefix("\ufeff"))


def _decoder(not_finite: Callable[[], float | None]) -> json.JSONDecoder:
    def number(spelled: str) -> float | None:
        return value if math.isfinite(value := float(spelled)) else not_finite()

    return json.JSONDecoder(parse_float=number, parse_constant=number)


def _refuse() -> None:
    raise ValueError("a number is not finite")


_REFUSING, _FORGIVING = _decoder(_refuse), _decoder(lambda: None)
