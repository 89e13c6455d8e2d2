"""One hold of a lane, from its claim to its release."""

import asyncio
import time
from contextlib import ExitStack, suppress
from typing import Protocol

import structlog
from msgspec import Struct

from bridge.agents.base import WITHDRAWN
from bridge.agents.registry import Agents
from bridge.agents.usage import Usage
from bridge.config.settings import Settings
from bridge.delivery.sender import Delivery
from bridge.history import hosted
from bridge.history.storage import Storage
from bridge.lanes.base import Lease, Signals
from bridge.runtime.file_budget import FileBudget, FileRoom
from bridge.runtime.metrics import Metrics
from bridge.runtime.news import Announcer
from bridge.runtime.routing import Routing
from bridge.runtime.tracing import Tracing
from bridge.runtime.watchdog import Watchdog
from bridge.store import Store
from bridge.turn import endings
from bridge.turn.answering import Answering
from bridge.turn.beginning import Begun, Bid, Gathering, Obstacle, begin
from bridge.turn.committing import Committing
from bridge.turn.delays import tell_of_delay
from bridge.turn.endings import failure, over_budget, wait_until
from bridge.turn.outages import AGENT_DOWN
from bridge.turn.presence import Presence
from bridge.turn.results import Committed, OnTurn, Result
from bridge.turn.saying import Saying
from bridge.turn.suspects import Group, Groups, Suspect, note_company
from bridge.values.errors import UnavailableError
from bridge.values.failures import describe
from bridge.values.timers import Timers

log = structlog.get_logger()

TYPING_AFTER_S = 0.3
_CROWD, _COMMITS_AT_ONCE_IN_A_CROWD = 256, 64
_TYPING_STARTS_A_SECOND = 100


class Slots(Protocol):
    def take(self, route: str) -> None: ...
    def free(self, route: str) -> None: ...


class _Parked(Struct):
    slots: Slots
    route: str

    def __enter__(self) -> None:
        self.slots.free(self.route)

    def __exit__(self, *_: object) -> None:
        self.slots.take(self.route)


class Run:
    """A worker's handle on a lane that it holds."""

    __slots__ = (
        "_over",
        "_shut_out",
        "_slots",
        "abandoned",
        "begun",
        "lease",
        "loop",
        "presence",
        "timer",
    )

    def __init__(self, lease: Lease, slots: Slots, loop: asyncio.AbstractEventLoop) -> None:
        # Asking asyncio for the loop is a system call.
        self.lease, self._slots, self.loop = lease, slots, loop
        self.begun: Begun | None = None
        self.presence: Presence | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.abandoned = False
        self._shut_out: tuple[tuple[int, int], ...] = ()
        self._over: asyncio.Future[None] | None = None

    def parked(self) -> "_Parked":
        """Keep the lane, and give up the turn slot meanwhile."""
        return _Parked(self._slots, self.lease.route)

    def abandon(self) -> None:
        """Stop the agent and hand the turn back: the lease is lost, or the worker is leaving."""
        self.abandoned = True
        self.end_wait()

    def shut_out(self, record_id: int, attempt: int) -> None:
        # Remembered, because the signal can overtake the answer from `begin`.
        self._shut_out += ((record_id, attempt),)
        if self.stopped:
            self.end_wait()

    @property
    def stopped(self) -> bool:
        if self.abandoned or not (self._shut_out and self.begun):
            return self.abandoned
        own, attempt = self.begun.record.id, self.begun.attempt
        return any(record == own and attempt <= latest for record, latest in self._shut_out)

    def wait(self) -> asyncio.Future[None]:
        self._over = self.loop.create_future()
        if self.stopped:
            self.end_wait()
        return self._over

    def end_wait(self, _: object = None) -> None:
        if self._over and not self._over.done():
            self._over.set_result(None)


async def _finish_saying(run: Run) -> None:
    """Whoever sends an interim message goes on to the reply behind it."""
    if run.presence and run.presence.sending:
        with run.parked():
            await asyncio.wait(run.presence.sending)


class Runner:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        storage: Storage,
        signals: Signals,
        announcer: Announcer,
        routing: Routing,
        agents: Agents,
        metrics: Metrics,
        tracing: Tracing,
        delivery: Delivery,
        watchdog: Watchdog,
        on_turn: OnTurn | None,
    ) -> None:
        self._settings, self._store, self._storage = settings, store, storage
        self._signals, self._announcer, self._routing = signals, announcer, routing
        self._agents, self._metrics, self._tracing = agents, metrics, tracing
        self._delivery, self._watchdog, self._on_turn = delivery, watchdog, on_turn
        saying = Saying(store, announcer, delivery, settings.turn_timeout_seconds)
        self._answering = Answering(settings, store, storage, agents, saying)
        self._commit = Committing(delivery.claim_s).commit
        self._groups = Groups(settings.lease_seconds, settings.max_concurrent_turns)
        self._files = FileBudget(settings.max_file_megabytes * 2**20)
        self._strays: set[asyncio.Task[Result]] = set()
        self._telling: set[asyncio.Task[None]] = set()
        self._typing_from = 0.0
        self._slow = Timers(min(TYPING_AFTER_S, settings.turn_timeout_seconds), self._when_slow)
        self._storing, self._gate = 0, asyncio.Semaphore(_COMMITS_AT_ONCE_IN_A_CROWD)

    async def run(self, run: Run) -> bool:
        """Run the lane's next turn and send its reply. Say whether it may have another."""
        begun = await self._begin(run)
        if isinstance(begun, Suspect):
            return await self._run_in_group(run, begun)
        if not isinstance(begun, Begun):
            if begun is Obstacle.UNKNOWN_ROUTE:
                # During a rolling upgrade another worker may know it; the sweep offers it again.
                log.warning("turn.route_unknown", thread=run.lease.lane)
            return begun is None
        room = FileRoom(self._files, begun.record.route, run.parked)
        try:
            result, committed = await self._run_and_commit(run, begun, room)
            return await self._follow_up(run, begun, result, committed)
        finally:
            room.close()

    async def _run_in_group(self, run: Run, suspect: Suspect) -> bool:
        with ExitStack() as stack:
            with self._groups.waiting(suspect, run.lease.route, self._store.clock()) as start:
                start.add_done_callback(run.end_wait)
                with run.parked():
                    await run.wait()
                if not start.done():
                    return True
                for record_id in (group := start.result()).joins:
                    await self._store.write(note_company, record_id)
                begun = await self._begin(run, group)
                if not isinstance(begun, Begun):
                    return begun is None
                room = FileRoom(self._files, begun.record.route, run.parked)
                stack.callback(room.close)
                ran = await self._run_and_commit(run, begun, room)
            # The next group does not wait for a provider.
            return await self._follow_up(run, begun, *ran)

    async def _begin(
        self, run: Run, group: Group | None = None
    ) -> Begun | Suspect | Obstacle | None:
        refreshed = False
        while not run.abandoned and not self._delivery.leaving:
            begun = await self._store.write(begin, Bid(run.lease.lane, self._routing.known, group))
            if isinstance(begun, Gathering):
                await asyncio.sleep(begun.wait_s)
            elif begun is Obstacle.UNKNOWN_ROUTE and not refreshed:
                await self._routing.refresh()
                refreshed = True
            else:
                return begun
        return None

    async def _follow_up(
        self, run: Run, begun: Begun, result: Result, committed: Committed
    ) -> bool:
        record = begun.record
        if committed.fate != "committed":
            await self._clean_up(result, committed)
            await _finish_saying(run)
            return committed.fate == "uncommitted"
        if self._on_turn:
            self._on_turn(result, committed)
        if result.status == "failed":
            log.error("turn.failed", record=record.id, thread=record.thread, reason=result.reason)
        elif result.wait:
            write = log.warning if result.ran else log.debug
            write("turn.put_back", record=record.id, thread=record.thread, reason=result.reason)
        else:
            log.info("turn.ended", record=record.id, thread=record.thread, status=result.status)
            self._answering.remember(result, committed)
        await self._announcer.tell(committed.news)
        if committed.head:
            # The lane is kept, so that a delete waits for the reply.
            with run.parked():
                await self._delivery.drain(committed.head)
        if run.presence and run.presence.sending:
            await _finish_saying(run)
        return begun.generation.last_id != record.id and result.status not in ("paused", "waiting")

    async def _run_and_commit(
        self, run: Run, begun: Begun, room: FileRoom
    ) -> tuple[Result, Committed]:
        run.begun, record, metrics = begun, begun.record, self._metrics
        began = self._store.clock()
        if begun.attempt == 1:
            metrics.observe(("turn_wait_seconds", record.route), began - record.accepted_at)
        metrics.running_turns += 1
        try:
            with self._tracing.span("message.turn", record.trace, record.route, record.id):
                result = await self._answer(run, begun, usage := Usage(), room)
                # A copy, since an agent that was left behind may go on reporting.
                result.usage = Usage(usage) if usage else None
                committed = await self._store_in_turn(result)
        finally:
            metrics.running_turns -= 1
        metrics.observe(("turn_seconds", record.route), self._store.clock() - began)
        outcome = committed.fate == "committed" and result.status
        metrics.counts["turns", record.route, outcome or committed.fate] += 1
        for model, (input_tokens, output_tokens) in usage.items():
            metrics.counts["tokens", record.route, model, "input"] += input_tokens
            metrics.counts["tokens", record.route, model, "output"] += output_tokens
        return result, committed

    def _may_show_typing(self) -> bool:
        """A courtesy must not take the capacity, or the provider's patience, that replies need."""
        now = time.monotonic()
        self._typing_from = max(self._typing_from, now - 1)
        if allowed := self._typing_from < now:
            self._typing_from += 1 / _TYPING_STARTS_A_SECOND
        return allowed

    async def _answer(self, run: Run, begun: Begun, usage: Usage, room: FileRoom) -> Result:
        """The agent runs in a task of its own, so that one which ignores its cancellation can be
        left behind."""
        if reason := begun.hopeless:
            return failure(begun, reason)
        if begun.over_budget:
            return over_budget(begun, begun.over_budget)
        if begun.must_wait:
            record, now = begun.record, self._store.clock()
            return wait_until(begun, record.reason or AGENT_DOWN, record.retry_at or now, now)
        timeout_s = self._settings.turn_timeout_seconds
        run.presence = presence = Presence(self._store, self._signals, self._announcer, begun)
        task = run.loop.create_task(self._answering.answer(begun, presence, usage, room))
        task.add_done_callback(run.end_wait)
        self._slow.set(slow := (run, room, time.monotonic()))
        try:
            await run.wait()
        finally:
            self._slow.cancel(slow)
            if run.timer:
                run.timer.cancel()
            task.remove_done_callback(run.end_wait)
            if not (finished := task.done()):
                task.cancel(WITHDRAWN if run.stopped and not run.abandoned else None)
                self._strays.add(task)
                task.add_done_callback(self._strays.discard)
            await presence.end()
        if finished:
            return (
                failure(begun, "the agent cancelled itself") if task.cancelled() else task.result()
            )
        if run.stopped:
            return Result(begun, excused=self._delivery.leaving)
        return failure(begun, f"the turn passed its deadline of {timeout_s:g} s")

    def _when_slow(self, slow: tuple[Run, FileRoom, float]) -> None:
        run, room, began = slow
        begun = run.begun
        assert begun is not None
        typing = begun.route.typing and begun.generation.mode == "agent"
        if typing and run.presence and self._may_show_typing():
            run.presence.start_typing()
        if self._settings.turn_timeout_seconds > endings.DELAYED_AFTER_S:
            left_s = began + endings.DELAYED_AFTER_S - time.monotonic()
            run.timer = run.loop.call_later(left_s, self._when_delayed, run, begun, room, began)
        else:
            self._look_at_deadline(run, begun, room, began)

    def _when_delayed(self, run: Run, begun: Begun, room: FileRoom, began: float) -> None:
        shown = (
            run.presence and run.presence.length and (begun.route.drafts or begun.route.read_back)
        )
        if begun.generation.mode == "agent" and not (shown or begun.unprompted):
            self._telling.add(task := run.loop.create_task(self._tell_of_delay(begun)))
            task.add_done_callback(self._telling.discard)
        self._look_at_deadline(run, begun, room, began)

    async def _tell_of_delay(self, begun: Begun) -> None:
        with suppress(UnavailableError):
            await self._announcer.tell(await self._store.transact(tell_of_delay, begun))

    def _look_at_deadline(self, run: Run, begun: Begun, room: FileRoom, began: float) -> None:
        left_s = began + self._settings.turn_timeout_seconds - time.monotonic()
        if left_s <= 0:
            left_s += room.waited_s + self._watchdog.delay_s(begun.record.id, began)
        if left_s > 0:
            run.timer = run.loop.call_later(left_s, self._look_at_deadline, run, begun, room, began)
        else:
            run.end_wait()

    async def _store_in_turn(self, result: Result) -> Committed:
        """When thousands of turns end together, new messages and turns must not queue behind all
        their commits, or they start together too and the pile-up repeats."""
        self._storing += 1
        try:
            if self._storing <= _CROWD:
                return await self._commit_result(result)
            async with self._gate:
                return await self._commit_result(result)
        finally:
            self._storing -= 1

    async def _commit_result(self, result: Result) -> Committed:
        store = self._store
        for_s = self._settings.turn_timeout_seconds
        try:
            return await store.write_through_outage(self._commit, result, for_s)
        except UnavailableError:
            raise
        except Exception as error:
            # Running the agent again would most likely end the same way, for ever.
            failed = failure(
                result.begun, f"the turn could not be stored: {describe(error)}", (), error
            )
            failed.usage = result.usage
            return await store.write(self._commit, failed)

    async def _clean_up(self, result: Result, committed: Committed) -> None:
        record = result.begun.record
        log.info(f"turn.{committed.fate}", record=record.id, thread=record.thread)
        staged = [*result.messages, *result.completed]
        await hosted.unstage(self._storage, record.generation_id, staged)
        if committed.fate == "deleted" or committed.overtaken:
            # The agent may have written its own checkpoint after an erasure had cleared it.
            async with asyncio.timeout(self._settings.turn_timeout_seconds):
                await self._agents.forget(
                    [result.begun.route.config.agent], result.begun.generation.key
                )
