"""The route file, and a route's configuration, from there or from the doors.

A table's `kind` names an entry point. Only the kinds in use are imported.
"""

import os
import re
import sys
import tomllib
from collections.abc import Mapping
from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from bridge.agents.base import AgentConfig
from bridge.agents.python import ECHO
from bridge.channels.base import ChannelConfig
from bridge.config.hours import OpeningHours, read_hours
from bridge.config.notices import Notices
from bridge.config.settings import Seconds
from bridge.config.team import TeamConfig, WebhookConfig, check_webhook_names
from bridge.values.errors import ConfigError
from bridge.values.languages import Language
from bridge.values.schedules import LEAST_PERIOD_S, MOST_SCHEDULES
from bridge.values.threads import SLUG_RULE, is_slug
from bridge.values.times import zone_named
from bridge.values.validation import explain, fold, not_true

AnyCase = BeforeValidator(fold)
Tokens = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(not_true)]

ALLOW_CHOICES = 'a list of senders, "pairing" or "everyone"'

DEFAULT_PATH = Path("bridge.toml")
_DEMO = {"routes": {"demo": {"agent": ECHO, "channel": {"kind": "api"}}}}
_VARIABLE = re.compile(r"\$(\$?)\{\s*([^}]*?)\s*\}")


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True
    )


def _zone(typed: object) -> object:
    if not isinstance(typed, str):
        return typed
    if not (name := zone_named(typed)):
        raise ValueError("must be the name of a time zone, such as Europe/Berlin or UTC")
    return name


def _hours(typed: object) -> object:
    """A text, a list of texts, or a table from days to their times."""
    if isinstance(typed, dict):
        typed = [f"{days} {_joined(times) or 'closed'}" for days, times in typed.items()]
    if isinstance(text := _joined(typed), str):
        read_hours(text)
    return text


def _joined(typed: object) -> object:
    return "; ".join(map(str, typed)) if isinstance(typed, list) else typed


def _allow(typed: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(fold(typed))
    except ValidationError:
        raise ValueError(f"must be {ALLOW_CHOICES}") from None


def parse_kind(group: str, table: object) -> Any:
    if isinstance(table, BaseModel):
        return table
    if not isinstance(table, dict):
        raise ValueError("must be a table")
    kind = fold(table.get("kind"))
    return load_kind(group, kind).model_validate({**table, "kind": kind})


def installed_kinds(group: str) -> list[str]:
    return sorted(_installed(group, *sys.path).names)


def load_kind(group: str, kind: object) -> Any:
    if not isinstance(kind, str) or kind not in installed_kinds(group):
        raise ValueError(f"kind must be one of {', '.join(installed_kinds(group))}")
    try:
        return _installed(group, *sys.path)[kind].load()
    except ImportError as error:
        raise ValueError(f"the kind {kind} needs the package {error.name}") from error


class RouteConfig(Table):
    agent: str
    channel: Annotated[
        SerializeAsAny[ChannelConfig], BeforeValidator(partial(parse_kind, "threadbridge.channels"))
    ]
    turns_per_hour: int = Field(120, ge=0, le=10**9)
    tokens_per_day: Tokens = 0
    sender_tokens_per_day: Tokens = 0
    timezone: Annotated[ZoneInfo, BeforeValidator(_zone)] = ZoneInfo("UTC")
    pace_sends: bool = True
    overlap: Annotated[Literal["queue", "merge", "interrupt"], AnyCase] = "queue"
    quiet_seconds: float = Field(1, ge=0, le=5)
    groups: Annotated[Literal["mention", "listen", "all", "off"], AnyCase] = "mention"
    reactions: Annotated[Literal["feedback", "turn", "off"], AnyCase] = "feedback"
    allow: Annotated[
        tuple[str, ...] | Literal["everyone", "pairing"] | None, WrapValidator(_allow)
    ] = None
    opt_outs: bool = True
    opt_out_words: tuple[str, ...] = ()
    opt_in_words: tuple[str, ...] = ()
    unknown_outcome: Annotated[Literal["resend", "hold"], AnyCase] = "resend"
    question_expiry_seconds: Seconds = 86_400
    progress: bool = True
    max_schedules: int = Field(MOST_SCHEDULES, ge=0, le=1000)
    least_schedule_seconds: Seconds = LEAST_PERIOD_S
    opening_hours: Annotated[str | None, BeforeValidator(_hours)] = None
    hand_back_seconds: Annotated[Seconds | None, BeforeValidator(not_true)] = None
    forget_idle_seconds: Seconds | None = None
    team: TeamConfig | None = None
    language: Language = "en"
    translate_notices: bool = True
    notices: Notices = Notices()

    @property
    def hours(self) -> OpeningHours | None:
        typed = self.opening_hours
        return OpeningHours(read_hours(typed), self.timezone) if typed else None

    def notices_in(self, language: str | None) -> Notices:
        return self.notices.translated(language, self.language, built_in=self.translate_notices)


def _tables(typed: object) -> object:
    if isinstance(typed, dict):
        raise ValueError("is a list of tables, so head each with [[webhooks]]")
    return typed


class RouteFile(Table):
    agents: dict[
        str, Annotated[AgentConfig, BeforeValidator(partial(parse_kind, "threadbridge.agents"))]
    ] = {}
    routes: dict[str, RouteConfig] = {}
    webhooks: Annotated[tuple[WebhookConfig, ...], BeforeValidator(_tables)] = ()
    _path: Path | None = PrivateAttr(None)

    @property
    def path(self) -> Path | None:
        return self._path

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not all(name and name.isprintable() for name in self.agents):
            raise ValueError("agents: a name must be printable")
        for name, route in self.routes.items():
            if not is_slug(name):
                raise ValueError(f"routes.{name}: {SLUG_RULE}")
            if route.agent not in (known := {ECHO, *self.agents}):
                raise ValueError(
                    f"routes.{name}.agent: no agent is named {route.agent!r}; "
                    f"there are {', '.join(sorted(known))}"
                )
        check_webhook_names(self.webhooks, list(self.routes))
        return self


@cache
def _installed(group: str, *search_path: str) -> EntryPoints:
    """A scan reads a file of every package, which is too slow to repeat for each route."""
    return entry_points(group=group)


def load_route_file(path: Path | None) -> RouteFile:
    """The named file; or else bridge.toml, if there is one; or else the demo route."""
    if path is None and not DEFAULT_PATH.exists():
        return RouteFile.model_validate(_DEMO)
    path = path or DEFAULT_PATH
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        loaded = RouteFile.model_validate(_expand(tables, os.environ, ""))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}") from None
    except (tomllib.TOMLDecodeError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None
    loaded._path = path
    return loaded


def route_file_of(config: str | Path | Mapping[str, Any] | None) -> RouteFile:
    """From its path, or from its tables."""
    if not isinstance(config, Mapping):
        return load_route_file(Path(config) if config else None)
    try:
        return RouteFile.model_validate(config)
    except ValidationError as error:
        raise ConfigError(explain(error)) from None


def _expand(value: Any, variables: Mapping[str, str], key: str) -> Any:
    """Put variables in after parsing, so that no value can change the file's structure."""

    def lookup(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in variables:
            raise ConfigError(f"{key}: the variable {name} is not set")
        return variables[name]

    if isinstance(value, dict):
        return {k: _expand(v, variables, f"{key}.{k}".lstrip(".")) for k, v in value.items()}
    if isinstance(value, list):
        return [_expand(item, variables, key) for item in value]
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value
