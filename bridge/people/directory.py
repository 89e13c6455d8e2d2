"""What operators do with people: link, show, list, unlink, look up and export."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select

from bridge.config.settings import Settings
from bridge.history.storage import Storage
from bridge.people import candidates, linking, reach
from bridge.people.candidates import spellings
from bridge.people.exporting import export
from bridge.people.linking import Participant
from bridge.people.reach import Reach
from bridge.people.views import Address, Export, Found, Person, describe_person, require_person
from bridge.runtime.callers import Caller
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.tables.people import people
from bridge.threads.links import lock_people
from bridge.values.errors import UnavailableError
from bridge.values.threads import check_address

_PAGE = newest_first(select(people).where(people.c.merged_into.is_(None)), people.c.id)


@dataclass(eq=False, repr=False)
class People:
    settings: Settings
    store: Store
    storage: Storage
    announcer: Announcer
    routing: Routing

    async def link(self, caller: Caller, addresses: Sequence[Address]) -> Person:
        caller.require_routes(each.route for each in addresses)
        joining = []
        for each in addresses:
            route = await self.routing.get(each.route)
            address = check_address(route.channel.target(each.address).address)
            joining.append(Participant(route, address))

        def link(tx: Tx) -> Person:
            person = describe_person(tx, linking.link(tx, joining, self.routing.known))
            # Raising undoes the link.
            caller.require_routes(person.routes)
            return person

        return await self.store.transact(link)

    async def unlink(
        self, caller: Caller, person_id: str, address: Address
    ) -> tuple[Person, list[str]]:
        """Also gives the digests of the links that it has removed."""
        spelled = await spellings(self.store, self.routing, caller, address.address, address.route)

        def unlink(tx: Tx) -> tuple[Person, list[str], list[News]]:
            lock_people(tx)
            person = require_person(tx, caller, person_id)
            member = candidates.member_of(tx, person, spelled, address.address.strip())
            own = linking.lock_participant(tx, [member])
            news = linking.cancel_open(tx, person, own)
            news += linking.unlink(tx, own, self.settings.turn_timeout_seconds)
            return describe_person(tx, person), list(own.links), news

        person, unlinked, news = await self.store.transact(unlink)
        await self.announcer.tell(*news)
        # The unlink stands even if the address has to wait in the log for the next scrub.
        with suppress(UnavailableError):
            await self.store.scrub()
        return person, unlinked

    async def get(self, caller: Caller, person_id: str) -> Person:
        return await self.store.query(
            lambda tx: describe_person(tx, require_person(tx, caller, person_id))
        )

    async def page(self, caller: Caller, cursor: int | None, limit: int) -> Page[Person]:
        def read(tx: Tx) -> Page[Person]:
            found = tx.all(_PAGE, cursor=cursor or NO_CURSOR, most=limit + 1)
            rows, next_cursor = paginate(found, limit)
            described = (describe_person(tx, row) for row in rows)
            items = [each for each in described if all(map(caller.reaches, each.routes))]
            return Page(items=items, next_cursor=next_cursor)

        return await self.store.query(read)

    async def lookup(self, caller: Caller, typed: str, route: str | None = None) -> Found:
        spelled = await spellings(self.store, self.routing, caller, typed, route)
        return await self.store.query(candidates.look_up, caller, spelled)

    async def export_address(
        self, caller: Caller, typed: str, route: str | None = None, candidate: str | None = None
    ) -> Export:
        spelled = await spellings(self.store, self.routing, caller, typed, route)
        chosen = await self.store.query(candidates.choose, caller, spelled, candidate)
        return await export(self.store, self.storage, chosen.reach)

    async def export_person(self, caller: Caller, person_id: str) -> Export:
        def find(tx: Tx) -> Reach:
            found = reach.of_person(tx, require_person(tx, caller, person_id))
            caller.require_routes(reach.spanned_routes(tx, found))
            return found

        return await export(self.store, self.storage, await self.store.query(find))
