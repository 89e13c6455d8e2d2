"""Opt-outs' rows. They know an address only by its thread's digest."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, or_, select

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

_NAMED = select(opt_outs).where(among(opt_outs.c.thread, "threads")).order_by(opt_outs.c.id)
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


class OptedOutError(ConflictError):
    code = "opted_out"


def names_of(tx: Tx, route: str, target: Target, aliases: Iterable[str] = ()) -> list[str]:
    """On WhatsApp one person goes by a number and by a user id, and a send may name either."""
    addresses = {target.address, phones.key(target.details.get("to", target.address)), *aliases}
    own = [thread_digest(tx, route, address) for address in addresses]
    return sorted({*own, *(name for pair in tx.all(_NUMBERS, threads=own) for name in pair)})


def find(tx: Tx, names: Collection[str]) -> OptOutRow | None:
    return tx.first(_NAMED, threads=list(names))


def lock(tx: Tx, route: str) -> None:
    tx.lock([tx.digest("opt-outs", route)])


def add(
    tx: Tx,
    route: str,
    names: Collection[str],
    source: Source,
    made: tuple[int, float] | None = None,
) -> None:
    """One that stands already keeps its id and time, and gains any new name."""
    if standing := find(tx, names):
        row = standing._asdict() | ({"source": source} if source == "provider" else {})
    else:
        row_id, at = made or (next(tx.new_ids(1)), tx.now)
        row = {"id": row_id, "route": route, "source": source, "at": at}
    tx.each(_ADD, [row | {"thread": name} for name in names])


def remove(tx: Tx, names: Collection[str], before: int | None = None) -> bool:
    """Under all their names, and only those with an id below `before`."""
    ids = [row.id for row in tx.all(_NAMED, threads=list(names))]
    return bool(ids and tx.run(_REMOVE, ids=ids, before=before or max(ids) + 1))


def follow_move(tx: Tx, route: str, old: str, new: str) -> None:
    """Someone who changes their number stays opted out."""
    lock(tx, route)
    if standing := find(tx, names_of(tx, route, Target(old))):
        add(tx, route, [thread_digest(tx, route, new)], standing.source)


def has_opted_out(tx: Tx, route: Route, target: Target) -> bool:
    return route.opt_outs and find(tx, names_of(tx, route.name, target)) is not None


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
