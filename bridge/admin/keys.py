"""Keys and their grants. Only a key's digest is stored."""

import secrets
from collections.abc import Iterable
from datetime import datetime
from hmac import compare_digest

from pydantic import BaseModel
from sqlalchemy import bindparam, select, true, update

from bridge.runtime.callers import ADMIN, Caller, Grant
from bridge.store import Row, Store, Tx
from bridge.store.pages import NO_CURSOR, Page, paginate
from bridge.store.sql import among
from bridge.store.tables.routes import keys
from bridge.threads.assignments import release_all
from bridge.threads.ids import parse_id
from bridge.values.errors import NotFoundError, UnauthorizedError
from bridge.values.times import moment

_BY_DIGEST = select(keys).where(among(keys.c.digest, "digests"))
_LIVE = select(keys).where(~keys.c.revoked).order_by(keys.c.id)
_PAGE = _LIVE.where(keys.c.id > bindparam("cursor")).limit(bindparam("most"))
_LIMITED = _LIVE.where(keys.c.routes.is_not(None), keys.c.id < bindparam("before_id"))
_NAMES = select(keys.c.id, keys.c.name).where(among(keys.c.id, "ids"), keys.c.name != "")
_CHANGE = update(keys).where(keys.c.id == bindparam("id"), ~keys.c.revoked)
_REVOKE = _CHANGE.values(revoked=true(), digest=bindparam("digest")).returning(keys)
_LIMIT = _CHANGE.values(routes=bindparam("routes"))


class Key(BaseModel):
    id: str
    name: str
    grants: list[Grant]
    routes: list[str] | None
    created_at: datetime


class NewKey(Key):
    key: str
    """Shown this once."""


class Keys:
    def __init__(self, store: Store, admin_key: str | None) -> None:
        self._store = store
        self._admin_digest = admin_key and store.digest("key", admin_key)

    async def identify(self, key: str) -> Caller:
        """Read from the database every time, so that a revoked key stops at once everywhere."""
        digest = self._store.digest("key", key)
        if self._admin_digest and compare_digest(digest, self._admin_digest):
            return ADMIN
        if (row := await self._store.read(_find, digest)) is None:
            hint = "" if self._admin_digest else "; this gateway has no BRIDGE_ADMIN_KEY"
            raise UnauthorizedError(f"the key is not known{hint}")
        routes = None if row.routes is None else frozenset(row.routes.split())
        return Caller(row.id, frozenset(row.grants.split()), routes, _name(row))

    async def create(self, name: str, grants: list[Grant], routes: list[str] | None) -> NewKey:
        key = f"tbk_{secrets.token_hex(24)}"

        def insert(tx: Tx) -> Key:
            row = {
                "id": next(tx.new_ids(1)),
                "digest": tx.digest("key", key),
                "name": name,
                "grants": " ".join(dict.fromkeys(grants)),
                "routes": None if routes is None else " ".join(dict.fromkeys(routes)),
                "created_at": tx.now,
            }
            tx.insert(keys, [row])
            return _describe(_find(tx, [tx.digest("key", key)])[0])

        return NewKey(key=key, **dict(await self._store.transact(insert)))

    async def page(self, cursor: int | None, limit: int) -> Page[Key]:
        found = await self._store.query(
            lambda tx: tx.all(_PAGE, cursor=cursor or 0, most=limit + 1)
        )
        rows, next_cursor = paginate(found, limit)
        return Page(items=list(map(_describe, rows)), next_cursor=next_cursor)

    async def revoke(self, key_id: int) -> None:
        if not await self._store.transact(_revoke, key_id):
            raise NotFoundError("there is no such key")


def withdraw_route(tx: Tx, route: str, before_id: int = NO_CURSOR) -> list[int]:
    """Take a deleted route from its keys, or they would reach the next one of its name. Returns
    the keys that had no other, which are revoked."""
    tx.lock([tx.digest("keys")])
    revoked = []
    for key in tx.all(_LIMITED, before_id=before_id):
        if key.routes == route:
            _revoke(tx, key.id)
            revoked.append(key.id)
        elif route in (routes := key.routes.split()):
            tx.run(_LIMIT, id=key.id, routes=" ".join(each for each in routes if each != route))
    return revoked


def key_names(tx: Tx, ids: Iterable[str]) -> dict[str, str]:
    """Of those ids that are keys with a name, revoked or not."""
    rows = tx.all(_NAMES, ids=list(filter(None, map(parse_id, set(ids)))))
    return {str(row.id): row.name for row in rows}


def operators_of(tx: Tx, routes: Iterable[str]) -> dict[str, str | None]:
    """The names of those who may operate on all these routes, each with their newest key's id."""
    needed = set(routes)
    return {ADMIN.name: None} | {
        _name(row): str(row.id)
        for row in tx.all(_LIVE)
        if "operate" in row.grants.split()
        and (row.routes is None or needed.issubset(row.routes.split()))
    }


def _name(row: Row) -> str:
    return row.name.strip() or f"key {row.id}"


def _revoke(tx: Tx, key_id: int) -> int:
    revoked = tx.all(_REVOKE, id=key_id, digest=tx.digest("revoked key", str(key_id)))
    for name in set(map(_name, revoked)).difference(operators_of(tx, ())):
        release_all(tx, name)
    return len(revoked)


def _find(tx: Tx, digests: list[str]) -> list[Row | None]:
    found = {row.digest: row for row in tx.all(_BY_DIGEST, digests=digests)}
    return [found.get(digest) for digest in digests]


def _describe(row: Row) -> Key:
    return Key(
        id=str(row.id),
        name=row.name,
        grants=row.grants.split(),
        routes=None if row.routes is None else row.routes.split(),
        created_at=moment(row.created_at),
    )
