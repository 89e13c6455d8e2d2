"""An operator's day: slow calls, reloads, stray presses and colleagues."""

import asyncio
import io

from PIL import Image
from playwright.async_api import expect

from bridge.values.messages import File
from tests.console.driving import Console
from tests.web.visiting import photo

SENDS = "**/thread/messages"


async def test_a_dialog_that_waits_says_why_and_offers_no_cancel(console, gateway):
    await gateway.say("hello", user="ada")
    await console.open_thread("ada")
    await gateway.call("POST", "messages", json={"user": "ada", "text": "hang"})
    async with console.slowed("**/thread/redact"):
        await console.press("Redact")
        await console.press("Redact", console.dialog)
        await expect(console.dialog).to_contain_text("The agent has 1 message to answer")
        await expect(console.button("Cancel", console.dialog)).to_have_count(0)
        for _ in range(3):
            await console.page.keyboard.press("Escape")
        await console.confirm("Let it finish by itself")
        await console.go("Routes")
    await expect(console.toasts).to_contain_text("“Redact” did not go through")


async def test_drafts_outlive_a_reload_and_a_failure_is_announced_after_moving_on(
    console, gateway, application
):
    for user in ("ada", "bob"):
        await gateway.say("hello", user=user)
    page = console.page
    await console.open_thread("ada")
    await console.reply.fill("For Ada")
    await page.get_by_role("button", name="bob").click()
    await expect(console.reply).to_have_value("")
    await page.go_back()
    await page.reload()
    await expect(console.reply).to_have_value("For Ada")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await page.route(SENDS, lose_the_answer, times=2)
    async with console.slowed(SENDS):
        await console.press("Send")
        await console.go("Routes")
    await expect(console.toasts).to_contain_text("may or may not have gone through")
    await page.get_by_role("link", name="Open the thread").click()
    await console.check_accessibility()
    await console.press("Send again")
    await expect(page.locator(".outgoing li")).to_have_count(0)

    # The first try never arrives, and the page goes on with it after the reload.
    made = await console.lose_a_call(SENDS)
    await console.reply.fill("Cut short")
    await console.press("Send")
    await made.wait()
    await page.reload()
    assert await application.wait_for_texts("ada", 3) == ["Re: hello", "For Ada", "Cut short"]

    await console.reply.fill("private")
    await console.press("Sign out")
    await expect(console.button("Sign in")).to_be_visible()
    assert "private" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_typing_after_send_stays_in_the_box_and_j_walks_every_thread(
    console, gateway, application
):
    users = ("ada", "bob", "cy")
    for user in reversed(users):
        await gateway.say(f"from {user}", user=user)
    page, keyboard = console.page, console.page.keyboard
    await console.open_thread("ada")
    async with console.slowed(SENDS):
        await console.reply.fill("One")
        await console.button("Send").dblclick()
        await keyboard.type("just make rkm")
        await expect(console.reply).to_have_value("just make rkm")
        await keyboard.press("Control+Enter")
    assert (await application.wait_for_texts("ada", 3))[1:] == ["One", "just make rkm"]

    for user in users[1:]:
        await keyboard.press("Escape")
        await keyboard.press("j")
        await expect(console.messages).to_contain_text(f"from {user}")
        await keyboard.type(f"rTo {user}")
        await keyboard.press("Control+Enter")
        await expect(page.locator(".results [aria-current]")).to_contain_text(f"To {user}")
    names = page.locator(".results .name")
    await expect(names).to_have_text(list(users))
    await console.press("Sort again")
    await expect(names).to_have_text(list(reversed(users)))


async def test_a_search_follows_the_store_and_escape_clears_it(console, gateway):
    secret = await gateway.say("card 4111", user="ada")
    await gateway.say("hello", user="bob")
    page = console.page
    await console.sign_in(at=f"{gateway.url}/console#threads")
    await page.get_by_role("searchbox").fill("card")
    await expect(page.locator(".results")).to_contain_text("card 4111")
    ids = [secret.message_id, f"{secret.message_id}-reply"]
    await gateway.call(
        "POST", "thread/redact", json={"thread_id": secret.thread_id, "message_ids": ids}
    )
    await expect(page.get_by_text("0 threads found.")).to_be_visible()
    assert "4111" not in await page.content()
    searches = (await gateway.call("GET", "/api/audit?action=search_threads")).json["items"]
    assert len(searches) == 2

    await page.keyboard.press("Escape")
    await expect(page.get_by_role("searchbox")).to_have_value("")
    await expect(page.locator(".results li")).to_have_count(2)


async def test_a_paused_turns_file_can_be_read_and_taking_over_warns(console, gateway):
    photo = File(data=b"photo", name="a.jpg", media_type="image/jpeg")
    await gateway.say("ask twice", user="ada", files=[photo])
    await console.open_thread("ada")
    assert await console.download("Save") == b"photo"
    await console.press("Take over")
    await expect(console.dialog).to_contain_text("Pay 1?")
    await gateway.answer("yes", user="ada")
    await console.press("Take over", console.dialog)
    await expect(console.dialog).to_contain_text("The agent has just asked a question.")
    await console.confirm("Cancel")
    await expect(console.page.get_by_text("Pay 9?")).to_be_visible()
    await console.press("Take over")
    await console.confirm("Take over")
    await expect(console.button("Hand back")).to_be_visible()


async def test_a_send_or_a_delete_never_reaches_a_thread_that_has_begun_since(two_routes):
    gateway, named = two_routes, {"thread_id": "bridge:a:user"}
    await gateway.say("hello")
    handle = (await gateway.call("GET", "thread/status", params=named)).json["handle"]
    await gateway.delete()
    body = named | {"text": "late", "expect": {"handle": handle}}
    assert (await gateway.call("POST", "thread/messages", json=body)).json[
        "code"
    ] == "thread_deleted"
    assert (await gateway.call("GET", "threads")).json["items"] == []
    await gateway.say("again")
    refused = await gateway.call("DELETE", "thread", params=named | {"if_handle": handle})
    assert (refused.status, refused.json["code"]) == (409, "thread_deleted")


async def test_a_send_is_scheduled_seen_and_cancelled(console, gateway):
    await gateway.say("hello", user="ada")
    page = console.page
    await console.open_thread("ada")
    await console.reply.fill("Any news?")
    await console.press("Later")
    await page.get_by_label("Send at").fill("2001-01-01T09:00")
    await console.press("Schedule")
    await expect(page.get_by_text("Choose a time that is still to come.")).to_be_visible()
    await page.get_by_label("Send at").fill("2999-01-01T09:00")
    await console.press("Schedule")
    await page.get_by_text("1 scheduled").click()
    await expect(page.locator(".scheduled")).to_contain_text("Any news?")
    await expect(console.messages).not_to_contain_text("Any news?")
    await console.check_accessibility()
    await console.press("Cancel")
    await expect(page.locator(".scheduled")).to_be_hidden()
    await expect(console.messages).to_contain_text("cancelled")


async def test_two_operators_on_two_web_processes_do_not_undo_each_other(new_page, deployment):
    cluster, webs = deployment
    await cluster.say(7, "hi")
    await cluster.replies(7, 1)
    [listed] = (await cluster.call("GET", "threads")).json["items"]
    ana, ben = [Console(await new_page(), web) for web in webs]
    for each, web in zip((ana, ben), webs, strict=True):
        await each.sign_in(at=f"{web.url}/console#threads/chat/{listed['handle']}")
        await expect(each.button("Take over")).to_be_visible()
        await expect(each.messages).to_contain_text("hi after 0")

    async with ben.slowed("**/thread/mode"):
        await asyncio.gather(ana.page.keyboard.press("m"), ben.page.keyboard.press("m"))
        await expect(ana.button("Hand back")).to_be_visible()
    await expect(ben.toasts).to_contain_text("already been taken over")
    await expect(ben.button("Hand back")).to_be_enabled()
    await ben.page.keyboard.press("m")

    async with ben.slowed(SENDS):
        for each, text in ((ben, "Ben here"), (ana, "Ana here")):
            await each.reply.fill(text)
            await each.press("Send")
        await expect(ben.messages).to_contain_text("Ana here")
    await expect(ben.page.get_by_text("An operator has just written here.")).to_be_visible()
    await ben.press("Edit")
    await expect(ben.reply).to_have_value("Ben here")
    assert (await cluster.status(7))["mode"] == "manual"
    assert "Ben here" not in cluster.telegram.texts(7)

    await cluster.delete_when_quiet(7)
    await expect(ben.page.get_by_text("This thread has been deleted.")).to_be_visible()
    assert "Ben here" not in await ben.page.evaluate("JSON.stringify(sessionStorage)")


async def test_files_are_picked_pasted_and_dropped(console, gateway, application):
    await gateway.say("hello", user="ada")
    page = console.page
    await console.open_thread("ada")
    picked = {"name": "picked.txt", "mimeType": "text/plain", "buffer": b"picked"}
    await page.locator("[type=file]").set_input_files(picked | {"buffer": b"x" * 3 * 2**20})
    await expect(page.get_by_text("and these are larger")).to_be_visible()
    await page.locator("[type=file]").set_input_files([picked, picked | {"name": "wrong.txt"}])
    await console.press("Remove wrong.txt")
    await console.reply.evaluate("""(box) => {
        const holding = (name) => {
            const data = new DataTransfer();
            data.items.add(new File([name], `${name}.bin`));
            return data;
        };
        box.dispatchEvent(new ClipboardEvent("paste", {clipboardData: holding("pasted")}));
        box.dispatchEvent(new DragEvent("drop", {dataTransfer: holding("dropped"), bubbles: true}));
    }""")
    await console.check_accessibility()
    await console.press("Send")
    names = ["picked.txt", "pasted.bin", "dropped.bin"]
    await expect(console.messages.locator(".file")).to_contain_text(names)
    assert await console.download("Save") == b"dropped"


async def test_a_phone_photo_is_scaled_down_and_a_quick_send_waits_for_it(
    console, gateway, tmp_path
):
    large = photo(tmp_path / "IMG_1.jpg")
    assert large.stat().st_size > 3 * 2**20
    await gateway.say("hello", user="ada")
    await console.open_thread("ada")
    await console.reply.fill("Like this")
    await console.page.locator("[type=file]").set_input_files(large)
    await console.reply.press("Control+Enter")
    await expect(console.messages.locator(".file")).to_contain_text("IMG_1.jpg")
    assert (await gateway.history("ada"))[-1].content[0].text == "Like this"
    assert Image.open(io.BytesIO(await console.download("Save"))).size == (1200, 1600)
