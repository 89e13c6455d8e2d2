import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

import bridge.testing
from bridge.admin.health import Kind
from tests.support.servers import free_port, listening
from tests.support.telegram import HEADERS, SECRET, TOKEN, FakeTelegram

ALERTS = Path(__file__).parents[2] / "config" / "alerts.yml"


async def until(probe):
    async with asyncio.timeout(60):
        while not (found := await probe()):
            await asyncio.sleep(0.05)
    return found


async def samples(chat):
    text = (await chat.call("GET", "/metrics")).body.decode()
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


def total(found, name, **labels):
    matching = (s for s in found if s.name == f"threadbridge_{name}")
    return sum(s.value for s in matching if labels.items() <= s.labels.items())


async def test_one_web_process_serves_the_metrics_of_all(database_url, redis_server):
    shared = {"database_url": database_url, "redis_url": redis_server.url, "lease_seconds": 2}
    async with bridge.testing.gateway(**shared) as one, bridge.testing.gateway(**shared) as other:
        for number in range(6):
            await one.say("violet-otter-42", user=f"amber-heron-{number}")

        async def all_reported():
            found = await samples(other)
            counted = total(found, "turns_total", outcome="answered")
            return counted == total(found, "messages_total", outcome="stored") == 6 and found

        found = await until(all_reported)
        assert total(found, "workers") == 2
        assert total(found, "turn_seconds_bucket", le="+Inf") == 6
        assert not re.search("violet|amber", str(found))


async def test_status_tells_waiting_from_paused_and_failed(database_url):
    release = asyncio.Event()

    async def agent(turn):
        if turn.text == "hang":
            await release.wait()
        return await turn.ask("Sure?") if turn.text == "ask" else "no"

    async with FakeTelegram() as telegram:
        telegram.refuse(403, chat=3)
        route = {"channel": telegram.config(polling=True)}
        async with bridge.testing.gateway(agent, route=route, database_url=database_url) as chat:
            for number, text in [(1, "hang"), (1, "next"), (2, "ask"), (3, "blocked")]:
                telegram.push(telegram.message(number, text))

            async def settled():
                status = (await chat.call("GET", "/api/status")).json
                counts = [status["routes"][0][k]["count"] for k in ("waiting", "paused", "failed")]
                return counts == [2, 1, 1] and status

            status = await until(settled)
            assert status["routes"][0]["listening"] is True
            assert (status["workers"], status["erasures_owed"]) == (1, 0)
            assert status["oldest_waiting_seconds"] > 0
            release.set()


async def test_status_answers_while_redis_is_down(redis_server):
    async with bridge.testing.gateway(redis_url=redis_server.url) as chat:
        redis_server.stop()
        assert (await chat.call("GET", "/api/status")).json["lanes_reachable"] is False


async def test_the_example_alerts_name_real_metrics_and_every_fault():
    async with bridge.testing.gateway() as chat:
        declared = re.findall(r"# TYPE (\w+)", (await chat.call("GET", "/metrics")).body.decode())
    used = set(re.findall(r"threadbridge_\w+", ALERTS.read_text()))
    assert len(used) > 5
    assert set(re.findall(r'kind="(\w+)"', ALERTS.read_text())) == set(get_args(Kind))
    assert {name.removesuffix("_bucket") for name in used} <= set(declared)


@pytest.fixture
async def collector():
    spans, raw = [], []

    async def take(request):
        raw.append(await request.read())
        for resource in ExportTraceServiceRequest.FromString(raw[-1]).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", take)
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("")), spans, raw


async def test_one_trace_runs_from_webhook_to_a_retried_send(tmp_path, redis_server, collector):
    endpoint, spans, raw = collector
    async with FakeTelegram() as telegram, aiohttp.ClientSession() as http:
        telegram.refuse(429, retry_after=1)
        (tmp_path / "bridge.toml").write_text(
            '[routes.tg]\nagent = "echo"\n[routes.tg.channel]\nkind = "telegram"\n'
            f'token = "{TOKEN}"\nwebhook_secret = "{SECRET}"\n'
            f'api_url = "{telegram.config()["api_url"]}"\n'
        )
        port = free_port()
        env = os.environ | {
            "BRIDGE_REDIS_URL": redis_server.url,
            "PORT": str(port),
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        command = Path(sys.executable).with_name("threadbridge")
        halves = [subprocess.Popen([command, h], cwd=tmp_path, env=env) for h in ("web", "worker")]
        try:
            await until(lambda: asyncio.to_thread(listening, port))
            update = telegram.message(987654321, "violet-otter-42")
            async with http.post(f"http://127.0.0.1:{port}/hooks/tg", json=update, headers=HEADERS):
                await until(lambda: asyncio.sleep(0, len(spans) >= 4))
        finally:
            for half in halves:
                half.kill()
                half.wait()
    names = sorted(span.name for span in spans)
    assert names == ["message.intake", "message.send", "message.send", "message.turn"]
    assert len({span.trace_id for span in spans}) == 1
    assert not re.search(rb"violet|987654321", b"".join(raw))
