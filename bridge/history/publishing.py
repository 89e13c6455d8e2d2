"""Putting checked groups into the tree, and moving its main head. The caller holds the lock.

A group that the selected path leaves remembers which branch the head was on. Its continuation is
the tip of that branch: what was appended there meanwhile came first, and so carried the branch on.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, false, select, true, update

from bridge.history import assets
from bridge.history.codec import NewMessage, encode, invalid
from bridge.history.tree import AT_DEPTH, MessageRow, Path, Tree, deleted, path_to
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.history import branches, histories, messages
from bridge.values.history import ThreadError, ToolCallPart

_THE_HISTORY = histories.c.id == bindparam("history_id")
_TOUCH = update(histories).where(_THE_HISTORY).values(revision=histories.c.revision + 1)
_MOVE_HEAD = _TOUCH.values(branch=bindparam("branch_id"), length=bindparam("to"))
_NOTE_SYSTEM = update(histories).where(among(histories.c.id, "ids")).values(has_system=true())
_MARK_FORK = update(messages).where(AT_DEPTH).values(fork=bindparam("fork_id"))
# Not EXISTS, for which PostgreSQL may hash the whole table, until it has learnt how large that is.
_child = select(messages.c.depth).where(
    messages.c.history == histories.c.id,
    messages.c.branch == histories.c.branch,
    messages.c.depth == histories.c.length,
)
_HEADS = select(
    histories.c.id, histories.c.branch, histories.c.length, _child.scalar_subquery().is_not(None)
).where(among(histories.c.id, "ids"), histories.c.gone == false())

_SET_CONTENT = (
    update(messages)
    .where(AT_DEPTH)
    .values(content_ref=bindparam("ref"), has_parts=bindparam("parts"))
)

_REMEMBER = update(messages).where(AT_DEPTH).values(resume=bindparam("resume_on"))
_RESUME = select(messages.c.resume).where(AT_DEPTH)


class Slot(NamedTuple):
    """Where a group's first message goes. `fork` is set if it has siblings."""

    branch: int
    depth: int
    fork: int | None = None


class Group(NamedTuple):
    """Messages for the head, or with `beside` for a selected sibling of the group it opens."""

    history_id: int
    messages: Sequence[NewMessage]
    beside: str | None = None


_Placed = tuple[int, Slot, Sequence[NewMessage]]


def touch(tree: Tree) -> None:
    """Give the history a new revision."""
    tree.tx.run(_TOUCH, history_id=tree.id)


def move_head(tree: Tree, head: Path) -> None:
    tree.tx.run(_MOVE_HEAD, history_id=tree.id, branch_id=head.branch, to=head.length)


def publish(tree: Tree, parent: Path, group: Sequence[NewMessage]) -> Path:
    """Add a group after `parent`, leaving the head alone, and return the path to its end."""
    slot = _slot_after(tree, parent)
    _insert(tree.tx, [(tree.id, slot, group)])
    return Path(slot.branch, slot.depth + len(group))


def publish_at_heads(tx: Tx, groups: Sequence[Group]) -> None:
    slots = {
        history: _slot_after(Tree(tx, history), Path(*head)) if has_child else Slot(*head)
        for history, *head, has_child in tx.all(_HEADS, ids=[group[0] for group in groups])
    }
    placed = []
    for history, group, _ in groups:
        if (slot := slots.get(history)) is None:
            raise deleted()
        placed.append((history, slot, group))
        slots[history] = Slot(slot.branch, slot.depth + len(group))
    _insert(tx, placed)
    heads = [{"history_id": h, "branch_id": s.branch, "to": s.depth} for h, s in slots.items()]
    tx.together(_MOVE_HEAD, heads)


def _slot_after(tree: Tree, parent: Path) -> Slot:
    tx, (first, depth) = tree.tx, parent
    fork = first or tree.id
    # Marking the parent's first child also tells whether it has one.
    if not tx.run(_MARK_FORK, history_id=tree.id, branch_id=first, at=depth, fork_id=fork):
        return Slot(first, depth)
    above = tree.branch(first)
    near = tree.branch(above.jump)
    far = tree.branch(near.jump)
    jump = far if above.level - near.level == near.level - far.level else above
    [branch] = tx.new_ids(1)
    row = {"history": tree.id, "id": branch, "parent": first, "start": depth}
    row |= {"level": above.level + 1, "jump": jump.id, "jump_start": jump.start}
    tx.insert(branches, [row])
    return Slot(branch, depth, fork)


def _insert(tx: Tx, placed: Sequence[_Placed]) -> None:
    # Most messages are bare text, and binding their empty columns would double their cost.
    bare: list[dict[str, Any]] = []
    full: list[dict[str, Any]] = []
    unstored: list[tuple[dict[str, Any], str, bytes]] = []
    files = []
    for row, message, fork in _rows(tx, placed):
        content = message.content
        if isinstance(content, str) and message.metadata is None and fork is None:
            bare.append(row)
            if message.ref is None:
                unstored.append((row, "content_ref", content.encode()))
            continue
        encoded = message.encoded or encode(message).encoded
        assert encoded
        if encoded.assets and not message.encoded:
            raise invalid("a message with inline bytes must be staged first")
        row |= {"fork": fork, "has_parts": not isinstance(content, str)}
        row["metadata_ref"] = message.metadata_ref
        row["call_depth"] = _call_depth(message, row["depth"], full)
        full.append(row)
        if message.ref is None:
            unstored.append((row, "content_ref", encoded.content))
        if encoded.metadata is not None and message.metadata_ref is None:
            unstored.append((row, "metadata_ref", encoded.metadata))
        files += [(row["history"], message.id, asset) for asset in encoded.assets]
    refs = contents.put(tx, [(row["history"], value) for row, _, value in unstored])
    for (row, column, _), ref in zip(unstored, refs, strict=True):
        row[column] = ref
    tx.insert(messages, bare)
    tx.insert(messages, full)
    assets.keep(tx, files)
    if with_system := [row["history"] for row in bare + full if row["role"] == "system"]:
        tx.run(_NOTE_SYSTEM, ids=with_system)


def complete(tree: Tree, row: MessageRow, message: NewMessage) -> None:
    """Give a published message the content that was still to come. The caller owns the old one."""
    tx, encoded = tree.tx, message.encoded or encode(message).encoded
    assert encoded
    tx.run(
        _SET_CONTENT,
        history_id=tree.id,
        branch_id=row.branch,
        at=row.depth,
        ref=contents.put_one(tx, tree.id, encoded.content),
        parts=not isinstance(message.content, str),
    )
    assets.keep(tx, [(tree.id, row.id, asset) for asset in encoded.assets])
    touch(tree)


def _rows(
    tx: Tx, placed: Sequence[_Placed]
) -> Iterator[tuple[dict[str, Any], NewMessage, int | None]]:
    for history, (branch, depth, fork), group in placed:
        for place, message in enumerate(group):
            row = {
                "history": history,
                "branch": branch,
                "depth": depth + place,
                "id": message.id,
                "place": place,
                "size": len(group),
                "role": message.role,
                "created_at": tx.now,
                "content_ref": message.ref,
            }
            yield row, message, None if place else fork


def _call_depth(
    message: NewMessage, depth: int, rows_before: Sequence[Mapping[str, Any]]
) -> int | None:
    if message.role == "tool":
        # A result directly follows its call or another of that call's results.
        call_depth: int | None = rows_before[-1]["call_depth"]
        return call_depth
    parts = () if isinstance(message.content, str) else message.content
    return depth if any(isinstance(part, ToolCallPart) for part in parts) else None


def select_message(tree: Tree, head: Path, target: MessageRow) -> Path:
    """Select a sibling of a group on the path, and return the new head."""
    if tree.starts_with(head, path_to(target)):
        return head
    if (
        target.place
        or target.depth >= head.length
        or not tree.starts_with(head, tree.path_before(target))
    ):
        raise ThreadError(
            f"message {target.id!r} does not open a sibling of a group on the selected path",
            "invalid_group",
        )
    head = _switch(tree, head, path_to(target))
    move_head(tree, head)
    return head


def publish_beside(tree: Tree, head: Path, opener: MessageRow, group: Sequence[NewMessage]) -> Path:
    """Add a sibling of the group that `opener` opens, on any branch, and select it."""
    parent = tree.path_before(opener)
    # Fork by fork, so that each group that is left on the way remembers its continuation.
    while not tree.starts_with(head, parent):
        head = _switch(tree, head, tree.cut(parent, _shared_length(tree, head, parent) + 1))
    _leave(tree, head, opener.depth)
    head = publish(tree, parent, group)
    move_head(tree, head)
    return head


def _switch(tree: Tree, head: Path, opener: Path) -> Path:
    depth = opener.length - 1
    _leave(tree, head, depth)
    [resume] = tree.tx.scalars(_RESUME, history_id=tree.id, branch_id=opener.branch, at=depth)
    return tree.tip(opener.branch if resume is None else resume)


def _leave(tree: Tree, head: Path, depth: int) -> None:
    if depth < head.length:
        branch = tree.cut(head, depth + 1).branch
        tree.tx.run(
            _REMEMBER, history_id=tree.id, branch_id=branch, at=depth, resume_on=head.branch
        )


def _shared_length(tree: Tree, one: Path, other: Path) -> int:
    """How many messages two paths start with in common, found by halving."""
    shared, unshared = 0, min(one.length, other.length) + 1
    while unshared - shared > 1:
        middle = (shared + unshared) // 2
        if tree.cut(one, middle) == tree.cut(other, middle):
            shared = middle
        else:
            unshared = middle
    return shared
