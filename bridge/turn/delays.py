"""The store operation that tells a sender that their turn is slow, while it still runs."""

from bridge.delivery.queueing import queue_notice, reply_to
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.threads.records import amend_records
from bridge.threads.work import Work
from bridge.turn.beginning import Begun
from bridge.turn.committing import standing
from bridge.values.frozen import replace


def tell_of_delay(tx: Tx, begun: Begun) -> News:
    """Once for a turn, and not if this run has said something itself."""
    news, notice = News(begun.record.thread), begun.notices.delayed
    record = standing(tx, [begun]).get(begun.record.id)
    if not (notice and record and begun.is_latest(record) and record.unfinished_runs):
        return news
    work = Work.decode(record.work)
    if work.notice_ref or work.interim_refs != begun.inputs.work.interim_refs:
        return news
    ref = contents.put_one(tx, record.generation_id, contents.encode_text(notice))
    amend_records(tx, "work", {record.id: replace(work, notice_ref=ref).encode()})
    # With its own copy, since the record's is erased when the turn ends.
    parts = begun.route.notice(notice)
    queue_notice(tx, reply_to(tx, begun.route, record, parts, notice, None), news)
    news.changed += (record.id,)
    return news
