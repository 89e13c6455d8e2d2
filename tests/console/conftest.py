import asyncio
from types import SimpleNamespace

import pytest

import bridge.testing
from bridge.values.messages import File
from tests.console.driving import HOSTILE, SCRIPT, Console
from tests.forms.bookings import TableBooking
from tests.support.browser import browser, new_page, page
from tests.support.callbacks import FakeApplication
from tests.support.cluster import ADMIN_KEY, Cluster
from tests.support.telegram import FakeTelegram

__all__ = ["browser", "new_page", "page"]


async def agent(turn):
    match turn.text:
        case "crash":
            raise RuntimeError
        case "hang":
            await asyncio.Event().wait()
        case "ask":
            return "Chose " + await turn.ask(HOSTILE, choices=[HOSTILE, "no"], to="operator")
        case "ask twice":
            return " ".join([await turn.ask(f"Pay {n}?", ["yes", "no"], "operator") for n in "19"])
        case "book":
            await turn.ask("Let us book.", form=TableBooking)
        case "tools":
            await turn.once(HOSTILE, lambda _: HOSTILE, {HOSTILE: HOSTILE})
            turn.attach(File(data=SCRIPT, name=HOSTILE, media_type="image/svg+xml"))
    return f"Re: {turn.text}"


def routes_to(channel):
    route = {"agent": "desk", "channel": channel, "pace_sends": False}
    agents = {"desk": {"kind": "python", "target": agent}}
    return {"agents": agents, "routes": {"a": route, "b": route}}


@pytest.fixture
async def two_routes(database_url):
    config = routes_to({"kind": "api"})
    async with bridge.testing.gateway(config=config, database_url=database_url) as running:
        yield running


@pytest.fixture
def make_key():
    async def make(gateway, *grants, **more):
        made = await gateway.call("POST", "/api/keys", json={"grants": grants, **more})
        return made.json["key"]

    return make


@pytest.fixture
async def application():
    async with FakeApplication() as fake:
        yield fake


@pytest.fixture
async def gateway(application):
    config = routes_to(application.config())
    async with bridge.testing.gateway(config=config, sync_door_wait_seconds=2) as running:
        yield running


@pytest.fixture
async def two_accounts(application, database_url):
    config = routes_to(application.config())
    async with bridge.testing.gateway(config=config, database_url=database_url) as running:
        yield running


@pytest.fixture
async def deployment(tmp_path, postgres, postgres_template, redis_server):
    """On PostgreSQL and Redis, with two processes that serve the doors."""
    url = postgres.new_database(template=postgres_template)
    async with (
        FakeTelegram() as telegram,
        Cluster(tmp_path, url, telegram, redis_server) as cluster,
    ):
        started = await cluster.start("serve", "web")
        yield cluster, [SimpleNamespace(url=each.url, admin_key=ADMIN_KEY) for each in started]


@pytest.fixture
async def console(gateway, page):
    console = Console(page, gateway)
    yield console
    await console.check_nothing_leaked()
