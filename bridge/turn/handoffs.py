"""What a participant is told when their turn leaves them waiting for a person."""

from datetime import datetime

from sqlalchemy import bindparam, select

from bridge.agents.wording import filled
from bridge.delivery.notices import notice_afterwards
from bridge.delivery.queueing import Queued
from bridge.store import Tx
from bridge.store.tables.threads import records
from bridge.threads import modes, waits
from bridge.threads.records import amend_records, live_records
from bridge.threads.work import Work
from bridge.turn.beginning import Begun
from bridge.values.frozen import replace

_PREVIOUS = (
    select(records.c.closed_at)
    .where(records.c.generation_id == bindparam("generation_id"), records.c.id != bindparam("id"))
    .where(records.c.closed_at.is_not(None), records.c.status != "merged")
    .order_by(records.c.id.desc())
    .limit(1)
)


def hand_off(tx: Tx, begun: Begun, *, tell: bool) -> list[Queued]:
    """For a turn that has just closed. Returns what is to follow its reply."""
    record = live_records(tx, [begun.record.id])[begun.record.id]
    modes.hand_off(tx, record.generation_id, record.route, "agent", record.id)
    work = replace(Work.decode(record.work), handed_off=True).encode()
    amend_records(tx, "work", {record.id: work})
    notice = with_hours(begun, begun.notices.handed_off, tx.now) if tell else ""
    return notice_afterwards(tx, begun.route, record.id, notice)


def leave_to_operators(tx: Tx, begun: Begun) -> list[Queued]:
    """For a message that has just closed in a manual thread. Whoever has had a word in it since
    the team went home has been told so already, or has been talking to one of them."""
    record, hours = begun.record, begun.route.config.hours
    waits.hear(tx, [(record.generation_id, record.route)])
    envelope = begun.inputs.said[-1].envelope
    if not hours or envelope.group or envelope.kind == "reaction":
        return []
    opens = hours.next_opening(tx.now)
    previous = tx.scalars(_PREVIOUS, generation_id=record.generation_id, id=record.id)
    if opens is None or opens in map(hours.next_opening, previous):
        return []
    return notice_afterwards(tx, begun.route, record.id, with_hours(begun, "", tx.now))


def with_hours(begun: Begun, notice: str, now: float) -> str:
    """Followed, if the team is away, by when it is back."""
    hours = begun.route.config.hours
    if not (hours and (opens := hours.next_opening(now))):
        return notice
    notices = begun.notices
    back, today = (datetime.fromtimestamp(each, hours.zone) for each in (opens, now))
    this_week = (back.date() - today.date()).days < 7
    day = notices.day_names[back.weekday()] if this_week else back.date().isoformat()
    zone = name if (name := back.tzname() or "").isalpha() else f"UTC{name}"
    away = filled(notices.out_of_hours, {"day": day, "time": f"{back:%H:%M} {zone}"})
    return "\n\n".join(filter(None, (notice, away)))
