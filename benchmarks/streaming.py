"""How soon a streamed piece reaches its reader, and what paused turns cost.

    python -m benchmarks.streaming [--replies 100] [--paused 10000]

It runs real processes: `serve` alone, then `web` and `worker` on Redis. The agent yields the time,
and the reader of the stream subtracts it from its own. The worker has two turn slots, so a reply
streams behind the paused turns only if they hold none.

Exits with 1 if the median first piece takes more than 15 ms, or if the paused turns add more than
1% of a core to the idle CPU.
"""

import argparse
import asyncio
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
import psutil

from tests.support.events import open_events
from tests.support.servers import RedisServer, free_port, listening, wait_until

MAX_FIRST_MS = 15
MAX_ADDED_CPU = 0.01
KEY = secrets.token_hex(16)
AGENT = """
import asyncio, time

async def reply(turn):
    if turn.text == "pause":
        await turn.ask("Sure?")
    # As with a model, the first piece comes after the reader has connected.
    await asyncio.sleep(0.05)
    for _ in range(5):
        yield f"{time.time()} "
        await asyncio.sleep(0.01)
"""
ROUTES = """
agents.clock = { kind = "python", target = "clock:reply" }
routes.bench = { agent = "clock", turns_per_hour = 0, channel.kind = "api" }
"""


@contextmanager
def deployment(on_redis):
    port = free_port()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "clock.py").write_text(AGENT)
        (folder / "bridge.toml").write_text(ROUTES)
        env = {name: value for name, value in os.environ.items() if not name.startswith("BRIDGE_")}
        env |= {"BRIDGE_ADMIN_KEY": KEY, "BRIDGE_MAX_CONCURRENT_TURNS": "2", "PORT": str(port)}
        env["BRIDGE_LOG_LEVEL"] = "error"
        if on_redis:
            env["BRIDGE_REDIS_URL"] = stack.enter_context(RedisServer()).url
        processes = []
        for role in ["worker", "web"] if on_redis else ["serve"]:
            command = [Path(sys.executable).with_name("threadbridge"), role]
            process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
            processes.append(psutil.Process(process.pid))
        wait_until(lambda: listening(port), process)
        yield f"http://127.0.0.1:{port}/api/conversations/bench/messages", processes


async def delays_ms(http, url):
    async with http.post(url, json={"user": "reader", "text": "stream"}) as sent:
        message_id = (await sent.json())["message_id"]
    return await ages_ms(f"{url}/{message_id}/stream", KEY)


async def ages_ms(url, key):
    """How old each time in a stream is when it arrives."""
    async with open_events(url, key) as events:
        return [
            1000 * (time.time() - float(stamp))
            async for event in events
            if event.name == "delta"
            for stamp in event.data["text"].split()
        ]


async def pause_turns(http, url, count):
    users = iter(range(count))

    async def keep_sending():
        for user in users:
            body = {"user": str(user), "text": "pause", "wait_seconds": 600}
            async with http.post(url, json=body) as sent:
                assert (await sent.json())["status"] == "paused"

    await asyncio.gather(*(keep_sending() for _ in range(50)))


async def idle_cpu(processes, seconds):
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    await asyncio.sleep(1)
    before = used()
    await asyncio.sleep(seconds)
    return (used() - before) / seconds


async def measure(name, url, processes, options):
    headers = {"Authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:
        await delays_ms(http, url)
        empty = await idle_cpu(processes, options.idle_seconds)
        await pause_turns(http, url, options.paused)
        paused = await idle_cpu(processes, options.idle_seconds)
        replies = [await delays_ms(http, url) for _ in range(options.replies)]
    first = statistics.median(reply[0] for reply in replies)
    cuts = statistics.quantiles(
        [ms for reply in replies for ms in reply], n=100, method="inclusive"
    )
    print(
        f"{name}: first piece {first:.1f} ms; any piece {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms; "
        f"idle CPU {empty:.1%}, and {paused:.1%} with {options.paused:,} paused turns"
    )
    return first <= MAX_FIRST_MS and paused - empty <= MAX_ADDED_CPU


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--replies", type=int, default=100)
    parser.add_argument("--paused", type=int, default=10_000)
    parser.add_argument("--idle-seconds", type=float, default=20)
    options, met = parser.parse_args(), []
    for name, on_redis in [("Embedded", False), ("Redis", True)]:
        with deployment(on_redis) as (url, processes):
            met.append(asyncio.run(measure(name, url, processes, options)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
