"""The doors for pairing and for opt-outs."""

from typing import Annotated, Self, get_args

from pydantic import BaseModel, BeforeValidator, StringConstraints, model_validator

from bridge.senders.pairings import Status
from bridge.senders.views import Consent, OptOut, Pairing, list_opt_outs, list_pairings
from bridge.store.pages import Page
from bridge.values.actions import AuditAction
from bridge.values.errors import NotFoundError
from bridge.values.threads import check_route_name
from bridge.values.validation import fold

from .door import CONVERSATION, Call, Doors, Input, Paged, RowId

doors = Doors()

OPT_OUTS = f"{CONVERSATION}/opt-outs"


class SenderQuery(Paged):
    route: str | None = None
    status: Annotated[Status, BeforeValidator(fold)] | None = None


class PairingCode(Input):
    code: Annotated[str, StringConstraints(max_length=100)]


class SenderAddress(Input):
    address: str
    """As a person would type it."""


class NamedSender(Input):
    address: str | None = None
    id: RowId | None = None

    @model_validator(mode="after")
    def _one_name(self) -> Self:
        if (self.address is None) == (self.id is None):
            raise ValueError("give either address or id")
        return self


class Revoked(BaseModel):
    route: str
    sender_ids: list[str]


@doors("GET", "/api/senders", "read", "write")
async def get_senders(call: Call, query: SenderQuery) -> Page[Pairing]:
    """List who waits, is approved or is refused on routes with pairing, newest first."""
    if query.route is not None:
        call.caller.require_routes(routes := [check_route_name(query.route)])
    else:
        await call.gateway.routing.refresh()
        routes = list(filter(call.caller.reaches, call.gateway.routing.known))
    statuses = [query.status] if query.status else get_args(Status)
    return await call.gateway.store.query(list_pairings, routes, statuses, query.start, query.limit)


@doors("POST", "/api/senders/approve", "write", action=AuditAction.APPROVE_SENDER)
async def approve_sender(call: Call, body: PairingCode) -> Pairing:
    """Let in whoever waits under a code."""
    return await call.gateway.senders.decide(body.code, "approved", call.caller.reaches)


@doors("POST", "/api/senders/refuse", "write", action=AuditAction.REFUSE_SENDER)
async def refuse_sender(call: Call, body: PairingCode) -> Pairing:
    """Turn down whoever waits under a code. They are not told, and get no other code."""
    return await call.gateway.senders.decide(body.code, "refused", call.caller.reaches)


@doors("POST", f"{CONVERSATION}/senders", "write", action=AuditAction.ADD_SENDER)
async def add_sender(call: Call, body: SenderAddress) -> Pairing:
    """Let an address in, with no code."""
    return await call.gateway.senders.add(await call.route(), body.address)


@doors("POST", f"{CONVERSATION}/senders/revoke", "write", action=AuditAction.REVOKE_SENDER)
async def revoke_sender(call: Call, route: str, body: NamedSender) -> Revoked:
    """Take back an approval or a refusal, so that the sender is a stranger again.

    Their unanswered messages are cancelled. Sends that were scheduled for them still leave.
    """
    senders = call.gateway.senders
    ids = [int(body.id)] if body.id else await senders.named(await call.route(), body.address or "")
    if not (found := await senders.revoke(route, ids)):
        raise NotFoundError("this route has no such sender")
    return Revoked(route=route, sender_ids=list(map(str, found)))


@doors("GET", OPT_OUTS, "read")
async def get_opt_outs(call: Call, route: str, query: Paged) -> Page[OptOut]:
    """List a route's opt-outs, newest first.

    An opt-out stores no address, so one is shown only while its thread or link is stored.
    """
    known = await call.gateway.routing.find(route)
    return await call.gateway.store.query(list_opt_outs, route, known, query.start, query.limit)


@doors("POST", f"{OPT_OUTS}/lookup", "read", "operate", action=AuditAction.LOOK_UP_OPT_OUT)
async def look_up_opt_out(call: Call, body: SenderAddress) -> Consent:
    """Say whether an address has opted out."""
    return await call.gateway.senders.consent(await call.route(), body.address)


@doors("POST", OPT_OUTS, "operate", "write", action=AuditAction.ADD_OPT_OUT)
async def add_opt_out(call: Call, body: SenderAddress) -> Consent:
    """Opt an address out, for someone who asked in other words or elsewhere."""
    return await call.gateway.senders.consent(await call.route(), body.address, opt_out=True)


@doors("POST", f"{OPT_OUTS}/remove", "write", action=AuditAction.REMOVE_OPT_OUT)
async def remove_opt_out(call: Call, body: SenderAddress) -> Consent:
    """Opt an address in again. A provider's own block stays until the person lifts it."""
    return await call.gateway.senders.consent(await call.route(), body.address, opt_out=False)
