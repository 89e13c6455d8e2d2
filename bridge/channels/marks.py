"""How the parts of a message that are neither words nor files are written for the agent."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json

UNREADABLE = "[Something that cannot be read here]"
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What reading a part raises if its shape is not the one that we know."""

_ENDS_A_MARK = re.compile(r"[\]\r\n]")
# An ad's pictures are long links that soon expire, and say nothing to an agent.
_PICTURES = {"image_url", "photo_url", "video_url", "thumbnail_url"}


def mark(kind: str, *details: object) -> str:
    """`[Kind: one, two]`, without the details that are blank. Named fields, and text that could
    end the mark, are written as one line of JSON."""
    said = ", ".join(filter(None, map(_detail, details)))
    return f"[{kind}: {said}]" if said else f"[{kind}]"


def _detail(detail: object) -> str:
    if isinstance(detail, Mapping):
        detail = {name: value for name, value in detail.items() if value not in (None, "")}
    if detail in (None, "", {}):
        return ""
    if isinstance(detail, dict) or _ENDS_A_MARK.search(str(detail)):
        return to_json(detail).decode()
    return str(detail)


def unreadable(kind: str | None) -> str:
    """`kind` is the provider's name for it."""
    return mark(UNREADABLE.strip("[]"), kind)


def referral(fields: Mapping[str, Any]) -> str:
    """The ad or the link that led to a message, in Meta's fields."""
    flat = {name: value for name, value in fields.items() if name != "ads_context_data"}
    if isinstance(ad := fields.get("ads_context_data"), dict):
        flat |= ad
    return mark("Came from", {name: flat[name] for name in flat if name not in _PICTURES})


def lines(*each: str | None) -> str:
    return "\n".join(filter(None, each))


def poll(question: str, options: Iterable[str]) -> str:
    return lines(mark("Poll", question), *(f"- {option}" for option in options))


def item(label: str, text: str) -> str:
    """Of a list. Its later lines, which may be a list too, are indented under it."""
    return f"{label} " + text.replace("\n", "\n  ")


def table(rows: Iterable[Iterable[str]]) -> str:
    """A line for each row, so that a cell's own line ends and bars cannot shift a column."""
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def linked(label: str, url: str) -> str:
    return url if label in ("", url) else f"{label} ({url})"
