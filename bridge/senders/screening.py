"""Intake, behind opt-outs and pairing. A route with neither goes straight through."""

import asyncio
from collections.abc import Sequence

import structlog

from bridge.channels.phones import E164
from bridge.core.codes import show_code
from bridge.core.records import NO_WORK, Work
from bridge.core.routing import Route
from bridge.delivery.asides import send_aside
from bridge.intake.admission import Accepted
from bridge.intake.intake import Intake
from bridge.senders import consent, opt_outs, pairings, words
from bridge.senders.pairings import Who
from bridge.values.errors import ForbiddenError, InvalidRequestError, NotFoundError
from bridge.values.failures import describe
from bridge.values.messages import Edit, Event, Inbound, Moved, Press, Unreadable
from bridge.values.threads import check_address, thread_id_of

log = structlog.get_logger()


class ScreenedIntake(Intake):
    async def receive(self, route: Route, events: Sequence[Event], *, redelivers: bool) -> None:
        if route.opt_out_words is None and not route.pairing:
            return await super().receive(route, events, redelivers=redelivers)
        run: list[Event] = []
        for event in events:
            if route.opt_out_words is not None and _touches_consent(route, event):
                # What came before it is stored first, since it may answer a question.
                await self._pass_on(route, run, redelivers)
                run = [event] if await self._heed(route, event) else []
            else:
                run.append(event)
        return await self._pass_on(route, run, redelivers)

    async def submit(self, route: Route, message: Inbound, work: Work = NO_WORK) -> Accepted:
        if route.pairing:
            check_address(message.sender.id)
            if not await self._is_approved(who := _who(route, message)):
                code, _ = await self._core.store.write(pairings.ask, who)
                told = _with_code(route, code) if code else ""
                raise ForbiddenError(told or "this sender has not been let in", code="not_paired")
        return await super().submit(route, message, work)

    async def _pass_on(self, route: Route, events: list[Event], redelivers: bool) -> None:
        strangers: dict[Who, Inbound] = {}
        if route.pairing:
            events = await self._from_approved(route, events, strangers)
        if events:
            await super().receive(route, events, redelivers=redelivers)
        if strangers:
            await asyncio.gather(*(self._give_code(route, *each) for each in strangers.items()))

    async def _from_approved(
        self, route: Route, events: list[Event], strangers: dict[Who, Inbound]
    ) -> list[Event]:
        """The events to store. Those senders who are owed a code are put in `strangers`."""
        senders = [_author(route, event) for event in events]
        reads = {who: self._core.store.read(pairings.find, who) for who in set(senders) if who}
        found = dict(zip(reads, await asyncio.gather(*reads.values()), strict=True))
        kept = []
        for event, who in zip(events, senders, strict=True):
            row = who and found[who]
            if who is None or (row and row.status == "approved"):
                kept.append(event)
            # A code in a group would be anyone's to quote, and noise to everyone else.
            elif not row and isinstance(event, Inbound) and not event.group:
                strangers[who] = event
        return kept

    async def _is_approved(self, who: Who) -> bool:
        row = await self._core.store.read(pairings.find, who)
        return bool(row and row.status == "approved")

    async def _give_code(self, route: Route, who: Who, message: Inbound) -> None:
        code, new = await self._core.store.write(pairings.ask, who)
        if code and new:
            log.info("sender.waiting", route=route.name)
            await self._tell_aside(route, message, _with_code(route, code))

    async def _heed(self, route: Route, event: Event) -> bool:
        """Whether the event goes on to be stored like any other."""
        core = self._core
        if isinstance(event, Moved):
            await core.store.transact(opt_outs.follow_move, route.name, event.old, event.new)
        if not isinstance(event, Inbound):
            return True
        heard = not route.pairing or await self._is_approved(_who(route, event))
        meaning = words.meaning(route, event.text)
        try:
            arrival = self._screen(route, event) if heard else None
            heeded = await core.store.transact(consent.heed, route, event, meaning, arrival)
        except (InvalidRequestError, NotFoundError) as error:
            log.error("intake.dropped", route=route.name, error=describe(error))
            return False
        for news in heeded.news:
            await core.tell(news)
        await self._tell_aside(route, event, heeded.aside)
        return heeded.goes_on

    async def _tell_aside(self, route: Route, message: Inbound, text: str) -> None:
        """Not by the outbox, which would open a thread."""
        thread_id = thread_id_of(route.name, message.target.address)
        await send_aside(self._core, route, message.target, text, None, thread_id)


def _touches_consent(route: Route, event: Event) -> bool:
    if not isinstance(event, Inbound) or event.group:
        return isinstance(event, Moved)
    if event.keyword:
        return True
    if not route.opt_outs or event.attachments:
        return False
    return words.meaning(route, event.text) not in (None, "yes")


def _author(route: Route, event: Event) -> Who | None:
    """None for what stores nothing new: reports, retractions and moves."""
    if isinstance(event, Edit):
        return _who(route, event.message)
    return _who(route, event) if isinstance(event, Inbound | Press | Unreadable) else None


def _who(route: Route, event: Inbound | Press | Unreadable) -> Who:
    sender, address = event.sender.id, event.target.address
    if isinstance(event, Inbound):
        numbered = sender in event.aliases and address in event.aliases
    else:
        # These carry no aliases.
        numbered = bool(E164.fullmatch(sender)) and not (isinstance(event, Press) and event.group)
    return Who(route.name, sender, address if numbered and sender != address else None)


def _with_code(route: Route, code: str) -> str:
    return route.config.notices.pairing_code.replace("{code}", show_code(code))
