"""The route file."""

import os
import re
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PrivateAttr, ValidationError, model_validator

from bridge.agents.base import AgentConfig
from bridge.agents.python import ECHO
from bridge.config.routes import RouteConfig, Table, parse_kind
from bridge.values.errors import ConfigError
from bridge.values.threads import SLUG_RULE, is_slug
from bridge.values.validation import explain

DEFAULT_PATH = Path("bridge.toml")
_DEMO = {"routes": {"demo": {"agent": ECHO, "channel": {"kind": "api"}}}}
_VARIABLE = re.compile(r"\$(\$?)\{\s*([^}]*?)\s*\}")


class RouteFile(Table):
    agents: dict[
        str, Annotated[AgentConfig, BeforeValidator(partial(parse_kind, "threadbridge.agents"))]
    ] = {}
    routes: dict[str, RouteConfig] = {}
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
        return self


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
