"""Where an address leads: links to a person's thread, and who has each phone number.

Numbers change hands, and a provider's user ids do not.

When a number arrives with a new user id, all that was filed under the number is refiled under the
previous id, so the new holder inherits no thread, no person and no state.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Text, bindparam, delete, or_, select, union, update

from bridge.store import Tx, contents
from bridge.store.sql import among, typed_row, upsert
from bridge.store.tables.context import feedback, quotes
from bridge.store.tables.people import former_links, link_codes, links, numbers, people
from bridge.store.tables.threads import aliases, authors, generations, states, thread_index
from bridge.threads.records import amend_records
from bridge.threads.state import refile_states

_LINKED = (
    select(links, people.c.key)
    .join(people, people.c.id == links.c.person_id)
    .where(among(links.c.thread, "threads"))
)
_WITH_ABSORBED = select(people.c.id, people.c.merged_into, people.c.thread).where(
    or_(among(people.c.id, "ids"), among(people.c.merged_into, "ids"))
)
_LISTED = (
    select(generations.c.thread, thread_index.c.route)
    .join(thread_index, thread_index.c.generation_id == generations.c.id)
    .where(among(generations.c.thread, "threads"))
)
# Open and closed generations have an index each.
_WRITTEN_FROM = union(
    _LISTED.where(generations.c.closed_at.is_(None)),
    _LISTED.where(generations.c.closed_at.is_not(None)),
)
_LEFT_BEFORE = select(former_links).where(among(former_links.c.sender, "senders"))
_LINK = upsert(links)
_LEAVE = upsert(former_links)

_HOLDERS = select(numbers).where(among(numbers.c.thread, "threads"))
_NOTE_HOLDER = upsert(numbers)
_NUMBER, _SENDER = bindparam("number", type_=Text), bindparam("number_sender", type_=Text)
_HOLDER = bindparam("holder", type_=Text)
_AMONG_OTHERS = select(authors.c.record_id).where(authors.c.sender == _SENDER)
_other = former_links.alias("other")
_HAND_OVER = [
    *(
        update(table).where(table.c.sender == _SENDER).values(sender=_HOLDER)
        for table in (authors, feedback, quotes)
    ),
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
class PersonRow(NamedTuple):
    id: int
    key: str
    thread: str
    merged_into: int | None
    erasing: bool
    created_at: float


@typed_row
class LinkRow(NamedTuple):
    thread: str
    person_id: int
    route: str
    sender: str
    address_ref: int
    linked_at: float


@typed_row
class NumberUse(NamedTuple):
    """A row of `numbers`."""

    thread: str
    sender: str
    holder_thread: str
    holder_sender: str
    route: str


def linked(tx: Tx, threads: list[str]) -> dict[str, tuple[LinkRow, str]]:
    """The link of each of these digests that has one, with its person's key."""
    return {row.thread: (LinkRow(*row[:-1]), row.key) for row in tx.all(_LINKED, threads=threads)}


def add_links(
    tx: Tx, person_id: int, route: str, sender: str, address: str, threads: Iterable[str]
) -> None:
    """Link one participant, under each of the `threads` that they would otherwise write to."""
    ref = contents.put_one(tx, person_id, address.encode())
    row = {"person_id": person_id, "route": route, "sender": sender, "address_ref": ref}
    tx.each(_LINK, [row | {"thread": thread, "linked_at": tx.now} for thread in threads])


def extend_link(tx: Tx, link: LinkRow, threads: Iterable[str]) -> None:
    """A linked participant has turned out to write from these as well."""
    tx.each(_LINK, [link._asdict() | {"thread": thread} for thread in threads])


def note_departures(tx: Tx, removed: Sequence[LinkRow]) -> None:
    """Erase the addresses of removed links, and remember whose words the people's threads hold."""
    contents.erase(tx, {link.address_ref for link in removed})
    kin = defaultdict(list)
    for person in tx.all(_WITH_ABSORBED, ids=[link.person_id for link in removed]):
        kin[person.merged_into or person.id].append(person)
    threads = [person.thread for family in kin.values() for person in family]
    used = set(map(tuple, tx.all(_WRITTEN_FROM, threads=threads)))
    before = tx.all(_LEFT_BEFORE, senders=[link.sender for link in removed])
    left_ids = {(row.sender, row.person_id): row.left_id for row in before}
    [now_id], rows = tx.new_ids(1), []
    for sender, person_id, route in {(each.sender, each.person_id, each.route) for each in removed}:
        # An address that was linked by mistake must not take the person's thread with it one day.
        # No generation is older than a `left_id` of 0.
        wrote = any((person.thread, route) in used for person in kin[person_id])
        for person in kin[person_id]:
            left_id = now_id if wrote else left_ids.get((sender, person.id), 0)
            rows.append(
                {"sender": sender, "person_id": person.id, "route": route, "left_id": left_id}
            )
    tx.each(_LEAVE, rows)


def lock_people(tx: Tx) -> None:
    """Links change rarely, so one lock keeps all such changes apart. Take it before any other."""
    tx.lock([tx.digest("people")])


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
