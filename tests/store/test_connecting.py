import asyncio

import pytest

from bridge.store import contents, open_store
from bridge.values.errors import ConfigError, StoreUnavailableError
from tests.support.servers import PostgresServer


@pytest.mark.parametrize(
    "options",
    [
        "sslmode=prefer&channel_binding=prefer&gssencmode=disable",
        "sslmode=disable&supa=base-pooler.x&pgbouncer=true",
        "connect_timeout=10&keepalives_idle=30&options=-c%20search_path%3Dpublic",
        "application_name=ada@desk",
    ],
)
async def test_options_that_hosts_add_for_other_clients_are_accepted(postgres, options):
    async with open_store(f"{postgres.new_database()}?{options}") as store:
        assert await store.query(contents.get, [1]) == {}


@pytest.mark.parametrize("mark", "/?#")
async def test_a_password_that_breaks_its_url_is_not_quoted(postgres, mark):
    url = f"postgres://127.0.0.1:violet{mark}otter@127.0.0.1:{postgres.port}/db"
    with pytest.raises(ConfigError, match="percent-encode") as raised:
        async with open_store(url):
            pass
    assert "violet" not in str(raised.value)


async def test_options_are_not_taken_for_part_of_a_sqlite_files_name(sqlite_url):
    with pytest.raises(ConfigError, match="no options"):
        async with open_store(f"{sqlite_url}?timeout=5"):
            pass


async def test_only_one_process_goes_on_alone_after_postgresql_restarts():
    async def restart():
        await asyncio.to_thread(server.stop)
        await asyncio.to_thread(server.start)

    with PostgresServer() as server:
        url = server.new_database()
        async with open_store(url) as first:
            assert await first.engine.try_deployment_lock(shared=False)
            async with open_store(url) as second:
                assert not await second.engine.try_deployment_lock(shared=False)
                await restart()
                await asyncio.gather(*(first.query(contents.get, [1]) for _ in range(3)))
                assert not await second.engine.try_deployment_lock(shared=False)
                await restart()
                assert await second.engine.try_deployment_lock(shared=False)
                with pytest.raises(StoreUnavailableError, match="another process"):
                    await first.query(contents.get, [1])
            async with asyncio.timeout(30):
                while not await first.engine.try_deployment_lock(shared=False):
                    await asyncio.sleep(0.01)
            assert await first.query(contents.get, [1]) == {}
