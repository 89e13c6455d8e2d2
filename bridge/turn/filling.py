"""What a sender's answer does to a form: a value for each field, or the reason why it is none."""

import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from bridge.agents.questions import Answered, Question
from bridge.agents.wording import filled
from bridge.config.notices import Notices
from bridge.threads.forms import YES_OR_NO, choices_of, pairs_of, skip_label
from bridge.threads.matching import match_answer
from bridge.turn import typed_values
from bridge.values.forms import WHOLE_FORM, Form, FormField, as_entered
from bridge.values.frozen import replace

_DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}")
_EMAIL = re.compile(r"[^@\s<>,]+@[^@\s<>,.]+(\.[^@\s<>,.]+)+")
_BETWEEN = re.compile(r"[,;\n]| (?:and|und|et|y|e|&|\+) ", re.IGNORECASE)
_MOST_LIST_CHARS, _MOST_EMAIL_CHARS = 4000, 254
_LIMITS = {
    "minimum": (operator.ge, "form_at_least"),
    "maximum": (operator.le, "form_at_most"),
    "exclusiveMinimum": (operator.gt, "form_above"),
    "exclusiveMaximum": (operator.lt, "form_below"),
    "minLength": (operator.ge, "form_too_short"),
    "maxLength": (operator.le, "form_too_long"),
    "minItems": (operator.ge, "form_too_few"),
    "maxItems": (operator.le, "form_too_many"),
}


class _InvalidError(Exception):
    """Its message is for the sender."""


@dataclass(frozen=True, slots=True)
class Filling:
    notices: Notices
    english: bool

    def after(self, given: Answered) -> Answered:
        """With the form as this answer leaves it."""
        if not (form := given.question.form):
            return given
        if given.entries is not None:
            form = self._fill(replace(form, by_field=False), given.entries, typed=False)
        elif form.asking is None:
            # It may be a question about the form as well as a value, so it fills no field.
            form = replace(form, by_field=True)
        elif form.asking != WHOLE_FORM:
            form = self._fill(form, {form.asking: given.answer}, typed=True)
        elif title := match_answer(given.question, given.answer):
            name = form.fields[given.question.choices.index(title)].name
            kept = {key: value for key, value in form.values.items() if key != name}
            form = replace(form, values=kept, errors={})
        return replace(given, form=form)

    def _fill(self, form: Form, entries: Mapping[str, Any], *, typed: bool) -> Form:
        values, errors = dict(form.values), dict(form.errors)
        errors.pop(WHOLE_FORM, None)
        for field in form.fields:
            if field.name in entries or not (typed or field.name in values):
                entry = entries.get(field.name)
                try:
                    values[field.name] = self._value(field, entry, typed=typed)
                    errors.pop(field.name, None)
                except _InvalidError as error:
                    values[field.name], errors[field.name] = entry, str(error)
        return replace(form, values=values, errors=errors)

    def _value(self, field: FormField, entry: Any, *, typed: bool) -> Any:
        if isinstance(entry, list) and len(entry) == 1 and field.kind != "choices":
            [entry] = entry
        entry = entry.strip() if isinstance(entry, str) else entry
        if entry in (None, "", []) or (typed and self._skips(field, entry)):
            if field.required:
                raise _InvalidError(self.notices.form_required)
            return None
        if field.kind == "choices":
            value: Any = self._several(field, entry, typed=typed)
        elif field.kind in ("choice", "boolean"):
            value = self._one(field, entry, typed=typed)
        elif isinstance(entry, list | dict | bool):
            raise _InvalidError(self.notices.form_not_valid)
        else:
            value = self._read(field, as_entered(entry))
        self._check(field, value)
        if not isinstance(value, Decimal):
            return value
        if field.kind == "decimal":
            return f"{value:f}"
        return int(value) if field.kind == "integer" else float(value)

    def _skips(self, field: FormField, text: str) -> bool:
        label = skip_label(field, self.notices)
        if offered := choices_of(field, self.notices):
            if chosen := _match(offered, text):
                return chosen == label
        elif field.kind == "choices" and _match(field.labels, text):
            return False
        # Someone may be called Skip.
        if field.required and field.kind == "text":
            return False
        return text in _DASHES or text.casefold().strip(" .!/") in (label.casefold(), "skip")

    def _one(self, field: FormField, entry: Any, *, typed: bool) -> Any:
        pairs = pairs_of(field, self.notices)
        by_label, text = {label: value for value, label in pairs}, as_entered(entry)
        # A typed number is a place in the list, and a submitted one is a value.
        if not typed and (exact := [value for value, _ in pairs if as_entered(value) == text]):
            return exact[0]
        if label := _match(tuple(by_label), text, numbered=typed):
            return by_label[label]
        if field.kind == "boolean" and (word := _match(tuple(YES_OR_NO), text, numbered=False)):
            return YES_OR_NO[word]
        raise _InvalidError(self.notices.form_not_a_choice)

    def _several(self, field: FormField, entry: Any, *, typed: bool) -> list[Any]:
        if not isinstance(entry, list):
            with suppress(_InvalidError):
                return [self._one(field, entry, typed=typed)]
            if len(text := as_entered(entry)) > _MOST_LIST_CHARS:
                raise _InvalidError(self.notices.form_not_a_choice)
            entry = text.split() if re.fullmatch(r"[\d ]+", text) else _BETWEEN.split(text)
        texts = set(filter(None, (as_entered(each).strip() for each in entry)))
        if not 0 < len(texts) <= 2 * len(field.choices):
            raise _InvalidError(self.notices.form_not_a_choice)
        picked = [self._one(field, each, typed=typed) for each in texts]
        return [each for each in field.choices if each in picked]

    def _read(self, field: FormField, text: str) -> Any:
        try:
            match field.kind:
                case "integer" | "number" | "decimal":
                    number = typed_values.read_number(text, whole=field.kind == "integer")
                    if field.kind != "integer" or number == number.to_integral_value():
                        return number
                case "date":
                    return typed_values.read_date(text, english=self.english).isoformat()
                case "time":
                    clock = typed_values.read_time(text, english=self.english)
                    return clock.isoformat("seconds" if clock.second else "minutes")
                case "datetime":
                    return typed_values.read_datetime(text, english=self.english).isoformat()
                case "email" if len(text) <= _MOST_EMAIL_CHARS and _EMAIL.fullmatch(text):
                    return text
                case "text":
                    return text.replace("\r\n", "\n")
        except typed_values.AmbiguousError as doubt:
            raise _InvalidError(filled(self.notices.form_ambiguous, doubt.readings)) from None
        except ValueError:
            pass
        kind = "number" if field.kind == "decimal" else field.kind
        raise _InvalidError(getattr(self.notices, f"form_not_{kind}"))

    def _check(self, field: FormField, value: Any) -> None:
        for key, (holds, notice) in _LIMITS.items():
            if (limit := field.limits.get(key)) is None:
                continue
            sized = key.endswith(("Length", "Items"))
            if sized != isinstance(value, str | list):
                continue
            if not holds(len(value) if sized else value, Decimal(str(limit))):
                words = getattr(self.notices, notice)
                raise _InvalidError(filled(words, {"limit": as_entered(limit)}))
        if (pattern := field.limits.get("pattern")) and field.kind in ("text", "email"):
            # This engine takes linear time. A pattern that it cannot read is left to the agent.
            with suppress(SchemaError):
                text = SchemaValidator(core_schema.str_schema(pattern=pattern))
                if not text.isinstance_python(value):
                    raise _InvalidError(self.notices.form_not_valid)


def _match(labels: tuple[str, ...], text: str, *, numbered: bool = True) -> str | None:
    return match_answer(Question("", labels), text, numbered=numbered)
