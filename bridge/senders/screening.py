"""Intake, behind a team's answers, opt-outs and pairing. Most routes go straight through."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import structlog

from bridge.channels.phones import E164
from bridge.config.settings import Settings
from bridge.delivery.notices import send_unstored
from bridge.intake.admission import Accepted
from bridge.intake.events import Act, Meaning, Told, meaning_of
from bridge.intake.forms import open_form
from bridge.intake.intake import Intake
from bridge.runtime.news import Announcer
from bridge.runtime.routing import Route, Routing
from bridge.senders import consent, opt_outs, pairings
from bridge.senders.pairings import Who
from bridge.store import Store
from bridge.threads.work import NO_WORK, Work
from bridge.values.codes import show_code
from bridge.values.errors import ForbiddenError, InvalidRequestError, NotFoundError
from bridge.values.failures import describe
from bridge.values.messages import Event, FormPress, Inbound, Press, Reaction, Submission
from bridge.values.threads import check_address

log = structlog.get_logger()


@dataclass(eq=False, repr=False)
class Screening:
    settings: Settings
    store: Store
    announcer: Announcer
    intake: Intake
    routing: Routing
    take_answers: Callable[[Route, Sequence[Event]], Awaitable[Sequence[Event]]]
    """For a route that a team's chat is on. It gives back the events that are no answers."""

    async def receive(self, route: Route, received: Sequence[Event], *, redelivers: bool) -> None:
        if route.name in self.routing.team_routes:
            received = await self.take_answers(route, received)
        if route.forms and (opening := [e for e in received if isinstance(e, FormPress)]):
            await asyncio.gather(*(self._open_form(route, each) for each in opening))
            received = [each for each in received if not isinstance(each, FormPress)]
        events = list(map(meaning_of, received))
        if route.opt_out_words is None and not route.pairing:
            return await self.intake.receive(route, events, redelivers)
        run: list[Told] = []
        for event in events:
            if (
                route.opt_out_words is not None
                and isinstance(event, Meaning)
                and _touches_consent(route, event)
            ):
                # What came before it is stored first, since it may answer a question.
                await self._pass_on(route, run, redelivers)
                run = [event] if await self._heed(route, event) else []
            else:
                run.append(event)
        return await self._pass_on(route, run, redelivers)

    async def _open_form(self, route: Route, press: FormPress) -> None:
        pressed = meaning_of(press)
        assert isinstance(pressed, Meaning)
        assert pressed.message
        if arrival := self.intake.arrival_of(route, pressed, pressed.message):
            await open_form(self.settings, self.store, arrival, press)

    async def submit_press(self, route: Route, press: Press | Submission) -> Accepted:
        """For a caller that can be told no. Raises NotFoundError for a button that is not there."""
        pressed = meaning_of(press)
        assert isinstance(pressed, Meaning)
        assert pressed.message
        accepted = await self.submit(route, pressed.message, act=pressed.act)
        if accepted.record_id is None and not accepted.repeated:
            raise NotFoundError("this conversation has no such button", code="unknown_button")
        return accepted

    async def submit(
        self, route: Route, message: Inbound, work: Work = NO_WORK, *, act: Act | None = None
    ) -> Accepted:
        if route.pairing:
            check_address(message.sender.id)
            if not await self._is_approved(who := _who(route, message)):
                code, _ = await self.store.write(pairings.ask, who)
                told = _with_code(route, message, code) if code else ""
                raise ForbiddenError(told or "this sender has not been let in", code="not_paired")
        return await self.intake.submit(route, message, work, act=act)

    async def react(self, route: Route, reaction: Reaction) -> Accepted:
        """For our own doors, whose caller can be told no."""
        event = meaning_of(reaction)
        assert isinstance(event, Meaning)
        assert event.message
        return await self.submit(route, event.message, act=event.act)

    async def _pass_on(self, route: Route, events: list[Told], redelivers: bool) -> None:
        strangers: dict[Who, Inbound] = {}
        if route.pairing:
            events = await self._from_approved(route, events, strangers)
        if events:
            await self.intake.receive(route, events, redelivers)
        if strangers:
            await asyncio.gather(*(self._give_code(route, *each) for each in strangers.items()))

    async def _from_approved(
        self, route: Route, events: list[Told], strangers: dict[Who, Inbound]
    ) -> list[Told]:
        """The events to store. Those senders who are owed a code are put in `strangers`."""
        senders = [_author(route, event) for event in events]
        reads = {who: self.store.read(pairings.find, who) for who in set(senders) if who}
        found = dict(zip(reads, await asyncio.gather(*reads.values()), strict=True))
        kept = []
        for event, who in zip(events, senders, strict=True):
            row = who and found[who]
            if who is None or (row and row.status == "approved"):
                kept.append(event)
            # A code in a group would be anyone's to quote, and noise to everyone else.
            elif not row and isinstance(event, Meaning) and (message := _direct_words(event)):
                strangers[who] = message
        return kept

    async def _is_approved(self, who: Who) -> bool:
        row = await self.store.read(pairings.find, who)
        return bool(row and row.status == "approved")

    async def _give_code(self, route: Route, who: Who, message: Inbound) -> None:
        code, new = await self.store.write(pairings.ask, who)
        if code and new:
            log.info("sender.waiting", route=route.name)
            await send_unstored(
                self.settings, route, message.target, _with_code(route, message, code)
            )

    async def _heed(self, route: Route, event: Meaning) -> bool:
        """Whether the event goes on to be stored like any other."""
        if event.moves_to:
            await self.store.transact(opt_outs.follow_move, route, event.address, event.moves_to)
        if not (message := _direct_words(event)):
            return True
        heard = not route.pairing or await self._is_approved(_who(route, message))
        meaning = consent.meaning(route, message.text)
        try:
            arrival = self.intake.arrival_of(route, event, message) if heard else None
            heeded = await self.store.transact(consent.heed, route, message, meaning, arrival)
        except (InvalidRequestError, NotFoundError) as error:
            log.error("intake.dropped", route=route.name, error=describe(error))
            return False
        await self.announcer.tell(*heeded.news)
        await send_unstored(self.settings, route, message.target, heeded.unstored_notice)
        return heeded.goes_on


def _direct_words(event: Meaning) -> Inbound | None:
    return event.message if event.written and event.message and not event.message.group else None


def _touches_consent(route: Route, event: Meaning) -> bool:
    if not (message := _direct_words(event)):
        return bool(event.moves_to)
    if message.keyword:
        return True
    if not route.opt_outs or message.attachments or message.forwarded:
        return False
    return consent.meaning(route, message.text) not in (None, "yes")


def _author(route: Route, event: Told) -> Who | None:
    """None for what stores nothing new: reports, retractions and moves."""
    if not isinstance(event, Meaning) or event.message is None:
        return None
    return _who(route, event.message, wordless=not event.written and not event.message.text)


def _who(route: Route, message: Inbound, *, wordless: bool = False) -> Who:
    sender, address = message.sender.id, message.target.address
    numbered = sender in message.aliases and address in message.aliases
    if wordless and not message.aliases:
        # A press, or a message that could not be read, carries no aliases.
        numbered = bool(E164.fullmatch(sender)) and not message.group
    return Who(route.name, sender, address if numbered and sender != address else None)


def _with_code(route: Route, message: Inbound, code: str) -> str:
    notices = route.config.notices_in(message.sender.language)
    return notices.pairing_code.replace("{code}", show_code(code))
