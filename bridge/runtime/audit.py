"""Writing the audit log."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sqlalchemy import bindparam, update

from bridge.store import Tx
from bridge.store.sql import bound
from bridge.store.tables.audit import audit, audit_routes
from bridge.values.actions import AuditAction

_CLOSE = (
    update(audit)
    .where(audit.c.id == bindparam("id"))
    .values(bound("route", "digests", "ids", "status", "code"))
)


@dataclass(slots=True)
class Action:
    key_id: int | None
    name: AuditAction
    route: str | None
    reached: set[str] = field(default_factory=set)
    """The routes that it turned out to concern."""
    digests: set[str] = field(default_factory=set)
    ids: set[str] = field(default_factory=set)
    status: int | None = None
    code: str | None = None
    row_id: int = 0

    def columns(self) -> dict[str, object]:
        named = {"digests": " ".join(sorted(self.digests)), "ids": " ".join(sorted(self.ids))}
        return {"route": self.route, "status": self.status, "code": self.code, **named}


def open_entries(tx: Tx, actions: list[Action]) -> list[int]:
    ids = list(tx.new_ids(len(actions)))
    rows = [
        {"id": n, "at": tx.now, "key_id": each.key_id, "action": each.name.value, **each.columns()}
        for n, each in zip(ids, actions, strict=True)
    ]
    tx.insert(audit, rows)
    return ids


def close_entries(tx: Tx, actions: list[Action]) -> list[None]:
    tx.each(_CLOSE, [{"id": each.row_id, **each.columns()} for each in actions])
    further = [
        {"route": route, "entry_id": each.row_id}
        for each in actions
        for route in each.reached - {each.route}
    ]
    tx.insert(audit_routes, further)
    return [None] * len(actions)


def note_deed(tx: Tx, name: AuditAction, route: str, digests: Iterable[str]) -> None:
    """A participant's own action. The entry is all that lets a restore repeat it."""
    open_entries(tx, [Action(None, name, route, digests=set(digests), status=200)])
