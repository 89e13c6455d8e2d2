"""The steps that erase a closed generation. Each can be repeated."""

from dataclasses import dataclass

from sqlalchemy import bindparam, delete, func, select

from bridge.history import erasing
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.copies import copies
from bridge.store.tables.threads import (
    aliases,
    authors,
    generations,
    records,
    states,
    thread_index,
)
from bridge.threads.generations import GENERATIONS, IS_OPEN, GenerationRow
from bridge.threads.records import delete_generations_records
from bridge.threads.staleness import forgetting_with

_OWED = GENERATIONS.where(~IS_OPEN)
_DELETE_STATES = (
    delete(states)
    .where(among(states.c.subject, "ids"))
    .returning(states.c.subject, states.c.sender)
)
_UNEXPIRED = (
    select(records.c.generation_id, func.count())
    .where(among(records.c.generation_id, "ids"), records.c.closed_at > bindparam("since"))
    .group_by(records.c.generation_id)
)
_DELETE_INDEXES = [
    delete(table).where(among(table.c.generation_id, "ids"))
    for table in (authors, copies, thread_index)
]
_DELETE_ALIASES = delete(aliases).where(among(aliases.c.generation_id, "ids"))
_DELETE_GENERATIONS = delete(generations).where(among(generations.c.id, "ids"), ~IS_OPEN)


@dataclass(frozen=True, slots=True)
class Erased:
    records: int = 0
    """Unexpired ones."""
    states: int = 0
    """Those whose subject was the thread."""

    def __add__(self, other: "Erased") -> "Erased":
        return Erased(self.records + other.records, self.states + other.states)


def checkpoints(tx: Tx, ids: list[int]) -> list[list[GenerationRow]]:
    """For each id that is still owed: its generation, then any that forget with it."""
    owed = {row.id: row for row in tx.all(_OWED, ids=ids)}
    return [[owed[each], *forgetting_with(tx, owed[each])] if each in owed else [] for each in ids]


def erase_short_histories(tx: Tx, ids: list[int]) -> list[bool]:
    """Most histories are short, and can share a commit."""
    return [erasing.erase_if_short(tx, each) for each in ids]


def erase_rows(tx: Tx, items: list[tuple[int, float]]) -> list[Erased]:
    """State, then records, then indexes. Each item is (generation, retention in seconds)."""
    tx.lock(row.thread for row in tx.all(_OWED, ids=[each for each, _ in items]))
    ids = [row.id for row in tx.all(_OWED, ids=[each for each, _ in items])]
    subjects = [row.subject for row in tx.all(_DELETE_STATES, ids=ids) if not row.sender]
    unexpired = dict(tx.all(_UNEXPIRED, ids=ids, since=tx.now - items[0][1]))
    delete_generations_records(tx, ids)
    for statement in _DELETE_INDEXES:
        tx.run(statement, ids=ids)
    contents.erase_owned(tx, ids)
    # Two callers for one generation must not both claim the count.
    counts = {each: Erased(unexpired.get(each, 0), subjects.count(each)) for each in ids}
    return [counts.pop(each, Erased()) for each, _ in items]


def discharge(tx: Tx, ids: list[int]) -> list[None]:
    """Drop the mark. Aliases stay until now so that a retry under any of the ids finds it."""
    tx.run(_DELETE_ALIASES, ids=ids)
    tx.run(_DELETE_GENERATIONS, ids=ids)
    return [None] * len(ids)
