from playwright.async_api import expect

from tests.support.browser import PHONE
from tests.support.cluster import until


async def say(gateway, route, user, text):
    body = {"user": user, "text": text, "wait_seconds": 30}
    await gateway.call("POST", f"/api/conversations/{route}/messages", json=body)


async def listed(gateway, size, **query):
    async def probe():
        page = (await gateway.call("GET", "/api/deliveries", params=query)).json
        return (
            len(page["items"]) == size
            and all(p["attempts"] or p["behind"] for p in page["items"])
            and page
        )

    return await until(probe)


async def test_all_routes_are_listed_and_counted_and_retried_in_order(
    two_accounts, application, make_key
):
    gateway = two_accounts
    application.refuse(times=5)
    for route, text in zip("bbabb", "12345", strict=True):
        await say(gateway, route, route, text)
    page = await listed(gateway, 5)
    assert page["counts"] == {"a": {"failed": 1}, "b": {"failed": 4}}
    key = await make_key(gateway, "read", routes=["a"])
    own = (await gateway.call("GET", "/api/deliveries", key=key)).json
    assert (own["counts"], len(own["items"])) == ({"a": {"failed": 1}}, 1)
    assert (await gateway.call("GET", "/api/deliveries?route=b", key=key)).status == 403

    body = {"through": page["items"][1]["id"], "limit": 2}
    path = "/api/conversations/b/deliveries/retry"
    first = (await gateway.call("POST", path, json=body)).json
    last = (await gateway.call("POST", path, json=body | {"cursor": first["next_cursor"]})).json
    assert last["next_cursor"] is None
    assert await application.wait_for_texts("b", 3) == ["Re: 1", "Re: 2", "Re: 4"]
    assert [part["text"] for part in (await listed(gateway, 2))["items"]] == ["Re: 5", "Re: 3"]


async def test_a_decision_is_refused_once_the_part_has_been_tried_again(two_accounts, application):
    application.refuse(times=2)
    await say(two_accounts, "a", "ada", "hello")
    [part] = (await listed(two_accounts, 1))["items"]
    path, seen = f"deliveries/{part['id']}", {"if_status": "failed", "if_attempts": 1}
    assert (await two_accounts.call("POST", f"{path}/retry", params=seen)).status == 200
    await listed(two_accounts, 1)
    for verb in ("retry", "discard"):
        refused = await two_accounts.call("POST", f"{path}/{verb}", params=seen)
        assert (refused.status, refused.json["code"]) == (409, "delivery_changed")


async def test_a_reply_behind_another_says_so_and_goes_when_retried(console, gateway, application):
    application.rate_limit(3600)
    for text in ("first", "second"):
        await gateway.say(text, user="ada")
    await listed(gateway, 2, status="pending")
    await console.sign_in(at=f"{gateway.url}/console#deliveries")
    await console.press("Waiting 2")
    row = console.page.get_by_role("row", name="Re: second")
    await expect(row).to_contain_text("behind an earlier reply")
    await console.press("Retry", row)
    assert await application.wait_for_texts("ada", 2) == ["Re: first", "Re: second"]


async def test_a_double_click_retries_one_reply_and_a_phone_can_retry_the_rest(
    console, gateway, application
):
    application.refuse(times=3)
    for user in ("ada", "bob", "cy"):
        await say(gateway, "b", user, "hello")
    await listed(gateway, 3)
    page = console.page
    await console.sign_in(at=f"{gateway.url}/console#deliveries")
    await console.press("Retry")
    await expect(page.get_by_role("row").nth(1)).to_have_text("No longer listed")
    # The second half of a double click, and then of one too slow to be taken for one.
    for count in (2, 1):
        await page.mouse.down(click_count=count)
        await page.mouse.up(click_count=count)
    await expect(console.button("Stopped 2")).to_be_visible()
    assert [application.texts(user) for user in ("bob", "cy")] == [[], ["Re: hello"]]

    await page.set_viewport_size(PHONE["viewport"])
    await page.mouse.move(0, 0)
    await expect(console.button("Discard").first).to_be_in_viewport(ratio=1)
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
    await console.check_accessibility()
    await console.press("Retry 2 failed")
    await expect(console.dialog).to_contain_text("2 on b")
    await console.confirm("Retry all")
    await expect(page.get_by_text("No reply has failed or is held, on any route.")).to_be_visible()
    assert await application.wait_for_texts("ada", 1) == ["Re: hello"]


async def test_a_reply_is_listed_under_its_participants_name(console, gateway, application):
    application.refuse(times=1)
    body = {"user": "u17", "name": "Ann Lee", "text": "hi", "wait_seconds": 30}
    await gateway.call("POST", "/api/conversations/a/messages", json=body)
    await listed(gateway, 1)
    await console.sign_in(at=f"{gateway.url}/console#deliveries")
    await console.press("Ann Lee")
    await expect(console.messages).to_contain_text("Re: hi")
