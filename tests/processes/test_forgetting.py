"""A delete against crashes, stalled workers and new messages, and what it leaves behind."""

import asyncio
import random
import signal
import subprocess

import aiohttp
import pytest
from sqlalchemy import func, select

from bridge.store import open_store
from bridge.store.tables import metadata
from tests.support.cluster import until
from tests.support.scripting import eventually
from tests.support.servers import find_program

CHAT, TEXT = 5550107123, "violet"
STEPS = ("teardown", "forget", "history", "rows", "scrub", "discharge")
# One step of the request comes before its threads' teardown, and the rest after.
STEPS_OF_AN_ERASURE = (
    "next_threads",
    *STEPS,
    "groups",
    "release",
    "verify",
    "read_back",
    "complete",
)
OF_A_THREAD = ("generations", "records", "thread_index", "states", "outbox")


async def rows_left(cluster):
    """The tables that still have a row of any thread."""
    counts = {name: select(func.count()).select_from(metadata.tables[name]) for name in OF_A_THREAD}
    async with open_store(cluster.settings["database_url"]) as store:
        return await store.query(lambda tx: [n for n, c in counts.items() if tx.scalars(c)[0]])


async def assert_forgotten(cluster):
    assert (await rows_left(cluster), cluster.memories()) == ([], [])
    stored = cluster.stored_bytes()
    assert [trace for trace in (TEXT, str(CHAT)) if trace.encode() in stored] == []


@pytest.mark.parametrize("finisher", ["retry", "sweep"])
async def test_a_teardown_killed_ahead_of_any_step_is_finished(any_cluster, finisher):
    cluster = any_cluster
    _, worker = await cluster.start("web", "worker")

    async def swept():
        return not await rows_left(cluster)

    for step in STEPS:
        await cluster.say(CHAT, TEXT)
        await cluster.settled(CHAT)
        assert cluster.telegram.texts(CHAT)[-1] == f"{TEXT} after 0"
        await cluster.freeze(worker)
        killed = cluster.trap(step, "kill")
        with pytest.raises(aiohttp.ClientError):
            await cluster.delete_when_quiet(CHAT)
        await (await killed.caught()).exit_code()
        await cluster.start("web")
        assert await cluster.records(CHAT) == []
        left = await rows_left(cluster)
        assert "generations" in left
        assert "thread_index" in left or not cluster.memories()
        if finisher == "retry":
            assert (await cluster.delete(CHAT)).status == 200
        else:
            worker.signal(signal.SIGCONT)
            await until(swept)
        await assert_forgotten(cluster)
        worker.signal(signal.SIGCONT)


async def test_a_persons_erasure_killed_ahead_of_every_step_is_finished_by_the_workers(any_cluster):
    cluster, chats, group = any_cluster, (CHAT, CHAT + 1), -42
    cluster.settings["lease_seconds"] = 1
    _, worker = await cluster.start("web", "worker")
    await cluster.deliver(cluster.telegram.message(group, TEXT, user=CHAT))
    # The group's own state keeps its last message, whoever wrote it.
    await cluster.deliver(cluster.telegram.message(group, "a neighbour", user=7))
    await cluster.replies(group, 2)
    await cluster.say(CHAT, TEXT)
    for chat in (group, CHAT):
        await cluster.replies(chat, 1)
        await cluster.settled(chat)
    addresses = [{"route": "chat", "address": str(chat)} for chat in chats]
    person = (await cluster.call("POST", "/api/people", json={"addresses": addresses})).json
    await cluster.say(chats[1], TEXT)
    await cluster.replies(chats[1], 1)
    assert await worker.terminate() == 0

    traps = [cluster.trap(step, "kill") for step in STEPS_OF_AN_ERASURE]
    asked = await cluster.call("POST", "/api/erasures", json={"person_id": person["person_id"]})
    workers = []

    async def receipt():
        # Two at a time, so that one is starting while the other dies.
        if sum(each.alive for each in workers) < 2:
            workers.append(cluster.spawn("worker"))
        return (await cluster.call("GET", f"/api/erasures/{asked.json['id']}")).json["receipt"]

    counts = (await until(receipt, 120))["counts"]
    for trap in traps:
        assert await (await trap.caught()).exit_code() == -signal.SIGKILL
    expected = {"threads": 2, "checkpoints": 2, "group_messages": 1, "links": 2, "people": 1}
    assert {name: counts[name] for name in expected} == expected
    assert cluster.memories() == []
    async with open_store(cluster.settings["database_url"]) as store:
        tables = metadata.tables.values()
        rows = await store.query(lambda tx: [tx.all(select(table)) for table in tables])
    held = repr([tuple(row) for table in rows for row in table]).encode() + cluster.stored_bytes()
    assert [trace for trace in (TEXT, *map(str, chats)) if trace.encode() in held] == []


@pytest.mark.parametrize("point", [f"says {TEXT}", "commit", "send"])
async def test_a_worker_frozen_through_a_delete_wakes_and_changes_nothing(any_cluster, point):
    cluster = any_cluster
    await cluster.start("web", "worker")
    blocked = cluster.trap(point, "stall")
    await cluster.say(CHAT, TEXT)
    worker = await blocked.caught()
    await cluster.freeze(worker)
    blocked.release()
    assert (await cluster.delete_when_quiet(CHAT)).json["removed"] == 1
    worker.signal(signal.SIGCONT)
    # It finishes what it was doing before it exits.
    assert await worker.terminate() == 0
    assert cluster.runs(TEXT, "ended") == [worker.pid]
    assert cluster.telegram.texts(CHAT) == []
    await assert_forgotten(cluster)


async def test_what_a_stalled_agent_remembered_is_forgotten_though_its_worker_dies(cluster):
    await cluster.start("web", "worker", turn_timeout_seconds=5)
    blocked, killed = cluster.trap(f"says {TEXT}", "stall"), cluster.trap("commit", "kill")
    await cluster.say(CHAT, TEXT)
    await blocked.caught()
    assert (await cluster.delete_when_quiet(CHAT)).status == 200
    blocked.release()
    await killed.caught()
    assert cluster.memories()
    await cluster.start("worker")
    await eventually(lambda: not cluster.memories(), 60)


async def test_a_message_that_arrives_during_a_teardown_opens_the_next_generation(any_cluster):
    cluster = any_cluster
    await cluster.start("web", "web", "worker", lease_seconds=600)
    await cluster.say(CHAT, "before")
    for step in ("teardown", "forget"):
        await cluster.settled(CHAT)
        held = cluster.trap(step, "wait")
        deleting = asyncio.create_task(cluster.delete(CHAT))
        await held.caught()
        await cluster.say(CHAT, step, via=cluster.webs[1])
        held.release()
        assert (await deleting).json["removed"] == 1
        await cluster.settled(CHAT)
        assert await cluster.records(CHAT, "answer") == [f"{step} after 0"]


async def test_a_message_that_races_a_delete_is_never_lost(any_cluster):
    cluster = any_cluster
    first, second, *_ = await cluster.start("web", "web", "worker", "worker", lease_seconds=600)

    async def message_while_a_delete_is_at(point, chat, together):
        held = cluster.trap(point, "wait")
        deleting = asyncio.create_task(cluster.delete(chat, first))
        await held.caught()
        if together:
            held.release()
        await cluster.say(chat, "racing", second)
        held.release()
        assert (await deleting).status in ((200, 409) if point == "lane" else (200,))

    async def delete_while_a_message_is_at(point, chat, together):
        held = cluster.trap(point, "wait")
        saying = asyncio.create_task(cluster.say(chat, "racing", second))
        await held.caught()
        if together:
            held.release()
        assert (await cluster.delete(chat, first)).status in ((200, 409) if together else (409,))
        held.release()
        await saying

    races = [
        (race, point, together)
        for race, points in [
            (message_while_a_delete_is_at, ["lane", "teardown", "forget"]),
            (delete_while_a_message_is_at, ["ticket", "turn", "commit"]),
        ]
        for point in points
        for together in (False, True)
    ]
    for chat, (race, point, together) in enumerate(races, 1):
        await cluster.say(chat, "before")
        await cluster.replies(chat, 1)
        await cluster.settled(chat)
        await race(point, chat, together)
        assert (await cluster.replies(chat, 2))[1].startswith("racing after ")
        await cluster.settled(chat)


async def test_no_byte_of_a_deleted_thread_is_left_among_hundreds(cluster, telegram, tmp_path):
    chance, chats = random.Random(2), range(CHAT, CHAT + 300)
    commands = tmp_path / "redis-commands"
    with commands.open("wb") as file:
        watch = [find_program("redis-cli"), "-p", str(cluster.redis.port), "monitor"]
        monitor = subprocess.Popen(watch, stdout=file)
    try:
        await cluster.start("web", "worker", "worker", lease_seconds=10)
        telegram.refuse(400, f"Bad Request: cannot send {TEXT} to {CHAT}", times=5)
        for opening in ("", "raise ", "", ""):
            texts = {c: f"{opening}{TEXT}{c} {'x' * chance.randrange(200)}" for c in chats}
            await asyncio.gather(*(cluster.say(chat, text) for chat, text in texts.items()))
        await eventually(lambda: len(telegram.called("sendMessage")) >= 4 * len(chats), 120)
        doomed = set(chance.sample(chats, 200))
        for answer in await asyncio.gather(*map(cluster.delete_when_quiet, doomed)):
            assert answer.json["removed"] == 4
    finally:
        monitor.kill()
        monitor.wait()
    stored = cluster.stored_bytes()
    assert {chat for chat in chats if str(chat).encode() in stored} == set(chats) - doomed
    assert b"evalsha" in commands.read_bytes().lower()
    for seen in (commands.read_bytes(), cluster.logged_bytes()):
        assert TEXT.encode() not in seen
        assert [chat for chat in chats if str(chat).encode() in seen] == []
