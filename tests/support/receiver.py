"""An endpoint for event webhooks, which checks each with the standardwebhooks library."""

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.callbacks import SECRET, FakeApplication
from tests.support.scripting import eventually


class Receiver(FakeApplication):
    """`events` has each whole event once, by its webhook-id. A script's `text` is the type."""

    def config(self, **more):
        """A `[[webhooks]]` table."""
        return {"url": self.url, "secret": SECRET, **more}

    @property
    def types(self):
        return [event["type"] for event in self.events.values()]

    async def got(self, kind, count=1):
        """The data of the latest event of this type, once there are so many."""
        await eventually(lambda: self.types.count(kind) >= count)
        return [event["data"] for event in self.events.values() if event["type"] == kind][-1]

    async def _serve(self, request):
        event = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        key, thread = request.headers["webhook-id"], event["data"]["thread_id"]

        async def answer():
            self.events.setdefault(key, event)
            return web.Response(status=204)

        call = event | {"id": key}
        return await self._respond(
            request, "callback", call, answer, chat=thread, text=call["type"]
        )
