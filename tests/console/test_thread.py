import base64
import json

from playwright.async_api import expect

from bridge.values.messages import File, Inbound, Sender, Target
from tests.console.driving import HOSTILE, SCRIPT

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


async def test_an_operator_takes_over_and_replies_by_keyboard(console, gateway, application):
    await gateway.say(HOSTILE, user=HOSTILE)
    await console.sign_in()
    keyboard = console.page.keyboard
    await keyboard.type("gt")
    await expect(console.page.get_by_role("button", name=HOSTILE)).to_be_visible()
    await keyboard.press("j")
    await expect(console.button("Take over")).to_be_visible()
    await keyboard.press("m")
    await expect(console.button("Hand back")).to_be_visible()

    assert (await gateway.say("anyone there?", user=HOSTILE)).answer is None
    await expect(console.messages).to_contain_text("anyone there?")
    await keyboard.press("r")
    await keyboard.insert_text(f"Yes {HOSTILE}")
    await keyboard.press("Control+Enter")

    assert await application.wait_for_texts(HOSTILE, 2) == [f"Re: {HOSTILE}", f"Yes {HOSTILE}"]
    await expect(console.messages).to_contain_text(f"Yes {HOSTILE}")
    await keyboard.press("Escape")
    await keyboard.press("Shift+M")
    await expect(console.button("Take over")).to_be_visible()
    assert (await gateway.say("again", user=HOSTILE)).answer == "Re: again"


async def test_a_failed_reply_shows_its_reason_and_is_retried(console, gateway, application):
    application.refuse(times=2)
    await gateway.say(HOSTILE, user=HOSTILE)
    await gateway.say("second", user=HOSTILE)
    await console.open_thread()
    await expect(console.messages.get_by_text("HTTP 410")).to_have_count(2)

    await console.press("Retry")
    assert await application.wait_for_texts(HOSTILE, 1) == [f"Re: {HOSTILE}"]

    await console.go("Deliveries")
    await expect(console.button("Discard")).to_have_count(1)
    await console.press("Discard")
    await console.confirm("Discard")
    await expect(console.page.get_by_text("No reply has failed or is held")).to_be_visible()


async def test_a_redacted_message_leaves_the_screen_and_the_history(console, gateway):
    await gateway.say(f"card 4111 {HOSTILE}", user=HOSTILE)
    await gateway.say("kept", user=HOSTILE)
    await console.open_thread()
    for left in (3, 2):
        await console.press("Redact", console.messages)
        await expect(console.dialog).to_contain_text(HOSTILE)
        await console.confirm("Redact")
        await expect(console.button("Redact")).to_have_count(left)

    assert "4111" not in await console.page.content()
    kinds = [entry.kind for entry in await gateway.history(HOSTILE)]
    assert kinds == ["redacted", "redacted", "message", "message"]


async def test_a_thread_is_exported_and_then_deleted(console, gateway):
    await gateway.say(HOSTILE, user=HOSTILE)
    await console.open_thread()
    [thread] = json.loads(await console.download("Export"))["threads"]
    assert thread["records"][0]["text"] == HOSTILE

    await console.press("Delete")
    await console.confirm("Delete")

    await expect(console.page.get_by_text("No threads yet.")).to_be_visible()
    assert "planted" not in await console.page.content()
    assert (await gateway.call("GET", "threads")).json["items"] == []


async def test_a_refused_delete_says_why_and_offers_an_erasure(console, gateway):
    await gateway.say("ask", user=HOSTILE)
    await console.open_thread()
    await console.press("Delete")
    await console.press("Delete", console.dialog)
    await expect(console.dialog).to_contain_text("paused until the operator answers")
    await console.check_accessibility()

    await console.confirm("Request erasure")

    await console.go("Receipts")
    await console.press("Receipt")
    await expect(console.dialog).to_contain_text("threads 1, records 1")
    await console.check_accessibility()
    assert (await gateway.call("GET", "threads")).json["items"] == []


async def test_a_question_is_answered_and_a_hung_turn_cancelled(console, gateway, application):
    await gateway.say("ask", user=HOSTILE)
    await console.open_thread()
    await console.press(HOSTILE)
    assert (await application.wait_for_texts(HOSTILE, 2))[1:] == [f"Chose {HOSTILE}"]
    await expect(console.button("Cancel turn")).to_have_count(0)

    await gateway.call("POST", "messages", json={"user": HOSTILE, "text": "hang"})
    await console.press("Cancel turn")
    await expect(console.messages).to_contain_text("cancelled by an operator")


async def test_a_double_click_answers_one_question(console, gateway):
    await gateway.say("ask twice", user=HOSTILE)
    await console.open_thread()
    await console.press("yes")
    await expect(console.page.get_by_text("Pay 9?")).to_be_visible()
    await console.page.mouse.down(click_count=2)
    await console.page.mouse.up(click_count=2)
    await console.press("no")
    await expect(console.messages.locator(".bubble").last).to_have_text("yes no")


async def test_files_and_tool_calls_are_shown_and_never_run(console, gateway):
    await gateway.say(
        "tools", user=HOSTILE, files=[File(data=PIXEL, name="dot.gif", media_type="image/gif")]
    )
    await console.open_thread()
    await console.messages.get_by_text("Result").click()
    await expect(console.messages.locator("pre").last).to_have_text(HOSTILE)
    await expect(console.button("Preview")).to_have_count(1)
    await console.press("Preview")
    await expect(console.page.get_by_alt_text("dot.gif")).to_have_js_property("naturalWidth", 1)
    assert await console.download("Save") == SCRIPT
    await console.check_accessibility()


async def test_looking_at_a_branch_does_not_select_it(console, gateway):
    await gateway.say("first", user=HOSTILE)
    await console.open_thread()
    await console.press("History")
    await console.press("Edit")
    await console.dialog.get_by_label("Text").fill(HOSTILE)
    await console.confirm("Run again")
    await expect(console.messages).to_contain_text("2 of 2")
    await expect(console.messages).to_contain_text("Operator, for the participant")

    await console.press("Previous version")
    await expect(console.messages).to_contain_text("Re: first")
    assert (await gateway.history(HOSTILE))[0].content == HOSTILE
    await console.check_accessibility()

    await console.press("Select this branch")
    await expect(console.button("Select this branch")).to_have_count(0)
    assert (await gateway.history(HOSTILE))[0].content == "first"

    await console.press("Tree")
    await expect(console.messages).to_contain_text("2 groups, 1 branch point")
    await expect(console.messages).not_to_contain_text("first")
    await console.check_accessibility()


async def test_the_tree_selects_a_branch_that_is_two_forks_away(console, gateway):
    async def edit(record, text):
        body = {"thread_id": record.thread_id, "message_id": record.message_id, "text": text}
        await gateway.call("POST", "thread/edit", json=body | {"wait_seconds": 2})

    first = await gateway.say("one", user="ada")
    await edit(await gateway.say("two", user="ada"), "other two")
    await edit(first, "other one")
    await console.open_thread("ada")
    await console.press("Tree")
    await expect(console.button("Select")).to_have_count(2)

    await console.button("Select").last.click()

    await expect(console.messages.get_by_role("listitem").first).to_contain_text("Select")
    await expect(console.page.locator("[aria-busy]")).to_have_count(0)
    assert [entry.content for entry in await gateway.history("ada")][::2] == ["one", "two"]


async def test_a_search_opens_the_thread_at_its_message(console, gateway):
    await gateway.say(f"order {HOSTILE} is late", user="ada")
    for number in range(35):
        await gateway.say(f"filler {number}", user="ada")
    await gateway.say("hello", user="bob")
    await console.sign_in()
    await console.go("Threads")
    await console.page.get_by_role("searchbox").fill(HOSTILE.upper())
    await expect(console.page.get_by_text("1 thread found.")).to_be_visible()
    await console.page.locator("mark").click()
    await expect(console.messages.get_by_text("is late").first).to_be_in_viewport()


async def test_a_senders_name_is_text_and_their_group_can_be_exported(console, gateway):
    said = Inbound(
        id="1", target=Target("room"), sender=Sender("ada", HOSTILE), text="hi", group=True
    )
    await gateway.gateway.intake.submit(await gateway.gateway.routing.get("a"), said)
    await console.open_thread("room")
    await expect(console.messages).to_contain_text(HOSTILE)
    [thread] = json.loads(await console.download("Export"))["threads"]
    assert thread["records"][0]["sender"]["name"] == HOSTILE


async def test_a_reply_that_a_colleague_has_regenerated_is_not_regenerated_again(console, gateway):
    first = await gateway.say("one", user="ada")
    await console.open_thread("ada")
    await console.press("History")
    await console.press("Regenerate")
    body = {"thread_id": first.thread_id, "wait_seconds": 30}
    await gateway.call("POST", "thread/regenerate", json=body)
    await console.press("Run again", console.dialog)
    await expect(console.dialog).to_contain_text("has changed since you looked")
    await expect(console.messages).to_contain_text("2 of 2")


async def test_a_late_answer_says_who_was_first_and_notices_stay_where_they_were_said(
    console, gateway, make_key
):
    body = {"user": "7", "name": "Ada", "text": "ask", "wait_seconds": 30}
    thread_id = (await gateway.call("POST", "messages", json=body)).json["thread_id"]
    await gateway.say("any news?", user="7")
    key = await make_key(gateway, "operate", name="Ben")
    await console.open_thread("any news?")
    async with console.slowed("**/thread/answer"):
        await console.press("no")
        body = {"thread_id": thread_id, "answer": "no"}
        await gateway.call("POST", "thread/answer", key=key, json=body)
    await expect(console.toasts).to_contain_text("for Ada was not used. Ben had answered “no”.")
    await expect(console.messages.locator(".message > .row > .who")).to_have_text(
        ["Ada", "Notice", "7", "Notice", "Agent", "Agent"]
    )
    await console.press("Delete")
    await expect(console.dialog).to_contain_text("Ada · 7")


async def test_threads_opens_on_a_route_that_has_some_and_shows_a_form_so_far(console, gateway):
    for text in ("book", "ok", HOSTILE[:30], "12"):
        body = {"user": "ann", "text": text, "wait_seconds": 30}
        said = await gateway.call("POST", "/api/conversations/b/messages", json=body)
        await gateway.gateway.records.wait(int(said.json["merged_into"] or 0), 30)
    await console.open_thread("ann")
    form = console.page.get_by_role("group", name="The form so far")
    await expect(form.get_by_role("term")).to_have_text(["Your name", "Guests", "Day", "Area"])
    wrong = "12 not accepted It must be at most 8. being asked"
    await expect(form.get_by_role("definition")).to_have_text(
        [HOSTILE[:30], wrong, "not given yet", "not given yet"]
    )
    await console.check_accessibility()

    await console.page.get_by_label("Route").select_option("a")
    await console.go("Deliveries")
    await console.go("Threads")
    await expect(console.page.get_by_label("Route")).to_have_value("a")
