"""Opens lanes, signals and jobs, in this process or on Redis."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from bridge.lanes.base import Coordination
from bridge.lanes.jobs import LocalJobs
from bridge.lanes.local_lanes import LocalLanes
from bridge.lanes.signals import LocalSignals
from bridge.values.errors import ConfigError, LanesUnavailableError


@asynccontextmanager
async def open_coordination(
    redis_url: str | None, *, namespace: str, lease_s: float
) -> AsyncIterator[Coordination]:
    """This succeeds while Redis is down, but refuses one that can never serve.

    Installations that share a Redis see nothing of each other if their namespaces differ.
    """
    if redis_url is None:
        yield Coordination(LocalLanes(lease_s), LocalSignals(), LocalJobs())
        return

    from bridge.lanes.redis_jobs import RedisJobs
    from bridge.lanes.redis_lanes import RedisLanes
    from bridge.lanes.redis_link import ClusterModeError, RedisLink
    from bridge.lanes.redis_signals import RedisSignals

    async with AsyncExitStack() as stack:
        link = RedisLink(redis_url)
        lanes = RedisLanes(link, namespace, lease_s)
        signals = RedisSignals(link, namespace)
        jobs = RedisJobs(link, namespace)
        for part in (link, lanes, signals, jobs):
            stack.push_async_callback(part.aclose)
        with suppress(LanesUnavailableError):
            try:
                await link.check()
            except ClusterModeError as error:
                raise ConfigError(str(error)) from None
        yield Coordination(lanes, signals, jobs)


async def eviction_policy(redis_url: str) -> str | None:
    """Redis's `maxmemory-policy`, or None if it cannot be read."""
    from bridge.lanes.redis_link import RedisLink

    link = RedisLink(redis_url)
    try:
        # Hosted servers usually refuse CONFIG, but not INFO.
        async with link.call() as redis:
            policy: str | None = (await redis.info("memory")).get("maxmemory_policy")
    except LanesUnavailableError:
        return None
    finally:
        await link.aclose()
    return policy
