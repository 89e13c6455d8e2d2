"""Listening on Discord's Gateway: each connection's frames and heartbeats, and resuming."""

import asyncio
import random
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from enum import IntEnum
from typing import Any, NamedTuple

import aiohttp
from pydantic import SecretStr
from yarl import URL

from bridge.channels.base import ChannelError, Deferred, Inbox, Refused
from bridge.channels.discord.backfill import Backfill, Cursor, Session
from bridge.channels.discord.events import Reader, callback
from bridge.channels.discord.reacting import ReactingChannel
from bridge.channels.discord.rest import Rest
from bridge.channels.network import Network
from bridge.channels.sockets import CLOSE_QUICKLY, Socket, alongside, next_batch
from bridge.values.json_text import json_object
from bridge.values.messages import Event, Press, Submission

_HELLO_S = 20
_MAX_FRAME_BYTES = 64 * 2**20
# Closing with 1000 or 1001, as aiohttp would, ends the session and loses what it holds for us.
_WILL_RESUME = 4000

_GUILDS, _GUILD_MESSAGES, _DIRECT_MESSAGES, _MESSAGE_CONTENT = 1 << 0, 1 << 9, 1 << 12, 1 << 15
_REACTIONS = 1 << 10 | 1 << 13
_CONTENT_GRANTED = 1 << 18 | 1 << 19
# View channels, send messages (in threads too), embed links, attach files, read history and react.
_PERMISSIONS = 1 << 10 | 1 << 11 | 1 << 38 | 1 << 14 | 1 << 15 | 1 << 16 | 1 << 6
_SPARE_IDENTIFIES = 50
# Covers late events, the servers announced after READY, and our clock's distance from Discord's.
_MARGIN_S = 300
_COURTESY_S = 2
# Discord allows three seconds for the answer to a press.
_PRESS_WAITS_S = 0.5
_RESUME_TRIES = 3
_PRESS = "INTERACTION_CREATE"
_DEFERRED_UPDATE = 6
_SESSION_LOST = {4003, 4007, 4009}
_FATAL = {
    4004: "the token is wrong",
    4010: "invalid shard",
    4011: "the bot is in too many servers for one connection",
    4012: "invalid API version",
    4013: "invalid intents",
    4014: "the Message Content intent is not allowed for this bot",
}


class Op(IntEnum):
    CLOSED = -1
    """Ours: the last frame of a connection, with the close code if there was one."""
    DISPATCH = 0
    HEARTBEAT = 1
    IDENTIFY = 2
    RESUME = 6
    RECONNECT = 7
    INVALID_SESSION = 9
    HELLO = 10
    HEARTBEAT_ACK = 11


class Frame(NamedTuple):
    op: int
    data: Any = None
    seq: int | None = None
    kind: str = ""
    received_at: float = 0


class Connection:
    def __init__(self, socket: Socket, stored_seq: Callable[[], int | None]) -> None:
        self._socket, self._stored_seq = socket, stored_seq
        self._answered = True
        # Unbounded, since a reader that waited for room would miss the answers to heartbeats.
        self.frames: asyncio.Queue[Frame] = asyncio.Queue()
        self.presses: asyncio.Queue[Frame] = asyncio.Queue()
        """They are among `frames` too."""

    async def send(self, op: Op, data: object) -> None:
        # The reader reports a lost connection, after the frames that came before the loss.
        with suppress(ConnectionError):
            await self._socket.send_json({"op": op, "d": data})

    async def hello(self) -> float:
        """The interval between heartbeats, in seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HELLO_S):
                if (frame := await self._receive()).op == Op.HELLO:
                    return float(frame.data["heartbeat_interval"]) / 1000
        raise Deferred("Discord's Gateway did not say hello")

    async def read(self) -> None:
        while (frame := await self._receive()).op != Op.CLOSED:
            self._answered |= frame.op == Op.HEARTBEAT_ACK
            if frame.op == Op.HEARTBEAT:
                await self.send(Op.HEARTBEAT, self._stored_seq())
            else:
                self.frames.put_nowait(frame)
            if frame.kind == _PRESS:
                self.presses.put_nowait(frame)
        self.frames.put_nowait(frame)

    async def beat(self, interval_s: float) -> None:
        await asyncio.sleep(interval_s * random.random())
        while self._answered:
            self._answered = False
            await self.send(Op.HEARTBEAT, self._stored_seq())
            await asyncio.sleep(interval_s)
        self.frames.put_nowait(Frame(Op.CLOSED))

    async def _receive(self) -> Frame:
        message = await self._socket.receive()
        if message.type is not aiohttp.WSMsgType.TEXT:
            return Frame(
                Op.CLOSED, message.data if message.type is aiohttp.WSMsgType.CLOSE else None
            )
        frame = json_object(message.data) or {}
        op, kind = frame.get("op", Op.DISPATCH), frame.get("t") or ""
        return Frame(op, frame.get("d"), frame.get("s"), kind, time.time())


class GatewayChannel(ReactingChannel):
    def __init__(self, rest: Rest, link_previews: bool, network: Network, token: SecretStr) -> None:
        super().__init__(rest, link_previews)
        self._network, self._token = network, token
        self._reader: Reader | None = None
        self._unanswered_resumes = 0

    async def listen(self, inbox: Inbox) -> None:
        if self._reader is None:
            self._reader = Reader(self._rest, (await self._rest.get("users/@me"))["id"])
        cursor, intents = Cursor.load(inbox.cursor, self._reader.bot), await self._intents()
        # A session whose every resume is cut off is as good as lost, and nothing will say so.
        stuck = self._unanswered_resumes >= _RESUME_TRIES
        if cursor.session and (stuck or cursor.session.intents != intents):
            cursor.session = None
        stream = _Stream(self._rest, self._reader, inbox, cursor, intents)
        async with AsyncExitStack() as stack:
            if cursor.session:
                self._unanswered_resumes += 1
                connection = await self._resume(stack, stream, cursor.session)
            else:
                connection = await self._identify(stack, stream, intents)
            try:
                await stream.follow(connection)
            finally:
                if stream.answered:
                    self._unanswered_resumes = 0

    async def check(self) -> Sequence[str]:
        try:
            app = await self._rest.get("oauth2/applications/@me")
            servers = await self._rest.get("users/@me/guilds", limit=1)
            await self._url_for_a_new_session()
        except ChannelError as error:
            return [str(error)]
        problems = []
        if not servers:
            query = f"client_id={app['id']}&scope=bot&permissions={_PERMISSIONS}"
            invite = f"https://discord.com/oauth2/authorize?{query}"
            problems.append(f"the bot is in no server, so nobody can reach it: open {invite}")
        if app.get("interactions_endpoint_url"):
            problems.append("button presses go to the app's Interactions Endpoint URL: clear it")
        return problems

    async def _intents(self) -> int:
        # Asking for an intent that is not granted would spend an Identify, and be refused.
        flags = (await self._rest.get("oauth2/applications/@me")).get("flags", 0)
        content = _MESSAGE_CONTENT if flags & _CONTENT_GRANTED else 0
        return _GUILDS | _GUILD_MESSAGES | _DIRECT_MESSAGES | _REACTIONS | content

    async def _resume(
        self, stack: AsyncExitStack, stream: "_Stream", session: Session
    ) -> Connection:
        try:
            connection = await self._dial(stack, stream, session.url)
        except Deferred:
            # The session's own host may be gone for good. Any other can say whether it lives.
            connection = await self._dial(
                stack, stream, (await self._rest.get("gateway/bot"))["url"]
            )
        token = self._token.get_secret_value()
        await connection.send(
            Op.RESUME, {"token": token, "session_id": session.id, "seq": session.seq}
        )
        return connection

    async def _identify(self, stack: AsyncExitStack, stream: "_Stream", intents: int) -> Connection:
        stream.cursor.count_identify()
        connection = await self._dial(stack, stream, await self._url_for_a_new_session())
        # Stored before it is spent, so that it counts even if this process dies at once.
        await stream.store()
        properties = {"os": sys.platform, "browser": "threadbridge", "device": "threadbridge"}
        token = self._token.get_secret_value()
        await connection.send(
            Op.IDENTIFY, {"token": token, "intents": intents, "properties": properties}
        )
        return connection

    async def _url_for_a_new_session(self) -> str:
        gateway = await self._rest.get("gateway/bot")
        limit = gateway["session_start_limit"]
        if limit["remaining"] <= _SPARE_IDENTIFIES:
            raise Deferred(
                "the bot has nearly used up today's sessions: stop whatever else uses its token",
                retry_after_s=limit["reset_after"] / 1000,
            )
        return str(gateway["url"])

    async def _dial(self, stack: AsyncExitStack, stream: "_Stream", url: str) -> Connection:
        return await stack.enter_async_context(
            connect(self._network, url, lambda: stream.stored_seq)
        )


class _Stream:
    """Stores one connection's frames in order, each batch with the cursor that covers it."""

    def __init__(
        self, rest: Rest, reader: Reader, inbox: Inbox, cursor: Cursor, intents: int
    ) -> None:
        self._rest, self._reader, self._inbox, self._intents = rest, reader, inbox, intents
        self._backfill = Backfill(rest, reader, inbox, cursor)
        self._began_at = time.time()
        self._events: list[Event] = []
        self._presses: dict[int | None, asyncio.Task[None]] = {}
        """By frame. Each is stored and answered in a task, which may be ahead of its frame."""
        self._due: list[int | None] = []
        self.answered = False
        self.cursor = cursor
        self.stored_seq = cursor.session.seq if cursor.session else None

    async def follow(self, connection: Connection) -> None:
        try:
            async with alongside(self._hurry(connection.presses)):
                await self._follow(connection)
        finally:
            for task in self._presses.values():
                task.cancel()
            await asyncio.gather(*self._presses.values(), return_exceptions=True)

    async def _hurry(self, presses: asyncio.Queue[Frame]) -> None:
        """A press that a backfill would make late goes ahead of the messages before it."""
        while True:
            frame = await presses.get()
            await asyncio.sleep(frame.received_at + _PRESS_WAITS_S - time.time())
            if not self.cursor.session or (frame.seq or 0) > self.cursor.session.seq:
                self._start_press(frame)

    def _start_press(self, frame: Frame) -> None:
        if frame.seq not in self._presses:
            self._presses[frame.seq] = asyncio.create_task(self._take_press(frame))

    async def _take_press(self, frame: Frame) -> None:
        data = frame.data if isinstance(frame.data, dict) else {}
        await self._inbox.put(events := await self._reader.read(frame.kind, data))
        if any(isinstance(event, Press | Submission) for event in events):
            await self._stop_spinner(data)

    async def _follow(self, connection: Connection) -> None:
        while True:
            for frame in await next_batch(connection.frames):
                if frame.op == Op.DISPATCH:
                    await self._dispatch(frame)
                elif frame.op == Op.HEARTBEAT_ACK:
                    self._advance(frame.received_at - _MARGIN_S)
                elif frame.op in (Op.CLOSED, Op.RECONNECT, Op.INVALID_SESSION):
                    return await self._end(frame)
            await self.store()

    async def store(self) -> None:
        while self._due:
            await self._presses.pop(self._due.pop())
        events, self._events = self._events, []
        await self._inbox.put(events, self.cursor.model_dump_json())
        self.stored_seq = self.cursor.session.seq if self.cursor.session else None

    async def _dispatch(self, frame: Frame) -> None:
        kind, data = frame.kind, frame.data if isinstance(frame.data, dict) else {}
        self.answered = True
        if kind == _PRESS:
            if self._events:
                await self.store()
            self._start_press(frame)
            self._due.append(frame.seq)
        elif kind == "READY":
            url = data["resume_gateway_url"]
            session = Session(
                id=data["session_id"], url=url, intents=self._intents, seq=frame.seq or 0
            )
            self.cursor.begin(session, frame.received_at + _MARGIN_S)
            self._reader.caught_up.clear()
            await self.store()
            await self._backfill.recent_directs()
        elif kind == "RESUMED":
            await self.store()
            await self._backfill.recent_directs()
        elif kind == "GUILD_CREATE":
            await self.store()
            self._reader.learn_names(data)
            await self._backfill.server(data)
        else:
            within = self.cursor.session.id if self.cursor.session else ""
            events = await self._reader.read(kind, data, f"{within}:{frame.seq}")
            if events and kind == "MESSAGE_CREATE" and not data.get("guild_id"):
                await self._backfill.direct(data["channel_id"], int(data["id"]))
            self._events += events
        if self.cursor.session and frame.seq:
            self.cursor.session.seq = frame.seq

    def _advance(self, until: float) -> None:
        # Frames are handled in order, so any replay or backfill from the start is done by now.
        if until > self._began_at and self.cursor.session:
            self.cursor.complete_until = until

    async def _end(self, frame: Frame) -> None:
        code = frame.data if frame.op == Op.CLOSED else None
        invalid = frame.op == Op.INVALID_SESSION and not frame.data
        if invalid or code in _SESSION_LOST or code in _FATAL:
            self.cursor.session = None
        await self.store()
        if code in _FATAL:
            raise Refused(f"Discord closed the Gateway with {code}: {_FATAL[code]}")
        if frame.op == Op.CLOSED:
            raise Deferred(f"the Gateway connection ended, with code {code or 'none'}")

    async def _stop_spinner(self, press: Mapping[str, Any]) -> None:
        with suppress(ChannelError, TimeoutError):
            async with asyncio.timeout(_COURTESY_S):
                await self._rest.call("POST", callback(press), {"type": _DEFERRED_UPDATE})


@asynccontextmanager
async def connect(
    network: Network, url: str, stored_seq: Callable[[], int | None]
) -> AsyncIterator[Connection]:
    """A greeted connection, kept alive. However it is left, its session can be resumed."""
    async with network.websocket(
        URL(url).with_query(v=10, encoding="json"),
        autoclose=False,
        max_msg_size=_MAX_FRAME_BYTES,
        timeout=CLOSE_QUICKLY,
    ) as socket:
        try:
            connection = Connection(socket, stored_seq)
            interval_s = await connection.hello()
            async with alongside(connection.read(), connection.beat(interval_s)):
                yield connection
        finally:
            await socket.close(code=_WILL_RESUME)
