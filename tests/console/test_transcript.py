"""Each thing that happened is shown once, in order, with who did it."""

from playwright.async_api import expect

import bridge.testing
from bridge import Button, Card, Reply
from bridge.agents import pauses
from tests.console.driving import HOSTILE, Console
from tests.gateway.driving import hook, key_with, operate, post, thread, transcript
from tests.support.telegram import FakeTelegram


async def test_questions_answers_additions_and_an_operators_words(page):
    async def agent(turn):
        if turn.text != "Refund, please":
            return f"Noted {len(turn.text)}"
        await turn.ask("Which order?", choices=["Kettle", "Toaster"])
        return "Refunded" if await turn.ask("Pay 40?", ["yes", "no"], "operator") == "yes" else "No"

    async with bridge.testing.gateway(agent) as gateway:
        await gateway.say("Refund, please", user="sam")
        await gateway.say("Kettle", user="sam")
        await post(gateway, "It leaks", "sam")
        console = Console(page, gateway)
        await console.open_thread("sam", await key_with(gateway, "read", "operate", name="Ana"))
        await expect(console.messages).to_contain_text("added since the question")
        await console.reply.fill("I am on it")
        await console.press("Send")
        await expect(console.messages).to_contain_text("I am on it")
        await console.press("yes")

        said = console.messages.locator(".bubble, .decision > :last-child")
        await expect(console.messages).to_contain_text("Noted 8")
        in_order = ["Refund, please", "Which order?", "Kettle", "It leaks", "I am on it"]
        in_order += ["Ana answered yes", "Refunded", "Noted 8"]
        for view in ("Transcript", "History"):
            await console.press(view)
            await expect(said).to_contain_text(in_order)
            texts = await said.all_inner_texts()
            assert len(texts) == len(set(texts))
            await expect(console.messages.locator(".operator .who")).to_have_text("Ana")
            await console.check_accessibility()


async def test_cards_presses_reactions_events_and_schedules(page):
    async def agent(turn):
        if turn.kind != "message":
            return f"Got a {turn.kind}"
        await turn.say(Reply("One moment", suggestions=["Hurry"]))
        turn.react("👀")
        turn.schedule("Ask how it went", cron="0 9 * * 1")
        buttons = [Button("Buy", value="sku-7"), Button("See", url="https://shop.test/7")]
        picture = "https://shop.test/7.png"
        card = Card(HOSTILE, HOSTILE, image_url=picture, fields={"Price": 40}, buttons=buttons)
        return Reply("Here", cards=[card], suggestions=["No thanks"])

    async with bridge.testing.gateway(agent) as gateway:
        shown = await gateway.say("Kettles?", user="sam")
        await gateway.react(shown, "👍", user="sam")
        await gateway.press("Buy", user="sam")
        await gateway.event("Order shipped", user="sam")
        console = Console(page, gateway)
        await console.open_thread("sam")
        for text in ("👀 Agent", "👍 sam", "Hurry"):
            await expect(console.messages).to_contain_text(text)
        for view in ("Transcript", "History"):
            await console.press(view)
            for text in (HOSTILE, "Price40", "See ↗ shop.test", "No thanks", "sku-7"):
                await expect(console.messages).to_contain_text(text)
            await expect(console.messages.get_by_text("One moment")).to_have_count(1)
            await expect(console.messages.locator(".aside")).to_contain_text("Order shipped")
        await console.check_accessibility()

        await page.get_by_text("1 scheduled").click()
        await expect(page.locator(".scheduled")).to_contain_text("Repeats: 0 9 * * 1")
        await console.press("Cancel")
        await console.confirm("Cancel the schedule")
        assert await gateway.schedules("sam") == []
        await console.check_nothing_leaked()


async def test_a_waiting_messages_file_comes_from_its_provider_until_it_is_redacted():
    async def agent(turn):
        return await turn.ask("Pay?", to="operator")

    async with (
        FakeTelegram() as telegram,
        bridge.testing.gateway(agent, route={"channel": telegram.config()}) as gateway,
    ):
        await hook(gateway, telegram, telegram.photo(7, b"photo", caption="Broken"))
        await telegram.wait_for_texts(7, 1)
        [record] = await transcript(gateway, "7")

        async def fetch(user="7", attachment=0):
            query = thread(user) | {"message_id": record["message_id"], "attachment": attachment}
            return await gateway.call("GET", "thread/file", params=query)

        assert (await fetch()).body == b"photo"
        assert [(await fetch("8")).status, (await fetch(attachment=1)).status] == [404, 404]
        await operate(gateway, "cancel", "7")
        assert (await fetch()).body == b"photo"
        await operate(gateway, "redact", "7", message_ids=[record["message_id"]])
        assert (await fetch()).status == 404


async def test_an_approval_is_shown_and_answered_by_its_labels(page):
    async def agent(turn):
        if len(turn.answers) < 2:
            to = "operator" if turn.answers else "sender"
            turn.pause(pauses.approval(turn, "refund", {"order": 14}, to))
        return f"Got {turn.answers[1].answer}"

    # A button that sent the choice "yes" would be taken for the label that refuses.
    route = {"notices": {"yes_label": "Pay", "no_label": "yes"}}
    async with bridge.testing.gateway(agent, route=route) as gateway:
        await gateway.say("Refund, please", user="sam")
        await gateway.say("Pay", user="sam")
        console = Console(page, gateway)
        await console.open_thread("sam")
        await expect(console.messages.get_by_text("no", exact=True)).to_have_count(0)
        await console.press("Pay", page.locator(".notice"))
        await expect(console.messages).to_contain_text("Got yes")
        for view in ("Transcript", "History"):
            await console.press(view)
            await expect(console.messages.locator(".decision")).to_contain_text("answered Pay")
