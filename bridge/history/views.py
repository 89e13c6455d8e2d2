"""The model view: a path's live messages, or as much of their end as a projection needs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, false, select

from bridge.history.codec import decode_json, decode_parts
from bridge.history.exchanges import estimate_tokens, recent_start, split_leading, tail_caps
from bridge.history.tree import (
    IN_STRETCH,
    TRUNK,
    HistoryRow,
    MessageRow,
    Path,
    Tree,
    as_message,
    head_of,
)
from bridge.store import Row, Tx
from bridge.store.contents import value_of
from bridge.store.sql import among, packed
from bridge.store.tables.history import LIVE, histories, messages
from bridge.values.history import (
    CountTokens,
    Message,
    Projection,
    ProjectionWarning,
    Recent,
    Summary,
)

_EVERYTHING = 2**31 - 1
_FIRST_WINDOW = 64

_PACKED = packed(
    messages.c.id,
    messages.c.role,
    value_of(messages.c.content_ref),
    case((messages.c.has_parts, messages.c.id)),
    case((messages.c.metadata_ref.is_not(None), messages.c.id)),
    case((messages.c.metadata_ref.is_not(None), value_of(messages.c.metadata_ref))),
    scanned_by=messages.c.depth,
)
_STRETCH = select(_PACKED).where(IN_STRETCH, messages.c.state == LIVE)
_tail = (
    select(_PACKED)
    .where(
        messages.c.history == histories.c.id,
        messages.c.branch == histories.c.branch,
        messages.c.depth >= histories.c.length - bindparam("window"),
        messages.c.depth < histories.c.length,
        messages.c.state == LIVE,
    )
    .scalar_subquery()
)
_TAILS = select(
    histories.c.id,
    histories.c.revision,
    histories.c.branch,
    histories.c.length,
    histories.c.has_system,
    _tail.label("tail"),
).where(among(histories.c.id, "ids"), histories.c.gone == false())

_message = partial(tuple.__new__, Message)


class ViewRequest(NamedTuple):
    """With `before`, the view is of the path that ends just ahead of the group this id opens."""

    history_id: int
    projection: Projection = None
    before: str | None = None


class View(NamedTuple):
    """Messages whose files are not loaded yet. A history that is gone has revision 0.

    For a `Summary` they are the leading system messages and an end of the path that is longer
    than both its budget and its tail. Nothing older could be sent exactly.
    """

    history_id: int
    revision: int
    messages: Sequence[Message]
    whole: bool = True
    """Whether nothing was cut."""
    plain: bool = True
    """Whether it is known to hold no parts, and so no files."""
    warning: ProjectionWarning | None = None
    size: int = 0
    """About how many bytes the messages take, once a cache has counted them."""


def read_views(tx: Tx, requests: Sequence[ViewRequest]) -> list[View]:
    """One statement for each size of window. Only a history whose window holds a fork, or that has
    system messages to look for, costs statements of its own."""
    windows = [0 if each.before else _window(each.projection) for each in requests]
    wanted = defaultdict(list)
    for request, window in zip(requests, windows, strict=True):
        wanted[window].append(request.history_id)
    tails = {
        window: {row.id: row for row in tx.all(_TAILS, ids=ids, window=window)}
        for window, ids in wanted.items()
    }
    return [
        _view(tx, request, tails[window].get(request.history_id), window)
        for request, window in zip(requests, windows, strict=True)
    ]


def _window(projection: Projection) -> int:
    if projection is None:
        return _EVERYTHING
    if isinstance(projection, Summary):
        return _FIRST_WINDOW
    # One more than the cap, to see whether the oldest message that fits opens an exchange.
    if projection.messages and not projection.tokens:
        return min(projection.messages + 1, _EVERYTHING)
    return min((projection.messages or _FIRST_WINDOW) + 1, _FIRST_WINDOW)


def _view(tx: Tx, request: ViewRequest, history: Row | None, window: int) -> View:
    history_id, projection, before = request
    if history is None:
        return View(history_id, 0, [])
    if before is None and (view := _view_of_tail(history, projection, window)):
        return view
    tree, path = Tree(tx, history_id), head_of(history)
    if before is not None:
        path = tree.path_before(tree.group_opener(before))
    return view_of_path(tree, history, path, projection, estimate_tokens)


def _view_of_tail(history: Row, projection: Projection, window: int) -> View | None:
    """The view, if the packed tail is enough to tell it."""
    history_id, revision, branch, length, has_system, tail = history
    if (unpacked := _unpack(tail)) is None:
        return None
    found, plain = unpacked
    start, warning = 0, None
    if isinstance(projection, Recent):
        if has_system:
            return None
        start, warning = recent_start(found, projection, estimate_tokens)
    if start or (branch == TRUNK and length <= window):
        return View(history_id, revision, found[start:], not start, plain, warning)
    return None


def _unpack(tail: bytes) -> tuple[list[Message], bool] | None:
    ids, roles, texts, with_parts, with_metadata, metadata = tail.split(b"\xfe")
    if not ids:
        return [], True
    names = _names(ids)
    values: list[Any] = list(map(bytes.decode, texts.split(b"\xff")))
    extras: Any = repeat(None)
    # Erased content leaves a gap, and a lone gap looks like empty text. The rows tell which.
    if len(values) != len(names) or not texts:
        return None
    if with_parts:
        listed = set(_names(with_parts))
        values = [decode_parts(v) if n in listed else v for n, v in zip(names, values, strict=True)]
    if with_metadata:
        owners, stored = _names(with_metadata), metadata.split(b"\xff")
        if len(owners) != len(stored) or not metadata:
            return None
        extras = map(dict(zip(owners, map(decode_json, stored), strict=True)).get, names)
    found = map(_message, zip(names, _names(roles), values, extras, strict=False))
    return list(found), not with_parts


def _names(column: bytes) -> list[str]:
    return column.replace(b"\xff", b"\n").decode().split("\n")


def view_of_path(
    tree: Tree, history: HistoryRow, path: Path, projection: Projection, count: CountTokens
) -> View:
    view = partial(View, tree.id, history.revision, plain=False)
    if projection is None:
        return view(live_messages(tree, path))
    leading, floor = _leading(tree, path) if history.has_system else ([], 0)
    body: list[Message] = []
    window, warning = _window(projection), None
    while True:
        depth = max(path.length - window, floor)
        body = live_messages(tree, path, depth) + body
        if isinstance(projection, Recent):
            start, warning = recent_start(body, projection, count)
            if start:
                return view([*leading, *body[start:]], whole=False, warning=warning)
        # At the front, a system message would pass for a leading one.
        elif depth > floor and _outgrows(end := split_leading(body)[1], projection, count):
            return view([*leading, *end], whole=False)
        if depth == floor:
            return view([*leading, *body], warning=warning)
        path, window = tree.cut(path, depth), window * 2


def _outgrows(end: Sequence[Message], settings: Summary, count: CountTokens) -> bool:
    return (
        sum(map(count, end)) > settings.tokens
        and recent_start(end, tail_caps(settings), count)[0] > 0
    )


def live_messages(tree: Tree, path: Path, depth: int = 0) -> list[Message]:
    """What a model may see of a path, from this depth on."""
    found: list[Message] = []
    for branch, start, stop in reversed(list(tree.stretches(path, depth))):
        where = {"history_id": tree.id, "branch_id": branch, "start": start, "stop": stop}
        unpacked = _unpack(*tree.tx.scalars(_STRETCH, **where))
        if unpacked and len(unpacked[0]) == stop - start:
            found += unpacked[0]
        else:
            # Only the rows tell a tombstone from a message that is missing.
            found += _live(tree.rows(Path(branch, stop), start))
    return found


def _leading(tree: Tree, path: Path) -> tuple[Sequence[Message], int]:
    """The system messages that a path starts with, and the depth at which the rest begins."""
    length = 4
    while True:
        rows = tree.rows(tree.cut(path, length))
        leading, rest = split_leading(_live(rows))
        if rest:
            return leading, next(row.depth for row in rows if row.id == rest[0].id)
        if length >= path.length:
            return leading, path.length
        length *= 2


def _live(rows: Sequence[MessageRow]) -> list[Message]:
    return [as_message(row) for row in rows if row.state == LIVE and row.content is not None]
