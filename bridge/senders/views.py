"""What the doors say about pairings and opt-outs."""

from collections.abc import Collection, Sequence
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import bindparam, select, union_all

from bridge.runtime.routing import Route
from bridge.senders.opt_outs import Source, accounts_of, routes_on
from bridge.senders.pairings import LIVE, OF_SENDERS, PairingRow, Status
from bridge.store import Tx, contents
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.sql import among, checked
from bridge.store.tables.people import links
from bridge.store.tables.senders import opt_outs, pairings
from bridge.store.tables.threads import generations
from bridge.threads.generations import IS_OPEN
from bridge.values.codes import show_code
from bridge.values.threads import thread_id_of


class Pairing(BaseModel):
    id: str
    route: str
    address: str | None
    """None if it was erased with their thread, and they have not written since."""
    status: Status
    since: datetime
    code: str | None
    expires_at: datetime | None


class OptOut(BaseModel):
    id: str
    route: str
    address: str | None
    """An opt-out stores none, so a list has it only while a thread or a link does."""
    source: Source
    since: datetime


class Consent(BaseModel):
    route: str
    address: str
    opted_out: bool
    source: Source | None = None
    since: datetime | None = None


_PAIRINGS = newest_first(select(pairings), pairings.c.id).where(
    among(pairings.c.route, "routes"), among(pairings.c.status, "statuses"), LIVE
)
_THEIR_PAIRINGS = select(pairings).where(OF_SENDERS).order_by(pairings.c.id)
_OPT_OUT_IDS = newest_first(
    select(opt_outs.c.id).where(opt_outs.c.route == bindparam("route")).distinct(), opt_outs.c.id
)
_ON_ACCOUNTS = _OPT_OUT_IDS.where(checked(among(opt_outs.c.account, "accounts")))
_OPT_OUTS = select(opt_outs).where(among(opt_outs.c.id, "ids")).order_by(opt_outs.c.id.desc())
_THEIR_OPT_OUT_IDS = select(opt_outs.c.id).where(among(opt_outs.c.thread, "threads"))
# Where an address is stored anyway, by the digest of its sender or of its thread.
_ADDRESSES = {
    by: union_all(
        select(generations.c[by].label("name"), generations.c.thread_id_ref.label("ref")).where(
            among(generations.c[by], "names"), IS_OPEN
        ),
        select(links.c[by], links.c.address_ref).where(among(links.c[by], "names")),
    )
    for by in ("sender", "thread")
}


def list_pairings(
    tx: Tx, routes: list[str], statuses: Sequence[Status], cursor: int | None, limit: int
) -> Page[Pairing]:
    chosen = {"routes": routes, "statuses": list(statuses), "cursor": cursor or NO_CURSOR}
    rows, next_cursor = paginate(tx.all(_PAIRINGS, now=tx.now, most=limit + 1, **chosen), limit)
    return Page(items=describe_pairings(tx, rows), next_cursor=next_cursor)


def pairings_of(tx: Tx, senders: Collection[str]) -> list[Pairing]:
    return describe_pairings(tx, tx.all(_THEIR_PAIRINGS, senders=list(senders)))


def describe_pairings(tx: Tx, rows: Sequence[PairingRow]) -> list[Pairing]:
    own = contents.get(tx, [row.address_ref for row in rows])
    elsewhere = _addresses(tx, "sender", {r.sender: r.route for r in rows if not r.address_ref})
    return [
        Pairing(
            id=str(row.id),
            route=row.route,
            address=own[row.address_ref].decode() if row.address_ref else elsewhere.get(row.sender),
            status=row.status,
            since=row.at,
            code=row.code and show_code(row.code),
            expires_at=row.expires_at,
        )
        for row in rows
    ]


def list_opt_outs(
    tx: Tx, name: str, route: Route | None, cursor: int | None, limit: int
) -> Page[OptOut]:
    """Those of a route that is gone can still be listed."""
    accounts, page = accounts_of(tx, route), {"cursor": cursor or NO_CURSOR, "most": limit + 1}
    # A page of each name, in its index's order: one statement for all would sort every row.
    found = tx.scalars(_OPT_OUT_IDS, route=name, **page)
    for other in set(routes_on(tx, accounts)) - {name}:
        found += tx.scalars(_ON_ACCOUNTS, route=other, accounts=accounts, **page)
    ids, next_cursor = paginate(sorted(set(found), reverse=True), limit, int)
    return Page(items=_describe_opt_outs(tx, list(ids)), next_cursor=next_cursor)


def opt_outs_of(tx: Tx, threads: Collection[str]) -> list[OptOut]:
    return _describe_opt_outs(tx, tx.scalars(_THEIR_OPT_OUT_IDS, threads=list(threads)))


def _describe_opt_outs(tx: Tx, ids: list[int]) -> list[OptOut]:
    rows = tx.all(_OPT_OUTS, ids=ids)
    stored = _addresses(tx, "thread", {row.thread: row.route for row in rows})
    addresses = {row.id: stored[row.thread] for row in rows if row.thread in stored}
    return [
        OptOut(
            id=str(row.id),
            route=row.route,
            address=addresses.get(row.id),
            source=row.source,
            since=row.at,
        )
        for row in {row.id: row for row in rows}.values()
    ]


def _addresses(tx: Tx, by: str, routes: dict[str, str]) -> dict[str, str]:
    refs = dict(tx.all(_ADDRESSES[by], names=list(routes)))
    values = contents.get(tx, refs.values())
    return {
        name: values[ref].decode().removeprefix(thread_id_of(routes[name], ""))
        for name, ref in refs.items()
        if ref in values
    }
