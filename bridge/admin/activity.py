"""Turns, waits, failures and tokens over time, counted from the records.

Row ids rise with time, so the newest records are the end of the primary key and need no index.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Integer,
    bindparam,
    case,
    cast,
    delete,
    exists,
    func,
    select,
)

from bridge.delivery.outbox import IN_LINE
from bridge.store import Tx
from bridge.store.pages import NO_CURSOR
from bridge.store.sql import among
from bridge.store.tables.context import feedback
from bridge.store.tables.outbox import outbox
from bridge.store.tables.processes import refusals
from bridge.store.tables.threads import records
from bridge.threads.overheard import OVERHEARD
from bridge.values.times import moment

STRIDE = 2_000
MOST_STRIDES = 10
# Ids and times are not taken in one step, and hosts' clocks differ a little.
_SLACK_S = 5

_A_STRIDE_BACK = (
    select(records.c.id, records.c.accepted_at)
    .where(records.c.id < bindparam("cursor"))
    .order_by(records.c.id.desc())
    .limit(1)
    .offset(bindparam("skip"))
)


def _interval_of(at: ColumnElement[float]) -> ColumnElement[int]:
    # In milliseconds, because one database rounds a cast and the other truncates it.
    return (cast(at * 1000.0, BigInteger) // bindparam("step_ms", type_=Integer)).label("step")


_STEP = _interval_of(records.c.accepted_at)
_IN_STRETCH = (
    records.c.id >= bindparam("oldest"),
    records.c.id < bindparam("cursor"),
    among(records.c.route, "routes"),
)
_NOT_OVERHEARD = records.c.reason.is_distinct_from(OVERHEARD)
_carrier = records.alias("carrier")


def _of_its_turn(name: str) -> ColumnElement[Any]:
    """A merged message fares as the turn that took it in."""
    carried = select(_carrier.c[name]).where(_carrier.c.id == records.c.merged_into)
    return case((records.c.merged_into.is_(None), records.c[name]), else_=carried.scalar_subquery())


_outcome = _of_its_turn("status")
_took = _of_its_turn("closed_at") - records.c.accepted_at
_answered = _outcome == "answered"
_TURNS = (
    select(
        _STEP,
        func.count().label("messages"),
        func.count().filter(_answered).label("answered"),
        func.count().filter(_outcome == "failed").label("failed"),
        func.count().filter(_outcome == "refused").label("refused"),
        func.count().filter((_outcome == "accepted") | (_outcome == "paused")).label("waiting"),
        func.count(records.c.retry_at).label("retrying"),
        func.coalesce(func.sum(_took).filter(_answered), 0.0).label("wait_seconds"),
        func.coalesce(func.max(_took).filter(_answered), 0.0).label("longest_wait_seconds"),
        *(
            cast(func.coalesce(func.sum(tokens), 0), BigInteger).label(tokens.name)
            for tokens in records.c["input_tokens", "output_tokens"]
        ),
    )
    .where(*_IN_STRETCH, records.c.kind == "message", _NOT_OVERHEARD)
    .group_by("step")
)
_replies = func.count(records.c.id.distinct())
_STOPPED = (outbox.c.status == "failed") | (outbox.c.status == "held")
# A part has a reason once a try has failed, or its account is down.
_earlier = outbox.alias("earlier")
_DELAYED = IN_LINE & exists().where(
    _earlier.c.queue == outbox.c.queue,
    _earlier.c.due_at.is_not(None),
    _earlier.c.id <= outbox.c.id,
    _earlier.c.reason.is_not(None),
)
_UNSENT = (
    select(
        _STEP,
        _replies.filter(_STOPPED).label("undelivered"),
        _replies.filter(_DELAYED).label("delayed"),
    )
    .join_from(outbox, records, records.c.id == outbox.c.record_id)
    .where(outbox.c.record_id >= bindparam("oldest"), outbox.c.record_id < bindparam("cursor"))
    .where(_STOPPED | IN_LINE, among(records.c.route, "routes"))
    .group_by("step")
)
_FEEDBACK = (
    select(
        _STEP,
        func.count().label("reactions"),
        func.count().filter(feedback.c.thumb > 0).label("thumbs_up"),
        func.count().filter(feedback.c.thumb < 0).label("thumbs_down"),
    )
    .join_from(feedback, records, records.c.id == feedback.c.record_id)
    .where(feedback.c.record_id >= bindparam("oldest"), feedback.c.record_id < bindparam("cursor"))
    .where(among(records.c.route, "routes"))
    .group_by("step")
)
_UNRECORDED = (
    select(_interval_of(refusals.c.at), func.sum(refusals.c.messages))
    .where(refusals.c.at >= bindparam("since"), among(refusals.c.route, "routes"))
    .group_by("step")
)
_EXPIRE_REFUSALS = delete(refusals).where(refusals.c.at < bindparam("before"))


class Interval(BaseModel):
    """What became of the messages that came in one step of time. One that was merged, or that
    answered a question, counts with the turn that took it in. Those that the counts leave over
    were cancelled, or needed no reply."""

    start: datetime
    messages: int = 0
    answered: int = 0
    failed: int = 0
    refused: int = 0
    waiting: int = 0
    """Queued, running or paused."""
    retrying: int = 0
    """Turns among those that wait for their agent to come back."""
    undelivered: int = 0
    """Replies with a part that has failed or is held, and has not been retried or discarded."""
    delayed: int = 0
    """Replies that wait for another try, as in an outage, or behind one that does."""
    wait_seconds: float = 0
    """From acceptance to the answer, summed over the answered."""
    longest_wait_seconds: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    reactions: int = 0
    """Participants' emoji that are now on their replies, thumbs included."""
    thumbs_up: int = 0
    thumbs_down: int = 0


class Activity(BaseModel):
    step_seconds: int
    steps: list[Interval]
    """Oldest first. The last is still under way."""
    complete_from: datetime
    """Older records have not been counted yet."""
    next_cursor: str | None = None
    """Counts older records. Add its steps to those with the same start."""


def count_activity(
    tx: Tx, routes: Sequence[str], *, step_s: int, steps: int, cursor: int | None
) -> Activity:
    first = int(tx.now // step_s) - steps + 1
    since, cursor = first * step_s, cursor or NO_CURSOR
    oldest, stopped_at = _stretch(tx, cursor, since)
    stretch = {"oldest": oldest, "cursor": cursor, "routes": routes, "step_ms": step_s * 1000}
    counted = {n: Interval(start=moment(n * step_s)) for n in range(first, first + steps)}
    for row in (row for each in (_TURNS, _UNSENT, _FEEDBACK) for row in tx.all(each, **stretch)):
        if row.step in counted:
            counted[row.step] = Interval(**dict(counted[row.step]) | row._asdict())
    for n, refused in tx.all(_UNRECORDED, since=since, **stretch) if cursor == NO_CURSOR else ():
        if n in counted:
            counted[n].messages += refused
            counted[n].refused += refused
    return Activity(
        step_seconds=step_s,
        steps=list(counted.values()),
        complete_from=moment(max(since, stopped_at or since)),
        next_cursor=None if stopped_at is None else str(oldest),
    )


def store_refusals(tx: Tx, counts: Mapping[str, int], retention_s: float) -> None:
    rows = zip(tx.new_ids(len(counts)), counts.items(), strict=True)
    tx.insert(refusals, [{"id": i, "route": r, "at": tx.now, "messages": n} for i, (r, n) in rows])
    tx.run(_EXPIRE_REFUSALS, before=tx.now - retention_s)


def _stretch(tx: Tx, cursor: int, since: float) -> tuple[int, float | None]:
    """The oldest id to count, with its time if that is as far as one call may go."""
    for _ in range(MOST_STRIDES):
        if (row := tx.first(_A_STRIDE_BACK, cursor=cursor, skip=STRIDE - 1)) is None:
            return 0, None
        cursor, reached = row
        if reached < since - _SLACK_S:
            return cursor, None
    return cursor, reached
