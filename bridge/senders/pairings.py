"""Pairing's rows: who waits, and what an operator has decided.

Of a stranger only the provider's id is stored: no text, and no name, which they could choose.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, func, null, or_, select, update

from bridge.runtime.happenings import happened
from bridge.store import Tx, contents
from bridge.store.sql import among, typed_row
from bridge.store.tables.base import Time
from bridge.store.tables.senders import pairings
from bridge.threads.generations import sender_digest, thread_digest
from bridge.threads.links import holders
from bridge.values import codes

Status = Literal["waiting", "approved", "refused"]

CODE_CHARS = 8
CODE_LASTS_S = 3600
MOST_WAITING = 50
"""On one route. Each is told once, so this also bounds the notices of an hour."""

_NOW = bindparam("now", type_=Time)
LIVE = or_(pairings.c.expires_at.is_(None), pairings.c.expires_at > _NOW)
OF_SENDERS = or_(among(pairings.c.sender, "senders"), among(pairings.c.holder, "senders"))
ASKED_BEFORE = OF_SENDERS & (pairings.c.id < bindparam("before_id"))

_NAMED = select(pairings).where(OF_SENDERS, LIVE).order_by(pairings.c.id)
_BY_ID = select(pairings).where(pairings.c.id == bindparam("id"))
_BY_CODE = select(pairings).where(pairings.c.code == bindparam("code"), LIVE)
_WAITING = select(func.count()).where(
    pairings.c.route == bindparam("route"), pairings.c.status == "waiting", LIVE
)
_DECIDE = (
    update(pairings)
    .where(pairings.c.id == bindparam("id"))
    .values(status=bindparam("status"), at=_NOW, code=null(), expires_at=null())
)
_DROP_ADDRESSES = (
    update(pairings)
    .where(OF_SENDERS, pairings.c.address_ref.is_not(None))
    .values(address_ref=null())
    .returning(pairings.c.id)
)


@typed_row
class PairingRow(NamedTuple):
    id: int
    route: str
    sender: str
    holder: str | None
    status: Status
    address_ref: int | None
    at: float
    code: str | None
    expires_at: float | None


@dataclass(frozen=True, slots=True)
class Who:
    route: str
    sender: str
    user: str | None = None
    """The provider's user id, where `sender` is a phone number."""


def find(tx: Tx, senders: list[Who]) -> list[PairingRow | None]:
    """Each sender's pairing. A number that has changed hands does not bring its last holder's."""
    named = [(sender_digest(tx, who.route, who.sender), _holder(tx, who)) for who in senders]
    rows = tx.all(_NAMED, senders=[name for pair in named for name in pair if name], now=tx.now)
    by_name: dict[str, list[PairingRow]] = {}
    for row in rows:
        for name in filter(None, (row.sender, row.holder)):
            by_name.setdefault(name, []).append(row)
    found = []
    for sender, holder in named:
        theirs = by_name.get(holder or "", []) + [
            row for row in by_name.get(sender, ()) if not (holder and row.holder)
        ]
        found.append(min(theirs, key=lambda row: row.status != "approved", default=None))
    return found


def rows_of(tx: Tx, route: str, address: str) -> list[PairingRow]:
    """The pairings of an address that an operator has typed, under any name of its holder."""
    in_use = holders(tx, [thread_digest(tx, route, address)]).values()
    senders = [sender_digest(tx, route, address), *(row.holder_sender for row in in_use)]
    return tx.all(_NAMED, senders=senders, now=tx.now)


def by_id(tx: Tx, row_id: int) -> PairingRow | None:
    return tx.first(_BY_ID, id=row_id)


def by_code(tx: Tx, code: str) -> PairingRow | None:
    return tx.first(_BY_CODE, code=code, now=tx.now)


def lock(tx: Tx, routes: Iterable[str]) -> None:
    tx.lock(tx.digest("pairings", route) for route in routes)


def ask(tx: Tx, strangers: list[Who]) -> list[tuple[str | None, bool]]:
    """For each stranger, the code that they wait under, if any, and whether it is new."""
    lock(tx, (who.route for who in strangers))
    answers: list[tuple[str | None, bool]] = []
    for who in strangers:
        if row := find(tx, [who])[0]:
            answers.append((row.code, False))
        elif tx.scalars(_WAITING, route=who.route, now=tx.now)[0] >= MOST_WAITING:
            answers.append((None, False))
        else:
            row_id = add(tx, who, "waiting", code := codes.new_code(CODE_CHARS))
            happened(tx, "sender.waiting", who.route, sender_id=str(row_id))
            answers.append((code, True))
    return answers


def add(tx: Tx, who: Who, status: Status, code: str | None = None) -> int:
    [row_id] = tx.new_ids(1)
    row = {
        "id": row_id,
        "route": who.route,
        "sender": sender_digest(tx, who.route, who.sender),
        "holder": _holder(tx, who),
        "status": status,
        "address_ref": contents.put_one(tx, row_id, who.sender.encode()),
        "at": tx.now,
        "code": code,
        "expires_at": tx.now + CODE_LASTS_S if code else None,
    }
    tx.insert(pairings, [row])
    return row_id


def decide(tx: Tx, row_id: int, status: Status) -> None:
    tx.run(_DECIDE, id=row_id, status=status, now=tx.now)


def drop_addresses(tx: Tx, senders: list[str]) -> None:
    """A deleted thread leaves no address behind, and locks nobody out."""
    if senders:
        contents.erase_owned(tx, tx.scalars(_DROP_ADDRESSES, senders=senders))


class _Erase:
    def __init__(self, chosen: ColumnElement[bool]) -> None:
        self._delete = delete(pairings).where(chosen).returning(pairings.c.id)

    def __call__(self, tx: Tx, /, **values: object) -> int:
        """The caller scrubs."""
        contents.erase_owned(tx, ids := tx.scalars(self._delete, now=tx.now, **values))
        return len(ids)


erase = _Erase(among(pairings.c.id, "ids"))
erase_expired = _Erase(pairings.c.expires_at <= _NOW)
erase_of_route = _Erase(pairings.c.route == bindparam("route"))
erase_of_senders = _Erase(ASKED_BEFORE)


def _holder(tx: Tx, who: Who) -> str | None:
    return who.user and sender_digest(tx, who.route, who.user)
