"""The doors that read a thread's history, redact it and change its selected path."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints, model_validator
from starlette.responses import Response

from bridge.admin.attachments import find_attachment
from bridge.admin.history import HistoryPage, find_file, read_page, read_tree
from bridge.threads.expecting import Expected
from bridge.threads.views import Record
from bridge.values.actions import AuditAction
from bridge.values.history import Outline

from .door import THREAD, Call, Doors, InThread
from .messages import Short, Wait, own_or_erased

doors = Doors()


MessageId = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=256, pattern=r"^[^\x00]*$"),
]


class HistoryQuery(InThread):
    at: MessageId | None = None
    """Read the path to this message, on any branch, in place of the selected path."""
    before: MessageId | None = None
    limit: int | None = Field(None, ge=1, le=10**9)
    """About this many of the newest messages, in whole turns. Without it, all."""


class OfMessage(InThread):
    message_id: MessageId


class FileQuery(OfMessage):
    part: int | None = Field(None, ge=0, le=10**6)
    attachment: int | None = Field(None, ge=0, le=10**6)
    """For a message that is not in the history yet: a place in its record's `files`, from 0."""

    @model_validator(mode="after")
    def _one_number(self) -> Self:
        if (self.part is None) == (self.attachment is None):
            raise ValueError("give part or attachment, and not both")
        return self


class Redaction(InThread):
    message_ids: Annotated[list[MessageId], Field(min_length=1, max_length=1000)]


class Selection(OfMessage):
    expect: Expected | None = None


class Regeneration(InThread, Wait):
    message_id: MessageId | None = None
    """Any message of the turn. Without it, the last turn."""
    id: Short | None = None
    """Makes a retry safe."""
    expect: Expected | None = None


class Revision(Regeneration):
    message_id: MessageId
    text: str


class Redacted(BaseModel):
    thread_id: str
    message_ids: list[str]
    """Those that were named, and their copies."""


class Selected(BaseModel):
    thread_id: str
    head: str | None


@doors("GET", f"{THREAD}/history", "read")
async def get_history(call: Call, query: HistoryQuery) -> HistoryPage:
    """Read a thread's selected path, or a page of it."""
    thread = await call.thread(query.thread_id)
    store = call.gateway.store
    return await store.query(read_page, thread, query.at, query.before, query.limit)


@doors("GET", f"{THREAD}/file", "read")
async def get_history_file(call: Call, query: FileQuery) -> Response:
    """Download a file of a message."""
    gateway, named = call.gateway, (await call.thread(query.thread_id), query.message_id)
    if query.part is not None:
        return await call.send_file(
            await find_file(gateway.store, gateway.storage, *named, query.part)
        )
    number = query.attachment or 0
    return await call.send_file(
        await find_attachment(gateway.storage, gateway.routing, *named, number)
    )


@doors("GET", f"{THREAD}/tree", "read")
async def get_tree(call: Call, query: InThread) -> Outline:
    """Show every branch of a thread's history, without content."""
    return await call.gateway.store.query(read_tree, await call.thread(query.thread_id))


@doors("POST", f"{THREAD}/redact", "write", action=AuditAction.REDACT_MESSAGES)
async def redact_messages(call: Call, body: Redaction) -> Redacted:
    """Erase messages from the history, the records, the outbox and the agent's memory.

    It takes the history's ids, or that of a record which never reached the history. Copies,
    corrections and quotes of them go too, with every stored error of the thread, since an error may
    quote any message. After 503 `redaction_incomplete` they are already unreadable, and the workers
    finish.
    """
    thread = await call.thread(body.thread_id)
    ids = await call.gateway.redactor.redact(thread, body.message_ids)
    return Redacted(thread_id=thread.thread_id, message_ids=ids)


@doors("POST", f"{THREAD}/select", "operate", action=AuditAction.SELECT_BRANCH)
async def select_branch(call: Call, body: Selection) -> Selected:
    """Switch to another version of a turn, and to what followed it. Nothing is sent."""
    thread = await call.thread(body.thread_id)
    head = await call.gateway.branching.select(thread, body.message_id, body.expect)
    return Selected(thread_id=thread.thread_id, head=head)


@doors("POST", f"{THREAD}/edit", "operate", statuses=(200, 202), action=AuditAction.EDIT_MESSAGE)
async def edit_message(call: Call, body: Revision) -> Record:
    """Reword a message as the operator, run its turn again on a new branch, and send the reply."""
    return await _rerun(call, body, body.text)


@doors(
    "POST",
    f"{THREAD}/regenerate",
    "operate",
    statuses=(200, 202),
    action=AuditAction.REGENERATE_REPLY,
)
async def regenerate_reply(call: Call, body: Regeneration) -> Record:
    """Run a turn again as it was, on a new branch, and deliver the new reply."""
    return await _rerun(call, body, None)


async def _rerun(call: Call, body: Regeneration, text: str | None) -> Record:
    route, thread, gateway = await call.route(), await call.thread(body.thread_id), call.gateway
    accepted = await gateway.branching.rerun(
        route, thread, body.message_id, text=text, key=body.id, expect=body.expect
    )
    record = await gateway.records.wait(accepted.record_id or 0, body.wait_seconds, thread.digest)
    record = own_or_erased(route, record, accepted.record_id, accepted.thread_id)
    if not body.wait_seconds or record.status in ("accepted", "paused"):
        call.status = 202
    if "read" in call.caller.grants:
        return record
    # Or running a turn again would be a way to read it.
    return Record(message_id=record.message_id, thread_id=record.thread_id, status=record.status)
