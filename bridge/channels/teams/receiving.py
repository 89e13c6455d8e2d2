"""The webhook: who sent it, and what it is answered."""

import asyncio
import re
from collections.abc import Sequence, Set
from typing import Any

import msgspec
import structlog
from pydantic_core import to_json

from bridge.channels.base import Ack, ChannelError, Received, Webhook
from bridge.channels.jwts import Verifier
from bridge.channels.teams.activities import Activity
from bridge.channels.teams.connector import Connector
from bridge.channels.teams.events import CARD_ACTION, NOTHING_SHOWN, Reader
from bridge.channels.teams.files import CONSENT, Files
from bridge.channels.teams.graph import SHARED, Graph
from bridge.channels.teams.sending import Sending
from bridge.values.errors import InvalidRequestError, UnauthorizedError
from bridge.values.frozen import replace
from bridge.values.json_text import json_value
from bridge.values.messages import Attachment, File, Inbound

log = structlog.get_logger()

_TEAMS = "msteams"
# Reading this much HTML takes about 5 ms, which is as long as a thread would hold up the loop.
_READ_AT_ONCE_BYTES = 8192
_PRESSED = Ack(
    body=to_json(
        {"statusCode": 200, "type": "application/vnd.microsoft.activity.message", "value": "✓"}
    ),
    media_type="application/json",
)
_NOT_IMPLEMENTED = Ack(status=501)
_MENDS = {
    "7000215": "client_secret is wrong: copy a secret's Value from Certificates & secrets",
    "7000222": "client_secret has expired: make another under Certificates & secrets",
    "700016": "the tenant has no such app: check app_id and tenant_id",
    "90002": "there is no such tenant: check tenant_id",
}


class TeamsChannel(Sending):
    # Teams is known to repeat a request that is slow, but does not promise to after a 503.
    redelivers = False

    def __init__(
        self,
        connector: Connector,
        files: Files,
        reader: Reader,
        verifier: Verifier,
        *,
        tenants: Set[str],
        webhook_url: str | None,
    ) -> None:
        super().__init__(connector, files)
        self._reader, self._verifier = reader, verifier
        self._tenants, self._webhook_url = tenants, webhook_url

    async def receive(self, webhook: Webhook) -> Received:
        verified = await self._verifier.verify(webhook.headers.get("authorization"))
        try:
            activity = msgspec.convert(json_value(webhook.body), Activity)
        except msgspec.ValidationError:
            raise InvalidRequestError("the body is not an activity") from None
        # The body is not signed, and our own token goes to the URL that it names.
        vouched = verified.claims.get("serviceurl")
        if str(vouched).rstrip("/").lower() != activity.service_url.rstrip("/").lower():
            raise UnauthorizedError("the bearer token is for another serviceUrl")
        if activity.channel_id.partition(":")[0] != _TEAMS:
            # On an Azure Bot's other channels, such as Web Chat, senders choose their own ids.
            log.warning("teams.other_channel", mend="write to the bot in Teams")
            return Received()
        if _TEAMS not in verified.key.get("endorsements", ()):
            raise UnauthorizedError("the bearer token's key is not endorsed for Teams")
        if activity.tenant not in self._tenants:
            # Any company can add a bot whose id it knows.
            log.warning("teams.other_tenant", mend="check tenant_id, or add to other_tenants")
            return Received()
        if activity.type == "invoke" and activity.name == CONSENT:
            return Received(pickup=self._files.pickup(activity, self._reader.target(activity)))
        if len(webhook.body) > _READ_AT_ONCE_BYTES:
            event = await asyncio.to_thread(self._reader.read, activity)
        else:
            event = self._reader.read(activity)
        events = (event,) if event else ()
        if activity.type != "invoke":
            return Received(events)
        return Received(events, _PRESSED if activity.name == CARD_ACTION else _NOT_IMPLEMENTED)

    async def check(self) -> Sequence[str]:
        problems = []
        try:
            await self._connector.token.get()
        except ChannelError as error:
            mends = [_MENDS[code] for code in re.findall(r"\d+", str(error)) if code in _MENDS]
            problems.append(": ".join([str(error), *mends]))
        try:
            await self._verifier.fetch()
        except ChannelError as error:
            problems.append(f"Microsoft's signing keys, which every message needs: {error}")
        if not (self._webhook_url or "").startswith("https://"):
            problems.append(
                "set BRIDGE_PUBLIC_URL to an https:// address, and the Azure Bot's messaging "
                "endpoint to /hooks/ and the route's name under it"
            )
        return problems


class FileReadingChannel(TeamsChannel):
    """With an administrator's grant, Graph has the files that Teams does not pass on."""

    def __init__(self, graph: Graph, *parts: Any, **keys: Any) -> None:
        super().__init__(*parts, **keys)
        self._graph = graph

    async def complete(self, message: Inbound) -> Inbound:
        # What a card sends has an id that is of no message.
        if not (message.group and message.handle.isdecimal()):
            return message
        known = {each.ref for each in message.attachments}
        if not (found := [f for f in await self._graph.attachments(message) if f.ref not in known]):
            return message
        text = message.text.removesuffix(NOTHING_SHOWN)
        return replace(message, text=text, attachments=(*message.attachments, *found))

    async def fetch(self, attachment: Attachment) -> File:
        if attachment.ref.startswith(SHARED):
            return await self._graph.fetch(attachment)
        return await super().fetch(attachment)

    async def check(self) -> Sequence[str]:
        return await super().check() or await self._graph.check()
