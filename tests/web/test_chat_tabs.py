"""The chat on a company's site: the embed, several tabs, and signing in."""

import time

import pytest

from bridge.admin.processes import withdraw_report
from tests.support.cluster import until
from tests.support.scripting import eventually
from tests.support.tabs import PHONE
from tests.web.visiting import (
    SECRET,
    chatting,
    embedding,
    from_menu,
    identity,
    launch,
    only_chromium,
    operator_says,
    say,
    shows,
    thread_ids,
)

STORED = "[...Object.entries(localStorage), ...Object.entries(sessionStorage)]"


def streams(chat):
    return sum(chat.gateway.visitors._connections.values())


async def test_all_tabs_show_one_conversation_from_the_first_message_and_after_new_chat(device):
    async with chatting() as chat:
        one, two = await device.open(chat.page), await device.open(chat.page)
        # Both write before either has a token, and come back online together.
        chat.line.cut()
        await say(one, "a")
        await two.has("#outbox .body", "a")
        await say(two, "b")
        await one.has("#outbox .body", "a", "b")
        chat.line.refusing = False
        for each in (one, two):
            await each.has("#log .visitor .body", "a", "b")
            await each.has("#log .agent .body", "a", "b")
        assert len(await thread_ids(chat)) == 1

        await from_menu(one, "New chat", "New chat")
        await shows(two)
        await say(two, "c")
        await shows(one, "c", "c")
        await say(one, "d")
        await one.reload()
        for each in (one, two):
            await shows(each, "c", "c", "d", "d")
        assert len(await thread_ids(chat)) == 2


@pytest.mark.parametrize("storage", ["own", "blocked"])
async def test_the_embed_in_seven_tabs_has_one_connection_and_outlives_its_leader(
    new_device, storage
):
    async with embedding() as (chat, site):
        url = site.same_site if storage == "own" else site.cross_site
        device = await new_device(blocking=storage == "blocked")
        tabs, frames = [], []
        for _ in range(7):
            tabs.append(await device.open(url))
            frames.append(await launch(tabs[-1]))
            if len(tabs) == 1:
                denied = "(() => { try { localStorage } catch { return true } })() ?? false"
                assert await frames[0].js(denied) == (storage == "blocked")
                await say(frames[0], "a")
                await shows(frames[0], "a", "a")
        await say(frames[0], "b")
        for frame in frames:
            await shows(frame, "a", "a", "b", "b")
        await eventually(lambda: streams(chat) == 1, 30)

        for tab in tabs[2:]:
            await tab.close()
        await operator_says(chat, "c")
        await shows(frames[1], "a", "a", "b", "b", "c")
        await frames[1].click("#text")
        await frames[1].type("draft")
        await frames[0].until('$("#text").value', "draft")
        await tabs[1].reload()
        again = await tabs[1].frame()
        await shows(again, "a", "a", "b", "b", "c")
        await again.until('$("#text").value', "draft")


async def test_a_frame_that_fails_to_load_on_a_phone_can_be_closed_and_tried_again(new_device):
    async with embedding() as (chat, site):
        tab = await (await new_device(PHONE)).open(site.cross_site)
        await tab.sees("#launcher")
        chat.line.cut()
        await tab.click("#launcher")
        await tab.click("button", "Close the chat")
        await tab.lacks("dialog")
        await tab.click("#launcher")
        await tab.has("#status", "The chat could not be loaded.")
        await tab.lacks("iframe")
        await tab.sees("button", "Close the chat")
        chat.line.refusing = False
        await tab.click("button", "Try again")
        frame = await tab.frame()
        await say(frame, "hello")
        await shows(frame, "hello", "hello")
        await frame.click("#close")
        await tab.lacks("dialog")


@only_chromium
async def test_a_site_that_is_not_listed_gets_no_chat(device):
    async with embedding() as (_, site), chatting() as unlisting:
        site.chat = unlisting.page
        # The refusal is expected, and would count as a fault on this device.
        page = await device.context.browser.new_page()
        await page.goto(site.cross_site)
        async with page.expect_console_message(lambda each: "frame-ancestors" in each.text):
            await page.get_by_role("button", name="Chat").click()
        await page.get_by_role("button", name="Try again").wait_for()


async def test_a_closed_embed_shows_that_a_reply_has_come_even_on_the_next_page(device, puppet):
    async with embedding(puppet.reply) as (chat, site):
        tab = await device.open(f"{site.cross_site}?label=Ask us")
        await tab.sees("#launcher", "Ask us")
        assert await tab.js(f'[$$("iframe").length, {STORED}]') == [0, []]
        await tab.js("Threadbridge.open()")
        frame = await tab.frame()
        await say(frame, "hello")
        await shows(frame, "hello")
        await tab.js("Threadbridge.close()")
        puppet.give("Hi", None)
        await tab.has("#launcher b", "1")
        await tab.goto(f"{site.cross_site}?language=fr")
        await operator_says(chat, "Ana here")
        await tab.sees("#launcher", "Chat. Nouveaux messages : 2")
        await shows(await launch(tab), "hello", "Hi", "Ana here")
        await tab.has("#launcher b")


async def test_an_open_chat_stays_open_on_the_next_page_unless_it_would_cover_it(new_device):
    async with embedding() as (_, site):
        tab = await (await new_device()).open(site.cross_site)
        await say(frame := await launch(tab), "hello")
        await shows(frame, "hello", "hello")
        await tab.goto(f"{site.cross_site}?label=Next")
        await shows(frame := await tab.frame(), "hello", "hello")
        assert await tab.js("document.activeElement === document.body")
        await frame.click("#close")
        await tab.lacks("dialog")
        phone = await (await new_device(PHONE)).open(site.cross_site)
        await launch(phone)
        for each in (tab, phone):
            await each.reload()
            await each.sees("#launcher")
            await each.lacks("dialog")


@only_chromium
async def test_a_site_whose_tokens_are_all_refused_is_told_why_and_asked_ever_less_often(device):
    async with embedding() as (_, site):
        tab = await device.open(f"{site.same_site}?token=undefined")
        await tab.js("""(window.heard = [], addEventListener("threadbridge:expired", (event) => {
            heard.push([performance.now(), event.detail.reason]);
            Threadbridge.identify(`bad${heard.length}`);
        }))""")
        await launch(tab)
        await tab.until("heard.length > 1")
        (first, reason), (second, _), *_ = await tab.js("heard")
        assert (reason, second - first >= 1000) == ("the identity token is not a JWT", True)


async def test_signing_in_carries_the_chat_to_any_device_and_signing_out_leaves_nothing(new_device):
    async def agent(turn):
        return f"for {turn.sender.claims.get('name')}"

    async with embedding(agent) as (chat, site):
        laptop, token = await new_device(), identity(name="Ana Ü")
        tab = await laptop.open(site.cross_site)
        frame = await launch(tab)
        await say(frame, "a")
        await shows(frame, "a", "for None")
        await frame.type("b")
        await tab.js(f'Threadbridge.identify("{token}")')
        await frame.has("#account", "Signed in as Ana Ü")
        await frame.until('$("#text").value', "b")
        await say(frame, "")
        await shows(frame, *(whole := ["a", "for None", "b", "for Ana Ü"]))
        assert await thread_ids(chat) == ["bridge:test:user:ana"]

        phone = await (await new_device(PHONE)).open(f"{chat.page}#token={token}")
        await shows(phone, *whole)
        await phone.reload()
        await shows(phone, *whole)
        assert await phone.js("location.href") == chat.page
        await from_menu(phone, "Sign out")
        await shows(phone)
        assert await phone.js(STORED) == []

        second = await laptop.open(f"{site.cross_site}?token={token}")
        other = await launch(second)
        await shows(other, *whole)
        await other.click("#text")
        await other.type("private")
        await tab.js("Threadbridge.signOut()")
        for outer, inner in ((tab, frame), (second, other)):
            await shows(inner)
            await inner.until('$("#text").value', "")
            await outer.until(STORED, [])
            await inner.until(
                f"(() => {{ try {{ return {STORED} }} catch {{ return [] }} }})()", []
            )


async def test_a_plain_frame_is_signed_in_only_while_its_site_gives_it_a_token(device):
    async with embedding() as (chat, site):
        tab = await device.open(site.same_site)

        async def framed(fragment):
            await tab.reload()
            made = (
                f'Object.assign(document.createElement("iframe"), {{src: "{chat.page}{fragment}"}})'
            )
            await tab.js(f"document.body.append({made})")
            await (frame := await tab.frame()).sees("#send svg")
            return frame

        await (await framed(f"#token={identity()}")).has("#account", "Signed in as ana")
        await say(await framed(""), "hello")
        await until(lambda: thread_ids(chat))
        assert "user:" not in (await thread_ids(chat))[0]


async def test_a_bad_token_shows_nothing_and_the_site_hears_when_one_expires(device):
    async with embedding() as (_, site):
        tab = await device.open(f"{site.same_site}?token={identity()}")
        await say(frame := await launch(tab), "mine")
        await shows(frame, "mine", "mine")

        forged = await device.open(f"{site.same_site}?token={identity(secret=SECRET * 2)}")
        locked = await launch(forged)
        await locked.has("#problem", "Your sign-in has ended. Please sign in again.")
        await say(frame, "more")
        await shows(frame, *(whole := ["mine", "mine", "more", "more"]))
        await shows(locked)

        brief, fresh = identity(exp=int(time.time()) + 3), identity()
        await forged.js('addEventListener("threadbridge:expired", () => window.expired = true)')
        await forged.js(f'Threadbridge.identify("{brief}")')
        await forged.until("window.expired")
        await shows(locked)
        await forged.js(f'Threadbridge.identify("{fresh}")')
        await shows(locked, *whole)


async def test_a_link_that_signs_a_visitor_in_takes_their_chat_only_if_they_agree(device):
    async with chatting() as chat:
        tab = await device.open(chat.page)
        await say(tab, "private")
        await shows(tab, "private", "private")
        lured = await device.open(f"{chat.page}#token={identity('eve')}")
        await lured.click("dialog button", "Cancel")
        await shows(lured)
        await shows(tab, "private", "private")
        own = await device.open(f"{chat.page}#token={identity()}")
        await own.click("dialog button", "Keep")
        await shows(own, "private", "private")
        await shows(tab)
        assert await thread_ids(chat) == ["bridge:test:user:ana"]


async def test_all_tabs_keep_their_conversation_over_a_change_of_the_secret_key(device):
    async with chatting() as chat:
        one = await device.open(chat.page)
        await say(one, "before")
        await shows(one, "before", "before")
        other = await device.open(chat.page)
        await shows(other, "before", "before")
        stored = 'localStorage["threadbridge:/chat/test/"]'
        old, sealer = await one.js(stored), chat.gateway.sealer
        assert old

        sealer._secret_key, sealer._old_keys = "a new key", [sealer._secret_key]
        await chat.gateway.store.transact(withdraw_report, chat.gateway.monitoring._name, 5)
        await one.reload()
        await other.until(f'{stored} !== "{old}"')
        sealer._old_keys = []
        await say(other, "after")
        for tab in (one, other):
            await shows(tab, "before", "before", "after", "after")
