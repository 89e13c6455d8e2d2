"""The pages of settings, of the route file and of notices."""

from collections.abc import Iterable, Iterator

from bridge.agents.base import AgentConfig
from bridge.config.file_schema import route_file_schema
from bridge.config.notices import Notices
from bridge.config.routes import installed_kinds, load_kind
from bridge.config.settings import Settings

from .markdown import code, contents, described, link, table
from .schemas import Json, Words, default_of
from .source import attribute_docs

_HEADS = ("Type", "Default", "Meaning")
_ELSEWHERE = {
    "AgentConfig": link("Agents"),
    "RouteConfig": link("Routes"),
    "ChannelConfig": link("Channels"),
    "Notices": "[Notices](notices.md)",
}
_HEADINGS = {
    "Recent": "Recent history",
    "Summary": "Summarised history",
    "SpeechServer": "Speech server",
    "TeamConfig": "Team chat",
    "WebhookConfig": "Event webhook",
    "McpServer": "MCP server",
    "Wording": "Web chat wording",
    "bridge__channels__twilio__config__Template": "Twilio template",
    "bridge__channels__whatsapp__config__Template": "WhatsApp template",
}


def settings() -> Iterator[str]:
    schema, docs, words = Settings.model_json_schema(), attribute_docs(Settings), Words("", str)
    yield (
        "Settings are environment variables. The `threadbridge` command also reads `.env` in the "
        "current folder, and the environment wins. An empty value counts as unset. "
        "[Configuration](../configuration.md) has an example."
    )
    yield table(
        ("Variable", *_HEADS),
        (
            (
                code(f"BRIDGE_{key.upper()}"),
                words.type_of(each),
                default_of(key, schema),
                described(docs.get(key)),
            )
            for key, each in schema["properties"].items()
        ),
    )


class _Tables:
    """Writes tables of keys, each followed by those that it is the first to refer to."""

    def __init__(self, definitions: Json) -> None:
        self._definitions = definitions
        self._met: list[str] = []
        self._words = Words("table", self._refer)

    def _refer(self, name: str) -> str:
        if name not in _ELSEWHERE and name not in self._met:
            self._met.append(name)
        return _ELSEWHERE.get(name) or link(_HEADINGS.get(name, name))

    def of(self, owner: Json, keys: Iterable[str] | None = None) -> Iterator[str]:
        known, own = len(self._met), owner["properties"]
        yield table(
            ("Key", *_HEADS),
            (
                (
                    code(key),
                    self._words.type_of(own[key]),
                    default_of(key, owner),
                    described(own[key].get("description")),
                )
                for key in (own if keys is None else keys)
            ),
        )
        for name in self._met[known:]:
            yield f"#### {_HEADINGS.get(name, name)}"
            yield from self.of(self._definitions[name])

    def of_kinds(self, group: str, shared: Json) -> Iterator[str]:
        models = {kind: load_kind(group, kind) for kind in installed_kinds(group)}
        # Another package's kinds would make the page depend on what is installed.
        ours = {
            kind: each for kind, each in models.items() if each.__module__.startswith("bridge.")
        }
        yield f"The kinds: {contents(map(code, ours))}"
        for kind, model in ours.items():
            owner = self._definitions[model.__name__]
            keys = [k for k, v in owner["properties"].items() if k != "kind" and v != shared.get(k)]
            yield f"### {code(kind)}"
            yield from self.of(owner, sorted(keys, key=lambda key: key not in owner["required"]))


def route_file() -> Iterator[str]:
    schema = route_file_schema()
    definitions = schema["definitions"]
    tables = _Tables(definitions)
    plain = definitions["PythonAgentConfig"]["properties"]
    shared = {key: plain[key] for key in AgentConfig.model_fields if key != "kind"}
    yield (
        "The route file, `bridge.toml`, says which agent answers on which channel. Any single "
        'value may be `"${NAME}"`, which reads an environment variable. '
        "[Configuration](../configuration.md) has an example."
    )
    yield contents(["Top level", "Routes", "Agents", "Channels"])
    yield "## Top level"
    yield from tables.of(schema)
    yield "## Routes"
    yield "The keys of `[routes.NAME]`."
    yield from tables.of(definitions["RouteConfig"])
    yield "## Agents"
    yield "`[agents.NAME]` takes a `kind`, that kind's keys, and these."
    yield from tables.of({"properties": shared})
    yield from tables.of_kinds("threadbridge.agents", shared)
    yield "## Channels"
    yield (
        "`[routes.NAME.channel]` takes a `kind` and that kind's keys. "
        "[Each channel's page](../channels/README.md) says where to get their values."
    )
    yield from tables.of_kinds("threadbridge.channels", {})


def notices() -> Iterator[str]:
    keys = route_file_schema()["definitions"]["Notices"]["properties"]
    texts = {key: code(" ".join(text.split())) if text else "" for key, text in Notices()}
    of_forms = [key for key in texts if key.startswith("form_")]
    yield (
        "A notice is what the gateway itself says to someone who writes to it. A route can "
        "[reword or translate](../configuration.md#notices) each one. An empty one is not "
        "sent. A word in braces is filled in."
    )
    yield table(
        ("Key", "When", "Default"),
        (
            (code(key), described(keys[key].get("description")), text)
            for key, text in texts.items()
            if key not in of_forms
        ),
    )
    yield "## Forms"
    yield "The buttons, hints and errors of [a form](../forms.md). None can be empty."
    yield table(("Key", "Default"), ((code(key), texts[key]) for key in of_forms))
