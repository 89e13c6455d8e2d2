"""Claiming lanes, up to the worker's number of turn slots."""

import asyncio
from contextlib import ExitStack

import structlog

from bridge.config.settings import Settings
from bridge.lanes.base import Lanes, Lease, Signals
from bridge.lanes.leases import Leases
from bridge.runtime.news import Subject
from bridge.runtime.routing import Routing
from bridge.store import Store
from bridge.threads.records import live_records
from bridge.turn.runner import Run, Runner
from bridge.values.errors import LanesUnavailableError, UnavailableError
from bridge.values.failures import describe

from .room import Room

log = structlog.get_logger()

_RECONNECT_S = 0.25


class Consumer:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        lanes: Lanes,
        leases: Leases,
        signals: Signals,
        routing: Routing,
        runner: Runner,
    ) -> None:
        self._store, self._lanes, self._leases = store, lanes, leases
        self._signals, self._routing, self._runner = signals, routing, runner
        self._tasks: dict[Run, asyncio.Task[None]] = {}
        self._by_lane: dict[str, Run] = {}
        self._may_claim = asyncio.Event()
        self._short_of_room = False
        self._signals_missed = asyncio.Event()
        self.room = Room(settings.max_concurrent_turns, self._room_grew)

    async def claim_forever(self) -> None:
        """A full worker listens too, for a route that has less than its share."""
        listening: asyncio.Task[None] | None = None
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as group:
            while True:
                self._may_claim.clear()
                self._short_of_room = True
                offer = self.room.offer(len(self._routing.known))
                try:
                    leases = await self._lanes.claim(offer)
                except LanesUnavailableError:
                    await asyncio.sleep(_RECONNECT_S)
                    continue
                for lease in leases:
                    self._start(lease, loop)
                if len(leases) < offer.most:
                    self._short_of_room = False
                    self._may_claim.clear()
                elif leases:
                    continue
                if listening is None or listening.done():
                    listening = group.create_task(self._wait_for_lanes())
                await self._may_claim.wait()

    async def _wait_for_lanes(self) -> None:
        try:
            await self._lanes.wait()
        except LanesUnavailableError:
            await asyncio.sleep(_RECONNECT_S)
        self._may_claim.set()

    def _room_grew(self) -> None:
        if self._short_of_room:
            self._may_claim.set()

    def _start(self, lease: Lease, loop: asyncio.AbstractEventLoop) -> None:
        if earlier := self._by_lane.get(lease.lane):
            earlier.abandon()
        self._by_lane[lease.lane] = run = Run(lease, self.room, loop)
        self._leases.keep(lease, run.abandon)
        self.room.take(lease.route)
        self._tasks[run] = loop.create_task(self._work_on(run))

    async def listen_forever(self) -> None:
        """Pass signals on to the turns that they are for."""
        signals = self._signals
        with ExitStack() as watches:
            for subject, callback in ((Subject.STOP, self._stop), (Subject.REPLAY, self._replay)):
                watches.enter_context(signals.watch(subject, None, callback))
                await signals.subscribe(subject)
            while await self._signals_missed.wait():
                self._signals_missed.clear()
                await self._stop_those_shut_out()

    async def finish(self, grace_s: float, hand_back_s: float) -> None:
        """Let running turns end within the grace period, and hand the rest back."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=grace_s)
        for run in self._tasks:
            run.abandon()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=hand_back_s)
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def _work_on(self, run: Run) -> None:
        lane, more = run.lease.lane, False
        try:
            more = await self._runner.run(run)
        except Exception as error:
            # The record is still open, or its reply still claimed, so the sweep takes it from here.
            log.error("turn.interrupted", thread=lane, error=describe(error))
        finally:
            if self._by_lane.get(lane) is run:
                del self._by_lane[lane]
            self._leases.let_go(run.lease, more=more)
            del self._tasks[run]
            self.room.free(run.lease.route)

    def _stop(self, lane: str, payload: str | None) -> None:
        if payload is None:
            self._signals_missed.set()
        elif run := self._by_lane.get(lane):
            record_id, attempt = payload.split(":")
            run.shut_out(int(record_id), int(attempt))

    def _replay(self, lane: str, _: str | None) -> None:
        if (run := self._by_lane.get(lane)) and run.presence:
            run.presence.replay()

    async def _stop_those_shut_out(self) -> None:
        begun = {run.begun.record.id: (run, run.begun) for run in self._tasks if run.begun}
        try:
            rows = await self._store.query(live_records, list(begun))
        except UnavailableError:
            return
        for record_id, (run, turn) in begun.items():
            row = rows.get(record_id)
            if row is None or row.status != "accepted" or row.attempt != turn.attempt:
                run.shut_out(record_id, turn.attempt)
