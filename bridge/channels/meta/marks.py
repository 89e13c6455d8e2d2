"""What a message carries beside its sender's words, as the agent reads it."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json

# An ad's pictures are long links that soon expire, and say nothing to an agent.
_PICTURES = {"image_url", "photo_url", "video_url", "thumbnail_url"}


def mark(label: str, fields: Mapping[str, Any] | None = None) -> str:
    """The fields are one line of JSON, so no text in them can end the mark."""
    given = {name: value for name, value in (fields or {}).items() if value not in (None, "")}
    return f"[{label}: {to_json(given).decode()}]" if given else f"[{label}]"


def unsupported(kind: str | None = None) -> str:
    return mark("Something that cannot be read here", {"type": kind})


def referral(fields: Mapping[str, Any]) -> str:
    flat = {name: value for name, value in fields.items() if name != "ads_context_data"}
    if isinstance(ad := fields.get("ads_context_data"), dict):
        flat |= ad
    return mark("Came from", {name: flat[name] for name in flat if name not in _PICTURES})


def lines(texts: Iterable[str | None]) -> str:
    return "\n".join(filter(None, texts))
