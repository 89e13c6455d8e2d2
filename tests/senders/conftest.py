from contextlib import asynccontextmanager

import pytest

import bridge.testing
from tests.senders.desk import Desk
from tests.support import cases


@pytest.fixture
def open_desk(database_url, tmp_path):
    """A gateway on each database, behind one provider's fake."""

    @asynccontextmanager
    async def opened(kind=cases.TelegramWebhook, channel=None, settings=None, **route):
        async with kind.provider() as fake:
            desk = Desk(kind(fake))
            route = {"channel": desk.case.config() | (channel or {})} | route
            place = {"database_url": database_url, "data_dir": tmp_path / "data"}
            options = place | {"secret_key": "a key for stored routes"} | (settings or {})
            async with bridge.testing.gateway(desk.reply, route=route, **options) as chat:
                desk.chat = desk.case.chat = chat
                yield desk

    return opened
