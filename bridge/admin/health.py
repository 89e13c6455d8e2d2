"""What is wrong with a deployment. `status`, `doctor`, the console and the metrics show this."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import case, func, select

from bridge.admin.processes import Report, broken_routes, served_routes
from bridge.admin.stranding import stranded_routes
from bridge.config.settings import Settings
from bridge.delivery.accounts import accounts_down, read_outages
from bridge.delivery.outbox import IN_LINE
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import records
from bridge.threads.records import OPEN, live_records
from bridge.turn import outages
from bridge.turn.suspects import DEATHS_TO_SUSPECT

Kind = Literal[
    "no_worker",
    "no_redis",
    "route_broken",
    "route_missing",
    "team_missing",
    "credentials_refused",
    "provider_down",
    "webhook_failing",
    "not_receiving",
    "not_renewed",
    "agent_down",
    "agent_blocks",
    "workers_dying",
    "starved",
    "stuck",
]

STARVED_AFTER_S = 60
STUCK_AFTER_S = 900
SENDS_FAILING_AFTER_S = 60
BLOCK_SHOWN_S = 60

_before = records.alias("before")
_LAST_TURNS_END = (
    select(_before.c.closed_at)
    .where(_before.c.generation_id == records.c.generation_id, _before.c.id < records.c.id)
    .where(_before.c.attempt > 0)
    .order_by(_before.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
_first, _work = records.alias("first"), func.coalesce(records.c.work, "")
# No row says when that was, and the message's age would raise a false alarm.
_RESUMED_OR_RERUN = _work.contains('"asked') | _work.contains('"published')
_heads = (
    select(*records.c["route", "accepted_at", "due_at", "unfinished_runs"])
    .add_columns(func.coalesce(_LAST_TURNS_END, 0).label("free_at"))
    .where(
        records.c.id.in_(
            select(func.min(_first.c.id))
            .where(_first.c.closed_at.is_(None), _first.c.kind != "operator")
            .group_by(_first.c.generation_id)
        ),
        records.c.status == "accepted",
        records.c.retry_at.is_not(None) | ~_RESUMED_OR_RERUN,
    )
    .subquery()
)
# Time spent behind the thread's own turns, or put back, is no wait for a slot.
_RUNNABLE_SINCE = func.coalesce(
    _heads.c.due_at,
    case((_heads.c.free_at > _heads.c.accepted_at, _heads.c.free_at), else_=_heads.c.accepted_at),
)
_RUNNABLE = select(
    _heads.c.route,
    func.min(case((_heads.c.unfinished_runs == 0, _RUNNABLE_SINCE))),
    func.min(case((_heads.c.unfinished_runs > 0, _RUNNABLE_SINCE))),
).group_by(_heads.c.route)
# One of the unfinished runs may be under way.
_SUSPECTS = (
    select(records.c.route, records.c.id, records.c.unfinished_runs)
    .where(OPEN, records.c.unfinished_runs > DEATHS_TO_SUSPECT)
    .order_by(records.c.unfinished_runs, records.c.id)
)
_RETRYING = (
    select(records.c.route, func.min(records.c.accepted_at))
    .where(OPEN, records.c.retry_at.is_not(None))
    .group_by(records.c.route)
)
_SCHEDULED = (
    select(records.c.route, func.min(records.c.due_at))
    .where(records.c.kind == "operator", records.c.due_at.is_not(None))
    .group_by(records.c.route)
)
# Unprompted sends that wait for the account's rate are moving, however many they are.
_UNSENT = (
    select(outbox.c.route, func.min(outbox.c.queued_at))
    .where(IN_LINE, (outbox.c.precedence == 0) | outbox.c.parked_at.is_(None))
    .group_by(outbox.c.route)
)
_STOPPED = (
    select(outbox.c.route, func.count())
    .where(~IN_LINE, among(outbox.c.route, "routes"))
    .where((outbox.c.status == "failed") | (outbox.c.status == "held"))
    .group_by(outbox.c.route)
)


class Fault(BaseModel):
    kind: Kind
    route: str | None = None
    detail: str
    mend: str


_NO_WORKER = Fault(
    kind="no_worker",
    detail="No worker is running, so nothing is answered.",
    mend="Start `threadbridge worker`.",
)
_NO_REDIS = Fault(
    kind="no_redis",
    detail="Redis does not answer. Messages are stored, and wait until it is back.",
    mend="Start Redis, or correct BRIDGE_REDIS_URL.",
)


def find_faults(
    tx: Tx, settings: Settings, reports: Sequence[Report], lanes_reachable: bool
) -> list[Fault]:
    """A wait is a fault of its own only where no other explains it."""
    general = [_NO_REDIS] * (not lanes_reachable)
    general += [_NO_WORKER] * (not any(each.is_worker for each in reports))
    faults = [*_of_routes(tx, settings, reports), *_of_providers(tx, reports), *_of_agents(tx)]
    if not general:
        explained = {
            each.route
            for each in faults
            if each.kind not in ("not_receiving", "not_renewed", "team_missing")
        }
        faults += _of_backlogs(tx, settings, explained)
    faults += [*_of_blocks(tx, reports), *_of_deaths(tx)]
    return general + sorted(faults, key=lambda each: each.route or "")


def _of_routes(tx: Tx, settings: Settings, reports: Sequence[Report]) -> Iterator[Fault]:
    for route, cause in (broken := broken_routes(tx, reports)).items():
        yield Fault(
            kind="route_broken",
            route=route,
            detail=f"The route {route} is broken, and takes no messages: {cause}.",
            mend="Use the BRIDGE_SECRET_KEY that it was stored under, and keep its agent in the "
            f"route file; or `threadbridge routes put {route} FILE`; or delete it.",
        )
    for route, cause in {r: why for each in reports for r, why in each.lost_teams.items()}.items():
        yield Fault(
            kind="team_missing",
            route=route,
            detail=f"Nobody in the team's chat is told of {route}: {cause}.",
            mend="Correct the route's `team`, or bring back the route that it names.",
        )
    for route in stranded_routes(tx, served_routes(tx, reports) | broken.keys()):
        yield Fault(
            kind="route_missing",
            route=route,
            detail=f"Messages or replies wait on {route}, and no worker has such a route.",
            mend=f"Bring it back, or they fail after {_span(settings.stranded_grace_seconds)}.",
        )


def _of_providers(tx: Tx, reports: Sequence[Report]) -> Iterator[Fault]:
    webhooks = {name for each in reports for name in each.webhooks}
    yield from _of_webhooks(tx, webhooks)
    for route, down in accounts_down(tx).items():
        if route in webhooks:
            continue
        dead = down.cause == "credentials"
        yield Fault(
            kind="credentials_refused" if dead else "provider_down",
            route=route,
            detail=f"The provider of {route} {'refuses its credentials' if dead else 'is down'}, "
            f"and replies have waited for {_span(tx.now - down.since)}: {down.reason}.",
            mend="Give the route credentials that work."
            if dead
            else "They leave when it is back. Check the network, and the provider's status.",
        )
    for route, why in {r: why for each in reports for r, why in each.not_receiving.items()}.items():
        yield Fault(
            kind="not_receiving",
            route=route,
            detail=f"The route {route} cannot take messages from its provider: {why}.",
            mend="Check its credentials, the network, and the provider's status. It is tried "
            "again by itself, and this shows until a try has lasted a minute.",
        )
    for route, why in {r: why for each in reports for r, why in each.not_renewed.items()}.items():
        yield Fault(
            kind="not_renewed",
            route=route,
            detail=f"The token of {route} cannot be renewed, and will stop working: {why}.",
            mend="It is tried again by itself. If it is refused, give the route a new token.",
        )


def _of_webhooks(tx: Tx, names: Collection[str]) -> Iterator[Fault]:
    """From the first failure: events are too few to wait for five threads' to fail."""
    if not names:
        return
    troubles = {
        name: (f"has events that failed or are held: {count:,}", "")
        for name, count in tx.all(_STOPPED, routes=list(names))
    } | {
        each.route: (
            f"has taken no event for {_span(tx.now - each.since)}: {each.reason}",
            " --status pending",
        )
        for each in read_outages(tx)
        if each.route in names
    }
    for name, (trouble, option) in troubles.items():
        yield Fault(
            kind="webhook_failing",
            route=name,
            detail=f"The webhook {name} {trouble}.",
            mend="Check its `url` and `secret`, and its server. "
            f"`threadbridge deliveries list {name}{option}` has the events.",
        )


def _of_agents(tx: Tx) -> Iterator[Fault]:
    for route in outages.routes_down(tx):
        yield Fault(
            kind="agent_down",
            route=route,
            detail=f"The agent of {route} is down. Its turns wait, and a few probe it.",
            mend="Check its model or server. A waiting record's `error` has the last failure.",
        )


def _of_blocks(tx: Tx, reports: Sequence[Report]) -> Iterator[Fault]:
    blocks = [each.last_blocked for each in reports if each.last_blocked]
    recent = {each.record: each for each in blocks if tx.now - each.at < BLOCK_SHOWN_S}
    rows = live_records(tx, list(recent)).values()
    for route, block in {row.route: recent[row.id] for row in rows}.items():
        yield Fault(
            kind="agent_blocks",
            route=route,
            detail=f"The agent of {route} blocked a worker for {_span(block.seconds)} at "
            f"{block.place}, and its turns on every route waited.",
            mend="Make the function a plain `def`, or use `asyncio.to_thread`.",
        )


def _of_deaths(tx: Tx) -> Iterator[Fault]:
    for route, row in {row.route: row for row in tx.all(_SUSPECTS)}.items():
        yield Fault(
            kind="workers_dying",
            route=route,
            detail=f"Workers have died at least {row.unfinished_runs - 1} times while message "
            f"{row.id} on {route} ran, which delays every route.",
            mend="Keep restarting them: a message that kills them is found, and fails. To end it "
            f"sooner, find its thread with `threadbridge messages show {route} {row.id} --json`, "
            "and cancel it.",
        )


def _of_backlogs(tx: Tx, settings: Settings, explained: Collection[str | None]) -> Iterator[Fault]:
    stuck: dict[str, str] = {}

    def note(route: str, since: float | None, what: str, limit_s: float = STUCK_AFTER_S) -> None:
        if since is not None and tx.now - since > limit_s and route not in explained:
            stuck.setdefault(route, f"{what} {_span(tx.now - since)}")

    for route, waiting, running in tx.all(_RUNNABLE):
        if waiting is not None and tx.now - waiting > STARVED_AFTER_S and route not in explained:
            yield Fault(
                kind="starved",
                route=route,
                detail=f"A message on {route} has waited {_span(tx.now - waiting)} for a slot.",
                mend="If its turns hang, mend the agent, or lower BRIDGE_TURN_TIMEOUT_SECONDS. "
                "Otherwise add a worker, or raise BRIDGE_MAX_CONCURRENT_TURNS.",
            )
        else:
            limit_s = STUCK_AFTER_S + settings.turn_timeout_seconds
            note(route, running, "a turn has been first in its line for", limit_s)
    # A quiet route never has the five addresses that would show its provider to be down.
    for outage in read_outages(tx):
        what = f"every send has failed ({outage.reason}) for"
        note(outage.route, outage.since, what, SENDS_FAILING_AFTER_S)
    for statement, what in (
        (_RETRYING, "a turn that keeps being put back has waited"),
        (_UNSENT, "a reply has been unsent for"),
        (_SCHEDULED, "a scheduled send is late by"),
    ):
        for route, since in tx.all(statement):
            note(route, since, what)
    for route, what in stuck.items():
        yield Fault(
            kind="stuck",
            route=route,
            detail=f"The backlog of {route} is stuck: {what}.",
            mend=f"`threadbridge status {route} THREAD_ID` says why a thread waits, and "
            f"`threadbridge deliveries list {route} --status pending` why a reply does.",
        )


def _span(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{max(seconds, 0):.0f} s"
