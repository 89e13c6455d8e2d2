"""The questions that the gateway words for an agent, and data as a person can read it."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bridge.agents.steps import as_json

_SLOT = re.compile(r"\{\s*([^{}\s]+)\s*\}")
# What no dialect takes for markup, a link or a mention, and nobody for the question's own words.
_PLAIN = re.compile(r"-?[^\W_]+(?:(?:[ /:-]|, |(?<=\d)[.,](?=\d))[^\W_]+)*")
_MOST_PLAIN_CHARS = 60
_NOTHING = "\N{EN DASH}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Wording:
    """The route's notices of these names, in one reader's language."""

    approval: str = "Allow this: {action}?"
    approvals: Mapping[str, str] = field(default_factory=dict)
    go_on: str = "Go on with {action}?"
    yes_label: str = "Yes"
    no_label: str = "No"
    stopped: str = "Stopped."

    def call(self, tool: str, arguments: object) -> str:
        """Arguments that the wording leaves out are listed, so that a yes covers nothing unseen."""
        given = as_json(arguments)
        named = given if isinstance(given, dict) else {}
        template = self.approvals.get(tool) or self.approval
        used = {key for key in _SLOT.findall(template) if key in named and _is_one(named[key])}
        if tool not in self.approvals:
            used = set()
        slots = {"action": name_of(tool)} | {key: self._value(named[key]) for key in used}
        rest = {key: value for key, value in named.items() if key not in used} if named else given
        details = "" if rest in (None, {}) else self.readable(rest)
        return f"{filled(template, slots)}\n\n{details}".strip()

    def readable(self, value: object) -> str:
        """As a Markdown list. A model may have written it, so it can neither add a line, hide a
        character nor become markup."""
        data = as_json(value)
        return self._value(data) if _is_one(data) else "\n".join(self._lines(data, ""))

    def _lines(self, data: object, indent: str) -> Iterator[str]:
        if isinstance(data, dict):
            items = [(f"{name_of(key)}: ", value) for key, value in data.items()]
        else:
            assert isinstance(data, list)
            items = [("" if _is_one(v) else f"#{n} ", v) for n, v in enumerate(data, 1)]
        for label, value in items:
            if _is_one(value):
                yield f"{indent}- {label}{self._value(value)}"
            else:
                yield f"{indent}- {label.rstrip()}"
                yield from self._lines(value, indent + "  ")

    def _value(self, value: object) -> str:
        if isinstance(value, bool):
            return self.yes_label if value else self.no_label
        return _NOTHING if value in (None, "", [], {}) else _inert(str(value))


def filled(template: str, slots: Mapping[str, str]) -> str:
    """In one pass, so that a value cannot name another slot. Other braces stay."""
    return _SLOT.sub(lambda found: slots.get(found[1], found[0]), template)


def name_of(identifier: str) -> str:
    spaced = identifier.replace("_", " ")
    return spaced if _PLAIN.fullmatch(spaced) else _inert(identifier or " ")


def _is_one(value: object) -> bool:
    return not (value and isinstance(value, dict | list))


def _inert(text: str) -> str:
    if len(text) <= _MOST_PLAIN_CHARS and _PLAIN.fullmatch(text):
        return text
    return f"`{visible(text.replace(chr(10), ' ↵ '))}`"


def visible(text: str) -> str:
    """With nothing that could close a code span or block, or hide from the reader."""
    return "".join(
        "\\u0060" if c == "`" else c if c == "\n" or c.isprintable() else json.dumps(c)[1:-1]
        for c in text
    )
