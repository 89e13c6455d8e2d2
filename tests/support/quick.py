"""`pytest --quick`: the tests that need no server, no browser and no gateway of another process."""

import inspect
from collections import Counter

import pytest

from tests.support.servers import Server

SLOW_FIXTURES = {"browser", "cluster", "dovecot", "postgres", "redis_server", "run", "synapse"}
# A test with a timeout of its own has asked for minutes.
SLOW_MARKERS = {"slow", "timeout"}
SLOW_PARAMETERS = {"postgres", "redis", "s3"}
# Each case of an async test starts a store or a fake. A plain table of cases costs nothing.
ONE_CASE_IN = 3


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


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    cases, chosen, others = Counter(), [], []
    for item in items:
        if is_slow(item):
            others.append(item)
            continue
        passed_over = (
            inspect.iscoroutinefunction(item.function) and cases[item.function] % ONE_CASE_IN
        )
        cases[item.function] += 1
        (others if passed_over else chosen).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = chosen


@pytest.fixture(scope="session", autouse=True)
def _no_servers_when_quick(pytestconfig):
    """For a test that starts a server by itself, and so names none of the fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(Server, "__init__", lambda *_, **__: pytest.skip("it starts a server"))
        yield
