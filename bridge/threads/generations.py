"""From an address to its thread, and from a thread to its open generation."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import bindparam, func, null, select, update

from bridge.history import hosted
from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.store.sql import among, checked, typed_row, upsert
from bridge.store.tables.threads import aliases, generations, records, thread_index
from bridge.threads.links import LinkRow, NumberUse, add_links, extend_link, linked, note_holders
from bridge.threads.records import OPEN, RECORDS, RecordRow
from bridge.values.threads import PERSON_PREFIX, thread_id_of

Mode = Literal["agent", "manual"]

IS_OPEN = generations.c.closed_at.is_(None)
OPEN_HERE = (records.c.generation_id == generations.c.id) & OPEN

_OPEN_GENERATIONS = select(
    generations.c.id,
    generations.c.thread,
    generations.c.agents,
    generations.c.mode,
    generations.c.sender,
    select(func.count()).where(OPEN_HERE).scalar_subquery().label("waiting"),
).where(among(generations.c.thread, "threads"), IS_OPEN)
OPEN_OF_THREADS = select(generations).where(among(generations.c.thread, "threads"), IS_OPEN)
OPEN_ID = select(generations.c.id).where(generations.c.thread == bindparam("thread"), IS_OPEN)
GENERATIONS = select(generations).where(among(generations.c.id, "ids"))
_OPEN_RECORDS = RECORDS.where(generations.c.thread == bindparam("thread"), IS_OPEN, OPEN).order_by(
    records.c.id
)
ALIASES = select(aliases.c.thread.label("alias"), generations.c.thread).join(
    generations, generations.c.id == aliases.c.generation_id
)
_ALIASED = ALIASES.where(among(aliases.c.thread, "threads"), checked(IS_OPEN))
_CHANGE = update(generations).where(generations.c.id == bindparam("id"))
_SET_AGENTS = _CHANGE.values(agents=bindparam("agents"))
_SET_SENDER = _CHANGE.values(sender=bindparam("sender"))
SET_MODE = _CHANGE.values(mode=bindparam("mode"))
_MARK_GROUP = _CHANGE.values(sender=null(), context_of=null())
_INDEX = upsert(thread_index)
_ALIAS = upsert(aliases)


@typed_row
class GenerationRow(NamedTuple):
    """The table says what each column means."""

    id: int
    thread: str
    key: str
    thread_id_ref: int
    agents: str
    mode: Mode
    sender: str | None
    person_id: int | None
    context_of: int | None
    opened_at: float
    closed_at: float | None
    stale: int


@typed_row
class OpenGeneration(NamedTuple):
    """What intake needs of one, with the number of its open records."""

    id: int
    thread: str
    agents: str
    mode: Mode
    sender: str | None
    waiting: int


class Place(Struct):
    """An address on a route, and the thread that it writes to."""

    route: Route
    address: str
    group: bool = False
    aliases: tuple[str, ...] = ()
    # Filled in by `locate`.
    thread: str = ""
    thread_id: str = ""
    person_id: int | None = None
    sender: str = ""
    """Who wrote. A mailbox, say, writes from many addresses and is linked as one."""
    member: str = ""
    """In a person's thread, the digest of the sender whose link leads there."""

    @property
    def numbered(self) -> bool:
        """Whether the address is a provider's user id, and the sender its phone number."""
        return self.sender != self.address and {self.sender, self.address} <= set(self.aliases)


def thread_digest(tx: Tx, route: str, address: str) -> str:
    return tx.digest("thread", thread_id_of(route, address))


def sender_digest(tx: Tx, route: str, sender_id: str) -> str:
    return tx.digest("sender", route, sender_id)


def locate(tx: Tx, places: Sequence[Place]) -> None:
    """Find each place's thread, and lock it."""
    names = [_names(tx, place) for place in places]
    locked = {name for each in names for name in each}
    tx.lock(locked)
    if numbered := [_number_use(tx, place) for place in places if place.aliases and place.numbered]:
        note_holders(tx, numbered, partial(_same_participant, tx))
    while True:
        found = _resolve(tx, places, names)
        if locked.issuperset(threads := [place.thread for place in places]):
            break
        # The link or the alias that leads to one more thread may go before that is locked.
        locked.update(threads)
        tx.lock(locked)
    for link, unlinked in found:
        extend_link(tx, link, unlinked)


def _names(tx: Tx, place: Place) -> list[str]:
    """The digests that a place goes by. A conversation within a mailbox goes by the mailbox too."""
    route = place.route.name
    names = [thread_digest(tx, route, address) for address in (place.address, *place.aliases)]
    # Not every event says whether it is from a group, but no group is named after a member.
    if place.sender != place.address and place.sender and place.address.startswith(place.sender):
        names.append(thread_digest(tx, route, place.sender))
    return names


def _number_use(tx: Tx, place: Place) -> NumberUse:
    route, number, user = place.route.name, place.sender, place.address
    return NumberUse(
        thread_digest(tx, route, number), sender_digest(tx, route, number),
        thread_digest(tx, route, user), sender_digest(tx, route, user), route,
    )  # fmt: skip


def _same_participant(tx: Tx, *pair: str) -> bool:
    people, aliased = linked(tx, list(pair)), follow_aliases(tx, list(pair))
    one, other = (people[n][1] if n in people else aliased.get(n, n) for n in pair)
    return one == other


def _resolve(
    tx: Tx, places: Sequence[Place], names: list[list[str]]
) -> list[tuple[LinkRow, set[str]]]:
    """Returns each link that was followed, with the place's names that it does not cover yet."""
    everything = [name for each in names for name in each]
    aliased, links = follow_aliases(tx, everything), linked(tx, everything)
    pairs = list(zip(places, names, strict=True))
    existing = open_generations(tx, [name for place, own in pairs if place.aliases for name in own])
    followed = []
    for place, own in pairs:
        place.thread, place.person_id, place.member = own[0], None, ""
        place.thread_id = thread_id_of(place.route.name, place.address)
        found = next((links[name] for name in own if name in links), None) if links else None
        if found and not place.group:
            link, key = found
            place.thread_id, place.person_id = PERSON_PREFIX + key, link.person_id
            place.thread, place.member = tx.digest("thread", place.thread_id), link.sender
            followed.append((link, set(own) - links.keys()))
        elif aliased or existing:
            place.thread = next(_known_threads(tx, place, own, aliased, existing), own[0])
    return followed


def _known_threads(
    tx: Tx,
    place: Place,
    own: list[str],
    aliased: dict[str, str],
    existing: dict[str, OpenGeneration],
) -> Iterator[str]:
    for address, name in zip((place.address, *place.aliases), own, strict=False):
        if name in aliased:
            yield aliased[name]
        elif name in existing:
            # A thread that is named after a number stays with whoever had the number then.
            by_number = place.numbered and address == place.sender
            if not by_number or existing[name].sender == sender_digest(
                tx, place.route.name, address
            ):
                yield name


def move(tx: Tx, place: Place, address: str) -> None:
    """The conversation at a located place goes on at `address`."""
    route = place.route.name
    name = thread_digest(tx, route, address)
    if place.person_id:
        add_links(tx, place.person_id, route, sender_digest(tx, route, address), address, [name])
    elif name != place.thread and (found := open_generations(tx, [place.thread])):
        add_aliases(tx, [(name, found[place.thread].id)])


def follow_aliases(tx: Tx, threads: list[str]) -> dict[str, str]:
    return dict(tx.all(_ALIASED, threads=threads))


def open_generations(tx: Tx, threads: Iterable[str]) -> dict[str, OpenGeneration]:
    """Each thread's open generation, with the number of its records that are `waiting`."""
    if not (wanted := list(threads)):
        return {}
    return {row.thread: row for row in tx.all(_OPEN_GENERATIONS, threads=wanted)}


def open_records(tx: Tx, thread: str) -> list[RecordRow]:
    """A thread's line. The first is the one that runs."""
    return tx.all(_OPEN_RECORDS, thread=thread)


def ensure_generations(
    tx: Tx, places: Sequence[tuple[Place, str | None]], found: dict[str, OpenGeneration]
) -> dict[str, int]:
    """The id of each located place's generation, opened if it is not among those `found`.

    A place comes with the digest of its participant, if that is known.
    """
    ids = {thread: row.id for thread, row in found.items()}
    agents = {thread: row.agents for thread, row in found.items()}
    if new := {
        place.thread: (place, sender) for place, sender in places if place.thread not in ids
    }:
        ids.update(zip(new, tx.new_ids(len(new)), strict=True))
        agents.update({digest: place.route.config.agent for digest, (place, _) in new.items()})
        _open(tx, [(ids[digest], place, sender) for digest, (place, sender) in new.items()])
    for place, sender in places:
        if place.sender != place.address and place.sender and place.thread in found:
            _name_participant(tx, found[place.thread], place, sender)
        agent = place.route.config.agent
        if agent != agents[place.thread] and agent not in agents[place.thread].splitlines():
            agents[place.thread] += f"\n{agent}"
            tx.run(_SET_AGENTS, id=ids[place.thread], agents=agents[place.thread])
    add_aliases(
        tx,
        [
            (name, ids[place.thread])
            for place, _ in places
            if place.aliases and place.person_id is None
            for address in (place.address, *place.aliases)
            if (name := thread_digest(tx, place.route.name, address)) != place.thread
        ],
    )
    return ids


def _name_participant(tx: Tx, generation: OpenGeneration, place: Place, sender: str | None) -> None:
    """An operator who opens a thread tells only its address, and not even whether it is a group."""
    if generation.sender is None:
        return
    if place.group:
        tx.run(_MARK_GROUP, id=generation.id)
    elif generation.sender == sender_digest(tx, place.route.name, place.address):
        tx.run(_SET_SENDER, id=generation.id, sender=sender)


def _open(tx: Tx, new: list[tuple[int, Place, str | None]]) -> None:
    refs = contents.put(tx, [(new_id, place.thread_id.encode()) for new_id, place, _ in new])
    rows = [
        {
            "id": new_id,
            "thread": place.thread,
            "key": secrets.token_hex(16),
            "thread_id_ref": ref,
            "agents": place.route.config.agent,
            "sender": None if place.group or place.person_id else sender,
            "person_id": place.person_id,
            "opened_at": tx.now,
        }
        for (new_id, place, sender), ref in zip(new, refs, strict=True)
    ]
    tx.insert(generations, rows)
    hosted.open_histories(tx, [(new_id, place.thread) for new_id, place, _ in new])


def add_aliases(tx: Tx, pairs: list[tuple[str, int]]) -> None:
    tx.each(_ALIAS, [{"thread": thread, "generation_id": target} for thread, target in pairs])


def list_under_routes(tx: Tx, positions: dict[tuple[int, str], int]) -> None:
    """Move each (generation, route) to its new position in that route's list of threads."""
    rows = [
        {"generation_id": generation_id, "route": route, "position": position, "active_at": tx.now}
        for (generation_id, route), position in positions.items()
    ]
    tx.together(_INDEX, rows)


def lock_open_generation(tx: Tx, thread: str) -> GenerationRow | None:
    tx.lock([thread])
    return tx.first(OPEN_OF_THREADS, threads=[thread])


def lock_by_id(tx: Tx, generation_id: int) -> GenerationRow | None:
    """None if it has been closed."""
    for each in read_generations(tx, [generation_id]).values():
        if (row := lock_open_generation(tx, each.thread)) and row.id == generation_id:
            return row
    return None


def read_generations(tx: Tx, ids: list[int]) -> dict[int, GenerationRow]:
    return {row.id: row for row in tx.all(GENERATIONS, ids=ids)}
