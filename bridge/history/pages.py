"""Reading a path a page at a time, and the outline of a whole tree."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, select

from bridge.history import assets, owners
from bridge.history.codec import invalid
from bridge.history.handle import Handle, revision_of
from bridge.history.storage import Storage
from bridge.history.tree import (
    IN_HISTORY,
    TRUNK,
    Path,
    Tree,
    as_message,
    head_of,
    path_to,
)
from bridge.store import Row, Tx
from bridge.store.tables.history import REDACTED, REMOVED, messages
from bridge.values.frozen import replace
from bridge.values.history import (
    BranchPoint,
    Entry,
    GroupOutline,
    MessageOutline,
    Outline,
    Snapshot,
    ThreadError,
    Variant,
)
from bridge.values.times import moment

_SIBLINGS = select(messages.c.id, messages.c.created_at).where(
    messages.c.fork == bindparam("fork_id"), messages.c.depth == bindparam("at")
)
_WHOLE_TREE = select(messages).where(IN_HISTORY).order_by(messages.c.branch, messages.c.depth)


class Page(NamedTuple):
    """A snapshot whose files are not loaded yet."""

    snapshot: Snapshot
    history_id: int = 0


def check_limit(limit: object) -> None:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise invalid("limit is a positive whole number")


def read(tx: Tx, handle: Handle, at: str | None, before: str | None, limit: int | None) -> Page:
    history = handle.find(tx)
    check_limit(limit)
    path = handle.head(tx, history)
    if history is None or not history.revision:
        return Page(Snapshot(thread_id=handle.thread_id, revision="0", head=None, entries=()))
    tree = Tree(tx, history.id)
    if at is not None:
        path = path_to(tree.get(at))
    head = tree.last_id(path)
    if before is not None:
        if not tree.starts_with(path, path_to(tree.get(before))):
            raise ThreadError(f"message {before!r} is not on the path being read", "not_found")
        path = tree.path_before(tree.group_opener(before))
    rows = _whole_groups(tree, path, limit)
    start = path.length - len(rows)
    parents = [tree.last_id(tree.cut(path, start)), *(row.id for row in rows)]
    snapshot = Snapshot(
        thread_id=handle.thread_id,
        revision=revision_of(history),
        head=head,
        entries=tuple(_entry(tree, *pair) for pair in zip(rows, parents, strict=False)),
        cursor=rows[0].id if start else None,
    )
    return Page(snapshot, history.id)


def _whole_groups(tree: Tree, path: Path, limit: int | None) -> list[Row]:
    if limit is None or limit >= path.length:
        return tree.rows(path)
    rows = tree.rows(path, path.length - limit)
    for index, row in enumerate(rows):
        if not row.place:
            return rows[index:]
    return tree.rows(path, rows[0].depth - rows[0].place)


def _entry(tree: Tree, row: Row, parent_id: str | None) -> Entry:
    if row.content is None:
        return Entry(kind="redacted", id=row.id, parent_id=parent_id)
    timestamp = moment(row.created_at)
    if row.state == REMOVED:
        return Entry(kind="removed", id=row.id, parent_id=parent_id, timestamp=timestamp)
    _, role, content, metadata = as_message(row)
    return Entry(
        kind="message",
        id=row.id,
        parent_id=parent_id,
        timestamp=timestamp,
        role=role,
        content=content,
        metadata=metadata,
        variant=None if row.fork is None else _variant(tree, row),
    )


def _variant(tree: Tree, row: Row) -> Variant:
    ids = _in_order(tree.tx.all(_SIBLINGS, fork_id=row.fork, at=row.depth))
    index = ids.index(row.id)
    return Variant(
        index=index,
        count=len(ids),
        previous=ids[index - 1] if index else None,
        next=ids[index + 1] if index + 1 < len(ids) else None,
    )


def _in_order(siblings: Iterable[Row]) -> tuple[str, ...]:
    """By timestamp and then id. The redacted have no timestamp, and come first."""
    keys = sorted((row.created_at is not None, row.created_at or 0, row.id) for row in siblings)
    return tuple(key[-1] for key in keys)


async def with_files(storage: Storage, page: Page) -> Snapshot:
    """A page with its inline bytes. A message whose file was erased since the page was read has
    been redacted or deleted, and is shown as redacted."""
    entries = page.snapshot.entries
    if not (keys := [key for entry in entries for key in assets.stored_keys(entry.content)]):
        return page.snapshot
    found = await assets.load(storage, page.history_id, keys)
    return replace(page.snapshot, entries=tuple(_filled(entry, found) for entry in entries))


def _filled(entry: Entry, found: dict[str, bytes]) -> Entry:
    if not (keys := assets.stored_keys(entry.content)) or entry.content is None:
        return entry
    if all(key in found for key in keys):
        return replace(entry, content=assets.filled(entry.content, found))
    return Entry(kind="redacted", id=entry.id, parent_id=entry.parent_id)


def outline(tx: Tx, handle: Handle) -> Outline:
    if (history := handle.find(tx)) is None:
        return Outline(revision="0", head=None, groups=(), branch_points=(), owners=())
    tree = Tree(tx, history.id)
    rows = tx.all(_WHOLE_TREE, history_id=history.id)
    ids = {(row.branch, row.depth): row.id for row in rows}
    selected = {stretch.branch: stretch.stop for stretch in tree.stretches(head_of(history))}
    groups, forks = [], defaultdict(list)
    for _, members in groupby(rows, lambda row: (row.branch, row.depth - row.place)):
        group = list(members)
        opener = group[0]
        above = {None: opener.branch, history.id: TRUNK}.get(opener.fork, opener.fork)
        parent_id = ids.get((above, opener.depth - 1))
        is_selected = opener.depth < selected.get(opener.branch, 0)
        groups.append(
            GroupOutline(parent_id=parent_id, messages=_outlines(group), selected=is_selected)
        )
        if opener.fork is not None:
            forks[parent_id].append(opener)
    return Outline(
        revision=revision_of(history),
        head=tree.last_id(head_of(history)),
        groups=tuple(groups),
        branch_points=tuple(
            BranchPoint(parent_id=parent_id, children=_in_order(openers))
            for parent_id, openers in forks.items()
        ),
        owners=owners.all_of(tx, handle),
    )


def _outlines(group: Sequence[Row]) -> tuple[MessageOutline, ...]:
    states: dict[int, Literal["removed", "redacted"]] = {REMOVED: "removed", REDACTED: "redacted"}
    return tuple(
        MessageOutline(id=row.id, role=row.role, state=states.get(row.state, "live"))
        for row in group
    )
