from tests.gateway.driving import deliveries, hook
from tests.gateway.test_questions import asks
from tests.support.telegram import FakeTelegram


async def test_a_paused_thread_says_that_its_question_was_not_delivered(run):
    async with (
        FakeTelegram() as telegram,
        run.gateway(asks, route={"channel": telegram.config()}) as chat,
    ):
        telegram.refuse()
        await hook(chat, telegram, telegram.message(5, "form"))
        [part] = await deliveries(chat, "failed")
        shown = (await run("status", "test", "bridge:test:5")).out
    assert "until the sender answers: Name?" in shown
    assert f"was not delivered: {part['reason']}" in shown
    assert "deliveries list test" in shown
