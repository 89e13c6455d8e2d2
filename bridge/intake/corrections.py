"""A sender's changes to messages that are already in the history."""

from sqlalchemy import bindparam, update

from bridge.core.copies import note_copy, with_copies
from bridge.core.inputs import read_inputs
from bridge.core.records import NO_WORK, history_id, live_records
from bridge.core.staleness import Stale, mark_stale
from bridge.history import hosted
from bridge.history.hosted import Group
from bridge.store import Row, Tx
from bridge.store.tables.threads import records

CORRECTION = "an edit of an earlier message"
_LEAD = "[Edited an earlier message to read:]\n"
_SET_HISTORY_IDS = (
    update(records).where(records.c.id == bindparam("id")).values(history_ids=bindparam("ids"))
)


def is_remembered(tx: Tx, record: Row) -> bool:
    """Whether the agent sees this record's message in the history."""
    found = record.history_ids and hosted.find_message(tx, record.generation_id, _first_id(record))
    return bool(found and found.message and found.on_selected_path)


def add_correction(tx: Tx, original: Row, edit_id: int) -> None:
    """What followed the original stays as it was, so its new text goes at the end."""
    record = live_records(tx, [edit_id])[edit_id]
    [inputs] = read_inputs(tx, [record], [NO_WORK])
    said = inputs.said[0].message()
    metadata = {**(said.metadata or {}), "edits": _first_id(original)}
    message = said._replace(content=_LEAD + inputs.said[0].text, metadata=metadata, ref=None)
    hosted.append_groups(tx, [Group(record.generation_id, [message])])
    tx.run(_SET_HISTORY_IDS, id=edit_id, ids=message.id)
    note_copy(tx, record.generation_id, edit_id, [original.id])


def remove_versions(tx: Tx, record: Row) -> bool:
    """Hide a message's turn, its corrections and its reruns. Say whether any was showing."""
    history = record.generation_id
    ids = {_first_id(record), *map(history_id, with_copies(tx, history, [record.id]))}
    published = [each for each in sorted(ids) if hosted.has_message(tx, history, each)]
    found = filter(None, (hosted.find_message(tx, history, each) for each in published))
    buried = any(each.on_selected_path and not each.in_head_group for each in found)
    removed = [hosted.remove_group(tx, history, each) for each in published]
    if any(removed):
        mark_stale(tx, history, Stale.THROUGHOUT if buried else Stale.AT_THE_END)
    return any(removed)


def _first_id(record: Row) -> str:
    return str(record.history_ids.split()[0])
