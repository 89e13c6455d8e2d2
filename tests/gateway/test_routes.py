"""Reading, changing and deleting the routes that are made at the doors."""

import asyncio
from importlib.metadata import entry_points
from uuid import UUID

import pytest

from bridge.config.masking import MASK, masked, unmasked
from bridge.config.routes import RouteConfig
from tests.gateway.driving import deferred, deliveries, hook, post, problem, until
from tests.support.callbacks import SECRET
from tests.support.google_chat import key_file
from tests.support.telegram import TOKEN
from tests.support.traces import holds

SHOP = "/api/conversations/shop"
API = {"agent": "echo", "channel": {"kind": "api"}, "pace_sends": False}
HIDDEN = "violet0tter"
CHANNELS = [
    {"kind": "api", "callback_url": f"http://a:{HIDDEN}@h.test/cb", "callback_secret": SECRET},
    {"kind": "web", "origins": ["https://h.test"]},
    {"kind": "telegram", "token": f"1:{HIDDEN}", "api_url": f"https://h.test/{HIDDEN}"},
    {"kind": "slack", "token": f"xoxb-{HIDDEN}", "signing_secret": HIDDEN},
    {"kind": "discord", "token": f"{HIDDEN}.a.b"},
    {"kind": "matrix", "token": HIDDEN, "homeserver": f"https://{HIDDEN}@h.test"},
    {"kind": "whatsapp", "phone_number_id": "1"}
    | dict.fromkeys(("token", "app_secret", "verify_token"), HIDDEN),
    {"kind": "twilio", "account_sid": "AC1", "token": HIDDEN, "number": "+447400123456"}
    | {"webhook_url": f"https://h.test/?k={HIDDEN}", "media_origins": [f"https://{HIDDEN}@h.test"]},
    {"kind": "email", "address": "a@h.test", "password": HIDDEN, "verify_senders": False}
    | {"imap_host": "h.test", "smtp_host": "h.test"},
    {"kind": "teams", "client_secret": HIDDEN}
    | dict.fromkeys(("app_id", "tenant_id"), str(UUID(int=1))),
    {
        "kind": "google-chat",
        "project_number": "1",
        "service_account_key": key_file("https://h.test", private_key_id=HIDDEN),
    },
    *(
        {"kind": kind, "account_id": "1"}
        | dict.fromkeys(("token", "app_secret", "verify_token"), HIDDEN)
        for kind in ("messenger", "instagram")
    ),
]


def calling_back(url):
    return {"kind": "api", "callback_url": url, "callback_secret": SECRET}


def changed(config, **channel):
    return config | {"channel": config["channel"] | channel}


async def put(chat, table, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return await chat.call("PUT", SHOP, json=table, headers=headers)


async def new_key(chat, *routes):
    wanted = {"grants": ["read", "send", "write"], "routes": routes or None}
    return (await chat.call("POST", "/api/keys", json=wanted)).json


async def test_no_part_of_a_url_that_may_be_a_credential_is_shown(gateway):
    shown = {
        f"http://svc:{HIDDEN}@h.test/cb?code={HIDDEN}": f"http://{MASK}@h.test/cb?code={MASK}",
        f"https://{HIDDEN}@h.test:8443/": f"https://{MASK}@h.test:8443/",
        f"https://svc:a@{HIDDEN}@h.test/": f"https://{MASK}@h.test/",
        f"https://h.test/hooks/{HIDDEN}/": f"https://h.test/hooks/{MASK}/",
        f"https://h.test/?{HIDDEN}&{HIDDEN}==#{HIDDEN}": f"https://h.test/?{MASK}&{MASK}#{MASK}",
        "https://h.test/api/v2/new-reply": "https://h.test/api/v2/new-reply",
    }
    in_file = {"channel": calling_back(next(iter(shown)))}
    async with gateway(route=in_file, secret_key="s") as chat:
        for url, expected in shown.items():
            made = await put(chat, API | {"channel": calling_back(url)})
            assert made.json["config"]["channel"]["callback_url"] == expected
            for path in (SHOP, "/api/conversations/test", "/api/conversations"):
                answer = await chat.call("GET", path)
                assert (answer.status, HIDDEN.encode() in answer.body) == (200, False)


@pytest.mark.parametrize("channel", CHANNELS, ids=lambda channel: channel["kind"])
def test_every_channels_table_is_shown_without_its_credentials_and_read_back_with_them(channel):
    config = RouteConfig.model_validate({"agent": "echo", "channel": channel})
    assert HIDDEN not in str(masked(config))
    assert unmasked(masked(config), config)[1] == config


def test_every_channel_has_such_a_table():
    assert {each["kind"] for each in CHANNELS} >= entry_points(group="threadbridge.channels").names


async def test_one_setting_is_changed_and_the_masked_credentials_still_work(gateway, telegram):
    async with gateway(secret_key="s", allow_private_urls=True) as chat:
        config = (await put(chat, API | {"channel": telegram.config()})).json["config"]
        for cap in (7, 8):
            saved = await put(chat, config | {"turns_per_hour": cap})
            assert (saved.status, saved.json["config"]["turns_per_hour"]) == (200, cap)
        chat.route = "shop"
        await hook(chat, telegram, telegram.message(5, "hi"))
        assert await telegram.wait_for_texts(5, 1) == ["hi"]


async def test_a_mask_is_never_saved_as_a_credential(gateway):
    async with gateway(secret_key="s") as chat:
        for channel, key, typed in [
            (CHANNELS[8], "password", MASK + "pasted"),
            (CHANNELS[8], "password", "pasted" + MASK[2:]),
            (CHANNELS[8], "password", f" {MASK}\n"),
            (CHANNELS[8], "smtp_password", MASK),
            (CHANNELS[2], "token", MASK + TOKEN),
            (CHANNELS[0], "callback_url", f"http://{MASK}@h.test/other"),
            (CHANNELS[0], "callback_url", "http://h.test/?code=" + "%2A" * 10),
        ]:
            before = (await put(chat, API | {"channel": channel})).json
            refused = await put(chat, changed(before["config"], **{key: typed}))
            assert problem(refused) == (400, "invalid_request")
            assert refused.json["detail"].startswith(f"channel.{key}: has the asterisks")
            assert (await chat.call("GET", SHOP)).json == before
        copied = await chat.call("PUT", f"{SHOP}-2", json=before["config"])
        assert "asterisks" in copied.json["detail"]
        assert (await put(chat, API | {"notices": {"failed": MASK}})).status == 200


async def test_a_kept_credential_is_not_sent_to_another_server(gateway):
    async with gateway(secret_key="s") as chat:
        for channel, change in [
            (CHANNELS[8], {"smtp_host": "other.test"}),
            (CHANNELS[8], {"imap_security": "none"}),
            (CHANNELS[7], {"media_origins": ["https://other.test"]}),
            (CHANNELS[7], {"api_url": "https://other.test"}),
        ]:
            table = API | {"channel": channel}
            config = (await put(chat, table)).json["config"]
            refused = await put(chat, changed(config, **change))
            assert "changes where credentials are sent" in refused.json["detail"]
            assert (await put(chat, changed(table, **change))).status == 200
        config = (await put(chat, API | {"channel": CHANNELS[0]})).json["config"]
        assert (await put(chat, changed(config, callback_url="https://other.test"))).status == 200


async def test_a_stale_save_neither_undoes_a_change_nor_brings_a_route_back(gateway):
    async with gateway(secret_key="s") as chat:
        assert (await put(chat, API, If_None_Match="*")).status == 201
        assert problem(await put(chat, API, If_None_Match="*")) == (412, "route_exists")
        read = await chat.call("GET", SHOP)
        stale = read.headers["ETag"]
        assert stale == read.json["etag"]
        first = await put(chat, API | {"allow": ["amy"]}, If_Match=f"W/{stale}")
        assert problem(await put(chat, API, If_Match=stale)) == (412, "route_changed")
        assert (await chat.call("DELETE", SHOP, headers={"If-Match": stale})).status == 412
        assert (await chat.call("GET", SHOP)).json["config"]["allow"] == ["amy"]

        stale = first.headers["ETag"]
        assert (await chat.call("DELETE", SHOP, headers={"If-Match": stale})).status == 200
        for tag in (stale, "*", ""):
            assert problem(await put(chat, API, If_Match=tag)) == (412, "route_changed")
        assert (await put(chat, API)).status == 201
        assert (await put(chat, API, If_Match=stale)).status == 412


async def test_of_saves_that_start_from_one_version_exactly_one_is_kept(gateway):
    async with gateway(secret_key="s") as chat:
        etag = (await put(chat, API)).json["etag"]
        tables = [API | {"turns_per_hour": cap} for cap in range(8)]
        saves = await asyncio.gather(*(put(chat, each, If_Match=etag) for each in tables))
        [kept] = [each.json for each in saves if each.status != 412]
        assert (await chat.call("GET", SHOP)).json == kept
        saves = await asyncio.gather(*(put(chat, each) for each in tables))
        assert {each.status for each in saves} == {200}


async def test_a_deleted_routes_keys_do_not_reach_the_next_of_its_name(gateway):
    async with gateway(secret_key="s") as chat:
        await put(chat, API)
        only, both = await new_key(chat, "shop"), await new_key(chat, "test", "shop")
        others = [await new_key(chat), await new_key(chat, "shop-2")]
        assert (await chat.call("DELETE", SHOP)).json["keys_revoked"] == [only["id"]]
        await put(chat, API)
        assert (await chat.call("GET", f"{SHOP}/threads", key=only["key"])).status == 401
        assert (await chat.call("GET", f"{SHOP}/threads", key=both["key"])).status == 403
        listed = (await chat.call("GET", "/api/keys")).json["items"]
        assert [(key["id"], key["routes"]) for key in listed] == [
            (both["id"], ["test"]),
            *((key["id"], key["routes"]) for key in others),
        ]


async def test_a_new_route_shows_nothing_of_the_last_of_its_name(gateway, application):
    async with gateway(secret_key="s", allow_private_urls=True) as chat:
        table = API | {"channel": application.config()}
        await put(chat, table)
        addresses = [{"route": route, "address": "user"} for route in ("test", "shop")]
        person = (await chat.call("POST", "/api/people", json={"addresses": addresses})).json
        await chat.call("POST", "/api/erasures", json={"route": "shop", "address": "nobody"})
        chat.route = "shop"
        application.refuse()
        old = (await post(chat, "violet", id="1", wait_seconds=30)).json["message_id"]
        await deliveries(chat, "failed")
        application.rate_limit(600)
        await chat.say("violet again")
        await deferred(chat)
        await chat.call("DELETE", SHOP)

        await put(chat, table)
        key = (await new_key(chat, "shop"))["key"]
        for status in ("failed", "held", "pending", "discarded"):
            assert (await chat.call("GET", f"deliveries?status={status}")).json["items"] == []
        for path in (f"messages/{old}", f"messages/{old}/stream"):
            assert (await chat.call("GET", path)).status == 404
        retried = (await post(chat, "violet", id="1")).json
        assert (retried["status"], retried["answer"]) == ("cancelled", None)
        assert (await chat.call("GET", "/api/erasures", key=key)).json["items"] == []
        log = (await chat.call("GET", "/api/audit", key=key)).json["items"]
        assert [each["action"] for each in log] == ["put_route"]
        assert (await chat.call("POST", "search", json={"text": "violet"})).json["items"] == []
        steps = (await chat.call("GET", "/api/activity?route=shop")).json["steps"]
        assert sum(step["messages"] for step in steps) == 0
        for door in ("/api/export", "/api/lookup", "/api/erasures"):
            assert (await chat.call("POST", door, json={"address": "user"}, key=key)).status == 403
        assert b"violet" in (await chat.call("POST", "/api/export", json=addresses[1])).body

        chat.route = "test"
        kept = await chat.call("GET", "transcript", params={"thread_id": person["thread_id"]})
        assert [(each["route"], each["delivery"]["status"]) for each in kept.json["items"]] == [
            ("shop (deleted)", "discarded")
        ] * 2

        erasure = (await chat.call("POST", "/api/erasures", json=addresses[1])).json

        async def done():
            return (await chat.call("GET", f"/api/erasures/{erasure['id']}")).json["receipt"]

        await until(done)
        assert not await holds(chat, "violet")
        assert (await chat.call("POST", "/api/export", json=addresses[1], key=key)).status == 200


async def test_a_worker_that_joins_a_delete_late_spares_a_new_route_of_that_name(embedded):
    async with embedded() as chat:
        routes, forget, late = chat.gateway.routes, chat.gateway.routes.forget_route, []
        path, table = "/api/conversations/shop", {"agent": "echo", "channel": {"kind": "api"}}

        def noted(*arguments):
            late.append(arguments)
            return forget(*arguments)

        routes.forget_route, chat.route = noted, "shop"
        await chat.call("PUT", path, json=table)
        await chat.call("DELETE", path)
        await chat.call("PUT", path, json=table)
        await chat.say("hello")
        await forget(*late[0])
        assert len(await chat.history()) == 2
