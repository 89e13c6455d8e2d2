import asyncio
import json

import pytest

import bridge
from bridge.admin.waking import Waking
from bridge.maintenance.backup import back_up
from bridge.maintenance.restore import restore
from tests.gateway.driving import asked, delete, ended, found_in, operate, post, transcript, travel
from tests.maintenance.conftest import Place
from tests.schedules.planner import Planner, after, events_of, plan, send_event
from tests.support.scripting import eventually

HOUR, DAY = 3600, 86_400


@pytest.fixture
def agent():
    return Planner()


@pytest.mark.parametrize("lanes", ["local", "redis"])
async def test_a_schedule_wakes_the_agent_once_and_on_time(gateway, agent, lanes, request):
    url = request.getfixturevalue("redis_server").url if lanes == "redis" else None
    # No sweep comes by within the test.
    async with gateway(agent.reply, redis_url=url, lease_seconds=600) as chat:
        made = (await chat.say(plan(after_seconds=0.2))).answer
        [event] = await events_of(chat)
        assert (event["text"], event["value"], event["answer"]) == ("ring", made, "event ring")
        assert (agent.turns[-1].value, agent.turns[-1].sender.id) == (made, "user")
        assert (await chat.history())[2].metadata == {"kind": "event", "value": made}
        assert await chat.schedules() == []


async def test_the_sweep_finds_a_schedule_whose_wake_up_was_lost(gateway, agent):
    async with gateway(agent.reply) as chat:
        await chat.say(plan(after_seconds=20))
    async with gateway(agent.reply, lease_seconds=0.4) as chat:
        chat.gateway.store.engine._clock = lambda: 4e9
        assert [each["text"] for each in await events_of(chat)] == ["ring"]


async def test_ids_and_steps_schedules_outlast_every_run_of_a_turn(gateway, short_backoff):
    seen = []

    async def reply(turn):
        inner = await turn.once("book", lambda: turn.schedule("inner", after_seconds=HOUR))
        seen.append((inner, turn.schedule("outer", after_seconds=DAY)))
        if len(seen) == 1:
            raise bridge.Retry
        return await turn.ask("Sure?")

    async with gateway(reply) as chat:
        assert (await chat.say("go")).status == "paused"
        assert await chat.schedules() == []
        await chat.say("yes")
        assert seen == [tuple(each.id for each in await chat.schedules())] * 3


async def test_a_turn_that_fails_changes_no_schedule(gateway):
    async def reply(turn):
        for each in turn.schedules:
            turn.unschedule(each.id)
        turn.schedule(turn.text, after_seconds=HOUR)
        assert [each.text for each in turn.schedules] == ["kept"]

    async with gateway(reply) as chat:
        await chat.say("kept")
        assert (await asked(chat, "lost"))["status"] == "failed"
        assert [each.text for each in await chat.schedules()] == ["kept"]


async def test_runs_missed_in_downtime_come_to_one(gateway, agent):
    async with gateway(agent.reply, route={"timezone": "Asia/Tokyo"}) as chat:
        await chat.say(plan(cron="*/5 * * * *"))
        await after(chat, 3 * DAY)
        await events_of(chat)
        [listed] = await chat.schedules()
        assert (agent.events, listed.zone) == (["ring"], "Asia/Tokyo")
        assert 0 < listed.due_at.timestamp() - chat.gateway.store.clock() <= 300


async def test_workers_that_wake_a_crowd_together_run_each_schedule_once(gateway, agent):
    async with gateway(agent.reply) as chat:
        users, own = [f"user{number}" for number in range(12)], chat.gateway
        await asyncio.gather(*(chat.say(plan(each, cron="@yearly"), user=each) for each in users))
        travel(chat, 366 * DAY)
        parts = own.settings, own.store, own.announcer, own.routing, own.delivery
        wakers = [Waking(*parts) for _ in range(3)]
        await asyncio.gather(*(each.wake() for each in wakers))
        assert [len(await events_of(chat, user=each)) for each in users] == [1] * 12


async def test_runs_do_not_pile_up_behind_a_question_or_answer_it(gateway, agent):
    async with gateway(agent.reply) as chat:
        await chat.say(plan(cron="0 * * * *"))
        await chat.say("ask")
        for hours in (1, 2, 3):
            await after(chat, hours * HOUR)
        assert [each["status"] for each in await transcript(chat)][1:] == ["paused", "accepted"]
        assert (await chat.say("yes")).answer == "yes"
        await events_of(chat)
        await after(chat, 4 * HOUR)
        assert len(await events_of(chat, 2)) == 2


async def test_a_run_that_falls_due_as_its_schedule_is_cancelled_gets_no_turn(gateway, agent):
    async with gateway(agent.reply) as chat:
        made = (await chat.say(plan(after_seconds=HOUR))).answer
        sent = await post(chat, f"cancel {made}")
        await eventually(lambda: len(agent.turns) == 2)
        await after(chat, HOUR)
        agent.gate.set()
        assert (await ended(chat, sent))["answer"] == "True"
        assert [each["status"] for each in await events_of(chat)] == ["cancelled"]
        assert (await chat.say(f"cancel {made}")).answer == "False"


async def test_an_agent_cannot_wake_itself_sooner_than_the_least_period(embedded):
    async def reply(turn):
        return turn.schedule("again", after_seconds=0)

    async with embedded(reply) as chat:
        await chat.say("go")
        [event] = await events_of(chat)
        [listed] = await chat.schedules()
        assert listed.id == event["answer"]
        assert listed.due_at.timestamp() > chat.gateway.store.clock() + 30


async def test_a_thread_has_only_so_many_schedules_and_runs_an_hour(embedded, agent):
    async with embedded(agent.reply, route={"max_schedules": 2, "turns_per_hour": 3}) as chat:
        for _ in range(2):
            await chat.say(plan(cron="* * * * *"))
        with pytest.raises(bridge.ScheduleError, match="at most 2"):
            await chat.say(plan(after_seconds=5))
        for minutes, count in ((1, 2), (2, 3), (3, 3)):
            await after(chat, 60 * minutes)
            assert len(await events_of(chat, count)) == count
        await after(chat, HOUR + 120)
        await events_of(chat, 5)


async def test_one_routes_hung_events_keep_no_other_routes_waiting(embedded, agent):
    routes = {name: {"agent": "a", "channel": {"kind": "api"}} for name in ("test", "hung")}
    config = {"agents": {"a": {"kind": "python", "target": agent.reply}}, "routes": routes}
    async with embedded(config=config, max_concurrent_turns=8) as chat:
        await chat.say(plan(after_seconds=2 * HOUR))
        chat.route = "hung"
        for user in "abcde":
            await chat.say(plan("slow", after_seconds=HOUR), user=user)
        chat.route = "test"
        waking = asyncio.create_task(after(chat, 2 * HOUR))
        await events_of(chat)
        await eventually(lambda: agent.events.count("slow") == 2)
        agent.gate.set()
        await waking
        await eventually(lambda: agent.events.count("slow") == 5)


async def test_in_manual_mode_a_schedule_wakes_no_agent(embedded, agent):
    async with embedded(agent.reply) as chat:
        made = (await chat.say(plan(after_seconds=HOUR))).answer
        await operate(chat, "mode", mode="manual")
        assert ((await chat.run_schedule(made)).status, agent.events) == ("silent", [])


async def test_regenerating_a_turn_replaces_its_schedules(gateway, agent):
    async with gateway(agent.reply) as chat:
        await chat.say(plan(after_seconds=HOUR))
        again = await ended(chat, await operate(chat, "regenerate"))
        assert [each.id for each in await chat.schedules()] == [again["answer"]]


async def test_redacting_a_message_erases_the_schedules_of_its_turn(gateway, agent, tmp_path):
    async with gateway(agent.reply) as chat:
        first = await chat.say(plan("violet-otter", after_seconds=HOUR))
        await chat.say(plan("kept", after_seconds=HOUR))
        await operate(chat, "redact", message_ids=[first.message_id])
        assert [each.text for each in await chat.schedules()] == ["kept"]
    assert found_in(tmp_path, "violet-otter") == []


async def test_a_deleted_thread_is_not_brought_back_by_its_schedule(gateway, agent):
    async with gateway(agent.reply) as chat:
        await chat.say(plan(cron="@hourly"))
        assert (await delete(chat)).status == 200
        await after(chat, DAY)
        assert (await chat.call("GET", "threads")).json["items"] == []


async def test_a_schedule_outlasts_its_records_and_keeps_its_thread_from_idling(gateway, agent):
    route = {"forget_idle_seconds": HOUR, "allow": ["user"]}
    async with gateway(agent.reply, route=route) as chat:
        await chat.say(plan(after_seconds=400 * DAY))
        await after(chat, 399 * DAY)
        assert await chat.gateway.retention.expire_records() == 1
        assert await chat.gateway.retention.forget_idle_threads() == 0
        await after(chat, 400 * DAY)
        assert (await events_of(chat))[0]["answer"] == "event ring"


async def link(chat, *users):
    addresses = [{"route": "test", "address": user} for user in users]
    return (await chat.call("POST", "/api/people", json={"addresses": addresses})).json


async def test_a_schedule_follows_a_link_and_ends_with_an_unlink(gateway, agent):
    async with gateway(agent.reply) as chat:
        await chat.say(plan("before", cron="@hourly"))
        person = await link(chat, "user", "other")
        await chat.say(plan("during", after_seconds=DAY))
        assert json.loads((await chat.say("list", user="other")).answer) == ["before", "during"]
        await after(chat, HOUR)
        await eventually(lambda: agent.events)
        assert agent.turns[-1].thread_id == person["thread_id"]
        body = {"route": "test", "address": "user"}
        await chat.call("POST", f"/api/people/{person['person_id']}/unlink", json=body)
        assert (await chat.say("list", user="other")).answer == "[]"
        assert (await chat.say("list")).answer == '["before"]'


async def test_an_earlier_threads_schedule_does_not_bring_a_deleted_person_thread_back(
    embedded, agent
):
    async with embedded(agent.reply) as chat:
        await chat.say(plan(cron="@hourly"))
        person = await link(chat, "user", "other")
        await chat.call("DELETE", "thread", params={"thread_id": person["thread_id"]})
        await after(chat, HOUR)
        threads = (await chat.call("GET", "threads")).json["items"]
        assert ([each["thread_id"] for each in threads], agent.events) == ([chat.thread_id()], [])


async def test_an_export_has_the_schedules(gateway, agent):
    async with gateway(agent.reply) as chat:
        await chat.say(plan(cron="@daily"))
        await send_event(chat, "later", after_seconds=2 * DAY)
        [thread] = (await chat.call("POST", "/api/export", json={"address": "user"})).json[
            "threads"
        ]
        listed = [(each["by"], each["text"], each["cron"]) for each in thread["schedules"]]
        assert listed == [("agent", "ring", "0 0 * * *"), ("application", "later", None)]


async def test_a_restore_keeps_schedules_and_skips_runs_that_may_have_been_made(
    tmp_path, agent, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    old, new = Place(tmp_path / "old"), Place(tmp_path / "new")
    async with old.gateway(agent.reply) as chat:
        await chat.say(plan("ahead", after_seconds=DAY))
        chat.gateway.waking._busy = True
        await chat.say(plan("overdue", after_seconds=0))
    await back_up(old.settings, tmp_path / "backup")
    assert len((await restore(new.settings, tmp_path / "backup", [])).held.cancelled_messages) == 1
    async with new.gateway(agent.reply) as chat:
        await after(chat, DAY)
        ends = [(each["text"], each["status"]) for each in await events_of(chat, 2)]
        assert ends == [("overdue", "cancelled"), ("ahead", "answered")]
