import asyncio
from datetime import datetime

import pytest

import bridge
from bridge.turn import endings
from bridge.values import outages
from tests.gateway.driving import (
    asked,
    delete,
    ended,
    operate,
    post,
    put_back,
    record,
    remembered,
    settled,
    statuses,
    thread,
    travel,
    until,
)
from tests.support.scripting import eventually
from tests.support.traces import holds

SWEEPING = {"lease_seconds": 1}
DELAYED = "This is taking longer than usual. I will answer as soon as I can."


class Flaky:
    """Echoes, but while it is `down` asks for another try of any text without "fine" in it."""

    def __init__(self):
        self.down, self.after_s, self.runs = True, None, []

    async def reply(self, turn):
        self.runs.append(turn.text)
        if self.down and "fine" not in turn.text:
            raise bridge.Retry(self.after_s)
        return f"re {turn.text}"


@pytest.fixture
def flaky():
    return Flaky()


async def route_state(chat):
    return (await chat.call("GET", "/api/status")).json["routes"][0]


async def retrying(chat, count):
    async def look():
        state = await route_state(chat)
        return state["retrying"]["count"] == count and state

    return await until(look)


async def test_a_waiting_turn_keeps_its_place_and_holds_no_worker(gateway, flaky):
    async with gateway(flaky.reply, max_concurrent_turns=1) as chat:
        waiting = await put_back(chat, await post(chat, "first"))
        assert (waiting["status"], waiting["error"]["type"]) == ("accepted", "Retry")
        await post(chat, "fine second")
        assert (await chat.say("fine", user="other")).answer == "re fine"
        assert "fine second" not in flaky.runs
        status = (await chat.call("GET", "thread/status", params=thread("user"))).json
        assert (bool(status["retry_at"]), status["reason"]) == (True, waiting["reason"])
        flaky.down = False
        first, _ = await settled(chat)
        assert [first[name] for name in ("error", "retry_at", "reason")] == [None] * 3
        assert await remembered(chat) == ["first", "re first", "fine second", "re fine second"]


async def test_a_wait_outlives_a_restart_and_is_as_long_as_the_provider_asks(gateway, flaky):
    flaky.after_s = 600
    async with gateway(flaky.reply) as chat:
        waiting = await put_back(chat, sent := await post(chat, "hello"))
    since, then = (datetime.fromisoformat(waiting[name]) for name in ("accepted_at", "retry_at"))
    assert (then - since).total_seconds() >= 600
    flaky.down = False
    async with gateway(flaky.reply, **SWEEPING) as chat:
        travel(chat, 500)

        async def told():
            return (await record(chat, waiting["message_id"]))["notice"]

        assert await until(told) == DELAYED
        assert flaky.runs == ["hello"]
        travel(chat, 601)
        answered = await ended(chat, sent)
        assert (answered["answer"], answered["notice"]) == ("re hello", None)


@pytest.mark.parametrize(("after_s", "retry_for"), [(None, 0.7), (None, 0), (7200, 3600)])
async def test_a_turn_fails_once_its_time_allows_no_more_tries(gateway, flaky, after_s, retry_for):
    flaky.after_s = after_s
    async with gateway({"target": flaky.reply, "retry_for_seconds": retry_for}) as chat:
        failed = await asked(chat, "hello")
        assert (failed["status"], failed["retry_at"]) == ("failed", None)
        assert "retry_for_seconds" in failed["reason"]
        assert failed["error"]["type"] == "Retry"
        assert (len(flaky.runs) > 1) == (retry_for == 0.7)
        assert (await chat.say("fine")).answer == "re fine"


async def test_the_sender_hears_of_a_delay_once(gateway, flaky, telegram, monkeypatch):
    monkeypatch.setattr(endings, "DELAYED_AFTER_S", 0.1)
    monkeypatch.setattr(endings, "backoff_s", lambda _: 0.05)
    async with gateway(flaky.reply, route={"channel": telegram.config()}) as chat:
        saying = asyncio.create_task(chat.say("hello", user="5"))
        await telegram.wait_for_texts(5, 1)
        runs = len(flaky.runs)
        await eventually(lambda: len(flaky.runs) > runs + 2)
        flaky.down = False
        await saying
        assert await telegram.wait_for_texts(5, 2) == [DELAYED, "re hello"]
        assert await remembered(chat, 5) == ["hello", "re hello"]


@pytest.mark.parametrize("way", ["stop", "cancel", "takeover"])
async def test_a_waiting_turn_can_be_ended_and_its_line_goes_on(gateway, flaky, way):
    flaky.after_s = 600
    async with gateway(flaky.reply) as chat:
        await put_back(chat, await post(chat, "hello"))
        await post(chat, "fine")
        match way:
            case "stop":
                await post(chat, "/stop")
            case "cancel":
                await operate(chat, "cancel")
            case "takeover":
                await operate(chat, "mode", mode="manual")
        first, second, *_ = await settled(chat)
        assert (first["status"], first["retry_at"], first["error"]) == ("cancelled", None, None)
        assert second["status"] == ("silent" if way == "takeover" else "answered")
        assert flaky.runs.count("hello") == 1
        assert (await route_state(chat))["retrying"]["count"] == 0


async def test_a_delete_refuses_a_waiting_turn_and_an_erasure_ends_it(gateway, flaky):
    flaky.after_s = 600
    async with gateway(flaky.reply, sync_door_wait_seconds=0.5) as chat:
        await put_back(chat, await post(chat, "CANARY"))
        assert (await delete(chat)).status == 409
        asking = await chat.call("POST", "/api/erasures", json={"route": "test", **thread("user")})

        async def done():
            found = await chat.call("GET", f"/api/erasures/{asking.json['id']}")
            return found.json["status"] == "done"

        await until(done)
        assert not await holds(chat, "CANARY")
        assert (await chat.say("fine")).answer == "re fine"
        assert flaky.runs == ["CANARY", "fine"]


@pytest.mark.parametrize("overlap", ["merge", "interrupt"])
@pytest.mark.slow
async def test_a_waiting_turn_takes_in_later_messages_at_its_next_try(gateway, flaky, overlap):
    flaky.after_s = 600
    route = {"overlap": overlap, "quiet_seconds": 0}
    async with gateway(flaky.reply, route=route, **SWEEPING) as chat:
        await put_back(chat, await post(chat, "one"))
        await post(chat, "two")
        flaky.down = False
        travel(chat, 100)

        async def merged():
            return await statuses(chat) == ["merged", "accepted"]

        await until(merged)
        assert flaky.runs == ["one"]
        travel(chat, 601)
        first, second = await settled(chat)
        assert (first["reason"], first["error"], second["answer"]) == (None, None, "re one\ntwo")


@pytest.mark.slow
async def test_while_an_agent_is_down_few_turns_probe_it_and_all_are_answered_after(gateway, flaky):
    async with gateway(flaky.reply) as chat:
        sent = [await post(chat, f"m{n}", f"u{n}") for n in range(outages.FAILURES_TO_BE_DOWN)]
        await retrying(chat, len(sent))
        sent += await asyncio.gather(*(post(chat, f"m{n}", f"u{n}") for n in range(len(sent), 300)))
        assert (await retrying(chat, 300))["agent_down"]
        metrics = (await chat.call("GET", "/metrics")).body.decode()
        assert 'threadbridge_agent_down{route="test"} 1' in metrics
        assert 'threadbridge_queue_depth{route="test",state="retrying"} 300' in metrics
        runs = len(flaky.runs)
        await eventually(lambda: len(flaky.runs) > runs)
        assert len(flaky.runs) < 75
        flaky.down = False
        answers = [(await ended(chat, each))["answer"] for each in sent]
        assert answers == [f"re m{n}" for n in range(300)]
        assert not (await retrying(chat, 0))["agent_down"]


async def test_a_turn_that_failed_in_an_outage_goes_once_the_agent_is_back(
    embedded, flaky, monkeypatch
):
    monkeypatch.setattr(endings, "backoff_s", lambda _: 600)
    async with embedded(flaky.reply) as chat:
        for n in range(outages.FAILURES_TO_BE_DOWN):
            await post(chat, f"m{n}", f"u{n}")
        await retrying(chat, outages.FAILURES_TO_BE_DOWN)
        sent, runs = await post(chat, "late"), len(flaky.runs)
        await eventually(lambda: len(flaky.runs) >= runs + 2)
        flaky.down = False
        assert (await ended(chat, sent))["answer"] == "re late"


async def test_a_few_turns_that_never_succeed_hold_no_other_back(gateway, flaky, monkeypatch):
    monkeypatch.setattr(endings, "backoff_s", lambda _: 0.02)
    async with gateway(flaky.reply) as chat:
        for n in range(outages.FAILURES_TO_BE_DOWN - 1):
            await post(chat, f"poison {n}", f"u{n}")
        await eventually(lambda: len(flaky.runs) > 20)
        assert not (await route_state(chat))["agent_down"]
        assert (await chat.say("fine")).answer == "re fine"


@pytest.mark.slow
async def test_a_new_turn_does_not_wait_behind_all_that_keep_polling(gateway, flaky):
    async def poll(turn):
        begun.append(turn)
        await gate.wait()
        return await flaky.reply(turn)

    begun, gate = [], asyncio.Event()
    async with gateway(poll) as chat:
        await asyncio.gather(*(post(chat, "poll", f"u{n}") for n in range(90)))
        await eventually(lambda: len(begun) == 90)
        gate.set()
        await retrying(chat, 90)
        await eventually(lambda: len(flaky.runs) > 90)
        before = len(flaky.runs)
        assert (await chat.say("fine")).answer == "re fine"
        assert flaky.runs.index("fine") - before < 30


@pytest.mark.slow
async def test_a_notice_that_never_arrived_does_not_void_an_answer(embedded, telegram, monkeypatch):
    monkeypatch.setattr(endings, "DELAYED_AFTER_S", 0)

    async def agent(turn):
        if not (turn.waited_s or turn.answers):
            raise bridge.Retry
        return await turn.ask("Which?")

    async with embedded(agent, route={"channel": telegram.config()}) as chat:
        telegram.refuse()
        await chat.say("hello", user="5")
        assert await telegram.wait_for_texts(5, 1) == ["Which?"]
        assert (await chat.say("this one", user="5")).answer == "this one"
