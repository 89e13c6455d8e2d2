"""One gateway under test, with its own Redis, data folder and fake Telegram."""

import asyncio
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.peers.telegram import BotApi, Webhook, update
from tests.support.servers import RedisServer, free_port

WARMUP_CHAT = 7
CPUS = os.sched_getaffinity(0)
LOAD_CPU, GATEWAY_CPU = {min(CPUS)}, {max(CPUS)}


@contextmanager
def on_cpus(cpus):
    """A process that is started meanwhile stays on them."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@asynccontextmanager
async def running(target, agent_ms=0, pinned=False, model_api=""):
    """When `pinned`, the gateway and Redis share one CPU, and this process has another."""
    cpus = GATEWAY_CPU if pinned else CPUS
    with ExitStack() as exits:
        exits.enter_context(on_cpus(LOAD_CPU if pinned else CPUS))
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        with on_cpus(cpus):
            redis = exits.enter_context(RedisServer())
        api = BotApi()
        given = {
            "PORT": str(free_port()),
            "REDIS_URL": redis.url,
            "TELEGRAM_API": await api.start(),
            "MODEL_API": model_api,
            "AGENT": "model" if model_api else "echo",
            "AGENT_MS": str(agent_ms),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        exits.callback(api.stop)
        # The caller's own settings could name a real database.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("BRIDGE_")}
        environment |= given | {k: v.format(**given) for k, v in target.environment.items()}
        stack = Stack(target, api, redis, folder, environment, cpus)
        exits.callback(stack.kill)
        await stack.start()
        yield stack


class Stack:
    def __init__(self, target, api, redis, folder, environment, cpus):
        self.api, self.webhook = api, Webhook(int(environment["PORT"]), target.webhook)
        self._target, self._redis, self._folder = target, redis, folder
        self._environment, self._cpus, self._started = environment, cpus, []

    async def start(self, within=90):
        """Start the gateway and return once it has answered a message."""
        log = self._folder / "output.log"
        with log.open("ab") as output, on_cpus(self._cpus):
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._started = [
                subprocess.Popen(command, cwd=self._folder, env=self._environment, **streams)
                for command in self._target.commands
            ]
        deadline, chat = time.monotonic() + within, WARMUP_CHAT
        while time.monotonic() < deadline and all(each.poll() is None for each in self._started):
            reply = self.api.next_reply(chat)
            if await self.webhook.post(update(chat, "ready")) // 100 == 2:
                await asyncio.wait([reply], timeout=15)
                if reply.done():
                    return
                chat += 1
            await asyncio.sleep(0.1)
        said = log.read_text(errors="replace")[-1500:]
        raise RuntimeError(f"{self._target.name} gave no reply: {said}")

    def kill(self):
        """SIGKILL every process of the gateway; Redis stays up."""
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while self._started:
            self._started.pop().wait()

    def wipe_redis(self):
        with socket.create_connection(("127.0.0.1", self._redis.port)) as link:
            link.sendall(b"FLUSHALL\r\nSCRIPT FLUSH\r\n")
            link.recv(64)

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in self._with_redis())

    def memory_mb(self):
        return sum(each.memory_full_info().pss for each in self._with_redis()) / 2**20

    def _processes(self):
        roots = [psutil.Process(each.pid) for each in self._started if each.poll() is None]
        return [each for root in roots for each in (root, *root.children(recursive=True))]

    def _with_redis(self):
        return [*self._processes(), psutil.Process(self._redis.process.pid)]
