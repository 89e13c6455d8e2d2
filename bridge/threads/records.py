"""A record, and every change to one. No other module writes the table.

| State | Row | Leaves by |
| --- | --- | --- |
| in line | `accepted` | `start_runs`, `merge_records`, `merge_answer`, `close_records` |
| running | `unfinished_runs` | `report_back`, `put_back`, `pause_record`, `shut_out`, closing |
| put back | `accepted`, `retry_at` | `start_runs` once `due_at` has come, `close_records` |
| paused | `paused`, `due_at` | `resume_record`, `shut_out`, `close_records` |
| scheduled | kind `operator`, `due_at` | `close_records` |
| failed | `failed`, `closed_at` | `reopen_record`, `reschedule_record`, `delete_records` |
| left to operators | `silent`, `closed_at` | `reopen_silent`, `delete_records` |
| closed | any other status, `closed_at` | `delete_records` |

The caller has locked the record's thread. A change to a record in another state does nothing.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import Update, and_, bindparam, case, delete, func, null, select, update

from bridge.runtime.news import News
from bridge.store import Tx
from bridge.store.sql import among, bound, checked, rewound, typed_row
from bridge.store.tables.base import Time
from bridge.store.tables.threads import generations, records
from bridge.store.transaction import Rows
from bridge.threads import waits
from bridge.threads.work import Work
from bridge.values.frozen import replace

Status = Literal[
    "accepted", "paused", "answered", "silent", "merged", "cancelled", "refused", "failed"
]

RETRACTED = "retracted by the sender"

OPEN = and_(records.c.closed_at.is_(None), records.c.kind != "operator")
"""Waiting for its turn, in it, or paused. A scheduled operator send holds no place in line."""

RECORDS = select(records, generations.c.thread, generations.c.thread_id_ref).join(
    generations, generations.c.id == records.c.generation_id
)
_BY_ID = RECORDS.where(among(records.c.id, "ids"), checked(generations.c.closed_at.is_(None)))


_NOW = bindparam("now", type_=Time)
_UNCLOSED = records.c.closed_at.is_(None)
_NO_WAIT = {"due_at": null(), "retry_at": null()}
_ONE = update(records).where(records.c.id == bindparam("id"))
_SOME = update(records).where(among(records.c.id, "ids"))
_ACCEPTED, _PAUSED = records.c.status == "accepted", records.c.status == "paused"
_NEXT_ATTEMPT, _RUNS = records.c.attempt + 1, records.c.unfinished_runs
_START = _SOME.where(_ACCEPTED).values(attempt=_NEXT_ATTEMPT, unfinished_runs=_RUNS + 1)
_REPORT_BACK = _SOME.where(_RUNS > 0).values(unfinished_runs=_RUNS - 1)
_SHUT_OUT = _ONE.where(checked(OPEN)).values(
    status="accepted", attempt=_NEXT_ATTEMPT, due_at=null(), **bound("work")
)
_PUT_BACK = _ONE.where(_ACCEPTED).values(bound("work", "reason", "retry_at", "due_at"))
_REWIND = (
    update(records)
    .where(records.c.retry_at.is_not(None), _ACCEPTED)
    .values(retry_at=rewound(records.c.retry_at), due_at=rewound(records.c.due_at))
)
_RELEASE = _SOME.where(checked(records.c.retry_at.is_not(None))).values(due_at=_NOW)
_PAUSE = _ONE.where(_ACCEPTED).values(
    status="paused", unfinished_runs=0, retry_at=null(), reason=null(), **bound("work", "due_at")
)
_RESUME = _ONE.where(_PAUSED).values(status="accepted", due_at=null(), **bound("work"))
_MERGE = _SOME.values(
    status="merged",
    merged_into=bindparam("carrier"),
    draft=null(),
    reason=case((records.c.retry_at.is_(None), records.c.reason)),
    closed_at=func.coalesce(records.c.closed_at, _NOW),
    **_NO_WAIT,
)
_CARRY = _ONE.where(checked(OPEN)).values(bound("work", "draft", "unfinished_runs", "retry_at"))
_CLOSE = _ONE.where(checked(_UNCLOSED)).values(
    closed_at=_NOW, **bound("status", "reason", "answer_ref", "history_ids"), **_NO_WAIT
)
_CANCEL_ALL = (
    update(records)
    .where(among(records.c.generation_id, "ids"), _UNCLOSED)
    .values(status="cancelled", closed_at=_NOW, **_NO_WAIT)
    .returning(records.c.id, records.c.generation_id, records.c.attempt)
)
_REOPEN = (
    _ONE.where(records.c.status == "failed")
    .values(status="accepted", unfinished_runs=0, **bound("work"))
    .values(dict.fromkeys(("closed_at", "reason", "answer_ref", "error_ref"), null()))
)
_REOPEN_SILENT = _ONE.where(records.c.status == "silent").values(
    status="accepted", unfinished_runs=0, closed_at=null(), **bound("work")
)
_RESCHEDULE = _ONE.where(records.c.status == "failed", records.c.kind == "operator").values(
    status="accepted", due_at=_NOW, closed_at=null(), reason=null()
)
_ADD_USAGE = _ONE.values(
    input_tokens=func.coalesce(records.c.input_tokens, 0) + bindparam("input"),
    output_tokens=func.coalesce(records.c.output_tokens, 0) + bindparam("output"),
)
_AMENDABLE = {"work", "draft", "reason", "history_ids", "sender", "route"}
_DELETE = delete(records).where(among(records.c.id, "ids"))
_DELETE_ALL = delete(records).where(among(records.c.generation_id, "ids"))


@typed_row
class RecordRow(NamedTuple):
    """A row of `RECORDS`. The table says what each column means."""

    id: int
    generation_id: int
    route: str
    kind: Literal["message", "event", "operator"]
    status: Status
    sender: str | None
    album: str | None
    envelope_ref: int
    text_ref: int | None
    answer_ref: int | None
    attempt: int
    unfinished_runs: int
    work: str | None
    merged_into: int | None
    history_ids: str | None
    draft: str | None
    reason: str | None
    trace: str | None
    accepted_at: float
    due_at: float | None
    closed_at: float | None
    retry_at: float | None
    error_ref: int | None
    input_tokens: int | None
    output_tokens: int | None
    thread: str
    thread_id_ref: int


class Ending(NamedTuple):
    id: int
    status: Status
    reason: str | None = None
    answer_ref: int | None = None
    history_ids: str | None = None


class Waiting(NamedTuple):
    id: int
    work: str | None
    reason: str | None
    retry_at: float
    due_at: float


def record_row(
    tx: Tx, record_id: int, generation_id: int, route: str, **rest: Any
) -> dict[str, Any]:
    """A row to insert. Every such row names the same columns, so that they can share a batch."""
    return {
        "id": record_id,
        "generation_id": generation_id,
        "route": route,
        "kind": "message",
        "status": "accepted",
        "accepted_at": tx.now,
        "sender": None,
        "album": None,
        "envelope_ref": None,
        "text_ref": None,
        "answer_ref": None,
        "work": None,
        "merged_into": None,
        "reason": None,
        "trace": None,
        "due_at": None,
        "closed_at": None,
        **rest,
    }


def live_records(tx: Tx, ids: list[int]) -> dict[int, RecordRow]:
    """Those of these records whose generation is open, each with its `thread` digest."""
    return {row.id: row for row in tx.all(_BY_ID, ids=ids)} if ids else {}


def lock_record(tx: Tx, record_id: int) -> RecordRow | None:
    """A live record, read under its thread's lock."""
    tx.lock(row.thread for row in live_records(tx, [record_id]).values())
    return live_records(tx, [record_id]).get(record_id)


def insert_records(tx: Tx, rows: Rows) -> None:
    """`rows` are from `record_row`: in line, scheduled, or closed as they arrive."""
    tx.insert(records, rows)


def start_runs(tx: Tx, ids: list[int]) -> None:
    tx.run(_START, ids=ids)


def report_back(tx: Tx, ids: list[int]) -> None:
    """A run of each has ended and left it open, so was no death."""
    tx.run(_REPORT_BACK, ids=ids)


def shut_out(tx: Tx, record: RecordRow, work: str | None, news: News) -> None:
    """No run so far may commit, and the next starts at once, with this work."""
    if (decoded := Work.decode(work)).wasted_runs:
        work = replace(decoded, wasted_runs=0).encode()
    tx.run(_SHUT_OUT, id=record.id, work=work)
    if record.status == "paused":
        waits.end(tx, [record.id])
    news.stops += ((record.id, record.attempt),)
    if record.due_at:
        news.wake = record.route
        news.changed += (record.id,)


def put_back(tx: Tx, waiting: Sequence[Waiting]) -> None:
    tx.together(_PUT_BACK, [wait._asdict() for wait in waiting])


def release_records(tx: Tx, ids: list[int]) -> None:
    """Those that were put back are due now."""
    tx.run(_RELEASE, ids=ids, now=tx.now)


def rewind_records(tx: Tx, step_s: float) -> None:
    """The clock was set back, and those that were put back must wait no longer for that."""
    tx.run(_REWIND, now=tx.now, step_s=step_s)


def pause_record(tx: Tx, record_id: int, work: Work, expires_at: float) -> None:
    tx.run(_PAUSE, id=record_id, work=_cleared(work), due_at=expires_at)
    if work.asked[-1].to == "operator":
        _await_operator(tx, "question", [record_id], "paused")


def resume_record(tx: Tx, record_id: int, work: Work) -> None:
    if tx.run(_RESUME, id=record_id, work=work.encode()):
        waits.end(tx, [record_id])


def merge_records(tx: Tx, head: RecordRow, carrier_id: int, work: Work) -> None:
    """Those that `work` carries close, and the carrier goes on from where the head had got."""
    tx.run(_MERGE, ids=list(work.carried), carrier=carrier_id, now=tx.now)
    tx.run(_CARRY, **head._replace(id=carrier_id, work=work.encode())._asdict())


def merge_answer(tx: Tx, record_id: int, asker_id: int) -> None:
    """One that was in line has turned out to answer a question."""
    tx.run(_MERGE, ids=[record_id], carrier=asker_id, now=tx.now)


def close_records(tx: Tx, endings: Sequence[Ending]) -> None:
    fields = (*Ending._fields, "now")
    tx.together(_CLOSE, [dict(zip(fields, (*each, tx.now), strict=True)) for each in endings])
    if failed := [each.id for each in endings if each.status == "failed"]:
        _await_operator(tx, "failed_turn", failed, "failed")


def _await_operator(tx: Tx, kind: waits.Kind, ids: list[int], status: Status) -> None:
    rows = live_records(tx, ids).values()
    waits.begin(tx, kind, [(r.id, r.generation_id, r.route) for r in rows if r.status == status])


def cancel_generations(tx: Tx, news: Mapping[int, News]) -> None:
    """Close whatever is open in these generations, whose histories take nothing more."""
    for record_id, generation_id, attempt in tx.all(_CANCEL_ALL, ids=list(news), now=tx.now):
        news[generation_id].stops += ((record_id, attempt),)
        news[generation_id].changed += (record_id,)


def reopen_record(tx: Tx, record_id: int, work: Work) -> None:
    if tx.run(_REOPEN, id=record_id, work=_cleared(work)):
        waits.end(tx, [record_id])


def reopen_silent(tx: Tx, record_id: int, work: Work) -> None:
    """A message that no operator has answered gets a turn, with those that `work` carries."""
    tx.run(_MERGE, ids=list(work.carried), carrier=record_id, now=tx.now)
    tx.run(_REOPEN_SILENT, id=record_id, work=_cleared(work))


def reschedule_record(tx: Tx, record_id: int) -> None:
    """A scheduled send that failed is due now."""
    if tx.run(_RESCHEDULE, id=record_id, now=tx.now):
        waits.end(tx, [record_id])


def _cleared(work: Work) -> str | None:
    """For a record whose count of deaths starts again."""
    return replace(work, trial=None, wasted_runs=0).encode()


def add_usage(tx: Tx, used: Sequence[tuple[int, tuple[int, int]]]) -> None:
    """Each is a record's id, with input and output tokens."""
    tx.each(_ADD_USAGE, [{"id": n, "input": i, "output": o} for n, (i, o) in used])


def amend_records(tx: Tx, column: str, values: Mapping[int, object]) -> None:
    """Set a column that is no part of a record's state, by record id."""
    tx.together(_amending(column), [{"id": n, column: value} for n, value in values.items()])


@cache
def _amending(column: str) -> Update:
    assert column in _AMENDABLE or column.endswith("_ref")
    return _ONE.values(bound(column))


def delete_records(tx: Tx, ids: list[int]) -> int:
    waits.end(tx, ids)
    return tx.run(_DELETE, ids=ids)


def delete_generations_records(tx: Tx, generation_ids: list[int]) -> None:
    tx.run(_DELETE_ALL, ids=generation_ids)
