"""The doors that wake an agent with an event, and list and cancel a thread's schedules."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from bridge.admin.events import AppEvent
from bridge.threads.schedules import ListedSchedule
from bridge.threads.views import Record
from bridge.values.actions import AuditAction
from bridge.values.schedules import When
from bridge.values.templates import NamedTemplate

from .door import THREAD, Call, Doors, InThread
from .messages import IdReusedError, Short, WaitSeconds, own_or_erased
from .operating import Addressed

doors = Doors()


class NewEvent(Addressed):
    text: str
    id: Short | None = None
    at: datetime | None = None
    """With no offset it is read in `zone`."""
    after_seconds: Annotated[float, Field(ge=0)] | None = None
    cron: str | None = None
    zone: Short | None = None
    """By default the route's `timezone`."""
    template: NamedTemplate | None = None
    """On WhatsApp: what the reply goes in, if the 24 hours are over."""
    wait_seconds: WaitSeconds = 0

    @property
    def when(self) -> When | None:
        when = When(self.at, self.after_seconds, self.cron, self.zone)
        return None if when == When(zone=self.zone) else when

    @model_validator(mode="after")
    def _zone_has_a_use(self) -> Self:
        if self.zone and not self.when:
            raise ValueError("zone goes with at or cron")
        return self


class Schedules(BaseModel):
    thread_id: str
    items: list[ListedSchedule]


class Unscheduled(BaseModel):
    thread_id: str
    id: str


@doors("POST", f"{THREAD}/events", "send", statuses=(200, 202), action=AuditAction.SEND_EVENT)
async def send_event(call: Call, body: NewEvent) -> Record:
    """Wake a thread's agent with an event: now, later, or again and again."""
    route, events = await call.route(), call.gateway.events
    event = AppEvent(
        route, await body.recipient(call), body.text, body.id, body.when, body.template
    )
    row_id, thread_id = await events.send(event)
    record = own_or_erased(route, await events.record(row_id, body.wait_seconds), row_id, thread_id)
    if record.text not in (None, body.text):
        raise IdReusedError
    if not body.wait_seconds or record.status in ("accepted", "paused"):
        call.status = 202
    return record


@doors("GET", f"{THREAD}/schedules", "read")
async def get_schedules(call: Call, query: InThread) -> Schedules:
    """List a thread's schedules, the soonest first."""
    thread = await call.thread(query.thread_id)
    return Schedules(thread_id=thread.thread_id, items=await call.gateway.events.schedules(thread))


@doors(
    "DELETE", f"{THREAD}/schedules/{{schedule_id}}", "operate", action=AuditAction.CANCEL_SCHEDULE
)
async def cancel_schedule(call: Call, schedule_id: str, query: InThread) -> Unscheduled:
    """Cancel a schedule, with any run of it that is waiting."""
    thread, key = await call.thread(query.thread_id), schedule_id.strip().lower()
    await call.gateway.events.cancel(thread, key)
    return Unscheduled(thread_id=thread.thread_id, id=key)
