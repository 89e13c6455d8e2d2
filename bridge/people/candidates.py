"""Whom a typed address means. Strangers can share one, and must not share an export or an
erasure."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import select, union_all

from bridge.people.describing import describe_found
from bridge.people.reach import Reach, of_addresses, of_participant, spanned_routes
from bridge.people.spellings import Spelling, Spellings
from bridge.people.views import Address, Candidate, Found
from bridge.runtime.callers import Caller
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.people import former_links, links, numbers
from bridge.store.tables.senders import pairings
from bridge.store.tables.threads import aliases, authors, generations, states
from bridge.threads.generations import IS_OPEN, sender_digest, thread_digest
from bridge.threads.links import PersonRow
from bridge.values.errors import ConflictError, InvalidRequestError, NotFoundError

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
        for table in (generations, links, former_links, authors, states, pairings)
    ),
    select(pairings.c.holder).where(among(pairings.c.holder, "senders")),
)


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


def look_up(tx: Tx, caller: Caller, spelled: Spellings) -> Found:
    matches = _matches(tx, spelled)
    everyone = _reach(tx, [each for match in matches for each in match.spellings])
    caller.require_routes(spanned_routes(tx, everyone))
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
    return Chosen(_reach(tx, theirs), {each.route for each in (*meant, *theirs)})


def member_of(tx: Tx, person: PersonRow, spelled: Spellings, typed: str) -> tuple[str, str]:
    """The one (route, address) of a person's that is meant: that as typed, before any other."""
    for each in sorted(_held(tx, spelled), key=lambda each: each.address != typed):
        own = of_participant(tx, [pair := (each.route, each.address)])
        if not each.guessed and {link.person_id for link in own.links.values()} == {person.id}:
            return pair
    raise NotFoundError("the person has no such address")


def _held(tx: Tx, spelled: Spellings) -> list[Spelling]:
    threads = [thread_digest(tx, each.route, each.address) for each in spelled.all]
    senders = [sender_digest(tx, each.route, each.address) for each in spelled.all]
    used = set(tx.scalars(_IN_USE, threads=threads, senders=senders))
    named = zip(spelled.all, threads, senders, strict=True)
    return [each for each, *digests in named if used.intersection(digests)]


def _matches(tx: Tx, spelled: Spellings) -> list[_Match]:
    """One for each participant. Links, and the ids that a provider pairs, make several one."""
    identities = defaultdict(list)
    for each in _held(tx, spelled):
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
