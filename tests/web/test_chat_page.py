"""The chat in one tab: writing, stopping, erasing, and a connection that fails."""

import asyncio

import bridge
from bridge.config.notices import Notices
from bridge.turn import endings
from bridge.webchat import conversations
from tests.support.tabs import PHONE
from tests.web.visiting import (
    chatting,
    from_menu,
    new_token,
    only_chromium,
    operator_says,
    say,
    shows,
    thread_ids,
    write,
)

NOTICES = Notices()


async def test_a_reply_streams_through_a_reload_and_stop_ends_only_its_own_turn(device, puppet):
    async with chatting(puppet.reply) as chat:
        tab = await device.open(chat.page)
        await say(tab, "one")
        puppet.give("**Half")
        await tab.has("#draft strong", "Half")
        await tab.reload()
        await tab.has("#draft .body", "Half")
        puppet.give("** and whole", None)
        await shows(tab, *(so_far := ["one", "Half and whole"]))

        await say(tab, "two")
        await say(tab, "three")
        puppet.give("Never")
        await tab.has("#draft .body", "Never")
        await tab.click("#stop", times=2)
        await shows(tab, *(so_far := [*so_far, "two", "three", "Stopped."]))
        puppet.give("Third", None)
        await shows(tab, *(so_far := [*so_far, "Third"]))

        # Offline, and the turn ends by itself before the tap arrives.
        await say(tab, "four")
        await say(tab, "five")
        await shows(tab, *(so_far := [*so_far, "four", "five"]))
        await asyncio.sleep(1)  # Or this tap would count as the second of the last.
        chat.line.cut()
        await tab.click("#stop")
        puppet.give("Fourth", None, "Fifth")
        await say(tab, "six")
        chat.line.refusing = False
        await shows(tab, *(so_far := [*so_far, "Fourth", "six"]))
        puppet.give(None)
        await shows(tab, *so_far, "Fifth")


async def test_erasing_clears_the_page_and_says_so_whether_typed_or_chosen(device):
    async with chatting() as chat:
        tab, other = await device.open(chat.page), await device.open(chat.page)
        await say(tab, "secret")
        await shows(tab, "secret", "secret")
        await say(tab, "/forget")
        await tab.sees("#log code", "/forget confirm")
        await say(tab, "/forget confirm")
        for each in (tab, other):
            await each.has("#notice .body", NOTICES.forgotten)
            await shows(each)
        assert await thread_ids(chat) == []

        await say(tab, "again")
        await shows(tab, "again", "again")
        await tab.has("#notice .body")
        await from_menu(tab, "Erase conversation", "Cancel")
        chat.line.cut()
        await from_menu(tab, "Erase conversation", "Erase")
        await tab.until('$("#problem").textContent.startsWith("There is no connection")')
        await shows(tab, "again", "again")
        chat.line.refusing = False
        await from_menu(tab, "Erase conversation", "Erase")
        for each in (tab, other):
            await each.has("#notice .body", NOTICES.forgotten)
            await shows(each)
        assert await thread_ids(chat) == []
        await tab.until("localStorage.length", 0)


async def test_a_question_stays_where_it_was_asked_however_it_ends(device):
    async def agent(turn):
        return await turn.ask(f"{turn.text}?", ["S", "L"]) if turn.text[0] == "q" else "ok"

    async with chatting(agent) as chat:
        tab = await device.open(chat.page)
        await say(tab, "q1")
        await tab.sees("#log button", "S")
        await tab.click("#stop")
        await shows(tab, *(so_far := ["q1", "q1?", "Stopped."]))
        await tab.lacks("#log .options")

        await say(tab, "q2")
        await tab.sees("#log button", "S")
        await say(tab, "hm")
        await shows(tab, *(so_far := [*so_far, "q2", "q2?", "hm", NOTICES.choose]))
        await tab.click("#log button", "L", times=2)
        await shows(tab, *(so_far := [*so_far, "L", "L", "ok"]))

        await tab.reload()
        await shows(tab, *so_far)

    async with chatting(agent, route={"question_expiry_seconds": 0.3}) as chat:
        await tab.goto(chat.page)
        await say(tab, "q3")
        await shows(tab, "q3", "q3?", NOTICES.question_expired)


async def test_unsent_messages_and_the_draft_outlive_a_reload_and_arrive_once(device, puppet):
    async with chatting(puppet.reply) as chat:
        tab = await device.open(chat.page)
        await say(tab, "one")
        await shows(tab, "one")
        chat.line.cut()
        await tab.has("#status", "Reconnecting…")
        for text in ("two", "three"):
            await say(tab, text)
        await tab.type("half a thou")
        await tab.has("#outbox .body", "two", "three")
        await tab.sees("#outbox .meta", "Not sent yet")
        await tab.close()
        puppet.give("first", None)
        await operator_says(chat, "Ana here")
        chat.line.refusing = False
        tab = await device.open(chat.page)
        await shows(tab, "one", "first", "Ana here", "two", "three")
        await tab.until('$("#text").value', "half a thou")
        await tab.has(".operator .author", "Team member")


async def test_the_chat_is_back_within_seconds_when_connections_die_in_silence(device):
    async with chatting() as chat:
        tab = await device.open(chat.page)
        await say(tab, "one")
        await shows(tab, "one", "one")
        chat.line.swallowing = True
        chat.line.go_silent()
        await say(tab, "two")
        await operator_says(chat, "Ana here")
        await tab.has("#status", "Reconnecting…")
        chat.line.swallowing = False
        await shows(tab, "one", "one", "Ana here", "two", "two", within_s=20)
        await tab.has("#status", "")


async def test_a_refusal_is_the_routes_notice_and_an_outage_is_told_in_the_visitors_language(
    new_device,
):
    route = {"turns_per_hour": 1, "notices": {"de": {"capped": "Genug für heute."}}}
    async with chatting(route=route, network_messages_per_hour=2) as chat:
        tab = await (await new_device(PHONE)).open(f"{chat.page}?lang=de-AT&utm_source=x")
        await say(tab, "eins")
        await shows(tab, "eins", "eins")
        # First the visitor's cap, and then their network's.
        for _ in range(2):
            await say(tab, "zwei")
            await tab.until('$("#text").value.endsWith("zwei")')
            await tab.has("#problem", "Genug für heute.")
        await shows(tab, "eins", "eins")
        chat.line.cut()
        await from_menu(tab, "Unterhaltung herunterladen")
        await tab.until('$("#problem").textContent.startsWith("Keine Verbindung.")')
        await tab.has("#status", "Verbindung wird wiederhergestellt…")


async def test_earlier_messages_load_on_scrolling_and_leave_when_redacted(device, monkeypatch):
    monkeypatch.setattr(conversations, "RECORDS_A_PAGE", 12)
    async with chatting(greeting="Hello") as chat:
        token, texts = await new_token(chat), [f"m{n}" for n in range(40)]
        first, *_ = [(await write(chat, token, text)).json["message_id"] for text in texts]
        tab = await device.open(chat.page)
        # As release 0.1.0 stored it.
        await tab.js(f'localStorage.setItem("threadbridge:/chat/test/", "{token}")')
        await tab.reload()
        await tab.sees("#log .body", "m39")
        await tab.lacks("#log .body", "m0")
        await tab.lacks("#greeting")

        top = """(() => {
            $("main").scrollTop = 0;
            window.seen = $$("#log .entry")[0];
            return [seen.getBoundingClientRect().bottom, $$("#log .entry").length] })()"""
        while await tab.js('!!$("#earlier")'):
            place, count = await tab.js(top)
            await tab.until(f'$$("#log .entry").length > {count}')
            assert abs(await tab.js("seen.getBoundingClientRect().bottom") - place) < 2
        await say(tab, "new")
        whole = [text for text in [*texts, "new"] for _ in "ab"]
        await shows(tab, *whole)
        await tab.has("#greeting .body", "Hello")

        body = {"thread_id": (await thread_ids(chat))[0], "message_ids": [f"{first}-reply"]}
        assert (await chat.call("POST", "thread/redact", json=body)).status == 200
        await shows(tab, *whole[1:])


@only_chromium
async def test_a_delay_interim_words_and_an_events_reply_are_shown_in_their_places(
    device, monkeypatch
):
    monkeypatch.setattr(endings, "DELAYED_AFTER_S", 0.1)
    down = [True]

    async def agent(turn):
        if turn.kind == "event":
            return "Your parcel has left."
        if down:
            turn.stream("Half")
            raise bridge.Retry
        for number in "12":
            turn.lead_in = f"Before {number}"
            await turn.ask(f"Question {number}")
        raise ValueError("CANARY")

    async with chatting(agent) as chat:
        tab = await device.open(chat.page)
        await say(tab, "go")
        await shows(tab, "go", NOTICES.delayed)
        down.clear()
        await shows(tab, "go", "Before 1", "Question 1")
        await say(tab, "a")
        await shows(
            tab, *(so_far := ["go", "Before 1", "Question 1", "a", "Before 2", "Question 2"])
        )
        await say(tab, "b")
        await shows(tab, *(so_far := [*so_far, "b", NOTICES.failed]))
        event = {"thread_id": (await thread_ids(chat))[0], "text": "CANARY"}
        assert (await chat.call("POST", "thread/events", json=event)).status < 300
        await shows(tab, *so_far, "Your parcel has left.")

        async with tab.page.expect_download() as started:
            await from_menu(tab, "Download conversation")
        saved = (await (await started.value).path()).read_text()
        assert [line.strip() for line in saved.splitlines() if line.startswith(" ")] == [
            *so_far,
            "Your parcel has left.",
        ]
        assert "CANARY" not in saved + await tab.page.content()


@only_chromium
async def test_a_message_is_taken_once_if_its_answer_is_lost_or_its_token_has_ended(device):
    async def lose_answer(route):
        await route.fetch()
        await route.abort()

    async def spoil_token(route):
        await route.continue_(headers=route.request.headers | {"authorization": "Bearer old"})

    async with chatting() as chat:
        tab = await device.open(chat.page)
        await tab.page.route("**/messages", spoil_token, times=1)
        await say(tab, "one")
        await shows(tab, "one", "one")
        await tab.page.route("**/messages", lose_answer, times=1)
        await say(tab, "two")
        await tab.until('!Object.keys(localStorage).join().includes("unsent")')
        await shows(tab, "one", "one", "two", "two")
        await tab.has("#problem", "")
        assert len(await thread_ids(chat)) == 1
