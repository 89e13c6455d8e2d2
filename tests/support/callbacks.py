"""An application that takes an `api` route's callbacks, checked by the standardwebhooks library."""

import base64

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.scripting import ScriptedServer

SECRET = "whsec_" + base64.b64encode(b"violet" * 5).decode()


class FakeApplication(ScriptedServer):
    """`events` has the data of each callback once, by its webhook-id."""

    send_method = "callback"

    def __init__(self):
        super().__init__()
        self.events = {}

    def config(self):
        """A route's channel table."""
        return {"kind": "api", "callback_url": self.url, "callback_secret": SECRET}

    def sent(self, user, field):
        return [
            data[field] for data in self.events.values() if data["user"] == user and field in data
        ]

    def texts(self, user):
        return self.sent(user, "answer")

    def refuse(self, status=410, **when):
        self.answer_with(lambda: web.Response(status=status), **when)

    def rate_limit(self, retry_after, **when):
        headers = {"Retry-After": str(retry_after)}
        self.answer_with(lambda: web.Response(status=429, headers=headers), **when)

    def _add_routes(self, router):
        router.add_post("/", self._serve)

    async def _serve(self, request):
        data = Webhook(SECRET).verify(await request.read(), dict(request.headers))["data"]

        async def answer():
            self.events.setdefault(request.headers["webhook-id"], data)
            return web.Response(status=204)

        text = data.get("answer") or data.get("emoji", "")
        return await self._respond(request, "callback", data, answer, chat=data["user"], text=text)
