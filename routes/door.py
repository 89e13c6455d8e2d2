"""Declaring a door. One declaration routes, authorises, parses and documents it.

A door is a function of a `Call`. Its other parameters are the path's, and the Pydantic models
`query` and `body`. What it returns is sent as JSON, unless that is a Response or None.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from bridge.gateway import Gateway
from bridge.runtime.audit import Action, close_entries, open_entries
from bridge.runtime.callers import Caller
from bridge.runtime.routing import Route
from bridge.threads.downloads import Download
from bridge.threads.ids import parse_id
from bridge.threads.names import ThreadName, name_thread
from bridge.threads.views import FOR_READERS
from bridge.values.actions import LEFT_TO_WORKERS, AuditAction
from bridge.values.errors import (
    BridgeError,
    ForbiddenError,
    InvalidRequestError,
    NotFoundError,
    UnauthorizedError,
    UnavailableError,
)
from bridge.values.threads import check_route_name
from bridge.values.validation import explain

from .auditing import note_reach, note_request, note_success
from .bodies import read_model
from .budgets import SCOPE_KEY
from .downloads import file_response
from .problems import problem_response

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

CONVERSATION = "/api/conversations/{route}"
THREAD = f"{CONVERSATION}/thread"
_NOBODY = Caller(None, frozenset(), frozenset())
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

RowId = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,18}$")]


class Input(BaseModel):
    """A misspelt field is an error, so that it cannot be silently ignored."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Paged(Input):
    cursor: RowId | None = None
    """The `next_cursor` of the last page."""
    limit: int = Field(100, ge=1, le=1000)

    @property
    def start(self) -> int | None:
        return int(self.cursor) if self.cursor else None


class InThread(Input):
    # Defaulted, so that a missing id and a blank one get the same error.
    thread_id: str = ""


@dataclass(slots=True)
class Call:
    request: Request
    gateway: Gateway
    caller: Caller
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    digests: set[str] = field(default_factory=set)
    """For the audit log: what the call turned out to mean, however it was spelled."""
    fill: Callable[[bytes], AsyncIterator[bytes]] | None = None
    """Makes the answer, piece by piece, of the JSON of what the door returns."""

    async def send_file(self, download: Download | None) -> Response:
        scope, keyed = self.request.scope, self.caller is not _NOBODY
        return await file_response(self.gateway, scope, download, keyed=keyed)

    async def identify_again(self) -> None:
        """After a wait, in which the key may have been revoked or lost a route."""
        self.caller = await self.gateway.keys.identify(_bearer(self.request))

    async def route(self) -> Route:
        return await self.gateway.routing.get(self.request.path_params["route"])

    async def thread(self, thread_id: str) -> ThreadName:
        """A person's thread holds what they wrote on all their routes, so it needs them all."""
        thread = await name_thread(
            self.gateway.store, self.gateway.routing, self.request.path_params["route"], thread_id
        )
        self.caller.require_routes(thread.routes)
        self.digests.update(thread.family)
        return thread


def row_id(typed: str, noun: str) -> int:
    if (parsed := parse_id(typed)) is None:
        raise NotFoundError(f"there is no such {noun}")
    return parsed


@dataclass(frozen=True, slots=True)
class Door:
    method: str
    path: str
    grants: tuple[str, ...]
    """Any one of them lets a key in. With none, the door needs no key."""
    statuses: tuple[int, ...]
    """Its successes. The first is sent unless the door sets `Call.status`."""
    handler: Callable[..., Awaitable[Any]]
    hints: dict[str, Any]
    action: AuditAction | None
    """What the audit log calls it. Every door with a key has one, but for plain reads and
    participants' messages, which have their records."""

    async def serve(self, gateway: Gateway, request: Request) -> Response:
        call = Call(request, gateway, await self._identify(gateway, request), self.statuses[0])
        if self.action:
            return await self._serve_audited(call, self.action)
        self._authorise(call)
        return _response(call, await self.handler(call, **await self._arguments(request)))

    async def _serve_audited(self, call: Call, name: AuditAction) -> Response:
        store, path = call.gateway.store, call.request.path_params
        action = Action(call.caller.key_id, name, None, digests=call.digests)
        note_request(store, action, path)
        arguments: dict[str, Any] = {}
        try:
            self._authorise(call)
            arguments = await self._arguments(call.request)
            for part in arguments.keys() & {"query", "body"}:
                note_request(store, action, arguments[part])
            # First, so that nothing is done unrecorded, even by a process that then dies.
            action.row_id = await store.write(open_entries, action)
            answer = await self.handler(call, **arguments)
            note_success(store, action, path, answer)
            await note_reach(store, action, answer)
            response = _response(call, answer)
        except Exception as error:
            response = problem_response(error)
            action.code = error.code if isinstance(error, BridgeError) else None
            if action.code in LEFT_TO_WORKERS:
                note_success(store, action, path, arguments.get("body"))
        action.status = response.status_code
        with suppress(UnavailableError):
            await (
                store.write(close_entries, action)
                if action.row_id
                else store.write(open_entries, action)
            )
        return response

    async def _arguments(self, request: Request) -> dict[str, Any]:
        arguments = {
            name: value for name, value in request.path_params.items() if name in self.hints
        }
        try:
            if model := self.hints.get("query"):
                arguments["query"] = model.model_validate(_single_values(request))
            if model := self.hints.get("body"):
                arguments["body"] = await read_model(request, model, keyed=bool(self.grants))
        except ValidationError as error:
            raise InvalidRequestError(explain(error)) from None
        return arguments

    async def _identify(self, gateway: Gateway, request: Request) -> Caller:
        if not self.grants:
            return _NOBODY
        caller = await gateway.keys.identify(_bearer(request))
        if connection := request.get(SCOPE_KEY):
            connection.count_as_keyed()
        return caller

    def _authorise(self, call: Call) -> None:
        if not self.grants:
            return
        if call.caller.grants.isdisjoint(self.grants):
            raise ForbiddenError(f"this door needs the {' or '.join(self.grants)} grant")
        if "route" in call.request.path_params:
            call.caller.require_routes([check_route_name(call.request.path_params["route"])])


def _bearer(request: Request) -> str:
    scheme, _, key = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise UnauthorizedError("send a key, as Authorization: Bearer KEY")
    return key.strip()


def _response(call: Call, answer: object) -> Response:
    if isinstance(answer, Response):
        return answer
    if answer is None:
        return Response(status_code=204)
    context = FOR_READERS if "read" in call.caller.grants else None
    body, headers = to_json(answer, context=context), _PRIVATE | call.headers
    if call.fill:
        return StreamingResponse(call.fill(body), call.status, headers, "application/json")
    return Response(body, call.status, headers, "application/json")


def _single_values(request: Request) -> dict[str, str]:
    values = dict(request.query_params)
    if len(values) != len(request.query_params.multi_items()):
        raise InvalidRequestError("a query parameter is given more than once")
    return values


@dataclass(frozen=True, slots=True)
class Doors:
    """One module's doors."""

    all: list[Door] = field(default_factory=list)

    def __call__(
        self,
        method: str,
        path: str,
        *grants: str,
        statuses: tuple[int, ...] = (200,),
        action: AuditAction | None = None,
    ) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            hints = get_type_hints(handler)
            self.all.append(Door(method, path, grants, statuses, handler, hints, action))
            return handler

        return declare
