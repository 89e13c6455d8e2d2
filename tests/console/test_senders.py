import pytest
from playwright.async_api import expect

import bridge.testing
from tests.console.driving import HOSTILE
from tests.gateway.driving import hook
from tests.support.whatsapp import FakeWhatsApp

SAM = "+14155550107"


@pytest.fixture
async def whatsapp():
    async with FakeWhatsApp() as fake:
        yield fake


@pytest.fixture
async def gateway(whatsapp):
    routes = {
        "phone": {"agent": "echo", "channel": whatsapp.config()},
        "app": {"agent": "echo", "channel": {"kind": "api"}, "allow": "pairing"},
    }
    async with bridge.testing.gateway(config={"routes": routes}) as running:
        yield running


async def write(gateway, user):
    body = {"user": user, "text": "hello"}
    return (await gateway.call("POST", "/api/conversations/app/messages", json=body)).status


def row_of(console, table, text):
    return console.page.get_by_role("group", name=table).get_by_role("row").filter(has_text=text)


async def test_senders_are_approved_refused_added_and_revoked(console, gateway):
    for user in (HOSTILE, "spammer"):
        await write(gateway, user)
    await console.sign_in()
    await console.go("Senders")
    await expect(row_of(console, "Waiting", "spammer")).to_be_visible()
    await console.check_accessibility()

    for user, verb in (HOSTILE, "Approve"), ("spammer", "Refuse"):
        await console.press(verb, row_of(console, "Waiting", user))
        await expect(console.dialog).to_contain_text(f"{user} on app")
        await console.confirm(verb)
    await expect(console.page.get_by_text("Nobody is waiting.")).to_be_visible()
    await console.press("Add an address")
    await console.dialog.get_by_label("Address").fill("ada")
    await console.confirm("Add")
    assert [await write(gateway, user) for user in (HOSTILE, "spammer", "ada")] == [202, 403, 202]

    await console.press("Revoke", row_of(console, "Decided", "ada"))
    await console.confirm("Revoke")
    assert await write(gateway, "ada") == 403
    await console.page.get_by_label("Decision").select_option("refused")
    await console.press("Unblock", row_of(console, "Decided", "spammer"))
    await console.confirm("Unblock")
    await expect(console.page.get_by_text("Nobody yet.")).to_be_visible()


async def test_opt_outs_are_listed_checked_added_and_removed(console, gateway, whatsapp):
    await hook(gateway, whatsapp, whatsapp.message(SAM, "STOP"))
    await console.sign_in()
    await console.go("Senders")
    await expect(row_of(console, "Opt-outs", "the sender")).to_be_visible()
    result = console.page.get_by_role("main").get_by_role("status")

    await console.page.get_by_label("Phone number").fill("+1 415 555 0107")
    await console.press("Check")
    await expect(result).to_contain_text(f"{SAM} on phone opted out")
    await console.check_accessibility()
    await console.press("Opt in", result)
    await console.confirm("Opt in")
    await expect(console.page.get_by_text("Nobody has opted out.")).to_be_visible()

    await console.press("Check")
    await console.press("Opt out", result)
    await expect(row_of(console, "Opt-outs", "an operator")).to_be_visible()
    sent = await gateway.call("POST", "thread/messages", json={"address": SAM, "text": "Hi"})
    assert sent.status == 409


async def test_a_key_that_only_reads_is_offered_no_decision(console, gateway, whatsapp, make_key):
    await write(gateway, "ada")
    await hook(gateway, whatsapp, whatsapp.message(SAM, "STOP"))
    await console.sign_in(await make_key(gateway, "read"))
    await console.go("Senders")
    await expect(row_of(console, "Waiting", "ada")).to_be_visible()
    await expect(row_of(console, "Opt-outs", "the sender")).to_be_visible()
    await expect(console.page.get_by_role("main").get_by_role("button")).to_have_text(["Check"])
