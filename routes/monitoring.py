"""Liveness and readiness, status and charts for people, and metrics for Prometheus."""

from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from bridge.admin.activity import Activity, count_activity
from bridge.admin.monitoring import Status
from bridge.admin.processes import Report
from bridge.runtime.metrics import BUCKETS_S
from bridge.store import Tx
from bridge.values.errors import ForbiddenError
from bridge.values.threads import check_route_name

from .door import Call, Doors, Input, RowId

if TYPE_CHECKING:
    from prometheus_client import Metric

doors = Doors()

# Each metric's description, and then its labels.
GAUGES = {
    "workers": ("Workers that have reported in the last one and a half leases.",),
    "lanes_reachable": ("0 while Redis does not answer.",),
    "erasures_owed": ("Deletes, redactions and erasure requests that have not finished.",),
    "queue_depth": (
        "Messages that are `waiting` (queued, running or retrying), `retrying` or `paused`, and "
        "parts of replies that are `unsent`, `failed` or `held`.",
        "route",
        "state",
    ),
    "queue_age_seconds": ("The age of the oldest in each state.", "route", "state"),
    "listening": ("1 while a worker holds the route's listener, and it works.", "route"),
    "agent_down": ("1 while the route's turns wait for its agent, and a few probe it.", "route"),
    "running_turns": ("Turns under way.", "process", "role"),
    "fault": ("1 for each thing that is wrong now, and absent otherwise.", "kind", "route"),
}
COUNTERS = {
    "messages": (
        "Messages that were `stored`, `repeated` and so dropped, or `refused` with no record.",
        "route",
        "outcome",
    ),
    "turns": (
        "Runs of turns: `answered`, `silent`, `paused`, `failed`, `refused` by a budget, `waiting` "
        "for another try, `uncommitted` if stopped or replaced, or `deleted` with their thread.",
        "route",
        "outcome",
    ),
    "tokens": ("The `input` and `output` tokens of every run.", "route", "model", "direction"),
    "sends": ("Tries to send: `sent`, `deferred`, `refused` or `unknown`.", "route", "outcome"),
    "leases_lost": ("Holds on threads that lapsed: a frozen process, or trouble with Redis.",),
}
HISTOGRAMS = {
    "turn_wait_seconds": ("From a message's acceptance to its first run.", "route"),
    "turn_seconds": ("From a run's start to its commit.", "route"),
    "send_seconds": ("One call to a provider.", "route"),
}
_BACKLOGS = ("waiting", "retrying", "paused", "unsent", "failed", "held")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class _Collector:
    def __init__(self, status: Status, reports: list[Report]) -> None:
        self._status, self._reports = status, reports

    def collect(self) -> Iterator["Metric"]:
        yield from self._gauges()
        yield from self._tallies()

    def _gauges(self) -> Iterator["Metric"]:
        from prometheus_client.core import GaugeMetricFamily

        gauges = {
            name: GaugeMetricFamily(f"threadbridge_{name}", text, labels=labels)
            for name, (text, *labels) in GAUGES.items()
        }
        status = self._status
        for name in ("workers", "lanes_reachable", "erasures_owed"):
            gauges[name].add_metric([], getattr(status, name))
        for fault in status.faults:
            gauges["fault"].add_metric([fault.kind, fault.route or ""], 1)
        for route in status.routes:
            for state in _BACKLOGS:
                backlog = getattr(route, state)
                gauges["queue_depth"].add_metric([route.name, state], backlog.count)
                gauges["queue_age_seconds"].add_metric([route.name, state], backlog.oldest_seconds)
            gauges["agent_down"].add_metric([route.name], route.agent_down)
            if route.listening is not None:
                gauges["listening"].add_metric([route.name], route.listening)
        for process in status.processes:
            gauges["running_turns"].add_metric([process.name, process.role], process.running_turns)
        yield from gauges.values()

    def _tallies(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        counters = {
            name: CounterMetricFamily(f"threadbridge_{name}", text, labels=["process", *labels])
            for name, (text, *labels) in COUNTERS.items()
        }
        histograms = {
            name: HistogramMetricFamily(f"threadbridge_{name}", text, labels=["process", *labels])
            for name, (text, *labels) in HISTOGRAMS.items()
        }
        bounds = [*(str(float(bound)) for bound in BUCKETS_S), "+Inf"]
        # During a rolling upgrade, a newer process may report a metric that this one lacks.
        for report in self._reports:
            for (name, *labels), count in report.counts:
                if name in counters:
                    counters[name].add_metric([report.name, *labels], count)
            for (name, *labels), (*counts, total) in report.timings:
                if name in histograms:
                    buckets = list(zip(bounds, accumulate(counts), strict=False))
                    histograms[name].add_metric([report.name, *labels], buckets, total)
        yield from (*counters.values(), *histograms.values())


class Period(Input):
    route: str | None = None
    """By default, every route that the key reaches."""
    step_seconds: int = Field(60, ge=1, le=86_400)
    steps: int = Field(60, ge=1, le=500)
    cursor: RowId | None = None


@doors("GET", "/healthz")
async def get_health(call: Call) -> Health:
    """Answer 200 while the process runs."""
    return Health()


@doors("GET", "/readyz")
async def get_readiness(call: Call) -> Health:
    """Answer 200 while a message can be stored. That needs the database, and not Redis."""
    await call.gateway.store.write(_write_something, None)
    return Health()


def _write_something(tx: Tx, probes: list[None]) -> list[None]:
    tx.new_ids(1)
    return probes


async def _look(call: Call) -> tuple[Status, list[Report]]:
    if call.caller.routes is not None:
        raise ForbiddenError("this door needs a key that is not limited to routes")
    return await call.gateway.monitoring.look()


@doors("GET", "/api/status", "read")
async def get_status(call: Call) -> Status:
    """Show what is wrong, the workers, the listeners and what is waiting.

    The key must not be limited to routes.
    """
    status, _ = await _look(call)
    return status


@doors("GET", "/metrics", "read")
async def get_metrics(call: Call) -> Response:
    """Give every process's metrics, as Prometheus text.

    The key must not be limited to routes.
    """
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

    return Response(generate_latest(_Collector(*await _look(call))), media_type=CONTENT_TYPE_LATEST)


@doors("GET", "/api/activity", "read")
async def get_activity(call: Call, query: Period) -> Activity:
    """Count recent messages, their waits and their failures, in steps of time.

    The counts come from records, so deleted threads drop out. A call counts up to 20,000 records,
    and `next_cursor` counts on.
    """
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
