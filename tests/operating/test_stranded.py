"""Deploys that take a route, its agent or the secret key away."""

import time
from datetime import UTC, datetime
from functools import partial

import pytest

import bridge.testing
from bridge.config.notices import Notices
from bridge.workers.stranded import Stranded
from tests.gateway.driving import problem, travel, until
from tests.people.office import QUICK, Office, Recalling
from tests.support.telegram import FakeTelegram

API = {"agent": "bot", "channel": {"kind": "api"}, **QUICK}
SHOP = "/api/conversations/shop"


@pytest.fixture
def agent():
    return Recalling()


@pytest.fixture
def deploy(database_url, tmp_path, agent):
    def start(routes, bot="bot", **settings):
        config = {"agents": {bot: {"kind": "python", "target": agent.reply}}, "routes": routes}
        settings = {"secret_key": "s", "allow_private_urls": True} | settings
        return bridge.testing.gateway(
            config=config, database_url=database_url, data_dir=tmp_path, **settings
        )

    return start


async def faults(chat):
    found = (await chat.call("GET", "/api/status")).json["faults"]
    return [(each["kind"], each["route"]) for each in found]


def watcher(chat):
    gateway = chat.gateway
    return Stranded(
        gateway.settings, gateway.store, gateway.announcer, gateway.monitoring, gateway.routing
    )


async def let_the_grace_pass(chat):
    await (stranded := watcher(chat)).look(0)
    await stranded.look(600)


async def test_stranded_messages_fail_the_line_moves_and_they_run_when_the_route_is_back(
    deploy, agent
):
    async with deploy({"old": API, "other": API}) as chat:
        office = Office(chat)
        await office.link("old:amy", "other:amy")
        await office.say("old", "amy", "hold first", wait=0)
        await office.say("old", "amy", "second", wait=0)
        await office.say("old", "bob", "ask me")
        await agent.held.wait()
    agent.released.set()
    async with deploy({"new": API, "other": API}, stranded_grace_seconds=0.2) as chat:
        assert "hold first" in (await Office(chat).say("other", "amy", "third"))["answer"]

        async def all_is_well():
            return not await faults(chat)

        await until(all_is_well)
    async with deploy({"old": API, "other": API}) as chat:
        office = Office(chat)
        failed = (await office.ok("GET", "/api/conversations/old/failures"))["items"]
        assert [each["reason"] for each in failed] == ["no worker had its route"] * 3
        retried = await office.ok("POST", "/api/conversations/old/failures/retry", json={})
        assert not retried["passed_over"]
        ended = [await chat.gateway.records.wait(int(n), 30) for n in retried["message_ids"]]
        assert [each.status for each in ended] == ["answered", "answered", "paused"]
        await office.answer("old", "bob")
        assert [each.content for each in await chat.history("bob")][-1] == "yes"


async def test_nothing_ends_within_the_grace_or_while_another_worker_has_the_route(
    deploy, redis_server
):
    start = partial(deploy, redis_url=redis_server.url)
    async with start({"new": API}) as new:
        stranded = watcher(new)
        async with start({"old": API}) as old:
            asking = int((await Office(old).say("old", "bob", "ask me"))["message_id"])
            await stranded.look(0)
            await stranded.look(1000)
            assert await faults(new) == []
        for now, status in ((1001, "paused"), (1600, "paused"), (1601, "failed")):
            assert await faults(new) == [("route_missing", "old")]
            await stranded.look(now)
            assert (await new.gateway.records.wait(asking, 0)).status == status


async def test_stranded_replies_and_due_sends_fail_and_leave_when_retried(deploy):
    async with FakeTelegram() as telegram:
        routes = {"tg": API | {"channel": telegram.config()}}
        async with deploy(routes) as chat:
            telegram.refuse(429, retry_after=500)
            await Office(chat).hook("tg", telegram, telegram.message(5, "hi"))

            async def deferred():
                parts = (await chat.call("GET", "deliveries?status=pending")).json["items"]
                return parts and parts[0]["reason"]

            await until(deferred)
            for text, in_s in (("soon", 100), ("next week", 600_000)):
                at = datetime.fromtimestamp(time.time() + in_s, UTC).isoformat()
                body = {"address": "6", "text": text, "send_at": at}
                assert (await chat.call("POST", "thread/messages", json=body)).status < 300
        async with deploy({"new": API}) as chat:
            travel(chat, 200)
            await let_the_grace_pass(chat)
            assert await faults(chat) == []
        async with deploy(routes) as chat:
            [part] = (await chat.call("GET", "deliveries?status=failed")).json["items"]
            await chat.call("POST", f"deliveries/{part['id']}/retry")
            retried = (await chat.call("POST", "failures/retry", json={})).json
            assert (len(retried["message_ids"]), retried["passed_over"]) == (1, [])
            assert await telegram.wait_for_texts(5, 1) == [part["text"]]
            assert await telegram.wait_for_texts(6, 1) == ["soon"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"bot": "renamed"}, "no such agent as bot"), ({"secret_key": "t"}, "BRIDGE_SECRET_KEY")],
)
async def test_a_route_that_cannot_be_opened_is_broken_until_it_is_mended_or_deleted(
    deploy, change, cause
):
    files = {"test": API | {"agent": "echo"}}
    async with FakeTelegram() as telegram:
        table = API | {"channel": telegram.config()}
        async with deploy(files) as chat:
            await chat.call("PUT", SHOP, json=table)
            await chat.call("PUT", f"{SHOP}-2", json=API)
            await Office(chat).say("shop-2", "bob", "ask me")
        async with deploy(files, **change) as chat:
            shop, _, test = (await chat.call("GET", "/api/conversations")).json["items"]
            assert (cause in shop["broken"], test["broken"]) == (True, None)
            assert (await chat.call("GET", SHOP)).json == shop
            assert await faults(chat) == [("route_broken", "shop"), ("route_broken", "shop-2")]
            metrics = (await chat.call("GET", "/metrics")).body.decode()
            assert 'threadbridge_fault{kind="route_broken",route="shop"} 1' in metrics
            body, headers = telegram.request(update := telegram.message(5, "hi"))
            refused = await chat.call("POST", "/hooks/shop", data=body, headers=headers)
            assert problem(refused) == (503, "route_broken")
            assert cause not in refused.json["detail"]

            await let_the_grace_pass(chat)
            assert (await chat.call("GET", f"{SHOP}-2/failures")).json["items"]
            assert (await chat.call("DELETE", f"{SHOP}-2")).json["threads_erased"] == 1
            mended = (shop["config"] or table) | {"agent": "echo"}
            await chat.call("PUT", SHOP, json=mended, headers={"If-Match": shop["etag"]})
            assert await faults(chat) == []
            await Office(chat).hook("shop", telegram, update)
            assert await telegram.wait_for_texts(5, 1) == ["hi"]


async def test_a_sender_who_is_stranded_by_the_loss_of_an_agent_is_told_once(deploy, agent):
    files = {"test": API | {"agent": "echo"}}
    async with FakeTelegram() as telegram:
        async with deploy(files) as chat:
            await chat.call("PUT", SHOP, json=API | {"channel": telegram.config()})
            for text in ("hold first", "second"):
                await Office(chat).hook("shop", telegram, telegram.message(5, text))
            await agent.held.wait()
        async with deploy(files, bot="renamed") as chat:
            await let_the_grace_pass(chat)
            assert telegram.texts(5) == [Notices().failed]
