"""A route whose agent can call tools says who may write."""

import pytest

import bridge.testing
from bridge.values.errors import ConfigError
from tests.support.telegram import FakeTelegram


def look_up(order: str) -> str:
    """Find an order."""
    return order


MODEL = {"kind": "model", "model": "test", "history": "all"}
WITH_TOOLS = [
    MODEL | {"tools": [look_up]},
    MODEL | {"mcp": {"stock": {"command": "stock-server"}}},
    {"kind": "pydantic-ai", "target": "desk:agent", "history": "all"},
    {"kind": "langgraph", "target": "desk:graph", "history": "all"},
]
TELEGRAM = {"kind": "telegram", "token": "1:a"}
CHOICES = 'a list of senders, "pairing" or "everyone"'


@pytest.mark.parametrize("agent", WITH_TOOLS, ids=["tools", "mcp", "pydantic-ai", "langgraph"])
async def test_start_up_stops_and_names_the_choices(agent):
    with pytest.raises(ConfigError, match=f"routes.test.allow: .*{CHOICES}"):
        async with bridge.testing.gateway(agent, route={"channel": TELEGRAM}):
            pass


@pytest.mark.parametrize("allow", ["5550001", "all", True, {"a": 1}])
async def test_anything_else_is_refused_with_the_choices(allow):
    with pytest.raises(ConfigError, match=f"allow: must be {CHOICES}$"):
        async with bridge.testing.gateway(route={"allow": allow}):
            pass


async def test_the_door_asks_too_but_not_without_tools_or_on_our_own_channels(database_url):
    config = {"agents": {"tools": WITH_TOOLS[0], "plain": MODEL}}
    async with (
        FakeTelegram() as telegram,
        bridge.testing.gateway(
            config=config, database_url=database_url, secret_key="k" * 32, allow_private_urls=True
        ) as chat,
    ):

        async def put(agent, channel, **more):
            table = {"agent": agent, "channel": channel, **more}
            return await chat.call("PUT", "/api/conversations/made", json=table)

        refused = await put("tools", telegram.config())
        assert refused.status == 400
        assert CHOICES in refused.json["detail"]
        assert (await put("plain", telegram.config())).status == 201
        for kind in ("api", "web"):
            assert (await put("tools", {"kind": kind})).status == 200
        for typed, kept in ([7], ["7"]), (" Everyone", "everyone"), ("PAIRING", "pairing"):
            made = await put("tools", telegram.config(), allow=typed)
            assert made.json["config"]["allow"] == kept


async def test_a_stored_route_goes_on_answering_when_its_agent_has_tools(database_url):
    options = {"database_url": database_url, "secret_key": "k" * 32, "allow_private_urls": True}
    async with FakeTelegram() as telegram:
        async with bridge.testing.gateway(config={"agents": {"desk": MODEL}}, **options) as chat:
            table = {"agent": "desk", "channel": telegram.config()}
            assert (await chat.call("PUT", "/api/conversations/old", json=table)).status == 201
        config = {"agents": {"desk": WITH_TOOLS[0]}}
        async with bridge.testing.gateway(config=config, **options) as chat:
            body, headers = telegram.request(telegram.message(7, "hello"))
            await chat.call("POST", "/hooks/old", key="", data=body, headers=headers)
            await telegram.wait_for_texts(7, 1)
            path, query = "/api/conversations/old/transcript", {"thread_id": "bridge:old:7"}
            [record] = (await chat.call("GET", path, params=query)).json["items"]
            assert record["status"] == "answered"
