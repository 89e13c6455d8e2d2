"""The records of events: turns that no participant has asked for.

They are stored here and nowhere else, past intake, so none can be read as a command or an answer,
and nothing that a channel reports can become one.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.tables.threads import authors
from bridge.threads.closing import end_turn
from bridge.threads.envelopes import Envelope, read_envelope
from bridge.threads.generations import list_under_routes, open_records
from bridge.threads.records import insert_records, record_row
from bridge.threads.schedules import (
    ScheduleRow,
    erase_schedules,
    move_schedules,
    overdue_schedules,
    read_schedules,
)
from bridge.threads.work import Work
from bridge.values.schedules import next_run

_ALONE = Work(alone=True).encode()


@dataclass(slots=True)
class NewEvent:
    generation_id: int
    route: str
    sender: str | None
    envelope: Envelope
    text: str
    news: News
    author: str | None = None
    """In a group or a person's thread, whose erasure takes it along."""
    refusal: str | None = None
    """Why it gets no turn. It is then cancelled as it arrives."""


def store_events(tx: Tx, events: Sequence[NewEvent]) -> list[int]:
    """Each goes to the end of its locked thread's line."""
    if not events:
        return []
    values = [
        (each.generation_id, value)
        for each in events
        for value in (each.envelope.encode(), encode_text(each.text))
    ]
    refs, ids = iter(contents.put(tx, values)), list(tx.new_ids(len(events)))
    rows, written = [], []
    for each, record_id in zip(events, ids, strict=True):
        row = record_row(tx, record_id, each.generation_id, each.route, kind="event", work=_ALONE)
        row.update(sender=each.sender, envelope_ref=next(refs), text_ref=next(refs))
        if each.refusal:
            row.update(status="cancelled", reason=each.refusal, closed_at=tx.now)
        else:
            each.news.wake = each.route
        each.news.changed += (record_id,)
        rows.append(row)
        if each.author:
            written.append(
                {"record_id": record_id, "generation_id": each.generation_id, "sender": each.author}
            )
    insert_records(tx, rows)
    tx.insert(authors, written)
    list_under_routes(tx, {(row["generation_id"], row["route"]): row["id"] for row in rows})
    return ids


def cancel_schedules(
    tx: Tx, thread: str, rows: Sequence[ScheduleRow], keys: Collection[str], news: News
) -> None:
    """Erase those of a locked thread's schedules that have these keys. A run that is in line and
    has not begun goes too: it may have fallen due while its schedule was being cancelled."""
    erase_schedules(tx, [row.id for row in rows if row.key in keys])
    latest = {row.record_id for row in rows if row.key in keys}
    for record in open_records(tx, thread):
        waits = record.kind == "event" and not record.attempt
        if waits and (record.id in latest or read_envelope(tx, record).value in keys):
            end_turn(tx, record, "cancelled", "its schedule was cancelled", news, retracted=True)


def skip_overdue(tx: Tx, reason: str) -> list[int]:
    """For a database that no worker is using. Each run that is due gets a cancelled record."""
    rows, moves, events = overdue_schedules(tx), {}, []
    for row, (schedule, envelope) in zip(rows, read_schedules(tx, rows), strict=True):
        if due_at := schedule.cron and next_run(schedule.cron, schedule.zone, tx.now):
            moves[row.id] = due_at, None
        news, text = News(row.thread), schedule.text
        events.append(
            NewEvent(
                row.generation_id, row.route, row.sender, envelope, text, news, row.sender, reason
            )
        )
    move_schedules(tx, moves)
    erase_schedules(tx, [row.id for row in rows if row.id not in moves])
    return store_events(tx, events)
