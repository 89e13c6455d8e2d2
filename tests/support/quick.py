"""`pytest --quick`: the tests that need no server, no browser and no gateway of another process."""

import inspect
import zlib
from itertools import groupby
from operator import attrgetter

import pytest

from tests.support.servers import Server

SLOW_FIXTURES = {"browser", "cluster", "dovecot", "postgres", "redis_server", "run", "synapse"}
# A test with a timeout of its own has asked for minutes.
SLOW_MARKERS = {"hypothesis", "slow", "timeout"}
SLOW_PARAMETERS = {"chromium", "firefox", "postgres", "redis", "s3"}
# Each case of an async test starts a store or a fake. A plain table of cases costs nothing.
ONE_CASE_IN = 7


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=__doc__)


def is_slow(item):
    parameters = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    markers = {marker.name for marker in item.iter_markers()}
    return (
        SLOW_MARKERS & markers
        or SLOW_PARAMETERS.intersection(parameters)
        or (SLOW_FIXTURES.intersection(item.fixturenames) and "quick" not in markers)
    )


def sample(cases):
    """Its start depends on the test's name, so that not every test gets the same first channel."""
    if not inspect.iscoroutinefunction(cases[0].function):
        return cases
    start = zlib.crc32(cases[0].originalname.encode()) % min(len(cases), ONE_CASE_IN)
    return cases[start::ONE_CASE_IN]


@pytest.hookimpl(trylast=True)  # after Hypothesis has marked its tests
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        tests = groupby((item for item in items if not is_slow(item)), attrgetter("function"))
        chosen = [item for _, cases in tests for item in sample(list(cases))]
        config.hook.pytest_deselected(items=list(set(items).difference(chosen)))
        items[:] = chosen


@pytest.fixture(scope="session", autouse=True)
def _no_servers_when_quick(pytestconfig):
    """For a test that starts a server by itself, and so names none of the fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(Server, "__init__", lambda *_, **__: pytest.skip("it starts a server"))
        yield
