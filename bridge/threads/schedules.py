"""A schedule's row, and every change to one. The caller has locked its thread.

It belongs to the generation that it was made in. When that thread's address is linked, the
person's thread takes its runs, and sees it as its own.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, delete, select, update

from bridge.runtime.news import Job, News
from bridge.store import Tx, contents
from bridge.store.sql import among, bound, typed_row
from bridge.store.tables.schedules import schedules
from bridge.store.tables.threads import generations
from bridge.threads.envelopes import Envelope
from bridge.values.schedules import Schedule, at

# The sweep defers those that are further off, so thousands cost Redis nothing.
_SOON_S = 15

THEIR_SCHEDULES = among(schedules.c.sender, "senders") & (schedules.c.id < bindparam("before_id"))
_SCHEDULES = select(schedules, generations.c.thread, generations.c.context_of).join(
    generations, generations.c.id == schedules.c.generation_id
)
_BY_ID = _SCHEDULES.where(among(schedules.c.id, "ids"))
_OF_GENERATIONS = _SCHEDULES.where(among(schedules.c.generation_id, "ids")).order_by(
    schedules.c.due_at, schedules.c.id
)
_OVERDUE = _SCHEDULES.where(schedules.c.due_at <= bindparam("now"))
_SET_DUE = update(schedules).where(schedules.c.id == bindparam("id")).values(bound("due_at"))
_MOVE = _SET_DUE.values(bound("record_id"))
_DELETE = delete(schedules).returning(schedules.c.envelope_ref, schedules.c.plan_ref)
_IN_GENERATIONS = among(schedules.c.generation_id, "ids")
_DELETE_BY_ID = _DELETE.where(among(schedules.c.id, "ids"))
_DELETE_OF_GENERATIONS = _DELETE.where(_IN_GENERATIONS)
_DELETE_OF_TURNS = _DELETE.where(_IN_GENERATIONS, among(schedules.c.made_in, "records"))
_DELETE_OF_SENDERS = _DELETE.where(THEIR_SCHEDULES)
_DELETE_OF_MEMBERS = _DELETE.where(_IN_GENERATIONS, among(schedules.c.sender, "senders"))
_DELETE_OF_ROUTE = _DELETE.where(_IN_GENERATIONS, schedules.c.route == bindparam("route"))


@typed_row
class ScheduleRow(NamedTuple):
    """The table says what each column means. The last two are its generation's."""

    id: int
    generation_id: int
    route: str
    key: str
    made_in: int | None
    sender: str | None
    envelope_ref: int
    plan_ref: int
    due_at: float
    record_id: int | None
    thread: str
    context_of: int | None


@dataclass(frozen=True, slots=True)
class NewSchedule:
    schedule: Schedule
    generation_id: int
    route: str
    sender: str | None
    envelope: Envelope
    news: News
    made_in: int | None = None


class ListedSchedule(BaseModel):
    """A schedule, as the doors and exports show it."""

    id: str
    route: str
    by: Literal["agent", "application"]
    text: str
    due_at: datetime
    """Its next run."""
    cron: str | None
    zone: str
    message_id: str | None
    """The message whose turn made it."""


def add_schedules(tx: Tx, new: Sequence[NewSchedule]) -> list[int]:
    """One with no id of its own goes by its row's."""
    values = []
    for each in new:
        plan = {"text": each.schedule.text, "cron": each.schedule.cron, "zone": each.schedule.zone}
        values += [
            (each.generation_id, each.envelope.encode()),
            (each.generation_id, to_json(plan)),
        ]
    refs, ids, rows = iter(contents.put(tx, values)), list(tx.new_ids(len(new))), []
    for each, row_id in zip(new, ids, strict=True):
        due_at = each.schedule.due_at.timestamp()
        rows.append(
            {
                "id": row_id,
                "generation_id": each.generation_id,
                "route": each.route,
                "key": each.schedule.id or str(row_id),
                "made_in": each.made_in,
                "sender": each.sender,
                "envelope_ref": next(refs),
                "plan_ref": next(refs),
                "due_at": due_at,
            }
        )
        if due_at < tx.now + _SOON_S:
            each.news.jobs += ((Job.WAKE_AGENTS, 0, due_at),)
    tx.insert(schedules, rows)
    return ids


def schedules_by_id(tx: Tx, ids: list[int]) -> list[ScheduleRow]:
    return tx.all(_BY_ID, ids=ids) if ids else []


def schedules_in(tx: Tx, generation_ids: list[int]) -> list[ScheduleRow]:
    """The soonest first."""
    return tx.all(_OF_GENERATIONS, ids=generation_ids) if generation_ids else []


def overdue_schedules(tx: Tx) -> list[ScheduleRow]:
    return tx.all(_OVERDUE, now=tx.now)


def read_schedules(tx: Tx, rows: Sequence[ScheduleRow]) -> list[tuple[Schedule, Envelope]]:
    values = contents.get(tx, [ref for row in rows for ref in (row.envelope_ref, row.plan_ref)])
    found = []
    for row in rows:
        plan = from_json(values[row.plan_ref], cache_strings="keys")
        schedule = Schedule(id=row.key, due_at=at(row.due_at, plan["zone"]), **plan)
        found.append((schedule, Envelope.decode(values[row.envelope_ref])))
    return found


def describe_schedules(tx: Tx, rows: Sequence[ScheduleRow]) -> list[ListedSchedule]:
    return [
        ListedSchedule(
            id=row.key,
            route=row.route,
            by="agent" if row.made_in else "application",
            text=schedule.text,
            due_at=schedule.due_at,
            cron=schedule.cron,
            zone=schedule.zone,
            message_id=str(row.made_in) if row.made_in else None,
        )
        for row, (schedule, _) in zip(rows, read_schedules(tx, rows), strict=True)
    ]


def set_due(tx: Tx, row_id: int, due_at: float) -> None:
    tx.run(_SET_DUE, id=row_id, due_at=due_at)


def move_schedules(tx: Tx, moves: Mapping[int, tuple[float, int | None]]) -> None:
    """Each row gets its next due time, and its latest event."""
    rows = [{"id": n, "due_at": due, "record_id": event} for n, (due, event) in moves.items()]
    tx.together(_MOVE, rows)


def erase_schedules(tx: Tx, ids: list[int]) -> None:
    if ids:
        _erase(tx, tx.all(_DELETE_BY_ID, ids=ids))


def erase_of_generations(tx: Tx, ids: list[int]) -> None:
    _erase(tx, tx.all(_DELETE_OF_GENERATIONS, ids=ids))


def erase_of_turns(tx: Tx, generation_id: int, record_ids: Iterable[int | None]) -> None:
    """A schedule's text may repeat anything that was said in the turn that made it."""
    records = [each for each in record_ids if each]
    _erase(tx, tx.all(_DELETE_OF_TURNS, ids=[generation_id], records=records))


def erase_of_senders(tx: Tx, senders: Collection[str], before_id: int) -> int:
    """Wherever they are: in groups too."""
    return _erase(tx, tx.all(_DELETE_OF_SENDERS, senders=list(senders), before_id=before_id))


def erase_of_members(tx: Tx, generation_ids: list[int], senders: Collection[str]) -> None:
    _erase(tx, tx.all(_DELETE_OF_MEMBERS, ids=generation_ids, senders=list(senders)))


def erase_of_route(tx: Tx, generation_ids: list[int], route: str) -> None:
    _erase(tx, tx.all(_DELETE_OF_ROUTE, ids=generation_ids, route=route))


def _erase(tx: Tx, deleted: Sequence[Sequence[int]]) -> int:
    contents.erase(tx, [ref for row in deleted for ref in row])
    return len(deleted)
