"""A schedule, and the times at which it falls due."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from bridge.values.errors import InvalidRequestError
from bridge.values.times import zone_named

MAX_SCHEDULE_CHARS = 10_000
MOST_SCHEDULES = 25
LEAST_PERIOD_S = 60
_MOST_YEARS = 10
_MAX_CRON_CHARS = 400
_RUNS_LOOKED_AT = 100
_CRON_RULE = "cron has five fields: minute, hour, day of the month, month and day of the week"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class ScheduleError(InvalidRequestError, ValueError):
    """A schedule was refused. It names the argument and never quotes it, so it may be logged."""

    code = "invalid_schedule"


@dataclass(frozen=True, slots=True)
class Schedule:
    """One of the agent's schedules in a thread. With no `cron`, it runs once."""

    id: str
    text: str
    due_at: datetime
    """Its next run, in its zone."""
    cron: str | None = None
    zone: str = "UTC"


@dataclass(frozen=True, slots=True)
class When:
    """A time, as a caller has given it."""

    at: datetime | str | None = None
    after_seconds: float | None = None
    cron: str | None = None
    zone: tzinfo | str | None = None


def plan(
    schedule_id: str, text: str, when: When, *, now: float, zone: tzinfo, least_s: float
) -> Schedule:
    """`zone` holds unless `when` has one. A time that has passed means now."""
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_SCHEDULE_CHARS:
        raise ScheduleError(f"a schedule's text has 1 to {MAX_SCHEDULE_CHARS:,} characters")
    if (when.at, when.after_seconds, when.cron).count(None) != 2:
        raise ScheduleError("a schedule takes one of at, after_seconds and cron")
    if not (name := zone_named(str(when.zone or zone))):
        raise ScheduleError("zone must be the name of a time zone, such as Europe/Berlin or UTC")
    cron = None
    if when.cron is not None:
        due_at = _first_run(cron := _spelled(when.cron), name, now, least_s)
    elif when.at is not None:
        due_at = max(now, _seconds_at(when.at, ZoneInfo(name)))
    elif isinstance(when.after_seconds, int | float) and 0 <= when.after_seconds < math.inf:
        due_at = now + when.after_seconds
    else:
        raise ScheduleError("after_seconds is a number, and not below 0")
    if due_at > now + _MOST_YEARS * 366 * 86_400:
        raise ScheduleError(f"a schedule is at most {_MOST_YEARS} years ahead")
    return Schedule(
        schedule_id, text.encode(errors="replace").decode(), at(due_at, name), cron, name
    )


def at(seconds: float, zone: str) -> datetime:
    return datetime.fromtimestamp(seconds, ZoneInfo(zone))


def next_run(cron: str, zone: str, after: float) -> float | None:
    return next(_runs(cron, zone, after), None)


def _runs(cron: str, zone: str, after: float) -> Iterator[float]:
    from cronsim import CronSim

    # From an hour that the clocks repeat, the library starts in its first pass, which is over.
    return (run for each in CronSim(cron, at(after, zone)) if (run := each.timestamp()) > after)


def _spelled(typed: object) -> str:
    if not isinstance(typed, str) or len(typed) > _MAX_CRON_CHARS:
        raise ScheduleError(_CRON_RULE)
    fields = _NICKNAMES.get(typed.strip().lower(), typed).split()
    if len(fields) != 5:
        raise ScheduleError(_CRON_RULE)
    return " ".join(fields)


def _first_run(cron: str, zone: str, now: float, least_s: float) -> float:
    from cronsim import CronSimError

    try:
        # No cron runs more often than once a minute.
        runs = list(islice(_runs(cron, zone, now), _RUNS_LOOKED_AT if least_s > 60 else 1))
    except CronSimError as error:
        raise ScheduleError(f"{_CRON_RULE}; this has a {str(error).lower()}") from None
    if not runs:
        raise ScheduleError("this cron never runs")
    # By the clock's face, so that a daily run does not count as 23 hours in spring.
    faces = (at(run, zone).replace(tzinfo=None) for run in runs)
    if any(0 < (b - a).total_seconds() < least_s for a, b in pairwise(faces)):
        raise ScheduleError(f"a cron's runs are at least {least_s:g} seconds apart")
    return runs[0]


def _seconds_at(given: datetime | str, zone: tzinfo) -> float:
    try:
        time = datetime.fromisoformat(given.strip().upper()) if isinstance(given, str) else given
        return (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()
    except (ValueError, AttributeError, OverflowError):
        raise ScheduleError("at is a date with a time, such as 2030-01-31T09:00") from None
