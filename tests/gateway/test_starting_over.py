"""A yes was given to one request. When the request changes, the turn asks again."""

import asyncio

import pytest

from tests.gateway.driving import hook, operate, settled, transcript, until
from tests.support.scripting import eventually

NUMBER = "+14155550107"


class Refunds:
    """Asks in the same words whatever the request, then waits for `gate` and pays."""

    def __init__(self, to):
        self.to, self.gate, self.approved, self.paid, self.memos = to, asyncio.Event(), [], [], []

    async def reply(self, turn):
        self.memos.append(turn.memo)
        turn.memo = turn.text
        if await turn.ask("Refund?", ["yes", "no"], to=self.to) == "yes":
            self.approved.append(turn.text)
            await self.gate.wait()
            self.paid.append(turn.text)
        return "done"


async def paused(chat, user):
    async def look():
        return [each for each in await transcript(chat, user) if each["status"] == "paused"]

    return (await until(look))[0]


async def test_an_edit_while_the_run_resumes_clears_the_approval_and_the_memo(gateway, telegram):
    desk = Refunds("operator")
    async with gateway(desk.reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, request := telegram.message(5, "refund 40"))
        await paused(chat, 5)
        await operate(chat, "answer", 5, answer="yes")
        await eventually(lambda: desk.approved)
        await hook(chat, telegram, telegram.edit(request, "refund 4000"))
        desk.gate.set()
        [record] = await settled(chat, 5)
        assert (record["status"], record["text"]) == ("paused", "refund 4000")
        assert (desk.approved, desk.memos) == (["refund 40"], [None, "refund 40", None])


async def test_an_edit_of_a_paused_turn_withdraws_its_question_and_asks_again(gateway, telegram):
    async def asks(turn):
        return await turn.ask(f"Really {turn.text}?")

    async with gateway(asks, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, request := telegram.message(5, "40"))
        await telegram.wait_for_texts(5, 1)
        await hook(chat, telegram, telegram.edit(request, "4000"))
        assert await telegram.wait_for_texts(5, 2) == ["Really 40?", "Really 4000?"]


async def test_an_answer_to_the_question_before_an_edit_is_refused(gateway, telegram):
    async with gateway(Refunds("operator").reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, request := telegram.message(5, "refund 40"))
        shown = await paused(chat, 5)
        await hook(chat, telegram, telegram.edit(request, "refund 4000"))
        await paused(chat, 5)
        for named in (
            {"question_id": shown["question"]["id"]},
            {"message_id": shown["message_id"]},
        ):
            assert (await operate(chat, "answer", 5, answer="yes", **named)).status == 409


@pytest.mark.parametrize("change", ["edit", "unsend"])
async def test_changing_an_earlier_message_clears_the_approval(gateway, telegram, whatsapp, change):
    desk = Refunds("operator")
    provider, user = (telegram, 5) if change == "edit" else (whatsapp, NUMBER)

    async def reply(turn):
        return await desk.reply(turn) if turn.text == "do it" else "Noted."

    async with gateway(reply, route={"channel": provider.config()}) as chat:
        await hook(
            chat, provider, amount := provider.message(user, "40"), provider.message(user, "do it")
        )
        await paused(chat, user)
        await operate(chat, "answer", user, answer="yes")
        await eventually(lambda: desk.approved)
        changed = provider.edit(amount, "4000") if change == "edit" else provider.deletion(amount)
        await hook(chat, provider, changed)
        assert ((await paused(chat, user))["text"], desk.approved) == ("do it", ["do it"])


async def test_unsending_one_of_a_turns_messages_clears_the_approval(gateway, whatsapp):
    desk = Refunds("operator")
    route = {"channel": whatsapp.config(), "overlap": "merge", "quiet_seconds": 0.5}
    async with gateway(desk.reply, route=route) as chat:
        limit = whatsapp.message(NUMBER, "only the postage of")
        await hook(chat, whatsapp, limit, whatsapp.message(NUMBER, "order 14"))
        await paused(chat, NUMBER)
        await operate(chat, "answer", NUMBER, answer="yes")
        await eventually(lambda: desk.approved)
        await hook(chat, whatsapp, whatsapp.deletion(limit))
        desk.gate.set()
        assert (await settled(chat, NUMBER))[-1]["status"] == "paused"
        assert "order 14" not in desk.approved


@pytest.mark.parametrize("change", ["edit", "unsend"])
async def test_a_yes_that_is_taken_back_in_time_does_not_count(gateway, telegram, whatsapp, change):
    desk = Refunds("sender")
    provider, user = (telegram, 5) if change == "edit" else (whatsapp, NUMBER)
    async with gateway(desk.reply, route={"channel": provider.config()}) as chat:
        await hook(chat, provider, provider.message(user, "refund 40"))
        await provider.wait_for_texts(user, 1)
        await hook(chat, provider, yes := provider.message(user, "yes"))
        await eventually(lambda: desk.approved)
        taken_back = provider.edit(yes, "no") if change == "edit" else provider.deletion(yes)
        await hook(chat, provider, taken_back)
        await provider.wait_for_texts(user, 2)
        assert ((await paused(chat, user))["text"], desk.paid) == ("refund 40", [])
