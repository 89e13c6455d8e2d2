import asyncio
import gc
from types import SimpleNamespace

import pytest
import uvicorn.server
from hypothesis import HealthCheck, settings

from bridge.store import open_store, sqlite
from tests.support.servers import PostgresServer, RedisServer

pytest_plugins = ["tests.support.answers", "tests.support.databases", "tests.support.quick"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The garbage collector would otherwise keep walking the libraries that the tests import."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _no_needless_waits():
    """Each of these is longer than most tests take. A test's own processes keep them."""
    brisk = SimpleNamespace(**vars(asyncio) | {"sleep": lambda s: asyncio.sleep(s / 10)})
    with pytest.MonkeyPatch.context() as patch:
        # It polls every 0.1 s, twice at each stop.
        patch.setattr(uvicorn.server, "asyncio", brisk)
        # No signal says that a provider's message has been answered.
        patch.setattr("bridge.admin.records.LOOK_AGAIN_S", 0.1)
        # Only a power cut would show the difference.
        patch.setattr(sqlite, "_PRAGMAS", (*sqlite._PRAGMAS, "synchronous=OFF"))
        yield


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def short_backoff(monkeypatch):
    """A send or a turn that fails with no wait of its own is tried again almost at once."""
    monkeypatch.setattr("bridge.turn.endings.backoff_s", lambda waited_s: 0.05 + waited_s / 3)
    monkeypatch.setattr("bridge.delivery.settling._LONGEST_BACKOFF_S", 0.02)


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def store(database_url):
    async with open_store(database_url) as opened:
        yield opened
