"""The audit log: who did what, and when, without content or addresses."""

from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import bindparam, select, update

from bridge.admin.keys import Caller
from bridge.admin.views import NO_CURSOR, Page, moment, paginate
from bridge.store import Row, Tx
from bridge.store.sql import among
from bridge.store.tables.audit import audit
from bridge.values.actions import AuditAction

_CLOSE = (
    update(audit)
    .where(audit.c.id == bindparam("id"))
    .values({name: bindparam(name) for name in ("route", "digests", "ids", "status")})
)
_PAGE = (
    select(audit)
    .where(audit.c.id < bindparam("cursor"))
    .order_by(audit.c.id.desc())
    .limit(bindparam("most"))
)
_PAGE_OF_ROUTES = _PAGE.where(among(audit.c.route, "routes"))


class AuditEntry(BaseModel):
    id: str
    at: datetime
    actor: str
    """`admin`, the id of a key, or `participant` for a `/forget`."""
    action: str
    """The door's operation id."""
    route: str | None
    digests: list[str]
    """Of the threads and addresses that it named. A thread's is the one that logs use."""
    ids: list[str]
    """Of the messages, deliveries, keys and erasures that it named."""
    status: int | None
    """The HTTP status. None while it runs, or if its process died."""


@dataclass(slots=True)
class Action:
    key_id: int | None
    name: AuditAction
    route: str | None
    digests: set[str] = field(default_factory=set)
    ids: set[str] = field(default_factory=set)
    status: int | None = None
    row_id: int = 0

    def columns(self) -> dict[str, object]:
        named = {"digests": " ".join(sorted(self.digests)), "ids": " ".join(sorted(self.ids))}
        return {"route": self.route, "status": self.status, **named}


def open_entries(tx: Tx, actions: list[Action]) -> list[int]:
    ids = list(tx.new_ids(len(actions)))
    rows = [
        {
            "id": row_id,
            "at": tx.now,
            "key_id": each.key_id,
            "action": each.name.value,
            **each.columns(),
        }
        for row_id, each in zip(ids, actions, strict=True)
    ]
    tx.insert(audit, rows)
    return ids


def close_entries(tx: Tx, actions: list[Action]) -> list[None]:
    tx.each(_CLOSE, [{"id": each.row_id, **each.columns()} for each in actions])
    return [None] * len(actions)


def list_entries(
    tx: Tx, caller: Caller, route: str | None, cursor: int | None, limit: int
) -> Page[AuditEntry]:
    routes = [route] if route else caller.routes
    caller.require_routes(routes or ())
    statement = _PAGE if routes is None else _PAGE_OF_ROUTES
    found = tx.all(statement, routes=list(routes or ()), cursor=cursor or NO_CURSOR, most=limit + 1)
    rows, next_cursor = paginate(found, limit)
    return Page(items=list(map(_describe, rows)), next_cursor=next_cursor)


def _describe(row: Row) -> AuditEntry:
    return AuditEntry(
        id=str(row.id),
        at=moment(row.at),
        actor="participant"
        if row.action == AuditAction.FORGET_COMMAND
        else str(row.key_id or "admin"),
        action=row.action,
        route=row.route,
        digests=row.digests.split(),
        ids=row.ids.split(),
        status=row.status,
    )
