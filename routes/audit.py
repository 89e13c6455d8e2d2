"""The door that reads the audit log."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from bridge.admin.audit import AuditEntry, list_entries
from bridge.store.pages import Page
from bridge.values.actions import AuditAction
from bridge.values.errors import InvalidRequestError
from bridge.values.threads import check_route_name
from bridge.values.validation import fold

from .door import Call, Doors, Paged

doors = Doors()

Actor = Annotated[
    str, StringConstraints(pattern=r"^(admin|participant|[0-9]{1,18})$"), BeforeValidator(fold)
]


class AuditFilter(Paged):
    route: str | None = None
    action: str = Field("", description="One action, or several with commas between.")
    actor: Actor | None = None


@doors("GET", "/api/audit", "read")
async def get_audit_log(call: Call, query: AuditFilter) -> Page[AuditEntry]:
    """List admin actions, newest first. A key that is limited to routes sees only theirs."""
    try:
        actions = list(map(AuditAction, query.action.lower().replace(",", " ").split()))
    except ValueError:
        raise InvalidRequestError(f"action: must be among {', '.join(AuditAction)}") from None
    route = query.route and check_route_name(query.route)
    return await call.gateway.store.query(
        list_entries, call.caller, route, actions, query.actor, query.start, query.limit
    )
