"""Real processes on loopback, with a Telegram that only counts, and chats to load them."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.servers import PostgresServer, RedisServer, free_port, listening, wait_until

COMMAND = Path(sys.executable).with_name("threadbridge")
KEY, SECRET = "benchmark", "a secret key that is long enough for a benchmark"
ROUTE_FILE = """
[agents.bot]
kind = "python"
target = "benchmarks.bot:reply"
history = {{ recent = 20 }}

[routes.test]
agent = "bot"
turns_per_hour = 0
channel = {{ kind = "api" }}

[routes.tg]
agent = "bot"
turns_per_hour = 0
pace_sends = false
channel = {{ kind = "telegram", token = "1:a", webhook_secret = "s", api_url = "{api_url}" }}
"""


@dataclass
class Deployment:
    url: str
    database_url: str
    environment: dict
    http: aiohttp.ClientSession
    processes: dict = field(default_factory=dict)
    waiting: dict = field(default_factory=dict)
    ids: itertools.count = field(default_factory=lambda: itertools.count(time.time_ns() // 1000))

    async def door(self, method, path, key=KEY, **options):
        path = path if path.startswith("/") else f"/api/conversations/test/{path}"
        headers = {"Authorization": f"Bearer {key}"}
        async with self.http.request(method, self.url + path, headers=headers, **options) as got:
            assert got.ok, await got.text()
            return await (got.json() if "json" in got.content_type else got.read())

    async def post_update(self, chat, text):
        number = next(self.ids)
        message = {"message_id": number, "date": 1, "text": text}
        message |= {"from": {"id": chat}, "chat": {"id": chat, "type": "private"}}
        async with self.http.post(
            f"{self.url}/hooks/tg",
            json={"update_id": number, "message": message},
            headers={"x-telegram-bot-api-secret-token": "s"},
        ) as got:
            return got.status

    async def turn(self, chat, text="Where is the parcel that I ordered on Monday?"):
        """From the webhook to the reply's arrival at the provider."""
        self.waiting[chat] = reply = asyncio.get_running_loop().create_future()
        assert await self.post_update(chat, text) == 200
        await reply

    def cpu_seconds(self):
        return {name: sum(map(_cpu, _family(each))) for name, each in self.processes.items()}

    def memory_mb(self):
        processes = {name: each for name, each in self.processes.items() if name != "postgres"}
        return {name: each.memory_info().rss / 2**20 for name, each in processes.items()}

    async def converse(self, chats, seconds, pause_s=0.0):
        """Each chat writes again once answered. The first fifth of the time is not counted."""
        waits = []

        async def chat(number):
            while True:
                began = time.perf_counter()
                await self.turn(number)
                waits.append(time.perf_counter() - began)
                await asyncio.sleep(pause_s)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(chat(1000 + n)) for n in range(chats)]
            await asyncio.sleep(seconds / 5)
            waits.clear()
            before, began = self.cpu_seconds(), time.perf_counter()
            await asyncio.sleep(seconds * 4 / 5)
            cpu = {name: spent - before[name] for name, spent in self.cpu_seconds().items()}
            load = Load(len(waits) / (time.perf_counter() - began), list(waits), cpu)
            for task in tasks:
                task.cancel()
        # Late replies must not be taken for the next run's.
        await asyncio.sleep(0.5)
        return load


@dataclass
class Load:
    per_second: float
    waits: list
    cpu_seconds: dict

    def cpu_ms(self, *prefixes):
        chosen = (s for name, s in self.cpu_seconds.items() if name.startswith(prefixes or ""))
        return 1000 * sum(chosen) / len(self.waits)

    @property
    def p99_ms(self):
        return 1000 * statistics.quantiles(self.waits, n=100)[98]


def _family(process):
    return [process, *process.children()]


def _cpu(process):
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0


@asynccontextmanager
async def deploy(database="sqlite", workers=0, prepare=None, more_routes=""):
    """With no `workers`, one embedded process. `prepare` is given the database's URL first."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, servers, url = free_port(), {}, f"sqlite:///{folder}/data/bridge.db"
        if database == "postgres":
            servers["postgres"] = stack.enter_context(PostgresServer(fsync=True))
            url = servers["postgres"].new_database()
        if prepare:
            await prepare(url)
        environment = os.environ | {
            "PORT": str(port),
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "BRIDGE_URL": f"http://127.0.0.1:{port}",
            "BRIDGE_DATABASE_URL": url,
            "BRIDGE_ADMIN_KEY": KEY,
            "BRIDGE_SECRET_KEY": SECRET,
            "BRIDGE_LOG_LEVEL": "error",
        }
        if workers:
            servers["redis"] = stack.enter_context(RedisServer())
            environment["BRIDGE_REDIS_URL"] = servers["redis"].url
        http = await stack.enter_async_context(aiohttp.ClientSession())
        deployment = Deployment(environment["BRIDGE_URL"], url, environment, http)
        telegram = await stack.enter_async_context(_telegram(deployment.waiting))
        routes = ROUTE_FILE.format(api_url=telegram.make_url("")) + more_routes
        (folder / "bridge.toml").write_text(routes)
        deployment.processes = {n: psutil.Process(s.process.pid) for n, s in servers.items()}
        for number, half in enumerate(["worker"] * workers + ["web" if workers else "serve"]):
            process = subprocess.Popen([COMMAND, half], cwd=folder, env=environment)
            stack.callback(process.wait)
            stack.callback(process.kill)
            deployment.processes[f"{half}{number}"] = psutil.Process(process.pid)
        wait_until(lambda: listening(port), process)
        while (await deployment.door("GET", "/api/status"))["workers"] < workers:
            await asyncio.sleep(0.2)
        await deployment.turn(1)
        yield deployment


def _telegram(waiting):
    async def answer(request):
        chat = int((await request.json())["chat_id"])
        reply = request.match_info["method"] == "sendMessage" and waiting.pop(chat, None)
        if reply and not reply.done():
            reply.set_result(None)
        return web.json_response({"ok": True, "result": {"message_id": 1}})

    app = web.Application()
    app.router.add_post("/{token}/{method}", answer)
    return TestServer(app, host="127.0.0.1")


async def median_ms(call, rounds=15):
    """`call` is given the round's number."""
    times = []
    for number in range(rounds):
        began = time.perf_counter()
        await call(number)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def print_table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for row in rows:
        cells = (
            f"{cell:,.{1 if cell < 100 else 0}f}" if type(cell) is float else cell for cell in row
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
