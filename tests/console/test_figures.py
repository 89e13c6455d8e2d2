"""The figures match what happened."""

from playwright.async_api import expect

import bridge.testing
from tests.console.driving import Console
from tests.console.test_activity import read, total
from tests.support.cluster import until
from tests.support.telegram import FakeTelegram


async def test_merged_messages_and_refusals_with_no_record_are_counted(database_url):
    route = {"overlap": "merge", "quiet_seconds": 1, "turns_per_hour": 4}
    settings = {"database_url": database_url, "lease_seconds": 2}
    async with bridge.testing.gateway(route=route, **settings) as gateway:
        statuses = [
            (await gateway.call("POST", "messages", json={"user": "ada", "text": "hi"})).status
            for _ in range(6)
        ]
        assert statuses == [202] * 4 + [429] * 2

        async def counted():
            page = await read(gateway)
            figures = [total(page, name) for name in ("messages", "answered", "refused", "waiting")]
            return figures == [6, 4, 2, 0]

        await until(counted)
        records = (await gateway.call("GET", "transcript?thread_id=bridge:test:ada")).json["items"]
        assert "merged" in [record["status"] for record in records]


async def test_replies_that_an_outage_delays_are_counted(two_accounts, application):
    application.rate_limit(3600, chat="ada")
    for text in ("one", "two"):
        await two_accounts.say(text, user="ada")
    await two_accounts.say("three", user="bob")

    async def counted():
        return total(await read(two_accounts), "delayed") == 2

    await until(counted)
    assert total(await read(two_accounts), "undelivered") == 0


async def test_the_overview_does_not_call_a_dead_token_listening(page):
    async with FakeTelegram() as telegram:
        route = {"channel": telegram.config() | {"token": "1:dead"}}
        route["channel"].pop("webhook_secret", None)
        async with bridge.testing.gateway(route=route) as gateway:
            body = {"address": "7", "text": "hello"}
            await gateway.call("POST", "thread/messages", json=body)
            console = Console(page, gateway)
            await console.sign_in(at=f"{gateway.url}/console#overview")
            row = page.get_by_role("row", name="test")
            await expect(row).to_contain_text("not receivingnot sending")
            await expect(row).not_to_contain_text("listening")
            await expect(page.get_by_role("img", name="1 delayed at the provider")).to_be_visible()
