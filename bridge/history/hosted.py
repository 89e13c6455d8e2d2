"""Histories that the gateway hosts, a batch at a time.

A hosted history's row id is its generation's. Whoever changes one holds `tx.lock` on
`tx.digest("thread", thread_id)`, as the library does. Message ids must be new, for nothing here
replays; ids that rise with time are the cheapest to index.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import ColumnElement, false, select

from bridge.history import assets
from bridge.history.codec import NewMessage, check_tool_pairs, encode
from bridge.history.projection import OfferFiles, Projector
from bridge.history.publishing import (
    Group,
    complete,
    publish_at_heads,
    publish_beside,
    select_message,
)
from bridge.history.storage import Storage
from bridge.history.tree import (
    EMPTY,
    MessageRow,
    Path,
    Tree,
    as_message,
    deleted,
    head_of,
    history_row,
    path_to,
)
from bridge.history.views import View
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.history import REMOVED, histories
from bridge.values.history import Message, Projection, Summarise, Summary, ThreadError

_REVISIONS = select(histories.c.id, histories.c.revision).where(
    among(histories.c.id, "ids"), histories.c.gone == false()
)


class Found(NamedTuple):
    """`message` is None once removed or redacted. `load_files` fills in its inline bytes."""

    message: Message | None
    opens_group: bool
    in_head_group: bool
    on_selected_path: bool
    group_ids: tuple[str, ...]


def open_histories(tx: Tx, opened: Sequence[tuple[int, str]]) -> None:
    """Start (history id, thread digest) pairs, with the gateway as their owner."""
    rows = [{"id": id_, "digest": digest, "hosted": True, "revision": 1} for id_, digest in opened]
    tx.insert(histories, rows)


def revisions(tx: Tx, history_ids: Sequence[int]) -> dict[int, int]:
    """Closed histories are left out."""
    return dict(tx.all(_REVISIONS, ids=list(history_ids))) if history_ids else {}


def revision_of(history_id: ColumnElement[int]) -> ColumnElement[int]:
    """`revisions`, as a column of another statement."""
    found = select(histories.c.revision).where(histories.c.id == history_id, ~histories.c.gone)
    return found.scalar_subquery()


def append_groups(tx: Tx, groups: Sequence[Group]) -> None:
    for at_head, run in groupby(groups, lambda group: group.beside is None):
        if at_head:
            publish_at_heads(tx, list(run))
            continue
        for history_id, messages, beside in run:
            assert beside is not None
            if (head := _head(tx, history_id)) is None:
                raise deleted()
            tree = Tree(tx, history_id)
            publish_beside(tree, head, tree.group_opener(beside), messages)


def sharing(tx: Tx, history_id: int, refs: Mapping[str, int | None]) -> set[str]:
    """Which of these messages are in sight, and have that content and no more."""
    rows = Tree(tx, history_id).find_all(refs).values()
    return {row.id for row in rows if row.state < REMOVED and row.content_ref == refs[row.id]}


def complete_messages(tx: Tx, history_id: int, staged: Sequence[NewMessage]) -> None:
    """For those that were published ahead of their files, with a text that their record owns."""
    tree = Tree(tx, history_id)
    for message in staged:
        complete(tree, tree.get(message.id), message)


def select_beside(tx: Tx, history_id: int, message_id: str) -> tuple[str | None, bool]:
    """Select a sibling of a group on the path. Returns the head, and whether it has moved."""
    if (old := _head(tx, history_id)) is None:
        raise deleted()
    tree = Tree(tx, history_id)
    new = select_message(tree, old, tree.get(message_id))
    return tree.last_id(new), new != old


def group_of(tx: Tx, history_id: int, message_id: str | None) -> list[Message | None]:
    """The group that holds a message, or the last one. None stands for what is erased or hidden."""
    tree = Tree(tx, history_id)
    if not (message_id := message_id or tree.last_id(_head(tx, history_id) or EMPTY)):
        raise ThreadError("the thread has no messages", "not_found")
    return list(map(_if_live, _group_rows(tree, tree.get(message_id))))


def _group_rows(tree: Tree, row: MessageRow) -> list[MessageRow]:
    start = row.depth - row.place
    return tree.rows(Path(row.branch, start + row.size), start)


def _if_live(row: MessageRow) -> Message | None:
    return as_message(row) if row.state < REMOVED and row.content is not None else None


def has_message(tx: Tx, history_id: int, message_id: str) -> bool:
    return Tree(tx, history_id).find(message_id) is not None


def find_message(tx: Tx, history_id: int, message_id: str) -> Found | None:
    tree, head = Tree(tx, history_id), _head(tx, history_id)
    if head is None or (row := tree.find(message_id)) is None:
        return None
    group = _group_rows(tree, row)
    return Found(
        message=_if_live(group[row.place]),
        opens_group=not row.place,
        in_head_group=path_to(group[-1]) == head,
        on_selected_path=tree.starts_with(head, path_to(row)),
        group_ids=tuple(each.id for each in group),
    )


def since_last_reply(tx: Tx, history_id: int, most: int = 50) -> list[str]:
    """The ids at the end of the selected path, back to the last that is not a user's message."""
    head, ids = _head(tx, history_id) or EMPTY, []
    for row in reversed(Tree(tx, history_id).rows(head, max(0, head.length - most))):
        ids.append(row.id)
        if row.role != "user":
            break
    return ids


def _head(tx: Tx, history_id: int) -> Path | None:
    history = history_row(tx, history_id)
    return None if history is None or history.gone else head_of(history)


async def resolve_view(
    storage: Storage,
    view: View,
    projection: Projection,
    *,
    summarise: Summarise | None = None,
    earlier: Sequence[View] = (),
    offer_files: OfferFiles | None = None,
) -> Sequence[Message]:
    """The messages for an agent. `earlier` are older threads, oldest first, that were read with
    the same projection."""
    if view.plain and not earlier and not isinstance(projection, Summary):
        return view.messages
    projector = Projector(storage, [*earlier, view], summarise, offer_files=offer_files)
    return (await projector.project(projection)).messages


async def load_files(storage: Storage, history_id: int, message: Message) -> Message:
    """A found message with its inline bytes, ready to be given to an agent or staged again."""
    [loaded] = await resolve_view(storage, View(history_id, 0, [message], plain=False), None)
    return loaded


async def stage(
    storage: Storage, history_id: int, messages: Sequence[NewMessage]
) -> list[NewMessage]:
    """Check one whole group and upload its files. Append what this returns, or `unstage` it."""
    if all(map(_is_plain, messages)):
        return list(messages)
    group = [encode(message) for message in messages]
    check_tool_pairs(group)
    assets.check_storable(storage, group)
    return await assets.upload(storage, history_id, group)


def _is_plain(message: NewMessage) -> bool:
    return (
        isinstance(message.content, str)
        and (message.ref is not None or message.content.isascii())
        and message.metadata is None
        and message.role in ("user", "assistant", "system")
    )


async def unstage(storage: Storage, history_id: int, messages: Sequence[NewMessage]) -> None:
    """Safe after a commit whose outcome is unknown: the files of a published message stay."""
    await assets.discard(storage, history_id, messages)
