"""An event webhook's endpoint, as a channel, so that its events leave as replies do."""

from bridge.channels.api import CallbackChannel
from bridge.channels.base import Outgoing, Refused, Unavailable, UnknownOutcome

_GONE = 410


class Endpoint(CallbackChannel):
    async def send(self, outgoing: Outgoing) -> str | None:
        """Standard Webhooks has receivers drop repeats, so whatever fails is sent again: a 401 or
        a 404 is more often a deploy than a verdict on this event."""
        try:
            got = await self._post(outgoing.key, outgoing.part.text.encode())
        except UnknownOutcome as error:
            raise Unavailable(str(error)) from None
        if got.status // 100 == 2:
            return None
        cause = f"the webhook answered HTTP {got.status}"
        if got.status == _GONE:
            raise Refused(cause)
        raise Unavailable(cause, retry_after_s=got.retry_after_s)
