"""Stopping what a backup caught under way. The lost database may have finished any of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select

from bridge.delivery.outbox import hold_everything
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.tables.outbox import outbox
from bridge.store.tables.routes import cursors
from bridge.store.tables.threads import records
from bridge.threads.closing import cancel_record
from bridge.threads.generations import IS_OPEN
from bridge.threads.records import OPEN, RECORDS, amend_records, live_records

_MAY_BE_SENT = "restored from a backup; it may have been sent since"
_MAY_BE_ANSWERED = "restored from a backup; it may have been answered since"

_COUNT_HELD = select(func.count()).where(outbox.c.reason == _MAY_BE_SENT, outbox.c.status == "held")
# By now a draft has become the reply, which taking it back would delete.
_DRAFTED = select(records.c.id).where(records.c.draft.is_not(None))
_OPEN = RECORDS.where(OPEN, IS_OPEN).order_by(records.c.id)
_SCHEDULED = (records.c.kind == "operator") & records.c.closed_at.is_(None)
_OVERDUE = RECORDS.where(_SCHEDULED, records.c.due_at <= bindparam("now"))
_STILL_SCHEDULED = select(records.c.id).where(_SCHEDULED).order_by(records.c.id)
# From an old cursor a listener would fetch every later message again, erased ones included.
_DROP_CURSORS = delete(cursors)


@dataclass(frozen=True, slots=True)
class RecordName:
    route: str
    thread_id: str
    message_id: str


@dataclass(frozen=True, slots=True)
class Halted:
    parts: int = 0
    cancelled_messages: list[RecordName] = field(default_factory=list)
    cancelled_sends: list[RecordName] = field(default_factory=list)
    scheduled_sends: list[RecordName] = field(default_factory=list)
    """Not due yet, so they cannot have been sent. They stay scheduled."""


class Stopped(NamedTuple):
    messages: list[int]
    sends: list[int]


def halt(tx: Tx) -> Stopped:
    """Afterwards nothing that the lost database may have done runs again without an operator."""
    hold_everything(tx, _MAY_BE_SENT)
    amend_records(tx, "draft", dict.fromkeys(tx.scalars(_DRAFTED)))
    tx.run(_DROP_CURSORS)
    # Paused turns too: a second answer to the question would approve its action twice.
    unanswered, overdue = tx.all(_OPEN), tx.all(_OVERDUE, now=tx.now)
    for reason, rows in ((_MAY_BE_ANSWERED, unanswered), (_MAY_BE_SENT, overdue)):
        for record in rows:
            cancel_record(tx, record, reason, News(record.thread))
    return Stopped([record.id for record in unanswered], [record.id for record in overdue])


def describe_halted(tx: Tx, stopped: Stopped) -> Halted:
    """Called after erasures are repeated, so that the report names nobody who was erased."""
    return Halted(
        parts=tx.scalars(_COUNT_HELD)[0],
        cancelled_messages=_named(tx, stopped.messages),
        cancelled_sends=_named(tx, stopped.sends),
        scheduled_sends=_named(tx, tx.scalars(_STILL_SCHEDULED)),
    )


def _named(tx: Tx, ids: list[int]) -> list[RecordName]:
    rows = [row for _, row in sorted(live_records(tx, ids).items())]
    names = contents.get(tx, [row.thread_id_ref for row in rows])
    return [RecordName(row.route, names[row.thread_id_ref].decode(), str(row.id)) for row in rows]
