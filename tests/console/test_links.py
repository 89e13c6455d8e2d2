from playwright.async_api import expect

from bridge.threads.generations import open_generations
from bridge.threads.handles import thread_link


async def link_to(gateway, user):
    store = gateway.gateway.store
    thread = store.digest("thread", gateway.thread_id(user))
    generation = (await store.query(open_generations, [thread]))[thread]
    return thread_link(gateway.url, gateway.route, generation.id, thread)


async def test_a_link_survives_signing_in_a_reload_and_back(console, gateway):
    for user in ("ada", "bob"):
        await gateway.say(f"from {user}", user=user)
    link, page = await link_to(gateway, "ada"), console.page
    await console.sign_in(at=link)
    await expect(console.messages).to_contain_text("from ada")
    await page.keyboard.press("k")
    await expect(console.messages).to_contain_text("from bob")
    assert page.url == await link_to(gateway, "bob")

    await page.reload()
    await expect(console.messages).to_contain_text("from bob")
    await console.go("Routes")
    await page.go_back()
    await page.go_back()
    await expect(console.messages).to_contain_text("from ada")

    await gateway.delete("ada")
    await gateway.say("a new life", user="ada")
    await expect(page.get_by_text("This thread has been deleted.")).to_be_visible()
    await page.reload()
    await expect(page.get_by_text("it may have been deleted")).to_be_visible()


async def test_a_handle_opens_only_its_own_thread_within_the_keys_routes(two_routes, make_key):
    gateway = two_routes
    addresses = [{"route": route, "address": "linked"} for route in "ab"]
    await gateway.call("POST", "/api/people", json={"addresses": addresses})
    for user in ("ada", "linked"):
        await gateway.say("hello", user=user)
    shared, own = [each["handle"] for each in (await gateway.call("GET", "threads")).json["items"]]
    on_a, on_b = [await make_key(gateway, "read", routes=[route]) for route in "ab"]

    async def find(route, handle, key):
        return await gateway.call("GET", f"/api/conversations/{route}/threads/{handle}", key=key)

    assert (await find("a", own.upper(), on_a)).json["thread_id"] == "bridge:a:ada"
    assert (await find("a", own, on_b)).status == 403
    assert (await find("b", own, on_b)).status == 404
    assert (await find("a", shared, on_a)).status == 403
    for wrong in (own[:-1], own.partition("-")[0], "9" * 30, "ada"):
        assert (await find("a", wrong, on_a)).status == 404
