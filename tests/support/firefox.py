"""Debian's Firefox, and as much of WebDriver BiDi as the tests need.

Playwright drives only its own build: to this one it sends commands that it does not know.
"""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import aiohttp

from tests.support.servers import Server, find_program, listening, wait_until

_PREFERENCES = {
    # A frame from another site gets no storage.
    "network.cookie.cookieBehavior": 1,
    # It can reach nothing but loopback.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # A mouse, which a headless one would otherwise say that it lacks.
    "ui.primaryPointerCapabilities": 6,
    "ui.allPointerCapabilities": 6,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox(Server):
    def start(self):
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in _PREFERENCES.items())
        (self.folder / "user.js").write_text("\n".join(lines))
        options = ["--headless", "--no-remote", "--profile", self.folder]
        self.process = subprocess.Popen(
            [find_program("firefox-esr"), *options, f"--remote-debugging-port={self.port}"],
            env=os.environ | {"HOME": str(self.folder)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        wait_until(lambda: listening(self.port), self.process)

    def stop(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @asynccontextmanager
    async def session(self):
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(f"ws://127.0.0.1:{self.port}/session", max_msg_size=0) as socket,
        ):
            session = Session(socket)
            reading = asyncio.create_task(session.read())
            try:
                await session.send("session.new", capabilities={})
                await session.send("session.subscribe", events=["log.entryAdded"])
                yield session
            finally:
                await session.send("session.end")
                reading.cancel()


class BidiError(Exception):
    pass


class Session:
    def __init__(self, socket):
        self._socket, self._ids, self._waiting = socket, count(1), {}
        self.thrown = []

    async def send(self, method, /, **params):
        number, answer = next(self._ids), asyncio.get_running_loop().create_future()
        self._waiting[number] = answer
        await self._socket.send_json({"id": number, "method": method, "params": params})
        got = await asyncio.wait_for(answer, 60)
        if got["type"] == "error":
            raise BidiError(f"{method}: {got['error']}: {got['message']}")
        return got["result"]

    async def read(self):
        async for message in self._socket:
            got = message.json()
            if (answer := self._waiting.pop(got.get("id"), None)) and not answer.done():
                answer.set_result(got)
            elif got.get("params", {}).get("type") == "javascript":
                self.thrown += [got["params"]["text"]] * (got["params"]["level"] == "error")
