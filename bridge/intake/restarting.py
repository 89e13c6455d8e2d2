"""Starting an open turn over, because what it was asked has changed."""

from dataclasses import replace

from sqlalchemy import bindparam, null, update

from bridge.core.core import News
from bridge.core.inputs import own_refs
from bridge.core.questions import with_questions_closed
from bridge.core.records import Work
from bridge.core.steps import close_steps
from bridge.delivery.withdrawing import withdraw_records
from bridge.store import Row, Tx, contents
from bridge.store.tables.threads import records

_START_OVER = (
    update(records)
    .where(records.c.id == bindparam("id"))
    .values(status="accepted", attempt=records.c.attempt + 1, work=bindparam("work"), due_at=null())
)


def start_over(tx: Tx, record: Row, news: News) -> None:
    """Shut out a locked, open turn, whether it waits, runs or is paused, and let it run afresh.

    Its answers were given to another request, so they go, with its memo and its open question.
    Its steps stay.
    """
    work = close_steps(tx, record, with_questions_closed(Work.decode(record.work)))
    if work.asked:
        withdraw_records(tx, [record.id])
    contents.erase(tx, [work.memo_ref, *(ref for each in work.asked for ref in own_refs(each))])
    fresh = record.work and replace(work, asked=(), memo_ref=None).encode()
    tx.run(_START_OVER, id=record.id, work=fresh)
    news.stops += ((record.id, record.attempt),)
    if record.due_at:
        news.wake = True
        news.changed += (record.id,)
