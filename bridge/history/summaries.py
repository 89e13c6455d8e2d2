"""Stored summaries: a cache that must never outlive the text that it was made from.

Messages are immutable and each has one path to it, so a summary is known by its last message in
each history that it draws on. What is behind that can change only by a removal or a redaction, and
both drop the summaries that cover it. So checking one takes no look at the messages that it covers.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select, update

from bridge.history.exchanges import split_leading
from bridge.history.tree import Path, Tree, deleted, history_row, path_to
from bridge.history.views import View, live_messages
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.history import summaries
from bridge.values.history import Message, Summary

_KEPT_A_HISTORY = 8
# Format 0001 has a digest of every covered id, with no prefix, and kept summaries past a removal.
_OF_ENDS = "ends:"

_OF_HISTORY = summaries.c.history == bindparam("history_id")
_OF_HISTORIES = among(summaries.c.history, "ids")
_ALL = select(summaries).where(_OF_HISTORY).order_by(summaries.c.text_ref.desc())
_LONGEST_FIRST = (
    select(summaries)
    .where(
        _OF_HISTORIES,
        summaries.c.strategy == bindparam("strategy"),
        summaries.c.model == bindparam("model"),
    )
    .order_by(summaries.c.covers.desc())
)
_CONFIRM = (
    update(summaries)
    .where(_OF_HISTORIES, summaries.c.text_ref == bindparam("ref"))
    .values(ids_digest=bindparam("digest"))
)
_DROP = delete(summaries).where(_OF_HISTORY, among(summaries.c.text_ref, "refs"))

End = tuple[int, str]
"""A message, by the number of its view and its id: two histories may use the same id."""


class Stored(NamedTuple):
    """A summary of the first `covers` messages of what is to be summarised, up to `end`."""

    text: str
    covers: int
    end: End
    unconfirmed_ref: int | None = None
    """Set if it took reading all of them to check it. `confirm` spares later turns that."""


def longest(tx: Tx, views: Sequence[View], labels: Summary, tail: Container[End]) -> Stored | None:
    """Of the last view's summaries, the longest that opens the views and stops short of `tail`."""
    ids = [view.history_id for view in views]
    rows = tx.all(_LONGEST_FIRST, ids=ids, strategy=labels.strategy, model=labels.model)
    ends = defaultdict(list)
    for row in rows:
        if row.last_id is not None:
            ends[row.text_ref].append((ids.index(row.history), row.last_id))
    for row in rows:
        if row.history != ids[-1] or not (end := max(ends[row.text_ref], default=None)):
            continue
        if end in tail or not _on_path(tx, views, end):
            continue
        if confirmed := row.ids_digest.startswith(_OF_ENDS):
            expected = _ends_digest(views, end)
        else:
            expected = _digest(each.id for each in messages_between(tx, views, None, end))
        if row.ids_digest == expected and (found := contents.get(tx, [row.text_ref])):
            text = found[row.text_ref].decode()
            return Stored(text, row.covers, end, None if confirmed else row.text_ref)
    return None


def _on_path(tx: Tx, views: Sequence[View], end: End) -> bool:
    view = views[end[0]]
    tree = Tree(tx, view.history_id)
    newest = tree.find(view.messages[-1].id) if view.messages else None
    row = tree.find(end[1])
    return bool(newest and row and tree.starts_with(path_to(newest), path_to(row)))


def messages_between(tx: Tx, views: Sequence[View], after: End | None, end: End) -> list[Message]:
    """Those that follow `after`, or the leading system messages, up to and with `end`."""
    found: list[Message] = []
    for number, last_id in enumerate(_last_ids(views, end)):
        if last_id is None or (after and number < after[0]):
            continue
        tree = Tree(tx, views[number].history_id)
        if (history := history_row(tx, tree.id)) is None or history.gone:
            raise deleted()
        path = path_to(tree.get(last_id))
        if after and number == after[0]:
            found += live_messages(tree, path, tree.get(after[1]).depth + 1)
        else:
            found += split_leading(live_messages(tree, path))[1]
    return found


def _last_ids(views: Sequence[View], end: End) -> list[str | None]:
    """For each view, the last of its messages that a summary up to `end` covers."""
    number, message_id = end
    bodies = (split_leading(view.messages)[1] for view in views[:number])
    earlier = [body[-1].id if body else None for body in bodies]
    return [*earlier, message_id, *[None] * (len(views) - number - 1)]


def _ends_digest(views: Sequence[View], end: End) -> str:
    pairs = zip(views, _last_ids(views, end), strict=True)
    return _OF_ENDS + _digest(f"{view.history_id} {last}" for view, last in pairs if last)


def _digest(lines: Iterable[str]) -> str:
    return blake2b("\n".join(lines).encode(), digest_size=16).hexdigest()


def confirm(tx: Tx, views: Sequence[View], summary: Stored) -> None:
    if _lock_unchanged(tx, views):
        ids, digest = [view.history_id for view in views], _ends_digest(views, summary.end)
        tx.run(_CONFIRM, ids=ids, ref=summary.unconfirmed_ref, digest=digest)


def save(tx: Tx, views: Sequence[View], labels: Summary, summary: Stored) -> None:
    """Keep a summary for the last of `views`, unless one has changed: that may be an erasure."""
    if not _lock_unchanged(tx, views):
        return
    own = views[-1].history_id
    _drop(tx, own, tx.all(_ALL, history_id=own)[_KEPT_A_HISTORY - 1 :])
    [ref] = contents.put(tx, [(own, summary.text.encode())])
    shared = {"text_ref": ref, "strategy": labels.strategy, "model": labels.model}
    shared |= {"covers": summary.covers, "ids_digest": _ends_digest(views, summary.end)}
    rows = [
        shared | {"history": view.history_id, "revision": view.revision, "last_id": last_id}
        for view, last_id in zip(views, _last_ids(views, summary.end), strict=True)
        if view.revision
    ]
    tx.insert(summaries, rows)


def _lock_unchanged(tx: Tx, views: Sequence[View]) -> bool:
    # An earlier history that was gone already when it was read has given nothing.
    sources = [view for view in views if view.revision or view is views[-1]]
    rows = [history_row(tx, view.history_id) for view in sources]
    tx.lock(row.digest for row in rows if row and row.digest)
    return all(
        (row := history_row(tx, view.history_id)) and not row.gone and row.revision == view.revision
        for view in sources
    )


def drop_all(tx: Tx, history_id: int) -> int:
    return _drop(tx, history_id, tx.all(_ALL, history_id=history_id))


def drop_covering(tree: Tree, messages: Sequence[Path]) -> None:
    covering = []
    for summary in tree.tx.all(_ALL, history_id=tree.id):
        if summary.last_id is not None:
            covered = path_to(tree.get(summary.last_id))
            if any(tree.starts_with(covered, message) for message in messages):
                covering.append(summary)
    _drop(tree.tx, tree.id, covering)


def _drop(tx: Tx, history_id: int, rows: Sequence[Row]) -> int:
    if refs := [row.text_ref for row in rows]:
        contents.erase(tx, refs)
        tx.run(_DROP, history_id=history_id, refs=refs)
    return len(refs)
