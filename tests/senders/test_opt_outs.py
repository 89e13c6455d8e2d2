"""Nothing unprompted goes to someone who has opted out."""

from datetime import UTC, datetime, timedelta

import pytest

from bridge.config.routes import Notices
from bridge.senders.consent import NOTICES_AN_HOUR
from tests.gateway.driving import deliveries, until
from tests.support import cases, whatsapp
from tests.support.scripting import eventually
from tests.support.traces import holds

OUT, IN = Notices().opted_out, Notices().opted_in
WHATSAPPS = [cases.WhatsApp, cases.TwilioWhatsApp]
every_phone = pytest.mark.parametrize("kind", [*WHATSAPPS, cases.TwilioSms])


@pytest.fixture
async def desk(open_desk):
    async with open_desk(cases.WhatsApp) as opened:
        yield opened


@pytest.fixture
async def sms(open_desk):
    async with open_desk(cases.TwilioSms) as opened:
        yield opened


async def closed(desk, record):
    async def look():
        found = (await desk.chat.call("GET", f"messages/{record['message_id']}")).json
        return found["status"] != "accepted" and found

    return await until(look)


async def statuses(desk):
    records = await desk.get("transcript", thread_id=f"bridge:test:{desk.peer}")
    return {record["text"]: record["status"] for record in records}


@every_phone
async def test_stop_keeps_a_follow_up_back_until_start(open_desk, kind):
    async with open_desk(kind) as desk:
        await desk.exchange("hello")
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        follow_up = await desk.send("follow-up", 202, send_at=tomorrow)

        await desk.write("STOP")

        await desk.chat.gateway.sending.send_scheduled(int(follow_up["message_id"]))
        record = await closed(desk, follow_up)
        assert (record["status"], record["reason"]) == ("cancelled", "the recipient has opted out")
        assert (await desk.send("now", 409, "+1 (415) 555-0107"))["code"] == "opted_out"
        await desk.send("later", 409, send_at=tomorrow)
        [thread] = await desk.get("threads")
        await desk.post("thread/messages", 409, thread_id=thread["thread_id"], text="by thread")
        again = await desk.post("thread/regenerate", 409, thread_id=thread["thread_id"])
        assert again["code"] == "opted_out"
        await desk.send("to another", address="+14155550108")

        await desk.write("start")
        await desk.send("welcome back")
        # Twilio answers these words itself on SMS.
        notices = [OUT, IN] if kind in WHATSAPPS else []
        await eventually(lambda: "welcome back" in desk.texts())
        assert desk.texts() == ["Re: hello", *notices, "welcome back"]
        assert desk.heard == ["hello"]


async def test_the_words_count_as_people_type_them(desk):
    typed = [" Stop.\n", "STOP!!! 🛑", "ｓｔｏｐ", "stop please", "Please stop, thanks", "*stop*"]
    typed += ["Opt-out", "opt out", "STOP ALL", "Unsubscribe me", "Arrêt", "Stop promotions"]
    for number, text in enumerate(typed):
        assert await desk.exchange(text, peer := f"+141555502{number:02}") == OUT
        assert await desk.opted_out(peer)
    for text in ("bus stop", "don't stop", "stop the order", "cancel", "end", "start", "yes"):
        assert await desk.exchange(text) == f"Re: {text}"
    assert not await desk.opted_out()


async def test_a_route_can_add_words_or_leave_them_to_its_agent(open_desk):
    async with open_desk(cases.WhatsApp, opt_out_words=["Baja"], opt_in_words=["alta"]) as desk:
        assert [await desk.exchange(word) for word in ("¡BAJA!", "Alta")] == [OUT, IN]
        await desk.exchange("stop")
    async with open_desk(cases.WhatsApp, opt_outs=False) as desk:
        await desk.send("an offer")
        assert await desk.exchange("stop", id="wamid.later") == "Re: stop"


async def test_someone_opted_out_is_still_answered_and_yes_does_not_opt_them_in(desk):
    await desk.exchange("stop")
    assert await desk.exchange("yes") == "Re: yes"
    assert await desk.opted_out()


async def test_a_send_that_is_waiting_or_retried_is_discarded_and_a_reply_is_not(desk):
    await desk.exchange("hello")
    desk.fake.refuse(text="failed")
    desk.fake.rate_limit(3600, text="waiting")
    await desk.send("failed")
    await desk.send("waiting")
    await desk.send("behind it")
    await desk.write("a question")
    await deliveries(desk.chat, "pending", 3)
    await desk.write("STOP")

    [failed] = await desk.get("deliveries", status="failed")
    waiting = (await desk.get("deliveries", status="pending"))[-1]
    await desk.post(f"deliveries/{waiting['id']}/retry")
    await desk.fake.wait_for_texts(desk.peer, 3)

    async def retried():
        return (await desk.chat.call("POST", f"deliveries/{failed['id']}/retry")).status == 200

    await until(retried)

    discarded = await deliveries(desk.chat, "discarded", 3)
    assert {part["reason"] for part in discarded} == {"the recipient has opted out"}
    assert desk.texts() == ["Re: hello", "Re: a question", OUT]


async def test_words_take_effect_in_order_and_once(desk):
    stop, start = (desk.fake.message(desk.peer, word) for word in ("STOP", "START"))
    await desk.case.deliver(stop, start)
    await desk.case.deliver(stop)
    assert not await desk.opted_out()
    await desk.write("STOP")
    await desk.case.deliver(start)
    assert await desk.opted_out()
    assert await desk.fake.wait_for_texts(desk.peer, 3) == [OUT, IN, OUT]


async def test_notices_are_capped_and_the_words_still_count(desk):
    for word in ["stop", "start"] * NOTICES_AN_HOUR + ["stop"]:
        await desk.write(word)
    await desk.write("last")
    await eventually(lambda: "Re: last" in desk.texts())
    assert len(desk.texts()) == NOTICES_AN_HOUR + 1
    assert await desk.opted_out()


class TestAtAnOpenQuestion:
    @pytest.mark.parametrize(
        ("question", "typed", "answer"),
        [("alarm", "stop", "Stop"), ("order", "cancel", "Cancel"), ("name", "cancel", "cancel")],
    )
    async def test_an_answer_is_only_an_answer(self, desk, question, typed, answer):
        await desk.exchange(question)
        assert await desk.exchange(typed) == f"Chose {answer}"
        assert not await desk.opted_out()

    @pytest.mark.parametrize("question", ["pay", "name"])
    async def test_any_other_stop_opts_out_and_ends_the_question(self, desk, question):
        await desk.exchange(question)
        assert await desk.exchange("STOP") == OUT
        assert await desk.exchange("yes") == "Re: yes"
        assert (await statuses(desk))[question] == "cancelled"

    async def test_the_stop_command_ends_the_turn_and_opts_nobody_out(self, desk):
        await desk.exchange("pay")
        assert await desk.exchange("/stop") == "Stopped."
        assert not await desk.opted_out()

    async def test_on_sms_cancel_answers_and_we_know_that_twilio_has_blocked_them(self, sms):
        await sms.exchange("order")
        sms.fake.opted_out.add(sms.peer)
        await sms.write("cancel")
        [reply] = await deliveries(sms.chat, "failed")
        assert reply["text"] == "Chose Cancel"
        assert await sms.opted_out()

    async def test_with_twilios_filter_off_cancel_answers_or_else_opts_out(self, open_desk):
        async with open_desk(cases.TwilioSms, {"filter_keywords": False}) as desk:
            await desk.exchange("name")
            assert await desk.exchange("Cancel") == "Chose Cancel"
            assert not await desk.opted_out()
            assert await desk.exchange("Cancel") == OUT

    async def test_on_sms_yes_lifts_only_what_twilio_lifts(self, sms):
        assert await sms.exchange("stop please") == OUT
        await sms.exchange("pay")
        assert await sms.exchange("YES") == "Chose yes"
        assert await sms.opted_out()

        await sms.write("STOP")
        assert await sms.exchange("Yes") == "Re: Yes"
        assert not await sms.opted_out()


async def test_stop_in_a_group_opts_nobody_out(open_desk):
    async with open_desk(cases.WhatsApp, groups="all") as desk:
        await desk.write("stop", group="G1")
        await eventually(lambda: desk.heard == ["stop"])
        assert await desk.get("opt-outs") == []


@pytest.mark.parametrize("allow", [[], "pairing"])
async def test_someone_who_may_not_write_can_still_opt_out(open_desk, allow):
    async with open_desk(cases.WhatsApp, allow=allow) as desk:
        await desk.write("STOP")
        await desk.send("an offer", 409)
        assert desk.texts() == [OUT]
        assert not await holds(desk.chat, "4155550107")


async def test_it_holds_under_each_name_and_on_a_persons_thread(desk):
    user = whatsapp.user_id(desk.peer)
    await desk.exchange("hello")
    addresses = [{"route": "test", "address": each} for each in (desk.peer, "+14155550108")]
    person = await desk.post("/api/people", addresses=addresses)
    await desk.exchange("stop", user)

    await desk.send("by number", 409)
    await desk.send("by user id", 409, user)
    await desk.post("thread/messages", 409, thread_id=person["thread_id"], text="by person")
    await desk.send("to their other number", address="+14155550108")


async def test_it_follows_a_change_of_number(desk):
    await desk.exchange("stop")
    old, system = whatsapp.user_id(desk.peer), {"user_id": "US.2", "wa_id": "14155550109"}
    await desk.write(None, system=system | {"previous_user_id": old})
    await desk.send("an offer", 409, "+14155550109")


@every_phone
async def test_it_outlives_an_erasure_as_a_digest(open_desk, kind):
    async with open_desk(kind) as desk:
        await desk.write("STOP")
        assert (await desk.get("opt-outs"))[0]["address"].endswith("4155550107")
        await desk.erase(desk.peer)

        assert not await holds(desk.chat, "4155550107")
        await desk.send("an offer", 409)
        [kept] = await desk.get("opt-outs")
        assert kept["address"] is None
        assert (await desk.post("/api/export", address=desk.peer))["opt_outs"] == [kept]


async def test_operators_opt_out_and_in_and_the_audit_log_says_who(desk):
    operator = await desk.key("operate")
    made = await desk.post("opt-outs", key=operator, address="+1 415-555-0107")
    assert (made["address"], made["opted_out"], made["source"]) == (desk.peer, True, "operator")
    await desk.exchange("hello")
    await desk.send("an offer", 409, whatsapp.user_id(desk.peer))
    await desk.post("opt-outs/remove", 403, operator, address=desk.peer)
    await desk.post("opt-outs", 400, address="not a number")
    assert not (await desk.post("opt-outs/remove", address=desk.peer))["opted_out"]
    await desk.send("agreed")
    await desk.write("stop")

    log = [(e["action"], e["actor"]) for e in await desk.get("/api/audit") if e["status"] == 200]
    assert log[0] == ("opt_out_word", "participant")
    assert ("remove_opt_out", "admin") in log


async def test_other_channels_have_no_opt_outs(open_desk):
    async with open_desk() as desk:
        assert await desk.exchange("STOP") == "Re: STOP"
        assert (await desk.post("opt-outs", 409, address="7"))["code"] == "route_without_opt_outs"
