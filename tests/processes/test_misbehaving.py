"""Agents that block their event loop, or try to end their process."""

import asyncio

import pytest

from tests.processes.test_crashes import FAILED
from tests.support.cluster import LEASE_S
from tests.support.scripting import eventually


async def start_alone(cluster, **settings):
    cluster.settings["redis_url"] = ""
    [server] = await cluster.start("serve", **settings)
    return server


async def hold_a_neighbour(cluster):
    held = cluster.trap("says neighbour", "wait")
    await cluster.say(8, "neighbour")
    await held.caught()
    return held


@pytest.mark.parametrize("on_redis", [True, False], ids=["redis", "embedded"])
async def test_a_turn_that_blocks_past_its_lease_runs_once_and_its_line_is_named(cluster, on_redis):
    await (cluster.start("web", "worker", "worker") if on_redis else start_alone(cluster))
    held, blocked = await hold_a_neighbour(cluster), cluster.trap("says violet", "block")
    await cluster.say(7, "violet")
    worker = await blocked.caught()
    line = await worker.logs("loop.blocked")
    await asyncio.sleep(1.5 * LEASE_S)
    blocked.release()
    assert await cluster.replies(7, 1) == ["violet after 0"]
    held.release()
    assert await cluster.replies(8, 1) == ["neighbour after 0"]
    assert len(cluster.runs("violet")) == len(cluster.runs("neighbour")) == 1
    lines = [line, *worker.logged("loop.blocked")]
    assert any(each["place"].startswith("traps.py:") and each["record"] for each in lines)
    assert b"violet" not in cluster.logged_bytes()


@pytest.mark.parametrize("text", ["sleep_in_a_task", "match", "sleep_again_and_again"])
async def test_a_turn_that_blocks_for_ever_fails_at_its_deadline_and_only_delays_others(
    cluster, text
):
    server = await start_alone(cluster, turn_timeout_seconds=2)
    held = await hold_a_neighbour(cluster)
    await cluster.say(7, text)
    assert await cluster.replies(7, 1) == [FAILED]
    held.release()
    assert await cluster.replies(8, 1) == ["neighbour after 0"]
    assert len(cluster.runs(text)) == len(cluster.runs("neighbour")) == 1
    [reason] = await cluster.records(7, "reason")
    assert ("deadline" if "again" in text else "misbehaviour.py:") in reason
    assert server.alive


async def test_a_process_whose_loop_cannot_be_freed_exits(cluster):
    cluster.environment["GRACE_S"] = "1"
    server = await start_alone(cluster, turn_timeout_seconds=1)
    await cluster.say(7, "sleep_whatever_is_raised")
    assert await server.exit_code() == 1
    assert server.logged("loop.stuck")[0]["place"].startswith("misbehaviour.py:")


async def test_an_exit_in_an_agents_task_fails_its_turn_and_no_more(cluster):
    server = await start_alone(cluster)
    held = await hold_a_neighbour(cluster)
    for text in ("exit_in_a_task", "interrupt_in_a_group", "exit_in_a_callback", "look_up"):
        await cluster.say(7, text)
    answered = ["exit_in_a_callback after 2", "look_up after 3"]
    assert await cluster.replies(7, 4) == [FAILED, FAILED, *answered]
    held.release()
    assert await cluster.replies(8, 1) == ["neighbour after 0"]
    assert await server.terminate() == 0


async def test_a_graph_node_that_exits_fails_its_turn_and_no_more(cluster):
    routes = cluster.folder / "bridge.toml"
    graph = routes.read_text().replace('"python"', '"langgraph"\nhistory = "all"')
    graph = graph.replace("agent:reply", "misbehaviour:graph")
    routes.write_text(graph.replace("groups =", 'allow = "everyone"\ngroups ='))
    await start_alone(cluster)
    for text in ("run --unknown", "run"):
        await cluster.say(7, text)
    assert await cluster.replies(7, 2) == [FAILED, "parsed"]
    assert (await cluster.records(7, "reason"))[0].startswith("SystemExit at argparse.py")


async def test_a_process_whose_loop_has_ended_exits_whatever_threads_are_left(cluster):
    server = await start_alone(cluster, shutdown_grace_seconds=0)
    await cluster.say(7, "cancel_every_task")
    assert await server.exit_code() == 1


async def test_a_turn_that_lives_through_four_kills_is_answered(cluster):
    cluster.settings["lease_seconds"] = 0.5
    server = await start_alone(cluster)
    await hold_a_neighbour(cluster)
    for _ in range(3):
        server.kill()
        cluster.trap("says neighbour", "wait")
        runs = len(cluster.runs("neighbour"))
        server = cluster.spawn("serve")
        await eventually(lambda runs=runs: len(cluster.runs("neighbour")) > runs, 60)
    server.kill()
    cluster.spawn("serve")
    assert await cluster.replies(8, 1) == ["neighbour after 0"]
