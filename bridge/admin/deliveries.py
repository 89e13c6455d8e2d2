"""Replies that have not left: listing them, and retrying or discarding them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import bindparam, func, select

from bridge.admin.previews import previews
from bridge.delivery.accounts import set_probe
from bridge.delivery.outbox import (
    HEAD_IDS,
    IN_LINE,
    IS_REPLY,
    UNSENT,
    read_parts,
    retry_part,
    stop_parts,
)
from bridge.intake.unsent import cancel_if_discarded
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route, Routing
from bridge.store import Row, Store, Tx, contents
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.sql import among, unindexed
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import generations
from bridge.threads.records import lock_record
from bridge.values.errors import ConflictError, NotFoundError
from bridge.values.times import maybe_moment, moment

PartStatus = Literal["pending", "sending", "failed", "held", "discarded"]

_PARTS = (
    select(outbox, generations.c.thread_id_ref)
    .outerjoin(generations, (generations.c.id == outbox.c.generation_id) & IS_REPLY)
    .where(outbox.c.status != "forgotten")
)
_ON_ROUTE = _PARTS.where(outbox.c.route == bindparam("route"))
_IN_STATUS = _ON_ROUTE.where(outbox.c.status == bindparam("status"))
_PAGE_IN_LINE = newest_first(_IN_STATUS.where(IN_LINE), unindexed(outbox.c.id))
_PAGE_STOPPED = newest_first(_IN_STATUS.where(outbox.c.due_at.is_(None)), outbox.c.id)
_ONE = _ON_ROUTE.where(outbox.c.id == bindparam("id"))
_OF_RECORD = _ON_ROUTE.where(outbox.c.record_id == bindparam("record_id"))
_OLDEST_STOPPED = (
    _ON_ROUTE.where(outbox.c.due_at.is_(None), outbox.c.status == bindparam("status"))
    .where(outbox.c.id > bindparam("cursor"), outbox.c.id <= bindparam("through"))
    .order_by(outbox.c.id)
    .limit(bindparam("most"))
)
_HEADS = HEAD_IDS.add_columns(outbox.c.queue).where(among(outbox.c.queue, "queues"))
# Sent parts that await a report are in the same index, so routes are found by skipping through it.
_NEXT_ROUTE = select(func.min(outbox.c.route)).where(
    outbox.c.due_at.is_(None), outbox.c.route > bindparam("after")
)
_COUNT = select(outbox.c.route, outbox.c.status, func.count()).group_by(
    *outbox.c["route", "status"]
)
_COUNT_IN_LINE = _COUNT.where(IN_LINE, outbox.c.status != "forgotten")
_COUNT_STOPPED = _COUNT.where(
    outbox.c.due_at.is_(None), among(outbox.c.route, "routes"), among(outbox.c.status, "statuses")
)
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
    route: str
    message_id: str | None
    thread_id: str | None
    """Both are null for a webhook's event, and for a post to the team's chat."""
    status: PartStatus
    text: str | None
    reason: str | None
    attempts: int
    queued_at: datetime
    next_retry_at: datetime | None
    behind: str | None = None
    """The earlier part to the same address that must leave first."""
    name: str | None = None
    """The participant's, as their channel last gave it. Only the list of all routes has it."""


class AllParts(Page[DeliveryPart]):
    counts: dict[str, dict[PartStatus, int]]
    """By route, of every status but `discarded`, whatever the filter."""


class PartPassedOver(BaseModel):
    id: str
    code: str
    detail: str


class PartsRetried(Page[DeliveryPart]):
    passed_over: list[PartPassedOver]


@dataclass(frozen=True, slots=True)
class Seen:
    """The state that an operator saw a part in. What is None is not checked."""

    status: PartStatus | None = None
    attempts: int | None = None


_UNSEEN = Seen()


def list_parts(
    tx: Tx, routes: Sequence[str], statuses: Sequence[PartStatus], *, cursor: int | None, limit: int
) -> Page[DeliveryPart]:
    found = []
    for status in statuses:
        page = _PAGE_IN_LINE if status in ("pending", "sending") else _PAGE_STOPPED
        for route in routes:
            found += tx.all(
                page, route=route, status=status, cursor=cursor or NO_CURSOR, most=limit + 1
            )
    rows, next_cursor = paginate(sorted(found, key=lambda row: -row.id), limit)
    return Page(items=_describe(tx, rows), next_cursor=next_cursor)


def list_all_parts(
    tx: Tx,
    reaches: Callable[[str], bool],
    route: str | None,
    statuses: Sequence[PartStatus],
    *,
    cursor: int | None,
    limit: int,
    retention_s: float,
) -> AllParts:
    """Routes are taken from the outbox, so one that has left the route file is among them."""
    stopped = [""]
    while after := tx.scalars(_NEXT_ROUTE, after=stopped[-1])[0]:
        stopped.append(after)
    counts: dict[str, dict[PartStatus, int]] = defaultdict(dict)
    for name, status, count in (
        *tx.all(_COUNT_IN_LINE),
        *tx.all(_COUNT_STOPPED, routes=stopped[1:], statuses=["failed", "held"]),
    ):
        if reaches(name):
            counts[name][status] = count
    routes = [name for name in {*stopped[1:], *counts} if reaches(name) and route in (None, name)]
    page = list_parts(tx, routes, statuses, cursor=cursor, limit=limit)
    owner = {
        str(row.id): row.generation_id for row in read_parts(tx, [int(p.id) for p in page.items])
    }
    known = previews(tx, list(set(filter(None, owner.values()))), retention_s)
    for part in page.items:
        if part.thread_id and (preview := known.get(owner.get(part.id) or 0)):
            part.name = preview.name
    return AllParts(items=page.items, next_cursor=page.next_cursor, counts=counts)


def parts_of(
    tx: Tx, route: str, record_id: int, statuses: Sequence[PartStatus]
) -> Page[DeliveryPart]:
    rows = [r for r in tx.all(_OF_RECORD, route=route, record_id=record_id) if r.status in statuses]
    return Page(items=_describe(tx, sorted(rows, key=lambda row: -row.id)))


def blocked_part(tx: Tx, generation_id: int) -> DeliveryPart | None:
    return next(iter(_describe(tx, tx.all(_FIRST_IN_LINE, generation_id=generation_id))), None)


@dataclass(eq=False, repr=False)
class Deliveries:
    store: Store
    announcer: Announcer
    routing: Routing

    async def decide(
        self, route: str, part_id: int, *, retry: bool, seen: Seen = _UNSEEN
    ) -> DeliveryPart:
        """Send a part now, or give it up. A retried part goes ahead of later ones still in line."""
        served = self.routing.known.get(route)
        part, news = await self.store.transact(_decide, route, served, part_id, retry, seen)
        await self.announcer.tell(*news)
        return part

    async def retry_all(
        self, route: str, status: PartStatus, *, through: int | None, cursor: int | None, limit: int
    ) -> PartsRetried:
        """A page of stopped parts, oldest first, so that each address keeps its order."""
        wanted = {"status": status, "through": through or NO_CURSOR, "cursor": cursor or 0}
        retried, news = await self.store.transact(_retry_all, route, wanted, limit)
        await self.announcer.tell(*news)
        return retried


def _decide(
    tx: Tx, route: str, served: Route | None, part_id: int, retry: bool, seen: Seen
) -> tuple[DeliveryPart, list[News]]:
    row = tx.first(_ONE, route=route, id=part_id)
    record = lock_record(tx, row.record_id) if row and row.record_id and not retry else None
    tx.lock([row.queue] if row else [])
    news = [_change(tx, route, part_id, retry, seen)]
    if retry:
        set_probe(tx, route, tx.now)
    elif served and record:
        news.append(News(record.thread))
        cancel_if_discarded(tx, served, record, news[-1])
    return _describe(tx, tx.all(_ONE, route=route, id=part_id))[0], news


def _retry_all(
    tx: Tx, route: str, wanted: Mapping[str, object], limit: int
) -> tuple[PartsRetried, list[News]]:
    found = tx.all(_OLDEST_STOPPED, route=route, most=limit + 1, **wanted)
    rows, next_cursor = paginate(found, limit)
    tx.lock(row.queue for row in rows)
    news, retried, passed_over = {}, [], []
    for row in rows:
        try:
            news[row.queue] = _change(tx, route, row.id, True, Seen(row.status, row.attempt))
        except (ConflictError, NotFoundError) as error:
            passed_over.append(PartPassedOver(id=str(row.id), code=error.code, detail=str(error)))
        else:
            retried += tx.all(_ONE, route=route, id=row.id)
    set_probe(tx, route, tx.now)
    page = PartsRetried(
        items=_describe(tx, retried), passed_over=passed_over, next_cursor=next_cursor
    )
    return page, list(news.values())


def _change(tx: Tx, route: str, part_id: int, retry: bool, seen: Seen) -> News:
    """The caller has locked the part's queue."""
    if (row := tx.first(_ONE, route=route, id=part_id)) is None:
        raise NotFoundError("this route has no such delivery; it may have been sent")
    if row.status not in UNSENT:
        raise ConflictError(f"the delivery is already {row.status}", retry_after_s=1)
    if seen.status not in (None, row.status) or seen.attempts not in (None, row.attempt):
        raise ConflictError(
            f"the delivery has been tried or changed since you saw it, and is now {row.status}",
            code="delivery_changed",
        )
    if retry:
        _check_nothing_later_is_out(tx, row)
        retry_part(tx, row)
    else:
        stop_parts(tx, [row], "discarded", row.reason)
    line, news = tx.all(_LINE_OF, queue=row.queue), News(row.queue)
    # A part on the wire claims the next when it settles; two must not be out at once.
    if line and all(each.status == "pending" for each in line):
        news.jobs = ((Job.DELIVER, line[0].id, tx.now),)
        # It cannot pass the head, so to send it now is to send that now.
        for head in read_parts(tx, [line[0].id]) if retry else ():
            if (head.due_at or 0) > tx.now:
                retry_part(tx, head)
    return news


def _check_nothing_later_is_out(tx: Tx, row: Row) -> None:
    """The retried part would head its queue, and be claimed beside the one on the wire."""
    if any(
        each.id > row.id and each.status != "pending" for each in tx.all(_LINE_OF, queue=row.queue)
    ):
        raise ConflictError("a later reply to this address is being sent", code="send_in_flight")


def _describe(tx: Tx, rows: Sequence[Row]) -> list[DeliveryPart]:
    values = contents.get(tx, [ref for row in rows for ref in (row.text_ref, row.thread_id_ref)])
    in_line = [row for row in rows if row.due_at is not None]
    queues = list({row.queue for row in in_line})
    heads = {queue: head for head, queue in tx.all(_HEADS, queues=queues)} if queues else {}
    behind = {r.id: str(heads[r.queue]) for r in in_line if heads.get(r.queue, r.id) < r.id}
    return [
        DeliveryPart(
            id=str(row.id),
            route=row.route,
            message_id=row.record_id and str(row.record_id),
            thread_id=row.thread_id_ref and values[row.thread_id_ref].decode(),
            status=row.status,
            text=values[row.text_ref].decode() if row.text_ref in values else None,
            reason=row.reason,
            attempts=row.attempt,
            queued_at=moment(row.queued_at),
            next_retry_at=maybe_moment(row.due_at),
            behind=behind.get(row.id),
        )
        for row in rows
    ]
