"""Reading the HTTP answer of a model or an agent.

A stream is read at once when idle. But a read costs about as much as ten tokens do, so a worker
with a thousand streams lets each one's socket fill for a moment between reads.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from bridge.agents.fitting import Fault, ModelError
from bridge.channels.base import ChannelError, Deferred, Refused
from bridge.channels.network import Network, read_capped
from bridge.values.errors import AgentError
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.waits import retry_after_s

_FEW_STREAMS = 32
_PAUSE_A_STREAM_S = 0.0002
_LONGEST_PAUSE_S = 0.2


class Streams:
    """One agent's open streams."""

    def __init__(self) -> None:
        self._open = 0

    async def gulps(self, response: aiohttp.ClientResponse, end: bytes) -> AsyncGenerator[bytes]:
        """What has arrived, up to its last `end`, and at last the rest."""
        content, size, rest = response.content, 0, bytearray()
        self._open += 1
        try:
            while chunk := await content.readany():
                if (size := size + len(chunk)) > MAX_FILE_BYTES:
                    raise AgentError(f"the stream is larger than {MAX_FILE_BYTES // 2**20} MB")
                rest += chunk.replace(b"\r", b"") if b"\r" in chunk else chunk
                if (at := rest.rfind(end, max(0, len(rest) - len(chunk) - len(end)))) >= 0:
                    chunk = bytes(rest[:at])
                    del rest[: at + len(end)]
                    yield chunk
                if self._open > _FEW_STREAMS:
                    await _let_fill(response, min(self._open * _PAUSE_A_STREAM_S, _LONGEST_PAUSE_S))
            yield bytes(rest)
        finally:
            self._open -= 1


async def _let_fill(response: aiohttp.ClientResponse, seconds: float) -> None:
    # Once the answer has ended, its connection is back in the pool and may be another's.
    transport = response.connection and response.connection.transport
    if transport and not response.content.is_eof() and transport.is_reading():
        transport.pause_reading()
        try:
            await asyncio.sleep(seconds)
        finally:
            if not transport.is_closing():
                transport.resume_reading()


def event_data(events: bytes) -> list[bytes]:
    """The data of those server-sent events that have any."""
    found = []
    for event in events.split(b"\n\n"):
        data = b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:"))
        if data and not data.isspace():
            found.append(data)
    return found


def joined_data(events: bytes) -> bytes:
    """`event_data`, with commas between. Most events are one line, which needs no loop."""
    joined = events.replace(b"\n\ndata:", b",")
    if joined.startswith(b"data:") and b"\n" not in joined and not joined.rstrip().endswith(b","):
        return joined[5:]
    return b",".join(event_data(events))


async def refusal(response: aiohttp.ClientResponse, who: str) -> ModelError:
    detail = (await read_capped(response))[:4000].decode(errors="replace")
    return ModelError.of_status(response.status, detail, retry_after_s(response.headers), who)


def unanswered(error: ChannelError, what: str) -> ModelError:
    faults = {Deferred: Fault.UNREACHABLE, Refused: Fault.DENIED}
    return ModelError(f"{what} failed: {error}", faults.get(type(error), Fault.FAILED))


@asynccontextmanager
async def exchange(
    network: Network, method: str, url: URL, **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """A remote agent's answer, if it is a 2xx. Every failure is a ModelError."""
    try:
        async with network.stream(method, url, **options) as got:
            options.clear()
            if got.status // 100 != 2:
                raise await refusal(got, "the agent")
            yield got
    except ChannelError as error:
        raise unanswered(error, "the call to the agent") from None
