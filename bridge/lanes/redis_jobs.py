"""Jobs on arq, which is imported only once a job is deferred or run.

Each kind of job is an arq function, called with row ids. Enqueuing and running one costs several
turns' worth of CPU, so rows that are deferred together and fall due together share a call.

A turn is not a job: arq keeps no order per key, polls, and keeps a killed job locked until its
timeout. One job takes about 1.2 ms of CPU to queue and run.
"""

import asyncio
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import structlog

from bridge.lanes.base import Handler
from bridge.lanes.jobs import Start, running
from bridge.lanes.redis_link import TIMEOUT_S, RedisLink, close_pool, stop
from bridge.values.batching import Batcher

if TYPE_CHECKING:
    from arq.connections import ArqRedis
    from arq.worker import Function, Worker
    from redis.asyncio import ConnectionPool

log = structlog.get_logger()

POLL_S = 0.25
RESTART_S = 0.5
SOCKET_TIMEOUT_S = 5.0
# Few enough that a crowd of rows is spread over the workers.
ROWS_A_JOB = 200
# A row may wait for others in its job for one poll, and this share of its own wait.
LATE_SHARE = 0.05
# arq rounds both its clock and the wait to a millisecond.
ROUNDING_S = 0.002

Deferral = tuple[str, int, float]


class RedisJobs:
    def __init__(self, link: RedisLink, namespace: str) -> None:
        self._link = link
        self._queue = f"{namespace}:jobs"
        self._deferrals: Batcher[Deferral, None] = Batcher(self._enqueue, most=10_000)
        self._enqueuing: set[asyncio.Task[object]] = set()
        self._interrupted = False

    async def defer(self, name: str, row_id: int, due_at: float) -> None:
        await self._deferrals.submit((name, row_id, due_at))

    async def run(self, handlers: Mapping[str, Handler]) -> None:
        # arq logs every job, and errors with their text.
        logging.getLogger("arq").setLevel(logging.CRITICAL)
        pool = self._link.new_pool(SOCKET_TIMEOUT_S)
        async with running(handlers) as start:
            try:
                while True:
                    await self._take_jobs(self._new_worker(pool, list(handlers), start))
                    # Its other connections may have gone silent too.
                    await close_pool(pool)
                    await asyncio.sleep(RESTART_S)
            finally:
                await close_pool(pool)

    async def aclose(self) -> None:
        await self._deferrals.idle()
        await _wind_down(self._enqueuing)

    @cached_property
    def _arq(self) -> "ArqRedis":
        from arq.connections import ArqRedis

        return ArqRedis(self._link.pool, job_serializer=_dumps, default_queue_name=self._queue)

    async def _enqueue(self, deferrals: list[Deferral]) -> list[None]:
        for job in _shared_jobs(deferrals, time.time()):
            await self._enqueue_job(job)
        return [None] * len(deferrals)

    async def _enqueue_job(self, job: list[Deferral]) -> None:
        names, row_ids, due_times = zip(*job, strict=True)
        job_id = f"{self._queue}:{blake2b(repr(job).encode(), digest_size=12).hexdigest()}"
        wait_s = max(max(due_times) - time.time() + ROUNDING_S, 0)
        enqueue = partial(self._arq.enqueue_job, _job_id=job_id, _defer_by=wait_s)
        async with self._link.call():
            # Cancelled halfway, it waits for Redis again to undo its WATCH. The caller must not.
            task = asyncio.create_task(enqueue(names[0], *row_ids))
            self._enqueuing.add(task)
            task.add_done_callback(self._enqueuing.discard)
            try:
                await asyncio.shield(task)
            finally:
                task.cancel()

    def _new_worker(self, pool: "ConnectionPool", names: list[str], start: Start) -> "Worker":
        from arq.connections import ArqRedis
        from arq.worker import Worker, func

        def function(name: str) -> "Function":
            async def note(ctx: dict[Any, Any], *row_ids: Any, **_: Any) -> None:
                ctx["due"] = [(name, row_id) for row_id in row_ids]

            return func(note, name=name)

        # A handler starts once arq has finished with its job. So a killed handler leaves no lock,
        # a slow one takes no slot, and one that defers its own job again is not ignored.
        async def start_noted(ctx: dict[Any, Any]) -> None:
            for name, row_id in ctx.get("due", ()):
                start(name, row_id)

        async def connected(ctx: dict[Any, Any]) -> None:
            self._interrupted = False

        return Worker(
            [function(name) for name in names],
            redis_pool=ArqRedis(pool),
            queue_name=self._queue,
            on_startup=connected,
            after_job_end=start_noted,
            job_serializer=_dumps,
            job_deserializer=json.loads,
            job_timeout=SOCKET_TIMEOUT_S,
            keep_result=0,
            handle_signals=False,
            poll_delay=POLL_S,
            queue_read_limit=1000,
        )

    async def _take_jobs(self, worker: "Worker") -> None:
        """Run the worker until it fails, as it does whenever Redis stops."""
        polling = asyncio.create_task(worker.async_run())
        try:
            await asyncio.shield(polling)
        except Exception as error:
            if not self._interrupted:
                log.warning("jobs.interrupted", error=type(error).__name__)
            self._interrupted = True
        finally:
            await stop(polling)
            # `Worker.close` would cancel these, and so leave their jobs locked.
            await _wind_down(worker.tasks.values())


async def _wind_down(tasks: Collection[asyncio.Task[Any]]) -> None:
    if tasks:
        await asyncio.wait(tasks, timeout=TIMEOUT_S)
        await stop(*tasks)


def _shared_jobs(deferrals: list[Deferral], now: float) -> Iterator[list[Deferral]]:
    """Spans of time widen with the wait, so an hour of due times makes about 130 jobs at most."""
    spans: dict[tuple[str, int], set[Deferral]] = defaultdict(set)
    for name, row_id, due_at in deferrals:
        span = math.ceil(math.log1p(max(due_at - now, 0) * LATE_SHARE / POLL_S) / LATE_SHARE)
        # Plain types, since a job's id is made from how they print.
        spans[name, span].add((str(name), row_id, float(due_at)))
    for rows in map(sorted, spans.values()):
        yield from (rows[n : n + ROWS_A_JOB] for n in range(0, len(rows), ROWS_A_JOB))


def _dumps(value: dict[str, Any]) -> bytes:
    # The result of a job that arq itself fails, which it never stores, is an exception.
    return json.dumps(value, default=lambda other: type(other).__name__).encode()
