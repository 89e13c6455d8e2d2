"""The one value that a channel may keep for its route, in a row beside the listeners' cursors."""

from sqlalchemy import bindparam, select

from bridge.channels.base import Deferred
from bridge.store import Store, Tx
from bridge.store.sql import upsert
from bridge.store.tables.routes import cursors
from bridge.values.failures import describe

KEPT = ":kept"
"""Follows the route's name in the row's key. No route's name has a colon."""

_READ = select(cursors.c.cursor).where(cursors.c.route == bindparam("key"))
_WRITE = upsert(cursors)


class StoredKeeper:
    def __init__(self, store: Store, route: str) -> None:
        self._store, self._key = store, route + KEPT

    async def read(self) -> str | None:
        try:
            found = await self._store.query(lambda tx: tx.scalars(_READ, key=self._key))
        except Exception as error:
            # It may be the start of a send, of which nothing has left.
            raise Deferred(f"the database gave no answer: {describe(error)}") from None
        return next(iter(found), None)

    async def write(self, value: str) -> None:
        await self._store.write(_write, {"route": self._key, "cursor": value})


def _write(tx: Tx, rows: list[dict[str, str]]) -> list[None]:
    tx.each(_WRITE, rows)
    return [None] * len(rows)
