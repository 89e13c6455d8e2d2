"""Every run that a sender causes counts under their hourly cap."""

from bridge.config.routes import Notices
from tests.gateway.driving import hook, post, problem, remembered, settled, statuses

NUMBER = "+14155550107"
CAPPED = Notices().capped


async def asks_on(turn):
    while True:
        await turn.ask("More?")


async def test_edits_of_a_running_turn_count(gateway, agent, telegram):
    route = {"channel": telegram.config(), "turns_per_hour": 2}
    async with gateway(agent.reply, route=route) as chat:
        await hook(chat, telegram, first := telegram.message(5, "slow"))
        for number in range(10):
            await agent.running(min(number + 1, 2))
            await hook(chat, telegram, telegram.edit(first, f"slow {number}"))
        agent.gate.set()
        assert await telegram.wait_for_texts(5, 2) == [CAPPED, "re slow 0"]
        assert agent.heard == ["slow", "slow 0"]


async def test_edits_of_a_waiting_message_are_free(gateway, agent, telegram):
    route = {"channel": telegram.config(), "turns_per_hour": 2}
    async with gateway(agent.reply, route=route) as chat:
        typo = telegram.message(5, "tow")
        edits = [telegram.edit(typo, text) for text in ("to", "two")]
        await hook(chat, telegram, telegram.message(5, "slow"), typo, *edits)
        agent.gate.set()
        assert await telegram.wait_for_texts(5, 2) == ["re slow", "re two"]


async def test_answers_count_once_each_and_a_refused_one_leaves_the_question_open(gateway):
    async with gateway(asks_on, route={"turns_per_hour": 3}) as chat:
        await chat.say("start")
        for _ in range(3):
            await post(chat, "one", id="1")
            await settled(chat)
        await chat.say("two")
        assert problem(await post(chat, "three")) == (429, "rate_limited")
        assert await statuses(chat) == ["paused", "merged", "merged"]


async def test_past_the_cap_an_unsend_ends_the_turn_that_it_would_start_over(gateway, whatsapp):
    route = {"channel": whatsapp.config(), "turns_per_hour": 3}
    async with gateway(asks_on, route=route) as chat:
        answers = [whatsapp.message(NUMBER, text) for text in ("start", "one", "two")]
        await hook(chat, whatsapp, answers[0])
        for count in (1, 2):
            await whatsapp.wait_for_texts(NUMBER, count)
            await hook(chat, whatsapp, answers[count])
        await whatsapp.wait_for_texts(NUMBER, 3)
        await hook(chat, whatsapp, whatsapp.deletion(answers[2]))
        assert (await whatsapp.wait_for_texts(NUMBER, 4))[-1] == CAPPED
        assert await statuses(chat, NUMBER) == ["cancelled", "merged", "merged"]
        assert await remembered(chat, NUMBER) == ["start"]
