"""Times are stored as seconds, and shown in UTC."""

from datetime import UTC, datetime
from functools import cache
from zoneinfo import available_timezones


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def maybe_moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)


def zone_named(typed: str) -> str | None:
    """A time zone's name, in its own spelling."""
    return _zones().get(typed.strip().lower().replace(" ", "_"))


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
