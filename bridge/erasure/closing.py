"""Closing generations, which publishes their deletion and owes a teardown, and dropping people."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, func, null, or_, select, update

from bridge.delivery.outbox import locked_parts, withdraw_parts
from bridge.delivery.posts import erase_posts, find_posts
from bridge.history import erasing
from bridge.runtime.news import WHOLE_THREAD, News
from bridge.senders import pairings
from bridge.store import Tx, contents
from bridge.store.sql import among, checked
from bridge.store.tables.people import former_links, links, people
from bridge.store.tables.threads import generations, records, states
from bridge.threads import schedules, waits
from bridge.threads.generations import GENERATIONS, IS_OPEN, OPEN_OF_THREADS, GenerationRow
from bridge.threads.links import PersonRow
from bridge.threads.questions import close_question
from bridge.threads.records import OPEN, RECORDS, cancel_generations
from bridge.threads.staleness import forget_later, forgetting_with, lose_context
from bridge.values.errors import ConflictError

_OF_THREADS = among(generations.c.thread, "threads")
_OWED = select(generations.c.id).where(_OF_THREADS, ~IS_OPEN).order_by(generations.c.id)
_IN_GENERATIONS = among(records.c.generation_id, "ids")
_WAITING = select(records.c.id).where(_IN_GENERATIONS, OPEN, records.c.status == "accepted")
_PAUSED = RECORDS.where(_IN_GENERATIONS, OPEN, records.c.status == "paused")
# An answer to a question is stored as merged, and is as much in flight as a new message.
_NEWEST_ARRIVAL = select(func.max(records.c.accepted_at)).where(
    _IN_GENERATIONS,
    records.c.id >= bindparam("oldest"),
    records.c.status.in_([bindparam("a", "accepted"), bindparam("m", "merged")]),
    records.c.kind != "operator",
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
_OPEN_BY_ID = GENERATIONS.where(checked(IS_OPEN))

_DELETE_STATES = delete(states).where(among(states.c.subject, "ids")).returning(states.c.value_ref)
_DELETE_LINKS = delete(links).where(among(links.c.person_id, "ids")).returning(links.c.address_ref)
_DELETE_REST = [
    delete(former_links).where(among(former_links.c.person_id, "ids")),
    delete(people).where(among(people.c.id, "ids")),
]


class TurnInFlightError(ConflictError):
    code = "turn_in_flight"


def guard(tx: Tx, threads: Sequence[str], intake_leased: bool, lease_s: float) -> None:
    """Refuse while a record is open and its intake lease is live.

    A record younger than one lease counts as leased, which covers the gap before its ticket.
    What waits behind a question is not in flight, however lately it came.
    """
    ids = [row.id for row in tx.all(OPEN_OF_THREADS, threads=list(threads))]
    paused = {row.generation_id for row in tx.all(_PAUSED, ids=ids)}
    ids = [each for each in ids if each not in paused]
    if ids and (waiting := tx.scalars(_WAITING, ids=ids)):
        [newest] = tx.scalars(_NEWEST_ARRIVAL, ids=ids, oldest=min(waiting))
        if intake_leased or newest > tx.now - lease_s:
            raise TurnInFlightError("a message of this thread is still being answered")


def close_threads(
    tx: Tx, threads: Sequence[str], turn_timeout_s: float
) -> tuple[list[int], list[News]]:
    """Close these threads' open generations, whatever they are doing. Returns every generation of
    theirs whose teardown is owed, from this call or an earlier one."""
    tx.lock(threads)
    rows = tx.all(OPEN_OF_THREADS, threads=list(threads))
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


def _close(tx: Tx, rows: list[GenerationRow], turn_timeout_s: float) -> list[News]:
    ids = [row.id for row in rows]
    news = {row.id: News(row.thread, changed=(WHOLE_THREAD,)) for row in rows}
    running = set(tx.scalars(_MAY_STILL_RUN, ids=ids, since=tx.now - turn_timeout_s))
    forget_later(tx, [row for row in rows if row.id in running], turn_timeout_s)
    for paused in tx.all(_PAUSED, ids=ids):
        close_question(tx, paused, "erased")
    cancel_generations(tx, news)
    schedules.erase_of_generations(tx, ids)
    erase_posts(tx, find_posts(tx, "generation_id", ids), for_good=True)
    withdraw_parts(tx, locked_parts(tx, generation_ids=ids))
    waits.end_all(tx, ids)
    pairings.drop_addresses(tx, [row.sender for row in rows if row.sender])
    tx.run(_CLOSE, ids=ids, now=tx.now)
    for row in rows:
        erasing.close_history(tx, row.id)
    readers = {reader.id: reader for row in rows for reader in forgetting_with(tx, row)}
    return [*news.values(), *(lose_context(tx, each, turn_timeout_s) for each in readers.values())]


def erase_person_states(tx: Tx, ids: list[int]) -> int:
    # By ref, since a value that came with one of the person's addresses has kept its owner.
    contents.erase(tx, refs := tx.scalars(_DELETE_STATES, ids=ids))
    return len(refs)


def drop_people(tx: Tx, rows: Sequence[PersonRow]) -> None:
    """The caller has closed their threads in this transaction, or a message could reopen one that
    nothing leads to."""
    ids = [row.id for row in rows]
    erase_person_states(tx, ids)
    contents.erase(tx, tx.scalars(_DELETE_LINKS, ids=ids))
    contents.erase_owned(tx, ids)
    for statement in _DELETE_REST:
        tx.run(statement, ids=ids)
