import base64
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer as Site
from playwright.async_api import expect

import bridge
from bridge.config.routes import Notices
from bridge.testing import gateway
from bridge.turn import endings
from tests.support.browser import PHONE

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


@asynccontextmanager
async def opened(page, agent=None, **channel):
    async with gateway(agent, route={"channel": {"kind": "web", **channel}}) as chat:
        await page.goto(f"{chat.url}/chat/test")
        yield chat


async def say(page, text):
    box = page.get_by_role("textbox", name="Message")
    await box.fill(text)
    await box.press("Enter")


async def shows(page, *texts):
    await expect(page.locator("#log .body")).to_have_text(list(texts))
    await expect(page.locator("#outbox")).to_be_empty()


async def test_a_reply_streams_can_be_stopped_and_survives_a_reload(page, puppet):
    async with opened(page, puppet.reply):
        await say(page, "one")
        puppet.give("**Half**")
        await expect(page.locator("#draft strong")).to_have_text("Half")
        await page.reload()
        await expect(page.locator("#draft")).to_have_text("Half")
        puppet.give(" and whole", None)
        await shows(page, "one", "Half and whole")
        await say(page, "two")
        puppet.give("Never")
        await expect(page.locator("#draft")).to_have_text("Never")
        await page.get_by_role("button", name="Stop").click()
        await shows(page, "one", "Half and whole", "two", "/stop", "Stopped.")
        await expect(page.locator("#draft")).to_be_hidden()


async def test_what_happens_while_the_browser_is_offline_is_shown_once(page, puppet):
    async with opened(page, puppet.reply) as chat:
        await say(page, "one")
        await shows(page, "one")
        await page.context.set_offline(True)
        await expect(page.get_by_role("status")).to_have_text("Reconnecting…")
        await say(page, "two")
        puppet.give("first", None, "second", None)
        [thread] = (await chat.call("GET", "threads")).json["items"]
        body = {"thread_id": thread["thread_id"], "text": "Ana here"}
        await chat.call("POST", "thread/messages", json=body)
        await page.context.set_offline(False)
        await shows(page, "one", "first", "Ana here", "two", "second")
        await expect(page.locator(".operator .author")).to_have_text("Team member")


async def test_a_message_whose_acknowledgement_is_lost_is_taken_once(page):
    async def lose_answer(route):
        await route.fetch()
        await route.abort()

    async with opened(page):
        await page.route("**/messages", lose_answer, times=1)
        await say(page, "one")
        await shows(page, "one", "one")


async def test_questions_take_buttons_or_typed_answers_and_files_go_both_ways(new_page):
    async def agent(turn):
        size, colour = await turn.ask("Size?", ["<b>S</b>", "L"]), await turn.ask("Colour?")
        turn.attach(turn.files[0])
        return f"{size} {colour}"

    page = await new_page(**PHONE)
    async with opened(page, agent) as chat:
        file = {"name": "<i>é.gif", "mimeType": "image/gif", "buffer": PIXEL}
        await page.locator("#picker").set_input_files(file)
        await say(page, "order")
        await page.get_by_role("button", name="<b>S</b>").tap()
        await shows(page, "order", "Size?", "<b>S</b>", "Colour?")
        await expect(page.locator("#log button")).to_have_count(0)
        await say(page, "red")
        await shows(page, "order", "Size?", "<b>S</b>", "Colour?", "red", "<b>S</b> red")
        await expect(page.get_by_alt_text("<i>é.gif")).to_have_js_property("naturalWidth", 1)
        async with page.expect_download() as started, page.expect_request("**/files/**") as asked:
            await page.get_by_role("button", name="Download <i>é.gif").tap()
        assert (await (await started.value).path()).read_bytes() == PIXEL
        stranger = (await chat.call("POST", "/chat/test/visitors")).json["token"]
        path = (await asked.value).url.removeprefix(chat.url)
        assert (await chat.call("GET", path, key=stranger)).status == 404


async def test_nobodys_text_becomes_markup(page):
    markup = '"><img src=x onerror=alert(1)></title><script>alert(1)</script>'
    async with opened(page, title=markup, greeting=markup):
        await say(page, f"{markup} [a](javascript:alert(1)) [b](https://example.com) **c**")
        await expect(page.locator("#log .agent")).to_contain_text(markup)
        await expect(page.locator("body img, body script, .visitor .body *")).to_have_count(0)
        await expect(page.locator("a")).to_have_attribute("href", "https://example.com")
        await expect(page.locator("h1, #greeting")).to_have_text([markup, markup])


async def test_a_refused_message_says_why_and_goes_back_into_the_box(page):
    async with opened(page, network_messages_per_hour=1):
        await say(page, "one")
        await say(page, "two")
        await expect(page.get_by_role("alert")).to_contain_text("too many messages this hour")
        await expect(page.get_by_role("textbox")).to_have_value("two")
        await shows(page, "one", "one")


async def test_only_a_listed_site_can_embed_the_chat(page, browser):
    async def shop(request):
        tag = f'<!doctype html><body><script src="{chat.url}/chat/test/embed.js" async></script>'
        policy = {"Content-Security-Policy": f"default-src {chat.url}"}
        return web.Response(text=tag, content_type="text/html", headers=policy)

    app = web.Application()
    app.router.add_get("/", shop)
    async with Site(app) as site:
        listed = f"http://localhost:{site.port}"
        async with gateway(route={"channel": {"kind": "web", "origins": [listed]}}) as chat:
            await page.goto(listed)
            await page.get_by_role("button", name="Chat").press("Enter")
            frame = page.frame_locator("iframe")
            await expect(frame.get_by_role("textbox")).to_be_focused()
            await say(frame, "hello")
            await shows(frame, "hello", "hello")
            await page.keyboard.press("Escape")
            await expect(page.get_by_role("button", name="Chat")).to_be_focused()

            unlisted = await browser.new_page()
            await unlisted.goto(f"http://127.0.0.1:{site.port}")
            async with unlisted.expect_console_message(lambda m: "frame-ancestors" in m.text):
                await unlisted.get_by_role("button", name="Chat").click()


async def test_a_delay_and_interim_words_are_shown_in_their_places(page, monkeypatch):
    monkeypatch.setattr(endings, "DELAYED_AFTER_S", 0.1)
    down = [True]

    async def agent(turn):
        if down:
            turn.stream("Half")
            raise bridge.Retry
        for number in "12":
            turn.lead_in = f"Before {number}"
            await turn.ask(f"Question {number}")
        raise ValueError("CANARY")

    async with opened(page, agent):
        await say(page, "go")
        await shows(page, "go", Notices().delayed)
        down.clear()
        await shows(page, "go", "Before 1", "Question 1")
        await say(page, "a")
        await shows(
            page, *(so_far := ["go", "Before 1", "Question 1", "a", "Before 2", "Question 2"])
        )
        await say(page, "b")
        await shows(page, *so_far, "b", Notices().failed)
        assert "CANARY" not in await page.content()


async def test_a_message_whose_token_has_stopped_working_opens_a_new_chat(page):
    async def spoil_token(route):
        await route.continue_(headers=route.request.headers | {"authorization": "Bearer old"})

    async with opened(page) as chat:
        await page.route("**/messages", spoil_token, times=1)
        await say(page, "one")
        await shows(page, "one", "one")
        await expect(page.get_by_role("alert")).to_be_empty()
        assert len((await chat.call("GET", "threads")).json["items"]) == 1
