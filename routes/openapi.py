"""The OpenAPI document, made from the declarations that the doors really run on."""

import re
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from types import NoneType
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from starlette.responses import Response

from bridge.values.threads import SLUG_PATTERN

from .door import Door
from .problems import MEDIA_TYPE, WITH_RETRY_AFTER, Problem
from .refusals import refusals_of

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_PARTS: dict[str, JsonSchemaMode] = {
    "query": "validation",
    "body": "validation",
    "return": "serialization",
}
_PATH_PARAMETERS = {"route": {"type": "string", "pattern": SLUG_PATTERN}}
_ANY_SEGMENT = {"type": "string", "minLength": 1}


def describe_doors(
    doors: Sequence[Door], generator: type[GenerateJsonSchema] = GenerateJsonSchema
) -> Json:
    models = [
        ((number, part), mode, TypeAdapter(hint))
        for number, door in enumerate(doors)
        for part, mode in _PARTS.items()
        if (hint := door.hints.get(part, NoneType)) is not NoneType and not _is_raw(hint)
    ]
    models.append(((-1, "problem"), "serialization", TypeAdapter(Problem)))
    found, shared = TypeAdapter.json_schemas(
        models, ref_template=f"{_SCHEMAS}{{model}}", schema_generator=generator
    )
    schemas, components = {key: schema for (key, _), schema in found.items()}, shared["$defs"]
    paths: dict[str, Json] = defaultdict(dict)
    for number, door in enumerate(doors):
        own = {part: schemas.get((number, part)) for part in _PARTS}
        paths[re.sub(r":\w+}", "}", door.path)][door.method.lower()] = _operation(
            door, own, components
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Threadbridge", "version": version("threadbridge")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _is_raw(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Response)


def _operation(door: Door, own: dict[str, Json | None], components: Json) -> Json:
    summary, _, more = (door.handler.__doc__ or "").partition("\n")
    needs = f"Needs the {' or '.join(door.grants)} grant." if door.grants else ""
    content = {"content": {"application/json": {"schema": own["return"]}}} if own["return"] else {}
    operation: Json = {
        "operationId": door.action or door.handler.__name__,
        "tags": [door.handler.__module__.rpartition(".")[2]],
        "summary": summary,
        "description": " ".join(f"{more} {needs}".split()),
        "security": [{"key": []}] if door.grants else [],
        "parameters": _parameters(door, own["query"], components),
        "responses": {
            **{str(s): {"description": HTTPStatus(s).phrase, **content} for s in door.statuses},
            **{str(s): _refusal(s, codes) for s, codes in refusals_of(door).items()},
        },
    }
    if body := own["body"]:
        operation["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": body}},
        }
    return operation


def _refusal(status: int, codes: list[str]) -> Json:
    schema = {"allOf": [{"$ref": f"{_SCHEMAS}Problem"}, {"properties": {"code": {"enum": codes}}}]}
    response: Json = {
        "description": f"{HTTPStatus(status).phrase}: {', '.join(codes)}",
        "content": {MEDIA_TYPE: {"schema": schema}},
    }
    if status in WITH_RETRY_AFTER:
        response["headers"] = {"Retry-After": {"schema": {"type": "integer"}}}
    return response


def _parameters(door: Door, query: Json | None, components: Json) -> list[Json]:
    found: list[Json] = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": _PATH_PARAMETERS.get(name, _ANY_SEGMENT),
        }
        for name in re.findall(r"{(\w+)", door.path)
    ]
    if query:
        model = components[query["$ref"].removeprefix(_SCHEMAS)]
        found += [
            {
                "name": name,
                "in": "query",
                "required": name in model.get("required", ()),
                "schema": _not_null(schema),
            }
            for name, schema in model["properties"].items()
        ]
    return found


def _not_null(schema: Json) -> Json:
    """A query has no way to say null, but to leave the parameter out."""
    if options := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]:
        return {"anyOf": options} if len(options) > 1 else dict(options[0])
    return schema
