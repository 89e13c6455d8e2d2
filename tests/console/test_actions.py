"""Whatever the screen, a change is made once, and the operator learns how it went."""

from playwright.async_api import expect

import bridge.testing
from tests.console.driving import Console

PAIRED = {"allow": "pairing"}
# The screen, the button, what to fill in, the dialog's verb, and what the audit log calls it.
CHANGES = [
    ("Threads", "New message", {"Address": "ada", "Message": "hi"}, "Send", "send_as_operator"),
    ("People", "Link addresses", {"Address 1": "x", "Address 2": "y"}, "Link", "link_people"),
    ("People", "Unlink", {}, "Unlink", "unlink_address"),
    ("People", "Erase", {}, "Erase", "request_erasure"),
    ("Senders", "Add an address", {"Address": "amy"}, "Add", "add_sender"),
    ("Senders", "Revoke", {}, "Revoke", "revoke_sender"),
    ("Routes", "New route", {"Name": "shop"}, "Save", "put_route"),
    ("Routes", "Delete", {"Type the route's name": "shop"}, "Delete", "delete_route"),
    ("Keys", "Revoke", {}, "Revoke", "revoke_key"),
]


async def test_a_double_click_and_enter_on_a_slow_network_make_one_change(page, make_key):
    async with bridge.testing.gateway(route=PAIRED) as gateway:
        await make_key(gateway, "read")
        console = Console(page, gateway)
        await console.sign_in()
        for screen, opener, typed, verb, _ in CHANGES:
            await console.go(screen)
            await console.button(opener).first.dblclick()
            for label, text in typed.items():
                await console.dialog.get_by_label(label).first.fill(text)
            async with console.slowed("**/api/**"):
                await console.button(verb, console.dialog).dblclick()
                await page.keyboard.press("Enter")
            await expect(console.dialog).to_have_count(0)
            await expect(page.locator("[aria-busy]")).to_have_count(0)
        entries = (await gateway.call("GET", "/api/audit")).json["items"]
        assert [each["action"] for each in entries[-2::-1]] == [each[-1] for each in CHANGES]


async def test_a_reload_during_a_change_and_a_colleague_who_was_first_are_told(
    console, gateway, make_key
):
    await make_key(gateway, "read")
    page = console.page
    await console.sign_in(at=f"{gateway.url}/console#keys")
    await console.lose_a_call("**/api/keys/*")
    await console.press("Revoke")
    await console.press("Revoke", console.dialog)
    await expect(console.dialog).to_contain_text("This can no longer be cancelled.")
    await page.reload()
    await expect(console.toasts).to_contain_text("The page was left during “Revoke”.")

    await console.press("Revoke")
    [key] = (await gateway.call("GET", "/api/keys")).json["items"]
    await gateway.call("DELETE", f"/api/keys/{key['id']}")
    await console.press("Revoke", console.dialog)
    await expect(console.dialog).to_contain_text("no such key")
