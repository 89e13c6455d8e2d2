"""The links that send an address's messages to a person's thread."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import or_, select, union

from bridge.store import Tx, contents
from bridge.store.sql import among, typed_row, upsert
from bridge.store.tables.people import former_links, links, people
from bridge.store.tables.threads import generations, thread_index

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
