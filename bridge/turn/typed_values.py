"""Numbers, dates and times as people type them. One that can be read two ways is not read."""

import re
import unicodedata
from datetime import date, datetime, time
from decimal import Decimal

from bridge.values.forms import THOUSANDS_OR_FRACTION

_MOST_CHARS = 64
_NUMBER = re.compile(
    r"([+-]?)(\d*|[1-9]\d{0,2}([ ',.])(?:\d\d(?:,\d\d)*,)?\d{3}(?:\3\d{3})*)(?:([.,])(\d+))?\.?"
)
_YEAR_FIRST = re.compile(r"(\d{4}) ?([-/.]) ?(\d\d?) ?\2 ?(\d\d?)\.?")
_YEAR_LAST = re.compile(r"(\d\d?) ?([-/. ]) ?(\d\d?) ?\2 ?(\d{4})\.?")
_FILLERS = {"st", "nd", "rd", "th", "of", "the", "de", "del", "er", "le", "o"}
_MONTHS = (
    "january januar janvier enero janeiro",
    "february februar fevrier febrero fevereiro",
    "march marz maerz mars marzo marco",
    "april avril abril",
    "may mai mayo maio",
    "june juni juin junio junho",
    "july juli juillet julio julho",
    "august aout agosto",
    "september septembre septiembre setembro",
    "october oktober octobre octubre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dezembro",
)
_CLOCK = r"(\d\d?)(?: ?[:.h] ?(\d\d)(?::(\d\d))?)? ?(?:([ap])\.? ?m\.?|(h|uhr))?"
_DAY_AND_CLOCK = re.compile(rf"(.*\d{{4}}.*?)(?:,? (?:(?:at|um|a|as|a las) )?|t)({_CLOCK})")
_WITH_OFFSET = re.compile(r"\d{4}-\d\d-\d\d[t ][\d:.]+(z|[+-]\d\d:\d\d)")


class AmbiguousError(ValueError):
    def __init__(self, first: str, second: str) -> None:
        super().__init__("it can be read two ways")
        self.readings = {"first": first, "second": second}


def read_number(typed: str, *, whole: bool) -> Decimal:
    """Raises ValueError, as the others here do."""
    text = _tidy(typed).replace("\u2212", "-").replace("\u2019", "'").removesuffix(".")
    if THOUSANDS_OR_FRACTION.fullmatch(text) and not whole:
        raise AmbiguousError(re.sub("[.,]", "", text), f"{text}0")
    if THOUSANDS_OR_FRACTION.fullmatch(text):
        return Decimal(re.sub("[.,]", "", text))
    found = _NUMBER.fullmatch(text)
    if not found or not (found[2] or found[5]) or (found[3] and found[3] == found[4]):
        raise ValueError("not a number")
    digits = re.sub(r"\D", "", found[2]) or "0"
    return Decimal(f"{found[1]}{digits}.{found[5] or ''}")


def read_date(typed: str, *, english: bool) -> date:
    text = _tidy(typed)
    if found := _YEAR_FIRST.fullmatch(text):
        return date(int(found[1]), int(found[3]), int(found[4]))
    if not (found := _YEAR_LAST.fullmatch(text)):
        return _in_words(text)
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    # Only in English does anyone put the month first between dots.
    if first > 12 or first == second or (found[2] == "." and not english):
        return date(year, second, first)
    if second > 12:
        return date(year, first, second)
    raise AmbiguousError(str(date(year, second, first)), str(date(year, first, second)))


def read_time(typed: str, *, english: bool) -> time:
    text = _tidy(typed)
    if not (found := re.fullmatch(_CLOCK, {"noon": "12:00"}.get(text, text))):
        raise ValueError("not a time")
    hour, minute, second = (int(each or 0) for each in found.groups()[:3])
    if found[4] and not 1 <= hour <= 12:
        raise ValueError("not a time")
    if found[4]:
        hour = hour % 12 + 12 * (found[4] == "p")
    elif english and len(found[1]) == 1 and hour and "h" not in text:
        raise AmbiguousError(f"0{hour}:{minute:02}", f"{hour + 12}:{minute:02}")
    return time(hour, minute, second)


def read_datetime(typed: str, *, english: bool) -> datetime:
    """It has no zone, unless it is in ISO's form and has an offset."""
    if _WITH_OFFSET.fullmatch(text := _tidy(typed)):
        return datetime.fromisoformat(text.upper())
    if not (found := _DAY_AND_CLOCK.fullmatch(text)):
        raise ValueError("not a date and a time")
    try:
        day = read_date(found[1], english=english)
    except AmbiguousError as doubt:
        raise AmbiguousError(*(f"{each} {found[2]}" for each in doubt.readings.values())) from None
    try:
        return datetime.combine(day, read_time(found[2], english=english))
    except AmbiguousError as doubt:
        raise AmbiguousError(*(f"{day} {each}" for each in doubt.readings.values())) from None


def _in_words(text: str) -> date:
    words = [each for each in re.findall(r"\d+|[^\W\d]+", text) if each not in _FILLERS]
    name, *others = [each for each in words if not each.isdigit()] or [""]
    day, year = sorted((each for each in words if each.isdigit()), key=len)
    months = [n for n, names in enumerate(_MONTHS, 1) if f" {name}" in f" {names}"]
    if others or len(name) < 3 or len(months) != 1 or len(year) != 4 or len(day) > 2:
        raise ValueError("not a date")
    return date(int(year), months[0], int(day))


def _tidy(typed: str) -> str:
    if len(text := " ".join(typed.split())) > _MOST_CHARS:
        raise ValueError("too long")
    # These would turn into digits of their own: 2² is not 22.
    if any(unicodedata.category(char) == "No" for char in text):
        raise ValueError("not in plain digits")
    return "".join(
        str(unicodedata.decimal(char, char))
        for char in unicodedata.normalize("NFKD", text).casefold()
        if unicodedata.category(char) not in ("Mn", "Cf")
    )
