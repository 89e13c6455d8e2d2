"""An invitation, or the answer to one, as text (RFC 5545, 5546)."""

import re
from collections.abc import Iterator

_MOST_CHARS = 500_000
_MOST_EVENTS = 10
_PROPERTY = re.compile(r'([\w-]+)((?:;(?:"[^"]*+"|[^":])*+)?):(.*)')
_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(?:T(\d\d)(\d\d)\d\d(Z?))?")
_METHODS = {"REQUEST": "invitation", "CANCEL": "cancellation", "COUNTER": "proposal of a new time"}
_SHOWN = {
    "SUMMARY": "Event",
    "DTSTART": "Starts",
    "DTEND": "Ends",
    "LOCATION": "Place",
    "COMMENT": "Comment",
    "DESCRIPTION": "Description",
}

_Event = dict[str, tuple[str, str]]
"""Each property's parameters and value."""


def described(calendar: str) -> list[str]:
    lines = re.sub(r"\n[ \t]", "", calendar[:_MOST_CHARS]).split("\n")
    method, events, inside = "", list[_Event](), list[str]()
    for found in filter(None, map(_PROPERTY.match, lines)):
        name, value = found[1].upper(), found[3].strip()
        if name == "BEGIN":
            inside.append(value.upper())
            events += [{}] if inside[-1] == "VEVENT" else []
        elif name == "END":
            del inside[-1:]
        elif name == "METHOD":
            method = value.upper()
        elif inside[-1:] == ["VEVENT"]:
            events[-1].setdefault(name, (found[2], value))
    return ["\n".join(_lines(event, method)) for event in events[:_MOST_EVENTS]]


def _lines(event: _Event, method: str) -> Iterator[str]:
    attendee = event.get("ATTENDEE", ("", ""))[0] if method == "REPLY" else ""
    if answer := _parameter(attendee, "PARTSTAT"):
        yield f"[Calendar answer: {answer.lower()}]"
    else:
        yield f"[Calendar {_METHODS.get(method, 'event')}]"
    # Google puts the note of whoever answers here.
    if note := _parameter(attendee, "X-RESPONSE-COMMENT"):
        event.setdefault("COMMENT", ("", note))
    for name, label in _SHOWN.items():
        parameters, value = event.get(name, ("", ""))
        if name.startswith("DT") and (at := _TIME.fullmatch(value)):
            clock = f"{at[4]}:{at[5]}" if at[4] else ""
            zone = "UTC" if at[6] else _parameter(parameters, "TZID")
            value = f"{at[1]}-{at[2]}-{at[3]} {clock} {zone}"
        value = re.sub(r"\\(.)", lambda found: "\n" if found[1] in "nN" else found[1], value)
        if value := value.strip():
            yield f"{label}: {value}"


def _parameter(parameters: str, name: str) -> str:
    found = re.search(rf'(?i);{name}=(?:"([^"]*)"|([^;]*))', parameters)
    return (found[1] or found[2] or "") if found else ""
