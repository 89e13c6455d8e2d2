"""A form as a button that opens a modal, and what is entered there."""

from collections.abc import Mapping
from typing import Any, Required

from pydantic import BaseModel, Json, TypeAdapter
from typing_extensions import TypedDict

from bridge.channels import formatting
from bridge.channels.base import Refused
from bridge.channels.drawing import fits
from bridge.channels.slack import blocks
from bridge.channels.slack.blocks import Block, plain
from bridge.channels.slack.web import WebApi
from bridge.values.forms import Input, Option, ShownForm
from bridge.values.messages import Part, Target

OPENS = "threadbridge-form"
"""The button's `action_id`, and the modal's `callback_id`."""

_TITLE_CHARS, _LABEL_CHARS, _VALUE_CHARS = 24, 2000, 3000
_MAX_OPTIONS, _OPTION_VALUE_CHARS = 100, 150
_PICKERS = {"date": ("datepicker", "initial_date"), "time": ("timepicker", "initial_time")}


class Origin(BaseModel):
    """A submission names no conversation, so the modal carries it. Only Slack can change it."""

    token: str
    target: Target
    group: bool


class Picked(TypedDict):
    value: str


class Entered(TypedDict, total=False):
    value: str | None
    selected_date: str | None
    selected_time: str | None
    selected_option: Picked | None
    selected_options: list[Picked] | None


class State(TypedDict):
    values: dict[str, dict[str, Entered]]


class View(TypedDict):
    id: str
    private_metadata: Json[Origin]
    state: State


class Submitter(TypedDict, total=False):
    id: Required[str]
    username: str


class ViewSubmission(TypedDict):
    user: Submitter
    view: View


VIEW_SUBMISSION = TypeAdapter(ViewSubmission)


def draw(form: ShownForm) -> list[Part] | None:
    if not _fits(form):
        return None
    *parts, last = formatting.render(form.text, formatting.SLACK, blocks.SECTION_CHARS)
    opens = {**blocks.button(OPENS, form.open_label, value=form.token), "style": "primary"}
    drawn = [blocks.section(last.text), {"type": "actions", "elements": [opens]}]
    return [*parts, Part(last.text, {"blocks": drawn})]


async def show(api: WebApi, trigger: str, origin: Origin, form: ShownForm | str) -> None:
    if isinstance(form, str):
        view = {"title": plain("\N{EM DASH}"), "blocks": [{"type": "section", "text": plain(form)}]}
    elif _fits(form):
        view = {
            "title": plain(form.title if fits(form.title, _TITLE_CHARS) else form.open_label),
            "submit": plain(form.submit_label),
            "callback_id": OPENS,
            "private_metadata": origin.model_dump_json(),
            "blocks": list(map(_block, form.inputs)),
        }
    else:
        raise Refused("what has been typed since is past the limits of a modal")
    await api.post("views.open", {"trigger_id": trigger, "view": {"type": "modal", **view}})


def values_in(view: View) -> dict[str, Any]:
    state = view["state"]["values"]
    return {name: _value(each) for name, block in state.items() for each in block.values()}


def _value(entered: Entered) -> str | list[str] | None:
    if several := entered.get("selected_options"):
        return [each["value"] for each in several]
    if one := entered.get("selected_option"):
        return one["value"]
    return entered.get("value") or entered.get("selected_date") or entered.get("selected_time")


def _fits(form: ShownForm) -> bool:
    return all(fits(each, _TITLE_CHARS) for each in (form.open_label, form.submit_label)) and all(
        fits(each.title, _LABEL_CHARS)
        and fits(_hint(each), _LABEL_CHARS)
        and fits(each.initial, _VALUE_CHARS)
        and len(each.options) <= _MAX_OPTIONS
        and all(fits(option.label, blocks.LABEL_CHARS) for option in each.options)
        and all(0 < len(option.value) <= _OPTION_VALUE_CHARS for option in each.options)
        for each in form.inputs
    )


def _block(shown: Input) -> Block:
    element = {"action_id": "value", **_element(shown)}
    block = {"type": "input", "block_id": shown.name, "optional": not shown.required}
    hint = {"hint": plain(_hint(shown))} if _hint(shown) else {}
    return {**block, "label": plain(shown.title), "element": element, **hint}


def _element(shown: Input) -> Block:
    options, selected = list(map(_option, shown.options)), list(map(_option, shown.selected))
    if shown.kind == "choices":
        return _given(type="multi_static_select", options=options, initial_options=selected)
    if options:
        return _given(
            type="static_select", options=options, initial_option=next(iter(selected), None)
        )
    if picker := _PICKERS.get(shown.kind):
        return _given(type=picker[0], **{picker[1]: shown.initial})
    # Slack refuses a first value that is longer, so the gateway is left to say so.
    most = min(shown.max_length or _VALUE_CHARS, _VALUE_CHARS)
    return _given(
        type="plain_text_input",
        multiline=shown.multiline or "\n" in shown.initial,
        max_length=most if fits(shown.initial, most) else None,
        initial_value=shown.initial,
    )


def _given(**fields: Any) -> Block:
    return {name: value for name, value in fields.items() if value}


def _option(option: Option) -> Mapping[str, Any]:
    return {"text": plain(option.label), "value": option.value}


def _hint(shown: Input) -> str:
    return " ".join(filter(None, [shown.error and f"⚠️ {shown.error}", shown.description]))
