import re

from playwright.async_api import expect

TOKEN = "123:violet"


async def test_every_kind_has_a_form_and_an_untouched_secret_is_kept(console, gateway, application):
    page, dialog = console.page, console.dialog
    kinds = (await gateway.call("GET", "/api/route-schema")).json["kinds"]
    await console.sign_in(at=f"{gateway.url}/console#routes")
    await console.press("New route")
    for kind in kinds:
        schema = (await gateway.call("GET", f"/api/route-schema?kind={kind}")).json["channel"]
        await dialog.get_by_label("Channel").first.select_option(kind)
        # With the name and the agent.
        await expect(dialog.locator(":required")).to_have_count(len(schema.get("required", [])) + 2)
        await expect(dialog.locator("select:invalid")).to_have_count(0)
    await dialog.get_by_label("Name").first.fill("shop")
    await dialog.get_by_label("Channel").first.select_option("telegram")
    await expect(dialog.get_by_label(re.compile("^Webhook secret"))).to_be_visible()
    await dialog.get_by_text("More on the channel").click()
    await dialog.get_by_label("API URL").fill(application.url)
    await dialog.get_by_label(re.compile("^Webhook secret")).fill("s" * 32)
    await dialog.get_by_label("Token", exact=True).fill(TOKEN)
    await dialog.get_by_label("Allow", exact=True).select_option("only those listed")
    await dialog.get_by_label("Allow: the list").fill(" 7\r\n\r\n8 ")
    await dialog.get_by_text("Limits, notices and more").click()
    await dialog.get_by_text("Notices", exact=True).click()
    await console.check_accessibility()
    await console.confirm("Save")

    await console.press("Edit")
    await dialog.get_by_text("Limits, notices and more").click()
    await dialog.get_by_label("Turns per hour").fill("7")
    await dialog.get_by_text("Notices", exact=True).click()
    await dialog.get_by_label("Nothing to stop").fill("")
    await console.press("Edit as JSON")
    assert "violet" not in await dialog.get_by_label("Settings, as JSON").input_value()
    await console.press("Edit as a form")
    async with console.slowed("**/conversations/shop"):
        await console.button("Save").dblclick()
    await expect(page.get_by_role("cell", name="7", exact=True)).to_be_visible()

    saved = gateway.gateway.routing.known["shop"].config
    assert saved.channel.token.get_secret_value() == TOKEN
    assert (saved.allow, saved.notices.nothing_to_stop) == (("7", "8"), "")
    assert len((await gateway.call("GET", "/api/audit?action=put_route")).json["items"]) == 2
    await console.press("Delete")
    await expect(dialog).to_contain_text("another route shares stays")


async def test_an_unknown_kind_is_refused_with_those_that_there_are(gateway):
    refused = await gateway.call("GET", "/api/route-schema?kind=pigeon")
    assert refused.status == 400
    assert "telegram" in refused.json["detail"]


async def test_a_refusal_names_fields_by_their_labels_and_unfolds_them(console, gateway):
    dialog = console.dialog
    await console.sign_in(at=f"{gateway.url}/console#routes")
    await console.press("New route")
    await dialog.get_by_label("Name").first.fill("shop")
    await dialog.get_by_label("Channel").first.select_option("telegram")
    await dialog.get_by_label("Token", exact=True).fill(TOKEN)
    await dialog.get_by_text("More on the channel").click()
    await dialog.get_by_label("API URL").fill("nowhere")
    await dialog.get_by_text("More on the channel").click()
    await console.press("Save")
    await expect(dialog.get_by_role("alert")).to_have_text(re.compile("^API URL: "))
    await expect(dialog.locator("[aria-invalid]")).to_be_visible()

    await dialog.get_by_label("API URL").fill("")
    await dialog.get_by_label("Agent").fill("nobody")
    await console.press("Save")
    await expect(dialog.get_by_role("alert")).to_have_text(re.compile("^Agent: "))
    await console.press("Edit as JSON")
    await console.press("Save")
    await expect(dialog.get_by_role("alert")).to_contain_text("shop.agent: ")
