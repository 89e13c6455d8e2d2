"""Outbound connections: one pool, one reading of failures, one guard on where they may go."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import aiohttp
from yarl import URL

from bridge.channels.base import Deferred, Refused, Unavailable, UnknownOutcome
from bridge.channels.http import Response
from bridge.values.limits import MAX_FILE_BYTES

_CONNECT_S = 5
_CALL_S = 120
_MAX_REDIRECTS = 5
_FAILURES = (aiohttp.ClientError, TimeoutError)
_PRIVATE = "the host is a private address, which BRIDGE_ALLOW_PRIVATE_URLS does not allow"

BEFORE_READING: ContextVar[Callable[[int], None] | None] = ContextVar("reading", default=None)
"""Told how large an answer is at least, as that becomes known. It may raise."""
TIMED: ContextVar[bool] = ContextVar("timed", default=False)
"""Set by a caller with a deadline of its own, which spares each call a timer."""
_UNTIMED = aiohttp.ClientTimeout(connect=_CONNECT_S)


class Network:
    """aiohttp's errors quote URLs, and some URLs hold tokens, so none leaves this class."""

    def __init__(self, *, allow_private: bool) -> None:
        self._allow_private = allow_private
        self._session: aiohttp.ClientSession | None = None

    async def call(self, method: str, url: str | URL, **options: Any) -> Response:
        """One request, with aiohttp's `options`. Redirects are not followed.

        Raises Deferred if the request never left, and UnknownOutcome if it may have.
        """
        if TIMED.get():
            options.setdefault("timeout", _UNTIMED)
        # Not through `stream`, whose generator would add a fiftieth to a turn's CPU.
        try:
            async with self._http().request(method, url, allow_redirects=False, **options) as got:
                return Response(got.status, got.headers, await read_capped(got))
        except _FAILURES as error:
            raise _translate(error) from None

    @asynccontextmanager
    async def stream(
        self, method: str, url: str | URL, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """`call`, for a caller that reads the answer as it arrives."""
        try:
            async with self._http().request(method, url, allow_redirects=False, **options) as got:
                # A prompt would otherwise be held for as long as its answer streams.
                options.clear()
                yield got
        except _FAILURES as error:
            raise _translate(error) from None

    async def download(
        self,
        url: str,
        *,
        trusted: Callable[[URL], bool],
        credentials: Mapping[str, str] | None = None,
    ) -> Response:
        """Fetch a provider's file. Every hop must be `trusted`, and the `credentials` headers go
        to the first origin alone, so the caller passes them only for the provider's own URLs."""
        hop = URL(url)
        origin = hop.origin() if hop.absolute else None
        for _ in range(_MAX_REDIRECTS):
            if not hop.absolute or not trusted(hop):
                raise Refused("the file is not on one of the provider's hosts")
            got = await self.call("GET", hop, headers=credentials if hop.origin() == origin else {})
            if got.status == 200:
                return got
            if got.status // 100 != 3 or "Location" not in got.headers:
                raise got.failure(f"HTTP {got.status} for the file")
            hop = hop.join(URL(got.headers["Location"]))
        raise Refused("too many redirects to the file")

    @asynccontextmanager
    async def websocket(
        self, url: str | URL, **options: Any
    ) -> AsyncIterator["aiohttp.ClientWebSocketResponse[bool]"]:
        try:
            async with self._http().ws_connect(url, **options) as connection:
                yield connection
        except aiohttp.ClientError as error:
            raise Deferred(f"the socket failed: {type(error).__name__}") from None

    async def connect(self, host: str, port: int) -> socket.socket:
        """A connected, non-blocking TCP socket, for protocols other than HTTP."""
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            for address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
                link = self._socket(address)
                try:
                    link.setblocking(False)
                    await asyncio.wait_for(loop.sock_connect(link, address[4]), _CONNECT_S)
                except BaseException as error:
                    link.close()
                    if not isinstance(error, OSError):
                        raise
                else:
                    return link
        raise Unavailable("could not connect")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _http(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, socket_factory=self._socket),
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_S, total=_CALL_S),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session

    def _socket(self, address: tuple[Any, ...]) -> socket.socket:
        # Judged on the address being dialled, so a name cannot resolve elsewhere after a check.
        family, kind, protocol, _, (host, *_) = address
        if not self._allow_private and not is_public(host):
            raise Refused(_PRIVATE)
        return socket.socket(family, kind, protocol)


def is_public(host: str) -> bool:
    address = ipaddress.ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_global and not address.is_multicast


async def read_capped(response: aiohttp.ClientResponse) -> bytes:
    size = response.content_length or 0
    chunks, read, tell = [], 0, BEFORE_READING.get()
    while max(size, read) <= MAX_FILE_BYTES:
        if tell:
            tell(max(size, read))
        chunks.append(await response.content.readany())
        read += len(chunks[-1])
        if response.content.at_eof() and read <= MAX_FILE_BYTES:
            return b"".join(chunks)
    raise Refused(f"the response is larger than {MAX_FILE_BYTES // 2**20} MB")


def _translate(error: Exception) -> Refused | Deferred | UnknownOutcome:
    kind = type(error).__name__
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return Refused("the URL is not a valid HTTP URL")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Unavailable(f"could not connect: {kind}")
    return UnknownOutcome(f"no answer: {kind}")
