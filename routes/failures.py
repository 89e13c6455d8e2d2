"""The doors for failed turns: list them, and run one or many again."""

from pydantic import AwareDatetime, BaseModel, Field

from bridge.store.pages import Page
from bridge.threads.views import Record
from bridge.values.actions import AuditAction
from bridge.values.errors import ConflictError, ForbiddenError, NotFoundError

from .door import CONVERSATION, Call, Doors, InThread, Paged, RowId
from .operating import Resumed

doors = Doors()


class RetryTurn(InThread):
    message_id: RowId


class Failures(Paged):
    since: AwareDatetime | None = None
    """Only those that failed after this time."""


class RetryFailures(Failures):
    limit: int = Field(100, ge=1, le=100)


class PassedOver(BaseModel):
    message_id: str
    code: str
    detail: str


class Retried(BaseModel):
    message_ids: list[str] = []
    """Those that are back in line."""
    passed_over: list[PassedOver] = []
    next_cursor: str | None = None


async def _page(call: Call, route: str, wanted: Failures) -> Page[Record]:
    since = wanted.since.timestamp() if wanted.since else 0
    return await call.gateway.reruns.list_failed(route, since, wanted.start, wanted.limit)


@doors(
    "POST",
    f"{CONVERSATION}/thread/retry",
    "operate",
    statuses=(202,),
    action=AuditAction.RETRY_TURN,
)
async def retry_turn(call: Call, body: RetryTurn) -> Resumed:
    """Run a failed turn again, with its stored steps."""
    thread = await call.thread(body.thread_id)
    await call.gateway.reruns.rerun(await call.route(), thread, int(body.message_id))
    return Resumed(thread_id=thread.thread_id, message_id=body.message_id)


@doors("GET", f"{CONVERSATION}/failures", "read")
async def get_failures(call: Call, route: str, query: Failures) -> Page[Record]:
    """List the records of failed turns, oldest first."""
    return await _page(call, route, query)


@doors(
    "POST",
    f"{CONVERSATION}/failures/retry",
    "operate",
    statuses=(202,),
    action=AuditAction.RETRY_FAILED_TURNS,
)
async def retry_failed_turns(call: Call, body: RetryFailures) -> Retried:
    """Run a page of failed turns again, oldest first, and say which were passed over."""
    route = await call.route()
    page = await _page(call, route.name, body)
    retried = Retried(next_cursor=page.next_cursor)
    for record in page.items:
        try:
            thread = await call.thread(record.thread_id)
            await call.gateway.reruns.rerun(route, thread, int(record.message_id), unseen=True)
        except (ConflictError, ForbiddenError, NotFoundError) as error:
            passed = PassedOver(message_id=record.message_id, code=error.code, detail=str(error))
            retried.passed_over.append(passed)
        else:
            retried.message_ids.append(record.message_id)
    return retried
