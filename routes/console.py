"""The operator console: static files that work through the public doors."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator
from starlette.responses import RedirectResponse, Response

from bridge.agents.python import ECHO
from bridge.config.schemas import RouteSchema, route_schema
from bridge.values.errors import NotFoundError
from bridge.values.validation import fold

from .door import Call, Doors, Input

doors = Doors()

_FOLDER = Path(__file__).parent / "pages" / "console"
_SHARED = _FOLDER.parent / "chat" / "scaling.js"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # With no Trusted Types policy allowed, the browser itself refuses to parse a string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; media-src blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class OwnKey(BaseModel):
    name: str
    """What notes and assignments call it."""
    grants: list[str]
    routes: list[str] | None


class OfKind(Input):
    kind: Annotated[str, BeforeValidator(fold)] = "api"


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    return {
        path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in (*_FOLDER.iterdir(), _SHARED)
        if path.suffix in _MEDIA_TYPES
    }


def _serve(name: str) -> Response:
    if name not in _files():
        raise NotFoundError("the console has no such file")
    body, media_type = _files()[name]
    return Response(body, 200, _HEADERS, media_type)


@doors("GET", "/console")
async def get_console(call: Call) -> Response:
    """Open the operator console."""
    return _serve("index.html")


@doors("GET", "/console/", statuses=(308,))
async def go_to_console(call: Call) -> Response:
    """Go to the operator console."""
    return RedirectResponse("../console", 308)


@doors("GET", "/console/{name}")
async def get_console_file(call: Call, name: str) -> Response:
    """Fetch one of the console's scripts or styles."""
    return _serve(name)


@doors("GET", "/api/key", "send", "read", "operate", "write")
async def get_own_key(call: Call) -> OwnKey:
    """Show what the calling key may do."""
    name, routes = call.caller.name, call.caller.routes
    return OwnKey(
        name=name, grants=sorted(call.caller.grants), routes=sorted(routes) if routes else None
    )


@doors("GET", "/api/route-schema", "read", "write")
async def get_route_schema(call: Call, query: OfKind) -> RouteSchema:
    """Describe the keys of a route, and those of one kind of channel."""
    agents = sorted({ECHO, *call.gateway.agents.configs}) if call.caller.routes is None else []
    return route_schema(query.kind, agents)
