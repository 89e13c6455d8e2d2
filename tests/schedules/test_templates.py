import json

import pytest

from tests.gateway.driving import deliveries, found_in, hook, operate, problem, remembered
from tests.schedules.planner import send_event
from tests.support.scripting import eventually
from tests.support.twilio import ORDER_SID, FakeTwilio
from tests.support.whatsapp import TEMPLATE

SAM = "+447400123456"
ORDER = {"name": "order_update", "language": "en_US", "variables": ["14", "shipped"]}
CARRIER = ORDER | {"variables": [14, "{reply}"]}
LONG = " ".join(f"word{number}" for number in range(300))


async def reply(turn):
    if turn.text == "twice":
        await turn.say("One moment.")
    return LONG if turn.text == "long" else f"Re: {turn.text}"


async def send(chat, **fields):
    return await chat.call("POST", "thread/messages", json={"address": SAM, **fields})


async def sent(fake, count):
    """Each message, as its text or else as its template's variables."""
    await eventually(lambda: len(fake.sent[SAM]) >= count)
    return [
        each["text"]["body"]
        if each["type"] == "text"
        else [p["text"] for c in each["template"].get("components", ()) for p in c["parameters"]]
        for each in fake.sent[SAM]
    ]


async def test_a_send_goes_as_its_template_and_only_that_send(gateway, whatsapp, tmp_path):
    german = {"name": " Order_Update", "language": "DE"}
    german["variables"] = {"news": "violet\n\totter", "order": 14}
    async with gateway(reply, route={"channel": whatsapp.config()}) as chat:
        record = (await send(chat, template=german, id="1")).json
        assert problem(await send(chat, template=ORDER, id="1")) == (409, "id_reused")
        await send(chat, template={"name": "hello_world", "language": "en-us"}, text="Hello!")
        await send(chat, text="Plain")
        assert await sent(whatsapp, 3) == [["violet otter", "14"], [], "Plain"]
        assert (await remembered(chat, SAM))[1:] == ["Hello!", "Plain"]
        await operate(chat, "redact", SAM, message_ids=record["history_ids"])
    assert found_in(tmp_path, "violet") == []


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ({"name": "order update", "language": "de"}, "template.name"),
        ({"name": "order_update"}, "template.language"),
        (ORDER | {"variables": ["14", " "]}, "blank"),
        (ORDER | {"variables": ["14", "x" * 900]}, "at most max_chars"),
        (ORDER | {"header": "x"}, "header"),
        (CARRIER, "for an event"),
    ],
)
async def test_a_template_that_could_never_go_is_refused(embedded, whatsapp, template, cause):
    async with embedded(reply, route={"channel": whatsapp.config()}) as chat:
        answer = await send(chat, template=template)
        assert (answer.status, cause in answer.json["detail"]) == (400, True), answer.body


async def test_only_whatsapp_takes_a_template(embedded):
    async with embedded(reply) as chat:
        for answer in (
            await send(chat, template=ORDER),
            await send_event(chat, "x", template=ORDER),
        ):
            assert problem(answer) == (400, "wrong_channel")


async def test_a_template_that_meta_refuses_fails_with_its_reason(embedded, whatsapp):
    async with embedded(reply, route={"channel": whatsapp.config()}) as chat:
        record = (await send(chat, template=ORDER | {"variables": ["14"]})).json
        assert "132000" in record["delivery"]["reason"]


async def test_an_events_template_goes_only_outside_the_window(embedded, whatsapp):
    async with embedded(reply, route={"channel": whatsapp.config()}) as chat:
        await send_event(chat, "paid", SAM, template=CARRIER, wait_seconds=30)
        later = await send_event(chat, "due", SAM, template=CARRIER, cron="@daily")
        await send_event(chat, "twice", SAM, template=ORDER, wait_seconds=30)
        assert await sent(whatsapp, 3) == [["14", "Re: paid"], "One moment.", ["14", "shipped"]]
        await hook(chat, whatsapp, whatsapp.message(SAM, "hello"))
        await sent(whatsapp, 4)
        await chat.run_schedule(later.json["message_id"], user=SAM)
        assert (await sent(whatsapp, 5))[3:] == ["Re: hello", "Re: due"]


async def test_a_reply_is_cut_for_the_template_only_when_that_is_used(embedded, whatsapp):
    async with embedded(
        reply, route={"channel": whatsapp.config() | {"template": TEMPLATE}}
    ) as chat:
        await hook(chat, whatsapp, whatsapp.message(SAM, "long"))
        assert await sent(whatsapp, 1) == [LONG]


@pytest.mark.parametrize("template", [None, CARRIER])
async def test_a_failure_between_two_templates_repeats_and_loses_nothing(
    gateway, whatsapp, short_backoff, template
):
    async with gateway(
        reply, route={"channel": whatsapp.config() | {"template": TEMPLATE}}
    ) as chat:
        release = whatsapp.hang()
        await send_event(chat, "long", SAM, template=template)
        await sent(whatsapp, 1)
        whatsapp.rate_limit(0)
        release.set()
        pieces = [variables[-1] for variables in await sent(whatsapp, 3)]
        assert " ".join(pieces) == LONG
        await hook(
            chat, whatsapp, whatsapp.status(SAM, whatsapp.sent[SAM][0]["id"], "failed", 131049)
        )
        assert [part["text"] for part in await deliveries(chat, "failed")] == pieces[:1]


async def test_twilio_sends_a_template_by_its_name_or_its_sid(embedded):
    async with FakeTwilio(whatsapp=True) as twilio:
        channel = twilio.config() | {"templates": {"order_update": {"en-US": ORDER_SID}}}
        async with embedded(reply, route={"channel": channel}) as chat:
            await send(chat, template=ORDER)
            await send_event(chat, "paid", SAM, template=CARRIER | {"name": ORDER_SID})
            unknown = await send(chat, template=ORDER | {"language": "de"})
            assert problem(unknown) == (400, "invalid_template")
            await eventually(lambda: len(twilio.sent[SAM]) == 2)
            assert [json.loads(each["ContentVariables"]) for each in twilio.sent[SAM]] == [
                {"1": "14", "2": "shipped"},
                {"1": "14", "2": "Re: paid"},
            ]
