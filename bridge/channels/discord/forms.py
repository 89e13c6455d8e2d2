"""A form as a button that opens a modal, and what is entered there."""

from collections.abc import Sequence
from typing import Any

from typing_extensions import TypedDict

from bridge.channels import formatting
from bridge.channels.base import Refused
from bridge.channels.discord import components
from bridge.channels.discord.components import Json
from bridge.channels.discord.rest import Rest
from bridge.channels.drawing import fits
from bridge.values.forms import Input, ShownForm
from bridge.values.messages import Part

OPENS = "threadbridge-form:"
"""With the token, it is the `custom_id` of the button and of the modal."""

_MAX_INPUTS, _MAX_OPTIONS = 5, 25
_TITLE_CHARS, _NOTE_CHARS, _VALUE_CHARS = 45, 100, 4000
_SELECT, _TEXT_INPUT, _LABEL = 3, 4, 18
_MESSAGE, _MODAL, _EPHEMERAL = 4, 9, 1 << 6
_PLACEHOLDERS = {"date": "2030-01-31", "time": "14:30", "datetime": "2030-01-31 14:30"}


class Entered(TypedDict, total=False):
    custom_id: str
    value: str | None
    values: list[str] | None


class Labelled(TypedDict, total=False):
    component: Entered


def draw(form: ShownForm) -> list[Part] | None:
    if not _fits(form):
        return None
    *parts, last = formatting.render(form.text, formatting.DISCORD, components.TEXT_CHARS)
    opens = components.reply_button(form.open_label, OPENS + form.token)
    return [*parts, Part(last.text, {"components": components.rows([opens])})]


async def show(rest: Rest, callback: str, form: ShownForm | str) -> None:
    if isinstance(form, str):
        text = formatting.literal(form, formatting.DISCORD)
        kind, data = _MESSAGE, dict[str, Any](content=text, flags=_EPHEMERAL)
    elif _fits(form):
        title = form.title if fits(form.title, _TITLE_CHARS) else form.open_label
        labels = list(map(_labelled, form.inputs))
        kind, data = _MODAL, {"custom_id": OPENS + form.token, "title": title, "components": labels}
    else:
        raise Refused("what has been typed since is past the limits of a modal")
    await rest.call("POST", callback, {"type": kind, "data": data})


def values_in(labels: Sequence[Labelled]) -> dict[str, Any]:
    entered = (each.get("component", {}) for each in labels)
    return {each.get("custom_id", ""): each.get("value") or each.get("values") for each in entered}


def _fits(form: ShownForm) -> bool:
    return (
        len(form.inputs) <= _MAX_INPUTS
        and fits(form.open_label, _TITLE_CHARS)
        and all(
            fits(each.title, _TITLE_CHARS)
            and fits(each.description or "", _NOTE_CHARS)
            and fits(each.initial, _VALUE_CHARS)
            and len(each.options) <= _MAX_OPTIONS
            and all(fits(o.label, _NOTE_CHARS) for o in each.options)
            and all(o.value and fits(o.value, _NOTE_CHARS) for o in each.options)
            for each in form.inputs
        )
    )


def _labelled(shown: Input) -> Json:
    own = {"custom_id": shown.name, "required": shown.required}
    component = own | (_select(shown) if shown.options else _text_input(shown))
    label = {"type": _LABEL, "label": shown.title, "component": component}
    # An error that is too long to stand here is in the message above the button.
    notes = (shown.error and f"⚠️ {shown.error}", shown.description)
    note = next((each for each in notes if each and fits(each, _NOTE_CHARS)), None)
    return {**label, "description": note} if note else label


def _select(shown: Input) -> Json:
    options = [
        {"label": each.label, "value": each.value, "default": each in shown.selected}
        for each in shown.options
    ]
    counts = {
        "min_values": int(shown.required),
        "max_values": len(options) if shown.kind == "choices" else 1,
    }
    return {"type": _SELECT, "options": options, **counts}


def _text_input(shown: Input) -> Json:
    most = min(shown.max_length or _VALUE_CHARS, _VALUE_CHARS)
    fields = {
        "type": _TEXT_INPUT,
        "style": 2 if shown.multiline or "\n" in shown.initial else 1,
        "max_length": most if fits(shown.initial, most) else None,
        "value": shown.initial,
        "placeholder": _PLACEHOLDERS.get(shown.kind),
    }
    return {name: value for name, value in fields.items() if value}
