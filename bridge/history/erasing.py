"""Removal, redaction and deletion. Each is published in one transaction, under the thread's lock;
what cannot be done there is owed until `finish_erasure` has done it."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json
from sqlalchemy import bindparam, delete, false, null, select, true, tuple_, update

from bridge.history import assets, summaries
from bridge.history.codec import check_id, decode_json, invalid
from bridge.history.publishing import touch
from bridge.history.storage import Storage
from bridge.history.tree import AT_DEPTH, IN_HISTORY, IN_STRETCH, Path, Tree, history_row, path_to
from bridge.store import Row, Tx, contents
from bridge.store.tables.history import (
    LIVE,
    REDACTED,
    REMOVED,
    UNPAIRED,
    branches,
    histories,
    messages,
    owners,
)
from bridge.values.history import ThreadError

_MESSAGES_A_TRANSACTION = 2000

_THE_HISTORY = histories.c.id == bindparam("history_id")
_NEXT_REVISION = histories.c.revision + 1
_OWE = update(histories).where(_THE_HISTORY).values(revision=_NEXT_REVISION, owed=_NEXT_REVISION)
_BURY = _OWE.values(gone=true())
_CLOSE = update(histories).where(_THE_HISTORY).values(gone=true(), digest=null())
_SETTLE = (
    update(histories).where(_THE_HISTORY, histories.c.owed == bindparam("seen")).values(owed=null())
)
_OWED = select(histories.c.id).where(histories.c.owed.is_not(None)).limit(bindparam("most"))
_DROP_HOSTED = delete(histories).where(_THE_HISTORY, histories.c.gone, histories.c.hosted)

_REMOVE = update(messages).where(IN_STRETCH, messages.c.state < REMOVED).values(state=REMOVED)
_UNPAIR = (
    update(messages)
    .where(IN_STRETCH, messages.c.call_depth == bindparam("call"), messages.c.state == LIVE)
    .values(state=UNPAIRED)
)
_ERASED_COLUMNS = ("role", "created_at", "content_ref", "metadata_ref", "call_depth")
_REDACT = (
    update(messages)
    .where(AT_DEPTH)
    .values(state=REDACTED, has_parts=false(), **dict.fromkeys(_ERASED_COLUMNS, null()))
)
_SET_METADATA = update(messages).where(AT_DEPTH).values(metadata_ref=bindparam("ref"))
_FIRST_MESSAGES = (
    select(messages.c.branch, messages.c.depth, messages.c.content_ref, messages.c.metadata_ref)
    .where(IN_HISTORY)
    .order_by(messages.c.branch, messages.c.depth)
    .limit(_MESSAGES_A_TRANSACTION)
)
_DROP_MESSAGES = delete(messages).where(
    IN_HISTORY,
    tuple_(messages.c.branch, messages.c.depth) <= tuple_(bindparam("branch_id"), bindparam("at")),
)
_DROP_BRANCHES = delete(branches).where(branches.c.history == bindparam("history_id"))
_DROP_OWNERS = (
    delete(owners).where(owners.c.history == bindparam("history_id")).returning(owners.c.name_ref)
)


def _group_of(message: Row) -> dict[str, int]:
    start = message.depth - message.place
    where = {"history_id": message.history, "branch_id": message.branch}
    return where | {"start": start, "stop": start + message.size}


def remove_group(tx: Tx, history_id: int, message_id: str) -> bool:
    """Hide the group that holds this message, and say whether it was showing. Its content stays,
    and it still replays."""
    tree = Tree(tx, history_id)
    group = _group_of(tree.get(message_id))
    if removed := bool(tx.run(_REMOVE, **group)):
        summaries.drop_covering(tree, [Path(group["branch_id"], group["start"] + 1)])
        touch(tree)
    return removed


def redact_messages(tx: Tx, history_id: int, message_ids: Iterable[str]) -> None:
    """Publish a redaction, and erase what the database holds of it."""
    tree, ids = Tree(tx, history_id), {check_id(each) for each in message_ids}
    if not ids:
        raise invalid("name at least one message to redact")
    found = tree.find_all(ids)
    if unknown := ids - found.keys():
        raise ThreadError(f"the thread has no message {min(unknown)!r}", "not_found")
    if not (rows := [row for row in found.values() if row.state != REDACTED]):
        return
    paired = [row for row in rows if row.call_depth is not None]
    tx.each(_UNPAIR, [_group_of(row) | {"call": row.call_depth} for row in paired])
    tx.each(_REDACT, [_group_of(row) | {"at": row.depth} for row in rows])
    _erase_contents(tx, rows)
    assets.doom(tx, history_id, [row.id for row in rows])
    summaries.drop_covering(tree, list(map(path_to, rows)))
    tx.run(_OWE, history_id=history_id)


def metadata_of(tx: Tx, history_id: int, message_id: str) -> Any:
    """Also of a message that is hidden."""
    ref = row.metadata_ref if (row := Tree(tx, history_id).find(message_id)) else None
    return next(map(decode_json, contents.get(tx, [ref]).values()), None)


def replace_metadata(tx: Tx, history_id: int, message_id: str, metadata: object) -> None:
    """Redact some of a message's metadata. Summaries may have been made from it."""
    row = (tree := Tree(tx, history_id)).get(message_id)
    contents.erase(tx, [row.metadata_ref])
    ref = contents.put_one(tx, history_id, to_json(metadata))
    tx.run(_SET_METADATA, **_group_of(row), at=row.depth, ref=ref)
    summaries.drop_covering(tree, [path_to(row)])
    tx.run(_OWE, history_id=history_id)


def invalidate(tx: Tx, history_id: int) -> None:
    """Count a change elsewhere as a change to this history: a new revision, and no summaries."""
    if summaries.drop_all(tx, history_id):
        tx.run(_OWE, history_id=history_id)
    else:
        touch(Tree(tx, history_id))


def owe_scrub(tx: Tx, history_id: int) -> None:
    """Note an erasure beside this history, for `finish_erasure` to complete."""
    tx.run(_OWE, history_id=history_id)


def bury(tx: Tx, history_id: int) -> None:
    """Publish the deletion of a library thread. Its row stays as the tombstone."""
    tx.run(_BURY, history_id=history_id)


def close_history(tx: Tx, history_id: int) -> None:
    """Make a hosted history inaccessible, and free its digest for the next generation."""
    tx.run(_CLOSE, history_id=history_id)


def owed_erasures(tx: Tx, limit: int) -> list[int]:
    """Histories with an interrupted erasure or an abandoned upload."""
    owed = tx.scalars(_OWED, most=limit) + tx.scalars(assets.UNSETTLED, most=limit, now=tx.now)
    return list(dict.fromkeys(owed))[:limit]


async def finish_erasure(storage: Storage, history_id: int) -> None:
    """Do whatever a history's redactions or deletion still owe. It can be repeated."""
    store = storage.store
    history = await store.query(history_row, history_id)
    if history and history.gone:
        await _drain(storage, history_id)
    # Text first, so that trouble with the asset store does not leave that behind as well.
    await store.scrub()
    await assets.purge(storage, history_id)
    if history and history.owed is not None:
        # An erasure that was published meanwhile is still owed.
        await store.transact(lambda tx: tx.run(_SETTLE, history_id=history_id, seen=history.owed))


async def erase_history(storage: Storage, history_id: int) -> None:
    """Erase a closed history and all its rows. It can be repeated; the caller scrubs."""
    history = await storage.store.query(history_row, history_id)
    if history and not history.gone:
        raise ThreadError("a history is closed before it is erased", "in_use")
    await _drain(storage, history_id)
    await assets.purge(storage, history_id)
    await storage.store.transact(lambda tx: tx.run(_DROP_HOSTED, history_id=history_id))


def erase_if_short(tx: Tx, history_id: int) -> bool:
    """Erase a closed history within this transaction, unless it is long or has files outside the
    database. Then it returns False, and `erase_history` does the rest."""
    if _erase_portion(tx, history_id) or assets.any_doomed(tx, history_id):
        return False
    tx.run(_DROP_HOSTED, history_id=history_id)
    return True


async def _drain(storage: Storage, history_id: int) -> None:
    # In portions, so that a long history does not keep other threads from SQLite's one writer.
    while await storage.store.transact(_erase_portion, history_id):
        pass


def _erase_portion(tx: Tx, history_id: int) -> bool:
    """Erase some of a history that is gone, and tell whether more may remain."""
    if rows := tx.all(_FIRST_MESSAGES, history_id=history_id):
        _erase_contents(tx, rows)
        tx.run(_DROP_MESSAGES, history_id=history_id, branch_id=rows[-1].branch, at=rows[-1].depth)
    if len(rows) == _MESSAGES_A_TRANSACTION:
        return True
    assets.doom(tx, history_id)
    summaries.drop_all(tx, history_id)
    contents.erase(tx, tx.scalars(_DROP_OWNERS, history_id=history_id))
    tx.run(_DROP_BRANCHES, history_id=history_id)
    return False


def _erase_contents(tx: Tx, rows: Iterable[Row]) -> None:
    contents.erase(tx, (ref for row in rows for ref in (row.content_ref, row.metadata_ref)))
