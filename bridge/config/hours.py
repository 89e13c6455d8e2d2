"""A team's opening hours, as people type them: "Mon-Fri 9am-5pm, Sat 10-14, 2030-12-25 closed"."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import groupby

from bridge.config.notices import BUILT_IN, Notices

Day = int | date
"""A weekday, from 0 for Monday, or one date."""
Span = tuple[int, int]
"""Minutes from the day's midnight. The end may be in the next day."""

_NOON, _DAY = 720, 1440
_MOST_CHARS, _MOST_DATES = 5000, 366
_EXAMPLE = 'such as "Mon-Fri 9:00-17:30, Sat 10am-2pm"'
_TO = re.compile(r"\s*[-‐‑‒–—−]\s*|\s+(?:to|till|until|through|thru|bis|à|a)\s+")
_CLOCK = r"(?:noon|midday|midnight|\d\d?(?:[:.h]\d\d)?(?: ?[ap]\.?m\b\.?| ?h\b| ?uhr\b)?)"
_CLOCK_PARTS = re.compile(r"(\d+)(?:[:.h](\d\d))? ?([ap])?")
_DATE = r"\d{4}-\d\d-\d\d"
_NAME = r"[^\W\d]+(?:-feira)?\.?"
_TOKEN = re.compile(
    r"(?P<filler>[\s,;:&/]+|(?:and|from|on|open)\b)"
    rf"|(?P<dates>{_DATE}(?:-{_DATE})?)"
    rf"|(?P<span>{_CLOCK}-{_CLOCK})(?!\d)"
    r"|(?P<always>24/7|24 ?h(?:ours|rs)?\b|all day\b)"
    r"|(?P<closed>closed\b|off\b)"
    r"|(?P<days>daily\b|every ?day\b|weekdays?\b|weekends?\b)"
    rf"|(?P<names>{_NAME}(?:-{_NAME})?)"
)
_NAMED_TIMES = {"noon": "12pm", "midday": "12pm", "midnight": "12am"}


@dataclass(frozen=True, slots=True)
class OpeningHours:
    spans: dict[Day, list[Span]]
    zone: tzinfo

    def next_opening(self, moment: float) -> float | None:
        """None if the team is there at that moment."""
        opens, _ = next(self._stretches(moment))
        return opens if opens > moment else None

    def was_open_for(self, seconds: float, since: float, until: float) -> bool:
        for opens, closes in self._stretches(since):
            seconds -= max(0, min(closes, until) - opens)
            if seconds <= 0 or closes >= until:
                break
        return seconds <= 0

    def _stretches(self, start: float) -> Iterator[tuple[float, float]]:
        """The times from `start` on when it is open, by the clock on its wall."""
        day = datetime.fromtimestamp(start, self.zone).date() - timedelta(days=1)
        while True:
            midnight = datetime.combine(day, time(), self.zone)
            for span in sorted(self.spans.get(day, self.spans.get(day.weekday(), []))):
                opens, closes = ((midnight + timedelta(minutes=m)).timestamp() for m in span)
                if closes > start:
                    yield max(opens, start), closes
                    start = closes
            day += timedelta(days=1)


@lru_cache(maxsize=256)
def read_hours(typed: str) -> dict[Day, list[Span]]:
    """Raises ValueError. Later hours for a day are added to its earlier ones, or replace them if
    the two overlap."""
    if len(typed) > _MOST_CHARS:
        raise ValueError(f"has more than {_MOST_CHARS:,} characters")
    runs = [(timed, list(run)) for timed, run in groupby(_tokens(typed), _is_time)]
    if len(runs) == 1 and runs[0][0]:
        runs.append((False, [("days", "daily")]))
    if len(runs) % 2:
        raise ValueError(f"give each group of days its times, {_EXAMPLE}")
    hours: dict[Day, list[Span]] = {}
    for pair in zip(runs[::2], runs[1::2], strict=True):
        (_, days), (_, times) = sorted(pair)
        spans = _spans(times)
        for day in {day for kind, text in days for day in _days(kind, text)}:
            earlier = hours.get(day, [])
            apart = spans and all(a[1] <= b[0] or b[1] <= a[0] for a in earlier for b in spans)
            hours[day] = earlier + spans if apart else spans
    if not any(hours.get(weekday) for weekday in range(7)):
        raise ValueError(f"must be open on some day of the week, {_EXAMPLE}")
    return hours


def _tokens(typed: str) -> Iterator[tuple[str, str]]:
    lines = unicodedata.normalize("NFKC", typed).casefold().splitlines()
    text, at = ";".join(_TO.sub("-", " ".join(line.split()).strip(" -*•")) for line in lines), 0
    while at < len(text):
        if not (found := _TOKEN.match(text, at)):
            raise ValueError(
                f"cannot read {text[at : at + 20]!r}; write days and times, {_EXAMPLE}"
            )
        if found.lastgroup != "filler":
            yield found.lastgroup or "", found[0]
        at = found.end()


def _is_time(token: tuple[str, str]) -> bool:
    return token[0] in ("span", "always", "closed")


def _days(kind: str, text: str) -> list[Day]:
    if kind == "days":
        return [*range(5)] if "weekday" in text else [5, 6] if "weekend" in text else [*range(7)]
    if kind == "dates":
        try:
            start, end = date.fromisoformat(text[:10]), date.fromisoformat(text[-10:])
        except ValueError:
            raise ValueError(f"{text!r} has a date that does not exist") from None
        if not 0 <= (end - start).days < _MOST_DATES:
            raise ValueError(f"{text!r} must run forwards, for at most a year")
        return [start + timedelta(days=n) for n in range((end - start).days + 1)]
    ends = [_weekday(name.rstrip(".")) for name in text.replace("-feira", "").split("-")]
    return [(ends[0] + n) % 7 for n in range((ends[-1] - ends[0]) % 7 + 1)]


def _weekday(typed: str) -> int:
    # Two letters are usual only in English and German, and "Do" or "Di" is another day elsewhere.
    languages = ("en",) if len(typed) == 1 else ("en", "de") if len(typed) == 2 else BUILT_IN
    names = (enumerate(_day_names(language)) for language in languages)
    found = {n for each in names for n, name in each if f"{name}s".startswith(typed)}
    if len(found) != 1:
        raise ValueError(f"{typed!r} is not one day of the week; write days and times, {_EXAMPLE}")
    return found.pop()


@cache
def _day_names(language: str) -> list[str]:
    notices = Notices().translated(None, language, built_in=True)
    return [name.casefold() for name in notices.day_names]


def _spans(times: list[tuple[str, str]]) -> list[Span]:
    spans: list[Span] = []
    for kind, text in times:
        if kind == "closed" and len(times) > 1:
            raise ValueError("closed stands alone beside its days; list the open times instead")
        if kind != "closed":
            after = spans[-1][1] if spans else 0
            spans.append((0, _DAY) if kind == "always" else _span(text, after))
    return spans


def _span(text: str, after: int) -> Span:
    (start, start_sure), (end, end_sure) = map(_minutes, text.split("-"))
    if not start_sure and start < _NOON:
        # "1-5pm", or the second half of "9-12, 1-5".
        if ("p" in text and start + _NOON < end) or start < after:
            start += _NOON
        elif start < 6 * 60 and not end_sure:
            raise ValueError(
                f"{text!r} could be morning or afternoon; add am or pm, or write 05:00"
            )
    half_day = not start_sure or start <= _NOON or "p" in text
    if end <= start < end + _NOON and half_day and not end_sure:
        end += _NOON
    return start, end if end > start else end + _DAY


def _minutes(clock: str) -> tuple[int, bool]:
    """And whether it could not as well be twelve hours later."""
    found = _CLOCK_PARTS.match(_NAMED_TIMES.get(clock, clock))
    assert found is not None
    hour, minute, half = int(found[1]), int(found[2] or 0), found[3]
    if minute > 59 or hour * 60 + minute > _DAY or (half and not 1 <= hour <= 12):
        raise ValueError(f"{clock!r} is no time of day")
    if half:
        hour = hour % 12 + 12 * (half == "p")
    return hour * 60 + minute, bool(half) or hour > 12 or found[1].startswith("0")
