"""The doors for routes and keys, and the one that reads the audit log."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, RootModel, StringConstraints

from bridge.admin.audit import AuditEntry, list_entries
from bridge.admin.keys import Key, NewKey
from bridge.admin.routes import Expected, RouteDeleted, RouteView
from bridge.runtime.callers import Grant
from bridge.store.pages import Page
from bridge.values.actions import AuditAction
from bridge.values.errors import InvalidRequestError
from bridge.values.threads import SLUG_PATTERN, check_route_name
from bridge.values.validation import fold

from .door import CONVERSATION, Call, Doors, Input, Paged, row_id

doors = Doors()

Slug = Annotated[str, StringConstraints(pattern=SLUG_PATTERN)]

Actor = Annotated[
    str, StringConstraints(pattern=r"^(admin|participant|team|[0-9]{1,18})$"), BeforeValidator(fold)
]


class RouteTable(RootModel[dict[str, Any]]):
    """A route's table, as in the route file."""


class KeyRequest(Input):
    name: Annotated[str, StringConstraints(max_length=100, pattern=r"^[^\x00-\x1f\x7f]*$")] = ""
    """What the audit log, the inbox and records call its holder."""
    grants: Annotated[list[Annotated[Grant, BeforeValidator(fold)]], Field(min_length=1)]
    routes: Annotated[list[Slug], Field(min_length=1)] | None = None
    """The only routes that it reaches. By default, all."""


class AuditFilter(Paged):
    route: str | None = None
    action: str = Field("", description="One action, or several with commas between.")
    actor: Actor | None = None


@doors("GET", "/api/conversations", "read", "write")
async def get_routes(call: Call) -> Page[RouteView]:
    """List the routes that the key reaches."""
    views = await call.gateway.routes.list_all()
    return Page(items=[view for view in views if call.caller.reaches(view.name)])


@doors("GET", CONVERSATION, "read", "write")
async def get_route(call: Call, route: str) -> RouteView:
    """Show a route, with its credentials masked.

    So are these parts of a channel's URL: the user and password, the query's values, the fragment,
    and each step of the path that is not plain lower-case words or a version such as `v2`.
    """
    return _tagged(call, await call.gateway.routes.show(route))


@doors("PUT", CONVERSATION, "write", statuses=(200, 201), action=AuditAction.PUT_ROUTE)
async def put_route(call: Call, route: str, body: RouteTable) -> RouteView:
    """Make a route, or replace it.

    A credential that is left masked is kept. `If-Match` takes the `etag` that was read, and
    `If-None-Match: *` only makes; either answers 412 if it does not hold.

    The body is the route's table, and is stored encrypted. A secret or URL with four asterisks in a
    row is refused, unless it is just as it was shown. A change to where credentials go (`kind`, a
    provider's URL, or a mail server's host, port, security or certificates) needs their real
    values.
    """
    view, created = await call.gateway.routes.put(route, body.root, _expected(call), call.caller)
    call.status = 201 if created else 200
    return _tagged(call, view)


@doors("DELETE", CONVERSATION, "write", action=AuditAction.DELETE_ROUTE)
async def delete_route(call: Call, route: str) -> RouteDeleted:
    """Delete a route, forget its threads, and take it from its keys. It takes `If-Match`.

    Keys with no other route are revoked. A later route of the same name shows none of its records,
    audit entries or receipts to a key that is limited to it, and drops redeliveries of its messages
    for 8 days. A person's thread that other routes share stays: this route's unsent replies in it
    are discarded, its records there have the route `NAME (deleted)`, and only a key with no limit
    can look up, export or erase the address that wrote them.
    """
    return await call.gateway.routes.delete(route, _expected(call))


def _expected(call: Call) -> Expected:
    return Expected(call.request.headers.get("if-match"), call.request.headers.get("if-none-match"))


def _tagged(call: Call, view: RouteView) -> RouteView:
    if view.etag:
        call.headers["ETag"] = view.etag
    return view


@doors("POST", "/api/keys", "admin", statuses=(201,), action=AuditAction.CREATE_KEY)
async def create_key(call: Call, body: KeyRequest) -> NewKey:
    """Make a key. Its secret is in this answer alone.

    Only its digest is stored. The `admin` grant is the admin key's alone.
    """
    return await call.gateway.keys.create(body.name, body.grants, body.routes)


@doors("GET", "/api/keys", "admin")
async def get_keys(call: Call, query: Paged) -> Page[Key]:
    """List the keys that are not revoked, without their secrets."""
    return await call.gateway.keys.page(query.start, query.limit)


@doors("DELETE", "/api/keys/{key_id}", "admin", statuses=(204,), action=AuditAction.REVOKE_KEY)
async def revoke_key(call: Call, key_id: str) -> None:
    """Revoke a key, in every process at once."""
    await call.gateway.keys.revoke(row_id(key_id, "key"))


@doors("GET", "/api/audit", "read")
async def get_audit_log(call: Call, query: AuditFilter) -> Page[AuditEntry]:
    """List admin actions, newest first. A key that is limited to routes sees only theirs."""
    try:
        actions = list(map(AuditAction, query.action.lower().replace(",", " ").split()))
    except ValueError:
        raise InvalidRequestError(f"action: must be among {', '.join(AuditAction)}") from None
    route = query.route and check_route_name(query.route)
    return await call.gateway.store.query(
        list_entries,
        call.caller,
        call.gateway.routing.teams,
        route,
        actions,
        query.actor,
        query.start,
        query.limit,
    )
