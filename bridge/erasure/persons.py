"""Removing the rows that make up a person."""

from collections.abc import Sequence

from sqlalchemy import delete

from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.people import former_links, links, people
from bridge.store.tables.threads import states
from bridge.threads.links import PersonRow

_DELETE_STATES = delete(states).where(among(states.c.subject, "ids")).returning(states.c.value_ref)
_DELETE_LINKS = delete(links).where(among(links.c.person_id, "ids")).returning(links.c.address_ref)
_DELETE_REST = [
    delete(former_links).where(among(former_links.c.person_id, "ids")),
    delete(people).where(among(people.c.id, "ids")),
]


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
