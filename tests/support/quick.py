"""`pytest --quick`: the tests that need no server, no browser and no other process."""

import pytest

from tests.support.servers import Server

SLOW_FIXTURES = {"browser", "cluster", "dovecot", "postgres", "redis_server", "synapse"}
SLOW_PARAMETERS = {"postgres", "redis", "s3"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=__doc__)


def is_quick(item):
    parameters = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    return (
        SLOW_FIXTURES.isdisjoint(item.fixturenames)
        and SLOW_PARAMETERS.isdisjoint(parameters)
        and not item.get_closest_marker("slow")
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


@pytest.fixture(scope="session", autouse=True)
def _no_servers_when_quick(pytestconfig):
    """For a test that starts a server by itself, and so names none of the fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(Server, "__init__", lambda _: pytest.skip("it starts a server"))
        yield
