"""Writing the audit log."""

from dataclasses import dataclass, field

from sqlalchemy import bindparam, update

from bridge.store import Tx
from bridge.store.tables.audit import audit, audit_routes
from bridge.values.actions import AuditAction

_CLOSE = (
    update(audit)
    .where(audit.c.id == bindparam("id"))
    .values({name: bindparam(name) for name in ("route", "digests", "ids", "status", "code")})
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
