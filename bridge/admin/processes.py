"""What each running process says of itself, and which routes they serve between them."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import bindparam, delete, select

from bridge.runtime.metrics import Blocked, Metrics, Series
from bridge.runtime.routing import Routing
from bridge.store import Tx
from bridge.store.sql import upsert
from bridge.store.tables.processes import processes
from bridge.store.tables.routes import routes

Role = Literal["web", "worker", "web+worker"]

_MISSED_REPORTS = 3

_REPORT = upsert(processes)
_WITHDRAW = delete(processes).where(
    (processes.c.name == bindparam("name")) | (processes.c.reported_at < bindparam("since"))
)
_ALIVE = select(processes.c.report).where(processes.c.reported_at >= bindparam("since"))
_STORED_ROUTES = select(routes)


class Process(BaseModel):
    name: str
    role: Role
    version: str
    started_at: datetime
    running_turns: int


class Report(Process):
    counts: list[tuple[Series, int]]
    timings: list[tuple[Series, list[float]]]
    file_routes: list[str] = []
    webhooks: list[str] = []
    """Those of them that are event webhooks."""
    broken: dict[int, str] = {}
    """Why it cannot open a stored route. By the config's ref, so that a mending counts at once."""
    lost_teams: dict[str, str] = {}
    not_receiving: dict[str, str] = {}
    not_renewed: dict[str, str] = {}
    last_blocked: Blocked | None = None
    key_mark: str | None = None
    """Stands for the key that it seals under."""

    @property
    def is_worker(self) -> bool:
        return "worker" in self.role


def report_of(
    name: str, role: Role, started_at: datetime, routing: Routing, metrics: Metrics
) -> Report:
    return Report(
        name=name,
        role=role,
        version=_version(),
        started_at=started_at,
        running_turns=metrics.running_turns,
        counts=list(metrics.counts.items()),
        timings=list(metrics.timings.items()),
        file_routes=[*routing.from_file, *routing.subscribers],
        webhooks=list(routing.subscribers),
        broken={route.config_ref: route.cause for route in routing.broken.values()},
        lost_teams=dict(routing.lost_teams),
        not_receiving=metrics.not_receiving,
        not_renewed=metrics.not_renewed,
        last_blocked=metrics.last_blocked,
        key_mark=routing.sealer.mark,
    )


@cache
def _version() -> str:
    return version("threadbridge")


def write_reports(tx: Tx, reports: list[Report]) -> list[None]:
    rows = [{"name": r.name, "report": r.model_dump_json(), "reported_at": tx.now} for r in reports]
    tx.each(_REPORT, rows)
    return [None] * len(reports)


def withdraw_report(tx: Tx, name: str, every_s: float) -> None:
    tx.run(_WITHDRAW, name=name, since=tx.now - every_s * _MISSED_REPORTS)


def live_reports(tx: Tx, own: Report, every_s: float) -> list[Report]:
    return [own, *(each for each in _stored_reports(tx, every_s) if each.name != own.name)]


def sealing_otherwise(tx: Tx, key_mark: str | None, every_s: float) -> list[str]:
    """The running processes that seal under another key than this."""
    return sorted(each.name for each in _stored_reports(tx, every_s) if each.key_mark != key_mark)


def _stored_reports(tx: Tx, every_s: float) -> list[Report]:
    stored = tx.scalars(_ALIVE, since=tx.now - every_s * _MISSED_REPORTS)
    return list(map(Report.model_validate_json, stored))


def served_routes(tx: Tx, reports: Sequence[Report]) -> set[str]:
    """Those that some worker has, or with no worker some other process. A route that is being
    deleted counts, since the delete ends its work."""
    judges = [each for each in reports if each.is_worker] or reports
    return {name for each in judges for name in each.file_routes} | {
        row.name
        for row in tx.all(_STORED_ROUTES)
        if row.deleting or any(row.config_ref not in each.broken for each in judges)
    }


def broken_routes(tx: Tx, reports: Sequence[Report]) -> dict[str, str]:
    """Those that any process cannot open, with the cause."""
    causes = {ref: cause for each in reversed(reports) for ref, cause in each.broken.items()}
    return {
        row.name: causes[row.config_ref]
        for row in tx.all(_STORED_ROUTES)
        if row.config_ref in causes and not row.deleting
    }
