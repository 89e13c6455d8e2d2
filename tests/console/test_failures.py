from playwright.async_api import expect

import bridge.testing
from bridge.turn import endings
from bridge.values import outages
from tests.console.driving import HOSTILE, Console
from tests.gateway.driving import asked, ended, operate, post


async def test_a_failed_turn_shows_its_error_and_tokens_and_is_retried(page):
    troubles = [ValueError(HOSTILE)]

    async def agent(turn):
        turn.report_usage(input_tokens=600, output_tokens=20)
        turn.lead_in = "Let me ask."
        await turn.ask("May I?", to="operator")
        if troubles:
            raise troubles.pop()
        return "Done."

    async with bridge.testing.gateway(agent) as gateway:
        await asked(gateway, "refund", "sam")
        await ended(gateway, await operate(gateway, "answer", "sam", answer="yes"))
        console = Console(page, gateway)
        await console.open_thread("sam")
        await page.get_by_text("Raised ValueError").click()
        for text in (HOSTILE, "Let me ask.", "1,200 tokens in, 40 out"):
            await expect(console.messages).to_contain_text(text)
        await console.check_accessibility()
        await console.press("Retry turn")
        await expect(console.messages).to_contain_text("Done.")
        await expect(console.messages).not_to_contain_text("Raised")
        await console.go("Overview")
        await expect(page.get_by_role("img", name="Tokens: 1,860 used")).to_be_visible()


async def test_an_agent_that_is_down_is_shown_with_the_turns_that_wait(page, monkeypatch):
    monkeypatch.setattr(endings, "DELAYED_AFTER_S", 0)

    async def agent(turn):
        turn.report_usage(input_tokens=600, output_tokens=20)
        raise bridge.Retry(600)

    async with bridge.testing.gateway(agent) as gateway:
        for number in range(outages.FAILURES_TO_BE_DOWN):
            await post(gateway, "hello", f"user{number}")
        console = Console(page, gateway)
        await console.open_thread("user0")
        await expect(console.messages).to_contain_text("taking longer than usual")
        await expect(page.get_by_text("The turn waits to be tried again")).to_be_visible()
        await console.go("Overview")
        await expect(page.get_by_text("The agent of test is down")).to_be_visible()


async def test_the_threads_that_wait_for_an_operator_can_be_found(page):
    async def agent(turn):
        return await turn.ask("May I?", to="operator") if turn.text == "refund" else "Hello."

    async with bridge.testing.gateway(agent) as gateway:
        await asked(gateway, "refund", "sam")
        await gateway.say("hi", user="ada")
        await Console(page, gateway).open_thread("ada")
        await page.get_by_label("Mode").select_option("Asking")
        await expect(page.locator(".results li")).to_have_count(1)
        await expect(page.locator(".results li")).to_contain_text("samasks you")
