"""The doors for replies that have not left."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bridge.admin import deliveries
from bridge.admin.deliveries import AllParts, DeliveryPart, PartsRetried, PartStatus, Seen
from bridge.store.pages import Page
from bridge.values.actions import AuditAction
from bridge.values.threads import check_route_name
from bridge.values.validation import fold

from .door import CONVERSATION, Call, Doors, Input, Paged, RowId, row_id

doors = Doors()

DELIVERIES = f"{CONVERSATION}/deliveries"
DELIVERY = f"{DELIVERIES}/{{delivery_id}}"

Status = Annotated[PartStatus, BeforeValidator(fold)]


class InStatus(Paged):
    status: Status | None = None

    @property
    def statuses(self) -> list[PartStatus]:
        return [self.status] if self.status else ["failed", "held"]


class OfMessage(InStatus):
    message_id: RowId | None = None
    """Only the parts of this record's reply, in one page."""


class OnRoute(InStatus):
    route: str | None = None


class IfStill(Input):
    """Answers 409 `delivery_changed` unless the part is still as it was seen."""

    if_status: Status | None = None
    if_attempts: int | None = Field(None, ge=0, le=10**9)


class RetryAll(Paged):
    status: Annotated[Literal["failed", "held"], BeforeValidator(fold)] = "failed"
    through: RowId | None = None
    """The id of the newest part that was seen. Later ones are left alone."""
    limit: int = Field(100, ge=1, le=100)


@doors("GET", "/api/deliveries", "read")
async def get_all_deliveries(call: Call, query: OnRoute) -> AllParts:
    """List and count parts of replies that have not left, on every route that the key reaches."""
    if route := query.route or None:
        call.caller.require_routes([check_route_name(route)])
    return await call.gateway.store.query(
        deliveries.list_all_parts,
        call.caller.reaches,
        route,
        query.statuses,
        cursor=query.start,
        limit=query.limit,
        retention_s=call.gateway.settings.answer_retention_seconds,
    )


@doors("GET", DELIVERIES, "read")
async def get_deliveries(call: Call, route: str, query: OfMessage) -> Page[DeliveryPart]:
    """List parts of replies that have not left, newest first: by default, failed and held ones."""
    store = call.gateway.store
    if query.message_id:
        return await store.query(deliveries.parts_of, route, int(query.message_id), query.statuses)
    return await store.query(
        deliveries.list_parts, [route], query.statuses, cursor=query.start, limit=query.limit
    )


@doors("POST", f"{DELIVERIES}/retry", "operate", action=AuditAction.RETRY_DELIVERIES)
async def retry_deliveries(call: Call, route: str, body: RetryAll) -> PartsRetried:
    """Send a page of failed or held parts again, oldest first, and say which were passed over."""
    return await call.gateway.deliveries.retry_all(
        route, body.status, through=int(body.through or 0), cursor=body.start, limit=body.limit
    )


@doors("POST", f"{DELIVERY}/retry", "operate", action=AuditAction.RETRY_DELIVERY)
async def retry_delivery(call: Call, route: str, delivery_id: str, query: IfStill) -> DeliveryPart:
    """Send a failed, held or waiting part now, after any that it waits behind."""
    return await _decide(call, route, delivery_id, query, retry=True)


@doors("POST", f"{DELIVERY}/discard", "operate", action=AuditAction.DISCARD_DELIVERY)
async def discard_delivery(
    call: Call, route: str, delivery_id: str, query: IfStill
) -> DeliveryPart:
    """Give up a failed, held or waiting part."""
    return await _decide(call, route, delivery_id, query, retry=False)


async def _decide(call: Call, route: str, typed: str, if_: IfStill, *, retry: bool) -> DeliveryPart:
    return await call.gateway.deliveries.decide(
        route, row_id(typed, "delivery"), retry=retry, seen=Seen(if_.if_status, if_.if_attempts)
    )
