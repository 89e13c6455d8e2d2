"""The two ways in: signed webhooks, and Socket Mode."""

import asyncio
import hmac
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qs

import aiohttp
import structlog
from pydantic import SecretStr

from bridge.channels.base import Ack, ChannelError, Deferred, Inbox, Received, Refused, Webhook
from bridge.channels.network import Network
from bridge.channels.slack.backfill import Backfill
from bridge.channels.slack.context import ContextChannel
from bridge.channels.slack.events import Reader
from bridge.channels.slack.web import WebApi
from bridge.channels.sockets import CLOSE_QUICKLY, Socket, alongside, next_batch
from bridge.values.errors import InvalidRequestError, UnauthorizedError
from bridge.values.json_text import json_object
from bridge.values.messages import Event, Inbound

log = structlog.get_logger()

_MAX_SKEW_S = 300
_PING_S = 20
_MAX_UNSTORED = 1000


class WebhookChannel(ContextChannel):
    redelivers = True

    def __init__(self, api: WebApi, link_previews: bool, reader: Reader, secret: SecretStr) -> None:
        super().__init__(api, link_previews, reader)
        self._secret = secret.get_secret_value().encode()

    async def receive(self, webhook: Webhook) -> Received:
        self._verify(webhook)
        body = webhook.body
        if webhook.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            form = parse_qs(body.decode(errors="replace"))
            if "payload" not in form:
                return Received()  # A certificate check, or a slash command.
            body = form["payload"][0].encode()
        payload = json_object(body)
        if payload is None or "type" not in payload:
            raise InvalidRequestError("the body is not a Slack payload")
        if payload["type"] == "url_verification":
            return Received(ack=Ack(body=str(payload.get("challenge", "")).encode()))
        events = self._reader.read(payload)
        # Workers learn names too, but a name that this process knows is stored with its message.
        new = [
            e.sender.id
            for e in events
            if isinstance(e, Inbound)
            and e.mentioned == e.group
            and not self._people.knows(e.sender.id)
        ]
        return Received(events, afterwards=partial(self._people.learn, new) if new else None)

    async def listen(self, inbox: Inbox) -> None:
        await Backfill(self._api, self._reader, inbox).run()

    def _verify(self, webhook: Webhook) -> None:
        stamp = webhook.headers.get("x-slack-request-timestamp", "")
        given = webhook.headers.get("x-slack-signature", "")
        if not (stamp.isascii() and stamp.isdigit() and given.isascii()):
            raise UnauthorizedError("the Slack signature is missing")
        digest = hmac.digest(self._secret, b"v0:%b:%b" % (stamp.encode(), webhook.body), "sha256")
        if not hmac.compare_digest(given, f"v0={digest.hex()}"):
            raise UnauthorizedError("the Slack signature is wrong; check signing_secret")
        if abs(time.time() - float(stamp)) > _MAX_SKEW_S:
            raise UnauthorizedError("the request is over five minutes old; check this host's clock")


class _Envelope(NamedTuple):
    id: str
    events: Sequence[Event]
    socket: Socket


class SocketChannel(ContextChannel):
    def __init__(
        self, api: WebApi, link_previews: bool, reader: Reader, app: WebApi, network: Network
    ) -> None:
        super().__init__(api, link_previews, reader)
        self._app, self._network = app, network

    async def listen(self, inbox: Inbox) -> None:
        # Slack holds the cursor: it sends again whatever is not acknowledged.
        unstored: asyncio.Queue[_Envelope] = asyncio.Queue(_MAX_UNSTORED)
        async with (
            alongside(_store(unstored, inbox)),
            AsyncExitStack() as current,
            AsyncExitStack() as hearing,
        ):
            socket = await self._dial(current)
            # Only while a socket is open is the route known to be hearing.
            await hearing.enter_async_context(
                alongside(Backfill(self._api, self._reader, inbox).run())
            )
            while (reason := await self._read(socket, unstored)) in {
                "warning",
                "refresh_requested",
            }:
                # The old socket is heard until the new one is open, and closed once answered.
                async with current.pop_all():
                    async with alongside(self._read_to_the_end(socket, unstored)):
                        socket = await self._dial(current)
                    await unstored.join()
            await unstored.join()
        if reason == "link_disabled":
            raise Refused("Socket Mode is turned off in the app's settings")
        raise Deferred("Slack closed the socket")

    async def check(self) -> Sequence[str]:
        problems = [*await super().check()]
        try:
            await self._app.ask("apps.connections.open")
        except ChannelError as error:
            problems.append(f"app_token, which needs connections:write: {error}")
        return problems

    async def _dial(self, stack: AsyncExitStack) -> Socket:
        url = (await self._app.ask("apps.connections.open"))["url"]
        dialling = self._network.websocket(url, heartbeat=_PING_S, timeout=CLOSE_QUICKLY)
        return await stack.enter_async_context(dialling)

    async def _read(self, socket: Socket, unstored: asyncio.Queue[_Envelope]) -> str | None:
        """Read until Slack gives a reason to disconnect, or the socket closes."""
        while (message := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
            frame = json_object(message.data) or {}
            if frame.get("type") == "disconnect":
                return str(frame.get("reason"))
            if frame.get("type") == "hello" and frame.get("num_connections", 1) > 2:
                # Two are ours during a refresh. Slack deals events out among all of them.
                log.warning("slack.socket_shared", connections=frame["num_connections"])
            if "envelope_id" in frame:
                await unstored.put(_Envelope(frame["envelope_id"], self._events(frame), socket))
        return None

    async def _read_to_the_end(self, socket: Socket, unstored: asyncio.Queue[_Envelope]) -> None:
        while await self._read(socket, unstored):
            pass

    def _events(self, frame: Mapping[str, Any]) -> Sequence[Event]:
        payload = frame.get("payload")
        return self._reader.read(payload) if isinstance(payload, dict) else ()


async def _store(unstored: asyncio.Queue[_Envelope], inbox: Inbox) -> None:
    while True:
        batch = await next_batch(unstored)
        if events := [event for envelope in batch for event in envelope.events]:
            await inbox.put(events)
        for envelope in batch:
            # If its socket has gone, Slack sends it again, and it is then a duplicate.
            with suppress(ConnectionError):
                await envelope.socket.send_json({"envelope_id": envelope.id})
            unstored.task_done()
