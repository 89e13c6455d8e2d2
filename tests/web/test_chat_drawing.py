"""What the chat draws, on a phone's screen, and who can use it."""

import io
from contextlib import suppress

import pytest
from axe_playwright_python.async_playwright import Axe
from PIL import Image

import bridge
from tests.support.firefox import BidiError
from tests.support.tabs import PHONE
from tests.web.visiting import (
    chatting,
    embedding,
    from_menu,
    launch,
    only_chromium,
    photo,
    say,
    shows,
    thread_ids,
)

CODE = "def total(order):\n    return sum(line.price * line.count for line in order.lines)"
ANSWER = f"""## Your order

1. **Two** mugs
   - one blue
2. Tea, as in [the list](https://example.com/tea)

| Item | Sent from | Carrier | Tracking number | Arrives | Price |
| --- | --- | --- | --- | --- | --: |
| Mug | Rotterdam | PostNL | 3SABCD1234567890 | Wednesday | 18.00 |

> Handle with care

```python
{CODE}
```"""
FITS = "$$('html, main').every((each) => each.scrollWidth <= each.clientWidth)"


async def shop(turn):
    if turn.kind == "press":
        return f"Chose {turn.value}"
    if turn.text == "order":
        return ANSWER
    if turn.text == "ask":
        return await turn.ask("Which size?", ["Small", "Large"])
    turn.react("🎉")
    cards = [
        bridge.Card(
            f"Mug <{n}>",
            "Holds *a lot*",
            fields={"Price": f"{n} €"},
            buttons=[bridge.Button(f"Buy {n}", f"SKU-{n}"), bridge.Button("More", url="tel:1")],
        )
        for n in range(1, 5)
    ]
    return bridge.Reply("Our mugs", cards=cards, suggestions=["Plates"], files=turn.files)


async def test_lists_tables_quotes_and_code_are_real_elements_that_stay_put_as_they_stream(
    new_device, puppet
):
    async with chatting(puppet.reply) as chat:
        tab = await (await new_device(PHONE)).open(chat.page)
        await say(tab, "order")
        cut = ANSWER.index("Rotterdam")
        puppet.give(ANSWER[:cut])
        await tab.sees("#draft td", "Mug")
        await tab.js('(window.early = $$("#draft li, #draft th, #draft td")).length')
        puppet.give(ANSWER[cut:])
        await tab.has("#draft pre", CODE)
        assert await tab.js("early.every((each) => each.isConnected)")
        puppet.give(None)
        await tab.has("#log ol > li > ul > li", "one blue")
        await tab.has("#log td.right", "18.00")
        await tab.has("#log blockquote", "Handle with care")
        assert await tab.js(FITS)
        assert await tab.js('$$(".table, .code").every((e) => e.scrollWidth > e.clientWidth)')
        await tab.click("#log button", "Copy")
        await tab.sees("#log button", "Copied")
        await tab.click("#text")
        await tab.press("Control+v")
        await tab.until('$("#text").value', CODE)


async def test_nobodys_text_becomes_markup(device):
    markup = '"><img src=x onerror=alert(1)></title><script>alert(1)</script>$send'
    labels = {"en": {"send": markup}}
    async with chatting(title=markup, greeting=markup, starters=[markup], labels=labels) as chat:
        tab = await device.open(chat.page)
        await tab.has("h1, #greeting .body, #starters button", markup, markup, markup)
        await say(tab, "<b>a</b> [a](javascript:alert(1)) [b](https://example.com)")
        await tab.has("#log .agent .body", "<b>a</b> [a](javascript:alert(1)) b")
        assert await tab.js('$$("body img, body script, b, .visitor .body *").length') == 0
        assert await tab.js('$$("a").map((a) => a.href)') == ["https://example.com/"]


async def test_cards_suggestions_starters_and_reactions_work_both_ways(new_device):
    async with chatting(shop, starters=["Show mugs"]) as chat:
        tab = await (await new_device(PHONE)).open(chat.page)
        await tab.click("#starters button", "Show mugs")
        await tab.has(".card .title", *(f"Mug <{n}>" for n in range(1, 5)))
        await tab.has(".visitor .reaction", "🎉")
        await tab.lacks("#starters")
        assert await tab.js(FITS)
        await tab.click(".carousel button", "Next")
        await tab.until('$(".track").scrollLeft > 200')
        await tab.click(".suggestions button", "Plates")
        await shows(tab, *(so_far := ["Show mugs", "Our mugs", "Plates", "Chose Plates"]))
        await tab.lacks(".suggestions button")
        await tab.click(".card button", "Buy 2", times=2)
        await shows(tab, *so_far, "Buy 2", "Chose SKU-2")

        for thumb in ("Helpful", "Not helpful"):
            await tab.click(".thumbs button", thumb)
        await tab.until('!Object.keys(localStorage).join().includes("unsent")')
        await tab.reload()
        await tab.until('$$("[aria-pressed=true]").map((e) => e.ariaLabel)', ["Not helpful"])
        params = {"thread_id": (await thread_ids(chat))[0]}
        last = (await chat.call("GET", "transcript", params=params)).json["items"][-1]
        assert [each["emoji"] for each in last["feedback"]] == ["👎"]


async def test_interim_cards_files_and_the_progress_line_show_while_a_turn_works(device, puppet):
    async def agent(turn):
        label = bridge.File(data=b"7", name="label.pdf")
        await turn.say(bridge.Reply("One moment", cards=[bridge.Card("Order 7")], files=[label]))
        turn.progress("Checking the stock")
        async for piece in puppet.reply(turn):
            yield piece

    async with chatting(agent) as chat:
        tab = await device.open(chat.page)
        await say(tab, "hi")
        await tab.has(".card .title", "Order 7")
        await tab.has("#log .file", "label.pdf")
        await tab.has("#progress", "Checking the stock")
        puppet.give("In stock", None)
        await shows(tab, "hi", "One moment", "In stock")
        await tab.lacks("#typing")


async def test_phone_photos_are_scaled_down_and_sent_with_previews_even_nine_at_once(
    new_device, tmp_path
):
    got = []

    async def agent(turn):
        got.append(turn.files)
        return f"{len(turn.files)} files"

    large = photo(tmp_path / "IMG_1.jpg")
    assert large.stat().st_size > 3.4e6
    small = photo(tmp_path / "IMG_2.jpg", (1200, 900), 98)
    assert 9 * small.stat().st_size > 4e6
    (tmp_path / "film.bin").write_bytes(bytes(3 * 2**20))
    async with chatting(agent) as chat:
        tab = await (await new_device(PHONE)).open(chat.page)
        await tab.upload(tmp_path / "film.bin")
        await tab.has("#problem", "A message takes at most 20 files and 2.5 MB.")
        await tab.upload(large)
        await tab.until('$("#chosen img").naturalWidth')
        await tab.reload()
        await tab.sees("#chosen button", "Remove IMG_1.jpg")
        await say(tab, "look")
        await shows(tab, "look", "1 files")
        width, height = Image.open(io.BytesIO(got[0][0].data)).size
        assert 900 < height <= 1600
        assert width / height == pytest.approx(3 / 4, abs=0.01)
        await tab.until('$("#log .preview img").naturalWidth', width)
        await tab.click("#log .preview")
        await tab.sees("dialog img")
        await tab.press("Escape")

        await tab.upload(*[small] * 9)
        await tab.until('$$("#chosen img").length', 9)
        box = await tab.js('$("#send").getBoundingClientRect()')
        assert (box["right"] <= PHONE[0], box["bottom"] <= PHONE[1]) == (True, True)
        await tab.click("#send")
        await shows(tab, "look", "1 files", "9 files")
        await tab.until('$$("#log .preview img").filter((each) => each.naturalWidth).length', 10)


@only_chromium
async def test_files_can_be_pasted_dropped_and_downloaded(device):
    give = """(() => {
        const data = new DataTransfer();
        data.items.add(new File(["%s"], "<i>%s.txt", {type: "text/plain"}));
        return $("#text").dispatchEvent(%s);
    })()"""
    pasting = 'new ClipboardEvent("paste", {clipboardData: data, bubbles: true})'
    dropping = 'new DragEvent("drop", {dataTransfer: data, bubbles: true})'
    async with chatting(shop) as chat:
        tab = await device.open(chat.page)
        await tab.js(give % ("one", "pasted", pasting))
        await tab.js(give % ("two", "dropped", dropping))
        await say(tab, "files")
        await tab.has("#log .agent .file", "<i>pasted.txt", "<i>dropped.txt")
        async with tab.page.expect_download() as started:
            await tab.click(".agent button", "Download <i>dropped.txt")
        assert (await (await started.value).path()).read_bytes() == b"two"


async def test_the_keyboard_alone_opens_writes_answers_erases_and_closes(device):
    focused = "(document.activeElement.shadowRoot ?? document).activeElement"
    name = f"({focused}.ariaLabel ?? {focused}.textContent.trim())"

    async def press_on(tab, label, key="Shift+Tab"):
        for _ in range(20):
            if await tab.js(name) == label:
                return await tab.press("Enter")
            await tab.press(key)
        raise AssertionError(f"the keyboard does not reach {label}")

    async with embedding(shop) as (chat, site):
        tab = await device.open(site.same_site)
        await tab.sees("#launcher")
        await press_on(tab, "Chat", "Tab")
        frame = await tab.frame()
        for text, button, answer in (("ask", "Large", "Large"), ("mugs", "Buy 4", "Chose SKU-4")):
            await frame.until(name, "Message")
            await frame.type(text)
            await frame.press("Enter")
            await frame.sees("#log button", button)
            await press_on(frame, button)
            await frame.sees("#log .agent .body", answer)
        await frame.until('$$("#log .body").length', 8)
        await frame.js('$("main").focus()')
        await press_on(frame, "Menu")
        await frame.press("Escape")
        await frame.lacks("#menu")
        await press_on(frame, "Menu")
        await press_on(frame, "Erase conversation", "ArrowDown")
        await frame.until(name, "Cancel")
        await press_on(frame, "Erase", "Tab")
        await shows(frame)
        assert await thread_ids(chat) == []
        await frame.until(name, "Message")
        # Firefox cannot release a key in a frame that the key has hidden.
        with suppress(BidiError):
            await frame.press("Escape")
        await tab.until(f'{focused} === $("#launcher") && !$("dialog")')


@only_chromium
@pytest.mark.parametrize(
    ("scheme", "colour", "language"),
    [("light", "#ffd400", "en"), ("dark", "#101840", "ar")],
)
async def test_axe_finds_nothing_in_any_state_or_colour(
    new_device, tmp_path, scheme, colour, language
):
    async def check():
        found = (await Axe().run(tab.page)).response["violations"]
        assert [(each["id"], [n["html"] for n in each["nodes"]]) for each in found] == []

    looks = {"colour": colour, "greeting": "Hi", "starters": ["order"], "labels": {"ar": {}}}
    async with embedding(shop, position="left", **looks) as (chat, site):
        device = await new_device(PHONE, language, color_scheme=scheme, reduced_motion="reduce")
        tab = await device.open(chat.page)
        await tab.until("document.dir", "rtl" if language == "ar" else "ltr")
        await check()
        await tab.click("#starters button")
        await tab.upload(photo(tmp_path / "a.jpg", (60, 60)))
        await say(tab, "mugs")
        await tab.sees(".card")
        await say(tab, "ask")
        await tab.sees("#log button", "Small")
        await tab.upload(tmp_path / "a.jpg")
        await tab.sees("#chosen img")
        await tab.click("#more")
        await check()
        await tab.press("Escape")
        await from_menu(tab, "Erase conversation")
        await check()

        await tab.goto(site.same_site)
        await tab.js('document.documentElement.lang = "en"')
        await tab.until('$("#launcher").getBoundingClientRect().left', 20)
        await check()
        await launch(tab)
        await check()


@only_chromium
async def test_a_phone_shows_no_squeezed_cell_blank_picture_or_stray_outline(new_device):
    table = "| A | B | C | D |\n|-|-|-|-|\n| 0 EUR | " + " | ".join(["a long note " * 5] * 3) + " |"
    card = bridge.Card("Mug", image_url="http://localhost/gone.png")

    async def agent(turn):
        return bridge.Reply(f"{table}\n\n- [x] paid", cards=[card], suggestions=["More"])

    async with chatting(agent) as chat:
        device = await new_device(PHONE, is_mobile=True, has_touch=True)
        await device.context.route(card.image_url, lambda route: route.fulfill(status=404))
        tab = await device.open(chat.page)
        await tab.until("document.activeElement.id", "scroller")
        assert await tab.js("getComputedStyle(scroller).outlineStyle") == "none"
        await say(tab, "hi")
        await tab.sees(".card .missing svg")
        assert await tab.js('$$("td").slice(1).every((cell) => cell.offsetWidth > 120)')
        assert await tab.js('getComputedStyle($("li")).listStyleType') == "none"


@only_chromium
async def test_a_press_that_cannot_leave_is_shown_as_unsent(device):
    async def agent(turn):
        return "Here." if turn.kind == "press" else bridge.Reply("Well?", suggestions=["More"])

    async with chatting(agent) as chat:
        tab = await device.open(chat.page)
        await say(tab, "hi")
        await tab.sees("#log button", "More")
        await device.context.set_offline(True)
        await tab.click("#log button", "More")
        await tab.has("#outbox .unsent .body", "More")
        await device.context.set_offline(False)
        await shows(tab, "hi", "Well?", "More", "Here.")
