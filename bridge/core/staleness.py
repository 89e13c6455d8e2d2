"""A participant's edit or delete leaves the agent's own memory out of date.

Nobody waits at a door for it to forget, so the thread's next turn has it forget first.
"""

from enum import IntEnum

from sqlalchemy import bindparam, select, update

from bridge.core.core import Core
from bridge.core.threads import IS_OPEN
from bridge.history import hosted
from bridge.store import Row, Tx
from bridge.store.tables.people import people
from bridge.store.tables.threads import generations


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
_OPEN = select(generations.c.id).where(generations.c.thread == bindparam("thread"), IS_OPEN)


def mark_stale(tx: Tx, generation_id: int, level: Stale) -> None:
    """For a locked generation, and for the person's thread that reads it as an earlier one."""
    tx.run(_RAISE, id=generation_id, level=level.value)
    for thread in tx.scalars(_READER, id=generation_id):
        tx.lock([thread])
        for reader in tx.scalars(_OPEN, thread=thread):
            hosted.invalidate(tx, reader)
            tx.run(_RAISE, id=reader, level=Stale.THROUGHOUT.value)


async def forget_stale(core: Core, head: Row, revision: int | None) -> None:
    """`head` is the turn's record, with its generation's `key`, `agents` and `stale`."""
    names = head.agents.splitlines()
    if head.stale == Stale.AT_THE_END:
        names = core.agents.blind_to_paths(names)
    await core.agents.forget(names, head.key)

    def clear(tx: Tx) -> None:
        tx.lock([head.thread])
        # If one more message has gone meanwhile, this run may still read it.
        if hosted.revisions(tx, [head.generation_id]).get(head.generation_id) == revision:
            tx.run(_SET, id=head.generation_id, level=0)

    await core.store.transact(clear)
