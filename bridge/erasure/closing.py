"""Closing generations, which publishes their deletion and marks their teardown as owed."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, null, or_, select, update

from bridge.core.core import WHOLE_THREAD, Job, News
from bridge.core.doorway import check_not_paused
from bridge.core.naming import person_by_id, with_absorbed
from bridge.core.records import OPEN
from bridge.core.threads import IS_OPEN, open_records
from bridge.delivery.withdrawing import withdraw_generations
from bridge.erasure.blanking import drop_memos
from bridge.history import hosted
from bridge.senders import pairings
from bridge.store import Row, Tx
from bridge.store.sql import among
from bridge.store.tables.people import people
from bridge.store.tables.threads import generations, late_forgets, records
from bridge.values.errors import ConflictError

_OF_THREADS = among(generations.c.thread, "threads")
_OPEN = select(generations).where(_OF_THREADS, IS_OPEN)
_OWED = select(generations.c.id).where(_OF_THREADS, ~IS_OPEN).order_by(generations.c.id)
_IN_GENERATIONS = among(records.c.generation_id, "ids")
_WAITING = select(records.c.id).where(_IN_GENERATIONS, OPEN, records.c.status == "accepted")
# An answer to a question is stored as merged, and is as much in flight as a new message.
_NEWEST_ARRIVAL = select(func.max(records.c.accepted_at)).where(
    _IN_GENERATIONS,
    records.c.id >= bindparam("oldest"),
    records.c.status.in_([bindparam("a", "accepted"), bindparam("m", "merged")]),
    records.c.kind == "message",
)
_MAY_STILL_RUN = (
    select(records.c.generation_id)
    .where(
        _IN_GENERATIONS,
        records.c.attempt > 0,
        or_(records.c.closed_at.is_(None), records.c.closed_at > bindparam("since")),
        or_(
            records.c.attempt > 1, (records.c.status != "answered") & (records.c.status != "silent")
        ),
    )
    .distinct()
)
_CANCEL = (
    update(records)
    .where(_IN_GENERATIONS, records.c.closed_at.is_(None))
    .values(status="cancelled", closed_at=bindparam("now"), due_at=null())
    .returning(records.c.id, records.c.generation_id, records.c.attempt)
)
_CLOSE = (
    update(generations).where(among(generations.c.id, "ids")).values(closed_at=bindparam("now"))
)
_DROP_CONTEXT = (
    update(generations)
    .where(
        generations.c.context_of.in_(select(people.c.id).where(among(people.c.thread, "threads")))
    )
    .values(context_of=null())
)
_OPEN_BY_ID = select(generations).where(among(generations.c.id, "ids"), IS_OPEN)
_SHUT_OUT = (
    update(records).where(records.c.id == bindparam("id")).values(attempt=records.c.attempt + 1)
)


class TurnInFlightError(ConflictError):
    code = "turn_in_flight"


def guard(tx: Tx, threads: Sequence[str], intake_leased: bool, lease_s: float) -> None:
    """Refuse while a record is open and its intake lease is live.

    A record younger than one lease counts as leased, which covers the gap before its ticket.
    """
    ids = [row.id for row in tx.all(_OPEN, threads=list(threads))]
    if ids and (waiting := tx.scalars(_WAITING, ids=ids)):
        [newest] = tx.scalars(_NEWEST_ARRIVAL, ids=ids, oldest=min(waiting))
        if intake_leased or newest > tx.now - lease_s:
            raise TurnInFlightError("a message of this thread is still being answered")


def guard_and_close(
    tx: Tx, threads: Sequence[str], intake_leased: bool, lease_s: float, turn_timeout_s: float
) -> tuple[list[int], list[News]]:
    tx.lock(threads)
    guard(tx, threads, intake_leased, lease_s)
    for thread in threads:
        check_not_paused(tx, thread)
    return close_threads(tx, threads, turn_timeout_s)


def close_threads(
    tx: Tx, threads: Sequence[str], turn_timeout_s: float
) -> tuple[list[int], list[News]]:
    """Close these threads' open generations, whatever they are doing. Returns every generation of
    theirs whose teardown is owed, from this call or an earlier one."""
    tx.lock(threads)
    rows = tx.all(_OPEN, threads=list(threads))
    news = _close(tx, rows, turn_timeout_s) if rows else []
    drop_context(tx, threads)
    return tx.scalars(_OWED, threads=list(threads)), news


def close_generations(tx: Tx, ids: list[int], turn_timeout_s: float) -> list[News]:
    """Close those of these generations that are open. Their threads' later ones are left alone."""
    tx.lock(row.thread for row in tx.all(_OPEN_BY_ID, ids=ids))
    if not (rows := tx.all(_OPEN_BY_ID, ids=ids)):
        return []
    news = _close(tx, rows, turn_timeout_s)
    drop_context(tx, [row.thread for row in rows])
    return news


def drop_context(tx: Tx, threads: Sequence[str]) -> None:
    """A deleted person thread starts afresh, even one that had not been written to yet."""
    tx.run(_DROP_CONTEXT, threads=list(threads))


def _close(tx: Tx, rows: list[Row], turn_timeout_s: float) -> list[News]:
    ids, news = (
        [row.id for row in rows],
        {row.id: News(row.thread, changed=(WHOLE_THREAD,)) for row in rows},
    )
    running = set(tx.scalars(_MAY_STILL_RUN, ids=ids, since=tx.now - turn_timeout_s))
    forget_later(tx, [row for row in rows if row.id in running], turn_timeout_s)
    for record in tx.all(_CANCEL, ids=ids, now=tx.now):
        news[record.generation_id].stops += ((record.id, record.attempt),)
        news[record.generation_id].changed += (record.id,)
    withdraw_generations(tx, ids)
    pairings.drop_addresses(tx, [row.sender for row in rows if row.sender])
    tx.run(_CLOSE, ids=ids, now=tx.now)
    for row in rows:
        hosted.close_history(tx, row.id)
    readers = {reader.id: reader for row in rows for reader in forgetting_with(tx, row)}
    return [*news.values(), *(lose_context(tx, each, turn_timeout_s) for each in readers.values())]


def lose_context(tx: Tx, reader: Row, turn_timeout_s: float) -> News:
    """A locked person thread has lost some of its context. A turn that has read it runs again."""
    hosted.invalidate(tx, reader.id)
    drop_memos(tx, reader)
    news = News(reader.thread)
    for head in open_records(tx, reader.thread)[:1]:
        if head.status == "accepted" and head.unfinished_runs:
            tx.run(_SHUT_OUT, id=head.id)
            news.stops += ((head.id, head.attempt),)
            news.jobs += forget_later(tx, [reader], turn_timeout_s)
    return news


def forget_later(tx: Tx, rows: Sequence[Row], wait_s: float) -> tuple[tuple[str, int, float], ...]:
    """Owe these generations' agents a call of `forget`. Returns the jobs that would make them."""
    owed = list(zip(tx.new_ids(len(rows)), rows, strict=True))
    due_at = tx.now + wait_s
    tx.insert(
        late_forgets,
        [{"id": n, "key": r.key, "agents": r.agents, "due_at": due_at} for n, r in owed],
    )
    return tuple((Job.FORGET_AGAIN, row_id, due_at) for row_id, _ in owed)


def context_readers(tx: Tx, generation: Row) -> list[Row]:
    """The open person threads that may have read this generation as context, locked. One that was
    absorbed runs no more, but its summaries and its checkpoint still hold what it read."""
    return _other_threads(tx, generation, generation.context_of)


def forgetting_with(tx: Tx, generation: Row) -> list[Row]:
    """The threads that lose their context when this generation is deleted, locked: its readers or,
    for a person's own thread, those it absorbed. Afterwards nothing says what those had read."""
    return _other_threads(tx, generation, generation.context_of or generation.person_id)


def _other_threads(tx: Tx, generation: Row, person_id: int | None) -> list[Row]:
    if not (person_id and (person := person_by_id(tx, person_id))):
        return []
    threads = [
        each.thread for each in with_absorbed(tx, person) if each.thread != generation.thread
    ]
    tx.lock(threads)
    return tx.all(_OPEN, threads=threads)


def lock_open_generation(tx: Tx, thread: str) -> Row | None:
    tx.lock([thread])
    return tx.first(_OPEN, threads=[thread])
