"""What operators do about senders."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import bindparam

from bridge.config.settings import Settings
from bridge.delivery.notices import send_unstored
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Route, Routing
from bridge.senders import opt_outs, pairings
from bridge.senders.pairings import PairingRow, Status, Who
from bridge.senders.views import Consent, Pairing, describe_pairings
from bridge.store import Store, Tx
from bridge.store.sql import among, unindexed
from bridge.store.tables.threads import records
from bridge.threads.closing import end_turn
from bridge.threads.records import OPEN, RECORDS
from bridge.values.codes import read_code
from bridge.values.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    UnavailableError,
)
from bridge.values.messages import Target
from bridge.values.threads import check_address

_UNANSWERED = RECORDS.where(
    OPEN, records.c.route == bindparam("route"), among(records.c.sender, "senders")
).order_by(unindexed(records.c.id))


@dataclass(eq=False, repr=False)
class Senders:
    settings: Settings
    store: Store
    announcer: Announcer
    routing: Routing

    async def decide(self, typed: str, status: Status, reaches: Callable[[str], bool]) -> Pairing:
        """Approve or refuse whoever waits under a code."""

        def decide(tx: Tx) -> Pairing:
            pairings.lock(tx, [waiting(tx).route])
            pairings.decide(tx, (row := waiting(tx)).id, status)
            return _describe(tx, row.id)

        def waiting(tx: Tx) -> PairingRow:
            row = pairings.by_code(tx, read_code(typed))
            if row is None or not reaches(row.route):
                raise NotFoundError(
                    "nobody waits under that code. It lasts an hour, after which their next "
                    "message gets a new one"
                )
            return row

        decided = await self.store.transact(decide)
        if status == "approved":
            await self._welcome(decided)
        return decided

    async def add(self, route: Route, typed: str) -> Pairing:
        """Let an address in, whether or not it has asked."""
        if not route.pairing:
            raise ConflictError(
                'the route does not have allow = "pairing"', code="route_without_pairing"
            )
        address = _target(route, typed).address

        def add(tx: Tx) -> tuple[Pairing, bool]:
            pairings.lock(tx, [route.name])
            if not (rows := pairings.rows_of(tx, route.name, address)):
                return _describe(tx, pairings.add(tx, Who(route.name, address), "approved")), False
            # The latest, since a number may have changed hands.
            pairings.decide(tx, rows[-1].id, "approved")
            return _describe(tx, rows[-1].id), rows[-1].status == "waiting"

        added, waited = await self.store.transact(add)
        if waited:
            await self._welcome(added)
        return added

    async def named(self, route: Route, typed: str) -> list[int]:
        rows = await self.store.query(pairings.rows_of, route.name, _target(route, typed).address)
        return [row.id for row in rows]

    async def revoke(self, route: str, ids: list[int]) -> list[int]:
        """Make these senders strangers again, and end the turns that they have waiting. Gives the
        ids that were found."""
        found, news = await self.store.transact(_revoke, route, ids)
        await self.announcer.tell(*news)
        # It stands even if the address has to wait in the log for the next scrub.
        with suppress(UnavailableError):
            await self.store.scrub()
        return found

    async def consent(self, route: Route, typed: str, opt_out: bool | None = None) -> Consent:
        """Whether an address has opted out, after any change."""
        if not route.opt_outs:
            raise ConflictError(
                "only SMS and WhatsApp routes keep opt-outs, and only with opt_outs = true",
                code="route_without_opt_outs",
            )
        run = self.store.query if opt_out is None else self.store.transact
        return await run(_consent, route, _target(route, typed), opt_out)

    async def _welcome(self, pairing: Pairing) -> None:
        """What they wrote was not kept, so they are told to write again."""
        route = await self.routing.find(pairing.route)
        if route is None or pairing.address is None:
            return
        with suppress(InvalidRequestError):
            target = route.channel.target(pairing.address)
            if not await self.store.query(opt_outs.has_opted_out, route, target):
                notice = route.config.notices_in(None).paired
                await send_unstored(self.settings, route, target, notice)


def _target(route: Route, typed: str) -> Target:
    target = route.channel.target(typed)
    check_address(target.address)
    return target


def _describe(tx: Tx, row_id: int) -> Pairing:
    row = pairings.by_id(tx, row_id)
    assert row is not None
    return describe_pairings(tx, [row])[0]


def _revoke(tx: Tx, route: str, ids: list[int]) -> tuple[list[int], list[News]]:
    pairings.lock(tx, [route])
    rows = [row for each in ids if (row := pairings.by_id(tx, each)) and row.route == route]
    pairings.erase(tx, ids=(found := [row.id for row in rows]))
    senders = [name for row in rows for name in (row.sender, row.holder) if name]
    tx.lock(record.thread for record in tx.all(_UNANSWERED, route=route, senders=senders))
    news = []
    for record in tx.all(_UNANSWERED, route=route, senders=senders):
        news.append(News(record.thread, wake=route))
        end_turn(tx, record, "cancelled", "its sender's approval was revoked", news[-1])
    return found, news


def _consent(tx: Tx, route: Route, target: Target, opt_out: bool | None) -> Consent:
    names = opt_outs.names_of(tx, route, target)
    if opt_out is not None:
        opt_outs.lock(tx, route)
        if opt_out:
            opt_outs.add(tx, route.name, opt_outs.account_of(tx, route), names, "operator")
        else:
            opt_outs.remove(tx, names)
    if row := opt_outs.find(tx, names):
        return Consent(
            route=route.name,
            address=target.address,
            opted_out=True,
            source=row.source,
            since=row.at,
        )
    return Consent(route=route.name, address=target.address, opted_out=False)
