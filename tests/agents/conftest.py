from contextlib import AsyncExitStack

import pytest

from bridge.agents.base import AgentContext
from bridge.channels.network import Network
from bridge.config.routes import parse_kind
from tests.agents.bench import Bench
from tests.agents.desks import Desk
from tests.agents.protocols import A2aServer, AgUiServer
from tests.agents.relays import http_relay, python_relay
from tests.agents.remote import serving
from tests.support.model_server import ModelServer


@pytest.fixture
async def server():
    async with ModelServer() as running:
        yield running


@pytest.fixture
async def remote():
    async with serving() as running:
        yield running


@pytest.fixture
async def desk(server, tmp_path):
    made = Desk(server, tmp_path)
    yield made
    await made.close()


@pytest.fixture
async def ag_ui(desk):
    async with AgUiServer(desk) as running:
        yield running


@pytest.fixture
async def a2a(desk):
    async with A2aServer(desk) as running:
        yield running


@pytest.fixture(params=["model", "pydantic-ai", "langgraph"])
def kind(request):
    return request.param


@pytest.fixture
def table(kind, desk):
    """The same agent, as each kind that calls a model."""
    return desk.table(kind)


@pytest.fixture(params=["model", "pydantic-ai", "langgraph", "python", "http"])
def any_table(request, desk, server, remote):
    """An agent of each kind, all in front of the one model."""
    if request.param == "python":
        return python_relay(server)
    return http_relay(server, remote) if request.param == "http" else desk.table(request.param)


@pytest.fixture
async def bench(desk, tmp_path):
    async with AsyncExitStack() as stack:
        context = AgentContext(folder=tmp_path, network=Network(allow_private=True))
        stack.push_async_callback(context.network.close)

        def open_bench(table, **settings):
            made = Bench(parse_kind("threadbridge.agents", {**table, **settings}), context)
            stack.push_async_callback(made.close)
            return made

        yield open_bench
