"""The doors for people, for finding someone by an address, and for erasures and their receipts."""

from functools import partial
from typing import Annotated, Self

from pydantic import Field, model_validator

from bridge.erasure.receipts import Erasure
from bridge.people.views import Address, Export, Found, Person
from bridge.store.pages import Page
from bridge.threads.downloads import Placeholders
from bridge.values.actions import AuditAction

from .door import Call, Doors, Input, Paged
from .downloads import TEXT_BYTES, take_room, with_files

doors = Doors()

PERSON = "/api/people/{person_id}"


class RouteAddress(Input, Address):
    pass


class LinkRequest(Input):
    addresses: Annotated[list[RouteAddress], Field(min_length=1, max_length=100)]


class TypedAddress(Input):
    address: str
    """As a person would type it."""
    route: str | None = None
    """Look on this route alone."""


class ChosenAddress(TypedAddress):
    candidate: str | None = None
    """Whom it means, by an id that a lookup or a 409 has given."""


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


@doors("POST", "/api/people", "write", action=AuditAction.LINK_PEOPLE)
async def link_people(call: Call, body: LinkRequest) -> Person:
    """Link addresses into one person, merging any people that they belong to.

    They need not have written yet, and a repeat changes nothing. None of their threads may have an
    open turn. When people merge the older id survives, and the other still finds them.
    """
    return await call.gateway.people.link(call.caller, body.addresses)


@doors("GET", "/api/people", "read")
async def get_people(call: Call, query: Paged) -> Page[Person]:
    """List people, newest first.

    A key that is limited to routes sees only those whose routes it all has, so a page may be short.
    """
    return await call.gateway.people.page(call.caller, query.start, query.limit)


@doors("GET", PERSON, "read")
async def get_person(call: Call, person_id: str) -> Person:
    """Show a person."""
    return await call.gateway.people.get(call.caller, person_id)


@doors("DELETE", PERSON, "write", statuses=(200, 202), action=AuditAction.ERASE_PERSON)
async def erase_person(call: Call, person_id: str) -> Erasure:
    """Erase a person and give the receipt, or answer 202 if the workers have to finish."""
    erasures = call.gateway.erasures
    erasure = await erasures.wait(await erasures.of_person(call.caller, person_id))
    call.status = 200 if erasure.status == "done" else 202
    return erasure


@doors("POST", f"{PERSON}/unlink", "write", action=AuditAction.UNLINK_ADDRESS)
async def unlink_address(call: Call, person_id: str, body: RouteAddress) -> Person:
    """Take one address out of a person."""
    person, unlinked = await call.gateway.people.unlink(call.caller, person_id, body)
    call.digests.update(unlinked)
    return person


@doors("GET", f"{PERSON}/export", "read", action=AuditAction.EXPORT_PERSON)
async def export_person(call: Call, person_id: str) -> Export:
    """Export all that is held about a person."""
    return await call.gateway.people.export_person(call.caller, await _files(call), person_id)


@doors("POST", "/api/lookup", "read", action=AuditAction.LOOK_UP_ADDRESS)
async def look_up_address(call: Call, body: TypedAddress) -> Found:
    """Find every thread and person that has an address.

    A number or mailbox is found however it is spelled, and among words. One number, mailbox or
    Matrix id is the same participant on any route, and one Telegram, Discord or Google Chat id on
    routes of its kind. Any other id counts on its own route alone, until it is linked.
    """
    return await call.gateway.people.lookup(call.caller, body.address, body.route)


@doors("POST", "/api/export", "read", action=AuditAction.EXPORT_ADDRESS)
async def export_address(call: Call, body: ChosenAddress) -> Export:
    """Export all that is held about an address, and about the person it is linked to.

    Steps and errors in groups are left out, since they may quote others. So are the turns of an
    address that has left the person, and the summaries, state, notes and tool calls that may draw
    on them.
    """
    return await call.gateway.people.export_address(
        call.caller, await _files(call), body.address, body.route, body.candidate
    )


async def _files(call: Call) -> Placeholders:
    room = await take_room(call.gateway, call.request.scope, TEXT_BYTES, keyed=True)
    call.fill = partial(with_files, files=(files := Placeholders()), room=room)
    return files


@doors("POST", "/api/erasures", "write", statuses=(202,), action=AuditAction.REQUEST_ERASURE)
async def request_erasure(call: Call, body: ErasureRequest) -> Erasure:
    """Erase a thread, a person or an address. The workers finish it, whatever is running.

    The address is never stored. All from before the request is erased, and what they write while it
    is pending may be too. A key that is limited to routes gets 403 if the person or a thread has
    others.
    """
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
