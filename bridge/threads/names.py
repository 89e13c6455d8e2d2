"""The thread that a door's caller means."""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import bindparam, select, union

from bridge.runtime.routing import Routing
from bridge.store import Store, Tx
from bridge.store.sql import among
from bridge.store.tables.people import links, people
from bridge.store.tables.threads import aliases, generations, thread_index
from bridge.threads.generations import ALIASES, IS_OPEN, open_generations, thread_digest
from bridge.threads.links import PersonRow
from bridge.values.errors import InvalidRequestError, NotFoundError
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
    others = [row.alias for row in tx.all(_LED_FROM, threads=own + targets)]
    existing = open_generations(tx, targets + own)
    return ThreadName(
        route=route,
        thread_id=thread_id,
        digest=next((thread for thread in targets + own if thread in existing), own[-1]),
        family=tuple(dict.fromkeys(own + targets + others)),
        routes=(route,),
        address=spellings[0],
    )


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
