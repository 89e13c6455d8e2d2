"""`/link` and `/unlink`. Each acts and stores its message in one transaction, so a redelivered
command does nothing twice."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import bindparam, delete, select

from bridge.config.settings import Settings
from bridge.delivery.notices import send_unstored
from bridge.intake.admission import Accepted, Arrival, Verdict, already_seen, seen_digest, spend_one
from bridge.intake.events import accept_one
from bridge.people.linking import LinkBusyError, Participant, link, lock_participant, unlink
from bridge.runtime.audit import note_deed
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx, contents
from bridge.store.sql import upsert
from bridge.store.tables.people import link_codes
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import locate, sender_digest
from bridge.threads.links import lock_people
from bridge.threads.records import live_records
from bridge.values.actions import AuditAction
from bridge.values.codes import new_code, read_code, show_code
from bridge.values.errors import InvalidRequestError, NotFoundError
from bridge.values.frozen import replace

CODE_LASTS_S = 600
GUESSES_AN_HOUR = 5
COMMANDS_AN_HOUR = 20
# Short enough for every provider's deadline for an acknowledgement.
_WAIT_FOR_QUIET_S = 2.0
_LOOK_AGAIN_S = 0.1
_CODE_CHARS = 10

_ISSUE = upsert(link_codes)
_THE_CODE = link_codes.c.digest == bindparam("digest")
_FIND = select(link_codes).where(_THE_CODE, link_codes.c.expires_at > bindparam("now"))
_BURN = delete(link_codes).where(_THE_CODE)


@dataclass(slots=True)
class _Outcome:
    verdict: Verdict
    news: list[News] = field(default_factory=list)
    code: str | None = None


@dataclass(eq=False, repr=False)
class LinkCommands:
    settings: Settings
    store: Store
    announcer: Announcer
    routing: Routing

    async def link(self, arrival: Arrival, rest: str) -> Accepted:
        deadline = arrival.arrived + _WAIT_FOR_QUIET_S
        # Only the first line, since a mail goes on with a signature.
        code = read_code(rest.partition("\n")[0])[:_CODE_CHARS]

        def act(tx: Tx) -> _Outcome:
            return self._link(tx, arrival, code, patient=time.monotonic() < deadline)

        while True:
            try:
                return await self._run(arrival, "/link", act)
            except LinkBusyError:
                await asyncio.sleep(_LOOK_AGAIN_S)

    async def unlink(self, arrival: Arrival, rest: str) -> Accepted:
        return await self._run(arrival, "/unlink", lambda tx: self._unlink(tx, arrival))

    async def _run(self, arrival: Arrival, word: str, act: Callable[[Tx], _Outcome]) -> Accepted:
        arrival.message = replace(arrival.message, text=word, attachments=())
        accepted, outcome = await self.store.transact(_act_once, arrival, act)
        await self.announcer.tell(accepted.news, *outcome.news)
        if outcome.code:
            accepted.afterwards = partial(self._show_code, arrival, accepted, outcome.code)
        return accepted

    def _link(self, tx: Tx, arrival: Arrival, code: str, *, patient: bool) -> _Outcome:
        notices = arrival.notices
        if arrival.message.group:
            # Everyone there has seen it.
            tx.run(_BURN, digest=tx.digest("link code", code))
        if refusal := _refusal(tx, arrival):
            return refusal
        if not code:
            issued = new_code(_CODE_CHARS)
            return _Outcome(Verdict("answered", "a link code was issued"), code=issued)
        try:
            if _spend(tx, arrival, "guesses", GUESSES_AN_HOUR) and self._redeem(tx, arrival, code):
                return _Outcome(Verdict("answered", notice=notices.linked))
        except LinkBusyError as error:
            if patient:
                raise
            return _Outcome(Verdict("refused", str(error), notices.link_busy))
        # One answer for a wrong, spent, expired or throttled code.
        return _Outcome(Verdict("refused", "the code does not work", notices.link_refused))

    def _redeem(self, tx: Tx, arrival: Arrival, code: str) -> bool:
        routes, digest = self.routing.known, tx.digest("link code", code)
        issued = tx.first(_FIND, digest=digest, now=tx.now)
        if issued is None or issued.sender == _sender(tx, arrival):
            return False
        record = live_records(tx, [issued.record_id]).get(issued.record_id)
        stored = record and contents.get(tx, [record.envelope_ref]).get(record.envelope_ref)
        if not (record and stored and record.text_ref and record.route in routes):
            return False
        asker = Envelope.decode(stored)
        first = Participant(routes[record.route], asker.sender.id, (asker.target.address,))
        try:
            link(tx, [first, _participant(arrival)], routes)
        except (InvalidRequestError, NotFoundError):
            return False
        tx.run(_BURN, digest=digest)
        return True

    def _unlink(self, tx: Tx, arrival: Arrival) -> _Outcome:
        notices = arrival.notices
        if arrival.place.person_id is None:
            return _refusal(tx, arrival) or _Outcome(Verdict("answered", notice=notices.not_linked))
        own = lock_participant(tx, _participant(arrival).addresses)
        news = unlink(tx, own, self.settings.turn_timeout_seconds)
        note_deed(tx, AuditAction.UNLINK_COMMAND, arrival.place.route.name, own.links)
        return _Outcome(Verdict("answered", notice=notices.unlinked), news)

    async def _show_code(self, arrival: Arrival, accepted: Accepted, code: str) -> None:
        """The outbox would store the code, so it is sent from here, once. If it is lost, the
        participant asks again."""
        route = arrival.place.route
        text = arrival.notices.link_code.replace("{code}", show_code(code))
        accepted.unstored_notice = text
        target = arrival.message.target
        await send_unstored(
            self.settings, route, target, text, accepted.record_id, accepted.thread_id
        )


def _act_once(tx: Tx, arrival: Arrival, act: Callable[[Tx], _Outcome]) -> tuple[Accepted, _Outcome]:
    lock_people(tx)
    locate(tx, [arrival.place])
    repeated = already_seen(tx, [seen_digest(tx, arrival.place.route.name, arrival.message.id)])
    outcome = _Outcome(Verdict("silent")) if repeated else act(tx)
    arrival.verdict = outcome.verdict
    accepted = accept_one(tx, arrival)
    if outcome.code:
        tx.run(
            _ISSUE,
            sender=_sender(tx, arrival),
            digest=tx.digest("link code", outcome.code),
            record_id=accepted.record_id,
            expires_at=tx.now + CODE_LASTS_S,
        )
    return accepted, outcome


def _refusal(tx: Tx, arrival: Arrival) -> _Outcome | None:
    """Commands take no turn, so they have a cap of their own: each reply may cost money."""
    notices = arrival.notices
    if not _spend(tx, arrival, "commands", COMMANDS_AN_HOUR):
        return _Outcome(Verdict("refused", "too many commands", notices.capped, once=True))
    if arrival.message.group:
        return _Outcome(Verdict("refused", "sent in a group", notices.link_in_group))
    return None


def _spend(tx: Tx, arrival: Arrival, what: str, cap: int) -> bool:
    return spend_one(tx, tx.digest("link", what, _sender(tx, arrival)), cap)


def _sender(tx: Tx, arrival: Arrival) -> str:
    return sender_digest(tx, arrival.place.route.name, arrival.message.sender.id)


def _participant(arrival: Arrival) -> Participant:
    place = arrival.place
    return Participant(place.route, arrival.message.sender.id, (place.address, *place.aliases))
