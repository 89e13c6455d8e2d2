"""A form: what it asks for, how far it has been filled in, and how a channel is to show it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

MAX_FIELDS, MAX_CHOICES = 30, 100
WHOLE_FORM = ""
"""In place of a field's name, for an error that is no single field's."""

FieldKind = Literal[
    "text", "email", "integer", "number", "decimal", "boolean", "date", "time", "datetime",
    "choice", "choices",
]  # fmt: skip

THOUSANDS_OR_FRACTION = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True, slots=True, kw_only=True)
class FormField:
    name: str
    title: str
    kind: FieldKind
    description: str | None = None
    required: bool = True
    default: Any = None
    choices: tuple[Any, ...] = ()
    labels: tuple[str, ...] = ()
    """One for each choice."""
    multiline: bool = False
    limits: Mapping[str, Any] = field(default_factory=dict)
    """By their names in JSON Schema, such as `maxLength`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Form:
    text: str
    """The agent's own words."""
    title: str | None
    fields: tuple[FormField, ...]
    values: Mapping[str, Any] = field(default_factory=dict)
    """Null for a field that was skipped. One that `errors` names is as it was entered."""
    errors: Mapping[str, str] = field(default_factory=dict)
    by_field: bool = False
    """Whether it is being asked field by field."""
    asking: str | None = None
    """Then the field that this question is about, or "" when it asks which one to change."""

    @property
    def complete(self) -> bool:
        return not self.errors and len(self.values) == len(self.fields)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Option:
    value: str
    label: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Input:
    """A field, ready to draw. All its texts are plain."""

    name: str
    title: str
    kind: FieldKind
    description: str | None
    required: bool
    multiline: bool
    max_length: int | None
    options: tuple[Option, ...]
    """Of a boolean or a choice, to pick one; of choices, to pick several."""
    initial: str
    """What a text box starts with. A date is YYYY-MM-DD and a time HH:MM, or else it is blank."""
    selected: tuple[Option, ...]
    error: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ShownForm:
    text: str
    """Markdown. It names any errors too."""
    token: str
    """At most 32 ASCII characters, to come back in a `Submission` or a `FormPress`."""
    title: str
    inputs: tuple[Input, ...]
    open_label: str
    submit_label: str
    form: Form


def as_entered(value: object) -> str:
    """A value as a text that is read back as the same."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        text = format(Decimal(str(value)), "f").removesuffix(".0")
        return text + "0" * bool(THOUSANDS_OR_FRACTION.fullmatch(text))
    return "" if value is None else str(value)
