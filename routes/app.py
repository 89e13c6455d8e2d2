"""The ASGI application."""

from collections import defaultdict
from functools import cache, partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from bridge.gateway import Gateway
from bridge.runtime.news import Subject

from . import (
    chat,
    chat_page,
    console,
    deliveries,
    files,
    history,
    hooks,
    inbox,
    messages,
    monitoring,
    operating,
    people,
    schedules,
    senders,
    setup,
    threads,
)
from .budgets import SCOPE_KEY
from .door import Call, Door, Doors
from .downloads import ROOM_KEY
from .events import EventStream
from .openapi import describe_doors
from .problems import problem_response

# In the order that the OpenAPI document lists their doors.
_MODULES = [
    messages,
    chat_page,
    chat,
    threads,
    history,
    operating,
    inbox,
    schedules,
    deliveries,
    setup,
    senders,
    people,
    files,
    monitoring,
    console,
]
_own = Doors()


@_own("GET", "/openapi.json")
async def get_openapi(call: Call) -> dict[str, Any]:
    """Describe these doors."""
    return _document()


DOORS: list[Door] = [door for module in _MODULES for door in module.doors.all] + _own.all
_document = cache(partial(describe_doors, DOORS))


async def open_doors(gateway: Gateway) -> ASGIApp:
    for subject in (Subject.CHANGED, Subject.STREAM):
        await gateway.signals.subscribe(subject)
    by_path: dict[str, dict[str, Door]] = defaultdict(dict)
    for door in DOORS:
        by_path[door.path][door.method] = door
    router = Starlette(
        routes=[
            Route(path, partial(_serve, gateway, methods), methods=list(methods))
            for path, methods in by_path.items()
        ],
        exception_handlers={HTTPException: lambda _, error: problem_response(error)},
    )
    # A redirect would be built from the Host header, and a DELETE should not be guessed at.
    router.router.redirect_slashes = False

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] == "http" and scope["path"].startswith(hooks.PREFIX):
                await hooks.serve_hook(gateway, scope, receive, send)
            else:
                await router(scope, receive, send)
        finally:
            if ROOM_KEY in scope:
                scope[ROOM_KEY].close()

    return app


async def _serve(gateway: Gateway, methods: dict[str, Door], request: Request) -> Response:
    try:
        door = methods["GET" if request.method == "HEAD" else request.method]
        response = await door.serve(gateway, request)
        if isinstance(response, EventStream) and (connection := request.get(SCOPE_KEY)):
            connection.count_as_stream()
        return response
    except Exception as error:
        return problem_response(error)
