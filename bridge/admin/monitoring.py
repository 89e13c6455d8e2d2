"""The state of the whole deployment: its processes, its listeners and what is waiting."""

import asyncio
import secrets
from contextlib import suppress

from pydantic import BaseModel
from sqlalchemy import func, select

from bridge.admin.activity import store_refusals
from bridge.admin.health import Fault, find_faults
from bridge.admin.processes import (
    Process,
    Report,
    Role,
    live_reports,
    report_of,
    served_routes,
    withdraw_report,
    write_reports,
)
from bridge.admin.stranding import stranded_routes
from bridge.channels.base import Listens
from bridge.config.settings import Settings
from bridge.delivery.outbox import IN_LINE
from bridge.history import erasing
from bridge.intake.cursors import listener_lane
from bridge.lanes.base import Lanes
from bridge.runtime.metrics import Metrics
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.store.tables.people import erasures
from bridge.store.tables.threads import generations, records
from bridge.threads.records import OPEN
from bridge.values.errors import LanesUnavailableError, UnavailableError
from bridge.values.times import moment

_MOST_OWED = 10_000

_paused = select(records.c.generation_id).where(OPEN, records.c.status == "paused").correlate(None)
_OPEN_RECORDS = select(records.c.route, func.count(), func.min(records.c.accepted_at)).where(OPEN)
_BY_ROUTE = {
    # Those behind a question wait for a person, not for a worker.
    "waiting": _OPEN_RECORDS.where(records.c.generation_id.not_in(_paused)).group_by(
        records.c.route
    ),
    "retrying": _OPEN_RECORDS.where(records.c.retry_at.is_not(None)).group_by(records.c.route),
    "paused": _OPEN_RECORDS.where(records.c.status == "paused").group_by(records.c.route),
    "unsent": select(outbox.c.route, func.count(), func.min(outbox.c.queued_at))
    .where(IN_LINE)
    .group_by(outbox.c.route),
    **{
        status: select(outbox.c.route, func.count(), func.min(outbox.c.queued_at))
        .where(
            outbox.c.due_at.is_(None), among(outbox.c.route, "routes"), outbox.c.status == status
        )
        .group_by(outbox.c.route)
        for status in ("failed", "held")
    },
}
_REQUESTS = select(func.count()).where(erasures.c.done_at.is_(None))
_TEARDOWNS = select(func.count()).where(generations.c.closed_at.is_not(None))


class Backlog(BaseModel):
    count: int = 0
    oldest_seconds: float = 0


class RouteState(BaseModel):
    name: str
    webhook: bool = False
    """Whether it is an event webhook, which has deliveries and nothing else."""
    listening: bool | None = None
    """Whether a worker holds this route's listener, if it has one, and the provider lets it in."""
    account_down: bool = False
    """Whether its replies wait, because the provider is down or refuses its credentials."""
    agent_down: bool = False
    """Whether its turns are held back, while a few probe the agent."""
    waiting: Backlog = Backlog()
    """Messages that are queued, running or retrying."""
    retrying: Backlog = Backlog()
    """Those of them that wait for their agent."""
    paused: Backlog = Backlog()
    unsent: Backlog = Backlog()
    failed: Backlog = Backlog()
    held: Backlog = Backlog()


class Status(BaseModel):
    workers: int
    lanes_reachable: bool
    oldest_waiting_seconds: float
    erasures_owed: int
    faults: list[Fault]
    """Empty while all is well."""
    processes: list[Process]
    routes: list[RouteState]


class Monitoring:
    def __init__(
        self, settings: Settings, store: Store, lanes: Lanes, routing: Routing, metrics: Metrics
    ) -> None:
        self._settings, self._store, self._lanes = settings, store, lanes
        self._routing, self._metrics = routing, metrics
        self._name, self._started_at = secrets.token_hex(4), moment(store.clock())
        self._role: Role = "web"

    async def report_until(self, stopping: asyncio.Event, role: Role) -> None:
        self._role, store = role, self._store
        while not stopping.is_set():
            with suppress(UnavailableError):
                await store.write(write_reports, self._own_report())
                await self._store_refusals()
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), self._settings.sweep_seconds)
        with suppress(UnavailableError):
            await self._store_refusals()
            await store.transact(withdraw_report, self._name, self._settings.sweep_seconds)

    async def _store_refusals(self) -> None:
        if counts := self._metrics.refusals.copy():
            retention_s = self._settings.answer_retention_seconds
            await self._store.transact(store_refusals, counts, retention_s)
            self._metrics.refusals -= counts

    async def stranded(self) -> set[str]:
        """The routes that have work waiting, and no worker."""
        own, every_s = self._own_report(), self._settings.sweep_seconds
        return await self._store.query(
            lambda tx: stranded_routes(tx, served_routes(tx, live_reports(tx, own, every_s)))
        )

    async def look(self) -> tuple[Status, list[Report]]:
        await self._routing.refresh()
        known = self._routing.known
        routes = {name: RouteState(name=name) for name in sorted({*known, *self._routing.broken})}
        routes |= {n: RouteState(name=n, webhook=True) for n in self._routing.subscribers}
        reachable = True
        try:
            await self._lanes.inspect(listener_lane(self._store, ""))
            for name, route in known.items():
                if isinstance(route.channel, Listens):
                    thread = await self._lanes.inspect(listener_lane(self._store, name))
                    routes[name].listening = thread.holder is not None
        except LanesUnavailableError:
            reachable = False
        owed, reports, faults = await self._store.query(
            self._read, routes, self._own_report(), reachable
        )
        status = Status(
            workers=sum(each.is_worker for each in reports),
            lanes_reachable=reachable,
            oldest_waiting_seconds=max(
                (r.waiting.oldest_seconds for r in routes.values()), default=0
            ),
            erasures_owed=owed,
            faults=faults,
            processes=[Process(**dict(each)) for each in reports],
            routes=list(routes.values()),
        )
        return status, reports

    def _read(
        self, tx: Tx, routes: dict[str, RouteState], own: Report, reachable: bool
    ) -> tuple[int, list[Report], list[Fault]]:
        reports = live_reports(tx, own, self._settings.sweep_seconds)
        faults = find_faults(tx, self._settings, reports, reachable)
        for fault in faults:
            if fault.route:
                state = routes.setdefault(fault.route, RouteState(name=fault.route))
                state.agent_down |= fault.kind == "agent_down"
                state.account_down |= fault.kind in ("credentials_refused", "provider_down")
                if state.listening and fault.kind == "not_receiving":
                    state.listening = False
        for kind, statement in _BY_ROUTE.items():
            for name, count, oldest in tx.all(statement, routes=list(routes)):
                backlog = Backlog(count=count, oldest_seconds=round(max(tx.now - oldest, 0), 3))
                setattr(routes.setdefault(name, RouteState(name=name)), kind, backlog)
        owed = tx.scalars(_TEARDOWNS)[0] + len(erasing.owed_erasures(tx, _MOST_OWED))
        owed += tx.scalars(_REQUESTS)[0]
        return owed, reports, faults

    def _own_report(self) -> Report:
        return report_of(self._name, self._role, self._started_at, self._routing, self._metrics)
