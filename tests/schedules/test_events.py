import pytest

import bridge
from bridge.threads.envelopes import read_envelope
from bridge.threads.records import lock_record
from bridge.values.messages import Moved
from tests.gateway.driving import (
    deliveries,
    ended,
    found_in,
    key_with,
    operate,
    post,
    problem,
    transcript,
)
from tests.schedules.planner import Planner, after, plan, send_event
from tests.support import cases
from tests.support.scripting import eventually

HOUR = 3600


@pytest.fixture
def agent():
    return Planner()


async def test_an_event_is_answered_once_however_often_it_is_sent(gateway, agent):
    async with gateway(agent.reply) as chat:
        first, again = [await send_event(chat, "paid", id="7", wait_seconds=30) for _ in range(2)]
        assert (first.status, first.json["kind"], first.json["answer"]) == (
            200,
            "event",
            "event paid",
        )
        assert (again.json["message_id"], agent.events) == (first.json["message_id"], ["paid"])
        assert (first.json["sender"], agent.turns[0].value) == (None, None)
        assert problem(await send_event(chat, "other", id="7")) == (409, "id_reused")


async def test_an_event_for_later_is_read_by_its_id_before_and_after_it_runs(gateway, agent):
    async with gateway(agent.reply) as chat:
        key = await key_with(chat, "send")
        sent = await send_event(chat, "due", id="1", after_seconds=HOUR)
        path = f"messages/{sent.json['message_id']}"
        assert (sent.status, (await chat.call("GET", path, key=key)).json) == (202, sent.json)
        assert (await chat.say("list")).answer == "[]"
        await after(chat, HOUR)
        assert (await ended(chat, sent))["answer"] == "event due"
        assert (await send_event(chat, "due", id="1", after_seconds=HOUR)).json[
            "status"
        ] == "answered"


async def test_schedules_are_listed_and_cancelled_only_through_their_own_thread(gateway, agent):
    async with gateway(agent.reply) as chat:
        made = (await chat.say(plan(cron="@daily"))).answer
        path, own = f"thread/schedules/{made}", {"thread_id": chat.thread_id()}
        assert (
            await chat.call("DELETE", path, params={"thread_id": "bridge:test:x"})
        ).status == 404
        [listed] = (await chat.call("GET", "thread/schedules", params=own)).json["items"]
        assert (listed["id"], listed["by"]) == (made, "agent")
        assert [(await chat.call("DELETE", path, params=own)).status for _ in range(2)] == [
            200,
            404,
        ]


@pytest.mark.parametrize("overlap", ["merge", "interrupt"])
async def test_an_event_is_no_command_and_is_merged_with_nothing(embedded, agent, overlap):
    async with embedded(agent.reply, route={"overlap": overlap, "quiet_seconds": 0}) as chat:
        await send_event(chat, "slow")
        await eventually(lambda: agent.turns)
        await post(chat, "one")
        for command in ("/stop", "/forget"):
            await send_event(chat, command)
        last = await post(chat, "two")
        agent.gate.set()
        await ended(chat, last)
        assert [turn.text for turn in agent.turns] == ["slow", "one", "/stop", "/forget", "two"]
        assert agent.events == ["slow", "/stop", "/forget"]


async def test_an_event_cannot_be_run_again_as_the_participants_words(embedded, agent):
    async with embedded(agent.reply) as chat:
        await chat.event("paid")
        assert problem(await operate(chat, "regenerate"))[1] == "invalid_group"


async def test_no_notice_goes_to_someone_who_wrote_nothing(embedded, telegram):
    async def reply(turn):
        turn.report_usage(input_tokens=6)
        raise bridge.Retry if turn.text == "down" else RuntimeError

    table = {"target": reply, "retry_for_seconds": 0}
    async with embedded(table, route={"channel": telegram.config(), "tokens_per_day": 10}) as chat:
        for text, status in (("fail", "failed"), ("down", "failed"), ("more", "refused")):
            record = (await send_event(chat, text, "5", wait_seconds=30)).json
            assert (record["status"], record["notice"], record["delivery"]) == (status, None, None)


async def test_someone_who_answered_an_events_question_is_told_of_its_failure(embedded):
    async def reply(turn):
        raise RuntimeError(await turn.ask("Renew?"))

    async with embedded(reply) as chat:
        sent = await send_event(chat, "renewal", wait_seconds=30)
        await post(chat, "yes")
        assert "went wrong" in (await ended(chat, sent))["notice"]


async def test_a_redacted_event_is_still_no_participants_message(gateway, agent, tmp_path):
    async with gateway(agent.reply) as chat:
        event = await chat.event("violet-otter")
        await operate(chat, "redact", message_ids=event.history_ids)
        assert [(each["kind"], each["text"]) for each in await transcript(chat)] == [
            ("event", None)
        ]
    assert found_in(tmp_path, "violet-otter") == []


async def test_events_leave_half_the_line_to_the_participant(embedded, agent):
    async with embedded(agent.reply, thread_queue_depth=4) as chat:
        sent = [await send_event(chat, "slow") for _ in range(3)]
        assert [each.json.get("code") for each in sent] == [None, None, "queue_full"]
        assert (await post(chat, "mine")).status == 202


async def test_events_have_an_hourly_cap_of_their_own(embedded, agent):
    async with embedded(agent.reply, route={"turns_per_hour": 1}) as chat:
        assert [(await send_event(chat, "x")).status for _ in range(2)] == [202, 429]
        assert (await chat.say("mine")).answer == "message mine"


async def test_nobody_is_woken_for_whom_allow_keeps_out(gateway, agent):
    async with gateway(agent.reply) as chat:
        made = (await chat.say(plan(after_seconds=HOUR))).answer
    async with gateway(agent.reply, route={"allow": ["other"]}) as chat:
        assert problem(await send_event(chat, "x")) == (403, "not_allowed")
        assert ((await chat.run_schedule(made)).status, agent.events) == ("cancelled", [])
        assert (await chat.event("x", user="other")).status == "answered"


async def test_under_pairing_only_those_let_in_get_events(open_desk):
    async with open_desk(allow="pairing") as desk:
        assert (await send_event(desk.chat, "x", desk.peer)).status == 403
        await desk.pair()
        await send_event(desk.chat, "x", desk.peer)
        await eventually(lambda: "Re: x" in desk.texts())


async def test_someone_who_opted_out_gets_nothing_from_an_event(open_desk):
    async with open_desk(cases.WhatsApp) as desk:
        chat = desk.chat
        await desk.exchange("hello")
        later = await send_event(chat, "later", desk.peer, cron="@hourly")
        await desk.exchange("STOP")
        assert problem(await send_event(chat, "now", desk.peer)) == (409, "opted_out")
        skipped = await chat.run_schedule(later.json["message_id"], user=desk.peer)
        assert (skipped.status, skipped.reason) == ("cancelled", "the recipient has opted out")
        await desk.exchange("START")
        await chat.run_schedule(later.json["message_id"], user=desk.peer)
        await eventually(lambda: desk.texts()[-1] == "Re: later")
        assert desk.heard == ["hello", "later"]


async def test_the_reply_to_an_event_is_withheld_after_an_opt_out(embedded, agent, whatsapp):
    peer = "+447400123456"
    async with embedded(agent.reply, route={"channel": whatsapp.config()}) as chat:
        await send_event(chat, "slow", peer)
        await eventually(lambda: agent.turns)
        await chat.call("POST", "opt-outs", json={"address": peer})
        agent.gate.set()
        await deliveries(chat, "discarded")
        assert whatsapp.texts(peer) == []


async def test_a_schedule_follows_a_group_that_has_moved(embedded, agent):
    async with embedded(agent.reply) as chat:
        made = (await chat.say(plan(after_seconds=HOUR))).answer
        route = await chat.gateway.routing.get("test")
        await chat.gateway.intake.receive(route, [Moved(old="user", new="new")], redelivers=False)
        await chat.say("hello", user="new")
        woken = await chat.run_schedule(made, user="new")
        record = await chat.gateway.store.transact(lock_record, int(woken.message_id))
        assert (await chat.gateway.store.query(read_envelope, record)).target.address == "new"
        assert len(await transcript(chat)) == 3
