"""The CPU that a turn costs a `threadbridge serve` process, on each webhook channel.

    python -m benchmarks.channels [--rounds 25] [--waves 4] [--chats 100] [--only "Google Chat"]

In a wave, every chat sends one signed message and waits for its echo from the tests' fake of the
provider. The channels take rounds in turn, and each figure is the median round. A ratio compares
like rounds, since a machine's speed drifts. A delivery report is a webhook of its own, so it has
its own column. `--only` names the channels to compare.

Exits with 1 if a channel's turn costs more than 1.3 times Telegram's.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp

from tests.support import cases, teams_cases
from tests.support.google_chat_cases import GoogleChat
from tests.support.scripting import eventually
from tests.support.servers import free_port, listening, wait_until

MAX_RATIO = 1.3
IDLE_CPU_S = 0.0005
TEXT = "Has my order left the warehouse, and when will it arrive?"
CHANNELS = {
    "Telegram": (cases.TelegramWebhook, lambda n: 5_550_000 + n),
    "Slack": (cases.SlackEvents, lambda n: f"U{n:08}"),
    "Teams": (teams_cases.Direct, lambda n: f"7e57ab1e-0000-4000-8000-{n:012}"),
    "WhatsApp": (cases.WhatsApp, lambda n: f"+1415555{n:04}"),
    "Messenger": (cases.FacebookMessenger, lambda n: f"684321987055{n:04}"),
    "Instagram": (cases.Instagram, lambda n: f"684321987055{n:04}"),
    "Twilio SMS": (cases.TwilioSms, lambda n: f"+1415556{n:04}"),
    "Twilio WhatsApp": (cases.TwilioWhatsApp, lambda n: f"+1415556{n:04}"),
    "Google Chat": (GoogleChat, lambda n: f"users/{10**20 + n}"),
}


class Run:
    """One channel's gateway, and the CPU of each of its rounds in ms a request."""

    def __init__(self, http, url, process, chats):
        self._http, self._url, self._process, self.chats = http, url, process, chats
        self.turn_ms, self.report_ms = [], []

    async def round(self, waves):
        turn_s = report_s = 0.0
        for _ in range(waves):
            answered = len(self.chats[0].sent) + 1
            turn_s += await self.wave([chat.message(TEXT) for chat in self.chats], answered)
            if hasattr(self.chats[0], "delivered"):
                report_s += await self.wave([chat.delivered() for chat in self.chats], answered)
        self.turn_ms.append(1000 * turn_s / waves / len(self.chats))
        self.report_ms.append(1000 * report_s / waves / len(self.chats))

    async def wave(self, events, answered):
        # Signed beforehand, or a slow signer would spread a wave out and shrink its batches.
        requests = [self.chats[0].request(event, forged=False) for event in events]
        before_s = self._cpu_s()
        await asyncio.gather(*(self._post(*request) for request in requests))
        await eventually(lambda: all(len(chat.sent) == answered for chat in self.chats), 120)
        # The last sends are settled after the provider has seen them.
        spent_s = before_s
        while (now_s := self._cpu_s()) > spent_s + IDLE_CPU_S:
            spent_s = now_s
            await asyncio.sleep(0.03)
        return now_s - before_s

    async def _post(self, body, headers):
        async with self._http.post(self._url, data=body, headers=headers) as response:
            response.raise_for_status()

    def _cpu_s(self):
        # Linux's id for that process's CPU clock. Its other counters move in steps of 10 ms.
        return time.clock_gettime(~self._process.pid << 3 | 2)


@asynccontextmanager
async def serving(http, kind, peer_of, chat_count, **keys):
    async with kind.provider() as fake:
        chats = [kind(fake) for _ in range(chat_count)]
        for number, chat in enumerate(chats):
            chat.peer = peer_of(1000 + number)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "bridge.toml").write_text(route_file(fake.config(), **keys))
            port = free_port()
            command = [Path(sys.executable).with_name("threadbridge"), "serve", "--port", str(port)]
            environment = {k: v for k, v in os.environ.items() if not k.startswith("BRIDGE_")}
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            with subprocess.Popen(command, cwd=folder, env=environment, **quiet) as process:
                try:
                    wait_until(lambda: listening(port), process)
                    url = f"http://127.0.0.1:{port}/hooks/support"
                    yield Run(http, url, process, chats)
                finally:
                    process.terminate()


def route_file(channel, **keys):
    lines = ["[routes.support]", 'agent = "echo"', "turns_per_hour = 0", "pace_sends = false"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    lines += [f"channel.{key} = {json.dumps(value)}" for key, value in channel.items()]
    return "\n".join(lines)


async def measure(rounds, waves, chats, only):
    async with AsyncExitStack() as stack:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        runs = {
            name: await stack.enter_async_context(serving(http, *channel, chats))
            for name, channel in CHANNELS.items()
            if name in ("Telegram", *only)
        }
        for count in (2, *[waves] * rounds):
            for run in runs.values():
                await run.round(count)
    # The first round pays for imports and new threads.
    results = {}
    for name, run in runs.items():
        ratios = [a / b for a, b in zip(run.turn_ms, runs["Telegram"].turn_ms, strict=True)]
        results[name] = [
            statistics.median(each[1:]) for each in (run.turn_ms, ratios, run.report_ms)
        ]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in (("rounds", 25), ("waves", 4), ("chats", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", nargs="+", choices=CHANNELS, default=CHANNELS, metavar="CHANNEL")
    results = asyncio.run(measure(**vars(parser.parse_args())))
    print("| Channel | CPU a turn, ms | Against Telegram | CPU a delivery report, ms |")
    print("| --- | --: | --: | --: |")
    for name, (turn_ms, ratio, report_ms) in results.items():
        report = f"{report_ms:.2f}" if report_ms else "none"
        print(f"| {name} | {turn_ms:.2f} | {ratio:.2f}x | {report} |")
    return int(any(ratio > MAX_RATIO for _, ratio, _ in results.values()))


if __name__ == "__main__":
    sys.exit(main())
