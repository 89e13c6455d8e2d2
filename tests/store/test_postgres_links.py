"""What may stand between a gateway and PostgreSQL: a pooler, or a path that goes silent."""

import asyncio
import time
from contextlib import suppress

import pytest
from sqlalchemy import func, select

from bridge import testing
from bridge.store import contents, open_store, postgres_link
from bridge.values.errors import ConfigError, StoreUnavailableError
from tests.support.cluster import until
from tests.support.relay import Relay
from tests.support.servers import PgBouncer, PostgresServer


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(postgres_link, "_PING_EVERY_S", 0.1)
    monkeypatch.setattr(postgres_link, "_SILENT_S", 2)


def value(store, expression):
    return store.query(lambda tx: tx.scalars(select(expression))[0])


async def in_recovery(store):
    with suppress(StoreUnavailableError):
        return await value(store, func.pg_is_in_recovery())


async def test_a_gateway_answers_through_a_stock_pgbouncer(postgres):
    with PgBouncer(postgres) as pooler:
        url = pooler.new_database()
        async with testing.gateway(database_url=url) as bot:
            records = await asyncio.gather(*(bot.say("hi", user=f"u{n}") for n in range(100)))
            assert {record.status for record in records} == {"answered"}
            assert await value(bot.gateway.store, func.current_setting("jit")) == "off"
            async with open_store(url) as second:
                assert not await second.engine.try_deployment_lock(shared=False)


@pytest.mark.parametrize("mode", ["transaction", "statement"])
@pytest.mark.parametrize("rotates", [0, 1])
async def test_a_pooler_that_shares_sessions_is_refused_by_name(postgres, mode, rotates):
    with PgBouncer(postgres, pool_mode=mode, server_round_robin=rotates, min_pool_size=2) as pooler:
        url = pooler.new_database()
        for _ in range(5):
            with pytest.raises(ConfigError, match=f"{mode}.*pool_mode = session"):
                async with open_store(url):
                    pass


async def test_an_option_that_the_pooler_refuses_is_named(postgres):
    with PgBouncer(postgres) as pooler, pytest.raises(ConfigError, match=r"pooler.*search_path"):
        async with open_store(f"{pooler.new_database()}?search_path=bridge"):
            pass


async def test_intake_is_back_after_its_connections_go_silent(postgres):
    async def post(number):
        message = {"user": f"u{number}", "text": "hi", "id": str(number), "wait_seconds": 20}
        return (await bot.call("POST", "messages", json=message)).status

    async def answered(number):
        while (status := await post(number)) == 503:
            await asyncio.sleep(0.1)
        return status

    url = postgres.new_database()
    async with (
        Relay(postgres.port) as relay,
        testing.gateway(database_url=relay.ahead_of(url)) as bot,
    ):
        assert set(await asyncio.gather(*map(post, range(20)))) == {200}
        relay.go_silent()
        # Well short of a statement's own timeout.
        async with asyncio.timeout(40):
            assert set(await asyncio.gather(*map(answered, range(20, 40)))) == {200}
        async with open_store(url) as second:
            assert not await second.engine.try_deployment_lock(shared=False)


async def test_a_process_stands_back_if_another_took_the_new_primary(postgres, impatient):
    with PostgresServer() as standby:
        url = standby.new_database(postgres.new_database().rpartition("/")[2])
        async with Relay(standby.port) as relay:
            through, relay.target_port = relay.ahead_of(url), postgres.port
            async with open_store(through) as first:
                assert await first.engine.try_deployment_lock(shared=False)
                async with open_store(url) as second, asyncio.timeout(40):
                    assert await second.engine.try_deployment_lock(shared=False)
                    relay.target_port = standby.port
                    relay.go_silent()
                    with pytest.raises(StoreUnavailableError):
                        await first.query(contents.get, [1])
                    with pytest.raises(StoreUnavailableError, match="another process"):
                        await first.query(contents.get, [1])
                async with asyncio.timeout(40):
                    while True:
                        with suppress(StoreUnavailableError):
                            assert await first.query(contents.get, [1]) == {}
                            break


async def test_silence_holds_up_neither_a_cancelled_call_nor_closing(postgres, impatient):
    async with (
        Relay(postgres.port) as relay,
        asyncio.timeout(40),
        open_store(relay.ahead_of(postgres.new_database())) as store,
    ):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.5):
                await store.query(lambda tx: relay.go_silent() or tx.scalars(select(func.now())))
        assert await asyncio.gather(*(value(store, func.pi()) for _ in range(12)))
        relay.go_silent()


async def test_neither_a_slow_statement_nor_a_blocked_loop_is_taken_for_silence(
    postgres, impatient
):
    async with open_store(postgres.new_database()) as store:
        slow = asyncio.ensure_future(value(store, func.pg_sleep(5).is_not(None)))
        await value(store, func.pi())
        time.sleep(2.5)
        assert await slow


async def test_a_process_leaves_a_primary_that_came_back_as_a_replica(postgres, impatient):
    async def writes():
        with suppress(StoreUnavailableError):
            return await store.transact(lambda tx: list(tx.new_ids(1)))

    url = postgres.new_database()
    async with open_store(url):
        pass
    with PostgresServer() as old:
        old_url = old.new_database(url.rpartition("/")[2])
        async with Relay(old.port) as relay, open_store(relay.ahead_of(old_url)) as store:
            assert await store.engine.try_deployment_lock(shared=False)
            await asyncio.to_thread(old.stop)
            (old.folder / "data/standby.signal").touch()
            await asyncio.to_thread(old.start)
            await until(lambda: in_recovery(store))
            relay.target_port = postgres.port
            await until(writes)
