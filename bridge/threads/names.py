"""Finding, and opening, the thread that a door's caller means."""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import bindparam, select, union

from bridge.runtime.routing import Route, Routing
from bridge.store import Store, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.people import links, people
from bridge.store.tables.routes import routes
from bridge.store.tables.threads import aliases, generations, records, thread_index
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import (
    ALIASES,
    IS_OPEN,
    Place,
    ensure_generations,
    locate,
    open_generations,
    sender_digest,
    thread_digest,
)
from bridge.threads.links import PersonRow
from bridge.values.errors import InvalidRequestError, NotFoundError
from bridge.values.messages import Sender, Target
from bridge.values.threads import PERSON_PREFIX, address_in, check_address, check_route_name

_LEADS_TO = ALIASES.where(among(aliases.c.thread, "threads"))
_LED_FROM = ALIASES.where(among(generations.c.thread, "threads"), IS_OPEN)
_PERSON_BY_KEY = select(people).where(people.c.key == bindparam("key"))
_PERSON_BY_ID = select(people).where(people.c.id == bindparam("id"))
_ABSORBED = select(people).where(people.c.merged_into == bindparam("id")).order_by(people.c.id)
_INDEXED = select(thread_index.c.route).join(
    generations, generations.c.id == thread_index.c.generation_id
)
_PERSON_ROUTES = union(
    select(links.c.route).where(links.c.person_id == bindparam("person_id")),
    _INDEXED.where(among(generations.c.thread, "threads"), IS_OPEN),
    # A delete that was interrupted can be repeated on any route that it could be asked on.
    _INDEXED.where(among(generations.c.thread, "threads"), ~IS_OPEN),
)

_LATEST_ENVELOPE = (
    select(records.c.envelope_ref)
    .join(generations, generations.c.id == records.c.generation_id)
    .where(generations.c.thread == bindparam("thread"), IS_OPEN)
    .where(records.c.route == bindparam("route"))
    # A redacted record's envelope has been blanked.
    .where(records.c.text_ref.is_not(None) | records.c.answer_ref.is_not(None))
    .order_by(records.c.id.desc())
    .limit(1)
)
_LINKED_ADDRESS = select(links.c.address_ref).where(
    links.c.person_id == bindparam("person_id"), links.c.route == bindparam("route")
)
_LIVE_ROUTES = (
    select(routes.c.name)
    .where(among(routes.c.name, "names"), ~routes.c.deleting)
    .with_for_update(read=True)
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ThreadName:
    route: str
    thread_id: str
    digest: str
    family: tuple[str, ...]
    """The digests of every id that is this conversation, `digest` among them."""
    routes: tuple[str, ...]
    """Every route that it spans."""
    address: str | None = None
    person_id: int | None = None


async def name_thread(
    store: Store, routing: Routing, route_name: str, thread_id: str
) -> ThreadName:
    """Any valid route-keyed id names a thread, even one never seen or whose route is gone."""
    check_route_name(route_name)
    if not (thread_id := thread_id.strip()):
        raise InvalidRequestError("the thread id is blank", code="invalid_thread_id")
    if thread_id.startswith(PERSON_PREFIX):
        check_address(thread_id.removeprefix(PERSON_PREFIX), "invalid_thread_id")
        return await store.query(_person_thread, route_name, thread_id)
    spellings = [address_in(route_name, thread_id)]
    if route := await routing.find(route_name):
        with suppress(InvalidRequestError):
            spellings.append(route.channel.target(spellings[0]).address)
    return await store.query(_route_thread, route_name, thread_id, spellings)


def _route_thread(tx: Tx, route: str, thread_id: str, spellings: list[str]) -> ThreadName:
    own = [thread_digest(tx, route, address) for address in spellings]
    targets = [row.thread for row in tx.all(_LEADS_TO, threads=own)]
    others = names_leading_to(tx, own + targets)
    existing = open_generations(tx, targets + own)
    return ThreadName(
        route=route,
        thread_id=thread_id,
        digest=next((thread for thread in targets + own if thread in existing), own[-1]),
        family=tuple(dict.fromkeys(own + targets + others)),
        routes=(route,),
        address=spellings[0],
    )


def names_leading_to(tx: Tx, threads: list[str]) -> list[str]:
    return [row.alias for row in tx.all(_LED_FROM, threads=threads)]


def find_person(tx: Tx, key: str) -> PersonRow | None:
    """The person with this public id, or the one that they were merged into."""
    person = tx.first(_PERSON_BY_KEY, key=key.strip().lower())
    return person_by_id(tx, person.merged_into) if person and person.merged_into else person


def person_by_id(tx: Tx, person_id: int) -> PersonRow | None:
    return tx.first(_PERSON_BY_ID, id=person_id)


def person_digest(tx: Tx, key: str) -> str:
    return tx.digest("thread", PERSON_PREFIX + key)


def with_absorbed(tx: Tx, person: PersonRow) -> list[PersonRow]:
    """A person, then those who were merged into them."""
    return [person, *tx.all(_ABSORBED, id=person.id)]


def person_routes(tx: Tx, person: PersonRow) -> list[str]:
    """The routes that a person has an address on, or that their thread has been written from."""
    threads = [each.thread for each in with_absorbed(tx, person)]
    return sorted(tx.scalars(_PERSON_ROUTES, person_id=person.id, threads=threads))


def _person_thread(tx: Tx, route: str, thread_id: str) -> ThreadName:
    key = thread_id.removeprefix(PERSON_PREFIX).strip().lower()
    if not (person := find_person(tx, key)) or route not in (routes := person_routes(tx, person)):
        raise NotFoundError("no such person uses this route")
    # An absorbed id reads the thread that it had, and deletes that together with the survivor's.
    own = person_digest(tx, key)
    return ThreadName(
        route=route,
        thread_id=thread_id,
        digest=own if open_generations(tx, [own]) else person.thread,
        family=tuple(each.thread for each in with_absorbed(tx, person)),
        routes=tuple(routes),
        person_id=person.id,
    )


def reach(tx: Tx, route: Route, to: ThreadName | Target) -> tuple[Place, Envelope]:
    """Reach a thread as its latest message asked to be reached, or else by its address alone."""
    if isinstance(to, Target):
        locate(tx, [place := Place(route, check_address(to.address))])
    latest = latest_envelope(tx, route.name, place.thread if isinstance(to, Target) else to.digest)
    if isinstance(to, Target):
        # A person's thread may have been written to from another of their addresses.
        usable = latest and (not place.person_id or latest.target.address == to.address)
        target = latest.target if latest and usable else to
    else:
        target = latest.target if latest else route.channel.target(to.address or _linked(tx, to))
    envelope = Envelope(target, Sender(""), bool(latest and latest.group))
    locate(tx, [place := Place(route, target.address, envelope.group)])
    if isinstance(to, ThreadName) and to.person_id and place.person_id != to.person_id:
        # The address that wrote last has left the person since.
        return reach(tx, route, route.channel.target(_linked(tx, to)))
    return place, envelope


def latest_envelope(tx: Tx, route: str, thread: str) -> Envelope | None:
    refs = tx.scalars(_LATEST_ENVELOPE, thread=thread, route=route)
    return next(map(Envelope.decode, contents.get(tx, refs).values()), None)


def _linked(tx: Tx, thread: ThreadName) -> str:
    refs = tx.scalars(_LINKED_ADDRESS, person_id=thread.person_id, route=thread.route)
    if not refs:
        raise NotFoundError("the person has no address on this route")
    return contents.get(tx, refs[:1])[refs[0]].decode()


def open_thread(tx: Tx, place: Place) -> int:
    """The generation of a place that an operator has named, opened if need be."""
    if deleted_routes(tx, [place]):
        raise NotFoundError(f"there is no route named {place.route.name}")
    found = open_generations(tx, [place.thread])
    participant = sender_digest(tx, place.route.name, place.address)
    return ensure_generations(tx, [(place, participant)], found)[place.thread]


def deleted_routes(tx: Tx, places: list[Place]) -> set[str]:
    """This process may not have heard yet that a route is deleted, and its threads forgotten."""
    stored = {place.route.name for place in places if place.route.config_ref}
    return stored.difference(tx.scalars(_LIVE_ROUTES, names=list(stored))) if stored else stored
