"""The door that searches a route's threads."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from bridge.admin.search import Hit, Search, Within, search, tidy
from bridge.store.pages import Page
from bridge.threads.generations import Mode
from bridge.values.actions import AuditAction
from bridge.values.validation import fold

from .door import CONVERSATION, Call, Doors, Paged

doors = Doors()


def _not_blank(text: str) -> str:
    if not tidy(text):
        raise ValueError("is blank")
    return text


class SearchRequest(Paged):
    """A body and not a query, so that the text stays out of proxies' logs."""

    text: Annotated[str, Field(min_length=1, max_length=400), AfterValidator(_not_blank)]
    within: Annotated[Within, BeforeValidator(fold)] = "messages"
    mode: Annotated[Mode, BeforeValidator(fold)] | None = None


@doors("POST", f"{CONVERSATION}/search", "read", action=AuditAction.SEARCH_THREADS)
async def search_threads(call: Call, route: str, body: SearchRequest) -> Page[Hit]:
    """Search messages or addresses, newest first. Go on while there is a cursor."""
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
