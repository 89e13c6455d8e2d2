"""What the kinds that speak another's protocol share: their keys, their requests, and extras."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Any, TypeVar

import aiohttp
from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BaseModel,
    ConfigDict,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import to_json
from yarl import URL

from bridge.agents.http.protocol import parse_answer
from bridge.agents.pauses import AudienceSetting
from bridge.agents.prompts import ModelCallingConfig
from bridge.agents.questions import Question
from bridge.agents.steps import Progress
from bridge.agents.streams import Streams, event_data, exchange
from bridge.agents.turn import Turn
from bridge.channels.network import Network, read_capped
from bridge.values.errors import AgentError
from bridge.values.json_text import json_object

OURS = "threadbridge"
"""The name under which each protocol carries what it has no word for."""
# Short of the turn's deadline, so that an agent which hangs is an outage and not a failure.
PATIENCE = 0.8
_EVENTS = "text/event-stream"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_EXTRAS = (
    *("files", "cards", "suggestions", "steps", "say", "progress", "usage", "state"),
    *("schedule", "unschedule", "react", "handoff"),
)


def _headers(given: dict[str, SecretStr]) -> dict[str, SecretStr]:
    values = {name.strip().lower(): v.get_secret_value().strip() for name, v in given.items()}
    if not all(map(_HEADER_NAME.fullmatch, values)):
        raise ValueError("a header's name is one word, with no colon")
    if not all(value.isprintable() for value in values.values()):
        raise ValueError("a header's value is one line")
    return {name: SecretStr(value) for name, value in values.items()}


class RemoteConfig(ModelCallingConfig):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: AnyHttpUrl
    headers: Annotated[dict[str, SecretStr], AfterValidator(_headers)] = {}
    approver: AudienceSetting = "operator"
    identify_sender: bool = False
    """Whether the agent is told the sender's id, name and claims."""

    @model_validator(mode="after")
    def _one_authorization(self) -> "RemoteConfig":
        if (self.url.username or self.url.password) and "authorization" in self.headers:
            raise ValueError("takes a password in url or an Authorization header, and not both")
        return self

    @property
    def calls_tools(self) -> bool:
        return True

    def about(self, turn: Turn) -> dict[str, Any]:
        told: dict[str, Any] = {
            "generation": turn.generation,
            "route": turn.route,
            "channel": turn.channel,
            "group": turn.group,
            "language": turn.sender.language,
            "timezone": str(turn.timezone),
        }
        return {OURS: told | ({"sender": turn.sender} if self.identify_sender else {})}


class Shape(BaseModel):
    """Part of a protocol's JSON. Both protocols grow by new keys, and some encoders write null."""

    model_config = ConfigDict(alias_generator=to_camel, cache_strings=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict) and None in value.values():
            return {key: each for key, each in value.items() if each is not None}
        return value


S = TypeVar("S", bound=Shape)


def read_as(shape: type[S], value: object, what: str) -> S:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        fault = error.errors(include_input=False, include_url=False)[0]
        invalid = AgentError(f"the agent's {what} is not valid: {fault['type']}")
        # The agent's own keys could be made of anything, so they stay out of the log.
        invalid.add_note(f"At {'.'.join(map(str, fault['loc']))}: {fault['msg']}")
        raise invalid from None


Objects = AsyncGenerator[dict[str, Any]]


class Endpoint:
    def __init__(self, config: RemoteConfig, network: Network) -> None:
        self.url = URL(str(config.url), encoded=True)
        self._headers = {name: v.get_secret_value() for name, v in config.headers.items()}
        self._network, self._streams = network, Streams()

    @asynccontextmanager
    async def request(
        self, url: URL, body: object, headers: dict[str, str], silence_s: float
    ) -> AsyncIterator[Objects]:
        """The answer's events, or its one object. With no body, it is a GET."""
        async with (
            exchange(
                self._network,
                "GET" if body is None else "POST",
                url,
                data=None if body is None else to_json(body),
                headers={"content-type": "application/json", **headers, **self._headers},
                timeout=aiohttp.ClientTimeout(connect=5, sock_read=silence_s),
            ) as got,
            aclosing(self._objects(got)) as objects,
        ):
            yield objects

    async def _objects(self, got: aiohttp.ClientResponse) -> Objects:
        if got.content_type != _EVENTS:
            if (whole := json_object(await read_capped(got))) is None:
                raise AgentError("the agent answered with neither events nor JSON: check its url")
            yield whole
            return
        async with aclosing(self._streams.gulps(got, b"\n\n")) as gulps:
            async for gulp in gulps:
                for data in event_data(gulp):
                    if (event := json_object(data)) is not None:
                        yield event
                    elif not got.content.at_eof():  # or else it was cut there
                        raise AgentError("the agent sent an event that is not a JSON object")


def noted(turn: Turn, name: str) -> list[Any]:
    """What this turn's runs have stored under that name, oldest first."""
    return [each[name] for each in turn.steps.progress if isinstance(each, dict) and name in each]


async def note(turn: Turn, **values: Any) -> None:
    await turn.steps.store(Progress(values))


def answer_to(turn: Turn, question: Question, key: str) -> str:
    """Pauses the turn until there is one."""
    for given in reversed(turn.answers):
        if given.key == key and given.question == question:
            return given.answer
    return turn.pause(question, key)


async def take_extra(turn: Turn, extra: object, source: str = "") -> None:
    """Keys of the `http` kind's answer. Each is taken once, however often its source is read."""
    if not isinstance(extra, dict) or extra.keys() - set(_EXTRAS):
        raise AgentError(
            f"the agent's {OURS} is not an object with keys among: {', '.join(_EXTRAS)}"
        )
    answer = parse_answer(to_json(extra))
    if extra.keys() == {"progress"}:
        await answer.report(turn)
    elif (digest := turn.steps.digest(source, extra)) not in noted(turn, "taken"):
        await answer.report(turn)
        await note(turn, taken=digest, extra={**extra, "steps": None})


def apply_extras(turn: Turn) -> None:
    for extra in noted(turn, "extra"):
        parse_answer(to_json(extra)).apply(turn)
