"""`/forget`, with which a participant erases their own direct conversation."""

import asyncio
import re
from dataclasses import dataclass
from functools import partial

from sqlalchemy import bindparam, delete, select

from bridge.config.settings import Settings
from bridge.delivery.notices import send_unstored
from bridge.erasure.closing import close_threads, erase_person_states
from bridge.erasure.eraser import Eraser, TeardownIncompleteError
from bridge.intake.admission import Accepted, Arrival, Verdict
from bridge.intake.events import accept_one
from bridge.people.reach import LINKS_OF_PEOPLE
from bridge.runtime.audit import note_deed
from bridge.runtime.news import Announcer, News
from bridge.store import Store, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import generations, records, states
from bridge.threads.generations import IS_OPEN, Place, locate, sender_digest
from bridge.threads.links import lock_people
from bridge.threads.names import names_leading_to, person_by_id, with_absorbed
from bridge.threads.state import NOBODY
from bridge.values.actions import AuditAction
from bridge.values.frozen import replace

CONFIRM_WITHIN_S = 600
_ASKED = "asked to confirm forgetting"
_CONFIRMS = re.compile(r"\W*(confirm|yes)\W*", re.IGNORECASE)
_RECORDS_TO_LOOK_BACK = 20

_LATEST = (
    select(records.c.reason, records.c.sender, records.c.accepted_at)
    .join(generations, generations.c.id == records.c.generation_id)
    .where(generations.c.thread == bindparam("thread"), IS_OPEN)
    .order_by(records.c.id.desc())
    .limit(_RECORDS_TO_LOOK_BACK)
)
_EARLIER_THREADS = select(generations.c.thread).where(generations.c.context_of == bindparam("id"))

_DROP_OWN_STATES = (
    delete(states)
    .where(states.c.subject == NOBODY, among(states.c.sender, "senders"))
    .returning(states.c.value_ref)
)

_Closed = tuple[list[int], list[News]]


@dataclass(eq=False, repr=False)
class ForgetCommand:
    settings: Settings
    store: Store
    announcer: Announcer
    eraser: Eraser

    async def __call__(self, arrival: Arrival, rest: str) -> Accepted:
        # Only the first line, since a mail goes on with a signature.
        confirms = bool(_CONFIRMS.fullmatch(rest.partition("\n")[0]))
        arrival.message = replace(arrival.message, attachments=())
        accepted, closed = await self.store.transact(self._store_and_close, arrival, confirms)
        await self.announcer.tell(accepted.news)
        if closed:
            accepted.afterwards = partial(self._finish, arrival, accepted, closed)
        return accepted

    async def _finish(self, arrival: Arrival, accepted: Accepted, closed: _Closed) -> None:
        route = arrival.place.route
        notice = arrival.notices.forgotten
        try:
            async with asyncio.timeout(self.settings.settle_seconds):
                await self.eraser.finish(*closed)
        except (TeardownIncompleteError, TimeoutError):
            notice = arrival.notices.forgetting
        # Not by the outbox, which would store the address again.
        accepted.unstored_notice = notice or None
        target = arrival.message.target
        await send_unstored(
            self.settings, route, target, notice, accepted.record_id, accepted.thread_id
        )

    def _store_and_close(
        self, tx: Tx, arrival: Arrival, confirms: bool
    ) -> tuple[Accepted, _Closed | None]:
        """The confirmation is stored in the generation that it closes. All that stays of it is
        its dedupe digest, so a redelivery cannot erase the conversation that comes next."""
        place, notices = arrival.place, arrival.notices
        lock_people(tx)
        locate(tx, [place])
        sender = sender_digest(tx, place.route.name, arrival.message.sender.id)
        asked = any(
            (row.reason, row.sender) == (_ASKED, sender)
            and row.accepted_at > tx.now - CONFIRM_WITHIN_S
            for row in tx.all(_LATEST, thread=place.thread)
        )
        if arrival.message.group:
            arrival.verdict = Verdict("refused", "sent in a group", notices.forget_in_group, True)
        elif asked and confirms:
            arrival.verdict = Verdict("silent")
        else:
            # Commands count under no cap, so a run of them gets one reply.
            arrival.verdict = Verdict("answered", _ASKED, notices.forget_confirm, once=asked)
        accepted = accept_one(tx, arrival)
        if accepted.repeated or arrival.verdict.status != "silent":
            return accepted, None
        return accepted, self._close(tx, place, sender)

    def _close(self, tx: Tx, place: Place, sender: str) -> _Closed:
        threads, senders, people = [place.thread], [sender], []
        if place.person_id and (person := person_by_id(tx, place.person_id)):
            people = with_absorbed(tx, person)
            threads += [each.thread for each in people] + tx.scalars(_EARLIER_THREADS, id=person.id)
            # A value that lost to another when they were linked is still under its own address.
            senders += [link.sender for link in tx.all(LINKS_OF_PEOPLE, ids=[person.id])]
        # A backup may have the conversation under a name that now only leads to it.
        former = names_leading_to(tx, threads)
        closed = close_threads(tx, threads, self.settings.turn_timeout_seconds)
        erase_person_states(tx, [each.id for each in people])
        contents.erase(tx, tx.scalars(_DROP_OWN_STATES, senders=senders))
        note_deed(tx, AuditAction.FORGET_COMMAND, place.route.name, [*threads, *former, *senders])
        return closed
