"""The doors for erasure requests and their receipts."""

from typing import Self

from pydantic import model_validator

from bridge.erasure.receipts import Erasure
from bridge.store.pages import Page
from bridge.values.actions import AuditAction

from .door import Call, Doors, Input, Paged

doors = Doors()


class ErasureRequest(Input):
    """One of `thread_id` with its `route`, `person_id`, or `address` with an optional `route`."""

    route: str | None = None
    thread_id: str | None = None
    person_id: str | None = None
    address: str | None = None
    candidate: str | None = None
    """Whom the address means, by an id that a lookup or a 409 has given."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if [self.thread_id, self.person_id, self.address].count(None) != 2:
            raise ValueError("give exactly one of thread_id, person_id and address")
        if self.thread_id is not None and self.route is None:
            raise ValueError("a thread_id needs its route")
        if self.person_id is not None and self.route is not None:
            raise ValueError("a person is erased on every route, so takes none")
        if self.candidate is not None and self.address is None:
            raise ValueError("a candidate needs the address that it was found by")
        return self


@doors("POST", "/api/erasures", "write", statuses=(202,), action=AuditAction.REQUEST_ERASURE)
async def request_erasure(call: Call, body: ErasureRequest) -> Erasure:
    """Erase a thread, a person or an address. The workers finish it, whatever is running."""
    erasures, caller = call.gateway.erasures, call.caller
    if body.person_id is not None:
        return await erasures.of_person(caller, body.person_id)
    if body.address is not None:
        return await erasures.of_address(caller, body.address, body.route, body.candidate)
    return await erasures.of_thread(caller, body.route or "", body.thread_id or "")


@doors("GET", "/api/erasures", "read")
async def get_erasures(call: Call, query: Paged) -> Page[Erasure]:
    """List erasures with their receipts, newest first."""
    return await call.gateway.erasures.page(call.caller, query.start, query.limit)


@doors("GET", "/api/erasures/{erasure_id}", "read", "write")
async def get_erasure(call: Call, erasure_id: str) -> Erasure:
    """Show an erasure's progress, and its receipt once it is done."""
    return await call.gateway.erasures.get(call.caller, erasure_id)
