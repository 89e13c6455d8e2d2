"""Finding one's way in a history's tree. The tables' module describes the layout."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, cast, func, null, select

from bridge.history.codec import check_id, decode_json, decode_parts
from bridge.store import Tx
from bridge.store.contents import value_of
from bridge.store.sql import typed_row
from bridge.store.tables.base import Id
from bridge.store.tables.history import branches, histories, messages
from bridge.values.history import Message, ThreadCommitError, ThreadError

TRUNK = 0


class Path(NamedTuple):
    """The `length` messages from a root down to one on `branch`. It also names that message."""

    branch: int
    length: int


EMPTY = Path(TRUNK, 0)


class Stretch(NamedTuple):
    """The part of a path that lies on one branch: depths from `start`, up to but not `stop`."""

    branch: int
    start: int
    stop: int


@typed_row
class HistoryRow(NamedTuple):
    id: int
    digest: str | None
    hosted: bool
    gone: bool
    revision: int
    branch: int
    length: int
    has_system: bool
    owed: int | None


@typed_row
class MessageRow(NamedTuple):
    """The last two are None unless it was read as one of `LOADED`, as by `Tree.rows`."""

    history: int
    branch: int
    depth: int
    id: str
    place: int
    size: int
    state: int
    role: Any
    created_at: float
    content_ref: int | None
    metadata_ref: int | None
    has_parts: bool
    call_depth: int | None
    fork: int | None
    resume: int | None
    alternative: bool
    head_then: str | None
    edit_of: str | None
    content: bytes | None
    metadata: bytes | None


@typed_row
class BranchRow(NamedTuple):
    id: int = TRUNK
    parent: int = TRUNK
    start: int = 0
    level: int = 0
    jump: int = TRUNK


IN_HISTORY = messages.c.history == bindparam("history_id")
ON_BRANCH = IN_HISTORY & (messages.c.branch == bindparam("branch_id"))
AT_DEPTH = ON_BRANCH & (messages.c.depth == bindparam("at"))
IN_STRETCH = (
    ON_BRANCH & (messages.c.depth >= bindparam("start")) & (messages.c.depth < bindparam("stop"))
)

_HISTORY = select(histories).where(histories.c.id == bindparam("history_id"))
LOADED = select(
    messages,
    value_of(messages.c.content_ref).label("content"),
    value_of(messages.c.metadata_ref).label("metadata"),
)
_UNLOADED = select(messages, null().label("content"), null().label("metadata"))
_BY_ID = _UNLOADED.where(messages.c.id == bindparam("message_id"), IN_HISTORY)
_ID_AT = select(messages.c.id).where(AT_DEPTH)
_LAST_DEPTH = select(messages.c.depth).where(ON_BRANCH).order_by(messages.c.depth.desc()).limit(1)
_STRETCH = LOADED.where(IN_STRETCH).order_by(messages.c.depth)
_OF_HISTORY = branches.c.history == bindparam("history_id")
_BRANCH = select(*branches.c[BranchRow._fields]).where(
    _OF_HISTORY, branches.c.id == bindparam("branch_id")
)

_hops = select(cast(bindparam("branch_id"), Id).label("id")).cte("hops", recursive=True)
_hop = (
    select(
        case((branches.c.jump_start > bindparam("at"), branches.c.jump), else_=branches.c.parent)
    )
    .where(_OF_HISTORY, branches.c.id == _hops.c.id, branches.c.start > bindparam("at"))
    .correlate(_hops)
    .scalar_subquery()
)
# Ids rise, so of the branches visited the oldest is the last.
_BRANCH_AT = select(func.min(_hops.union_all(select(_hop).where(_hops.c.id.is_not(None))).c.id))


def corrupt() -> ThreadError:
    return ThreadCommitError("the stored history is corrupt: part of a path is missing")


def deleted() -> ThreadError:
    return ThreadError("the thread has been deleted", "deleted")


def history_row(tx: Tx, history_id: int) -> HistoryRow | None:
    return tx.first(_HISTORY, history_id=history_id)


def head_of(row: HistoryRow) -> Path:
    return Path(row.branch, row.length)


def path_to(message: MessageRow) -> Path:
    return Path(message.branch, message.depth + 1)


def as_message(row: MessageRow) -> Message:
    """A row of `Tree.rows` that still has its content."""
    assert row.content is not None
    content = decode_parts(row.content) if row.has_parts else row.content.decode()
    return Message(row.id, row.role, content, row.metadata and decode_json(row.metadata))


class Tree:
    """One history, within one transaction."""

    def __init__(self, tx: Tx, history_id: int) -> None:
        self.tx, self.id = tx, history_id

    def find(self, message_id: str) -> MessageRow | None:
        return self.tx.first(_BY_ID, history_id=self.id, message_id=message_id)

    def find_all(self, ids: Iterable[str]) -> dict[str, MessageRow]:
        # One at a time: given a list of ids, SQLite would sooner scan the whole history.
        return {row.id: row for row in map(self.find, ids) if row}

    def get(self, message_id: str) -> MessageRow:
        if row := self.find(check_id(message_id)):
            return row
        raise ThreadError(f"the thread has no message {message_id!r}", "not_found")

    def group_opener(self, message_id: str) -> MessageRow:
        if (row := self.get(message_id)).place:
            raise ThreadError(f"message {message_id!r} does not open its group", "invalid_group")
        return row

    def path_to_group_end(self, message_id: str) -> Path:
        row = self.get(message_id)
        if row.place + 1 < row.size:
            raise ThreadError(f"message {message_id!r} does not close its group", "invalid_group")
        return path_to(row)

    def branch(self, branch_id: int) -> BranchRow:
        if branch_id == TRUNK:
            return BranchRow()
        row: BranchRow | None = self.tx.first(_BRANCH, history_id=self.id, branch_id=branch_id)
        if row:
            return row
        raise corrupt()

    def last_id(self, path: Path) -> str | None:
        if not path.length:
            return None
        at = path.length - 1
        if row := self.tx.first(_ID_AT, history_id=self.id, branch_id=path.branch, at=at):
            return str(row.id)
        raise corrupt()

    def cut(self, path: Path, length: int) -> Path:
        """The first `length` messages of a path."""
        if length >= path.length:
            return path
        if path.branch == TRUNK or not length:
            return Path(TRUNK, length)
        at = length - 1
        [branch] = self.tx.scalars(_BRANCH_AT, history_id=self.id, branch_id=path.branch, at=at)
        return Path(branch, length)

    def starts_with(self, path: Path, start: Path) -> bool:
        return self.cut(path, start.length) == start

    def path_before(self, message: MessageRow) -> Path:
        return self.cut(path_to(message), message.depth)

    def tip(self, branch_id: int) -> Path:
        [depth] = self.tx.scalars(_LAST_DEPTH, history_id=self.id, branch_id=branch_id)
        return Path(branch_id, depth + 1)

    def stretches(self, path: Path, start: int = 0) -> Iterator[Stretch]:
        """A path from its end back to the depth `start`."""
        branch_id, stop = path
        while stop > start:
            branch = self.branch(branch_id)
            yield Stretch(branch_id, max(branch.start, start), stop)
            branch_id, stop = branch.parent, branch.start

    def rows(self, path: Path, start: int = 0) -> list[MessageRow]:
        """A path's messages from the depth `start` on, with their `content` and `metadata`."""
        rows = []
        for branch, first, stop in reversed(list(self.stretches(path, start))):
            rows += self.tx.all(
                _STRETCH, history_id=self.id, branch_id=branch, start=first, stop=stop
            )
        if len(rows) != path.length - start:
            raise corrupt()
        return rows
