import json
from dataclasses import replace

import pytest
from playwright.async_api import expect

from bridge.admin import activity
from bridge.runtime.sealing import Sealer
from tests.console.driving import HOSTILE

CHANGES = ("Take over", "Send", "Delete", "Redact")


async def test_every_screen_is_accessible_in_both_themes(console, gateway, application, make_key):
    application.refuse()
    await gateway.say(HOSTILE, user=HOSTILE)
    await make_key(gateway, "read", name=HOSTILE)
    addresses = [{"route": route, "address": f"2{HOSTILE}"} for route in "ab"]
    await gateway.call("POST", "/api/people", json={"addresses": addresses})
    await gateway.call("POST", "/api/erasures", json={"address": "nobody"})
    await console.page.goto(f"{gateway.url}/console")
    await expect(console.button("Sign in")).to_be_visible()
    await console.check_accessibility()
    await console.sign_in()
    shown = {
        "Overview": "answered of 1",
        "Threads": HOSTILE,
        "Deliveries": f"Re: {HOSTILE}",
        "People": HOSTILE,
        "Routes": "the route file",
        "Keys": HOSTILE,
        "Receipts": "address",
        "Audit": "create key",
    }
    for screen, text in shown.items():
        await console.go(screen)
        await expect(console.page.get_by_role("main")).to_contain_text(text)
        await console.check_accessibility()


async def test_the_charts_follow_traffic_and_count_a_busy_period_in_full(
    console, gateway, application, monkeypatch
):
    monkeypatch.setattr(activity, "STRIDE", 2)
    monkeypatch.setattr(activity, "MOST_STRIDES", 1)
    await console.sign_in()
    await console.go("Overview")
    await expect(console.page.get_by_role("img", name="Messages: 0 answered")).to_be_visible()
    application.refuse()
    for user in "xyz":
        await gateway.say("hello", user=user)
    await expect(console.page.get_by_role("img", name="Messages: 3 answered of 3")).to_be_visible()
    await expect(console.page.get_by_role("img", name="(1 undelivered)")).to_be_visible()


@pytest.mark.parametrize(
    ("grants", "offered"),
    [(["read"], []), (["read", "operate"], CHANGES[:2]), (["read", "write"], CHANGES[2:])],
)
async def test_a_key_is_offered_only_what_it_may_do(console, gateway, make_key, grants, offered):
    await gateway.say("hello", user="ada")
    refusals = []
    console.page.on("response", lambda answer: answer.ok or refusals.append(answer.url))
    await console.open_thread("ada", await make_key(gateway, *grants, routes=["a"]))
    await expect(console.page.get_by_text("The agent answers")).to_be_visible()

    assert [name for name in CHANGES if await console.button(name).count()] == list(offered)
    await expect(console.page.get_by_label("Route").get_by_role("option")).to_have_text(["a"])
    screens = await console.page.get_by_role("link").all_inner_texts()
    assert "Keys" not in screens
    for screen in screens:
        await console.go(screen)
    assert refusals == []


async def test_a_wrong_key_is_told_so_and_a_revoked_one_is_signed_out(console, gateway, make_key):
    await console.page.goto(f"{gateway.url}/console")
    await console.page.get_by_label("Key").fill("wrong")
    await console.press("Sign in")
    await expect(console.page.get_by_role("alert")).to_have_text("The key is not known.")

    await console.sign_in(await make_key(gateway, "read"))
    [key] = (await gateway.call("GET", "/api/keys")).json["items"]
    await gateway.call("DELETE", f"/api/keys/{key['id']}")
    await expect(console.page.get_by_role("alert")).to_contain_text("your key has been revoked")


async def test_routes_and_keys_are_made_and_removed(console, gateway):
    await console.sign_in()
    await console.go("Routes")
    await console.press("New route")
    await console.dialog.get_by_label("Name").first.fill("a")
    await console.press("Save")
    await expect(console.dialog).to_contain_text("comes from the route file")
    await console.dialog.get_by_label("Name").first.fill("shop")
    await console.confirm("Save")
    await console.press("New route")
    await console.dialog.get_by_label("Name").first.fill("shop")
    await console.press("Save")
    await expect(console.dialog).to_contain_text("already a route")
    await console.confirm("Cancel")
    await console.press("Delete")
    await console.dialog.get_by_label("Type the route's name").fill("shop")
    await console.confirm("Delete")
    assert (await gateway.call("GET", "/api/conversations/shop")).status == 404

    await console.go("Keys")
    await console.press("New key")
    await console.dialog.get_by_role("checkbox", name="read see").check()
    await console.check_accessibility()
    await console.press("Create")
    key = await console.dialog.get_by_role("textbox", name="Key").input_value()
    own = await gateway.call("GET", "/api/key", key=key)
    assert (own.json["grants"], own.json["routes"]) == (["read"], None)
    await console.confirm("Close")
    await console.press("Revoke")
    await console.confirm("Revoke")
    assert (await gateway.call("GET", "/api/key", key=key)).status == 401


async def test_a_stale_form_keeps_the_other_admins_change_and_the_credentials(
    console, gateway, application
):
    shop, table = "/api/conversations/shop", {"agent": "echo", "channel": application.config()}
    table["channel"]["callback_url"] += "?code=violet"
    await gateway.call("PUT", shop, json=table)
    await console.sign_in()
    await console.go("Routes")
    await console.press("Edit")
    await console.press("Edit as JSON")
    form = console.dialog.get_by_label("Settings, as JSON")
    shown = await form.input_value()
    assert "violet" not in shown
    await form.fill(
        json.dumps(json.loads(shown) | {"turns_per_hour": 7, "allow": ["zed"]}, indent=2)
    )
    await gateway.call("PUT", shop, json=table | {"allow": ["amy"]})
    await console.press("Save")
    await expect(console.dialog).to_contain_text("has been changed since you read it")
    await console.check_accessibility()
    await console.press("Review both changes")
    await expect(console.dialog).to_contain_text('Allow: theirs is below, and yours was ["zed"]')
    await console.confirm("Save")
    saved = gateway.gateway.routing.known["shop"].config
    assert (saved.turns_per_hour, saved.allow) == (7, ("amy",))
    assert str(saved.channel.callback_url).endswith("?code=violet")

    await expect(console.page.get_by_role("cell", name="7", exact=True)).to_be_visible()
    await console.press("Edit")
    await gateway.call("DELETE", shop)
    await console.press("Save")
    await expect(console.dialog).to_contain_text("has been deleted since you read it")
    assert (await gateway.call("GET", shop)).status == 404


async def test_the_audit_log_names_who_searched_and_where_they_erased(console, gateway, make_key):
    key = await make_key(gateway, "read", "write", name=HOSTILE)
    await gateway.say("hello", user="ada")
    await gateway.call("POST", "search", json={"text": "hello"}, key=key)
    await gateway.call("POST", "/api/erasures", json={"address": "ada", "route": "a"}, key=key)
    [made] = (await gateway.call("GET", "/api/keys")).json["items"]
    await gateway.call("DELETE", f"/api/keys/{made['id']}")
    await console.sign_in()
    await console.go("Audit")
    rows = console.page.locator("tbody tr")
    await expect(rows).to_contain_text([HOSTILE] * 4)
    for kind, action in (
        ("Searches", "search threads"),
        ("Erasures and deletes", "request erasure"),
    ):
        await console.page.get_by_label("Action").select_option(label=kind)
        await expect(rows).to_have_count(1)
        cells = rows.get_by_role("cell")
        await expect(cells).to_contain_text([f"{HOSTILE} key {made['id']}", action, "a", "done"])


async def test_addresses_are_linked_looked_up_and_erased(console, gateway):
    await gateway.say("hello", user=HOSTILE)
    await console.sign_in()
    await console.go("People")
    await console.press("Link addresses")
    await console.dialog.get_by_label("Address 1").fill(HOSTILE)
    await console.dialog.get_by_label("Route 2").select_option("b")
    await console.dialog.get_by_label("Address 2").fill("ada")
    await console.confirm("Link")
    await expect(console.button("Unlink")).to_have_count(2)

    await console.page.get_by_role("searchbox").fill(HOSTILE)
    await console.page.keyboard.press("Enter")
    await console.press("Erase all")
    await console.confirm("Erase")

    await expect(console.page.get_by_text("No addresses have been linked.")).to_be_visible()
    assert (await gateway.call("GET", "threads")).json["items"] == []


async def test_of_two_strangers_with_one_id_only_the_chosen_one_is_erased(console, gateway):
    await gateway.say("hello", user="sam")
    body = {"user": "sam", "text": "hello", "wait_seconds": 30}
    await gateway.call("POST", "/api/conversations/b/messages", json=body)
    await console.sign_in()
    await console.go("People")
    await console.page.get_by_role("searchbox").fill("sam")
    await console.page.keyboard.press("Enter")
    await expect(console.page.get_by_text("This matches 2 people")).to_be_visible()
    chosen = console.page.get_by_role("region", name="sam on b")
    await chosen.get_by_role("button", name="Erase all").click()
    await console.confirm("Erase")

    await expect(chosen).to_have_count(0)
    assert (await gateway.call("GET", "/api/conversations/b/threads")).json["items"] == []
    assert len((await gateway.call("GET", "threads")).json["items"]) == 1


async def test_only_the_consoles_own_files_are_served_under_its_policy(gateway):
    page = await gateway.call("GET", "/console/", key="")
    assert b"<title>Threadbridge</title>" in page.body
    assert "trusted-types 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert (await gateway.call("GET", "/console/console.py")).status == 404


async def test_a_broken_route_is_shown_with_its_cause_and_can_be_mended(console, gateway):
    # As a process with another secret key would have stored it.
    elsewhere = replace(gateway.gateway.routes, sealer=Sealer("another key"))
    await elsewhere.put("shop", {"agent": "echo", "channel": {"kind": "api"}})
    await console.sign_in()
    await console.go("Overview")
    await expect(console.page.get_by_text("The route shop is broken")).to_be_visible()
    await console.go("Routes")
    await expect(cause := console.page.get_by_text("stored under another")).to_be_visible()
    await console.press("Edit")
    await console.confirm("Save")
    await expect(cause).to_have_count(0)
