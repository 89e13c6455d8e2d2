"""One connection to Discord's Gateway: frames, heartbeats, and how it ends."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from bridge.channels.base import Deferred
from bridge.channels.network import Network
from bridge.channels.sockets import CLOSE_QUICKLY, Socket, alongside
from bridge.values.json_text import json_object

_HELLO_S = 20
_MAX_FRAME_BYTES = 64 * 2**20
# Closing with 1000 or 1001, as aiohttp would, ends the session and loses what it holds for us.
_WILL_RESUME = 4000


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
