import asyncio
import inspect
import signal
from contextlib import contextmanager

import redis

from bridge.lanes.base import Offer
from bridge.values.errors import LanesUnavailableError


async def soon(awaitable):
    async with asyncio.timeout(20):
        return await awaitable


async def until(condition):
    async with asyncio.timeout(20):
        while True:
            met = condition()
            if await met if inspect.isawaitable(met) else met:
                return
            await asyncio.sleep(0.01)


def is_blocked(lanes, url):
    """Whether a claim has found nothing, and waits."""
    if url is None:
        return lanes._became_ready._waiters
    with redis.Redis.from_url(url) as admin:
        return admin.info("clients")["blocked_clients"]


async def answers(lanes):
    try:
        return await lanes.inspect("any")
    except LanesUnavailableError:
        return None


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


class Recorder(list):
    """A signal's callback, or through `handle` a job's handler, that keeps what it is given."""

    def __call__(self, key, payload):
        self.append((key, payload))

    async def handle(self, row_id):
        self.append(row_id)


async def claim(lanes, most):
    """Waits for at least one lane, as a worker does."""
    while not (leases := await lanes.claim(Offer(most))):
        await lanes.wait()
    return leases


def on_one_route(lanes):
    return dict.fromkeys(lanes, "main")
