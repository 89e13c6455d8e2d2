"""Everything that the store files under a participant or a person.

Lookup, export, linking and erasure all start here, so they cannot disagree on what is whose.

Once an address has left a person, each side's export has only what its own addresses wrote and were
told. A turn whose record expired under 0.1.0 has no known author: if it is from before the address
left, it is in neither side's export, and is erased with either.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, or_, select, union_all

from bridge.store import Tx, contents
from bridge.store.sql import among, typed_row
from bridge.store.tables.people import former_links, links, numbers, people
from bridge.store.tables.routes import route_deletions
from bridge.store.tables.threads import aliases, authors, generations, thread_index
from bridge.threads.generations import IS_OPEN, GenerationRow, sender_digest, thread_digest
from bridge.threads.links import LinkRow, PersonRow, holders
from bridge.threads.names import person_by_id, person_routes, with_absorbed
from bridge.values.threads import UNVERIFIED_PREFIX, once_deleted

_NAMED = select(generations).where(among(generations.c.thread, "threads"))
# Open and closed generations have an index each.
OF_THREADS = union_all(_NAMED.where(IS_OPEN), _NAMED.where(~IS_OPEN))
OF_SENDERS = select(generations).where(among(generations.c.sender, "senders"))
ALIASED = select(generations).where(
    generations.c.id.in_(select(aliases.c.generation_id).where(among(aliases.c.thread, "threads")))
)
_AS_CONTEXT = select(generations).where(among(generations.c.context_of, "ids"))
_ALIASES = select(aliases.c.thread).where(among(aliases.c.generation_id, "ids"))
_NUMBERS = select(numbers).where(
    or_(among(numbers.c.sender, "senders"), among(numbers.c.holder_thread, "threads"))
)
_LINKS = select(links).where(
    or_(among(links.c.thread, "threads"), among(links.c.sender, "senders"))
)
LINKS_OF_PEOPLE = select(links).where(among(links.c.person_id, "ids")).order_by(links.c.address_ref)
_LEFT = (
    select(*people.c["id", "merged_into", "thread"], *former_links.c["left_id", "route"])
    .join(former_links, former_links.c.person_id == people.c.id)
    .where(among(former_links.c.sender, "senders"))
)
_LEFT_WITH_ROUTE = _LEFT.join(
    route_deletions, route_deletions.c.route == former_links.c.route
).where(former_links.c.left_id > 0, former_links.c.left_id <= route_deletions.c.last_id)
FORMER_MEMBERS = select(former_links).where(among(former_links.c.person_id, "ids"))
LISTINGS = select(thread_index).where(among(thread_index.c.generation_id, "ids"))
_LISTED_UNDER = LISTINGS.with_only_columns(thread_index.c.route)
AUTHORS = select(authors.c.record_id, authors.c.sender).where(
    authors.c.generation_id == bindparam("generation_id")
)


@typed_row
class FormerLink(NamedTuple):
    sender: str
    person_id: int
    route: str
    left_id: int


@typed_row
class FormerPerson(NamedTuple):
    """A person whom an address has left, with when and on which route."""

    id: int
    merged_into: int | None
    thread: str
    left_id: int
    route: str


@dataclass(slots=True)
class Reach:
    threads: set[str] = field(default_factory=set)
    """The digests of the route-keyed thread ids that they write to, or would if not linked."""
    senders: set[str] = field(default_factory=set)
    generations: dict[int, GenerationRow] = field(default_factory=dict)
    """Their own, open or closed."""
    links: dict[str, LinkRow] = field(default_factory=dict)
    people: dict[int, PersonRow] = field(default_factory=dict)
    """With those who were merged into them."""

    @property
    def survivors(self) -> list[PersonRow]:
        return [person for person in self.people.values() if not person.merged_into]


def of_participant(tx: Tx, addresses: Iterable[tuple[str, str]]) -> Reach:
    """What belongs to these (route, address) pairs, short of the people they are linked to."""
    reach = Reach()
    for route, address in addresses:
        reach.threads.add(thread_digest(tx, route, address))
        reach.senders.add(sender_digest(tx, route, address))
    _follow_names(tx, reach)
    return reach


def of_link(tx: Tx, link: LinkRow) -> Reach:
    _follow_names(tx, reach := Reach({link.thread}, {link.sender}))
    return reach


def of_addresses(tx: Tx, addresses: Iterable[tuple[str, str]]) -> Reach:
    reach = of_participant(tx, addresses)
    _add_people(tx, reach, {link.person_id for link in reach.links.values()})
    return reach


def of_person(tx: Tx, person: PersonRow) -> Reach:
    _add_people(tx, reach := Reach(), [person.id])
    return reach


def _add_people(tx: Tx, reach: Reach, ids: Iterable[int]) -> None:
    for person in filter(None, [person_by_id(tx, each) for each in ids]):
        reach.people |= {each.id: each for each in with_absorbed(tx, person)}
    if not reach.people:
        return
    reach.senders.update(link.sender for link in tx.all(LINKS_OF_PEOPLE, ids=list(reach.people)))
    _follow_names(tx, reach)
    own = tx.all(OF_THREADS, threads=[person.thread for person in reach.people.values()])
    earlier = tx.all(_AS_CONTEXT, ids=list(reach.people))
    reach.generations = {row.id: row for row in (*own, *earlier)} | reach.generations


def _follow_names(tx: Tx, reach: Reach) -> None:
    """One name leads to the next: a number to its user id, a mail conversation to its mailbox."""
    size = None
    while size != (size := (len(reach.threads), len(reach.senders))):
        known = {"threads": list(reach.threads), "senders": list(reach.senders)}
        for number in tx.all(_NUMBERS, **known):
            reach.threads |= {number.thread, number.holder_thread}
            reach.senders |= {number.sender, number.holder_sender}
        for link in tx.all(_LINKS, **known):
            reach.links[link.thread] = link
            reach.threads.add(link.thread)
            reach.senders.add(link.sender)
        # A thread that is named after a number may be a former holder's, so goes by its sender.
        in_use = holders(tx, known["threads"])
        rows = [row for row in tx.all(OF_THREADS, **known) if row.thread not in in_use]
        rows += tx.all(ALIASED, **known) + tx.all(OF_SENDERS, **known)
        reach.generations |= {row.id: row for row in rows}
        names = [row.thread for row in rows] + tx.scalars(_ALIASES, ids=[row.id for row in rows])
        reach.threads.update(set(names) - holders(tx, names).keys())
        reach.senders.update(row.sender for row in rows if row.sender)


def add_claims(tx: Tx, reach: Reach, routes: Iterable[str]) -> None:
    """What was typed into a contact form, on these routes, under one of its linked mailboxes.

    No link leads there, since anyone may have typed it. It is held about them all the same."""
    stored = contents.get(tx, [link.address_ref for link in reach.links.values()]).values()
    mailboxes = {each.lower().decode() for each in stored if b"@" in each}
    senders = {sender_digest(tx, r, UNVERIFIED_PREFIX + each) for r in routes for each in mailboxes}
    # An operator may have given such an id to another person.
    senders -= {link.sender for link in tx.all(_LINKS, threads=[], senders=list(senders))}
    rows = tx.all(OF_SENDERS, senders=list(senders))
    reach.senders |= senders
    reach.threads.update(row.thread for row in rows)
    reach.generations |= {row.id: row for row in rows}


def left_behind(tx: Tx, reach: Reach) -> list[GenerationRow]:
    """The generations of person threads that these senders wrote in before they were unlinked."""
    return list(
        {
            row.id: row
            for person in former_people(tx, reach)
            for row in tx.all(OF_THREADS, threads=[person.thread])
            if row.id < person.left_id
        }.values()
    )


def former_people(tx: Tx, reach: Reach) -> list[FormerPerson]:
    found = tx.all(_LEFT, senders=list(reach.senders))
    return [person for person in found if person.id not in reach.people]


def former_members(tx: Tx, reach: Reach) -> list[FormerLink]:
    """The `former_links` of others who have left these people."""
    found = tx.all(FORMER_MEMBERS, ids=list(reach.people))
    return [row for row in found if row.sender not in reach.senders]


def spanned_routes(tx: Tx, reach: Reach, more: Iterable[GenerationRow] = ()) -> set[str]:
    """Those of its people and its generations, and of `more` of them. A caller needs them all."""
    routes = {route for person in reach.survivors for route in person_routes(tx, person)}
    # On a later route of the same name, the same address may be someone else's.
    left = tx.all(_LEFT_WITH_ROUTE, senders=list(reach.senders))
    routes.update(once_deleted(row.route) for row in left if row.id not in reach.people)
    return routes.union(tx.scalars(_LISTED_UNDER, ids=[*reach.generations, *(r.id for r in more)]))
