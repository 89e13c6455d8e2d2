"""The page of what an `http` agent is sent, and what it may answer."""

import ast
import inspect
from collections.abc import Iterator

from bridge.agents.http import protocol

from .markdown import code, described, link, table
from .schemas import Json, Words, default_of
from .source import attribute_docs


def protocol_page() -> Iterator[str]:
    yield (
        "[Agent kinds](../agent-kinds.md#write-an-agent-in-any-language) shows how to set up such "
        "an agent, and what each failing status does."
    )
    yield from _request()
    yield from _answer()


def _request() -> Iterator[str]:
    yield "## The request"
    yield (
        'Each run is one POST of `{"type": "turn", "timestamp": …, "data": …}`, signed as '
        "[Standard Webhooks](https://www.standardwebhooks.com) are. Its `webhook-id` header stays "
        "the same when a run is repeated with the same data. With a `forget_url`, that is sent the "
        "`type` `forget`, whose `data` is `{generation}`, and must answer 2xx."
    )
    doc = inspect.getdoc(protocol.describe_turn) or ""
    yield doc.replace("`Turn`", "[`Turn`](python.md#turn)")
    for node in ast.walk(ast.parse(inspect.getsource(protocol.describe_turn))):
        keys = filter(None, node.keys) if isinstance(node, ast.Dict) else ()
        for key in map(ast.literal_eval, keys):
            if code(key) not in doc:
                yield f"- {code(key)}: {described(None)}"


def _answer() -> Iterator[str]:
    schema, words = protocol.Answer.model_json_schema(), Words("object", _refer)

    def keys(name: str, owner: Json) -> str:
        docs = attribute_docs(getattr(protocol, name))
        # The keys of the objects within it mostly explain themselves.
        meaning = described if owner is schema else lambda text: text or ""
        return table(
            ("Key", "Type", "Default", "Meaning"),
            (
                (code(key), words.type_of(each), default_of(key, owner), meaning(docs.get(key)))
                for key, each in owner["properties"].items()
            ),
        )

    yield "## The answer"
    yield (
        "Answer with UTF-8 `text/plain`, with 204 for silence, or with one JSON object of at most "
        "50 MB. To stream, answer `application/x-ndjson`, or `text/event-stream` with one object "
        "in each event's `data`."
    )
    yield from (schema["description"], keys("Answer", schema))
    for name, owner in schema["$defs"].items():
        yield from (f"### {name.lstrip('_')}", keys(name, owner))


def _refer(name: str) -> str:
    return link(name.lstrip("_"))
