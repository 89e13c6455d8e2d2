"""Turns, waits, failures and tokens over time, counted from the records.

Row ids rise with time, so the newest records are the end of the primary key and need no index.
"""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import BigInteger, Integer, bindparam, cast, func, select

from bridge.store import Tx
from bridge.store.pages import NO_CURSOR
from bridge.store.sql import among
from bridge.store.tables.context import feedback
from bridge.store.tables.outbox import outbox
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
# In milliseconds, because one database rounds a cast and the other truncates it.
_STEP = (
    cast(records.c.accepted_at * 1000.0, BigInteger) // bindparam("step_ms", type_=Integer)
).label("step")
_IN_STRETCH = (
    records.c.id >= bindparam("oldest"),
    records.c.id < bindparam("cursor"),
    among(records.c.route, "routes"),
)
_took = records.c.closed_at - records.c.accepted_at
_answered = records.c.status == "answered"
_NOT_OVERHEARD = records.c.reason.is_distinct_from(OVERHEARD)
_TURNS = (
    select(
        _STEP,
        func.count().label("messages"),
        func.count().filter(_answered).label("answered"),
        func.count().filter(records.c.status == "failed").label("failed"),
        func.count().filter(records.c.status == "refused").label("refused"),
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
_UNDELIVERED = (
    select(_STEP, func.count(records.c.id.distinct()))
    .join_from(outbox, records, records.c.id == outbox.c.record_id)
    .where(outbox.c.record_id >= bindparam("oldest"), outbox.c.record_id < bindparam("cursor"))
    .where(outbox.c.status == "failed", among(records.c.route, "routes"))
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


class Step(BaseModel):
    """What became of the messages that were accepted in one step of time."""

    start: datetime
    messages: int = 0
    answered: int = 0
    failed: int = 0
    refused: int = 0
    undelivered: int = 0
    """Replies with a part that has failed, and has not been retried or discarded."""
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
    steps: list[Step]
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
    counted = {row.step: row._asdict() for row in tx.all(_TURNS, **stretch)}
    for row in tx.all(_FEEDBACK, **stretch):
        counted[row.step] = counted.get(row.step, {}) | row._asdict()
    undelivered = dict(tx.all(_UNDELIVERED, **stretch))
    return Activity(
        step_seconds=step_s,
        steps=[
            Step(start=moment(n * step_s), undelivered=undelivered.get(n, 0), **counted.get(n, {}))
            for n in range(first, first + steps)
        ],
        complete_from=moment(max(since, stopped_at or since)),
        next_cursor=None if stopped_at is None else str(oldest),
    )


def _stretch(tx: Tx, cursor: int, since: float) -> tuple[int, float | None]:
    """The oldest id to count, with its time if that is as far as one call may go."""
    for _ in range(MOST_STRIDES):
        if (row := tx.first(_A_STRIDE_BACK, cursor=cursor, skip=STRIDE - 1)) is None:
            return 0, None
        cursor, reached = row
        if reached < since - _SLACK_S:
            return cursor, None
    return cursor, reached
