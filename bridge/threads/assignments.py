"""Which operator has a thread. The caller has locked it."""

from sqlalchemy import bindparam, null, select, update

from bridge.store import Tx
from bridge.store.sql import among, upsert
from bridge.store.tables.inbox import assignments

_ASSIGNED = select(assignments.c.generation_id, assignments.c.assignee).where(
    among(assignments.c.generation_id, "ids")
)
_SET = upsert(assignments)
_RELEASE = (
    update(assignments)
    .where(assignments.c.assignee == bindparam("name"))
    .values(assignee=null(), change_id=bindparam("change_id"))
)


def assignees(tx: Tx, generation_ids: list[int]) -> dict[int, str]:
    return {each: name for each, name in tx.all(_ASSIGNED, ids=generation_ids) if name}


def set_assignee(tx: Tx, generation_id: int, name: str | None) -> None:
    tx.run(_SET, generation_id=generation_id, assignee=name, change_id=next(tx.new_ids(1)))


def release_all(tx: Tx, name: str) -> None:
    """An operator has left, and their threads are anyone's again."""
    tx.run(_RELEASE, name=name, change_id=next(tx.new_ids(1)))
