"""Appends and edits that are safe to repeat.

Each is looked at twice. `begin`, on a snapshot, refuses or replays it before any file is uploaded,
and notes the head. `commit`, under the lock, checks again whatever may have changed since.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Update, bindparam, update

from bridge.history import owners
from bridge.history.assets import check_storable
from bridge.history.codec import (
    NewMessage,
    check_tool_pairs,
    comparable,
    is_id,
    parse_batch,
    stated_id,
)
from bridge.history.handle import Handle
from bridge.history.publishing import move_head, publish, publish_beside, touch
from bridge.history.storage import Storage
from bridge.history.tree import AT_DEPTH, EMPTY, Path, Tree, deleted, head_of
from bridge.store import Row, Tx
from bridge.store.tables.history import REDACTED, REMOVED, messages
from bridge.values.history import ROOT, Receipt, Root, ThreadError
from bridge.values.times import moment

_NO_HISTORY = 0
_MARK = update(messages).where(AT_DEPTH)
_MARK_ALTERNATIVE = _MARK.values(alternative=True, head_then=bindparam("message_id"))
_MARK_EDIT = _MARK.values(edit_of=bindparam("message_id"))


class Write(NamedTuple):
    """An append, or with `edit_of` an edit.

    A batch that is malformed has a `fault` and no `group`. A deleted thread and a redacted id are
    reported ahead of that, so it waits until the store has been asked about `ids`.
    """

    handle: Handle
    ids: Sequence[str]
    group: Sequence[NewMessage] = ()
    fault: ThreadError | None = None
    after: str | Root | None = None
    edit_of: str | None = None


class Begun(NamedTuple):
    history_id: int | None
    parent: Path


def prepare(storage: Storage, handle: Handle, batch: Sequence[object]) -> Write:
    try:
        group = parse_batch(batch)
        check_storable(storage, group)
    except ThreadError as fault:
        return Write(handle, [each for each in map(stated_id, batch) if is_id(each)], fault=fault)
    return Write(handle, [message.id for message in group], group)


def begin(tx: Tx, write: Write) -> Begun | Receipt:
    history = write.handle.find_to_write(tx)
    tree = Tree(tx, history.id if history else _NO_HISTORY)
    if write.edit_of is not None:
        _editable(tree, write.edit_of)
    if receipt := _replay(tree, write):
        return receipt
    parent = write.handle.head(tx, history)
    if write.after is not None:
        parent = EMPTY if write.after is ROOT else tree.path_to_group_end(write.after)
    check_tool_pairs(write.group)
    return Begun(history.id if history else None, parent)


def commit(tx: Tx, write: Write, begun: Begun) -> Receipt:
    history = write.handle.find(tx) if begun.history_id else write.handle.find_or_create(tx)
    # A hosted thread that was deleted meanwhile may already be living its next life.
    if history is None or begun.history_id not in (None, history.id):
        raise deleted()
    tree = Tree(tx, history.id)
    target = None if write.edit_of is None else _editable(tree, write.edit_of)
    if receipt := _replay(tree, write):
        return receipt
    if target:
        end = publish_beside(tree, head_of(history), target, write.group)
        _mark_opener(tree, _MARK_EDIT, end, write, target.id)
    else:
        _append(tree, write, begun.parent, write.handle.head(tx, history))
    return _receipt(tree, tree.get(write.ids[0]), write.ids, replayed=False)


def _append(tree: Tree, write: Write, parent: Path, head: Path) -> None:
    end = publish(tree, parent, write.group)
    if parent != head:
        _mark_opener(tree, _MARK_ALTERNATIVE, end, write, tree.last_id(head))
        touch(tree)
    elif write.handle.owner is None:
        move_head(tree, end)
    else:
        owners.move_head(tree, write.handle.owner, end)


def _mark_opener(tree: Tree, mark: Update, end: Path, write: Write, value: str | None) -> None:
    depth = end.length - len(write.group)
    tree.tx.run(mark, history_id=tree.id, branch_id=end.branch, at=depth, message_id=value)


def _editable(tree: Tree, message_id: str) -> Row:
    target = tree.get(message_id)
    if target.state == REDACTED:
        raise _redacted(target)
    if target.state == REMOVED or target.role != "user" or target.size > 1:
        raise ThreadError(
            "only a live user message that is alone in its group can be edited", "invalid_group"
        )
    return target


def _replay(tree: Tree, write: Write) -> Receipt | None:
    """The first receipt if this write was published before, or None if all its ids are new."""
    found = tree.find_all(write.ids)
    for row in found.values():
        if row.state == REDACTED:
            raise _redacted(row)
    if write.fault:
        raise write.fault
    if not found:
        return None
    if (opener := found.get(write.ids[0])) and _is_same(tree, opener, write):
        receipt = _receipt(tree, opener, write.ids, replayed=True)
        if write.after in (None, receipt.parent_id or ROOT):
            return receipt
    raise ThreadError(
        f"the id {min(found)!r} is already published as something else", "identity_conflict"
    )


def _is_same(tree: Tree, opener: Row, write: Write) -> bool:
    if (opener.place, opener.size, opener.edit_of) != (0, len(write.group), write.edit_of):
        return False
    stored = tree.rows(Path(opener.branch, opener.depth + opener.size), opener.depth)
    return all(
        (row.id, row.role) == (new.id, new.role)
        and new.encoded is not None
        and row.content is not None
        and comparable(row.has_parts, row.content, row.metadata)
        == comparable(not isinstance(new.content, str), new.encoded.content, new.encoded.metadata)
        for row, new in zip(stored, write.group, strict=True)
    )


def _receipt(tree: Tree, opener: Row, ids: Sequence[str], *, replayed: bool) -> Receipt:
    return Receipt(
        status="alternative" if opener.alternative else "selected",
        message_ids=tuple(ids),
        parent_id=tree.last_id(tree.path_before(opener)),
        selected_head=opener.head_then if opener.alternative else ids[-1],
        committed_at=moment(opener.created_at),
        replayed=replayed,
    )


def _redacted(row: Row) -> ThreadError:
    return ThreadError(f"message {row.id!r} has been redacted", "redacted")
