"""The door behind the console's charts."""

from pydantic import Field

from bridge.admin.activity import Activity, count_activity
from bridge.values.threads import check_route_name

from .door import Call, Doors, Input, RowId

doors = Doors()


class Period(Input):
    route: str | None = None
    """By default, every route that the key reaches."""
    step_seconds: int = Field(60, ge=1, le=86_400)
    steps: int = Field(60, ge=1, le=500)
    cursor: RowId | None = None


@doors("GET", "/api/activity", "read")
async def get_activity(call: Call, query: Period) -> Activity:
    """Count recent messages, their waits and their failures, in steps of time."""
    if query.route is None:
        routes = list(filter(call.caller.reaches, call.gateway.routing.known))
    else:
        call.caller.require_routes([check_route_name(query.route)])
        routes = [(await call.gateway.routing.get(query.route)).name]
    return await call.gateway.store.query(
        count_activity,
        routes,
        step_s=query.step_seconds,
        steps=query.steps,
        cursor=int(query.cursor or 0),
    )
