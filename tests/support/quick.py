"""`pytest --quick`: the tests that need no server, no browser and no gateway of another process."""

import inspect
import zlib
from collections import Counter

import pytest

from tests.support.servers import Server

SLOW_FIXTURES = {"browser", "cluster", "dovecot", "postgres", "redis_server", "run", "synapse"}
# A test with a timeout of its own has asked for minutes.
SLOW_MARKERS = {"hypothesis", "slow", "timeout"}
SLOW_PARAMETERS = {"chromium", "firefox", "postgres", "redis", "s3"}
# Each async test starts a store or a fake. A fixed number keeps the time flat as the suite grows.
ASYNC_TESTS = 400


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


def sample(items):
    """One of each file, then a second of each, and so on. A test's other cases come last."""
    ranks, of_test, of_file = {}, Counter(), Counter()
    for item in sorted(items, key=lambda item: (zlib.crc32(item.nodeid.encode()), item.nodeid)):
        case = of_test[item.function]
        ranks[item] = case, of_file[item.path, case]
        of_test[item.function] += 1
        of_file[item.path, case] += 1
    return sorted(ranks, key=ranks.get)[:ASYNC_TESTS]


@pytest.hookimpl(trylast=True)  # after Hypothesis has marked its tests
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        fast = {item for item in items if not is_slow(item)}
        costly = {
            item
            for item in fast
            if inspect.iscoroutinefunction(item.function) and not item.get_closest_marker("quick")
        }
        chosen = fast - costly | {*sample(costly)}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


@pytest.fixture(scope="session", autouse=True)
def _no_servers_when_quick(pytestconfig):
    """For a test that starts a server by itself, and so names none of the fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(Server, "__init__", lambda *_, **__: pytest.skip("it starts a server"))
        yield
