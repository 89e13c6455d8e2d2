import pytest

from bridge.channels.web import WebConfig
from bridge.config.notices import Notices
from bridge.testing import gateway
from tests.support.events import open_events

SECRET = "a secret key that is long enough for any test"


def web(**channel):
    return {"channel": {"kind": "web", **channel}}


async def new_token(chat, route="test"):
    return (await chat.call("POST", f"/chat/{route}/visitors")).json["token"]


async def write(chat, token, text, *, route="test", via=None, **more):
    headers = {"X-Forwarded-For": via} if via else {}
    path, body = f"/chat/{route}/messages", {"text": text, **more}
    sent = await chat.call("POST", path, key=token, json=body, headers=headers)
    if sent.status == 202:
        await chat.gateway.records.wait(int(sent.json["message_id"]), 30)
    return sent


async def conversation(chat, token, route="test"):
    async with open_events(f"{chat.url}/chat/{route}/events", token) as events:
        update = (await anext(events)).data
    bodies = {bubble["key"]: bubble["body"] for bubble in update["bubbles"]}
    return [bodies[key] for key in update["order"]]


@pytest.fixture
def routes():
    table = {"one": web(), "two": web(), "api": {"channel": {"kind": "api"}}}
    return {"routes": {name: {"agent": "echo", **route} for name, route in table.items()}}


async def test_a_token_opens_one_visitors_chat_on_one_route(routes, database_url):
    async with gateway(config=routes, database_url=database_url, secret_key=SECRET) as chat:
        mine, theirs = await new_token(chat, "one"), await new_token(chat, "one")
        for _ in range(2):
            await write(chat, mine, "hello", route="one", id="1")
        assert await conversation(chat, mine, "one") == ["hello", "hello"]
        assert await conversation(chat, theirs, "one") == []
        for token in (mine, chat.admin_key, "", "é"):
            assert (await write(chat, token, "hi", route="two")).status == 401
        assert (await chat.call("GET", "threads", key=mine)).status == 401
        assert (await chat.call("GET", "/chat/api")).status == 404


async def test_a_linked_visitor_sees_nothing_from_their_other_accounts(routes):
    async with gateway(config=routes) as chat:
        mine, other = await new_token(chat, "one"), await new_token(chat, "one")
        await write(chat, mine, "before", route="one")
        aside = (await write(chat, mine, "/link", route="one")).json["aside"]
        command = aside.split("<code>")[1].split("</code>")[0]
        await write(chat, other, command, route="one")
        sent = await write(chat, other, "elsewhere", route="one")
        record = await chat.gateway.records.get(int(sent.json["message_id"]))
        assert "@person" in record.thread_id
        await write(chat, mine, "after", route="one")
        shown = await conversation(chat, mine, "one")
        assert (shown[0], shown[-1], "elsewhere" in shown) == ("before", "after", False)


async def test_a_visitor_sees_no_failure_reason_operator_question_or_scheduled_send():
    async def agent(turn):
        if turn.text == "fail":
            raise RuntimeError("secret")
        await turn.ask("secret?", ["secret"], to="operator")
        return "Done."

    async with gateway(agent, route=web()) as chat:
        token = await new_token(chat)
        await write(chat, token, "fail")
        [thread] = (await chat.call("GET", "threads")).json["items"]
        later = {"thread_id": thread["thread_id"], "text": "secret", "send_at": "2099-01-01T00:00Z"}
        assert (await chat.call("POST", "thread/messages", json=later)).status < 300
        await write(chat, token, "ask")
        shown = ["fail", Notices().failed, "ask", Notices().asked_operator]
        assert await conversation(chat, token) == shown
        await chat.answer("secret", user=thread["thread_id"].split(":")[2])
        assert await conversation(chat, token) == [*shown, "Done."]


async def test_a_visitor_is_not_shown_an_operators_edit_as_their_own_words():
    async with gateway(route=web()) as chat:
        token = await new_token(chat)
        sent = await write(chat, token, "mine")
        [thread] = (await chat.call("GET", "threads")).json["items"]
        edit = {"thread_id": thread["thread_id"], "message_id": sent.json["message_id"]}
        await chat.call("POST", "thread/edit", json=edit | {"text": "ours", "wait_seconds": 30})
        async with open_events(f"{chat.url}/chat/test/events", token) as events:
            bubbles = (await anext(events)).data["bubbles"]
        assert [each["body"] for each in bubbles if each["by"] == "visitor"] == ["mine"]


async def test_neither_a_new_token_nor_a_claimed_address_resets_the_cap(database_url):
    async with gateway(
        route=web(network_messages_per_hour=2), database_url=database_url, secret_key=SECRET
    ) as chat:
        sent = [await write(chat, await new_token(chat), "hi", via=f"192.0.2.{n}") for n in "123"]
        assert [each.status for each in sent] == [202, 202, 429]
        assert int(sent[-1].headers["Retry-After"]) > 3000


async def test_behind_a_proxy_each_network_has_a_cap_within_the_routes(tmp_path):
    route = web(network_messages_per_hour=1, messages_per_hour=3, proxies=1)
    expected = {
        "192.0.2.1": 202,
        "198.51.100.7, 192.0.2.1:4711": 429,
        "::ffff:192.0.2.1": 429,
        "2001:db8::1": 202,
        "[2001:db8::2]:4711": 429,
        "192.0.2.2": 202,
        "192.0.2.3": 429,
    }
    async with gateway(route=route, data_dir=tmp_path) as chat:
        token = await new_token(chat)
        assert {v: (await write(chat, token, "hi", via=v)).status for v in expected} == expected
    assert not any(b"192.0.2" in file.read_bytes() for file in tmp_path.glob("*.db*"))


async def test_a_capped_visitor_can_still_stop_their_turn():
    async def asks(turn):
        return await turn.ask("Sure?", ["yes"])

    async with gateway(asks, route=web(network_messages_per_hour=1)) as chat:
        token = await new_token(chat)
        sent = [await write(chat, token, text) for text in ("hi", "/stop", "/stop")]
        assert [each.status for each in sent] == [202, 202, 429]


async def test_a_network_holds_only_so_many_connections():
    async with gateway(route=web(network_connections=1)) as chat:
        async with open_events(f"{chat.url}/chat/test/events", await new_token(chat)) as events:
            await anext(events)
            refused = await chat.call("GET", "/chat/test/events", key=await new_token(chat))
        assert refused.status == 429


async def test_redacted_and_deleted_messages_leave_the_chat():
    async with gateway(route=web()) as chat:
        token = await new_token(chat)
        sent = await write(chat, token, "hello")
        record = await chat.gateway.records.get(int(sent.json["message_id"]))
        thread = {"thread_id": record.thread_id}
        async with open_events(f"{chat.url}/chat/test/events", token) as events:
            assert len((await anext(events)).data["order"]) == 2
            body = thread | {"message_ids": [record.message_id]}
            assert (await chat.call("POST", "thread/redact", json=body)).status == 200
            assert record.message_id not in (await anext(events)).data["order"]
            await chat.call("DELETE", "thread", params=thread)
            assert (await anext(events)).data["order"] == []


def test_an_origin_may_be_typed_loosely_but_is_nothing_more_than_an_origin():
    typed = [" HTTPS://Example.com:443/ ", "https://*.example.com", "http://localhost:3000"]
    assert WebConfig(origins=typed).origins == ("https://example.com", *typed[1:])
    for wrong in ("example.com", "https://example.com/shop", "https://a.example;script-src"):
        with pytest.raises(ValueError, match="an origin is a scheme and a host"):
            WebConfig(origins=[wrong])
