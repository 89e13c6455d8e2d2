"""The worker's life: start its parts, and wind them down in order."""

import asyncio

import structlog

from bridge.gateway import Gateway
from bridge.lanes.backends import eviction_policy
from bridge.turn.runner import Runner

from .consumer import Consumer
from .jobs import JobRunner
from .listeners import Listeners
from .stranded import Stranded

log = structlog.get_logger()

_HAND_BACK_S = 3


async def run_worker(gateway: Gateway, stopping: asyncio.Event) -> None:
    """Work until `stopping` is set; then finish running turns within the grace period."""
    consumer, jobs = (
        Consumer(
            gateway.settings,
            gateway.store,
            gateway.lanes,
            gateway.leases,
            gateway.signals,
            gateway.routing,
            Runner(
                gateway.settings,
                gateway.store,
                gateway.storage,
                gateway.signals,
                gateway.announcer,
                gateway.routing,
                gateway.agents,
                gateway.metrics,
                gateway.tracing,
                gateway.delivery,
                gateway.watchdog,
                gateway.on_turn,
            ),
        ),
        JobRunner(gateway),
    )
    stranded = Stranded(
        gateway.settings, gateway.store, gateway.announcer, gateway.monitoring, gateway.routing
    )
    async with asyncio.TaskGroup() as group:
        taking = [
            group.create_task(consumer.claim_forever()),
            group.create_task(
                Listeners(
                    gateway.store, gateway.leases, gateway.routing, gateway.intake, gateway.metrics
                ).run_forever()
            ),
            group.create_task(stranded.watch_forever()),
            group.create_task(_warn_of_eviction(gateway.settings.redis_url)),
        ]
        helping = [
            group.create_task(consumer.listen_forever()),
            group.create_task(jobs.run_forever()),
        ]
        log.info("worker.started", slots=gateway.settings.max_concurrent_turns)
        grace_s = 0.0
        try:
            await stopping.wait()
            grace_s = gateway.settings.shutdown_grace_seconds
        finally:
            log.info("worker.stopping", running=consumer.room.running)
            gateway.delivery.leaving = True
            for task in taking:
                task.cancel()
            await asyncio.gather(
                consumer.finish(grace_s, _HAND_BACK_S), jobs.finish_sends(grace_s + _HAND_BACK_S)
            )
            for task in helping:
                task.cancel()


async def _warn_of_eviction(redis_url: str | None) -> None:
    if redis_url and (policy := await eviction_policy(redis_url)) not in (None, "noeviction"):
        log.warning(
            "redis.may_evict",
            policy=policy,
            why="an evicted lane delays its thread; set maxmemory-policy noeviction",
        )
