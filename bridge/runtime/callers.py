"""Who is calling a door, and what they may reach."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import select

from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.routes import route_deletions
from bridge.values.errors import ForbiddenError

Grant = Literal["send", "read", "operate", "write"]
_DELETIONS = select(route_deletions).where(among(route_deletions.c.route, "routes"))


@dataclass(frozen=True, slots=True)
class Caller:
    key_id: int | None
    """None for the admin key."""
    grants: frozenset[str]
    routes: frozenset[str] | None
    name: str = ""
    """What other operators know them by."""

    @property
    def operator(self) -> str | None:
        """Whom a record names for their deeds. The admin key is nobody in particular."""
        return self.name if self.key_id else None

    def reaches(self, route: str) -> bool:
        return self.routes is None or route in self.routes

    def require_routes(self, routes: Iterable[str]) -> None:
        if not all(map(self.reaches, routes)):
            raise ForbiddenError("this key is limited to other routes")


ADMIN = Caller(None, frozenset((*get_args(Grant), "admin")), None, "admin")


def reached_since(tx: Tx, caller: Caller) -> dict[str, int]:
    """For those of a limited key's routes whose names were used before: the row id up to which
    entries and receipts belong to the earlier route."""
    return dict(tx.all(_DELETIONS, routes=list(caller.routes))) if caller.routes else {}
