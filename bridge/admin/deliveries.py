"""Replies that have not left: listing them, and retrying or discarding one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import bindparam, select

from bridge.delivery.accounts import set_probe
from bridge.delivery.outbox import IN_LINE, IS_REPLY, UNSENT, retry_part, stop_parts
from bridge.runtime.news import Announcer, Job, News
from bridge.store import Row, Store, Tx, contents
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import generations
from bridge.values.errors import ConflictError, NotFoundError
from bridge.values.times import maybe_moment, moment

PartStatus = Literal["pending", "sending", "failed", "held", "discarded"]

_PARTS = (
    select(outbox, generations.c.thread_id_ref)
    .outerjoin(generations, (generations.c.id == outbox.c.generation_id) & IS_REPLY)
    .where(outbox.c.status != "forgotten")
)
_ON_ROUTE = _PARTS.where(outbox.c.route == bindparam("route"))
_PAGE = newest_first(_ON_ROUTE.where(outbox.c.status == bindparam("status")), outbox.c.id)
_PAGE_IN_LINE, _PAGE_STOPPED = _PAGE.where(IN_LINE), _PAGE.where(outbox.c.due_at.is_(None))
_ONE = _ON_ROUTE.where(outbox.c.id == bindparam("id"))
_FIRST_IN_LINE = (
    _PARTS.where(outbox.c.generation_id == bindparam("generation_id"), IN_LINE, IS_REPLY)
    .order_by(outbox.c.id)
    .limit(1)
)
_LINE_OF = (
    select(outbox.c.id, outbox.c.status)
    .where(outbox.c.queue == bindparam("queue"), IN_LINE)
    .order_by(outbox.c.id)
)


class DeliveryPart(BaseModel):
    id: str
    message_id: str | None
    thread_id: str | None
    """Both are null for a webhook's event, and for a post to the team's chat."""
    status: PartStatus
    text: str | None
    reason: str | None
    attempts: int
    queued_at: datetime
    next_retry_at: datetime | None


def list_parts(
    tx: Tx, route: str, statuses: Sequence[PartStatus], *, cursor: int | None, limit: int
) -> Page[DeliveryPart]:
    found = []
    for status in statuses:
        page = _PAGE_IN_LINE if status in ("pending", "sending") else _PAGE_STOPPED
        found += tx.all(
            page, route=route, status=status, cursor=cursor or NO_CURSOR, most=limit + 1
        )
    rows, next_cursor = paginate(sorted(found, key=lambda row: -row.id), limit)
    return Page(items=_describe(tx, rows), next_cursor=next_cursor)


def blocked_part(tx: Tx, generation_id: int) -> DeliveryPart | None:
    return next(iter(_describe(tx, tx.all(_FIRST_IN_LINE, generation_id=generation_id))), None)


@dataclass(eq=False, repr=False)
class Deliveries:
    store: Store
    announcer: Announcer

    async def decide(self, route: str, part_id: int, *, retry: bool) -> DeliveryPart:
        """Send a part now, or give it up. A retried part goes ahead of later ones still in line."""
        part, news = await self.store.transact(_decide, route, part_id, retry)
        await self.announcer.tell(news)
        return part


def _decide(tx: Tx, route: str, part_id: int, retry: bool) -> tuple[DeliveryPart, News]:
    tx.lock(row.queue for row in tx.all(_ONE, route=route, id=part_id))
    if (row := tx.first(_ONE, route=route, id=part_id)) is None:
        raise NotFoundError("this route has no such delivery; it may have been sent")
    if row.status not in UNSENT:
        raise ConflictError(f"the delivery is already {row.status}", retry_after_s=1)
    if retry:
        _check_nothing_later_is_out(tx, row)
        retry_part(tx, row)
        set_probe(tx, route, tx.now)
    else:
        stop_parts(tx, [row], "discarded", row.reason)
    line, news = tx.all(_LINE_OF, queue=row.queue), News(row.queue)
    # A part on the wire claims the next when it settles; two must not be out at once.
    if line and all(each.status == "pending" for each in line):
        news.jobs = ((Job.DELIVER, line[0].id, tx.now),)
    return _describe(tx, tx.all(_ONE, route=route, id=part_id))[0], news


def _check_nothing_later_is_out(tx: Tx, row: Row) -> None:
    """The retried part would head its queue, and be claimed beside the one on the wire."""
    if any(
        each.id > row.id and each.status != "pending" for each in tx.all(_LINE_OF, queue=row.queue)
    ):
        raise ConflictError("a later reply to this address is being sent", code="send_in_flight")


def _describe(tx: Tx, rows: Sequence[Row]) -> list[DeliveryPart]:
    values = contents.get(tx, [ref for row in rows for ref in (row.text_ref, row.thread_id_ref)])
    return [
        DeliveryPart(
            id=str(row.id),
            message_id=row.record_id and str(row.record_id),
            thread_id=row.thread_id_ref and values[row.thread_id_ref].decode(),
            status=row.status,
            text=values[row.text_ref].decode() if row.text_ref in values else None,
            reason=row.reason,
            attempts=row.attempt,
            queued_at=moment(row.queued_at),
            next_retry_at=maybe_moment(row.due_at),
        )
        for row in rows
    ]
