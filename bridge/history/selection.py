"""Moving the main head between branches.

A group that the selected path leaves remembers which branch the head was on. Its continuation is
the tip of that branch: what was appended there meanwhile came first, and so carried the branch on.
"""

from collections.abc import Sequence

from sqlalchemy import bindparam, select, update

from bridge.history.codec import NewMessage
from bridge.history.publishing import move_head, publish
from bridge.history.tree import AT_DEPTH, MessageRow, Path, Tree, path_to
from bridge.store.tables.history import messages
from bridge.values.history import ThreadError

_REMEMBER = update(messages).where(AT_DEPTH).values(resume=bindparam("resume_on"))
_RESUME = select(messages.c.resume).where(AT_DEPTH)


def select_message(tree: Tree, head: Path, target: MessageRow) -> Path:
    """Select a sibling of a group on the path, and return the new head."""
    if tree.holds(head, path_to(target)):
        return head
    if (
        target.place
        or target.depth >= head.length
        or not tree.holds(head, tree.path_before(target))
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
    while not tree.holds(head, parent):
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
