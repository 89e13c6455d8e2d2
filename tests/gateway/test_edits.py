from tests.gateway.driving import hook, operate, remembered, settled, statuses, transcript
from tests.support.scripting import eventually

NUMBER = "+14155550107"


async def test_an_edit_replaces_a_message_that_is_still_waiting(gateway, agent, telegram):
    async with gateway(agent.reply, route={"channel": telegram.config()}) as chat:
        typo = telegram.message(5, "tow")
        await hook(chat, telegram, telegram.message(5, "slow"), typo, telegram.edit(typo, "two"))
        agent.gate.set()
        assert await telegram.wait_for_texts(5, 2) == ["re slow", "re two"]
        assert [record["text"] for record in await transcript(chat, 5)] == ["slow", "two"]


async def test_an_edit_of_the_running_message_starts_its_turn_again(gateway, agent, telegram):
    async with gateway(agent.reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, first := telegram.message(5, "slow"))
        await agent.running()
        await hook(chat, telegram, telegram.edit(first, "quick"))
        assert await telegram.wait_for_texts(5, 1) == ["re quick"]
        assert await remembered(chat, 5) == ["quick", "re quick"]


async def test_each_edit_of_the_latest_message_is_answered_on_a_branch(gateway, agent, telegram):
    async with gateway(agent.reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "one"), latest := telegram.message(5, "a"))
        for count, text in enumerate("bc", 2):
            await telegram.wait_for_texts(5, count)
            await hook(chat, telegram, *[telegram.edit(latest, text)] * 2)
        assert await telegram.wait_for_texts(5, 4) == ["re one", "re a", "re b", "re c"]
        assert [message.content for message in agent.turns[-1].history] == ["one", "re one"]
        assert await remembered(chat, 5) == ["one", "re one", "c", "re c"]


async def test_an_edit_keeps_what_its_message_said_of_the_sender(gateway, agent, telegram):
    async with gateway(agent.reply, route={"channel": telegram.config()}) as chat:
        first = telegram.message(5, "a")
        first["message"]["from"]["language_code"] = "de"
        await hook(chat, telegram, first)
        await telegram.wait_for_texts(5, 1)
        del first["message"]["from"]["language_code"]
        await hook(chat, telegram, telegram.edit(first, "b"))
        await agent.running(2)
        assert agent.turns[1].sender.language == "de"


async def test_an_edit_of_an_earlier_message_reaches_the_agent_with_no_reply(gateway, telegram):
    async with gateway(route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, first := telegram.message(5, "one"), telegram.message(5, "two"))
        await settled(chat, 5)
        await hook(chat, telegram, *(telegram.edit(first, t) for t in ("one", "uno", "uno", "one")))
        assert await statuses(chat, 5) == ["answered", "answered", "silent", "silent"]
        corrections = [f"[Edited an earlier message to read:]\n{text}" for text in ("uno", "one")]
        assert await remembered(chat, 5) == ["one", "one", "two", "two", *corrections]
        original = (await transcript(chat, 5))[0]["message_id"]
        await operate(chat, "redact", 5, message_ids=[original])
        assert await remembered(chat, 5) == [None, "one", "two", "two", None, None]


async def test_a_participants_delete_takes_a_rerun_of_the_message_too(gateway, agent, whatsapp):
    async with gateway(agent.reply, route={"channel": whatsapp.config()}) as chat:
        await hook(chat, whatsapp, oops := whatsapp.message(NUMBER, "oops"))
        await settled(chat, NUMBER)
        await operate(chat, "regenerate", NUMBER, wait_seconds=30)
        await hook(chat, whatsapp, whatsapp.deletion(oops), whatsapp.message(NUMBER, "next"))
        await agent.running(3)
        assert agent.turns[2].history == []


async def test_an_edit_brings_nothing_back_after_a_delete(embedded, telegram):
    async with embedded(route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, first := telegram.message(5, "one"))
        await settled(chat, 5)
        await chat.delete("5")
        await hook(chat, telegram, telegram.edit(first, "uno"))
        assert await transcript(chat, 5) == []


async def test_a_participants_delete_takes_its_exchange_from_the_agent(gateway, agent, whatsapp):
    async with gateway(agent.reply, route={"channel": whatsapp.config()}) as chat:
        oops = whatsapp.message(NUMBER, "oops")
        await hook(chat, whatsapp, oops, whatsapp.message(NUMBER, "two"))
        await whatsapp.wait_for_texts(NUMBER, 2)
        await hook(chat, whatsapp, *[whatsapp.deletion(oops)] * 2, whatsapp.message(NUMBER, "3"))
        await agent.running(3)
        assert [message.content for message in agent.turns[2].history] == ["two", "re two"]
        assert [each["retracted"] for each in await transcript(chat, NUMBER)] == [
            True,
            False,
            False,
        ]


async def test_a_participants_delete_cancels_an_unanswered_message(gateway, agent, whatsapp):
    async with gateway(agent.reply, route={"channel": whatsapp.config()}) as chat:
        running, waiting, kept = (whatsapp.message(NUMBER, t) for t in ("slow", "oops", "kept"))
        await hook(chat, whatsapp, running, waiting, kept)
        await agent.running()
        await hook(chat, whatsapp, whatsapp.deletion(waiting), whatsapp.deletion(running))
        await eventually(lambda: agent.interrupted)
        assert await whatsapp.wait_for_texts(NUMBER, 1) == ["re kept"]
        assert await remembered(chat, NUMBER) == ["kept", "re kept"]
