"""A form in the web chat."""

from typing import Literal

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect
from pydantic import Field

from tests.forms.bookings import GOOD, TableBooking, book
from tests.support.tabs import PHONE
from tests.web.visiting import bubbles, chatting, new_token, only_chromium, say, write


class Dinner(TableBooking):
    dog: bool = Field(title="With a <b>dog</b>?")
    extras: list[Literal["Cake", "Flowers"]] = []
    wish: str | None = Field(None, max_length=500)


async def agent(turn):
    got = await turn.ask("Let us book.", form=Dinner)
    return " ".join(map(str, [got.name, got.guests, got.day, got.area, got.dog, *got.extras]))


@only_chromium
async def test_a_form_is_accessible_on_a_phone_and_keeps_values_past_a_reload_or_an_error(
    new_device,
):
    async with chatting(agent) as chat:
        tab = await (await new_device(PHONE, reduced_motion="reduce")).open(chat.page)
        await say(tab, "book")
        page = tab.page
        form = page.get_by_role("form", name="Dinner")
        await form.get_by_label("Your name").fill("Sam")
        await form.get_by_label("Guests").fill("12")
        await form.get_by_label("Day").fill("2030-01-31")
        await form.get_by_label("Area").select_option("Terrace")
        await form.get_by_role("group", name="With a <b>dog</b>?").get_by_label("No").check()
        await form.get_by_label("Cake").check()
        await tab.reload()
        await form.get_by_role("button", name="Send").click()
        await tab.has(".fields .fault", "It must be at most 8.")
        await tab.until("document.activeElement.ariaInvalid", "true")
        found = (await Axe().run(page)).response["violations"]
        assert [node["html"] for each in found for node in each["nodes"]] == []
        await expect(form.locator(".fault")).to_be_in_viewport()
        assert await tab.js("scroller.scrollWidth <= scroller.clientWidth")
        await tab.reload()
        await form.get_by_label("Guests").fill("2")
        await page.keyboard.press("Enter")
        await tab.sees("#log .body", "Sam 2 2030-01-31 Terrace False Cake")
        await tab.lacks(".fields")
        assert "Sam" not in await tab.js("JSON.stringify(localStorage)")


async def test_another_visitors_submit_does_nothing_and_typing_puts_the_form_away():
    async with chatting(book) as chat:
        own, other = await new_token(chat), await new_token(chat)
        await write(chat, own, "book")
        body = {"id": "1", "token": (await bubbles(chat, own))[-1]["form"]["token"], "values": GOOD}
        assert (await chat.call("POST", "/chat/test/forms", key=other, json=body)).status == 204
        await write(chat, own, "hm")
        shown = await bubbles(chat, own)
        assert [each["form"] for each in shown] == [None] * 4
        assert "Your name" in shown[-1]["body"]
