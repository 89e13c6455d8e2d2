"""Shows that large files take bounded memory, and that none is lost.

    python -m benchmarks.files [CASE ...] [--database sqlite] [--workers 0] [--chats 60]

Each case has fresh processes. Exits with 1 if one's peak resident memory or SQLite's write-ahead
log passes 500 MB, or if an agent misses a byte. Needs Linux, and 3 GB of disk.
"""

import argparse
import asyncio
import base64
import io
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.deployment import KEY, deploy, print_table

MOST_MB = 500
FILE = bytes(19 * 2**20)
# A request is at most 4 MB, so at the api door the same bytes come in seven messages.
PIECE, PIECES = base64.b64encode(FILE[: len(FILE) // 7]), 7
ROUTES = """
[agents.weigher]
kind = "python"
target = "benchmarks.bot:weigh"

[agents.model]
kind = "model"
model = "m"
base_url = "{url}"
history = "all"

[routes.api]
agent = "weigher"
turns_per_hour = 0
channel = {{ kind = "api" }}
"""
TELEGRAM = """
[routes.{name}]
agent = "{name}"
turns_per_hour = 0
pace_sends = false
channel = {{ kind = "telegram", token = "1:a", webhook_secret = "s", api_url = "{url}" }}
"""


class Provider:
    """A Telegram with one file, and a model that says how many such files it was sent."""

    def __init__(self):
        self.waiting, app = {}, web.Application()
        app.router.add_get("/file/{token}/{path}", self._file)
        app.router.add_post("/chat/completions", self._complete)
        app.router.add_post("/{token}/{method}", self._call)
        self.server = TestServer(app, host="127.0.0.1")

    async def _file(self, request):
        return web.Response(body=FILE)

    async def _complete(self, request):
        size = sum([len(chunk) async for chunk in request.content.iter_any()])
        message = {"role": "assistant", "content": str(size * 3 // 4 // len(FILE))}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    async def _call(self, request):
        fields = await request.json()
        if request.match_info["method"] == "sendMessage":
            self.waiting.pop(int(fields["chat_id"])).set_result(fields["text"])
        return web.json_response({"ok": True, "result": {"message_id": 1, "file_path": "f"}})

    async def ask(self, deployment, route, chat, text=None):
        """Send the text, or else the file, and return the reply."""
        document = {"file_id": "f", "file_size": len(FILE), "mime_type": "application/pdf"}
        number = next(deployment.ids)
        message = {"message_id": number, "date": 1, "from": {"id": chat}}
        message |= {"chat": {"id": chat, "type": "private"}}
        message |= {"text": text} if text else {"document": document}
        self.waiting[chat] = reply = asyncio.get_running_loop().create_future()
        async with deployment.http.post(
            f"{deployment.url}/hooks/{route}",
            json={"update_id": number, "message": message},
            headers={"x-telegram-bot-api-secret-token": "s"},
        ) as got:
            assert got.status == 200
        return await reply


async def earlier(deployment, provider, chats):
    for _ in range(chats // 2):
        assert await provider.ask(deployment, "weigher", 1) == str(len(FILE))
    assert await provider.ask(deployment, "weigher", 1, "hi") == "0"
    assert await provider.ask(deployment, "weigher", 1, "all") == str(chats // 2 * len(FILE))


async def downloads(deployment, provider, chats):
    asks = (provider.ask(deployment, "weigher", chat + 1) for chat in range(chats))
    assert set(await asyncio.gather(*asks)) == {str(len(FILE))}


async def prompts(deployment, provider, chats):
    async def talk(chat):
        texts = (None, None, "hi")
        return tuple([await provider.ask(deployment, "model", chat, text) for text in texts])

    assert set(await asyncio.gather(*map(talk, range(1, chats // 3 + 1)))) == {("1", "2", "1")}


async def uploads(deployment, provider, chats):
    url = f"{deployment.url}/api/conversations/api/messages"
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}

    async def send(chat, number):
        """As a client does: a 503, or a connection closed behind one, is tried again."""
        start = b'{"user":"%d","id":"%d","text":"","files":[{"base64":"' % (chat, number)
        while True:
            with suppress(OSError, aiohttp.ClientConnectionError):
                body = io.BytesIO(start + PIECE + b'"}]}')
                async with deployment.http.post(url, data=body, headers=headers) as got:
                    if got.status != 503:
                        assert got.ok, await got.text()
                        return
            await asyncio.sleep(1)

    async def talk(chat):
        for number in range(PIECES):
            await send(chat, number)
        last = {"user": str(chat), "text": "all", "wait_seconds": 30}
        while True:
            async with deployment.http.post(
                url, json=last | {"id": "last"}, headers=headers
            ) as got:
                if answer := (await got.json()).get("answer"):
                    return answer
            await asyncio.sleep(1)

    assert set(await asyncio.gather(*map(talk, range(chats)))) == {str(len(FILE) // 7 * 7)}


CASES = {case.__name__: case for case in (earlier, downloads, uploads, prompts)}


def peak_mb(process):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


async def measure(name, options):
    provider = Provider()
    async with provider.server:
        url = str(provider.server.make_url(""))
        routes = ROUTES.format(url=url)
        routes += "".join(TELEGRAM.format(name=each, url=url) for each in ("weigher", "model"))
        async with deploy(options.database, options.workers, more_routes=routes) as deployment:
            wal, wal_mb = Path(deployment.database_url.removeprefix("sqlite:///") + "-wal"), 0.0
            began = time.perf_counter()
            case = asyncio.create_task(CASES[name](deployment, provider, options.chats))
            while not case.done():
                with suppress(OSError):
                    wal_mb = max(wal_mb, wal.stat().st_size / 2**20)
                await asyncio.sleep(0.02)
            case.result()
            ours = [each for kind, each in deployment.processes.items() if kind[-1].isdigit()]
            return name, time.perf_counter() - began, max(map(peak_mb, ours)), wal_mb


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--database", default="sqlite", choices=["sqlite", "postgres"])
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--chats", type=int, default=60)
    options = parser.parse_args()
    rows = []
    for name in options.cases:
        rows.append(await measure(name, options))
        print(rows[-1], file=sys.stderr)
    print_table(["Case", "Seconds", "Peak memory, MB", "Peak WAL, MB"], rows)
    return any(max(peak, wal) > MOST_MB for *_, peak, wal in rows)


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
