"""A JSON Schema's types and defaults, in words."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .markdown import code

Json = dict[str, Any]

_FORMATS = {"password": "secret", "uri": "URL", "date-time": "time", "path": "path"}
_BOUNDS = {
    "minimum": "from {}",
    "exclusiveMinimum": "above {}",
    "maximum": "up to {}",
    "maxLength": "up to {} characters",
    "maxItems": "up to {} items",
}
_NO_REAL_BOUND = 10**9


@dataclass(frozen=True)
class Words:
    mapping: str
    """What this format calls an object."""
    refer: Callable[[str], str]
    """From the name of a definition to the words for it."""

    def type_of(self, schema: Json) -> str:
        *others, last = dict.fromkeys(self._choices(schema)) or ["any"]
        return f"{', '.join(others)} or {last}" if others else last

    def _choices(self, schema: Json) -> Iterator[str]:
        kind = schema.get("type")
        if "$ref" in schema:
            yield self.refer(schema["$ref"].rpartition("/")[2])
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            for option in options:
                # The route file takes a variable for any value, and its page says so once.
                if option.get("type") != "null" and not option.get("pattern", "").startswith(r"\$"):
                    yield from self._choices(option)
        elif "enum" in schema or "const" in schema:
            yield from map(literal, schema.get("enum") or [schema["const"]])
        elif kind == "array":
            yield "list" + self._of(schema.get("items")) + _bounds(schema)
        elif kind == "object" and (keys := schema.get("properties")):
            yield from (f"`{{ {key} = … }}` ({self.type_of(each)})" for key, each in keys.items())
        elif kind == "object":
            yield self.mapping + self._of(schema.get("additionalProperties"))
        elif kind:
            kind = kind if isinstance(kind, str) else kind[0]
            words = _FORMATS.get(schema.get("format", "")) or kind.replace("string", "text")
            yield words + ("" if words == "URL" else _bounds(schema))

    def _of(self, schema: object) -> str:
        if not isinstance(schema, dict) or (words := self.type_of(schema)) == "any":
            return ""
        return f" of ({words})" if " or " in words else f" of {words}"


def _bounds(schema: Json) -> str:
    said = [
        words.format(f"{schema[key]:,.10g}")
        for key, words in _BOUNDS.items()
        if schema.get(key, _NO_REAL_BOUND) < _NO_REAL_BOUND
    ]
    return f" ({' '.join(said)})" if said else ""


def literal(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return code(f"{value:.0f}" if whole else json.dumps(value, ensure_ascii=False))


def default_of(key: str, owner: Json) -> str:
    if key in owner.get("required", ()):
        return "required"
    default = owner["properties"][key].get("default")
    return "" if default in (None, "", [], {}) else literal(default)
