"""Large, slow and many requests: each is bounded, and none keeps a good one out."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from io import BytesIO
from types import SimpleNamespace

import pytest

from bridge import testing
from tests.gateway.driving import problem
from tests.support.events import open_events
from tests.support.wire import Wires, head

MB = 2**20
CHAT, API = "/chat/web/messages", "/api/conversations/api/messages"
HEALTH = head("/healthz", method="GET")
ROUTES = {kind: {"agent": "echo", "channel": {"kind": kind}} for kind in ("api", "web")}
OK, OVERLOADED = (200, None), (503, "overloaded")


@asynccontextmanager
async def serving(**settings):
    async with testing.gateway(config={"routes": ROUTES}, **settings) as bot:
        with Wires() as wires:
            yield bot, lambda *pieces: wires.open(bot.url, *pieces)


@pytest.fixture
def tick(monkeypatch):
    """The connections' clock, which moves by a second at each call and at no other time."""
    barrier = asyncio.Barrier(2)

    async def second(_):
        await barrier.wait()

    async def tick(bot):
        # An answer shows that the server has read what was sent before.
        await bot.call("GET", "/healthz")
        await barrier.wait()

    paused = SimpleNamespace(**vars(asyncio) | {"sleep": second})
    monkeypatch.setattr("bridge.routes.server.asyncio", paused)
    return tick


async def visitor(bot):
    return (await bot.call("POST", "/chat/web/visitors")).json["token"]


def padded(size, **fields):
    return json.dumps({"text": "hi", **fields}).encode().ljust(size)


async def keyed_start(bot, connect, size):
    """A keyed call whose key has been checked, and whose body is still to come."""
    key = f"Bearer {bot.admin_key}"
    wire = await connect(head(API, size, Authorization=key, Expect="100-continue"))
    assert await wire.answer() == (100, None)
    return wire


@pytest.mark.parametrize(
    "request_",
    [
        b"GET /healthz HTTP/1.1\r\nX: " + b"a" * MB,
        b"GET /" + b"a" * MB,
        b"\r\n" * MB,
        head("/healthz", method="GET", Cookie="a" * 33_000),
        head("/healthz", method="GET", **{f"x{n}": "" for n in range(100)}),
        b"POST /chat/web/messages HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
        + b"a:\r\n" * 200,
    ],
    ids=["endless header", "endless path", "blank lines", "large", "many", "trailers"],
)
async def test_headers_past_the_limits_are_refused(request_):
    async with serving() as (_, connect):
        wire = await connect(request_)
        assert await wire.answer() == (431, "request_header_fields_too_large")
        assert await wire.rest() == b""


async def test_limits_count_for_each_request_and_not_for_its_connection():
    async with serving(max_request_megabytes=16) as (_, connect):
        wire = await connect()
        for _ in range(300):
            await wire.send(head("/healthz", method="GET", Cookie="a" * 32_000))
            assert await wire.answer() == OK


async def test_a_connection_goes_on_after_an_answer_that_came_before_the_body():
    async with serving() as (_, connect):
        wire = await connect(head(API, 4))
        assert await wire.answer() == (401, "unauthorized")
        await wire.send(b"null" + HEALTH)
        assert await wire.answer() == OK


async def test_requests_sent_ahead_of_an_answer_are_left_for_a_new_connection():
    async with serving() as (_, connect):
        wire = await connect(HEALTH * 5000)
        assert await wire.answer() == OK
        assert b"connection: close" in wire.head


async def test_what_is_not_http_gets_400():
    async with serving() as (_, connect):
        assert await (await connect(b"\x16\x03\x01 hello")).answer() == (400, "invalid_request")


async def test_a_stalled_or_dripping_request_runs_out_of_time_and_a_steady_one_does_not(tick):
    async with serving(request_read_seconds=2) as (bot, connect):
        token, body = await visitor(bot), padded(100_000)
        async with open_events(f"{bot.url}/chat/web/events", token) as events:
            await anext(events)
            idle, early = await connect(HEALTH), await connect(head(API, 10))
            slow = [await connect(start) for start in (b"POST /ho", head(CHAT, 99), head(CHAT, 99))]
            steady = await connect(head(CHAT, len(body), Authorization=f"Bearer {token}"))
            for start in range(0, len(body), 20_000):
                await tick(bot)
                await slow[-1].send(b" " * 5)
                await steady.send(body[start : start + 20_000])
            assert await steady.answer() == (202, None)
            assert [await wire.answer() for wire in slow] == [(408, "request_timeout")] * 3
            assert await early.answer() == (401, "unauthorized")
            assert await early.rest() == b""
            await idle.send(HEALTH)
            assert [await idle.answer() for _ in range(2)] == [OK, OK]
            assert (await anext(events)).data["bubbles"]


@pytest.mark.slow
async def test_a_blocked_event_loop_costs_a_client_no_time():
    async with serving(request_read_seconds=2) as (bot, connect):
        wire = await keyed_start(bot, connect, 100)
        time.sleep(3.5)
        await bot.call("GET", "/healthz")
        await wire.send(padded(100, user="amy"))
        assert await wire.answer() == (202, None)


@pytest.mark.parametrize(("size", "count"), [(3 * MB, 10), (60_000, 100)])
async def test_unfinished_bodies_give_way_to_good_requests(size, count):
    async with serving(max_request_megabytes=16) as (bot, connect):
        token, body = await visitor(bot), padded(3 * MB, user="amy")
        keyed = await keyed_start(bot, connect, len(body))
        await keyed.send(body[:-1])
        crowd = [await connect(head(CHAT, size + 1), b" " * size) for _ in range(count)]
        assert await crowd[0].answer() == OVERLOADED
        assert b"retry-after: 1" in crowd[0].head
        for good in (100, 3 * MB):
            assert (
                await bot.call("POST", CHAT, key=token, data=BytesIO(padded(good)))
            ).status == 202
        await keyed.send(body[-1:])
        assert await keyed.answer() == (202, None)


async def test_tiny_headers_count_for_the_memory_that_they_take():
    async with serving(max_request_megabytes=16) as (_, connect):
        start = head(CHAT, 1, **{f"x{n}": "" for n in range(95)})
        crowd = [await connect(start) for _ in range(150)]
        assert await crowd[0].answer() == OVERLOADED


@pytest.mark.slow
async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr("bridge.routes.server._KEEP_ALIVE_S", 1)
    async with serving() as (_, connect):
        silent, used = await connect(), await connect(HEALTH)
        assert await used.answer() == OK
        assert await silent.rest() == await used.rest() == b""


async def test_requests_being_worked_on_keep_their_room_until_they_end():
    began, done = asyncio.Event(), asyncio.Event()

    async def agent(turn):
        began.set()
        await done.wait()

    async with testing.gateway(agent, max_request_megabytes=16) as bot:
        body = padded(4 * MB, user="amy", wait_seconds=30)
        first = asyncio.create_task(bot.call("POST", "messages", data=BytesIO(body)))
        await asyncio.wait_for(began.wait(), 30)
        assert problem(await bot.call("POST", "messages", data=BytesIO(body))) == OVERLOADED
        done.set()
        assert (await first).status == 200
        assert (await bot.call("POST", "messages", data=BytesIO(body))).status == 200


async def test_idle_and_slow_connections_give_way_to_new_ones():
    async with serving(max_connections=16) as (bot, connect):
        token = await visitor(bot)
        keyed = await keyed_start(bot, connect, 100)
        async with open_events(f"{bot.url}/chat/web/events", token) as events:
            await anext(events)
            idle = await connect(HEALTH)
            assert await idle.answer() == OK
            crowd = [await connect(b"POST /ho" * (n % 2)) for n in range(60)]
            assert await idle.rest() == b""
            assert [await wire.answer() for wire in crowd[:40]] == [OVERLOADED] * 40
            good = await connect(head(CHAT, 100, Authorization=f"Bearer {token}"), padded(100))
            assert await good.answer() == (202, None)
            assert (await anext(events)).data["bubbles"]
        await keyed.send(padded(100, user="amy"))
        assert await keyed.answer() == (202, None)


async def test_a_connection_is_refused_when_all_the_others_are_in_use():
    async with serving(max_connections=16) as (bot, connect):
        keyed = [await keyed_start(bot, connect, 100) for _ in range(16)]
        assert await (await connect()).answer() == OVERLOADED
        await keyed[0].send(padded(100, user="amy"))
        assert await keyed[0].answer() == (202, None)
        assert await (await connect(HEALTH)).answer() == OK


async def test_visitors_streams_take_at_most_half_of_the_connections():
    async with serving(max_connections=16) as (bot, connect):
        follow = head("/chat/web/events", 0, "GET", Authorization=f"Bearer {await visitor(bot)}")
        answers = [await (await connect(follow)).answer() for _ in range(20)]
        assert answers == [OK] * 8 + [OVERLOADED] * 12
        assert await (await connect(HEALTH)).answer() == OK


async def test_a_client_that_takes_no_answers_is_cut_off(tick):
    async with serving(request_read_seconds=1) as (bot, connect):
        wire = await connect()
        wire.writer.transport.pause_reading()
        async with asyncio.timeout(40):
            while await wire.send(head("/openapi.json", method="GET")):
                await tick(bot)
        assert await (await connect(HEALTH)).answer() == OK


@pytest.mark.parametrize("value", [b"1.5", b"[]", b'""', b"[[[{}]]]"])
async def test_json_of_too_many_values_is_refused_unparsed(value):
    async with serving() as (bot, _):
        for path, count, limit in [(API, 400_000, "100,000"), (CHAT, 2000, "1,000")]:
            answer = await bot.call(
                "POST", path, data=BytesIO(b"[%b]" % b",".join([value] * count))
            )
            assert problem(answer) == (413, "too_large")
            assert f"{limit} values" in answer.json["detail"]


async def test_json_inside_a_text_counts_as_no_values():
    async with serving() as (bot, _):
        text = json.dumps([{"a\\": [1]}] * 3000) + "[" * 99 + "\\"
        sent = await bot.call("POST", CHAT, key=await visitor(bot), json={"text": text, "id": "1"})
        assert sent.status == 202
