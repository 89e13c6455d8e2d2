"""Whom a typed address means, on each route that it may be an address on.

Strangers can share one, and must not share an export or an erasure."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Select, Table, bindparam, func, literal_column, select, union_all

from bridge.channels import phones
from bridge.people.reach import (
    Reach,
    add_claims,
    of_addresses,
    of_participant,
    of_person,
    spanned_routes,
)
from bridge.people.views import Address, Candidate, Found, describe_found, require_person
from bridge.runtime.callers import Caller
from bridge.runtime.routing import Route, Routing
from bridge.store import Store, Tx
from bridge.store.sql import among
from bridge.store.tables.context import feedback, quotes
from bridge.store.tables.people import former_links, links, numbers
from bridge.store.tables.senders import opt_outs, pairings
from bridge.store.tables.threads import aliases, authors, generations, states, thread_index
from bridge.threads.generations import IS_OPEN, sender_digest, thread_digest
from bridge.threads.links import PersonRow
from bridge.values.errors import ConflictError, InvalidRequestError, NotFoundError
from bridge.values.threads import UNVERIFIED_PREFIX, check_address, check_route_name


def _next_route(table: Table) -> Select[str]:
    return select(func.min(table.c.route)).where(table.c.route > bindparam("after"))


# Hopping from one name to the next reads a row for each route, where DISTINCT would read them all.
_NEXT_ROUTE = [
    *map(_next_route, (thread_index, links, former_links, numbers, pairings, opt_outs)),
    _next_route(states).where(states.c.subject == literal_column("0")),
]
# These providers give someone one id, whichever account of ours they write to.
_ONE_ID_EVERYWHERE = ("telegram", "discord", "google-chat")
_ANY_NUMBER = "+442079460000"
_MAILBOX = re.compile(r"""(?:mailto:|[^<@]*<)([^\s<>]+@[^\s<>]+)>?""")

_OF_THREADS = select(generations.c.thread).where(among(generations.c.thread, "threads"))
_IN_USE = union_all(
    _OF_THREADS.where(IS_OPEN),
    _OF_THREADS.where(~IS_OPEN),
    *(
        select(column).where(among(column, "threads"))
        for column in (aliases.c.thread, links.c.thread, numbers.c.thread, numbers.c.holder_thread)
    ),
    *(
        select(table.c.sender).where(among(table.c.sender, "senders")).distinct()
        for table in (generations, links, former_links, authors, states, pairings, feedback, quotes)
    ),
    select(pairings.c.holder).where(among(pairings.c.holder, "senders")),
)


class Spelling(NamedTuple):
    route: str
    address: str
    identity: str
    """Alike for spellings that are known to be one participant."""
    guessed: bool = False
    """A national number that stood among words, or as read in a country that no route is in."""


@dataclass(frozen=True, slots=True)
class Spellings:
    all: list[Spelling]
    unread_routes: list[str]
    """Those that know people by number, and have no country to read this one in."""


class AmbiguousAddressError(ConflictError):
    code = "ambiguous_address"

    def __init__(self, candidates: list[Candidate]) -> None:
        routes = ", ".join(sorted({a.route for each in candidates for a in each.addresses}))
        super().__init__(
            f"the address matches {len(candidates)} people, on {routes}, who are not known to be "
            "the same; choose a candidate"
            if len(candidates) > 1
            else f"the number matches someone on {routes} only if its country is guessed; "
            "give its country code, or choose the candidate"
        )
        self.candidates = candidates


@dataclass(frozen=True, slots=True)
class Chosen:
    reach: Reach
    searched: set[str]
    """The routes on which the address means nobody else."""


@dataclass(frozen=True, slots=True)
class _Match:
    spellings: list[Spelling]
    """Those under which something is held."""
    reach: Reach

    def overlaps(self, other: Reach) -> bool:
        own = self.reach
        return bool(own.people.keys() & other.people.keys() or own.senders & other.senders)


async def spellings(
    store: Store, routing: Routing, caller: Caller, typed: str, only_route: str | None = None
) -> Spellings:
    """All that `typed` can mean, on the routes that the caller reaches."""
    typed = check_address(typed.strip())
    await routing.refresh()
    known = routing.known
    names = {*known, *await store.query(_stored_routes)}
    if only_route is not None:
        caller.require_routes([check_route_name(only_route)])
        if only_route not in names:
            raise NotFoundError(f"there is no route named {only_route}")
        names = {only_route}
    read = {name: _reading(route, typed) for name, route in known.items()}
    number = phones.among_words(typed) or typed
    # Among words, only a + says that the digits are a phone number.
    common = _common_readings(number if "+" in number else typed)
    portable = {each for each in (*read.values(), *common) if each and _portable(each)}
    numbers = {each for each in portable if phones.E164.fullmatch(each)}
    # It loads every country's numbering plan.
    national = await asyncio.to_thread(phones.national_readings, number)
    guesses = {*national, *map(phones.key, national)} - portable
    found, unread = [], []
    for name in sorted(filter(caller.reaches, names)):
        route, meant, guessed = known.get(name), {read.get(name)}, set()
        if route is None or route.read_back:
            # An application picks its own user ids, and a route that is gone has no channel to ask.
            meant, guessed = meant | {typed, *portable}, guesses
        elif _reading(route, _ANY_NUMBER) == _ANY_NUMBER:
            meant, guessed = meant | numbers, guesses
            unread += [name] if guesses and not any(meant) else []
        kind = route.config.channel.kind if route else None
        scope = f"@{kind}" if kind in _ONE_ID_EVERYWHERE else name
        for each in sorted(filter(None, meant | guessed)):
            plain = common[-1] if each == typed and common and typed[0] == "+" else each
            identity = _portable(plain) or f"{scope} {each}"
            found.append(Spelling(name, each, identity, each in guessed))
            # What was typed into a form under a mailbox's name is held about its owner.
            if kind in ("email", None) and "@" in each:
                found.append(Spelling(name, UNVERIFIED_PREFIX + each, identity))
    return Spellings(found, unread)


def _portable(address: str) -> str | None:
    """Numbers and mailboxes mean the same everywhere; other ids only on their own channel."""
    if phones.E164.fullmatch(address):
        return phones.key(address)
    return address.lower() if "@" in address else None


def _reading(route: Route, typed: str) -> str | None:
    with suppress(InvalidRequestError):
        return route.channel.target(typed).address
    return None


def _common_readings(typed: str) -> list[str]:
    if "@" in typed:
        wrapped = _MAILBOX.fullmatch(typed.lower())
        return [typed.lower(), wrapped[1]] if wrapped else [typed.lower()]
    with suppress(InvalidRequestError):
        return [number := phones.parse(typed), phones.key(number)]
    return []


def _stored_routes(tx: Tx) -> set[str]:
    """Data outlives a route that is taken out of the route file."""
    found = set()
    for statement in _NEXT_ROUTE:
        route = ""
        while route := tx.scalars(statement, after=route)[0]:
            found.add(route)
    return found


def look_up(tx: Tx, caller: Caller, spelled: Spellings) -> Found:
    matches = _matches(tx, spelled)
    everyone = _reach(tx, [each for match in matches for each in match.spellings])
    caller.require_routes(spanned_routes(tx, _with_claims(tx, caller, everyone)))
    found = describe_found(tx, everyone)
    found.candidates = _in_doubt(tx, matches)
    found.unread_routes = [] if matches else spelled.unread_routes
    return found


def choose(tx: Tx, caller: Caller, spelled: Spellings, candidate: str | None) -> Chosen:
    """The one whom the address means, or nobody."""
    matches, meant = _matches(tx, spelled), [each for each in spelled.all if not each.guessed]
    if candidate is not None:
        # It may hold nothing by now, and a repeated request must still succeed.
        meant = [each for each in spelled.all if _id(tx, each) == candidate.strip().lower()]
        if not meant:
            raise NotFoundError("the address has no such candidate")
        matches = [match for match in matches if not set(meant).isdisjoint(match.spellings)]
    for match in matches:
        caller.require_routes(spanned_routes(tx, match.reach))
    if candidate is None and (candidates := _in_doubt(tx, matches)):
        raise AmbiguousAddressError(candidates)
    if candidate is None and spelled.unread_routes and not matches:
        raise InvalidRequestError(
            f"{', '.join(spelled.unread_routes)} cannot read this as a phone number: give + and "
            "its country code or, if it is no number, the route that it is an id on",
            code="unreadable_address",
        )
    identities = {each.identity for match in matches for each in match.spellings}
    theirs = [each for each in spelled.all if each.identity in identities] or meant
    reach = _with_claims(tx, caller, _reach(tx, theirs))
    return Chosen(reach, {each.route for each in (*meant, *theirs)})


def person_reach(tx: Tx, caller: Caller, person_id: str) -> Reach:
    return _with_claims(tx, caller, of_person(tx, require_person(tx, caller, person_id)))


def _with_claims(tx: Tx, caller: Caller, reach: Reach) -> Reach:
    if reach.links:
        add_claims(tx, reach, filter(caller.reaches, _stored_routes(tx)))
    return reach


def member_of(tx: Tx, person: PersonRow, spelled: Spellings, typed: str) -> tuple[str, str]:
    """The one (route, address) of a person's that is meant: that as typed, before any other."""
    for each in sorted(_in_use(tx, spelled), key=lambda each: each.address != typed):
        own = of_participant(tx, [pair := (each.route, each.address)])
        if not each.guessed and {link.person_id for link in own.links.values()} == {person.id}:
            return pair
    raise NotFoundError("the person has no such address")


def _in_use(tx: Tx, spelled: Spellings) -> list[Spelling]:
    threads = [thread_digest(tx, each.route, each.address) for each in spelled.all]
    senders = [sender_digest(tx, each.route, each.address) for each in spelled.all]
    used = set(tx.scalars(_IN_USE, threads=threads, senders=senders))
    named = zip(spelled.all, threads, senders, strict=True)
    return [each for each, *digests in named if used.intersection(digests)]


def _matches(tx: Tx, spelled: Spellings) -> list[_Match]:
    """One for each participant. Links, and the ids that a provider pairs, make several one."""
    identities = defaultdict(list)
    for each in _in_use(tx, spelled):
        identities[each.identity].append(each)
    matches: list[_Match] = []
    for own in identities.values():
        reach = _reach(tx, own)
        if same := [match for match in matches if match.overlaps(reach)]:
            own = [each for match in same for each in match.spellings] + own
            matches, reach = [match for match in matches if match not in same], _reach(tx, own)
        matches.append(_Match(own, reach))
    return matches


def _in_doubt(tx: Tx, matches: list[_Match]) -> list[Candidate]:
    sure = len(matches) == 1 and not all(each.guessed for each in matches[0].spellings)
    return [] if sure else [_describe(tx, match) for match in matches]


def _describe(tx: Tx, match: _Match) -> Candidate:
    found = describe_found(tx, match.reach)
    return Candidate(
        id=_id(tx, match.spellings[0]),
        addresses=[Address(route=each.route, address=each.address) for each in match.spellings],
        person_ids=[person.person_id for person in found.people],
        threads=found.threads,
        group_messages=found.group_messages,
        states=found.states,
        pairings=found.pairings,
    )


def _reach(tx: Tx, spellings: Iterable[Spelling]) -> Reach:
    return of_addresses(tx, [(each.route, each.address) for each in spellings])


def _id(tx: Tx, spelling: Spelling) -> str:
    return tx.digest("candidate", spelling.identity)[:16].lower()
