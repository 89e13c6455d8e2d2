"""What the providers' fakes share: a loopback server whose answers a test can script."""

import asyncio
from dataclasses import dataclass

from aiohttp import web


async def eventually(condition, timeout_s=30):
    async with asyncio.timeout(timeout_s):
        while not (found := condition()):
            await asyncio.sleep(0.005)
    return found


class Refusal(Exception):
    def __init__(self, response):
        self.response = response


@dataclass
class _Script:
    method: str
    chat: object
    text: str | None
    times: float
    action: object


class ScriptedServer:
    """Subclasses have `texts(chat)` and `_add_routes(router)`, and answer through `_respond`."""

    send_method = ""

    def __init__(self):
        self.calls = []
        self._scripts = []
        self._holds = []

    async def __aenter__(self):
        app = web.Application(client_max_size=51 * 2**20)
        self._add_routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        for hold in self._holds:
            hold.set()
        await self._runner.cleanup()

    def called(self, method):
        return [fields for name, fields in self.calls if name == method]

    async def wait_until(self, condition, timeout_s=30):
        await eventually(condition, timeout_s)

    async def wait_for_texts(self, chat, count, timeout_s=30):
        await self.wait_until(lambda: len(self.texts(chat)) >= count, timeout_s)
        return self.texts(chat)

    # Scripts. Each takes `method` (the one that sends), `chat`, `text` (a substring) and `times`.

    def answer_with(self, make_response, **when):
        async def action(request, answer):
            return make_response()

        self._script(action, **when)

    def hang(self, *, accepted=True, **when):
        """Give no answer until the returned event is set. `accepted` records the message first."""
        self._holds.append(release := asyncio.Event())

        async def action(request, answer):
            early = await answer() if accepted else None
            await release.wait()
            return early if accepted else await answer()

        self._script(action, **when)
        return release

    def drop(self, *, accepted=True, **when):
        """Close the connection with no answer. `accepted` records the message first."""

        async def action(request, answer):
            response = await answer() if accepted else web.Response()
            request.transport.abort()
            return response

        self._script(action, **when)

    def _script(self, action, *, method=None, chat=None, text=None, times=1):
        self._scripts.append(_Script(method or self.send_method, chat, text, times, action))

    async def _respond(self, request, method, fields, answer, *, chat, text):
        self.calls.append((method, fields))
        try:
            for script in self._scripts:
                wanted = script.method == method and script.chat in (None, chat)
                if wanted and script.times > 0 and (script.text or "") in text:
                    script.times -= 1
                    return await script.action(request, answer)
            return await answer()
        except Refusal as refusal:
            return refusal.response


def units(text):
    return len(text.encode("utf-16-le")) // 2


def can_fetch(url):
    """The fakes fetch nothing, and take an image to be there unless its name says otherwise."""
    return url.startswith(("http://", "https://")) and "missing" not in url
