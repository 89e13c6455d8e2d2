"""The doors that list, search and read threads, and the one that deletes them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from bridge.admin.threads import (
    Hit,
    Search,
    ThreadStatus,
    ThreadSummary,
    Within,
    list_threads,
    search,
    standing,
    thread_status,
)
from bridge.store.pages import Page
from bridge.threads.expecting import Expected
from bridge.threads.generations import Mode
from bridge.threads.handles import find_handle
from bridge.threads.views import Record
from bridge.values.actions import AuditAction
from bridge.values.validation import fold, not_blank

from .door import CONVERSATION, THREAD, Call, Doors, InThread, Paged

doors = Doors()

_HIT_ID = r"[0-9]{1,18}(\.[0-9]{1,18}\.[0-9]{1,18})?"


class ThreadFilter(Paged):
    mode: Annotated[Mode, BeforeValidator(fold)] | None = None
    paused: bool = False
    """Only threads whose turn waits for an answer."""
    hits: Annotated[str, Field(max_length=6000, pattern=f"^{_HIT_ID}(,{_HIT_ID})*$")] | None = None
    """Ids from a search, with commas between: only the threads of those that still stand."""


class TranscriptPage(Paged, InThread):
    order: Literal["oldest", "newest"] = "oldest"


class Deletion(InThread):
    if_handle: str | None = None
    """Delete only the conversation that was seen, and not one that has begun since."""


class ThreadDeleted(BaseModel):
    removed: int
    """How many unexpired records this call deleted."""
    route_name: str
    thread_id: str
    states_erased: int
    """How many keys of the thread's state it deleted."""


class SearchRequest(Paged):
    """A body and not a query, so that the text stays out of proxies' logs."""

    text: Annotated[str, Field(min_length=1, max_length=400), AfterValidator(not_blank)]
    within: Annotated[Within, BeforeValidator(fold)] = "messages"
    mode: Annotated[Mode, BeforeValidator(fold)] | None = None


@doors("GET", f"{CONVERSATION}/threads", "read")
async def get_threads(call: Call, route: str, query: ThreadFilter) -> Page[ThreadSummary]:
    """List a route's threads, most recently active first."""
    store, only = call.gateway.store, None
    if query.hits:
        retention_s = call.gateway.settings.answer_retention_seconds
        only = await store.query(standing, route, query.hits.split(","), retention_s)
    page = await store.query(
        list_threads,
        call.caller,
        route,
        call.gateway.settings.answer_retention_seconds,
        mode=query.mode,
        paused=query.paused,
        cursor=query.start,
        limit=query.limit,
        only=only,
    )
    if not page.items:
        # Threads outlive a route that is taken out of the file, and can still be listed.
        await call.route()
    return page


@doors("GET", f"{CONVERSATION}/threads/{{handle}}", "read")
async def find_thread(call: Call, route: str, handle: str) -> ThreadStatus:
    """Find the thread that a link to the console stands for."""
    gateway = call.gateway
    thread = await call.thread(await gateway.store.query(find_handle, route, handle))
    return await thread_status(gateway.store, gateway.lanes, thread)


@doors("GET", f"{CONVERSATION}/transcript", "read")
async def get_transcript(call: Call, query: TranscriptPage) -> Page[Record]:
    """List a thread's records. An unknown thread has none."""
    thread = await call.thread(query.thread_id)
    return await call.gateway.records.transcript(
        thread.digest, cursor=query.start, limit=query.limit, newest_first=query.order == "newest"
    )


@doors("GET", f"{THREAD}/status", "read")
async def get_thread_status(call: Call, query: InThread) -> ThreadStatus:
    """Say why a thread is waiting."""
    return await thread_status(
        call.gateway.store, call.gateway.lanes, await call.thread(query.thread_id)
    )


@doors("DELETE", THREAD, "write", action=AuditAction.DELETE_THREAD)
async def delete_thread(call: Call, route: str, query: Deletion) -> ThreadDeleted:
    """Forget a thread: its checkpoint, its records and its indexes.

    The checkpoint is the agent's own memory. The history, files, state and unsent replies go too.
    Nothing is erased unless the answer is 200 or `teardown_incomplete`. A person's thread needs a
    key that reaches all of its routes, as it does to be read.
    """
    thread = await call.thread(query.thread_id)
    expect = Expected(handle=query.if_handle) if query.if_handle else None
    erased = await call.gateway.eraser.delete(thread, expect)
    return ThreadDeleted(
        removed=erased.records,
        route_name=route,
        thread_id=thread.thread_id,
        states_erased=erased.states,
    )


@doors("POST", f"{CONVERSATION}/search", "read", action=AuditAction.SEARCH_THREADS)
async def search_threads(call: Call, route: str, body: SearchRequest) -> Page[Hit]:
    """Search messages or addresses, newest first. Go on while there is a cursor.

    Letter case, spacing and Unicode composition do not matter. A call looks at up to 1,000 records
    or threads and about 1 MB of text, so a page can be empty and still have a cursor.
    """
    wanted = Search(
        route=route,
        text=body.text,
        within=body.within,
        mode=body.mode,
        cursor=body.start,
        limit=body.limit,
    )
    page = await call.gateway.store.query(
        search, call.caller, wanted, call.gateway.settings.answer_retention_seconds
    )
    if not page.items and not page.next_cursor and not body.cursor:
        await call.route()
    return page
