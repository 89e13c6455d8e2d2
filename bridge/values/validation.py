"""Pydantic's findings, in words for the person who typed the input."""

from collections.abc import Callable

from pydantic import ValidationError

_SHOWN = 5
_PLAIN = {"extra_forbidden": "unknown key", "missing": "is required"}


def fold(value: object) -> object:
    """Lets a fixed word be typed in any letter case."""
    return value.strip().lower() if isinstance(value, str) else value


def explain(error: ValidationError, name: Callable[[str], str] = str) -> str:
    """Each fault's key and cause. Values are left out, since they may be secrets."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False)[:_SHOWN]:
        key = name(".".join(map(str, fault["loc"]))).rstrip(".")
        cause = _PLAIN.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
        faults.append(f"{key}: {cause}" if key else cause)
    return "; ".join(faults)


def not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank")
    return text


def not_true(value: object) -> object:
    """For an amount whose key reads like a switch: Pydantic would take true for 1."""
    if value is True:
        raise ValueError("must be a number, and not true")
    return value
