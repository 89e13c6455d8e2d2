"""On PostgreSQL, a lock that another process keeps holds up only the items that need it."""

import asyncio
from contextlib import asynccontextmanager

import asyncpg
import pytest

from bridge import testing
from bridge.store import open_store, passes_over, passing
from bridge.store.postgres import _key
from tests.gateway.driving import Gated, ended, post, until

BUSY, FREE = "f" * 32, "1" * 32
_QUEUED = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"


@pytest.fixture
def url(postgres, monkeypatch):
    monkeypatch.setattr(passing, "_PAUSES_S", (0, 0))
    return postgres.new_database()


@asynccontextmanager
async def frozen_with(url, digest):
    """Another process has this lock. Gives a way to wait until a transaction queues for it."""
    other = await asyncpg.connect(url)
    try:
        await other.execute("SELECT pg_advisory_lock($1)", _key(digest))
        yield lambda: until(lambda: other.fetch(_QUEUED))
    finally:
        await other.close()


def noting(written):
    @passes_over(lambda _, items: items)
    def operation(tx, items):
        tx.lock(digest for item in items for digest in item)
        written.extend(items)
        return [tx.now] * len(items)

    return operation


async def test_a_batch_goes_on_without_the_item_whose_lock_is_taken(url):
    written = []
    operation = noting(written)
    async with open_store(url) as store:
        async with frozen_with(url, BUSY) as queued:
            busy, free = (store.write(operation, [digest]) for digest in (BUSY, FREE))
            await asyncio.wait_for(free, 30)
            await queued()
            await asyncio.wait_for(store.write(operation, [FREE]), 30)
            assert written == [[FREE], [FREE]]
        await busy
    assert written == [[FREE], [FREE], [BUSY]]


async def test_an_item_that_was_passed_over_is_written_though_its_caller_has_gone(url):
    written = []
    async with open_store(url) as store, frozen_with(url, BUSY) as queued:
        store.write(noting(written), [BUSY]).cancel()
        await queued()
    assert written == [[BUSY]]


async def test_the_failure_of_an_item_that_was_passed_over_reaches_its_caller(url):
    async with open_store(url) as store:
        async with frozen_with(url, BUSY) as queued:
            failing = store.write(noting(None), [BUSY])
            await queued()
        with pytest.raises(AttributeError, match="extend"):
            await failing


async def test_a_transaction_that_waited_for_a_lock_reads_the_time_afresh(url):
    now = [100]
    async with open_store(url, clock=lambda: now[0]) as store:
        async with frozen_with(url, BUSY) as queued:
            waiting = store.write(noting([]), [BUSY])
            await queued()
            now[0] = 200
        assert await waiting == 200


async def test_a_thread_that_a_frozen_process_has_locked_holds_up_no_other(url, tmp_path):
    agent = Gated()
    async with testing.gateway(agent.reply, database_url=url, data_dir=tmp_path) as chat:
        locked = await post(chat, "slow", "amy")
        await agent.running()
        async with frozen_with(
            url, chat.gateway.store.digest("thread", "bridge:test:amy")
        ) as queued:
            agent.gate.set()
            await queued()
            assert (await asyncio.wait_for(chat.say("hi", user="zed"), 30)).status == "answered"
        assert (await ended(chat, locked))["status"] == "answered"
