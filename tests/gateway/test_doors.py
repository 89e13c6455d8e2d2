import json

import pytest

from tests.gateway.driving import THREAD, ended, found_in, hook, post, problem, transcript, until
from tests.support.telegram import TOKEN

SHOP = "/api/conversations/shop"
API_ROUTE = {"agent": "echo", "channel": {"kind": "api"}}
GUARDED = {
    "send": [("POST", "messages")],
    "read": [("GET", door) for door in ("threads", "transcript", "thread/status", "deliveries")],
    "operate": [
        ("PUT", "thread/mode"),
        *(("POST", f"thread/{door}") for door in ("messages", "cancel", "answer")),
        *(("POST", f"deliveries/1/{door}") for door in ("retry", "discard")),
    ],
    "write": [("DELETE", "thread"), ("PUT", SHOP), ("DELETE", SHOP)],
    "admin": [("GET", "/api/keys"), ("POST", "/api/keys"), ("DELETE", "/api/keys/1")],
}


async def new_key(chat, *grants, **fields):
    return (await chat.call("POST", "/api/keys", json={"grants": grants, **fields})).json


@pytest.mark.parametrize("grant", ["send", "read", "operate", "write"])
async def test_a_grant_opens_its_own_doors_and_no_others(embedded, grant):
    async with embedded() as chat:
        key = (await new_key(chat, grant))["key"]
        for needed, doors in GUARDED.items():
            for door in doors:
                assert ((await chat.call(*door, key=key)).status == 403) == (needed != grant), door
                assert problem(await chat.call(*door, key="")) == (401, "unauthorized")


async def test_a_key_reaches_only_its_routes_and_stops_when_revoked(gateway, tmp_path):
    async with gateway(secret_key="s") as chat:
        await chat.call("PUT", SHOP, json=API_ROUTE)
        record = await chat.say("hi")
        made = await new_key(chat, "read", routes=["shop"], name="shop")
        key = made.pop("key")
        assert problem(await chat.call("GET", "threads", key=key)) == (403, "forbidden")
        assert (
            await chat.call("GET", f"{SHOP}/messages/{record.message_id}", key=key)
        ).status == 404
        listed = (await chat.call("GET", "/api/conversations", key=key)).json["items"]
        assert [route["name"] for route in listed] == ["shop"]
        assert (await chat.call("GET", "/api/keys")).json["items"] == [made]
        assert found_in(tmp_path, key) == []
        assert (await chat.call("DELETE", f"/api/keys/{made['id']}")).status == 204
        assert (await chat.call("GET", f"{SHOP}/threads", key=key)).status == 401


async def test_a_route_made_at_the_doors_lasts_with_its_credentials_encrypted(
    gateway, telegram, tmp_path
):
    table, settings = {"agent": "echo", "channel": telegram.config()}, {"secret_key": "s"}
    async with gateway(**settings) as chat:
        made = await chat.call("PUT", SHOP, json=table)
        assert (made.status, TOKEN.encode() in made.body) == (201, False)
        assert (await chat.call("PUT", SHOP, json=made.json["config"])).status == 200
        assert (await chat.call("PUT", SHOP, json=table)).status == 200
    assert found_in(tmp_path, TOKEN) == []
    async with gateway(**settings, allow_private_urls=True) as chat:
        chat.route = "shop"
        await hook(chat, telegram, telegram.message(5, "hi"))
        assert await telegram.wait_for_texts(5, 1) == ["hi"]
    async with gateway(secret_key="another") as chat:
        assert (await chat.call("GET", SHOP)).json["broken"]
        assert (await chat.say("hi")).answer == "hi"


async def test_a_route_made_at_the_doors_cannot_call_a_private_address(embedded, application):
    async with embedded() as chat:
        await chat.call("PUT", SHOP, json={"agent": "echo", "channel": application.config()})
        chat.route = "shop"
        await chat.say("hi")

        async def failed():
            return (await chat.call("GET", "deliveries")).json["items"]

        [part] = await until(failed)
        assert ("private address" in part["reason"], application.calls) == (True, [])


async def test_the_route_doors_neither_read_the_environment_nor_define_agents(
    embedded, monkeypatch
):
    monkeypatch.setenv("HIDDEN", "violet")
    async with embedded() as chat:
        made = await chat.call("PUT", SHOP, json=API_ROUTE | {"notices": {"failed": "${HIDDEN}"}})
        assert made.json["config"]["notices"]["failed"] == "${HIDDEN}"
        for agent in ("nobody", {"kind": "python", "target": "json:dumps"}):
            refused = await chat.call("PUT", SHOP, json=API_ROUTE | {"agent": agent})
            assert problem(refused) == (400, "invalid_request")
        for method in ("PUT", "DELETE"):
            refused = await chat.call(method, "/api/conversations/test", json=API_ROUTE)
            assert problem(refused) == (409, "route_read_only")


async def test_deleting_a_route_forgets_its_threads(gateway, tmp_path):
    async with gateway(secret_key="s") as chat:
        await chat.say("kept")
        await chat.call("PUT", SHOP, json=API_ROUTE)
        chat.route = "shop"
        await chat.say("violet")
        assert (await chat.call("DELETE", SHOP)).status == 200
        assert problem(await post(chat, "hi")) == (404, "not_found")
        assert (await chat.history(), found_in(tmp_path, "violet")) == ((), [])
        chat.route = "test"
        assert len(await transcript(chat)) == 1


async def test_lists_are_paged_without_gaps_or_repeats(gateway):
    async def everything(door, field, **params):
        found = []
        while True:
            page = (await chat.call("GET", door, params=params | {"limit": 2})).json
            found += [item[field] for item in page["items"]]
            if not page["next_cursor"]:
                return found
            params["cursor"] = page["next_cursor"]

    async with gateway() as chat:
        for text in "abcde":
            await chat.say(text)
            await chat.say(text, user=text)
        assert await everything("transcript", "text", **THREAD) == list("abcde")
        assert await everything("transcript", "text", order="newest", **THREAD) == list("edcba")
        newest_first = [chat.thread_id(user) for user in ("e", "user", *"dcba")]
        assert await everything("threads", "thread_id") == newest_first


async def test_any_text_comes_back_as_it_was_sent(gateway):
    async with gateway() as chat:
        for text in ("a\0b", "'; -- %s 🦦 \r\n", "[{" * 100, "x" * 100_000):
            sent = await post(chat, text, "é:/?&" + "u" * 251, wait_seconds=30)
            assert sent.json["answer"] == text


async def test_bad_input_is_refused_with_its_cause_and_stores_nothing(embedded):
    def body(**fields):
        return json.dumps({"user": "user", "text": "hi"} | fields).encode()

    async def endless():
        for _ in range(5):
            yield b" " * 2**20

    async with embedded() as chat:
        for data, refusal, cause in [
            (body(text="x" * 100_001), (413, "too_large"), "100,000"),
            (endless(), (413, "too_large"), "4 MB"),
            (b"[" * 65 + b"]" * 65, (400, "too_deep"), "64"),
            (b"[" * 64 + b"]" * 64, (400, "invalid_request"), "object"),
            (body(user="u" * 257), (400, "invalid_request"), "256"),
            (body(user="a\nb"), (400, "invalid_address"), "control"),
            (body(text=" "), (400, "invalid_request"), "blank"),
            (body(wait=5), (400, "invalid_request"), "wait"),
            (body(files=[{"base64": "not base64!"}]), (400, "invalid_request"), "base64"),
            (
                body(files=[{"base64": "data:image/jpeg;base64,eHh4"}]),
                (400, "invalid_request"),
                "base64",
            ),
            (b"{", (400, "invalid_request"), "JSON"),
            (b'{"user": "user", "text": "\xff"}', (400, "invalid_request"), "JSON"),
        ]:
            answer = await chat.call("POST", "messages", data=data)
            assert (problem(answer), cause in answer.json["detail"]) == (refusal, True), answer.body
        assert (await chat.call("GET", "threads")).json["items"] == []


async def test_a_body_saved_with_a_byte_order_mark_is_read(embedded):
    async with embedded() as chat:
        data = '{"user": "user", "text": "hi"}'.encode("utf-8-sig")
        assert (await chat.call("POST", "messages", data=data)).json["text"] == "hi"


async def test_every_error_is_problem_json(embedded, telegram):
    async with embedded(route={"channel": telegram.config()}) as chat:
        for answer, refusal in [
            (await chat.call("GET", "/nowhere"), (404, "not_found")),
            (await chat.call("PATCH", "thread"), (405, "method_not_allowed")),
            (await chat.call("POST", "/hooks/nobody"), (404, "not_found")),
            (await chat.call("GET", f"messages/{'9' * 30}"), (404, "not_found")),
            (await post(chat, "hi"), (400, "wrong_channel")),
        ]:
            assert problem(answer) == refusal
            assert answer.headers["Content-Type"] == "application/problem+json"
            assert answer.json.keys() == {"type", "title", "status", "code", "detail"}


async def test_health_needs_no_key(gateway):
    async with gateway() as chat:
        for path in ("/healthz", "/readyz"):
            assert (await chat.call("GET", path, key="")).json == {"status": "ok"}


async def test_deleting_a_route_does_not_hold_up_a_thread_that_it_shared(gateway, agent):
    async with gateway(agent.reply, secret_key="s") as chat:
        await chat.call("PUT", SHOP, json=API_ROUTE | {"agent": "test"})
        addresses = [{"route": route, "address": "user"} for route in ("test", "shop")]
        await chat.call("POST", "/api/people", json={"addresses": addresses})
        await post(chat, "slow")
        await agent.running()
        await chat.call("POST", f"{SHOP}/messages", json={"user": "user", "text": "orphan"})
        last = await post(chat, "last")
        assert (await chat.call("DELETE", SHOP)).status == 200
        agent.gate.set()
        assert (await ended(chat, last))["answer"] == "re last"
        assert "orphan" not in agent.heard
