import asyncio

import bridge
from bridge.turn.stepping import ShutOut
from tests.gateway.driving import asked, found_in, hook, operate, post, remembered, retried
from tests.support.events import open_events
from tests.support.scripting import eventually


async def test_it_is_sent_at_once_and_once_however_often_the_turn_runs(
    gateway, application, short_backoff
):
    runs, gate = [], asyncio.Event()

    async def reply(turn):
        runs.append(turn)
        await turn.say("One moment.")
        await gate.wait()
        await turn.say("One moment.")
        if len(runs) == 1:
            raise bridge.Retry
        await turn.say("Found it.")
        return "Here."

    async with gateway(reply, route={"channel": application.config()}) as chat:
        saying = asyncio.create_task(chat.say("Look"))
        await application.wait_for_texts("user", 1)
        gate.set()
        said = ["One moment.", "One moment.", "Found it."]
        assert (await saying).interim == said
        assert await application.wait_for_texts("user", 4) == [*said, "Here."]
        assert application.sent("user", "interim") == [True] * 3
        assert await remembered(chat) == ["Look", *said, "Here."]


async def test_a_failed_turn_keeps_it_and_a_rerun_does_not_repeat_it(gateway, application):
    failing = [True]

    def reply(turn):
        turn.say_sync("One moment.")
        return 1 / 0 if failing and failing.pop() else "Here."

    async with gateway(reply, route={"channel": application.config()}) as chat:
        failed = await asked(chat, "Look")
        assert "try again" in failed["notice"]
        assert (await retried(chat, failed))["interim"] == ["One moment."]
        assert await remembered(chat) == ["Look", "One moment.", "Here."]
        await eventually(lambda: "Here." in application.texts("user"))
        assert application.texts("user").count("One moment.") == 1


async def test_a_run_that_was_shut_out_says_nothing(embedded, application):
    ended = []

    async def reply(turn):
        ended.append("running")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            try:
                await turn.say("Too late.")
            except ShutOut:
                ended.append("shut out")

    async with embedded(reply, route={"channel": application.config()}) as chat:
        await post(chat, "Look")
        await eventually(lambda: ended)
        await operate(chat, "cancel")
        await eventually(lambda: "shut out" in ended)
        assert (await remembered(chat), application.events) == (["Look"], {})


async def test_a_provider_that_hangs_holds_up_neither_the_agent_nor_the_order(embedded, telegram):
    async def reply(turn):
        await turn.say(bridge.Reply("First.", files=[bridge.File(data=b"x", name="a.txt")]))
        return "Second."

    async with embedded(reply, route={"channel": telegram.config()}) as chat:
        release = telegram.hang(text="First.")
        assert (await chat.say("Look", user="5")).answer == "Second."
        release.set()
        await eventually(lambda: "Second." in telegram.texts(5))
        sends = [name for name, _ in telegram.calls if name in ("sendMessage", "sendDocument")]
        assert sends == ["sendMessage", "sendDocument", "sendMessage"]
        assert (await remembered(chat, "5"))[1] == "First.\n[Sent the file a.txt]"


async def test_it_takes_a_drafts_place_and_the_reply_goes_on_below(embedded, slack):
    async def reply(turn):
        turn.stream("So far")
        await eventually(lambda: slack.texts("U1"))
        await turn.say("One moment.")
        await eventually(lambda: slack.texts("U1") == ["One moment.", "So far"])
        turn.stream(", so good.")

    async with embedded(reply, route={"channel": slack.config()}) as chat:
        await hook(chat, slack, slack.message("U1", "Look"))
        await eventually(lambda: slack.texts("U1") == ["One moment.", "So far, so good."])


async def test_its_buttons_can_be_pressed_and_a_redaction_erases_them(gateway, tmp_path):
    async def reply(turn):
        if turn.kind == "press":
            return "Pressed."
        await turn.say(
            bridge.Reply("violet-text", suggestions=[bridge.Button("Go", "violet-value")])
        )
        return "Done."

    async with gateway(reply) as chat:
        record = await chat.say("Look")
        assert (await chat.press("Go")).value == "violet-value"
        await operate(chat, "redact", message_ids=[record.history_ids[1]])
    assert found_in(tmp_path, "violet-text", "violet-value") == []


async def test_a_stream_has_what_is_said_and_the_progress_line(embedded):
    gate = asyncio.Event()

    async def reply(turn):
        await turn.say("One moment.")
        turn.progress("Counting\nstock")
        await gate.wait()

    async with embedded(reply) as chat:
        sent = await post(chat, "Look")
        url = f"{chat.url}/api/conversations/test/messages/{sent.json['message_id']}/stream"
        async with open_events(url, chat.admin_key) as events:
            first = [await anext(events) for _ in range(2)]
            gate.set()
        assert {each[0]: each.data["text"] for each in first} == {
            "interim": "One moment.",
            "progress": "Counting stock",
        }


async def test_a_turn_says_only_so_much(embedded, monkeypatch):
    monkeypatch.setattr("bridge.turn.saying.MOST_INTERIMS", 2)

    async def reply(turn):
        await asyncio.gather(*(turn.say(text) for text in ("a", " ", "b", "c")))

    async with embedded(reply) as chat:
        record = await asked(chat, "Look")
        assert (record["interim"], "at most 2" in record["reason"]) == (["a", "b"], True)
