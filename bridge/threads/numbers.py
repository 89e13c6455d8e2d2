"""Phone numbers change hands, and a provider's user ids do not.

When a number arrives with a new user id, all that was filed under the number is refiled under the
previous id, so the new holder inherits no thread, no person and no state.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import Text, bindparam, delete, or_, select, update

from bridge.store import Tx
from bridge.store.sql import among, typed_row, upsert
from bridge.store.tables.people import former_links, link_codes, links, numbers
from bridge.store.tables.threads import aliases, authors, generations, states
from bridge.threads.links import note_departures
from bridge.threads.records import amend_records
from bridge.threads.state import refile_states

_HOLDERS = select(numbers).where(among(numbers.c.thread, "threads"))
_NOTE_HOLDER = upsert(numbers)
_NUMBER, _SENDER = bindparam("number", type_=Text), bindparam("number_sender", type_=Text)
_HOLDER = bindparam("holder", type_=Text)
_AMONG_OTHERS = select(authors.c.record_id).where(authors.c.sender == _SENDER)
_other = former_links.alias("other")
_HAND_OVER = [
    update(authors).where(authors.c.sender == _SENDER).values(sender=_HOLDER),
    update(generations).where(generations.c.sender == _SENDER).values(sender=_HOLDER),
    update(states).where(states.c.writer == _SENDER).values(writer=_HOLDER),
    update(former_links)
    .where(former_links.c.sender == _SENDER)
    .where(
        former_links.c.person_id.not_in(
            select(_other.c.person_id).where(_other.c.sender == _HOLDER)
        )
    )
    .values(sender=_HOLDER),
    delete(former_links).where(former_links.c.sender == _SENDER),
    delete(aliases).where(aliases.c.thread == _NUMBER),
    delete(link_codes).where(link_codes.c.sender == _SENDER),
]
_UNLINK = (
    delete(links).where(or_(links.c.thread == _NUMBER, links.c.sender == _SENDER)).returning(links)
)


@typed_row
class NumberUse(NamedTuple):
    """A row of `numbers`."""

    thread: str
    sender: str
    holder_thread: str
    holder_sender: str
    route: str


def holders(tx: Tx, threads: list[str]) -> dict[str, NumberUse]:
    return {row.thread: row for row in tx.all(_HOLDERS, threads=threads)}


def note_holders(tx: Tx, seen: Sequence[NumberUse], same: Callable[[str, str], bool]) -> None:
    """`same` tells whether the provider has announced that two user ids are one participant."""
    in_use, changed = holders(tx, [each.thread for each in seen]), []
    for new in seen:
        old = in_use.get(new.thread)
        if old and old.holder_thread == new.holder_thread:
            continue
        if old and not same(old.holder_thread, new.holder_thread):
            _hand_over(tx, old)
        in_use[new.thread] = new
        changed.append(new._asdict())
    tx.each(_NOTE_HOLDER, changed)


def _hand_over(tx: Tx, old: NumberUse) -> None:
    names = {"number": old.thread, "number_sender": old.sender, "holder": old.holder_sender}
    theirs = tx.scalars(_AMONG_OTHERS, **names)
    amend_records(tx, "sender", dict.fromkeys(theirs, old.holder_sender))
    for statement in _HAND_OVER:
        tx.run(statement, **names)
    refile_states(tx, old.sender, old.holder_sender)
    gone = [link for link in tx.all(_UNLINK, **names) if link.sender == old.sender]
    note_departures(tx, [link._replace(sender=old.holder_sender) for link in gone])
