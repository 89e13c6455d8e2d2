import asyncio
import gc
from types import SimpleNamespace

import pytest
import uvicorn.server
from hypothesis import HealthCheck, settings

from bridge.store import open_store
from tests.support.servers import PostgresServer, RedisServer

pytest_plugins = ["tests.support.databases", "tests.support.quick"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Every full collection would otherwise walk all the libraries that the tests import.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _brisk_uvicorn():
    """It polls every 0.1 s, twice at each stop, which is longer than most tests take."""
    brisk = SimpleNamespace(**vars(asyncio) | {"sleep": lambda s: asyncio.sleep(s / 10)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uvicorn.server, "asyncio", brisk)
        yield


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
async def store(database_url):
    async with open_store(database_url) as opened:
        yield opened
