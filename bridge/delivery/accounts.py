"""Outages of a route's account at its provider. While it is down, parts are parked and one probes.

An outage has a row from the first send that fails as in an outage, until one succeeds or none
waits. The account is down once its credentials are refused, or several addresses have failed.

A rate limit, or one chat's trouble, does not count. A part remembers the row of its last failure:
if it fails under another, the account has worked in between, and the trouble is its own.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, select, update

from bridge.delivery.outbox import IN_LINE, PartRow
from bridge.store import Tx
from bridge.store.sql import among, bound, typed_row, upsert
from bridge.store.tables.outbox import account_outages, outbox
from bridge.values.outages import too_many, with_failures

Cause = Literal["credentials", "unavailable"]

# Enough of a digest to tell a few addresses apart, and too little to name one.
_NAME_DIGITS = 5

TROUBLED_ROUTES = select(account_outages.c.route)
_ALL = select(account_outages)
_WRITE = upsert(account_outages)
_END = delete(account_outages).where(among(account_outages.c.route, "routes"))
_END_IDLE = delete(account_outages).where(
    account_outages.c.route.not_in(select(outbox.c.route).where(IN_LINE))
)
_PROBE_AT = (
    update(account_outages)
    .where(account_outages.c.route == bindparam("of"))
    .values(bound("probe_at"))
)


@typed_row
class Outage(NamedTuple):
    """The table says what each column means."""

    id: int
    route: str
    since: float
    failed: str
    cause: Cause
    reason: str
    probe_at: float

    @property
    def down(self) -> bool:
        return self.cause == "credentials" or too_many(self.failed)


@dataclass(frozen=True, slots=True)
class AccountDown:
    since: float
    cause: Cause
    """`credentials` needs someone to mend them. `unavailable` may pass by itself."""
    reason: str
    """The latest failure. It holds no text, address or secret."""


def read_outages(tx: Tx) -> list[Outage]:
    return tx.all(_ALL)


def accounts_down(tx: Tx) -> dict[str, AccountDown]:
    """The routes whose sending is paused."""
    return {r.route: AccountDown(r.since, r.cause, r.reason) for r in tx.all(_ALL) if r.down}


def locked_outages(
    tx: Tx, routes: Collection[str], opening: Collection[str] = ()
) -> dict[str, Outage]:
    """Most of the time there is none, and then no lock is taken. Lock any queues first."""
    troubled = {*opening, *(row.route for row in tx.all(_ALL) if row.route in routes)}
    if not troubled:
        return {}
    tx.lock(tx.digest("account", route) for route in troubled)
    return {row.route: row for row in tx.all(_ALL) if row.route in troubled}


def note_failure(tx: Tx, outage: Outage | None, part: PartRow, cause: Cause, reason: str) -> Outage:
    """A part counts on its first failure alone, or a few that always fail would add up."""
    outage = outage or Outage(next(tx.new_ids(1)), part.route, tx.now, "", cause, "", tx.now)
    failed = with_failures(outage.failed, [] if part.outage_id else [part.queue[:_NAME_DIGITS]])
    if outage.cause == "credentials":
        # A probe that gets no answer does not show that they were mended.
        reason, cause = reason if cause == "credentials" else outage.reason, outage.cause
    return outage._replace(failed=failed, cause=cause, reason=reason)


def probe_is_due(tx: Tx, route: str) -> bool:
    return any(row.route == route and row.probe_at <= tx.now for row in tx.all(_ALL))


def save_outages(tx: Tx, outages: Collection[Outage]) -> None:
    tx.each(_WRITE, [outage._asdict() for outage in outages])


def end_outages(tx: Tx, routes: Collection[str]) -> None:
    if routes:
        tx.run(_END, routes=list(routes))


def end_idle_outages(tx: Tx) -> None:
    """With nothing left to send, nothing could ever show that the account is back."""
    tx.run(_END_IDLE)


def set_probe(tx: Tx, route: str, at: float) -> None:
    tx.run(_PROBE_AT, of=route, probe_at=at)
