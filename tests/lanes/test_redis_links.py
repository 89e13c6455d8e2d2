"""A Redis that cannot serve: one in cluster mode, or one whose connections have gone silent."""

import asyncio

import pytest
from redis import Redis

from bridge import testing
from bridge.lanes.base import Offer
from bridge.lanes.redis_link import RedisLink
from bridge.maintenance.checkup import examine
from bridge.values.errors import ConfigError, LanesUnavailableError
from tests.lanes.helpers import Recorder, until
from tests.support.relay import Relay
from tests.support.servers import RedisServer, free_port


def cluster_node():
    return RedisServer("--cluster-enabled", "yes", "--cluster-port", str(free_port()))


@pytest.mark.parametrize(("has_slots", "db"), [(True, "0"), (True, "1"), (False, "0")])
async def test_cluster_mode_is_refused_by_name(has_slots, db, monkeypatch, tmp_path):
    with cluster_node() as node, Redis(port=node.port, host="127.0.0.1") as admin:
        if has_slots:
            admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            await until(lambda: b"cluster_state:ok" in admin.execute_command("CLUSTER", "INFO"))
        url = node.url[:-1] + db
        with pytest.raises(ConfigError, match="cluster mode"):
            async with testing.gateway(redis_url=url):
                pass
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("BRIDGE_REDIS_URL", url)
        [finding] = [each async for each in examine() if each.check == "redis"]
        assert finding.level == "problem"
        assert "cluster mode" in finding.detail


async def test_a_cluster_that_was_down_at_the_start_is_named_by_each_call(connect):
    with cluster_node() as node:
        node.stop()
        process = await connect(node.url)
        node.start()
        with pytest.raises(LanesUnavailableError, match="cluster mode"):
            await process.lanes.wake("a", "main")


async def test_many_silent_connections_cost_one_timeout(redis_server):
    async def ping():
        try:
            async with link.call() as redis:
                return await redis.ping()
        except LanesUnavailableError:
            return False

    async with Relay(redis_server.port) as relay:
        link = RedisLink(relay.ahead_of(redis_server.url))
        await asyncio.gather(*(ping() for _ in range(40)))
        relay.go_silent()
        assert not await ping()
        # A timeout for each would take two minutes.
        await until(ping)
        assert all(await asyncio.gather(*(ping() for _ in range(10))))
        await link.aclose()


async def test_lanes_signals_and_jobs_are_back_after_silence(redis_server, connect, background):
    heard, ran = Recorder(), Recorder()
    direct = await connect(redis_server.url)
    async with Relay(redis_server.port) as relay:
        process = await connect(relay.ahead_of(redis_server.url))
        await process.signals.subscribe("answers")
        running = background(process.jobs.run({"retry": ran.handle}))
        await asyncio.gather(*(direct.jobs.defer("retry", 1, due) for due in range(10)))
        await until(lambda: 1 in ran)

        async def claimed():
            try:
                return await process.lanes.claim(Offer(1))
            except LanesUnavailableError:
                return None

        with process.signals.watch("answers", "key", heard):
            relay.go_silent()
            await direct.jobs.defer("retry", 2, 0)
            await direct.lanes.wake("a", "main")
            await until(claimed)
            await until(lambda: 2 in ran)
            await until(lambda: ("key", None) in heard)
        running.cancel()
