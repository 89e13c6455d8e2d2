"""Changing the secret key and providers' credentials, under a gateway that goes on answering."""

from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

import bridge.testing
from bridge.admin.processes import report_of, withdraw_report, write_reports
from bridge.channels.base import Refused
from bridge.channels.teams.files import Files
from bridge.config.masking import MASK
from bridge.config.settings import Settings, load_secrets
from bridge.maintenance.checkup import old_keys
from bridge.runtime.sealing import Sealer
from bridge.testing.contract.case import eventually
from bridge.values.times import moment
from tests.support import cases
from tests.support.events import open_events
from tests.support.telegram import SECRET, TOKEN, FakeTelegram
from tests.web.visiting import conversation, identity, new_token, web, write

pytestmark = pytest.mark.usefixtures("short_backoff")

A, B = "the first secret key of this test", "the second secret key of this test"
SHOP = "/api/conversations/shop"
API = {"agent": "echo", "channel": {"kind": "api"}}


@pytest.fixture
def gateway(database_url, tmp_path):
    return partial(bridge.testing.gateway, database_url=database_url, data_dir=tmp_path / "data")


async def doctor(chat):
    own = chat.gateway
    return [each.detail async for each in old_keys(own.settings, own.store, own.routing)]


async def answers(chat):
    body = {"user": "sam", "text": "hi", "wait_seconds": 10}
    return (await chat.call("POST", f"{SHOP}/messages", json=body)).json.get("answer") == "hi"


def test_old_keys_are_read_as_people_list_them(tmp_path):
    settings = Settings(data_dir=tmp_path, old_secret_keys=" one , two\r\nwith\\,comma,")
    assert load_secrets(settings).old_secret_keys == ("one", "two", "with,comma")
    assert "two" not in repr(settings) + repr(load_secrets(settings))


def test_both_sides_of_a_rolling_restart_open_what_the_other_seals():
    steps = [Sealer(A), Sealer(A, [B]), Sealer(B, [A]), Sealer(B)]
    for one, other in pairwise(steps):
        for maker, reader in ((one, other), (other, one)):
            assert reader.unseal("file", maker.seal("file", b"7"), max_age_s=60) == b"7"
            assert reader.unseal("route", maker.seal("file", b"7")) is None
    assert steps[-1].unseal("file", steps[0].seal("file", b"7")) is None


async def test_a_worker_moves_stored_routes_to_the_new_key_and_back(gateway):
    async with gateway(secret_key=A) as chat:
        await chat.call("PUT", SHOP, json=API)
    for new, old in ((B, A), (A, B)):
        async with gateway(secret_key=new, old_secret_keys=old, lease_seconds=0.6) as chat:
            assert await answers(chat)

            async def droppable(chat=chat):
                return (await doctor(chat))[0].startswith("can be dropped")

            await eventually("the old key", droppable, True)
        async with gateway(secret_key=new) as chat:
            assert await answers(chat)


async def test_nothing_moves_while_a_process_seals_under_another_key(gateway):
    async with gateway(secret_key=A) as chat:
        await chat.call("PUT", SHOP, json=API)
    async with gateway(secret_key=B, old_secret_keys=A, lease_seconds=10**6) as chat:
        own = chat.gateway
        report = report_of("behind", "web", moment(own.store.clock()), own.routing, own.metrics)
        await own.store.write(write_reports, report.model_copy(update={"key_mark": Sealer(A).mark}))
        before = await own.routing.stored()
        await own.routes.seal_again(5)
        assert await own.routing.stored() == before
        assert await doctor(chat) == [
            "keep it: these processes have another BRIDGE_SECRET_KEY: behind"
        ]
        await own.store.transact(withdraw_report, "behind", 5)
        assert await doctor(chat) == ["keep it: dropping it would break these routes: shop"]
        await own.routes.seal_again(5)
        assert (await doctor(chat))[0].startswith("can be dropped")
        assert await answers(chat)


async def test_a_visitor_who_comes_back_keeps_their_chat_when_the_old_key_is_dropped(gateway):
    async with gateway(route=web(), secret_key=A) as chat:
        token = await new_token(chat)
        await write(chat, token, "hello")
    async with gateway(route=web(), secret_key=B, old_secret_keys=A) as chat:
        own, url = chat.gateway, f"{chat.url}/chat/test/events"
        report = report_of("old", "web", moment(own.store.clock()), own.routing, own.metrics)
        await own.store.write(write_reports, report.model_copy(update={"key_mark": Sealer(A).mark}))
        async with open_events(url, token) as events:
            assert (await anext(events)).name == "update"
            await write(chat, token, "again")
            assert (await anext(events)).name == "update"
            await own.store.transact(withdraw_report, "old", 5)
            await write(chat, token, "once more")
            renewed = await anext(e.data["token"] async for e in events if e.name == "token")
        assert "anonymous visitors who have not been back since (test)" in (await doctor(chat))[0]
    async with gateway(route=web(), secret_key=B) as chat:
        assert (await conversation(chat, renewed))[0] == "hello"
        assert (await write(chat, token, "again")).status == 401


async def test_a_site_may_sign_with_either_identity_secret():
    async with bridge.testing.gateway(route=web(identity_secret=B, old_identity_secret=A)) as chat:
        statuses = [(await write(chat, identity(secret=s), "hi")).status for s in (A, B, A + B)]
        assert statuses == [202, 202, 401]


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        (cases.TelegramWebhook, "webhook_secret"),
        (cases.SlackEvents, "signing_secret"),
        (cases.WhatsApp, "app_secret"),
        (cases.FacebookMessenger, "app_secret"),
        (cases.TwilioSms, "token"),
    ],
)
async def test_a_webhook_is_taken_under_either_secret_and_no_other(kind, key):
    async with kind.provider() as fake:
        case = kind(fake)
        route = {"channel": case.config() | {f"old_{key}": "other"}}
        async with bridge.testing.gateway(route=route) as case.chat:
            for secret, status in ((route["channel"][key], 200), ("other", 200), ("third", 401)):
                body, headers = fake.request(case.message(secret), secret=secret)
                got = await case.chat.call("POST", "/hooks/test", data=body, headers=headers)
                assert got.status == status
            await eventually("the replies", case.texts, [route["channel"][key], "other"])
            assert await doctor(case.chat) == [f"still accepts old_{key}"]


async def test_a_stored_routes_credentials_change_and_no_message_is_lost(gateway):
    async def change(**keys):
        config = (await chat.call("GET", SHOP)).json["config"]
        config["channel"] |= keys
        assert (await chat.call("PUT", SHOP, json=config)).status == 200

    async def post(text, secret):
        body, headers = telegram.request(telegram.message(5, text), secret=secret)
        return (await chat.call("POST", "/hooks/shop", data=body, headers=headers)).status

    async with FakeTelegram() as telegram, gateway(secret_key=A, allow_private_urls=True) as chat:
        revoked = telegram.config() | {"token": "123456:revoked"}
        await chat.call("PUT", SHOP, json=API | {"channel": revoked})
        assert await post("one", SECRET) == 200
        await eventually("a refused send", lambda: refused(chat), True)
        await change(token=TOKEN, webhook_secret="next", old_webhook_secret=MASK)
        assert [await post("two", SECRET), await post("three", "next")] == [200, 200]
        await change(old_webhook_secret=None)
        assert await post("four", SECRET) == 401
        assert await telegram.wait_for_texts(5, 3) == ["one", "two", "three"]


async def refused(chat):
    page = await chat.call("GET", "/api/deliveries", params={"status": "pending"})
    return any(each["attempts"] for each in page.json["items"])


async def test_a_reply_that_met_a_revoked_token_leaves_after_a_restart_with_the_next(gateway):
    async with FakeTelegram() as telegram:
        revoked = telegram.config() | {"token": "123456:revoked"}
        async with gateway(route={"channel": revoked}) as chat:
            body, headers = telegram.request(telegram.message(5, "hi"))
            await chat.call("POST", "/hooks/test", data=body, headers=headers)
            await eventually("a refused send", lambda: refused(chat), True)
        async with gateway(route={"channel": telegram.config()}, lease_seconds=0.6):
            assert await telegram.wait_for_texts(5, 1) == ["hi"]


async def test_a_teams_file_that_came_under_the_old_secret_is_still_fetched():
    class Asked(Exception):
        pass

    async def download(url, **_):
        raise Asked(url)

    url, old, new = "https://a.sharepoint.com/f", SecretStr(A), SecretStr(B)
    files = partial(Files, SimpleNamespace(download=download), SimpleNamespace(service_url=url))
    attached = SimpleNamespace(content_type="image/png", content_url=url, name="a.png")
    came = files(old).attachment(attached, url)
    with pytest.raises(Asked, match=url):
        await files(new, old).fetch(came)
    with pytest.raises(Refused, match="old_client_secret"):
        await files(new).fetch(came)
