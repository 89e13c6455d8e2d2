"""The pages of doors and of problem codes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from http import HTTPStatus
from pkgutil import resolve_name
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from .markdown import code, codes, contents, described, link, table
from .schemas import Json, Words, default_of
from .source import attribute_docs

_SECTIONS = {
    "messages": "Messages",
    "threads": "Threads",
    "history": "History",
    "operating": "Operators",
    "inbox": "Inbox",
    "schedules": "Events and schedules",
    "deliveries": "Deliveries",
    "setup": "Routes, keys and the audit log",
    "senders": "Senders and opt-outs",
    "people": "People and erasures",
    "monitoring": "Monitoring",
    "chat_page": "Web chat",
    "chat": "Web chat",
    "console": "Console",
}
_OTHER = "Other doors"
# Python 3.13 renamed this one.
_PHRASES = {413: "Content Too Large"}


class _WithAttributeDocs(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> Json:
        generated = super().generate_inner(schema)
        if schema["type"] in ("model", "dataclass"):
            own = self.resolve_ref_schema(generated).get("properties", {})
            for name, text in attribute_docs(schema["cls"]).items():
                if name in own:
                    own[name].setdefault("description", text)
        return generated


@cache
def _document() -> Any:
    # The source's folder is routes/, and only an installation calls it bridge.routes.
    describe = resolve_name("bridge.routes.openapi:describe_doors")
    return describe(resolve_name("bridge.routes.app:DOORS"), _WithAttributeDocs)


def _operations() -> dict[str, Json]:
    return {
        f"{method.upper()} {path}": operation
        for path, methods in _document()["paths"].items()
        for method, operation in methods.items()
    }


def _refusals(operation: Json) -> dict[str, list[str]]:
    return {
        status: problem["schema"]["allOf"][1]["properties"]["code"]["enum"]
        for status, response in operation["responses"].items()
        if (problem := response.get("content", {}).get("application/problem+json"))
    }


def _everywhere() -> set[str]:
    each = ({c for found in _refusals(op).values() for c in found} for op in _operations().values())
    return set.intersection(*each)


class _Doors:
    def __init__(self) -> None:
        self._schemas = _document()["components"]["schemas"]
        self._everywhere = _everywhere()
        self._met: list[str] = []
        self._words = Words("object", self._refer)

    def _refer(self, name: str) -> str:
        if name.startswith("Page_"):
            return "page of " + self._words.type_of(
                self._schemas[name]["properties"]["items"]["items"]
            )
        if not self._schemas[name].get("properties"):
            return self._words.type_of(self._schemas[name])
        if name not in self._met:
            self._met.append(name)
        return link(self._heading(name))

    def _heading(self, name: str) -> str:
        """Pydantic tells two models of one name apart by their modules."""
        *module, title = name.split("__")
        return f"{code(title)} of {module[-1]}" if module else code(title)

    def _fields(self, head: str, owner: Json) -> str:
        return table(
            (head, "Type", "Default", "Meaning"),
            (
                (code(k), self._words.type_of(v), default_of(k, owner), v.get("description", ""))
                for k, v in owner.get("properties", {}).items()
            ),
        )

    def door(self, name: str, operation: Json) -> Iterator[str]:
        yield f"### {code(name)}"
        summary = operation["summary"] or f"{name}: {described(None)}"
        description = re.sub(
            r" ?Needs the ([a-z ]+) grant\.$", r"\n\n**Grant:** \1", operation["description"]
        )
        yield f"{summary} {description}".replace(" \n", "\n").strip()
        query = [each for each in operation["parameters"] if each["in"] == "query"]
        properties = {each["name"]: each["schema"] for each in query}
        required = [each["name"] for each in query if each["required"]]
        yield self._fields("In the query", {"properties": properties, "required": required})
        if body := operation.get("requestBody"):
            model = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            yield self._fields("In the body", self._schemas[model])
        yield table(("Status", "Answer"), self._answers(operation))

    def _answers(self, operation: Json) -> Iterator[tuple[str, str]]:
        refusals = _refusals(operation)
        for status, response in operation["responses"].items():
            if status not in refusals:
                answer = response.get("content", {}).get("application/json")
                yield status, self._words.type_of(answer["schema"]) if answer else "no JSON"
            elif own := [each for each in refusals[status] if each not in self._everywhere]:
                yield status, codes(own)

    def objects(self) -> Iterator[str]:
        # The list grows as its objects refer to others.
        tables = {name: self._fields("Field", self._schemas[name]) for name in self._met}
        for name in sorted(tables, key=self._heading):
            yield from (f"### {self._heading(name)}", tables[name])


def doors() -> Iterator[str]:
    sections: dict[str, Json] = defaultdict(dict, {title: {} for title in _SECTIONS.values()})
    for name, operation in _operations().items():
        sections[_SECTIONS.get(operation["tags"][0], _OTHER)][name] = operation
    yield (
        "A door is an endpoint of the gateway's HTTP API. [Doors](../doors.md) shows how to call "
        "one, and explains keys and their grants. A running gateway serves this as OpenAPI 3.1, at "
        "`/openapi.json`. A page is `{items, next_cursor}`: pass that as `cursor` for the next."
    )
    yield (
        "An error has one of the [problem codes](problems.md). Besides those listed with it, any "
        f"door may answer {codes(sorted(_everywhere()))}."
    )
    yield (
        "A body is JSON in UTF-8. An unknown field or query parameter gets 400, as does a number "
        "that is not finite. Half of a surrogate pair is read as U+FFFD."
    )
    yield contents([*sections, "Objects"])
    writer = _Doors()
    for title, operations in sections.items():
        yield f"## {title}"
        yield table(
            ("Door", "Does"), ((link(code(n)), o["summary"]) for n, o in operations.items())
        )
        for name, operation in operations.items():
            yield from writer.door(name, operation)
    yield "## Objects"
    yield from writer.objects()


def problems() -> Iterator[str]:
    yield (
        "An error from a [door](doors.md) is RFC 9457 problem JSON, with `type`, `title`, "
        "`status`, `code` and `detail`. Branch on `code`; `detail` is for people. Every 409, 429 "
        "and 503 has `Retry-After`. A known path with another method gets 405 `method_not_allowed`."
    )
    for status, meanings in resolve_name("bridge.routes.codes:MEANINGS").items():
        yield f"## {status} {_PHRASES.get(status) or HTTPStatus(status).phrase}"
        yield table(("Code", "Meaning"), ((code(c), described(m)) for c, m in meanings.items()))
