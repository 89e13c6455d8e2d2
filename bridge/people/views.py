"""A person, a lookup or an export, as the doors show them."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import select

from bridge.people.reach import LINKS_OF_PEOPLE, LISTINGS, Reach, former_members, left_behind
from bridge.runtime.callers import Caller
from bridge.senders.views import OptOut, Pairing, pairings_of
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import authors, generations, states
from bridge.threads.generations import IS_OPEN
from bridge.threads.links import PersonRow
from bridge.threads.names import find_person, person_routes, with_absorbed
from bridge.threads.schedules import ListedSchedule
from bridge.threads.views import Record
from bridge.values.errors import NotFoundError
from bridge.values.threads import PERSON_PREFIX
from bridge.values.times import maybe_moment, moment

_EARLIER = (
    select(generations.c.thread_id_ref)
    .where(among(generations.c.context_of, "ids"), IS_OPEN)
    .order_by(generations.c.id)
)

WRITTEN_IN_GROUPS = (
    select(authors)
    .join(generations, generations.c.id == authors.c.generation_id)
    .where(among(authors.c.sender, "senders"), generations.c.person_id.is_(None))
)
_PERSON_STATES = select(states).where(
    among(states.c.sender, "senders")
    | among(states.c.writer, "senders")
    | among(states.c.subject, "ids")
)


class Address(BaseModel):
    route: str
    address: str


class Person(BaseModel):
    person_id: str
    thread_id: str
    addresses: list[Address]
    routes: list[str]
    earlier_threads: list[str]
    """Those that the agent reads ahead of the person's own."""
    absorbed_ids: list[str]
    created_at: datetime


class FoundThread(BaseModel):
    thread_id: str
    routes: list[str]
    active_at: datetime | None


class Candidate(BaseModel):
    """One of those whom an address can mean."""

    id: str
    """Give it as `candidate`, with the same address, to choose them."""
    addresses: list[Address]
    """Those of theirs that it matches."""
    person_ids: list[str]
    threads: list[FoundThread]
    group_messages: int
    states: int
    pairings: int


class Found(BaseModel):
    threads: list[FoundThread]
    people: list[Person]
    group_messages: int
    states: int
    """Keys of person state."""
    pairings: int
    """Requests to be let in, approvals and refusals."""
    candidates: list[Candidate] = []
    """Whose all this is, if an export or an erasure would have to be told whom it is for."""
    unread_routes: list[str] = []
    """Routes that need a country code to read the number."""


class ExportedMessage(BaseModel):
    id: str
    role: str
    content: str | list[dict[str, Any]]
    """Text, or parts. A file's bytes are in its part's `base64`."""
    metadata: Any = None
    timestamp: datetime


class ExportedFile(BaseModel):
    message_id: str
    name: str
    media_type: str
    base64: str


class ExportedStep(BaseModel):
    message_id: str
    step: dict[str, Any]


class ExportedNote(BaseModel):
    text: str
    written_at: datetime


class ExportedThread(BaseModel):
    thread_id: str
    records: list[Record] = []
    history: list[ExportedMessage] = []
    """Every message that still has content, on any branch, oldest first."""
    summaries: list[str] = []
    state: dict[str, Any] = {}
    schedules: list[ListedSchedule] = []
    waiting_files: list[ExportedFile] = []
    """Those that the history does not have: of open turns, scheduled sends and interim messages."""
    steps: list[ExportedStep] = []
    """The stored calls and results of turns that are open, or have failed and may run again."""
    notes: list[ExportedNote] = []
    """What operators have noted on it, oldest first and without their names."""


class ExportedState(BaseModel):
    route: str
    key: str
    value: Any


class ExportedReaction(BaseModel):
    message_id: str
    emoji: str
    at: datetime


class ExportedQuote(BaseModel):
    message_id: str
    """Of the message that quotes."""
    text: str


class Export(BaseModel):
    exported_at: datetime
    people: list[Person]
    threads: list[ExportedThread]
    shared_threads: list[ExportedThread]
    """Their own messages in groups, and in the threads of people that they have left."""
    reactions: list[ExportedReaction] = []
    """Theirs, on any reply."""
    quoted: list[ExportedQuote] = []
    """Their words, where a message has quoted them."""
    person_state: list[ExportedState]
    pairings: list[Pairing]
    opt_outs: list[OptOut]


def require_person(tx: Tx, caller: Caller, person_id: str) -> PersonRow:
    """A person's thread id does as well as their id."""
    key = person_id.strip().removeprefix(PERSON_PREFIX)
    if not (key.isalnum() and (person := find_person(tx, key))):
        raise NotFoundError("there is no such person")
    caller.require_routes(person_routes(tx, person))
    return person


def describe_person(tx: Tx, person: PersonRow) -> Person:
    routes = {link.address_ref: link.route for link in tx.all(LINKS_OF_PEOPLE, ids=[person.id])}
    earlier = tx.scalars(_EARLIER, ids=[person.id])
    values = contents.get(tx, [*routes, *earlier])
    return Person(
        person_id=person.key,
        thread_id=PERSON_PREFIX + person.key,
        addresses=[
            Address(route=route, address=values[ref].decode()) for ref, route in routes.items()
        ],
        routes=person_routes(tx, person),
        earlier_threads=[values[ref].decode() for ref in earlier],
        absorbed_ids=[each.key for each in with_absorbed(tx, person)[1:]],
        created_at=moment(person.created_at),
    )


def describe_found(tx: Tx, reach: Reach) -> Found:
    rows = [r for r in (*reach.generations.values(), *left_behind(tx, reach)) if not r.closed_at]
    names = contents.get(tx, [row.thread_id_ref for row in rows])
    listed = defaultdict(list)
    for entry in tx.all(LISTINGS, ids=[row.id for row in rows]):
        listed[entry.generation_id].append(entry)
    threads = [
        FoundThread(
            thread_id=names[row.thread_id_ref].decode(),
            routes=sorted(entry.route for entry in listed[row.id]),
            active_at=maybe_moment(max((e.active_at for e in listed[row.id]), default=None)),
        )
        for row in sorted(rows, key=lambda row: row.id)
    ]
    return Found(
        threads=threads,
        people=[describe_person(tx, person) for person in reach.survivors],
        group_messages=len(tx.all(WRITTEN_IN_GROUPS, senders=list(reach.senders))),
        states=len(person_states(tx, reach)),
        pairings=len(pairings_of(tx, reach.senders)),
    )


def person_states(tx: Tx, reach: Reach) -> list[tuple[str, str, int]]:
    """Each is (route, key, ref). Not those that someone who has left them wrote, or may have."""
    others = former_members(tx, reach)
    senders, routes = {each.sender for each in others}, {each.route for each in others}
    return [
        (row.route, row.key, row.value_ref)
        for row in tx.all(_PERSON_STATES, senders=list(reach.senders), ids=list(reach.people))
        if row.sender or (row.writer not in senders if row.writer else row.route not in routes)
    ]
