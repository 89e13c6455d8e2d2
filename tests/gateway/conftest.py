import time
from functools import partial

import pytest
import time_machine

import bridge.testing
from tests.gateway.driving import Gated
from tests.support.callbacks import FakeApplication
from tests.support.slack import FakeSlack
from tests.support.telegram import FakeTelegram
from tests.support.whatsapp import FakeWhatsApp


@pytest.fixture
def gateway(database_url, tmp_path):
    """`bridge.testing.gateway`, on each database."""
    return partial(bridge.testing.gateway, database_url=database_url, data_dir=tmp_path / "data")


@pytest.fixture
def embedded(tmp_path):
    """The same on SQLite alone, for what does not depend on the database."""
    return partial(bridge.testing.gateway, data_dir=tmp_path / "data")


@pytest.fixture
def clock():
    """The wall clock, which a test may `shift`."""
    with time_machine.travel(time.time()) as travelling:
        yield travelling


@pytest.fixture
def agent():
    return Gated()


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


@pytest.fixture
async def slack():
    async with FakeSlack() as fake:
        yield fake


@pytest.fixture
async def whatsapp():
    async with FakeWhatsApp() as fake:
        yield fake


@pytest.fixture
async def application():
    async with FakeApplication() as fake:
        yield fake
