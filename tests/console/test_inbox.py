"""The inbox, assignment and notes, in a browser."""

import re

import pytest
from playwright.async_api import expect

from benchmarks import large_store
from bridge.values.messages import Sender, Target, Unreadable
from tests.console.driving import HOSTILE, Console
from tests.support.browser import PHONE


async def write(gateway, user, text, route="a", **fields):
    body = {"user": user, "text": text, "wait_seconds": 30, **fields}
    return (await gateway.call("POST", f"/api/conversations/{route}/messages", json=body)).json


def rows(console):
    return console.page.get_by_role("region", name="What needs a person").get_by_role("listitem")


def team(console):
    return console.page.get_by_role("region", name="Team")


async def open_first(console, key=None):
    await console.sign_in(key)
    await rows(console).first.click()
    await expect(team(console).get_by_role("option").first).to_be_attached()


@pytest.fixture
async def ben(gateway, new_page, make_key):
    """A second operator, in a browser of his own."""
    return Console(await new_page(), gateway), await make_key(
        gateway, "read", "operate", name="Ben"
    )


async def test_five_questions_among_300_threads_are_found_and_answered_by_keyboard(
    console, gateway, application
):
    await large_store.fill(gateway.gateway.store, messages=600, threads=300, route="a")
    for n in range(4):
        await write(gateway, f"asker{n}", "ask", "ab"[n % 2], name=f"Asker {n}")
    await console.sign_in()
    page = console.page
    await expect(rows(console)).to_have_text([re.compile(f"Asker {n}") for n in range(4)])

    await write(gateway, HOSTILE, "ask", "b", name=HOSTILE)
    await expect(rows(console).last).to_contain_text(HOSTILE)
    await expect(page).to_have_title("(5) Inbox · Threadbridge")
    wait = rows(console).first.locator("time")
    await expect(wait).not_to_have_text(await wait.inner_text())

    await page.keyboard.type("jj")
    await expect(rows(console).nth(1).get_by_role("button")).to_have_attribute(
        "aria-current", "true"
    )
    await expect(console.button("no")).to_be_enabled()
    await console.check_accessibility()
    for key in ("q", "Tab", "Enter"):
        await page.keyboard.press(key)
    await application.wait_until(lambda: "Chose no" in application.texts("asker1"))
    await expect(page).to_have_title("(4) Inbox · Threadbridge")

    await page.keyboard.press("j")
    await expect(page.locator(".thread-list [aria-current]")).to_contain_text("Asker 2")
    await console.go("Audit")
    await write(gateway, "late", "ask")
    await expect(page).to_have_title("(5) Audit · Threadbridge")


async def test_no_row_moves_under_the_pointer(console, gateway):
    for user in ("first", "second", "third"):
        await write(gateway, user, "ask")
    await console.sign_in()
    second = rows(console).filter(has_text="second")
    await second.hover()
    place = await second.bounding_box()

    await gateway.answer("no", user="first")
    await write(gateway, "third", "a much longer message " * 20)
    body = {"thread_id": "bridge:a:second", "assignee": "me", "expected": None}
    await gateway.call("PUT", "thread/assignment", json=body)
    await expect(second).to_contain_text("admin")
    assert await second.bounding_box() == place

    await console.page.mouse.move(900, 400)
    await expect(rows(console)).to_have_count(2)


async def test_a_hand_off_shows_who_wrote_last_and_filters_outlive_a_reload(console, gateway):
    await write(gateway, "hal", "hello")
    await gateway.call("PUT", "thread/mode", json={"thread_id": "bridge:a:hal", "mode": "manual"})
    await write(gateway, "quin", "ask", "b")
    await open_first(console)
    page, hal = console.page, rows(console).filter(has_text="hal")
    await expect(hal).to_contain_text("Needs a reply")

    await page.get_by_label("Reply", exact=True).fill("I am here")
    await page.keyboard.press("Control+Enter")
    await expect(hal).to_contain_text("Replied")
    await write(gateway, "hal", "thank you")
    await expect(hal).to_contain_text(re.compile("thank you.*Needs a reply"))

    await page.keyboard.press("Escape")
    await page.keyboard.press("a")
    await expect(console.button("Mine 1")).to_be_visible()
    await page.keyboard.press("f")
    await page.reload()
    await expect(rows(console)).to_have_text([re.compile("hal")])
    await expect(console.messages).to_contain_text("thank you")

    await console.press("All 2")
    await page.get_by_label("Route").select_option("b")
    await expect(rows(console)).to_have_text([re.compile("quin")])
    await console.press("Hand-offs 0")
    await expect(page.get_by_text("Nothing here needs a person.")).to_be_visible()


async def test_a_refused_message_puts_a_hand_off_back_to_needing_a_reply(two_routes):
    gateway, named = two_routes, {"thread_id": "bridge:a:hal"}
    await gateway.call("PUT", "thread/mode", json=named | {"mode": "manual"})
    await gateway.call("POST", "thread/messages", json=named | {"text": "Anything else?"})
    poll = Unreadable(id="1", target=Target("hal"), sender=Sender("hal"), notice="No polls.")
    route = await gateway.gateway.routing.get("a")
    await gateway.gateway.intake.receive(route, [poll], redelivers=False)
    [item] = (await gateway.call("GET", "/api/inbox")).json["items"]
    assert item["participant_wrote_last"]


async def test_the_slower_of_two_operators_is_told_who_has_the_thread(console, gateway, ben):
    await write(gateway, "quin", "ask")
    other, key = ben
    await open_first(console)
    await open_first(other, key)

    async with console.slowed("**/thread/assignment"):
        await console.button("Assign to me").dblclick()
        await other.button("Assign to me").dblclick()
        await expect(other.button("Unassign")).to_be_visible()

    await expect(console.page.get_by_text("The thread is now assigned to Ben.")).to_be_visible()
    await expect(console.page.get_by_label("Assignee")).to_have_value("Ben")
    await console.page.get_by_label("Assignee").select_option("admin")
    await expect(other.button("Take it")).to_be_visible()
    entries = (await gateway.call("GET", "/api/audit?action=assign_thread")).json["items"]
    assert sorted(each["status"] for each in entries) == [200, 200, 409]


async def test_a_note_is_added_once_outlives_a_reload_as_a_draft_and_reaches_the_team(
    console, gateway, ben, application
):
    await write(gateway, "quin", "ask")
    other, key = ben
    await open_first(console)
    await open_first(other, key)
    page, box = console.page, console.page.get_by_label("Private note")
    await page.keyboard.press("n")
    await page.keyboard.insert_text(HOSTILE)
    await page.reload()
    await expect(box).to_have_value(HOSTILE)

    async with console.slowed("**/thread/notes", lose_answer=True):
        await console.button("Add note").dblclick()
    await expect(console.toasts).to_contain_text("may or may not have gone through")
    async with console.slowed("**/thread/notes"):
        await console.press("Add note")
        await box.fill(f"{HOSTILE} and the next")
    await expect(box).to_have_value("and the next")
    for each in (console, other):
        await expect(team(each).get_by_role("listitem")).to_have_count(1)
        await expect(team(each).get_by_role("listitem")).to_contain_text(HOSTILE)
    assert not any(HOSTILE in text for text in application.texts("quin"))

    await expect(other.button("Delete note")).to_have_count(0)
    await console.press("Delete note")
    await console.confirm("Delete")
    await expect(team(other).get_by_role("listitem")).to_have_count(0)


async def test_an_outage_goes_behind_a_question_and_is_dismissed(console, gateway):
    await large_store.fail(gateway.gateway.store, turns=200, route="a", agent="desk")
    await write(gateway, "quin", "ask", "b")
    await console.sign_in()
    await expect(rows(console).first).to_contain_text("quin")

    await rows(console).nth(1).click()
    await console.button("Dismiss it").dblclick()
    await console.press("Failed 199")
    await console.press("Dismiss all")
    await write(gateway, "unseen", "crash")
    await console.confirm("Dismiss all")
    await expect(console.button("Failed 1")).to_be_visible()

    await console.press("Retry all")
    await console.confirm("Retry all")
    await expect(console.page.get_by_text("1 turn back in line.")).to_be_visible()


@pytest.mark.slow
async def test_a_question_at_one_web_process_appears_at_another(deployment, page):
    cluster, (_, other) = deployment
    console = Console(page, other)
    await console.sign_in()
    await expect(page.get_by_text("Nothing here needs a person.")).to_be_visible()

    await cluster.say(7, "approve")
    await expect(page).to_have_title("(1) Inbox · Threadbridge")
    await rows(console).filter(has_text="Refund?").click()
    await console.press("yes")
    await expect(page).to_have_title("Inbox · Threadbridge")


async def test_a_phone_shows_the_list_or_the_thread_and_a_reader_changes_nothing(
    gateway, new_page, make_key
):
    await write(gateway, "fay", "crash", name="Fay " * 60)
    note = {"thread_id": "bridge:a:fay", "text": "x" * 300}
    await gateway.call("POST", "thread/notes", json=note)
    console = Console(await new_page(**PHONE), gateway)
    await open_first(console, await make_key(gateway, "read"))

    await console.press("Notes 1")
    await expect(team(console).get_by_role("listitem")).to_be_visible()
    await expect(console.page.get_by_label("Assignee")).to_be_disabled()
    await expect(console.button("Add note").or_(console.button("Dismiss it"))).to_have_count(0)
    assert await console.page.evaluate("document.documentElement.scrollWidth") == 390
    await console.press("Back to the list")
    await expect(rows(console)).to_be_visible()
    assert await console.page.evaluate("document.documentElement.scrollWidth") == 390
