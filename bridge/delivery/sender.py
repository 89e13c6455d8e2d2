"""Sending claimed parts."""

import asyncio
import math
import time
from contextlib import closing, nullcontext, suppress
from functools import cache, partial
from typing import Literal

import structlog

from bridge.channels.base import (
    BadCredentials,
    Deferred,
    EditsMessages,
    LinksFiles,
    Outgoing,
    Refused,
    Reported,
    SentInPart,
    ServerFault,
    Unavailable,
    UnknownOutcome,
)
from bridge.channels.network import TIMED
from bridge.config.settings import Settings
from bridge.delivery.claiming import Claim, Due, Posting, Unread
from bridge.delivery.pacing import book_slots
from bridge.delivery.settling import Outcome, Settling, confirm
from bridge.delivery.slots import SendSlots
from bridge.runtime.file_budget import FileBudget, FileRoom
from bridge.runtime.metrics import Metrics
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route, Routing
from bridge.runtime.sealing import Sealer
from bridge.runtime.tracing import Tracing
from bridge.store import Store, contents
from bridge.store.database import Operation
from bridge.store.tables.outbox import REACTION
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.timers import Timers

log = structlog.get_logger()

FILE_PURPOSE = "outgoing file"
LINK_PURPOSE = "file link"
_UPLOAD_FACTOR = 8
# A longer wait is left to a job, and holds neither a lane nor a worker.
_LONGEST_PAUSE_S = 1.0
# How far ahead an unprompted send may book the account's rate, and so delay a reply.
_UNPROMPTED_AHEAD_S = 0.15
_PACED = "waiting for the provider's rate limit"
# How long after its deadline the answer to a send is still worth trying to store.
_SETTLE_FOR_S = 60
_REACTION_TRIES = 4


class Delivery:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        announcer: Announcer,
        routing: Routing,
        sealer: Sealer,
        metrics: Metrics,
        tracing: Tracing,
        withheld: Operation[tuple[Route, Claim], str | None],
    ) -> None:
        """`withheld` says why a part may not go, on a route whose recipients can opt out."""
        self._settings, self._store, self._announcer = settings, store, announcer
        self._routing, self._sealer, self._metrics = routing, sealer, metrics
        self._tracing = tracing
        self._withheld = withheld
        self._settle_s = settings.settle_seconds
        # A claim is taken on trust for this long, so it is made to last this much longer.
        self._fresh_s = min(settings.lease_seconds, self._settle_s) / 10
        self.claim_s = self._settle_s + self._fresh_s
        self.longest_claim_s = self._settle_s * _UPLOAD_FACTOR + self._fresh_s
        self._pause_s = min(_LONGEST_PAUSE_S, self._settle_s / 2)
        self.slots = SendSlots(settings.max_concurrent_sends)
        self.parking: dict[str, asyncio.Event] = {}
        """For each route whose parked parts this process is releasing: set to tell it of more."""
        # Apart from the turns' budget: a turn keeps its room there until its reply has gone.
        self._files = FileBudget(settings.max_file_megabytes * 2**20)
        settling = Settling(self.claim_s)
        self._claim, self._settle = settling.claim, settling.settle
        self._deadlines = cache(partial(Timers[asyncio.Timeout], ring=_expire))
        self.leaving = False
        """Set at shutdown: sends under way end, and no other starts from their queues."""

    async def deliver(self, part_id: int) -> None:
        """Send what is due in this part's queue."""
        if not self.leaving:
            await self.drain(await self._store.write(self._claim, part_id))

    async def drain(self, head: Claim | Due | None) -> bool:
        """Send a claimed part and those behind it, until one has to wait. Say if any went."""
        went = False
        while isinstance(head, Claim):
            outcome = await self._send(head)
            outcome.claim_next = not self.leaving
            if outcome.kind == "sent":
                went = True
            elif outcome.kind != "unsent":
                log.warning(
                    f"delivery.{outcome.kind}",
                    route=head.route,
                    record=head.record_id,
                    attempt=head.attempt,
                    reason=outcome.reason,
                )
            head = await self._store.write_through_outage(self._settle, outcome, _SETTLE_FOR_S)
        if head and head.parked_on in self.parking:
            self.parking[head.parked_on].set()
        elif head:
            job = Job.RELEASE if head.parked_on else Job.DELIVER
            await self._announcer.tell(News("", jobs=((job, head.id, head.at),)))
        return went

    async def _send(self, claim: Claim) -> Outcome:
        route = await self._routing.outlet(claim.route)
        if route is None:
            return Outcome(claim, "deferred", "this worker does not know the route")
        if route.opt_outs and (reason := await self._store.read(self._withheld, (route, claim))):
            return Outcome(claim, "withheld", reason)
        if route.config.pace_sends and (wait_s := await self._pace(route, claim)) != 0:
            return Outcome(claim, "unsent", _PACED, wait_s)
        slots, name = self.slots, route.name
        if not slots.take(name) and not await slots.wait(
            name, (claim.precedence, claim.id), self._pause_s
        ):
            return Outcome(claim, "unsent", "waiting for the route's other sends")
        try:
            if claim.unread:
                return await self._send_file(route, claim, claim.unread)
            return await self._send_now(route, claim)
        finally:
            slots.give_back(name)

    async def _send_file(self, route: Route, claim: Claim, unread: Unread) -> Outcome:
        with closing(FileRoom(self._files, route.name, nullcontext)) as room:
            try:
                await asyncio.wait_for(room.take(unread.size), self._pause_s)
            except TimeoutError:
                return Outcome(claim, "unsent", "waiting for room for its file")
            data = (await self._store.query(contents.get, [unread.ref])).get(unread.ref)
            if data is None or not (file := claim.part.file):
                return Outcome(claim, "withheld", "its file was erased")
            whole = replace(claim, part=replace(claim.part, file=replace(file, data=data)))
            # The outcome outlasts the room, so it must not keep the bytes.
            return replace(await self._send_now(route, whole), claim=claim)

    async def _send_now(self, route: Route, claim: Claim) -> Outcome:
        slow = claim.part.file or route.sends_slowly
        limit_s = self._settle_s * (_UPLOAD_FACTOR if slow else 1)
        # A worker that was frozen, or has waited, may hold a claim that a delete has since ended.
        doubtful = slow or abs(self._store.clock() - claim.claimed_at) > self._fresh_s
        if doubtful and not await self._store.write(confirm, (claim, limit_s + self._fresh_s)):
            return Outcome(claim, "unsent", wait_s=0)
        began, metrics = time.monotonic(), self._metrics
        outcome = await self._call(route, claim, limit_s)
        if claim.precedence == REACTION and outcome.kind != "sent":
            outcome = _without_fuss(outcome)
        metrics.observe(("send_seconds", route.name), time.monotonic() - began)
        metrics.counts["sends", route.name, outcome.kind] += 1
        return outcome

    async def _call(self, route: Route, claim: Claim, limit_s: float) -> Outcome:
        deadlines, deadline = self._deadlines(limit_s), asyncio.Timeout(None)
        timed = TIMED.set(True)
        try:
            with self._tracing.span("message.send", claim.trace, route.name, claim.record_id):
                async with deadline:
                    deadlines.set(deadline)
                    if claim.posting and route.editor:
                        return await self._post(route, route.editor, claim, claim.posting)
                    if claim.precedence == REACTION:
                        await _react(route, self._outgoing(route, claim))
                        return Outcome(claim, "sent")
                    provider_id = await route.channel.send(self._outgoing(route, claim))
        except SentInPart as some:
            return Outcome(
                claim, "sent", provider_id=some.provider_id, halves=(some.sent, some.rest)
            )
        except BadCredentials as error:
            return Outcome(claim, "deferred", str(error), cause="credentials")
        except Unavailable as error:
            return Outcome(claim, "deferred", str(error), error.retry_after_s, cause="unavailable")
        except Refused as error:
            return Outcome(claim, "refused", str(error))
        except Deferred as error:
            return Outcome(claim, "deferred", str(error), error.retry_after_s)
        except UnknownOutcome as error:
            outage = isinstance(error, ServerFault) and route.config.unknown_outcome != "hold"
            kind: Literal["deferred", "unknown"] = "deferred" if outage else "unknown"
            return Outcome(claim, kind, str(error), error.retry_after_s, cause="unavailable")
        except TimeoutError:
            return Outcome(claim, "unknown", f"no answer within {limit_s:g} s", cause="unavailable")
        except Exception as error:
            return Outcome(claim, "unknown", describe(error))
        finally:
            deadlines.cancel(deadline)
            TIMED.reset(timed)
        if not route.unreported or isinstance(provider_id, Reported):
            return Outcome(claim, "sent", provider_id=provider_id)
        wanted = claim.record_id and route.config.reactions != "off"
        return Outcome(claim, "sent", named=provider_id if wanted else None)

    async def _post(
        self, route: Route, editor: EditsMessages, claim: Claim, posting: Posting
    ) -> Outcome:
        if posting.message:
            # Someone may have deleted it, or it may be too old to edit.
            with suppress(Refused):
                await editor.rewrite(claim.target, claim.part, posting.message)
                return Outcome(claim, "sent")
        return Outcome(claim, "sent", message=await editor.post(self._outgoing(route, claim)))

    async def _pace(self, route: Route, claim: Claim) -> float | None:
        """Book a slot under each limit in turn, and return any wait too long to sit through.

        None for an unprompted send that finds the account's rate taken: it books nothing.
        """
        pace = route.channel.pace(claim.target)
        ahead_s = _UNPROMPTED_AHEAD_S if claim.precedence else math.inf
        limits = (claim.queue, pace.address, math.inf), (route.name, pace.account, ahead_s)
        for name, rate, longest_s in limits[claim.paced :]:
            wait_s = await self._store.write(book_slots, (name, rate, longest_s)) if rate else 0
            if wait_s is None:
                return None
            claim.paced += 1
            if wait_s > self._pause_s:
                return wait_s
            if wait_s:
                await asyncio.sleep(wait_s)
        return 0

    def _outgoing(self, route: Route, claim: Claim) -> Outgoing:
        file_url = None
        if claim.part.file and self._settings.public_url and self._sealer.ready:
            purpose = LINK_PURPOSE if _links_files(route) else FILE_PURPOSE
            token = self._sealer.seal(purpose, str(claim.id).encode())
            file_url = f"{self._settings.public_url}/files/{token}"
        return Outgoing(
            key=f"{claim.queue[:8]}{claim.id:016x}",
            target=claim.target,
            part=claim.part,
            message_id=str(claim.record_id or ""),
            thread_id=claim.thread_id,
            draft=claim.draft,
            may_divide=claim.record_id is not None,
            file_url=file_url,
            by_operator=claim.by_operator,
        )


def _links_files(route: Route) -> bool:
    return isinstance(route.channel, LinksFiles) and route.channel.links_files


def _expire(deadline: asyncio.Timeout) -> None:
    deadline.reschedule(0)


async def _react(route: Route, outgoing: Outgoing) -> None:
    if route.reacts is None:
        raise Refused("the route no longer has reactions")
    await route.reacts.react(outgoing, (outgoing.part.extra or {}).get("handle", ""))


def _without_fuss(failed: Outcome) -> Outcome:
    """A reaction's failure is not held for an operator, and says nothing of the account."""
    hopeless = failed.kind == "refused" or failed.claim.attempt >= _REACTION_TRIES
    return Outcome(
        failed.claim, "dropped" if hopeless else "deferred", failed.reason, failed.wait_s
    )
