"""Files and exports at the doors hold to a budget, however slowly they are taken."""

import asyncio
import json
import random
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest

import bridge.testing
from bridge.history import assets
from bridge.routes import downloads
from bridge.values.messages import File
from tests.gateway.driving import ended, operate, post, problem, thread
from tests.support.scripting import eventually
from tests.support.wire import Wires, head

MB = 2**20
# More than the kernel takes off a server's hands.
LARGE = File(data=random.Random(1).randbytes(12 * MB), name="large.bin")


async def attaches(turn):
    if turn.text == "small":
        turn.attach(File(data=b"small", name="small.txt"))
    else:
        turn.attach(LARGE)
    return "Here"


@pytest.fixture
async def chat(monkeypatch):
    monkeypatch.setattr("bridge.routes.downloads.WAIT_S", 0.2)
    async with bridge.testing.gateway(attaches, max_file_megabytes=24) as opened:
        yield opened


async def test_past_the_budget_a_download_waits_unread_and_then_is_refused(chat, monkeypatch):
    path = f"/api/conversations/test/messages/{(await chat.say('large')).message_id}/files/0"
    small = f"messages/{(await chat.say('small')).message_id}/files/0"
    budget, load, loads = chat.gateway.keyed_downloads, assets.load, []
    monkeypatch.setattr(assets, "load", lambda *given: loads.append(given) or load(*given))
    with Wires() as wires:
        key = f"Bearer {chat.admin_key}"
        stalled = await wires.open(chat.url, head(path, method="GET", Authorization=key))
        await stalled.reader.readuntil(b"\r\n\r\n")

        assert problem(await chat.call("GET", path)) == (503, "overloaded")
        assert len(loads) == 1
        assert (await chat.call("GET", small)).body == b"small"
        assert await stalled.reader.readexactly(12 * MB) == LARGE.data
    assert (await chat.call("GET", path)).body == LARGE.data
    await eventually(lambda: not budget.used_bytes)


async def test_an_export_holds_one_file_at_a_time_and_gives_its_room_back(chat):
    for _ in range(2):
        await chat.say("large")
    budget, body = chat.gateway.keyed_downloads, json.dumps({"address": "user"}).encode()
    with Wires() as wires:
        start = head("/api/export", len(body), Authorization=f"Bearer {chat.admin_key}")
        await wires.open(chat.url, start, body)
        await eventually(lambda: budget.used_bytes > 12 * MB)
        await asyncio.wait_for(chat.call("GET", "/healthz"), 10)
        assert budget.used_bytes < 13 * MB
    await eventually(lambda: not budget.used_bytes)

    [thread] = (await chat.call("POST", "/api/export", json={"address": "user"})).json["threads"]
    files = [m["content"][-1] for m in thread["history"] if m["role"] == "assistant"]
    assert [(f["name"], b64decode(f["base64"]) == LARGE.data) for f in files] == [
        ("large.bin", True)
    ] * 2


@pytest.mark.slow
@pytest.mark.parametrize("redacted", [False, True])
@pytest.mark.parametrize("kind", ["message", "send"])
async def test_a_file_that_enters_the_history_as_it_waits_for_room_is_read_there(
    gateway, monkeypatch, kind, redacted
):
    found, closed, take_room = asyncio.Event(), asyncio.Event(), downloads.take_room

    async def slowly(*given, **options):
        found.set()
        await closed.wait()
        return await take_room(*given, **options)

    async def agent(turn):
        await found.wait()
        return "Seen"

    monkeypatch.setattr(downloads, "take_room", slowly)
    named = [("a.txt", b"one"), ("b.txt", b"two"), ("a.txt", b"three")]
    files = [{"name": name, "base64": b64encode(data).decode()} for name, data in named]
    async with gateway(agent) as chat:
        if kind == "message":
            sent = await post(chat, "look", files=files)
            query = thread("user") | {"message_id": sent.json["message_id"]}
            asking = chat.call("GET", "thread/file", params=query | {"attachment": 2})
        else:
            at = (datetime.now(UTC) + timedelta(seconds=0.5)).isoformat()
            sent = await operate(chat, "messages", files=files, send_at=at)
            asking = chat.call("GET", f"messages/{sent.json['message_id']}/files/2")
        download = asyncio.create_task(asking)
        await found.wait()
        assert (await ended(chat, sent))["status"] == "answered"
        if redacted:
            await operate(chat, "redact", message_ids=[sent.json["message_id"]])
        closed.set()
        got = await download
    assert got.status == 404 if redacted else got.body == b"three"
