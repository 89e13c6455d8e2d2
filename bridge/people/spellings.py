"""From an address as someone typed it to the addresses that it may be on each route."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Select, Table, bindparam, func, literal_column, select

from bridge.channels import phones
from bridge.runtime.callers import Caller
from bridge.runtime.routing import Route, Routing
from bridge.store import Store, Tx
from bridge.store.tables.people import former_links, links, numbers
from bridge.store.tables.senders import pairings
from bridge.store.tables.threads import states, thread_index
from bridge.values.errors import InvalidRequestError, NotFoundError
from bridge.values.threads import check_address, check_route_name


def _next_route(table: Table) -> Select[str]:
    return select(func.min(table.c.route)).where(table.c.route > bindparam("after"))


# Hopping from one name to the next reads a row for each route, where DISTINCT would read them all.
_NEXT_ROUTE = [
    *map(_next_route, (thread_index, links, former_links, numbers, pairings)),
    _next_route(states).where(states.c.subject == literal_column("0")),
]
# These providers give someone one id, whichever account of ours they write to.
_ONE_ID_EVERYWHERE = ("telegram", "discord")
_ANY_NUMBER = "+442079460000"
_MAILBOX = re.compile(r"""(?:mailto:|[^<@]*<)([^\s<>]+@[^\s<>]+)>?""")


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
