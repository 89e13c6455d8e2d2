"""Finding, and opening, the thread that an operator names."""

from sqlalchemy import bindparam, select

from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.people import links
from bridge.store.tables.routes import routes
from bridge.store.tables.threads import generations, records
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import (
    IS_OPEN,
    Place,
    ensure_generations,
    locate,
    open_generations,
    sender_digest,
)
from bridge.threads.names import ThreadName
from bridge.values.errors import NotFoundError
from bridge.values.messages import Sender, Target
from bridge.values.threads import check_address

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
