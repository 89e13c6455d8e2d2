import asyncio
import json
import random
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from arq.connections import ArqRedis
from redis.asyncio import ConnectionPool
from structlog.testing import capture_logs

from bridge.lanes import redis_jobs
from bridge.lanes.backends import eviction_policy
from bridge.lanes.base import LaneState, Lease, Offer
from bridge.values.errors import ConfigError, LanesUnavailableError
from tests.lanes.helpers import Recorder, answers, claim, frozen, on_one_route, soon, until
from tests.support.servers import free_port


@pytest.fixture
async def process(redis_server, connect):
    return await connect(redis_server.url)


def calls(admin, command):
    return admin.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


async def test_workers_share_the_tickets_and_never_a_lane(redis_server, connect, background, admin):
    held, done = set(), []

    async def work(lanes):
        while True:
            for lease in await claim(lanes, 3):
                assert lease.lane not in held
                held.add(lease.lane)
                await asyncio.sleep(0)
                held.remove(lease.lane)
                await lanes.release(lease)
                done.append(lease.lane)

    web, *workers = [(await connect(redis_server.url)).lanes for _ in range(4)]
    for lanes in workers:
        background(work(lanes))
    wanted = list("abcdefghij" * 30)
    for lane in wanted:
        await web.wake(lane, "main")
    await until(lambda: len(done) == len(wanted))
    assert sorted(done) == sorted(wanted)
    assert admin.keys() == ["test:bell"]


async def test_concurrent_callers_share_one_call(process, admin):
    await process.lanes.inspect("a")
    admin.config_resetstat()
    await asyncio.gather(*(process.lanes.wake(str(lane), "main") for lane in range(50)))
    await asyncio.gather(*map(process.lanes.release, await claim(process.lanes, 50)))
    assert calls(admin, "evalsha") == 3
    assert admin.info("stats")["total_commands_processed"] < 45

    for number in range(50):
        process.signals.send("answers", "key", str(number))
    await until(lambda: calls(admin, "publish"))
    assert calls(admin, "publish") == 1
    assert admin.keys() == ["test:bell"]


async def test_an_idle_claim_blocks_instead_of_polling(process, background, admin):
    with admin.monitor() as monitor:
        waiting = background(claim(process.lanes, 1))
        await until(lambda: admin.info("clients")["blocked_clients"])
        commands = (entry["command"].split() for entry in monitor.listen())
        read = next(words for words in commands if words[0] == "XREAD")
    assert int(read[read.index("BLOCK") + 1]) >= 1000
    await process.lanes.wake("a", "main")
    assert len(await soon(waiting)) == 1


async def test_lanes_work_on_after_keys_and_scripts_are_flushed(process, admin):
    lanes = process.lanes
    await lanes.wake("a", "main")
    [old] = await claim(lanes, 1)
    admin.flushall()
    admin.script_flush()
    await lanes.revive(on_one_route(["a"]))
    [new] = await soon(claim(lanes, 1))
    assert await lanes.renew([old, new]) == [old]


@pytest.mark.parametrize("key", ["lanes", "routes", "routes:main", "expiries", "bell"])
async def test_a_sweep_recovers_from_the_eviction_of_any_key(redis_server, connect, admin, key):
    lanes = (await connect(redis_server.url, lease_s=0.2)).lanes
    await lanes.revive(on_one_route(["a", "b"]))
    await claim(lanes, 1)
    assert admin.delete(f"test:{key}")
    served = set()

    async def all_served():
        await lanes.revive(on_one_route(sorted({"a", "b"} - served)))
        for lease in await lanes.claim(Offer(2)):
            served.add(lease.lane)
            await lanes.release(lease)
        return len(served) == 2 and set(admin.keys()) <= {"test:bell"}

    await until(all_served)


async def test_everything_may_start_before_redis_and_outlives_a_restart(
    redis_server, connect, background
):
    heard, ran = Recorder(), Recorder()
    redis_server.stop()
    process = await connect(redis_server.url)
    with capture_logs() as logs, process.signals.watch("answers", "key", heard):
        background(process.jobs.run({"retry": ran.handle}))
        await soon(process.signals.subscribe("answers"))
        for life in range(2):
            for call in (
                process.lanes.wake("a", "main"),
                claim(process.lanes, 1),
                process.lanes.renew([Lease("a", "token")]),
                process.jobs.defer("retry", 9, 0),
            ):
                with pytest.raises(LanesUnavailableError) as refusal:
                    await soon(call)
                assert str(redis_server.port) not in str(refusal.value)
            heard.clear()
            redis_server.start()
            await until(lambda: ("key", None) in heard)
            process.signals.send("answers", "key", "back")
            await process.jobs.defer("retry", life, 0)
            await process.lanes.wake("a", "main")
            assert len(await soon(claim(process.lanes, 1))) == 1
            await until(lambda life=life: ("key", "back") in heard and life in ran)
            redis_server.stop()
    assert str(redis_server.port) not in str(logs)


async def test_a_frozen_redis_costs_one_timeout_and_no_call_is_repeated(redis_server, process):
    lanes = process.lanes
    await lanes.inspect("a")
    with frozen(redis_server):
        # A timeout for each of these would take a minute.
        async with asyncio.timeout(20):
            for _ in range(60):
                with pytest.raises(LanesUnavailableError):
                    await lanes.wake("a", "main")
    await until(lambda: answers(lanes))
    assert (await lanes.inspect("a")).turn_tickets <= 1


async def test_watchers_learn_of_signals_that_could_not_be_sent(redis_server, process):
    heard = Recorder()
    await process.signals.subscribe("answers")
    with process.signals.watch("answers", "key", heard):
        with frozen(redis_server):
            process.signals.send("answers", "key", "lost")
            for _ in range(2):
                assert not await answers(process.lanes)
        await until(lambda: ("key", None) in heard)


async def test_a_worker_can_stop_while_redis_is_frozen(redis_server, process, background, admin):
    handlers = {"retry": Recorder().handle}
    tasks = [background(process.jobs.run(handlers)), background(claim(process.lanes, 1))]
    await until(lambda: calls(admin, "zrangebyscore") and admin.info()["blocked_clients"])
    with frozen(redis_server):
        await soon(process.signals.subscribe("answers"))
        for task in tasks:
            task.cancel()
        await soon(asyncio.wait(tasks))
    assert all(task.cancelled() for task in tasks)


async def test_a_blocked_event_loop_is_not_taken_for_an_outage(process, background):
    await process.lanes.inspect("a")
    waking = background(process.lanes.wake("a", "main"))
    for _ in range(3):
        await asyncio.sleep(0)
    time.sleep(1.2)
    await waking
    assert (await process.lanes.inspect("a")).turn_tickets == 1


@pytest.mark.parametrize(("namespace", "db"), [("other", "0"), ("test", "1")])
async def test_installations_share_a_redis_unseen(
    redis_server, connect, background, process, namespace, db
):
    other = await connect(redis_server.url[:-1] + db, namespace=namespace)
    heard, ran, ran_there = Recorder(), Recorder(), Recorder()
    await process.signals.subscribe("answers")
    await other.signals.subscribe("answers")
    with process.signals.watch("answers", None, heard), other.signals.watch("answers", None, heard):
        other.signals.send("answers", "theirs")
        await other.lanes.wake("a", "main")
        for jobs, recorder in [(other.jobs, ran_there), (process.jobs, ran)]:
            await jobs.defer("retry", 1, 5.0)
            background(jobs.run({"retry": recorder.handle}))
        await until(lambda: ran and ran_there and heard)
    assert (heard, ran, ran_there) == ([("theirs", "")], [1], [1])
    assert await process.lanes.inspect("a") == LaneState()


async def test_ten_thousand_rows_share_a_few_jobs_that_arq_can_list(process, admin, redis_server):
    now = time.time()
    due = {row: now + 10 + row * 0.36 for row in random.Random(1).sample(range(10_000), 10_000)}
    await asyncio.gather(*(process.jobs.defer("retry", *each) for each in due.items()))
    assert admin.info("clients")["connected_clients"] == 2

    pool = ConnectionPool.from_url(redis_server.url)
    queued = await ArqRedis(pool, job_deserializer=json.loads).queued_jobs(queue_name="test:jobs")
    await pool.disconnect()
    assert len(queued) < 200
    assert {job.function for job in queued} == {"retry"}
    assert sorted(row for job in queued for row in job.args) == sorted(due)
    for job in queued:
        first, last = due[job.args[0]], due[job.args[-1]]
        assert last <= job.score / 1000
        assert last - first < 0.3 + (first - now) * 0.06


async def test_a_deferral_gives_up_if_redis_freezes_halfway(redis_server, connect, monkeypatch):
    with ExitStack() as stack:

        def freeze(job):
            stack.enter_context(frozen(redis_server))
            return b"{}"

        # A job is serialised between its WATCH and its MULTI.
        monkeypatch.setattr(redis_jobs, "_dumps", freeze)
        jobs = (await connect(redis_server.url)).jobs
        with pytest.raises(LanesUnavailableError):
            await soon(jobs.defer("retry", 1, 5.0))


async def test_a_finished_job_leaves_nothing_behind(process, background, admin):
    ran = Recorder()
    await process.jobs.defer("retry", 1, 0)
    background(process.jobs.run({"retry": ran.handle}))
    await until(lambda: ran)
    assert set(admin.keys()) <= {"test:jobs:health-check"}


async def test_tls_checks_the_certificate_and_the_password(connect, admin, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    names = "subjectAltName=DNS:localhost"
    command = [*request.split(), names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    admin.config_set("tls-cert-file", str(certificate), "tls-key-file", str(key))
    admin.config_set("tls-auth-clients", "no")
    admin.config_set("tls-port", port, "requirepass", "p@ss")

    trusting = f"?ssl_ca_certs={certificate}"
    for url, works in {
        f"rediss://:p%40ss@localhost:{port}/3{trusting}": True,
        f"rediss://:p%40ss@127.0.0.1:{port}/3?ssl_cert_reqs=none": True,
        f"rediss://:p%40ss@127.0.0.1:{port}/3{trusting}": False,
        f"rediss://:p%40ss@localhost:{port}/3": False,
        f"rediss://:wrong@localhost:{port}/3{trusting}": False,
    }.items():
        assert bool(await answers((await connect(url)).lanes)) == works, url


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", "redis://:secret/x@127.0.0.1", "redis://:secret@127.0.0.1?typo=1"]
)
async def test_a_bad_url_is_refused_without_being_repeated(connect, url):
    with pytest.raises(ConfigError, match="Redis URL") as refusal:
        await connect(url)
    assert "secret" not in str(refusal.value)


async def test_the_eviction_policy_is_read_if_it_can_be(redis_server, admin):
    admin.config_set("maxmemory-policy", "allkeys-lru")
    assert await eviction_policy(redis_server.url) == "allkeys-lru"
    admin.execute_command("ACL", "SETUSER", "default", "-info")
    assert await eviction_policy(redis_server.url) is None
    redis_server.stop()
    assert await eviction_policy(redis_server.url) is None


def test_redis_and_arq_are_imported_only_when_used(redis_server):
    program = f"""
import asyncio, sys
from bridge.lanes.backends import open_coordination

async def main():
    for url in (None, "{redis_server.url}"):
        async with open_coordination(url, namespace="test", lease_s=1) as opened:
            await opened.lanes.wake("a", "main")
        print("redis" in sys.modules, "arq" in sys.modules)

asyncio.run(main())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["False False", "True False"]


async def test_a_worker_at_ease_is_filled_before_another_gets_any(redis_server, connect, admin):
    first, second = [(await connect(redis_server.url)).lanes for _ in range(2)]

    async def offer(lanes, lane, **room):
        await lanes.wake(lane, "main")
        taken = "".join(lease.lane for lease in await lanes.claim(Offer(**room)))
        # As if no time passed.
        admin.persist("test:first")
        return taken

    assert await offer(first, "a", most=5, at_ease=True) == "a"
    assert await offer(second, "b", most=5, at_ease=True) == ""
    assert await offer(first, "c", most=1, at_ease=True) == "b"
    assert await offer(second, "d", most=5, at_ease=True) == "cd"
    assert await offer(second, "e", most=5, at_ease=False) == "e"
    assert await offer(first, "f", most=5, at_ease=True) == "f"


async def test_a_worker_that_stops_asking_is_first_no_longer(redis_server, connect):
    first, second = [(await connect(redis_server.url)).lanes for _ in range(2)]
    await first.wake("a", "main")
    await first.claim(Offer(5, at_ease=True))
    await first.wake("b", "main")
    assert [lease.lane for lease in await soon(claim(second, 5))] == ["b"]
