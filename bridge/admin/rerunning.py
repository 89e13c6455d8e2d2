"""Running failed turns again."""

from dataclasses import replace

from sqlalchemy import bindparam, null, update

from bridge.agents.steps import Returned
from bridge.core.core import News
from bridge.core.inputs import asked_refs
from bridge.core.records import Work, live_records
from bridge.core.steps import read_steps
from bridge.delivery.withdrawing import withdraw_records
from bridge.history import hosted
from bridge.store import Row, Tx, contents
from bridge.store.tables.threads import records
from bridge.values.errors import ConflictError

_REOPEN = (
    update(records)
    .where(records.c.id == bindparam("id"))
    .values(status="accepted", unfinished_runs=0, work=bindparam("work"))
    .values(dict.fromkeys(("closed_at", "reason", "answer_ref", "error_ref"), null()))
)


def reopen(tx: Tx, record: Row, news: News) -> None:
    """Put a failed record of a locked thread back in line, under its own id and with its steps.

    It goes ahead of later records, so the caller sees to it that none is running or paused. What
    it put in the history stays there, and its next ending adds only what is new.
    """
    if record.status != "failed":
        raise ConflictError("this message has not failed", code="not_failed")
    work = Work.decode(record.work)
    answers = [each.answer_record for each in work.asked if each.answer_record]
    sources = [record, *live_records(tx, [*work.carried, *answers]).values()]
    published = tuple(each for row in sources for each in (row.history_ids or "").split())
    found = [hosted.find_message(tx, record.generation_id, each) for each in published]
    if not (found and all(each and each.message and each.on_selected_path for each in found)):
        raise ConflictError(
            "this message has since been erased, unsent or replaced", code="superseded"
        )
    # Version 0.1.0 kept no answers past a failure.
    asked = [ref for each in work.asked for ref in asked_refs(each) if ref]
    if len(contents.get(tx, asked)) < len(asked):
        work = replace(work, asked=(), memo_ref=None)
    [steps] = read_steps(tx, [work])
    told = tuple(step.key for step in steps if isinstance(step, Returned))
    withdraw_records(tx, [record.id])
    contents.erase(tx, [record.answer_ref, record.error_ref, work.notice_ref])
    work = replace(
        work, published=published, told=told, beside=None, waiting_since=None, notice_ref=None
    )
    tx.run(_REOPEN, id=record.id, work=work.encode())
    news.wake = True
    news.changed += (record.id,)
