"""Each answer of the delete door."""

import asyncio
import time

import pytest

from tests.support.cluster import thread_of, until


@pytest.fixture
async def talked(cluster):
    """Starts a web process and a worker, and has chat 7 answered once."""

    async def start(**settings):
        started = await cluster.start("web", "worker", **settings)
        await cluster.say(7, "one")
        await cluster.settled(7)
        return started

    return start


async def test_a_delete_says_what_it_erased_and_a_redelivery_restores_nothing(any_cluster):
    cluster = any_cluster
    await cluster.start("web", "worker")
    updates = [await cluster.say(7, text) for text in ("one", "two")]
    await cluster.settled(7)
    erased = {"removed": 2, "route_name": "chat", "states_erased": 1, **thread_of(7)}
    assert (await cluster.delete(7)).json == erased
    assert cluster.memories() == []
    assert (await cluster.delete(7)).json == erased | {"removed": 0, "states_erased": 0}
    for update in updates:
        await cluster.deliver(update)
    await cluster.say(7, "three")
    assert await cluster.replies(7, 3) == ["one after 0", "two after 1", "three after 0"]


async def test_a_bad_request_is_refused_and_erases_nothing(cluster, talked):
    await talked()
    for route, thread_id, problem in [
        ("Chat!", "bridge:chat:7", (400, "invalid_route")),
        ("chat", " ", (400, "invalid_thread_id")),
        ("chat", "bridge:chat:", (400, "invalid_thread_id")),
        ("other", "bridge:chat:7", (400, "invalid_thread_id")),
        ("chat", "bridge:@person:nobody", (404, "not_found")),
        ("gone", "bridge:gone:7", (200, None)),
    ]:
        door = f"/api/conversations/{route}/thread"
        answer = await cluster.call("DELETE", door, params={"thread_id": thread_id})
        assert answer.problem == problem
    made = await cluster.call("POST", "/api/keys", json={"name": "desk", "grants": ["operate"]})
    for key, status in (("guess", 401), (made.json["key"], 403)):
        headers = {"Authorization": f"Bearer {key}"}
        answer = await cluster.call("DELETE", "thread", params=thread_of(7), headers=headers)
        assert answer.status == status
    assert await cluster.records(7) == ["one"]


async def test_a_turn_in_flight_is_a_409_for_as_long_as_its_worker_lives(any_cluster):
    cluster = any_cluster
    await cluster.start("web", "worker", lease_seconds=3)
    held = cluster.trap("says one", "wait")
    await cluster.say(7, "one")
    worker = await held.caught()
    first_lease_ends = time.monotonic() + 3

    async def refused_after_the_lease_that_the_message_came_with():
        late = time.monotonic() > first_lease_ends
        refused = await cluster.delete(7)
        assert (refused.problem, refused.headers["Retry-After"]) == ((409, "turn_in_flight"), "1")
        return late

    await until(refused_after_the_lease_that_the_message_came_with)
    worker.kill()
    assert (await cluster.delete_when_quiet(7)).json["removed"] == 1


async def test_a_message_admitted_while_the_lane_is_being_taken_is_a_409(any_cluster, talked):
    cluster = any_cluster
    await talked(lease_seconds=600)
    # An operator's send holds the lane, so the delete passes its first check and queues.
    on_the_wire = cluster.telegram.hang(text="Hello")
    send = {"text": "Hello", **thread_of(7)}
    sending = asyncio.create_task(cluster.call("POST", "thread/messages", json=send))
    await cluster.replies(7, 2)
    queued = cluster.trap("queued", "wait")
    deleting = asyncio.create_task(cluster.delete(7))
    await queued.caught()
    await cluster.say(7, "two")
    queued.release()
    on_the_wire.set()
    assert ((await sending).status, (await deleting).problem) == (200, (409, "turn_in_flight"))
    assert await cluster.replies(7, 3) == ["one after 0", "Hello", "two after 1"]


async def test_an_operators_send_drains_before_the_delete(cluster, talked):
    await talked(lease_seconds=600)
    on_the_wire = cluster.telegram.hang(text="Hello")
    send = {"text": "Hello", **thread_of(7)}
    sending = asyncio.create_task(cluster.call("POST", "thread/messages", json=send))
    await cluster.replies(7, 2)
    queued = cluster.trap("queued", "wait")
    deleting = asyncio.create_task(cluster.delete(7))
    await queued.caught()
    queued.release()
    assert await cluster.records(7, "kind") == ["message", "operator"]
    on_the_wire.set()
    assert ((await sending).status, (await deleting).json["removed"]) == (200, 2)


@pytest.mark.parametrize(("depth", "code"), [(1, "queue_full"), (2, "thread_busy")])
async def test_behind_a_paused_turn_it_is_a_503_and_nothing_is_torn_down(cluster, depth, code):
    await cluster.start("web", "worker", thread_queue_depth=depth, sync_door_wait_seconds=0.5)
    await cluster.say(7, "ask")
    await cluster.replies(7, 1)
    refused = await cluster.delete_when_quiet(7)
    assert (refused.problem, refused.headers["Retry-After"]) == ((503, code), "1")
    assert (refused.json["title"] == "ThreadBusyError") == (code == "thread_busy")
    await cluster.say(7, "yes")
    assert (await cluster.replies(7, 2))[1] == "yes after 0"


async def test_with_redis_down_it_is_a_503_and_nothing_is_torn_down(cluster, talked):
    await talked()
    cluster.redis.stop()
    refused = await cluster.delete(7)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert (await cluster.records(7), len(cluster.memories())) == (["one"], 1)
    cluster.redis.start()

    async def deleted():
        return (await cluster.delete(7)).json.get("removed")

    assert await until(deleted) == 1


async def test_a_delete_needs_no_worker_and_a_later_one_runs_nothing_of_it(any_cluster):
    cluster = any_cluster
    await cluster.start("web")
    await cluster.say(7, "one")
    assert (await cluster.delete_when_quiet(7)).json["removed"] == 1
    await cluster.start("worker")
    await cluster.say(7, "two")
    assert (await cluster.replies(7, 1), cluster.runs("one")) == (["two after 0"], [])


async def test_a_delete_needs_no_turn_slot(cluster, talked):
    await talked(max_concurrent_turns=1)
    held = cluster.trap("says hog", "wait")
    await cluster.say(8, "hog")
    await held.caught()
    assert (await cluster.delete_when_quiet(7)).json["removed"] == 1
