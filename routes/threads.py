"""The doors that read threads, and the one that deletes them."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from bridge.admin.threads import ThreadStatus, ThreadSummary, list_threads, thread_status
from bridge.store.pages import Page
from bridge.threads.generations import Mode
from bridge.threads.views import Record
from bridge.values.actions import AuditAction
from bridge.values.validation import fold

from .door import CONVERSATION, Call, Doors, InThread, Paged

doors = Doors()


class ThreadFilter(Paged):
    mode: Annotated[Mode, BeforeValidator(fold)] | None = None
    paused: bool = False
    """Only threads whose turn waits for an answer."""


class TranscriptPage(Paged, InThread):
    order: Literal["oldest", "newest"] = "oldest"


class ThreadDeleted(BaseModel):
    removed: int
    route_name: str
    thread_id: str
    states_erased: int


@doors("GET", f"{CONVERSATION}/threads", "read")
async def get_threads(call: Call, route: str, query: ThreadFilter) -> Page[ThreadSummary]:
    """List a route's threads, most recently active first."""
    store = call.gateway.store
    page = await store.query(
        list_threads,
        route,
        mode=query.mode,
        paused=query.paused,
        cursor=query.start,
        limit=query.limit,
    )
    if not page.items:
        # Threads outlive a route that is taken out of the file, and can still be listed.
        await call.route()
    return page


@doors("GET", f"{CONVERSATION}/transcript", "read")
async def get_transcript(call: Call, query: TranscriptPage) -> Page[Record]:
    """List a thread's records."""
    thread = await call.thread(query.thread_id)
    return await call.gateway.records.transcript(
        thread.digest, cursor=query.start, limit=query.limit, newest_first=query.order == "newest"
    )


@doors("GET", f"{CONVERSATION}/thread/status", "read")
async def get_thread_status(call: Call, query: InThread) -> ThreadStatus:
    """Say why a thread is waiting."""
    return await thread_status(
        call.gateway.store, call.gateway.lanes, await call.thread(query.thread_id)
    )


@doors("DELETE", f"{CONVERSATION}/thread", "write", action=AuditAction.DELETE_THREAD)
async def delete_thread(call: Call, route: str, query: InThread) -> ThreadDeleted:
    """Forget a thread: its checkpoint, its records and its indexes."""
    thread = await call.thread(query.thread_id)
    erased = await call.gateway.eraser.delete(thread)
    return ThreadDeleted(
        removed=erased.records,
        route_name=route,
        thread_id=thread.thread_id,
        states_erased=erased.states,
    )
