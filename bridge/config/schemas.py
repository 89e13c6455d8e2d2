"""The keys that a route's table takes, as JSON Schema."""

from typing import Any

from pydantic import BaseModel

from bridge.config.routes import RouteConfig, installed_kinds, load_kind
from bridge.values.errors import InvalidRequestError

_CHANNELS = "threadbridge.channels"


class RouteSchema(BaseModel):
    kinds: list[str]
    """The kinds of channel that are installed."""
    agents: list[str]
    """Empty for a key that is limited to routes."""
    route: dict[str, Any]
    channel: dict[str, Any]
    """Of the kind that was asked for. A credential has the format `password`."""


def route_schema(kind: str, agents: list[str]) -> RouteSchema:
    """One kind at a time, since each is imported to be described."""
    try:
        model = load_kind(_CHANNELS, kind)
    except ValueError as error:
        raise InvalidRequestError(str(error)) from None
    return RouteSchema(
        kinds=installed_kinds(_CHANNELS),
        agents=agents,
        route=RouteConfig.model_json_schema(),
        channel=model.model_json_schema(),
    )
