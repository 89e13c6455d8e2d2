import asyncio

import pytest

from tests.gateway.driving import until
from tests.support.traces import holds

THREAD = {"thread_id": "bridge:test:CANARY"}


async def entries(chat, **options):
    return (await chat.call("GET", "/api/audit", **options)).json["items"]


async def test_changes_exports_and_refusals_are_logged_without_content(gateway):
    async with gateway() as chat:
        await chat.call("POST", "messages", json={"user": "x", "text": "no admin action"})
        made = (await chat.call("POST", "/api/keys", json={"name": "k", "grants": ["read"]})).json
        await chat.call("POST", "thread/messages", json={"address": "CANARY", "text": "CANARY"})
        await chat.call("GET", "transcript", params=THREAD)
        await chat.call("POST", "/api/export", json={"address": "CANARY"}, key=made["key"])
        await chat.call("POST", "thread/redact", json=THREAD | {"message_ids": ["CANARY"]})
        for key in ("unknown", made["key"], None):
            await chat.call("DELETE", "thread", params=THREAD, key=key)
        log = (await entries(chat))[::-1]
        assert [(each["actor"], each["action"], each["status"]) for each in log] == [
            ("admin", "create_key", 201),
            ("admin", "send_as_operator", 200),
            (made["id"], "export_address", 200),
            ("admin", "redact_messages", 404),
            (made["id"], "delete_thread", 403),
            ("admin", "delete_thread", 200),
        ]
        digest = chat.gateway.store.digest("thread", THREAD["thread_id"])
        assert (log[0]["ids"], log[-1]["route"], log[-1]["digests"]) == (
            [made["id"]],
            "test",
            [digest],
        )
        assert "CANARY" not in str(log)
        assert not await holds(chat, "CANARY")


async def test_an_answer_is_logged_with_its_question_and_its_choice(gateway):
    async def asks(turn):
        return "".join([await turn.ask("Pay?", ["yes", "no"], to="operator") for _ in "12"])

    async with gateway(asks) as chat:
        record = await chat.say("pay")
        for typed, choice in (("Yes", 1), ("no", 2)):
            asked = record.question.id
            body = {"thread_id": record.thread_id, "answer": typed, "question_id": asked}
            await chat.call("POST", "thread/answer", json=body)
            assert (await entries(chat))[0]["ids"] == [record.message_id, f"{asked}-choice{choice}"]
            path, wait = f"messages/{record.message_id}", {"wait_seconds": 30}
            record = record.model_validate((await chat.call("GET", path, params=wait)).json)
        assert record.answer == "yesno"


async def test_the_log_is_paged_and_a_limited_key_sees_only_its_routes(gateway):
    async with gateway() as chat:
        limited = {"name": "k", "grants": ["read"], "routes": ["test"]}
        key = (await chat.call("POST", "/api/keys", json=limited)).json["key"]
        for route in ("test", "other"):
            query = {"thread_id": f"bridge:{route}:a"}
            await chat.call("DELETE", f"/api/conversations/{route}/thread", params=query)
        assert [each["route"] for each in await entries(chat, key=key)] == ["test"]
        assert (await chat.call("GET", "/api/audit?route=other", key=key)).status == 403
        first = (await chat.call("GET", "/api/audit?limit=2")).json
        rest = await entries(chat, params={"cursor": first["next_cursor"]})
        assert [each["route"] for each in first["items"] + rest] == ["other", "test", None]


async def test_a_participants_forget_is_not_put_down_to_the_admin(gateway):
    async with gateway() as chat:
        for text in ("/forget", "/forget confirm"):
            await chat.call("POST", "messages", json={"user": "x", "text": text})
        [entry] = await entries(chat)
        assert (entry["actor"], entry["action"]) == ("participant", "forget_command")


async def test_the_log_says_who_searched_even_once_their_key_is_revoked(gateway):
    async with gateway() as chat:
        await chat.say("hi", user="CANARY")
        made = (await chat.call("POST", "/api/keys", json={"name": "Ana", "grants": ["read"]})).json
        await chat.call("POST", "search", json={"text": "SOUGHT"}, key=made["key"])
        await chat.call("POST", "/api/lookup", json={"address": "CANARY"}, key=made["key"])
        await chat.call("POST", "search", json={"text": "SOUGHT"})
        for status in (204, 404):
            assert (await chat.call("DELETE", f"/api/keys/{made['id']}")).status == status
        assert (await chat.call("GET", "/api/keys")).json["items"] == []

        lookup, search = await entries(chat, params={"actor": made["id"]})
        assert [
            (each["action"], each["actor_name"], each["route"]) for each in (search, lookup)
        ] == [
            ("search_threads", "Ana", "test"),
            ("look_up_address", "Ana", "test"),
        ]
        assert chat.gateway.store.digest("thread", THREAD["thread_id"]) in lookup["digests"]
        wanted = {"action": "Search_Threads, revoke_key", "actor": " Admin"}
        assert [
            (each["outcome"], each["key_names"]) for each in await entries(chat, params=wanted)
        ] == [
            ("failed", {}),
            ("done", {made["id"]: "Ana"}),
            ("done", {}),
        ]
        assert (
            "search_threads" in (await chat.call("GET", "/api/audit?action=serch")).json["detail"]
        )
        assert not await holds(chat, "SOUGHT")


@pytest.fixture
def two_routes(monkeypatch):
    def config(forget):
        monkeypatch.setitem(globals(), "hook", forget)
        route = {"agent": "desk", "channel": {"kind": "api"}}
        agent = {"kind": "python", "target": lambda turn: "hello", "forget": f"{__name__}:hook"}
        return {"agents": {"desk": agent}, "routes": {"test": route, "other": route}}

    return config


async def test_an_erasure_is_listed_on_its_routes_and_is_pending_until_it_is_done(
    gateway, two_routes
):
    may_forget = asyncio.Event()

    async def forget(key):
        await may_forget.wait()

    async with gateway(config=two_routes(forget)) as chat:
        limited = {"grants": ["read"], "routes": ["other"]}
        key = (await chat.call("POST", "/api/keys", json=limited)).json["key"]
        addresses = [{"route": route, "address": "CANARY"} for route in ("test", "other")]
        await chat.call("POST", "/api/people", json={"addresses": addresses})
        await chat.say("hi", user="CANARY")
        erasure = (await chat.call("POST", "/api/erasures", json={"address": "CANARY"})).json

        for route in ("test", "other"):
            assert [
                (each["action"], each["routes"], each["outcome"])
                for each in await entries(chat, params={"route": route})
            ] == [
                ("request_erasure", ["other", "test"], "pending"),
                ("link_people", ["other", "test"], "done"),
            ]
        first = (await chat.call("GET", "/api/audit?limit=1", key=key)).json
        seen = first["items"] + await entries(
            chat, key=key, params={"cursor": first["next_cursor"]}
        )
        assert [(each["route"], each["routes"]) for each in seen] == [("other", ["other"])] * 2

        async def done():
            return [each for each in (await entries(chat))[:1] if each["outcome"] == "done"]

        may_forget.set()
        [entry] = await until(done)
        assert entry["ids"] == [erasure["id"]]
        assert chat.gateway.store.digest("thread", THREAD["thread_id"]) in entry["digests"]


async def test_a_delete_that_the_workers_must_finish_is_not_logged_as_failed(gateway, two_routes):
    async def forget(key):
        raise ConnectionError

    async with gateway(config=two_routes(forget)) as chat:
        await chat.say("hi", user="CANARY")
        assert (await chat.call("DELETE", "thread", params=THREAD)).status == 503
        [entry] = await entries(chat)
        assert (entry["code"], entry["outcome"]) == ("teardown_incomplete", "accepted")
