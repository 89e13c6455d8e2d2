import secrets
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

import bridge.testing
from tests.people.office import QUICK, Office, Recalling
from tests.support.telegram import FakeTelegram
from tests.support.twilio import FakeTwilio
from tests.support.whatsapp import FakeWhatsApp


@pytest.fixture
def agent():
    return Recalling()


@pytest.fixture
def importable(monkeypatch):
    """Gives the import string that a route file needs for a hook."""

    def name(function):
        module = f"hook_{secrets.token_hex(4)}"
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(hook=function))
        return f"{module}:hook"

    return name


@pytest.fixture
def open_office(database_url, tmp_path, agent, importable):
    """The api routes a, b and c, and any `channels`, share an agent. The route `other` does not."""

    @asynccontextmanager
    async def open_(channels=None, desk=None, **settings):
        tables = {name: {"kind": "api"} for name in "abc"} | (channels or {})
        routes = {
            name: {"agent": "desk", "channel": table, "groups": "all", "allow": "everyone", **QUICK}
            for name, table in tables.items()
        }
        routes["other"] = {"agent": "echo", "channel": {"kind": "api"}}
        desk = desk or {
            "kind": "python",
            "target": agent.reply,
            "forget": importable(agent.forget),
            "state": {"language": "person"},
        }
        settings = {"database_url": database_url, "data_dir": tmp_path / "data"} | settings
        settings["secret_key"] = "a secret of no importance, for tests alone"
        config = {"agents": {"desk": desk}, "routes": routes}
        async with bridge.testing.gateway(config=config, **settings) as harness:
            yield Office(harness)

    return open_


@pytest.fixture
async def office(open_office):
    async with open_office() as opened:
        yield opened


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


@pytest.fixture
async def whatsapp():
    async with FakeWhatsApp() as fake:
        yield fake


@pytest.fixture
async def twilio():
    async with FakeTwilio() as fake:
        yield fake


@pytest.fixture
def phone_routes(twilio, whatsapp):
    """SMS in two countries, and WhatsApp in none."""
    return {
        "uk": twilio.config() | {"region": "GB"},
        "us": twilio.config() | {"region": "US"},
        "wa": {k: v for k, v in whatsapp.config().items() if k not in ("region", "number")},
    }
