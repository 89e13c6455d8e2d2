"""Cancelling a turn, and telling its sender so."""

from sqlalchemy import bindparam, update

from bridge.core.closing import end_turn
from bridge.core.core import News
from bridge.core.records import encode_text
from bridge.core.routing import Route
from bridge.delivery.queueing import queue_notice, reply_to
from bridge.store import Row, Tx, contents
from bridge.store.tables.threads import records

_SET_NOTICE = (
    update(records).where(records.c.id == bindparam("id")).values(answer_ref=bindparam("ref"))
)


def end_with_notice(
    tx: Tx, route: Route | None, record: Row, reason: str, notice: str, news: News
) -> None:
    end_turn(tx, record, "cancelled", reason, news)
    if route and notice:
        ref = contents.put_one(tx, record.generation_id, encode_text(notice))
        tx.run(_SET_NOTICE, id=record.id, ref=ref)
        queue_notice(tx, reply_to(tx, route, record, route.notice(notice), notice, ref), news)
