"""The worker's jobs. Each is a wake-up for a row that is due, and is safe to repeat or lose."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from bridge.admin.returning import hand_back
from bridge.delivery.releasing import Releasing
from bridge.gateway import Gateway
from bridge.history import erasing
from bridge.lanes.base import Handler
from bridge.runtime.news import Job
from bridge.turn import outages
from bridge.turn.presence import drop_draft
from bridge.values.errors import UnavailableError
from bridge.values.failures import describe
from bridge.values.outages import backoff_s

from .clock import follow_clock
from .sweep import sweep, tidy

log = structlog.get_logger()

_SWEEPS_A_TIDY = 12
_CALL_FORGET = (Job.TEAR_DOWN, Job.FORGET_AGAIN, Job.ERASE, Job.DELETE_ROUTE)
_FAILURES_KEPT_S = 3600


class JobRunner:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._running: set[tuple[str, int]] = set()
        self._failing: dict[tuple[Job, int], tuple[float, float]] = {}
        """Since when a job has failed, and when to try it next. Longest untried first."""
        self._sending: set[asyncio.Task[object]] = set()
        sweep_s = gateway.settings.sweep_seconds
        rare = (Job.TIDY, Job.EXPIRE_RECORDS, Job.FORGET_IDLE)
        self._periods = {Job.SWEEP: sweep_s} | dict.fromkeys(rare, sweep_s * _SWEEPS_A_TIDY)
        if gateway.sealer.old:
            self._periods[Job.SEAL_AGAIN] = sweep_s
        self._handlers: dict[Job, Callable[[int], Awaitable[object]]] = {
            Job.SWEEP: lambda _: self._sweep(settled_s=sweep_s / 5),
            Job.TIDY: lambda _: tidy(gateway.store),
            Job.RETRY_TURN: partial(outages.wake_turn, gateway.store, gateway.announcer),
            Job.PROBE: partial(outages.probe, gateway.store, gateway.announcer),
            Job.DELIVER: gateway.delivery.deliver,
            Job.RELEASE: Releasing(gateway.store, gateway.routing, gateway.delivery).release,
            Job.EXPIRE_QUESTION: gateway.takeover.expire_question,
            Job.HAND_BACK: partial(hand_back, gateway.store, gateway.announcer, gateway.routing),
            Job.SEND_SCHEDULED: gateway.sending.send_scheduled,
            Job.WAKE_AGENTS: gateway.waking.wake,
            Job.DROP_DRAFT: partial(drop_draft, gateway.store, gateway.routing),
            Job.TEAR_DOWN: gateway.eraser.tear_down,
            Job.FORGET_AGAIN: gateway.eraser.forget_again,
            Job.ERASE: gateway.erasures.finish,
            Job.DELETE_ROUTE: gateway.routes.finish_deleting,
            Job.SEAL_AGAIN: lambda _: gateway.routes.seal_again(sweep_s),
            Job.EXPIRE_RECORDS: lambda _: gateway.retention.expire_records(),
            Job.FORGET_IDLE: lambda _: gateway.retention.forget_idle_threads(),
            Job.FINISH_REDACTION: partial(erasing.finish_erasure, gateway.storage),
        }

    async def run_forever(self) -> None:
        handlers: dict[str, Handler] = {job: partial(self._run, job) for job in self._handlers}
        async with asyncio.TaskGroup() as group:
            group.create_task(self._gateway.jobs.run(handlers))
            for job, period_s in self._periods.items():
                group.create_task(self._repeat(job, period_s))
            with suppress(UnavailableError):
                await self._sweep(settled_s=0)

    async def finish_sends(self, timeout_s: float) -> None:
        """Cancelling a send would leave its outcome unknown, and the reply to be repeated."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=timeout_s)

    async def _sweep(self, settled_s: float) -> None:
        gateway = self._gateway
        await follow_clock(gateway.store, gateway.delivery.longest_claim_s)
        await sweep(
            gateway.settings,
            gateway.store,
            gateway.lanes,
            gateway.jobs,
            gateway.routing.known,
            settled_s=settled_s,
        )

    async def _repeat(self, job: Job, period_s: float) -> None:
        """Every worker defers the same due times, so each runs once among them all."""
        while True:
            due_at = (math.floor(time.time() / period_s) + 1) * period_s
            with suppress(UnavailableError):
                await self._gateway.jobs.defer(job, 0, due_at)
            await asyncio.sleep(min(due_at - time.time(), period_s))

    async def _run(self, job: Job, row_id: int) -> None:
        # Each sweep offers a slow job again. These two keep their own runs apart.
        if job not in (Job.DELIVER, Job.WAKE_AGENTS) and (job, row_id) in self._running:
            return
        since, retry_at = self._failing.get((job, row_id), (0, 0))
        if time.monotonic() < retry_at:
            return
        self._failing.pop((job, row_id), None)
        self._running.add((job, row_id))
        if job in (Job.DELIVER, Job.RELEASE, Job.SEND_SCHEDULED) and (
            task := asyncio.current_task()
        ):
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
        try:
            await self._handlers[job](row_id)
        except Exception as error:
            log.error("job.failed", job=job, row=row_id, error=describe(error))
            if job in _CALL_FORGET:
                self._back_off(job, row_id, since)
        finally:
            self._running.discard((job, row_id))

    def _back_off(self, job: Job, row_id: int, since: float) -> None:
        now, failing = time.monotonic(), self._failing
        since = since or now
        failing[job, row_id] = since, now + backoff_s(now - since)
        # Those that another process has finished are never offered again.
        while failing[oldest := next(iter(failing))][1] < now - _FAILURES_KEPT_S:
            del failing[oldest]
