import asyncio

import pytest

import bridge.testing
from bridge.values.messages import File
from tests.console.driving import HOSTILE, SCRIPT, Console
from tests.support.browser import browser, new_page, page
from tests.support.callbacks import FakeApplication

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
async def console(gateway, page):
    console = Console(page, gateway)
    yield console
    await console.check_nothing_leaked()
