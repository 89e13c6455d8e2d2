import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from bridge.runtime.news import Subject
from bridge.testing import gateway
from tests.support.events import open_events

THREAD = {"thread_id": "bridge:test:user"}


async def submit(chat, text="hello"):
    sent = await chat.call("POST", "messages", json={"user": "user", "text": text})
    return sent.json["message_id"]


def stream(chat, message_id, last_id=None):
    url = f"{chat.url}/api/conversations/test/messages/{message_id}/stream"
    return open_events(url, chat.admin_key, last_id)


async def finish(events, text=""):
    """What a reader ends up showing, and the record."""
    async for event in events:
        if event.name == "record":
            return text, event.data
        text = text + event.data["text"] if event.name == "delta" else ""
    raise AssertionError("the stream ended without its record")


async def test_a_reply_streams_and_ends_with_its_record(puppet, database_url):
    async with (
        gateway(puppet.reply, database_url=database_url) as chat,
        stream(chat, await submit(chat)) as events,
    ):
        for piece in ["Hé😀", "\n\nevent: record\ndata: {}\n\n"]:
            puppet.give(piece)
            assert (await anext(events))[:2] == ("delta", {"text": piece})
        puppet.give(None)
        [last] = [event async for event in events]
        assert (last.name, last.data["status"]) == ("record", "answered")


async def test_a_reader_resumes_at_another_process(puppet, redis_server, tmp_path):
    shared = {"redis_url": redis_server.url, "data_dir": tmp_path}
    async with gateway(puppet.reply, **shared) as one, gateway(puppet.reply, **shared) as other:
        message_id, last_id = await submit(one), None
        for chat, piece in [(one, "a😀"), (other, "b"), (one, "c")]:
            puppet.give(piece)
            async with stream(chat, message_id, last_id) as events:
                _, data, last_id = await anext(events)
                assert data == {"text": piece}
        puppet.give("d", None)
        async with stream(other, message_id, last_id) as events:
            assert (await finish(events, "a😀bc"))[0] == "a😀bcd"


async def test_a_finished_reply_is_sent_whole_and_only_once():
    async with gateway() as chat:
        message_id = (await chat.say("hello")).message_id
        async with stream(chat, message_id) as events:
            delta, last = [event async for event in events]
        assert delta.data["text"] == last.data["answer"] == "hello"
        path = f"messages/{message_id}/stream"
        assert (await chat.call("GET", path, headers={"Last-Event-ID": last.id})).status == 204
        assert (await chat.call("GET", path, headers={"Last-Event-ID": "x"})).status == 400
        assert (await chat.call("GET", path, key="wrong")).status == 401
        assert (await chat.call("GET", f"/api/conversations/other/{path}")).status == 404


@pytest.mark.parametrize("status", ["failed", "cancelled", "merged"])
async def test_half_a_reply_is_taken_back(puppet, status):
    async with (
        gateway(puppet.reply, route={"overlap": "interrupt", "quiet_seconds": 0}) as chat,
        stream(chat, await submit(chat)) as events,
    ):
        puppet.give("half")
        await anext(events)
        if status == "failed":
            puppet.give(RuntimeError())
        elif status == "cancelled":
            await chat.call("POST", "thread/cancel", json=THREAD)
        else:
            await submit(chat, "and also")
        text, record = await finish(events, "half")
        assert (text, record["status"]) == ("", status)


async def test_a_new_attempt_replaces_the_text_and_a_stale_one_adds_nothing(puppet):
    async with gateway(puppet.reply) as chat:
        message_id, core = await submit(chat), chat.gateway
        lane = core.store.digest("thread", THREAD["thread_id"])
        async with stream(chat, message_id) as events:
            puppet.give("first")
            attempt = int((await anext(events)).id.split(":")[0])
            for piece in [(attempt + 1, 0, "second"), (attempt, 6, "stale")]:
                core.signals.send(Subject.STREAM, lane, json.dumps([int(message_id), *piece]))
            assert (await anext(events)).name == "reset"
            assert (await anext(events)).data == {"text": "second"}
            puppet.give(None)
            assert (await finish(events, "second"))[0] == "first"


async def test_lost_signals_lose_no_text(puppet, monkeypatch):
    async with gateway(puppet.reply) as chat, stream(chat, await submit(chat)) as events:
        send = chat.gateway.signals.send

        def lossy(subject, key, payload=""):
            if subject != Subject.CHANGED and not payload.endswith('"b"]'):
                send(subject, key, payload)

        monkeypatch.setattr(chat.gateway.signals, "send", lossy)
        puppet.give("a")
        await anext(events)
        puppet.give("b", "c")
        assert (await anext(events)).data == {"text": "bc"}
        puppet.give(None)
        assert (await finish(events, "abc"))[0] == "abc"


async def test_a_reader_that_falls_behind_catches_up_in_one_step(puppet):
    async with gateway(puppet.reply) as chat:
        lane = chat.gateway.store.digest("thread", THREAD["thread_id"])
        with chat.gateway.streams.watch(lane) as watch:
            puppet.give(*"x" * 5000, None)
            await chat.say("hello")
            assert watch.text == "x" * 5000


async def test_an_open_stream_does_not_hold_up_a_shutdown(puppet):
    async with AsyncExitStack() as running:
        chat = await running.enter_async_context(gateway(puppet.reply, shutdown_grace_seconds=120))
        async with stream(chat, await submit(chat)) as events:

            async def read_to_the_end():
                rest = [event async for event in events]
                puppet.give(None)
                return rest

            reading = asyncio.create_task(read_to_the_end())
            async with asyncio.timeout(30):
                await running.aclose()
            assert await reading == []
