"""An `http` agent on loopback."""

import base64
from collections import deque
from contextlib import asynccontextmanager

from aiohttp import web
from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()
EVENTS, LINES = "text/event-stream", "application/x-ndjson"


class Remote:
    """Checks signatures with the specification's own library, and answers from a script."""

    def __init__(self):
        self.script, self.events, self.ids = deque(), [], []
        self.unscripted = {"text": "ok"}

    async def handle(self, request):
        self.events.append(Webhook(SECRET).verify(await request.read(), dict(request.headers)))
        self.ids.append(request.headers["webhook-id"])
        answer = self.script.popleft() if self.script else self.unscripted
        if isinstance(answer, dict):
            return web.json_response(answer)
        return answer if isinstance(answer, web.Response) else await answer(request)


def streaming(content_type, *pieces):
    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        for piece in pieces:
            await (response.write(piece.encode()) if isinstance(piece, str) else piece())
        return response

    return answer


@asynccontextmanager
async def serving():
    made, app = Remote(), web.Application(client_max_size=2**27)
    app.router.add_post("/{path}", made.handle)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    made.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    made.table = {"kind": "http", "url": f"{made.url}/turn", "secret": SECRET}
    try:
        yield made
    finally:
        await runner.cleanup()
