"""A sender's changes to a message that a turn has read."""

from dataclasses import replace

from bridge.delivery.outbox import withdraw_records
from bridge.history import erasing, hosted
from bridge.history.publishing import Group
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.threads.copies import note_copy, with_copies
from bridge.threads.ids import history_id
from bridge.threads.inputs import own_refs, read_inputs
from bridge.threads.questions import with_questions_closed
from bridge.threads.records import RecordRow, amend_records, live_records, shut_out
from bridge.threads.staleness import Stale, mark_stale
from bridge.threads.steps import close_steps
from bridge.threads.work import NO_WORK, Work

CORRECTION = "an edit of an earlier message"
_LEAD = "[Edited an earlier message to read:]\n"


def is_remembered(tx: Tx, record: RecordRow) -> bool:
    """Whether the agent sees this record's message in the history."""
    found = record.history_ids and hosted.find_message(tx, record.generation_id, _first_id(record))
    return bool(found and found.message and found.on_selected_path)


def add_correction(tx: Tx, original: RecordRow, edit_id: int) -> None:
    """What followed the original stays as it was, so its new text goes at the end."""
    record = live_records(tx, [edit_id])[edit_id]
    [inputs] = read_inputs(tx, [record], [NO_WORK])
    said = inputs.said[0].message()
    metadata = {**(said.metadata or {}), "edits": _first_id(original)}
    message = said._replace(content=_LEAD + inputs.said[0].text, metadata=metadata, ref=None)
    hosted.append_groups(tx, [Group(record.generation_id, [message])])
    amend_records(tx, "history_ids", {edit_id: message.id})
    note_copy(tx, record.generation_id, edit_id, [original.id])


def remove_versions(tx: Tx, record: RecordRow) -> bool:
    """Hide a message's turn, its corrections and its reruns. Say whether any was showing."""
    history = record.generation_id
    ids = {_first_id(record), *map(history_id, with_copies(tx, history, [record.id]))}
    published = [each for each in sorted(ids) if hosted.has_message(tx, history, each)]
    found = filter(None, (hosted.find_message(tx, history, each) for each in published))
    buried = any(each.on_selected_path and not each.in_head_group for each in found)
    removed = [erasing.remove_group(tx, history, each) for each in published]
    if any(removed):
        mark_stale(tx, history, Stale.THROUGHOUT if buried else Stale.AT_THE_END)
    return any(removed)


def _first_id(record: RecordRow) -> str:
    return (record.history_ids or "").partition(" ")[0]


def start_over(tx: Tx, record: RecordRow, news: News) -> None:
    """Shut out a locked, open turn, whether it waits, runs or is paused, and let it run afresh.

    Its answers were given to another request, so they go, with its memo and its open question.
    Its steps stay.
    """
    work = close_steps(tx, record, with_questions_closed(Work.decode(record.work)))
    if work.asked:
        withdraw_records(tx, [record.id])
    contents.erase(tx, [work.memo_ref, *(ref for each in work.asked for ref in own_refs(each))])
    fresh = record.work and replace(work, asked=(), memo_ref=None).encode()
    shut_out(tx, record, fresh, news)
