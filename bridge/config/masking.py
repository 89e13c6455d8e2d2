"""A route's table as the doors show it, and the way back from such a table to a real one."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import AnyUrl, SecretStr, ValidationError
from pydantic_core import to_json

from bridge.channels.rotating import OLD
from bridge.config.routes import RouteConfig
from bridge.values.errors import InvalidRequestError
from bridge.values.validation import explain

Path = tuple[str, ...]

MASK = str(SecretStr("any"))
# Shorter than the mask, of which someone may have deleted a part.
_PART_OF_A_MASK = "****"
_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]*://)(?P<login>[^/?#\s]*@)?(?P<host>[^/?#\s]*)"
    r"(?P<path>[^?#\s]*)(?P<query>\?[^#\s]*)?(?P<fragment>#\S*)?"
)
# Many services put the credential in the path, so only what plainly is none is shown.
_PLAIN_WORDS = re.compile(r"([a-z]{1,15}([-_.][a-z]{1,15}){0,3}|v[0-9]{1,2}(\.[0-9])?)?")
_PICKS_A_SERVER = re.compile(r"(.*_)?(kind|host|port|security|certificates)")
_SENT_NO_CREDENTIAL = ("callback_url", "webhook_url", "origins")


def masked(config: RouteConfig) -> dict[str, Any]:
    table = config.model_dump(mode="json")
    return table | {"channel": mask_urls(table["channel"])}


def unmasked(
    table: dict[str, Any], current: RouteConfig | None
) -> tuple[dict[str, Any], RouteConfig]:
    """The table with real values, and its config. A value that is just as `masked(current)` shows
    it stands for the one in `current`."""
    hidden, kept = _hidden(current) if current else {}, []

    def restore(value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            return {key: restore(each, (*path, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [restore(each, (*path, str(n))) for n, each in enumerate(value)]
        if isinstance(value, str) and (path, value) in hidden:
            kept.append(path)
            return hidden[path, value]
        return value

    whole = restore(table, ())
    config = _parse(whole, kept)
    if current and kept:
        _check_same_servers(current, config, kept)
    return whole, config


def mask_urls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mask_urls(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(mask_urls, value))
    if not (isinstance(value, str) and (url := _URL.fullmatch(value))):
        return value
    steps = (step if _PLAIN_WORDS.fullmatch(step) else MASK for step in url["path"].split("/"))
    shown = [url["scheme"], url["login"] and f"{MASK}@", url["host"], "/".join(steps)]
    if url["query"]:
        shown += ["?", "&".join(map(_mask_parameter, url["query"][1:].split("&")))]
    return "".join(filter(None, [*shown, url["fragment"] and f"#{MASK}"]))


def _mask_parameter(parameter: str) -> str:
    name, _, value = parameter.partition("=")
    return f"{name}={MASK}" if value and _PLAIN_WORDS.fullmatch(name) else MASK


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, (*path, str(key)))
    else:
        yield path, value


def _real(value: Any) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else str(value)


def _is_url(value: Any) -> bool:
    return isinstance(value, AnyUrl) or bool(isinstance(value, str) and _URL.fullmatch(value))


def _credentials(config: RouteConfig) -> dict[Path, str]:
    """The real values of all that may be masked."""
    leaves = _leaves(config.channel.model_dump(), ("channel",))
    return {path: _real(v) for path, v in leaves if isinstance(v, SecretStr) or _is_url(v)}


def _hidden(config: RouteConfig) -> dict[tuple[Path, str], str]:
    shown = dict(_leaves(masked(config)))
    hidden = {
        (path, shown[path]): real
        for path, real in _credentials(config).items()
        if MASK in shown.get(path, "")
    }
    # So a secret can become the old one, though nobody can read it back.
    return {
        ((*path[:-1], OLD + path[-1]), mask): real for (path, mask), real in hidden.items()
    } | hidden


def _parse(table: dict[str, Any], kept: list[Path]) -> RouteConfig:
    try:
        config = RouteConfig.model_validate_json(to_json(table))
    except ValidationError as error:
        for fault in error.errors():
            if fault["loc"][:1] == ("channel",) and isinstance(fault["input"], str):
                _refuse_mask(tuple(map(str, fault["loc"])), fault["input"])
        raise InvalidRequestError(explain(error)) from None
    for path, real in _credentials(config).items():
        if path not in kept:
            _refuse_mask(path, real)
    return config


def _refuse_mask(path: Path, value: str) -> None:
    if _PART_OF_A_MASK in unquote(value):
        raise InvalidRequestError(
            f"{'.'.join(path)}: has the asterisks of a mask. Give the whole real value or, to keep "
            "the one that this route has, leave it just as it was shown"
        )


def _servers(config: RouteConfig) -> dict[Path, str]:
    return {
        path: _real(value)
        for path, value in _leaves(config.channel.model_dump(), ("channel",))
        if path[1] not in _SENT_NO_CREDENTIAL
        and (_is_url(value) or _PICKS_A_SERVER.fullmatch(path[-1]))
    }


def _check_same_servers(current: RouteConfig, new: RouteConfig, kept: list[Path]) -> None:
    """Otherwise a key that may not see a credential could have it sent to a server of its own."""
    if moved := sorted({path for path, _ in _servers(new).items() ^ _servers(current).items()}):
        raise InvalidRequestError(
            f"{'.'.join(moved[0])}: changes where credentials are sent, so give the real value of "
            + ", ".join(map(".".join, kept))
        )
