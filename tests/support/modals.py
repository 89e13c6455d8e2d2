"""Slack's and Discord's modals: what each refuses, and what it reports of one that is filled in."""

import re

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.views import View

from tests.support.scripting import units

TRIGGER_S = 3


def is_slack_view(view):
    try:
        View(**view).to_dict()
    except SlackObjectFormationError:
        return False
    inputs = [each for each in view["blocks"] if each["type"] == "input"]
    return (
        all(0 < units(view[key]["text"]) <= 24 for key in ("title", "submit") if key in view)
        and len(view["blocks"]) <= 100
        and len(view.get("private_metadata", "")) <= 3000
        and ("submit" in view or not inputs)
        and len({each["block_id"] for each in inputs}) == len(inputs)
        and all(map(_is_slack_input, inputs))
    )


def _is_slack_input(block):
    element = block["element"]
    options, most = element.get("options", ()), element.get("max_length", 3000)
    first = [*element.get("initial_options", ()), *filter(None, [element.get("initial_option")])]
    return (
        all(0 < units(block[key]["text"]) <= 2000 for key in ("label", "hint") if key in block)
        and len(options) <= 100
        and all(0 < units(o["text"]["text"]) <= 75 and 0 < len(o["value"]) <= 150 for o in options)
        and all(each in options for each in first)
        and 0 < units(element.get("initial_value", "x")) <= most <= 3000
        and re.fullmatch(r"\d{4}-\d\d-\d\d", element.get("initial_date", "2030-01-31"))
        and re.fullmatch(r"\d\d:\d\d", element.get("initial_time", "14:30"))
    )


def slack_state(view, values):
    state = {}
    for block in view["blocks"]:
        element, name = block["element"], block["block_id"]
        key, first = {
            "plain_text_input": ("value", "initial_value"),
            "datepicker": ("selected_date", "initial_date"),
            "timepicker": ("selected_time", "initial_time"),
            "static_select": ("selected_option", "initial_option"),
            "multi_static_select": ("selected_options", "initial_options"),
        }[element["type"]]
        entered = values.get(name, element.get(first))
        if name in values and "options" in element:
            by_value = {each["value"]: each for each in element["options"]}
            entered = [by_value[v] for v in entered] if type(entered) is list else by_value[entered]
        assert entered or block["optional"], "Slack would not let this be sent"
        state[name] = {element["action_id"]: {"type": element["type"], key: entered}}
    return {"values": state}


def is_discord_modal(modal):
    return (
        0 < units(modal["title"]) <= 45
        and 0 < len(modal["custom_id"]) <= 100
        and 0 < len(modal["components"]) <= 5
        and all(map(_is_discord_label, modal["components"]))
    )


def _is_discord_label(label):
    inner = label["component"]
    options, most = inner.get("options", ()), inner.get("max_length", 4000)
    return (
        label["type"] == 18
        and 0 < units(label["label"]) <= 45
        and 0 < units(label.get("description", "x")) <= 100
        and 0 < len(inner["custom_id"]) <= 100
        and 0 < units(inner.get("value", "x")) <= most <= 4000
        and len(options) <= 25
        and all(0 < units(each[key]) <= 100 for each in options for key in ("label", "value"))
        and sum(each["default"] for each in options) <= inner.get("max_values", 1)
        and (inner.get("min_values", 1) or not inner["required"])
    )


def discord_components(modal, values):
    def entered(inner):
        own, name = {key: inner[key] for key in ("type", "custom_id")}, inner["custom_id"]
        if "options" not in inner:
            return own | {"value": values.get(name, inner.get("value", ""))}
        picked = values.get(name, [each["value"] for each in inner["options"] if each["default"]])
        return own | {"values": picked if type(picked) is list else [picked]}

    return [{"type": 18, "component": entered(each["component"])} for each in modal["components"]]
