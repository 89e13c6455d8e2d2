"""Taking events in from webhooks, listeners and the messages door."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import TypeVar
from weakref import WeakValueDictionary

import structlog

from bridge.config.notices import Notices
from bridge.config.settings import Settings
from bridge.delivery.settling import apply_reports
from bridge.intake.admission import Accepted, Arrival, Verdict
from bridge.intake.events import Act, Item, Meaning, Told, accept
from bridge.intake.listening import overheard
from bridge.runtime.metrics import Metrics
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route
from bridge.runtime.tracing import Tracing
from bridge.store import Store
from bridge.threads.generations import Place
from bridge.threads.work import NO_WORK, Work
from bridge.values.errors import (
    BridgeError,
    ForbiddenError,
    InvalidRequestError,
    QueueFullError,
    RateLimitedError,
    TooLargeError,
    UnavailableError,
)
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.limits import MAX_FILE_BYTES, MAX_TEXT_CHARS
from bridge.values.messages import (
    Attachment,
    DeliveryReport,
    Inbound,
)
from bridge.values.threads import check_address

log = structlog.get_logger()
T = TypeVar("T")

TOO_LONG = f"a text has at most {MAX_TEXT_CHARS:,} characters"
_SETTLES_IN_S = 1.0

Command = Callable[[Arrival, str], Awaitable[Accepted]]
"""Stores and obeys a message that opens with its word, given the rest of the text. Later events
wait for it, so it leaves whatever is slow to `Accepted.afterwards`."""


class Intake:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        announcer: Announcer,
        metrics: Metrics,
        tracing: Tracing,
    ) -> None:
        self._settings, self._store, self._announcer = settings, store, announcer
        self._metrics, self._tracing = metrics, tracing
        self.commands: dict[str, Command] = {}
        """By lower-case word, such as "/link"."""
        # A command has a transaction of its own, so it has no place in the store's batches. These
        # two keep it behind the events that came before it, and ahead of those that follow.
        self._latest_write: asyncio.Future[Accepted] | None = None
        self._commanded: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def receive(self, route: Route, events: Sequence[Told], redelivers: bool) -> None:
        """Store a provider's events, in order. Once this returns they may be acknowledged.

        Raises UnavailableError if any must come again; some others may have been stored.
        """
        arrived = time.monotonic()
        if len(events) == 1:
            accepted = await _guarded(route, self._receive(route, events[0], redelivers, arrived))
            if accepted and accepted.afterwards:
                await _guarded(route, accepted.afterwards())
            return
        rest = []
        try:
            for run in self._runs(events):
                each = (self._receive(route, event, redelivers, arrived) for event in run)
                rest += [a.afterwards for a in await _all(route, each) if a and a.afterwards]
        finally:
            await _all(route, (afterwards() for afterwards in rest))

    async def submit(
        self, route: Route, message: Inbound, work: Work = NO_WORK, *, act: Act | None = None
    ) -> Accepted:
        """Store a message for a caller that can be told no, so nothing is stored as refused."""
        check_address(message.target.address)
        try:
            if len(message.text) > MAX_TEXT_CHARS:
                raise TooLargeError(TOO_LONG)
            if not _allowed(route, message):
                raise ForbiddenError("this sender is not on the route's allow list")
            arrival = self._arrival(route, message)
            arrival.retries_full = arrival.retries_capped = True
            arrival.work = work
            accepted = await self._take(
                Item(arrival.place, arrival, act), self._command_in(message)
            )
        except (TooLargeError, ForbiddenError, QueueFullError, RateLimitedError):
            self._metrics.count_refusal(route.name)
            raise
        if accepted.afterwards:
            await accepted.afterwards()
        return accepted

    def _runs(self, events: Sequence[Told]) -> Iterator[list[Told]]:
        """The events that may be stored together. A command stands alone, since it can act on
        other addresses' threads, and must not pass an event that has to come again."""
        for commands, run in groupby(events, lambda event: bool(self._command_of(event))):
            together = list(run)
            yield from ([event] for event in together) if commands else [together]

    async def _receive(
        self, route: Route, event: Told, redelivers: bool, arrived: float
    ) -> Accepted | None:
        if isinstance(event, DeliveryReport):
            if again := await self._store.write(apply_reports, (route.name, event)):
                jobs = ((Job.DELIVER, again, self._store.clock()),)
                await self._announcer.tell(News("", jobs=jobs))
        elif event.message is None:
            return await self._take(Item(Place(route, event.address), None, event.act))
        elif arrival := self.arrival_of(route, event, event.message):
            arrival.retries_full, arrival.arrived = redelivers, arrived
            command = None if arrival.verdict else self._command_of(event)
            item = Item(arrival.place, arrival, event.act)
            accepted = await self._take(item, command)
            while accepted.too_early and time.monotonic() < arrived + _SETTLES_IN_S:
                await asyncio.sleep(_SETTLES_IN_S / 20)
                accepted = await self._take(item)
            return accepted
        return None

    def arrival_of(self, route: Route, event: Meaning, message: Inbound) -> Arrival | None:
        """The message to store, unless the route does not listen to it."""
        verdict = event.verdict and _in_the_routes_words(route, message, event.verdict)
        # An edit runs no command, and one that corrects a link code would store the code.
        if not event.written and self._command_in(message):
            return None
        groups = route.config.groups
        # An album's caption mentions us for all its items; `join_album` looks for that caption.
        addressed = message.mentioned or (message.album and event.written)
        if message.group and (groups == "off" or (groups == "mention" and not addressed)):
            return None
        if not _allowed(route, message):
            return None
        check_address(message.target.address)
        if message.group and groups == "listen" and not addressed and event.written:
            # A command that was meant for another bot may hold a code.
            return None if self._command_in(message) else overheard(self._arrival(route, message))
        if len(message.text) > MAX_TEXT_CHARS:
            if not event.written:
                return None
            message = replace(message, text="", attachments=())
            notices = route.config.notices_in(message.sender.language)
            verdict = Verdict("refused", TOO_LONG, notices.too_long)
        arrival = self._arrival(route, message)
        arrival.verdict = verdict
        if event.verdict:
            # It does not say whether it is from a group, so it may not follow its sender's link.
            arrival.place.sender = ""
        return arrival

    def _arrival(self, route: Route, message: Inbound) -> Arrival:
        if message.attachments:
            message = replace(message, attachments=tuple(map(_within_limit, message.attachments)))
        place = Place(
            route, message.target.address, message.group, message.aliases, sender=message.sender.id
        )
        return Arrival(place, message, self._settings.thread_queue_depth)

    def _command_of(self, event: Told) -> tuple[Command, str] | None:
        written = isinstance(event, Meaning) and event.written and event.message
        return self._command_in(written) if written else None

    def _command_in(self, message: Inbound) -> tuple[Command, str] | None:
        if (
            not message.text.lstrip().startswith("/")
            or message.kind != "message"
            or message.forwarded
        ):
            return None
        word, *rest = message.text.split(maxsplit=1)
        command = self.commands.get(word.lower())
        return (command, "".join(rest).strip()) if command else None

    def _take(self, item: Item, found: tuple[Command, str] | None = None) -> Awaitable[Accepted]:
        return self._in_order(item, found) if found or self._commanded else self._accept(item)

    async def _in_order(self, item: Item, found: tuple[Command, str] | None) -> Accepted:
        conversation, arrival = (item.place.route.name, item.place.address), item.arrival
        if arrival and not arrival.work.beside and found:
            command, rest = found
            async with self._commanded.setdefault(conversation, asyncio.Lock()):
                if self._latest_write:
                    await asyncio.wait([self._latest_write])
                return await command(arrival, rest)
        async with self._commanded.get(conversation) or nullcontext():
            return await self._accept(item)

    async def _accept(self, item: Item) -> Accepted:
        route = item.place.route.name
        with self._tracing.span("message.intake", None, route) as trace:
            if item.arrival:
                item.arrival.trace = trace
            self._latest_write = write = self._store.write(accept, item)
            accepted = await write
        if accepted.record_id:
            self._metrics.counts[
                "messages", route, "repeated" if accepted.repeated else "stored"
            ] += 1
        if item.place.route.read_back and accepted.record_id:
            accepted.news.changed += (accepted.record_id,)
        await self._announcer.tell(accepted.news)
        return accepted


async def _guarded(route: Route, action: Awaitable[T]) -> T | None:
    try:
        return await action
    except UnavailableError:
        raise
    except Exception as error:
        if not isinstance(error, ValueError | BridgeError):
            raise UnavailableError("the message could not be stored") from error
        # It would fail again, and would hold up everything behind it at the provider.
        log.error("intake.dropped", route=route.name, error=describe(error))
        return None


async def _all(route: Route, actions: Iterable[Awaitable[T]]) -> list[T | None]:
    """Every action is taken, even if one of them raises."""
    results = []
    for outcome in await asyncio.gather(
        *(_guarded(route, s) for s in actions), return_exceptions=True
    ):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


def check_text(text: str) -> None:
    """An operator's, which has no file to stand in for it."""
    if len(text) > MAX_TEXT_CHARS:
        raise TooLargeError(TOO_LONG)
    if not text.strip():
        raise InvalidRequestError("text: is blank")


def _in_the_routes_words(route: Route, message: Inbound, unreadable: Verdict) -> Verdict:
    """In English, the channel's own notice says more than the default does."""
    notice = route.config.notices_in(message.sender.language).unreadable
    if not unreadable.notice or notice == Notices().unreadable:
        return unreadable
    return replace(unreadable, notice=notice)


def _allowed(route: Route, message: Inbound) -> bool:
    if route.allowed is None or message.sender.id in route.allowed:
        return True
    return not message.group and not route.allowed.isdisjoint(
        (message.target.address, *message.aliases)
    )


def _within_limit(attachment: Attachment) -> Attachment:
    """Of a file that is too large, only the name and the size are stored."""
    size = len(attachment.data or b"")
    return replace(attachment, size=size, data=None) if size > MAX_FILE_BYTES else attachment
