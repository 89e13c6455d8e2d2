"""From a thread's name to its rows."""

from typing import NamedTuple

from sqlalchemy import bindparam, select

from bridge.history.tree import EMPTY, HistoryRow, Path, deleted, head_of
from bridge.store import Tx
from bridge.store.sql import typed_row
from bridge.store.tables.history import histories, owners
from bridge.values.history import OwnerState, ThreadError

GATEWAY_PREFIX = "bridge:"

THE_OWNER = (owners.c.history == bindparam("history_id")) & (owners.c.digest == bindparam("key"))
_OWNER = select(owners).where(THE_OWNER)
_BY_DIGEST = select(histories).where(histories.c.digest == bindparam("thread"))


@typed_row
class OwnerRow(NamedTuple):
    history: int
    digest: str
    name_ref: int
    state: OwnerState
    started_at: str | None
    branch: int
    length: int


class Handle(NamedTuple):
    """A thread, seen from the main head or from an owner's."""

    thread_id: str
    owner: str | None = None

    def digest(self, tx: Tx) -> str:
        return tx.digest("thread", self.thread_id)

    def row(self, tx: Tx) -> HistoryRow | None:
        """The thread's row, even if it is only a tombstone."""
        return tx.first(_BY_DIGEST, thread=self.digest(tx))

    def find(self, tx: Tx) -> HistoryRow | None:
        """None if the thread was never written to."""
        if (history := self.row(tx)) and history.gone:
            raise deleted()
        return history

    def find_to_write(self, tx: Tx) -> HistoryRow | None:
        """`find`, for a caller that would go on to create the thread."""
        history = self.find(tx)
        if history is None and self.thread_id.startswith(GATEWAY_PREFIX):
            raise ThreadError(
                f"ids that start with {GATEWAY_PREFIX!r} belong to the gateway, "
                "and it has no open thread with this one",
                "not_found",
            )
        return history

    def find_or_create(self, tx: Tx) -> HistoryRow:
        if history := self.find_to_write(tx):
            return history
        [history_id] = tx.new_ids(1)
        tx.insert(histories, [{"id": history_id, "digest": self.digest(tx), "revision": 0}])
        return self.existing(tx)

    def existing(self, tx: Tx) -> HistoryRow:
        """The row of a thread in which a message is about to be looked up."""
        if history := self.find_to_write(tx):
            return history
        raise ThreadError("the thread has no messages", "not_found")

    def head(self, tx: Tx, history: HistoryRow | None) -> Path:
        if self.owner is None:
            return head_of(history) if history else EMPTY
        if history and (owner := owner_row(tx, history.id, self.owner)):
            return Path(owner.branch, owner.length)
        raise ThreadError("the thread has no such owner", "not_found")


def owner_key(tx: Tx, history_id: int, owner_id: str) -> str:
    return tx.digest("owner", str(history_id), owner_id)


def owner_row(tx: Tx, history_id: int, owner_id: str) -> OwnerRow | None:
    return tx.first(_OWNER, history_id=history_id, key=owner_key(tx, history_id, owner_id))


def revision_of(history: HistoryRow | None) -> str:
    # The row id keeps one generation of a hosted thread from repeating another's revisions.
    return f"{history.id}.{history.revision}" if history and history.revision else "0"
