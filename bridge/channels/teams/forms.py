"""A form is a card with inputs. An input's id says how its value is to be read."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from bridge.channels.teams import cards
from bridge.channels.teams.cards import Json
from bridge.values.forms import Input, ShownForm
from bridge.values.messages import Part

FORM = "form"
"""The key of the token, in the data of the button that sends it."""

_PICKERS = {"date": "Input.Date", "time": "Input.Time"}
_MOST_SPREAD_OUT = 6


def draw(form: ShownForm) -> Part | None:
    send = {"type": "Action.Submit", "title": form.submit_label, "data": {FORM: form.token}}
    inputs = [element for each in form.inputs for element in _described(each)]
    return cards.message([*cards.prose(form.text), *inputs, *cards.rows([send])])


def values(data: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in data.items():
        how, _, name = key.partition("_")
        if how == "text":
            found[name] = value
        elif how == "one" and isinstance(value, str):
            found[name] = unquote(value)
        elif how == "several" and isinstance(value, str):
            found[name] = [unquote(each) for each in value.split(",") if each]
    return found


def _described(field: Input) -> Iterator[Json]:
    yield {"label": field.title, "isRequired": field.required} | _input(field)
    if field.description:
        yield cards.aside(field.description)


def _input(field: Input) -> Json:
    if field.options:
        several = field.kind == "choices"
        # Teams joins what is picked with commas, so no value may have one.
        return {
            "type": "Input.ChoiceSet",
            "id": f"{'several' if several else 'one'}_{field.name}",
            "isMultiSelect": several,
            "style": "expanded" if len(field.options) <= _MOST_SPREAD_OUT else "compact",
            "choices": [{"title": o.label, "value": quote(o.value)} for o in field.options],
            "value": ",".join(quote(each.value) for each in field.selected),
        }
    box: Json = {"id": f"text_{field.name}"} | ({"value": field.initial} if field.initial else {})
    if field.kind in _PICKERS:
        return box | {"type": _PICKERS[field.kind]}
    # Numbers too, since Input.Number would round a decimal, and cannot show a wrong entry again.
    box |= {"type": "Input.Text", "isMultiline": field.multiline}
    box |= {"style": "Email"} if field.kind == "email" else {}
    return box | ({"maxLength": field.max_length} if field.max_length else {})
