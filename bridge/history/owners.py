"""Owners: named holders of a thread, each with its own head, that keep it from being deleted."""

from typing import get_args

from sqlalchemy import bindparam, delete, select, update

from bridge.history import erasing
from bridge.history.codec import check_id, invalid
from bridge.history.handle import THE_OWNER, Handle, OwnerRow, owner_key, owner_row
from bridge.history.publishing import touch
from bridge.history.tree import EMPTY, Path, Tree, head_of
from bridge.store import Tx, contents
from bridge.store.contents import value_of
from bridge.store.tables.history import owners
from bridge.values.history import Owner, OwnerState, ThreadError, ThreadInUseError

GATEWAY = "gateway"

_ALL = select(owners, value_of(owners.c.name_ref).label("name")).where(
    owners.c.history == bindparam("history_id")
)
_UPDATE = update(owners).where(THE_OWNER)
_MOVE = _UPDATE.values(branch=bindparam("branch_id"), length=bindparam("to"))
_CLOSE = _UPDATE.values(state="closed")
_RELEASE = delete(owners).where(THE_OWNER)


def register(tx: Tx, handle: Handle, owner_id: str, state: OwnerState, head: str | None) -> None:
    history = handle.find_or_create(tx)
    check_id(owner_id, "an owner id")
    if state not in get_args(OwnerState):
        raise invalid("an owner is open or closed")
    if owner_id == "main" or (history.hosted and owner_id == GATEWAY):
        raise ThreadError(f"the owner name {owner_id!r} is reserved", "identity_conflict")
    if known := owner_row(tx, history.id, owner_id):
        if (known.state, known.started_at) != (state, head):
            raise ThreadError(
                "this owner is registered with another state or starting head", "identity_conflict"
            )
        return
    tree = Tree(tx, history.id)
    branch, length = EMPTY if head is None else tree.path_to_group_end(head)
    [name_ref] = contents.put(tx, [(history.id, owner_id.encode())])
    row = {"history": history.id, "digest": owner_key(tx, history.id, owner_id), "state": state}
    row |= {"name_ref": name_ref, "started_at": head, "branch": branch, "length": length}
    tx.insert(owners, [row])
    touch(tree)


def close(tx: Tx, handle: Handle, owner_id: str) -> None:
    if (owner := _known(tx, handle, owner_id)) and owner.state == "open":
        tx.run(_CLOSE, history_id=owner.history, key=owner.digest)
        touch(Tree(tx, owner.history))


def release(tx: Tx, handle: Handle, owner_id: str) -> None:
    if owner := _known(tx, handle, owner_id):
        tx.run(_RELEASE, history_id=owner.history, key=owner.digest)
        contents.erase(tx, [owner.name_ref])
        touch(Tree(tx, owner.history))


def _known(tx: Tx, handle: Handle, owner_id: str) -> OwnerRow | None:
    check_id(owner_id, "an owner id")
    history = handle.row(tx)
    return owner_row(tx, history.id, owner_id) if history else None


def move_head(tree: Tree, owner_id: str, head: Path) -> None:
    key = owner_key(tree.tx, tree.id, owner_id)
    tree.tx.run(_MOVE, history_id=tree.id, key=key, branch_id=head.branch, to=head.length)
    touch(tree)


def all_of(tx: Tx, handle: Handle) -> tuple[Owner, ...]:
    if (history := handle.find(tx)) is None:
        return ()
    tree = Tree(tx, history.id)
    found = [
        Owner(
            id=row.name.decode(), state=row.state, head=tree.last_id(Path(row.branch, row.length))
        )
        for row in tx.all(_ALL, history_id=history.id)
    ]
    if history.hosted:
        found.append(Owner(id=GATEWAY, state="open", head=tree.last_id(head_of(history))))
    return tuple(sorted(found, key=lambda owner: owner.id))


def delete_unowned(tx: Tx, handle: Handle) -> int:
    """Publish a thread's deletion, and return the id of the history to erase."""
    history = handle.row(tx) or handle.find_or_create(tx)
    if history.hosted:
        raise ThreadInUseError("the gateway owns this thread: delete it at the gateway's door")
    if not history.gone:
        if count := len(tx.all(_ALL, history_id=history.id)):
            raise ThreadInUseError(f"release the thread's owners first: {count} left")
        erasing.bury(tx, history.id)
    return history.id
