from functools import partial

import pytest

import bridge.testing
from tests.gateway.conftest import application, slack, telegram  # noqa: F401
from tests.support.google_chat import FakeGoogleChat
from tests.support.receiver import Receiver
from tests.support.slack import FakeSlack
from tests.support.telegram import FakeTelegram
from tests.support.twilio import FakeTwilio
from tests.team.chats import GoogleSpace, SlackChat, SmsChat, TelegramChat
from tests.team.desk import route_file


@pytest.fixture
async def receiver():
    async with Receiver() as fake:
        yield fake


def _desk(settings, *, webhooks=(), routes=None, route=None, **more):
    return bridge.testing.gateway(config=route_file(webhooks, routes, route), **settings | more)


@pytest.fixture
def desk(tmp_path):
    """A gateway on SQLite, whose route `test` has the desk's agent."""
    return partial(_desk, {"data_dir": tmp_path / "data"})


@pytest.fixture
def any_desk(tmp_path, database_url):
    """The same on each database."""
    return partial(_desk, {"data_dir": tmp_path / "data", "database_url": database_url})


CHATS = {
    "slack": (FakeSlack, SlackChat),
    "telegram": (FakeTelegram, TelegramChat),
    "google": (FakeGoogleChat, GoogleSpace),
}


@pytest.fixture(params=CHATS)
async def chat(request):
    """A chat with buttons, whose messages can be edited."""
    provider, kind = CHATS[request.param]
    async with provider() as fake:
        yield kind(fake)


@pytest.fixture
async def sms():
    async with FakeTwilio() as fake:
        yield SmsChat(fake)
