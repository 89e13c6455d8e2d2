"""The route file as JSON Schema, for editors. It is made from the models that read the file."""

import tomllib
from contextlib import suppress
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from bridge.agents.base import AgentConfig
from bridge.agents.transcribing import SpeechServer
from bridge.channels.base import ChannelConfig
from bridge.config.notices import Notices
from bridge.config.routes import RouteConfig, RouteFile, installed_kinds, load_kind
from bridge.values.history import Recent, Summary
from bridge.values.threads import SLUG_PATTERN

Json = dict[str, Any]

_AT = "#/definitions/"
_MODE: JsonSchemaMode = "validation"
_GROUPS = {AgentConfig: "threadbridge.agents", ChannelConfig: "threadbridge.channels"}
_TEXT: Json = {"type": "string"}
_VARIABLE = _TEXT | {"pattern": r"\$\{[^}]+\}"}
_NARROWING = {"enum", "const", "pattern", "format", "minLength", "maxLength"}
# Keys that the models fill in, or take under another spelling, before they check a table.
_IMPLIED_BY_OAUTH = ("imap_host", "smtp_host")
_SPELLINGS = {"colour": "color"}


class _Lenient(GenerateJsonSchema):
    """A key may take an object from Python, and that must not cost every other its schema."""

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> Json:
        return {}


def route_file_schema() -> Json:
    """A kind whose package is missing is left out."""
    kinds = {base: _loadable(group) for base, group in _GROUPS.items()}
    models: list[Any] = [RouteFile, RouteConfig, Notices, SpeechServer, Recent, Summary, *kinds]
    models += [model for group in kinds.values() for model in group.values()]
    found, shared = TypeAdapter.json_schemas(
        [(model, _MODE, TypeAdapter(model)) for model in models],
        ref_template=_AT + "{model}",
        schema_generator=_Lenient,
    )
    refs = {model: ref for (model, _), ref in found.items()}
    definitions: dict[str, Json] = shared["$defs"]

    def table(model: Any) -> Json:
        return definitions[refs[model]["$ref"].removeprefix(_AT)]

    for base, group in kinds.items():
        for kind, model in group.items():
            own = table(model)
            own["properties"]["kind"] = {"const": kind}
            own["required"] = sorted({"kind", *own.get("required", ())})
            _as_typed(own, refs)
        table(base).clear()
        table(base)["anyOf"] = [refs[model] for model in group.values()]
    _as_typed(table(RouteConfig), refs)
    table(RouteFile)["properties"]["routes"]["propertyNames"] = {"pattern": SLUG_PATTERN}
    table(Notices)["additionalProperties"] = refs[Notices]
    for key, each in table(Notices)["properties"].items():
        if key.startswith("form_"):
            each["description"] = "Part of a form's wording. It cannot be empty."
    for each in (Recent, Summary):
        table(each)["additionalProperties"] = False
    words = tomllib.loads((files("bridge.config") / "keys.toml").read_text(encoding="utf-8"))
    for definition in definitions.values():
        for key, value in definition.get("properties", {}).items():
            if key in ("events", "approvers"):
                value["anyOf"] = [{"type": value.pop("type"), "items": value["items"]}]
                value["anyOf"].append(value.pop("items"))
            if described := words.get(definition.get("title", ""), {}).get(key) or words["any"].get(
                key
            ):
                value.setdefault("description", described)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Threadbridge route file",
        **_for_toml(table(RouteFile)),
        "definitions": {name: _for_toml(each) for name, each in definitions.items()},
    }


def _loadable(group: str) -> dict[str, type[BaseModel]]:
    models = {}
    for kind in installed_kinds(group):
        with suppress(ValueError):
            models[kind] = load_kind(group, kind)
    return models


def _as_typed(table: Json, refs: dict[Any, Json]) -> None:
    """Add what validators take, which a model's types do not show."""
    texts = {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}
    projections = [
        {
            "type": "object",
            "properties": {key: {"anyOf": [{"type": "integer"}, refs[model]]}},
            "required": [key],
            "additionalProperties": False,
        }
        for key, model in (("recent", Recent), ("summary", Summary))
    ]
    shapes: dict[str, list[Json]] = {
        "history": [{"const": "all"}, *projections],
        "transcribe": [_TEXT, refs[SpeechServer]],
        "opening_hours": [texts, {"type": "object", "additionalProperties": texts}],
    }
    keys = table["properties"]
    keys |= {key: {"anyOf": shape} for key, shape in shapes.items() if key in keys}
    keys |= {other: dict(keys[key]) for key, other in _SPELLINGS.items() if key in keys}
    if "oauth" in keys:
        table["required"] = [key for key in table["required"] if key not in _IMPLIED_BY_OAUTH]


def _for_toml(schema: Json) -> Json:
    """TOML has no null, any single value may be a variable, and a number may stand for a text."""
    notes = {key: schema[key] for key in ("description", "default") if schema.get(key) is not None}
    rules = {k: v for k, v in schema.items() if k not in ("description", "default", "title")}
    for key in ("items", "additionalProperties"):
        if isinstance(rules.get(key), dict):
            rules[key] = _for_toml(rules[key])
    for key in rules.keys() & {"properties", "patternProperties"}:
        rules[key] = {name: _for_toml(each) for name, each in rules[key].items()}
    if "anyOf" in rules:
        rules["anyOf"] = [_for_toml(each) for each in rules["anyOf"] if each != {"type": "null"}]
    kind = rules.get("type")
    if kind == "string" and not rules.keys() & {"enum", "const"}:
        rules["type"] = ["string", "number"]
    if kind in ("integer", "number", "boolean") or rules.keys() & _NARROWING:
        rules = {"anyOf": [rules, _VARIABLE]}
    if isinstance(notes.get("default"), dict):
        del notes["default"]
    return notes | rules
