import asyncio
import signal

import aiohttp
import pytest
import redis

from tests.support.cluster import thread_of, until
from tests.support.scripting import eventually

FAILED = "Sorry, something went wrong. Please try again."
BOTH = ["one after 0", "two after 1"]


@pytest.mark.parametrize(
    ("point", "runs", "copies"),
    [("turn", 1, 1), ("commit", 2, 1), ("send", 1, 1), ("settle", 1, 2)],
)
async def test_a_killed_workers_turn_commits_once_and_only_an_unsettled_send_is_repeated(
    any_cluster, point, runs, copies
):
    cluster = any_cluster
    await cluster.start("web", "worker", "worker", settle_seconds=2)
    killed = cluster.trap(point, "kill")
    for text in ("one", "two"):
        await cluster.say(7, text)
    await killed.caught()
    await cluster.settled(7)
    assert cluster.telegram.texts(7) == ["one after 0"] * copies + ["two after 1"]
    assert await cluster.records(7, "answer") == BOTH
    assert len(cluster.runs("one")) == runs


async def test_an_interim_message_and_a_schedule_outlive_killed_workers_once(any_cluster):
    cluster = any_cluster
    await cluster.start("web", "worker", "worker", "worker")
    held, killed = cluster.trap("says remind", "wait"), cluster.trap("says ring", "kill")
    await cluster.say(7, "remind")
    worker = await held.caught()
    await cluster.replies(7, 1)

    async def interim_is_settled():
        [delivery] = await cluster.records(7, "delivery")
        return not delivery or delivery["status"] == "sent"

    await until(interim_is_settled)
    worker.kill()
    await killed.caught()
    await cluster.replies(7, 3)
    await cluster.settled(7)
    assert cluster.telegram.texts(7) == ["One moment.", "remind after 0", "ring after 1"]
    assert await cluster.records(7, "kind") == ["message", "event"]
    assert [len(cluster.runs(text)) for text in ("remind", "ring")] == [2, 2]


async def test_a_forms_values_outlive_workers_killed_midway_and_at_its_end(cluster):
    await cluster.start("web", "worker", "worker", "worker")
    traps = [cluster.trap("booked", "kill")]
    for count, text in enumerate(("book", "Sam", "2", "2030-01-31", "skip"), 1):
        if text == "2":
            traps.append(cluster.trap("commit", "kill"))
        await cluster.say(7, text)
        await cluster.replies(7, count)
    for trap in traps:
        await trap.caught()
    await cluster.settled(7)
    assert cluster.telegram.texts(7)[1:] == ["Guests", "Day", "Area", "Sam 2 2030-01-31 None"]


async def test_a_message_stored_by_a_web_process_that_dies_is_answered_once(cluster):
    await cluster.start("web", "web", "worker")
    cluster.trap("ticket", "kill")
    update, (dying, other) = cluster.telegram.message(7, "one"), cluster.webs
    with pytest.raises(aiohttp.ClientError):
        await cluster.deliver(update, dying)
    await cluster.replies(7, 1)
    await cluster.deliver(update, other)
    await cluster.say(7, "two", other)
    assert await cluster.replies(7, 2) == BOTH


@pytest.mark.parametrize("mishap", ["emptied", "restarted"])
async def test_running_and_waiting_messages_outlive_what_redis_knew_of_them(cluster, mishap):
    await cluster.start("web", "worker", "worker")
    held = cluster.trap("says one", "wait")
    for text in ("one", "two"):
        await cluster.say(7, text)
    await held.caught()
    if mishap == "emptied":
        with redis.Redis.from_url(cluster.redis.url) as client:
            client.flushall()
    else:
        cluster.redis.stop()
        cluster.redis.start()
    assert await cluster.replies(7, 2) == BOTH
    assert all(process.alive for process in cluster.processes)


async def test_with_redis_down_processes_start_and_messages_are_stored_for_later(cluster):
    cluster.redis.stop()
    await cluster.start("web", "worker")
    for text in ("one", "two"):
        await cluster.say(7, text)
    assert (await cluster.call("GET", "/readyz")).status == 200
    assert await cluster.records(7, "status") == ["accepted"] * 2
    cluster.redis.start()
    assert await cluster.replies(7, 2) == BOTH


@pytest.mark.parametrize("roles", [("web", "worker"), ("serve",)], ids=["redis", "embedded"])
async def test_a_message_that_kills_workers_fails_and_takes_no_neighbour_with_it(cluster, roles):
    if roles == ("serve",):
        cluster.settings["redis_url"] = ""
    *_, worker = await cluster.start(*roles, lease_seconds=1)
    neighbours = range(10, 12)
    held = [cluster.trap(f"says slow {chat}", "wait") for chat in neighbours]
    for chat, trap in zip(neighbours, held, strict=True):
        await cluster.say(chat, f"slow {chat}")
        await trap.caught()
    first = cluster.trap("says first", "wait")
    for text in ("first", "poison", "last"):
        await cluster.say(7, text)
    await first.caught()
    first.release()
    while True:
        await eventually(lambda w=worker: not w.alive or FAILED in cluster.telegram.texts(7), 60)
        if worker.alive:
            break
        assert await worker.exit_code() == -signal.SIGKILL
        worker = cluster.spawn(roles[-1], lease_seconds=1)
    assert await cluster.replies(7, 3) == ["first after 0", FAILED, "last after 2"]
    for chat in neighbours:
        assert (await cluster.replies(chat, 1))[0] == f"slow {chat} after 0"
    assert worker.alive


async def test_a_worker_that_stalled_past_its_lease_commits_nothing(cluster):
    await cluster.start("web", "worker", "worker")
    blocked = cluster.trap("says one", "stall")
    for text in ("one", "two"):
        await cluster.say(7, text)
    stalled = await blocked.caught()
    await cluster.replies(7, 2)
    blocked.release()
    await stalled.logs("turn.uncommitted")
    await cluster.say(7, "three")
    assert await cluster.replies(7, 3) == [*BOTH, "three after 2"]


async def test_a_stall_costs_a_lone_worker_no_message(cluster):
    await cluster.start("web", "worker")
    blocked = cluster.trap("says one", "stall")
    await cluster.say(7, "one")
    await blocked.caught()
    await cluster.say(7, "two")

    async def lapsed():
        return (await cluster.status(7))["lane_holder"] is None

    await until(lapsed)
    blocked.release()
    assert await cluster.replies(7, 2) == BOTH


async def test_a_paused_question_outlives_every_process_and_redis(any_cluster):
    cluster = any_cluster
    old = await cluster.start("web", "worker")
    await cluster.say(7, "ask")
    [question] = await cluster.replies(7, 1)

    async def sent():
        return not (await cluster.status(7))["lane_holder"]

    await until(sent)
    for process in old:
        process.kill()
    cluster.redis.stop()
    cluster.redis.start()
    await cluster.start("web", "worker")
    assert (await cluster.status(7))["question"]["text"] == "Sure?"
    await cluster.say(7, "yes")
    assert await cluster.replies(7, 2) == [question, "yes after 0"]


async def test_cancel_and_stop_end_a_turn_that_runs_in_another_process(cluster):
    await cluster.start("web", "worker", "worker", lease_seconds=600)
    for chat, text in ((7, "one"), (8, "two")):
        held = cluster.trap(f"says {text}", "wait")
        await cluster.say(chat, text)
        await held.caught()
    assert (await cluster.call("POST", "thread/cancel", json=thread_of(7))).json["cancelled"]
    await cluster.say(8, "/stop")
    await eventually(lambda: cluster.runs("one", "cancelled") and cluster.runs("two", "cancelled"))
    await asyncio.gather(cluster.say(7, "next"), cluster.say(8, "next"))
    assert await cluster.replies(7, 1) == ["next after 1"]
    assert await cluster.replies(8, 2) == ["Stopped.", "next after 1"]


@pytest.mark.parametrize(("cancelled", "left"), [(False, ["stream after 0"]), (True, [])])
async def test_a_half_streamed_draft_is_put_right_after_a_crash(cluster, cancelled, left):
    group, telegram = -1007, cluster.telegram
    _, worker = await cluster.start("web", "worker")
    cluster.trap("says stream", "wait")
    handle_stored = cluster.trap("drafted", "kill")
    await cluster.say(group, "stream")
    assert await handle_stored.caught() is worker
    assert telegram.texts(group) == ["Half a"]
    if cancelled:
        await cluster.call("POST", "thread/cancel", json=thread_of(group))
    await cluster.start("worker")
    await eventually(lambda: telegram.texts(group) == left, 60)
    assert len(telegram.called("sendMessage")) == 1
