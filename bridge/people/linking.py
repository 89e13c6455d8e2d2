"""Making people of addresses, merging them, and letting an address leave."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, null, or_, select, update

from bridge.history import erasing
from bridge.people.reach import Reach, of_addresses, of_participant
from bridge.runtime.news import News
from bridge.runtime.routing import Route
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.base import Id
from bridge.store.tables.people import links, people
from bridge.store.tables.threads import authors, generations, records
from bridge.threads import schedules, waits
from bridge.threads.assignments import assignees, set_assignee
from bridge.threads.closing import cancel_record
from bridge.threads.generations import (
    IS_OPEN,
    SET_MODE,
    GenerationRow,
    Place,
    list_under_routes,
    lock_open_generation,
    open_generations,
    sender_digest,
)
from bridge.threads.links import PersonRow, add_links, lock_people, note_departures
from bridge.threads.names import deleted_routes, open_thread, person_digest
from bridge.threads.records import RECORDS
from bridge.threads.staleness import context_readers, forget_later, lose_context
from bridge.threads.state import adopt_states
from bridge.values.errors import ConflictError, InvalidRequestError, NotFoundError
from bridge.values.threads import PERSON_PREFIX

_SURVIVOR = bindparam("survivor", type_=Id)
_MERGE = [
    update(people)
    .where(or_(among(people.c.id, "ids"), among(people.c.merged_into, "ids")))
    .values(merged_into=_SURVIVOR),
    update(links).where(among(links.c.person_id, "ids")).values(person_id=_SURVIVOR),
]
_THESE = update(generations).where(among(generations.c.id, "ids"))
_READ_AS_CONTEXT = _THESE.values(context_of=_SURVIVOR)
_STOP_READING = _THESE.values(context_of=null())

_OF_PEOPLE = (
    select(generations.c.id)
    .join(people, people.c.thread == generations.c.thread)
    .where(among(people.c.id, "ids") | among(people.c.merged_into, "ids"), IS_OPEN)
)
_UNLINK = delete(links).where(among(links.c.thread, "threads")).returning(links)
_UNCLOSED = (
    RECORDS.join(authors, authors.c.record_id == records.c.id)
    .where(generations.c.thread == bindparam("thread"), IS_OPEN, records.c.closed_at.is_(None))
    .where(among(authors.c.sender, "senders"))
    .order_by(records.c.id)
)


class LinkBusyError(ConflictError):
    code = "turn_in_flight"


@dataclass(frozen=True, slots=True)
class Participant:
    route: Route
    address: str
    """As the person's page will show it."""
    also: tuple[str, ...] = ()

    @property
    def addresses(self) -> list[tuple[str, str]]:
        return [(self.route.name, each) for each in (self.address, *self.also)]


def link(tx: Tx, joining: Sequence[Participant], routes: Mapping[str, Route]) -> PersonRow:
    """Make one person of these participants and of any people they belong to. The oldest person
    survives. Nothing has been written if this raises."""
    reach = _locked(tx, [pair for each in joining for pair in each.addresses])
    _check_linkable(tx, joining, reach, routes)
    persons = sorted(reach.survivors, key=lambda person: person.id)
    if len(persons) == 1 and all(of_participant(tx, j.addresses).links for j in joining):
        return persons[0]
    _check_quiet(tx, reach)
    survivor, *absorbed = persons or [_new_person(tx)]
    absorbed_ids = [person.id for person in absorbed]
    for statement in _MERGE:
        tx.run(statement, ids=absorbed_ids, survivor=survivor.id)
    earlier = [row for row in reach.generations.values() if row.context_of in absorbed_ids]
    earlier += [row for row in reach.generations.values() if row.person_id in absorbed_ids]
    senders: list[str] = []
    for each in joining:
        # Read again, since two of them may be one participant.
        if not (own := of_participant(tx, each.addresses)).links:
            sender = sender_digest(tx, each.route.name, each.address)
            add_links(tx, survivor.id, each.route.name, sender, each.address, own.threads)
            earlier += own.generations.values()
            senders += own.senders
    adopt_states(tx, survivor.id, senders, absorbed_ids)
    _gain_context(tx, survivor, earlier, joining[0].route)
    return survivor


def unlink(tx: Tx, participant: Reach, turn_timeout_s: float) -> list[News]:
    """Send a locked participant back to their own threads. What they wrote as a person stays."""
    removed = tx.all(_UNLINK, threads=list(participant.links))
    note_departures(tx, removed)
    left = tx.scalars(_OF_PEOPLE, ids=[link.person_id for link in removed])
    schedules.erase_of_members(tx, left, participant.senders)
    # A closed one stays as it is, so that its teardown still finds who has read it.
    earlier = [r for r in participant.generations.values() if r.context_of and not r.closed_at]
    tx.run(_STOP_READING, ids=[row.id for row in earlier])
    for row in participant.generations.values():
        if row.mode == "manual" and not (row.closed_at or waits.is_waiting(tx, row.id)):
            waits.hand_off(tx, row.id)
    news = []
    for reader in {each.id: each for row in earlier for each in context_readers(tx, row)}.values():
        news.append(lose_context(tx, reader, turn_timeout_s))
        news[-1].jobs += forget_later(tx, [reader], 0)
    return news


def cancel_open(tx: Tx, person: PersonRow, participant: Reach) -> list[News]:
    """An operator may be undoing a wrong link. So nothing that is still to be answered from the
    person's memory, or sent from their thread, goes to the locked participant."""
    news = News(person.thread)
    for record in tx.all(_UNCLOSED, thread=person.thread, senders=list(participant.senders)):
        cancel_record(tx, record, "its address was unlinked", news)
        news.wake = record.route
    return [news]


def lock_participant(tx: Tx, addresses: list[tuple[str, str]]) -> Reach:
    _locked(tx, addresses)
    return of_participant(tx, addresses)


def _locked(tx: Tx, addresses: list[tuple[str, str]]) -> Reach:
    lock_people(tx)
    locked: set[str] = set()
    while True:
        # Until its names are locked, a participant can open one more thread.
        reach = of_addresses(tx, addresses)
        rows: list[PersonRow | GenerationRow] = [
            *reach.people.values(),
            *reach.generations.values(),
        ]
        if locked >= (names := reach.threads | {row.thread for row in rows}):
            return reach
        tx.lock(locked := locked | names)


def _check_linkable(
    tx: Tx, joining: Sequence[Participant], reach: Reach, routes: Mapping[str, Route]
) -> None:
    if gone := deleted_routes(tx, [Place(each.route, each.address) for each in joining]):
        raise NotFoundError(f"there is no route named {min(gone)}")
    theirs = {link.route for link in reach.links.values()} & routes.keys()
    involved = [*(each.route for each in joining), *(routes[name] for name in theirs)]
    if len({route.config.agent for route in involved}) > 1:
        raise InvalidRequestError("a person's routes must share one agent", code="different_agents")
    if any(not row.sender and not row.person_id for row in reach.generations.values()):
        raise InvalidRequestError("a group chat cannot be part of a person", code="group_address")


def _check_quiet(tx: Tx, reach: Reach) -> None:
    rows = reach.generations.values()
    if any(person.erasing for person in reach.survivors) or any(row.closed_at for row in rows):
        raise LinkBusyError("one of these threads is being erased", code="erasure_pending")
    if any(row.waiting for row in open_generations(tx, [row.thread for row in rows]).values()):
        raise LinkBusyError("a message in one of these threads is still being answered")


def _new_person(tx: Tx) -> PersonRow:
    key = secrets.token_hex(12)
    person = PersonRow(next(tx.new_ids(1)), key, person_digest(tx, key), None, False, tx.now)
    tx.insert(people, [person._asdict()])
    return person


def _gain_context(tx: Tx, person: PersonRow, earlier: list[GenerationRow], route: Route) -> None:
    tx.run(_READ_AS_CONTEXT, ids=[row.id for row in earlier], survivor=person.id)
    if earlier and (reader := lock_open_generation(tx, person.thread)):
        erasing.invalidate(tx, reader.id)
    # Linking must not take a conversation away from the operator who has it.
    in_use = [row for row in earlier if not row.context_of]
    manual = [row.id for row in in_use if row.mode == "manual"]
    assigned = assignees(tx, [row.id for row in in_use])
    if manual or assigned:
        place = Place(route, "", False, (), person.thread, PERSON_PREFIX + person.key, person.id)
        generation_id = open_thread(tx, place)
        list_under_routes(tx, {(generation_id, route.name): next(tx.new_ids(1))})
        if manual:
            tx.run(SET_MODE, id=generation_id, mode="manual")
            waits.pass_on(tx, manual, generation_id)
        if assigned and not assignees(tx, [generation_id]):
            set_assignee(tx, generation_id, assigned[max(assigned)])
