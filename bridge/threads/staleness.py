"""When a thread's history changes, what its agent remembers elsewhere is out of date.

An erasure owes a call of `forget`. After a participant's own edit or delete nobody waits at a door,
so the thread's next turn has the agent forget first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from sqlalchemy import bindparam, select, update

from bridge.agents.registry import Agents
from bridge.config.settings import Settings
from bridge.history import erasing, hosted
from bridge.runtime.news import Job, News
from bridge.store import Store, Tx, contents
from bridge.store.tables.people import people
from bridge.store.tables.threads import generations, late_forgets, records
from bridge.threads.generations import (
    OPEN_ID,
    OPEN_OF_THREADS,
    GenerationRow,
    open_records,
    read_generations,
)
from bridge.threads.inputs import strip_steps
from bridge.threads.names import person_by_id, with_absorbed
from bridge.threads.records import OPEN, RECORDS, amend_records, shut_out
from bridge.threads.work import Work
from bridge.values.frozen import replace

_MAY_RUN = RECORDS.where(
    records.c.generation_id == bindparam("generation_id"), OPEN | (records.c.status == "failed")
)


class Stale(IntEnum):
    """Stored."""

    AT_THE_END = 1
    """The history has gone back, or aside. A memory that follows its path is still right."""
    THROUGHOUT = 2


_THE_GENERATION = generations.c.id == bindparam("id")
_SET = update(generations).where(_THE_GENERATION).values(stale=bindparam("level"))
_RAISE = _SET.where(generations.c.stale < bindparam("level"))
_READER = select(people.c.thread).where(
    people.c.id == select(generations.c.context_of).where(_THE_GENERATION).scalar_subquery()
)


@dataclass(slots=True)
class Owed:
    """What a committed change leaves to do. It is all in SQL too, for the sweep."""

    histories: list[int]
    forgets: list[int]
    news: list[News]


def mark_stale(tx: Tx, generation_id: int, level: Stale) -> None:
    """For a locked generation, and for the person's thread that reads it as an earlier one."""
    tx.run(_RAISE, id=generation_id, level=level.value)
    for thread in tx.scalars(_READER, id=generation_id):
        tx.lock([thread])
        for reader in tx.scalars(OPEN_ID, thread=thread):
            erasing.invalidate(tx, reader)
            tx.run(_RAISE, id=reader, level=Stale.THROUGHOUT.value)


async def forget_stale(
    store: Store, agents: Agents, generation_id: int, revision: int | None
) -> None:
    for generation in (await store.query(read_generations, [generation_id])).values():
        names = generation.agents.splitlines()
        if generation.stale == Stale.AT_THE_END:
            names = agents.blind_to_paths(names)
        await agents.forget(names, generation.key)

    def clear(tx: Tx) -> None:
        tx.lock(each.thread for each in read_generations(tx, [generation_id]).values())
        # If one more message has gone meanwhile, this run may still read it.
        if hosted.revisions(tx, [generation_id]).get(generation_id) == revision:
            tx.run(_SET, id=generation_id, level=0)

    await store.transact(clear)


def drop_memos(tx: Tx, generation: GenerationRow) -> None:
    """Erase what turns that may yet run have kept of the history: a memo, a model's words, an
    error. Their calls and results stay, so that none is made twice."""
    for record in tx.all(_MAY_RUN, generation_id=generation.id):
        contents.erase(tx, [record.error_ref])
        if (work := Work.decode(record.work)).memo_ref or work.step_refs:
            contents.erase(tx, [work.memo_ref])
            work = strip_steps(tx, record, replace(work, memo_ref=None))
            amend_records(tx, "work", {record.id: work.encode()})


def lose_context(tx: Tx, reader: GenerationRow, turn_timeout_s: float) -> News:
    """A locked person thread has lost some of its context. A turn that has read it runs again."""
    erasing.invalidate(tx, reader.id)
    drop_memos(tx, reader)
    news = News(reader.thread)
    for head in open_records(tx, reader.thread)[:1]:
        if head.status == "accepted" and head.unfinished_runs:
            shut_out(tx, head, head.work, news)
            news.jobs += forget_later(tx, [reader], turn_timeout_s)
    return news


def owe_forgets(
    tx: Tx,
    generation: GenerationRow,
    settings: Settings,
    which: Callable[[list[str]], list[str]] = list,
) -> Owed:
    """A locked generation's history has changed. So it, and the threads that read it, owe a call
    of `forget` to those of their agents that `which` picks."""
    readers = context_readers(tx, generation)
    news = [lose_context(tx, reader, settings.turn_timeout_seconds) for reader in readers]
    changed = [generation, *readers]
    stale = [row._replace(agents="\n".join(which(row.agents.splitlines()))) for row in changed]
    jobs = forget_later(tx, [row for row in stale if row.agents], settings.lease_seconds)
    return Owed([row.id for row in changed], [row_id for _, row_id, _ in jobs], news)


def forget_later(
    tx: Tx, rows: Sequence[GenerationRow], wait_s: float
) -> tuple[tuple[str, int, float], ...]:
    """Owe these generations' agents a call of `forget`. Returns the jobs that would make them."""
    owed = list(zip(tx.new_ids(len(rows)), rows, strict=True))
    due_at = tx.now + wait_s
    tx.insert(
        late_forgets,
        [{"id": n, "key": r.key, "agents": r.agents, "due_at": due_at} for n, r in owed],
    )
    return tuple((Job.FORGET_AGAIN, row_id, due_at) for row_id, _ in owed)


def context_readers(tx: Tx, generation: GenerationRow) -> list[GenerationRow]:
    """The open person threads that may have read this generation as context, locked. One that was
    absorbed runs no more, but its summaries and its checkpoint still hold what it read."""
    return _other_threads(tx, generation, generation.context_of)


def forgetting_with(tx: Tx, generation: GenerationRow) -> list[GenerationRow]:
    """The threads that lose their context when this generation is deleted, locked: its readers or,
    for a person's own thread, those it absorbed. Afterwards nothing says what those had read."""
    return _other_threads(tx, generation, generation.context_of or generation.person_id)


def _other_threads(tx: Tx, generation: GenerationRow, person_id: int | None) -> list[GenerationRow]:
    if not (person_id and (person := person_by_id(tx, person_id))):
        return []
    threads = [
        each.thread for each in with_absorbed(tx, person) if each.thread != generation.thread
    ]
    tx.lock(threads)
    return tx.all(OPEN_OF_THREADS, threads=threads)
