"""A form as a card with inputs, which has no deadline, and what is entered there."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from bridge.channels import formatting
from bridge.channels.drawing import fits
from bridge.channels.google_chat import cards
from bridge.channels.google_chat.cards import Cards, Widget, escaped, paragraph
from bridge.channels.google_chat.payloads import Inputs
from bridge.values.forms import Input, ShownForm
from bridge.values.messages import Part

_MAX_ITEMS, _MOST_IN_VIEW = 100, 7
_EPOCH, _MS = date(1970, 1, 1), timedelta(milliseconds=1)


def draw(form: ShownForm, drawer: Cards) -> list[Part] | None:
    widgets = [widget for each in form.inputs for widget in _widgets(each)]
    # With no required widgets: Chat checks only some kinds, and the gateway all.
    widgets.append({"buttonList": {"buttons": [drawer.button(form.submit_label, form=form.token)]}})
    if len(widgets) > cards.MAX_WIDGETS or any(len(e.options) >= _MAX_ITEMS for e in form.inputs):
        return None
    *ahead, last = formatting.render(form.text, formatting.GOOGLE_CHAT, cards.TEXT_CHARS)
    card = cards.as_part(last.text, widgets)
    return [*ahead, card] if card else None


def values_in(inputs: Mapping[str, Inputs]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, entered in inputs.items():
        if picked := [each for each in entered.get("stringInputs", {}).get("value", ()) if each]:
            values[name] = picked[0] if len(picked) == 1 and not name.endswith("[]") else picked
        elif "dateInput" in entered:
            with suppress(OverflowError):
                values[name] = str(_EPOCH + entered["dateInput"].get("msSinceEpoch", 0) * _MS)
    return {name.removesuffix("[]"): value for name, value in values.items()}


def _widgets(shown: Input) -> list[Widget]:
    """An input's own label is cut to one line, so what does not fit there stands above it."""
    short = fits(shown.title, cards.LABEL_CHARS)
    lines = [not short and shown.title, shown.description, shown.error and f"⚠️ {shown.error}"]
    above = "<br>".join(escaped(line) for line in lines if line)
    own = {"name": shown.name, "label": shown.title}
    return [*([paragraph(above)] if above else ()), _input(shown, own)]


def _input(shown: Input, own: Widget) -> Widget:
    if shown.options:
        items = [
            {"text": each.label, "value": each.value, "selected": each in shown.selected}
            for each in shown.options
        ]
        if shown.kind == "choices":
            # One tick comes back just as a text does, so the name says that it is a list.
            own, kind = own | {"name": f"{shown.name}[]"}, "CHECK_BOX"
        elif shown.required and len(items) <= _MOST_IN_VIEW:
            kind = "RADIO_BUTTON"
        else:
            # A menu would otherwise begin with its first item chosen, and could not be cleared.
            blank = {"text": "\N{EM DASH}", "value": "", "selected": not shown.selected}
            items, kind = [blank, *items], "DROPDOWN"
        return {"selectionInput": {**own, "type": kind, "items": items}}
    if shown.kind == "date":
        if shown.initial:
            own |= {"valueMsEpoch": str((date.fromisoformat(shown.initial) - _EPOCH) // _MS)}
        return {"dateTimePicker": {**own, "type": "DATE_ONLY"}}
    # A time is typed: a picker would move it into the participant's zone.
    kind = "MULTIPLE_LINE" if shown.multiline or "\n" in shown.initial else "SINGLE_LINE"
    return {"textInput": {**own, "type": kind, "value": shown.initial}}
