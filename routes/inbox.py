"""The inbox, and the doors that a team shares it through: assignment and notes."""

from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, Field

from bridge.admin import assigning, inbox, notes
from bridge.admin.assigning import Assignment
from bridge.admin.inbox import InboxPage, Reason, Wanted
from bridge.store.pages import Page
from bridge.threads.notes import Note
from bridge.values.actions import AuditAction
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.threads import check_route_name
from bridge.values.validation import fold, not_blank

from .door import CONVERSATION, THREAD, Call, Doors, Input, InThread, Paged, RowId, row_id
from .messages import Short

doors = Doors()

Operator = Annotated[str, Field(min_length=1, max_length=256)]
# A form sends a filter that is not in use as an empty value.
_OPTIONAL = BeforeValidator(lambda typed: (typed.strip() or None) if type(typed) is str else typed)


class InboxFilter(Input):
    route: Annotated[str | None, _OPTIONAL] = None
    reason: Annotated[Reason | None, BeforeValidator(fold), _OPTIONAL] = None
    assignee: Annotated[Operator | None, _OPTIONAL] = None
    """A key's name, `me` or `none`."""
    cursor: Annotated[str, Field(max_length=400)] | None = None
    limit: int = Field(100, ge=1, le=1000)
    version: Short | None = None
    """That of an earlier answer. The door waits for `wait_seconds`, or until it has changed."""
    wait_seconds: float = Field(0, ge=0, le=60)


class Assign(InThread):
    assignee: Operator | None
    """A key's name, `me`, or null for nobody."""
    expected: Operator | None
    """Who has the thread now, in the same words. If it is someone else, nothing changes."""


class NewNote(InThread):
    text: Annotated[str, Field(max_length=MAX_TEXT_CHARS), AfterValidator(not_blank)]
    id: Short | None = None


class NotesPage(Paged, InThread):
    pass


class Dismiss(InThread):
    message_ids: Annotated[list[RowId], Field(min_length=1, max_length=1000)]


class Dismissed(BaseModel):
    thread_id: str
    message_ids: list[str]
    """Those that were still in the inbox."""


class DismissFailures(Input):
    before: AwareDatetime | None = None
    """Only those that had failed by this time."""


class FailuresDismissed(BaseModel):
    dismissed: int


@doors("GET", "/api/inbox", "read")
async def get_inbox(call: Call, query: InboxFilter) -> InboxPage:
    """List what needs a person, longest wait first, on all the key's routes.

    A hand-off in which an operator wrote last goes behind those who wait. So do a page's failed
    turns and undelivered replies past the twentieth of each.
    """
    if query.route:
        call.caller.require_routes([check_route_name(query.route)])
    if query.version and query.wait_seconds:
        await call.gateway.inbox.wait_for_change(query.version, query.wait_seconds)
        await call.identify_again()
    wanted = Wanted(**query.model_dump(exclude={"version", "wait_seconds"}))
    page = await call.gateway.inbox.page(call.caller, wanted)
    if query.route and not any(page.counts.values()):
        # A misspelt route must not pass for one where nothing waits.
        await call.gateway.routing.get(query.route)
    return page


@doors("GET", f"{THREAD}/assignment", "read")
async def get_assignment(call: Call, query: InThread) -> Assignment:
    """Say who has a thread, and who could."""
    thread = await call.thread(query.thread_id)
    return await call.gateway.store.query(assigning.read_assignment, thread)


@doors("PUT", f"{THREAD}/assignment", "operate", action=AuditAction.ASSIGN_THREAD)
async def assign_thread(call: Call, body: Assign) -> Assignment:
    """Give a thread to an operator, or to nobody, unless it has changed hands meanwhile.

    The assignee needs a key with `operate` on the thread's routes.
    """
    thread = await call.thread(body.thread_id)
    return await call.gateway.store.transact(
        assigning.assign, call.caller, thread, body.assignee, body.expected
    )


@doors("GET", f"{THREAD}/notes", "read")
async def get_notes(call: Call, query: NotesPage) -> Page[Note]:
    """List a thread's notes, newest first."""
    thread = await call.thread(query.thread_id)
    return await call.gateway.store.query(notes.read_notes, thread, query.start, query.limit)


@doors("POST", f"{THREAD}/notes", "operate", statuses=(201,), action=AuditAction.ADD_NOTE)
async def add_note(call: Call, body: NewNote) -> Note:
    """Write a note that neither the agent nor the participant sees."""
    thread = await call.thread(body.thread_id)
    return await call.gateway.store.transact(
        notes.write_note, call.caller, thread, body.text, body.id
    )


@doors(
    "DELETE",
    f"{THREAD}/notes/{{note_id}}",
    "operate",
    "write",
    statuses=(204,),
    action=AuditAction.DELETE_NOTE,
)
async def delete_note(call: Call, note_id: str, query: InThread) -> None:
    """Erase a note. Someone else's needs the write grant."""
    thread, store = await call.thread(query.thread_id), call.gateway.store
    call.digests.update(
        await store.transact(notes.delete_note, call.caller, thread, row_id(note_id, "note"))
    )
    await store.scrub()


@doors("POST", f"{THREAD}/dismiss", "operate", action=AuditAction.DISMISS_TURNS)
async def dismiss_turns(call: Call, body: Dismiss) -> Dismissed:
    """Take a thread's failed turns out of the inbox. Their records stay as they are.

    Retrying all passes over a dismissed turn, but it can still be run by its id.
    """
    thread = await call.thread(body.thread_id)
    ids = await call.gateway.store.transact(inbox.dismiss, thread, list(map(int, body.message_ids)))
    return Dismissed(thread_id=thread.thread_id, message_ids=list(map(str, ids)))


@doors(
    "POST", f"{CONVERSATION}/failures/dismiss", "operate", action=AuditAction.DISMISS_FAILED_TURNS
)
async def dismiss_failed_turns(call: Call, route: str, body: DismissFailures) -> FailuresDismissed:
    """Take all of a route's failed turns out of the inbox."""
    store = call.gateway.store
    before = body.before.timestamp() if body.before else store.clock()
    if not (count := await store.transact(inbox.dismiss_all, call.caller, route, before)):
        await call.route()
    return FailuresDismissed(dismissed=count)
