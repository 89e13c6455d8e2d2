"""Opt-outs' rows. They know an address only by its thread's digest."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, func, or_, select

from bridge.channels import phones
from bridge.delivery.claiming import Claim
from bridge.runtime.routing import Route
from bridge.store import Tx
from bridge.store.sql import among, typed_row, upsert
from bridge.store.tables.people import numbers
from bridge.store.tables.senders import opt_outs
from bridge.store.tables.threads import records
from bridge.threads.generations import thread_digest
from bridge.values.errors import ConflictError
from bridge.values.messages import Target

Source = Literal["sender", "provider", "operator"]
"""`provider`: the sender wrote a word on which the provider blocks their number as well."""

OPTED_OUT = "the recipient has opted out"

_ANY_ACCOUNT = ""
_NAMED = select(opt_outs).where(among(opt_outs.c.thread, "threads")).order_by(opt_outs.c.id)
# Hopping from one name to the next reads a row for each route, where DISTINCT would read them all.
_NEXT_ROUTE = select(func.min(opt_outs.c.route)).where(
    opt_outs.c.account == bindparam("account"), opt_outs.c.route > bindparam("after")
)
_ADD = upsert(opt_outs)
_REMOVE = delete(opt_outs).where(among(opt_outs.c.id, "ids"), opt_outs.c.id < bindparam("before"))
_NUMBERS = select(numbers.c.thread, numbers.c.holder_thread).where(
    or_(among(numbers.c.thread, "threads"), among(numbers.c.holder_thread, "threads"))
)
_UNPROMPTED = select(records.c.id).where(among(records.c.id, "ids"), records.c.kind != "message")


@typed_row
class OptOutRow(NamedTuple):
    thread: str
    id: int
    route: str
    source: Source
    at: float
    account: str


class OptedOutError(ConflictError):
    code = "opted_out"


def account_of(tx: Tx, route: Route | None) -> str:
    return tx.digest("account", route.opt_out_account) if route else _ANY_ACCOUNT


def accounts_of(tx: Tx, route: Route | None) -> list[str]:
    """Those whose opt-outs hold on this route."""
    return [account_of(tx, route), _ANY_ACCOUNT] if route and route.opt_outs else []


def names_of(tx: Tx, route: Route, target: Target, aliases: Iterable[str] = ()) -> list[str]:
    """Their names on this route, and any under which they have opted out of its account on another,
    such as before a rename."""
    addresses = {target.address, phones.key(target.details.get("to", target.address)), *aliases}
    names, accounts = _names(tx, [route.name], addresses), accounts_of(tx, route)
    if others := set(routes_on(tx, accounts)) - {route.name}:
        rows = tx.all(_NAMED, threads=list(_names(tx, others, addresses)))
        names.update(row.thread for row in rows if row.account in accounts)
    return sorted(names)


def _names(tx: Tx, routes: Iterable[str], addresses: set[str]) -> set[str]:
    """On WhatsApp one person goes by a number and by a user id, and a send may name either."""
    own = [thread_digest(tx, route, address) for route in routes for address in addresses]
    return {*own, *(name for pair in tx.all(_NUMBERS, threads=own) for name in pair)}


def routes_on(tx: Tx, accounts: Iterable[str]) -> Iterator[str]:
    """The names under which anyone has opted out of these accounts."""
    for account in accounts:
        route = ""
        while route := tx.scalars(_NEXT_ROUTE, account=account, after=route)[0]:
            yield route


def find(tx: Tx, names: Collection[str]) -> OptOutRow | None:
    return tx.first(_NAMED, threads=list(names))


def lock(tx: Tx, route: Route) -> None:
    tx.lock([tx.digest("opt-outs", route.opt_out_account)])


def add(
    tx: Tx,
    route: str,
    account: str,
    names: Collection[str],
    source: Source,
    made: tuple[int, float] | None = None,
) -> None:
    """One that stands already keeps its id and time, and gains any new name."""
    standing: dict[str, OptOutRow] = {r.thread: r for r in tx.all(_NAMED, threads=list(names))}
    if first := next(iter(standing.values()), None):
        made, source = (first.id, first.at), source if source == "provider" else first.source
    row_id, at = made or (next(tx.new_ids(1)), tx.now)
    rows = (standing.get(n) or OptOutRow(n, row_id, route, source, at, account) for n in names)
    tx.each(_ADD, [row._replace(id=row_id, source=source, at=at)._asdict() for row in rows])


def remove(tx: Tx, names: Collection[str], before: int | None = None) -> bool:
    """Under all their names, and only those with an id below `before`."""
    ids = [row.id for row in tx.all(_NAMED, threads=list(names))]
    return bool(ids and tx.run(_REMOVE, ids=ids, before=before or max(ids) + 1))


def follow_move(tx: Tx, route: Route, old: str, new: str) -> None:
    """Someone who changes their number stays opted out."""
    lock(tx, route)
    if standing := find(tx, names_of(tx, route, Target(old))):
        name = thread_digest(tx, route.name, new)
        add(tx, route.name, account_of(tx, route), [name], standing.source)


def has_opted_out(tx: Tx, route: Route, target: Target) -> bool:
    return route.opt_outs and find(tx, names_of(tx, route, target)) is not None


def check_not_opted_out(tx: Tx, route: Route, target: Target) -> None:
    if has_opted_out(tx, route, target):
        raise OptedOutError(f"{OPTED_OUT}, and gets only replies until they opt in again")


def withheld(tx: Tx, claims: list[tuple[Route, Claim]]) -> list[str | None]:
    """Why each part may not leave, if it may not. It is asked just before every try, so it covers
    whatever was queued, deferred, held or retried."""
    unprompted = set(tx.scalars(_UNPROMPTED, ids=[claim.record_id for _, claim in claims]))
    return [
        OPTED_OUT
        if claim.record_id in unprompted and has_opted_out(tx, route, claim.target)
        else None
        for route, claim in claims
    ]
