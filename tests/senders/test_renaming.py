"""An opt-out is with the provider's account, whatever the route is called."""

from contextlib import asynccontextmanager

import pytest

import bridge.testing
from tests.senders.desk import Desk
from tests.support import cases, whatsapp


class OnRoute:
    """The harness, with its short paths on another route."""

    def __init__(self, chat, route):
        self.chat, self.route, self.gateway = chat, route, chat.gateway

    def call(self, method, path, **options):
        path = path if path.startswith("/") else f"/api/conversations/{self.route}/{path}"
        return self.chat.call(method, path, **options)


@pytest.fixture
def deploy(database_url, tmp_path):
    """Starts a gateway on the same data, whose one route has this name."""

    @asynccontextmanager
    async def deploy(desk, name, channel=None, **route):
        table = {"agent": "echo", "channel": desk.case.config() | (channel or {})} | route
        place = {"database_url": database_url, "data_dir": tmp_path / "data"}
        async with bridge.testing.gateway(config={"routes": {name: table}}, **place) as chat:
            desk.chat, desk.case.chat = OnRoute(chat, name), chat
            yield

    return deploy


@pytest.mark.parametrize("kind", [cases.WhatsApp, cases.TwilioWhatsApp, cases.TwilioSms])
async def test_a_renamed_route_keeps_its_opt_outs_until_start(deploy, kind):
    async with kind.provider() as fake:
        desk = Desk(kind(fake))
        async with deploy(desk, "old"):
            await desk.post("opt-outs", address=desk.peer)
        async with deploy(desk, "test"):
            assert (await desk.send("an offer", 409))["code"] == "opted_out"
            [listed] = await desk.get("opt-outs")
            assert (await desk.post("/api/export", address=desk.peer))["opt_outs"] == [listed]
            await desk.write("START")
            assert not await desk.opted_out()
        async with deploy(desk, "old"):
            assert await desk.get("opt-outs") == []


async def test_it_holds_under_each_name_and_on_no_other_account(deploy):
    async with cases.WhatsApp.provider() as fake:
        desk = Desk(cases.WhatsApp(fake))
        user = whatsapp.user_id(desk.peer)
        async with deploy(desk, "test"):
            await desk.exchange("hello")
            await desk.exchange("stop", user)
        async with deploy(desk, "other", {"phone_number_id": "109876543210"}):
            assert not await desk.opted_out()
            assert await desk.get("opt-outs") == []
            await desk.post("opt-outs/remove", address=desk.peer)
        async with deploy(desk, "new"):
            await desk.send("by number", 409)
            await desk.send("by user id", 409, user)


async def test_a_renamed_route_lets_nobody_in_until_an_operator_does(deploy):
    async with cases.WhatsApp.provider() as fake:
        desk = Desk(cases.WhatsApp(fake))
        async with deploy(desk, "old", allow="pairing"):
            await desk.post("senders", address="+14155550108")
        async with deploy(desk, "test", allow="pairing"):
            assert await desk.ask_for_code("+14155550108")
            assert await desk.get("threads") == []
