"""Outbound connections: one reading of failures, and one guard on where they may go."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohappyeyeballs import AddrInfoType, start_connection
from cachetools import TTLCache
from yarl import URL

from bridge.channels.base import Deferred, Refused, Unavailable, UnknownOutcome
from bridge.channels.http import BAD_URL, TOO_LARGE, Response
from bridge.channels.pool import Pool
from bridge.values.limits import MAX_FILE_BYTES

_CONNECT_S = 5
_NEXT_ADDRESS_S = 0.25
_NAMES_KEPT, _NAMES_KEPT_S = 256, 10
_CALL_S = 120
_MAX_REDIRECTS = 5
_FAILURES = (aiohttp.ClientError, TimeoutError)
_PLAIN = frozenset(("data", "headers"))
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
        self._pool = Pool(self.connect, _CONNECT_S)
        self._lookups: TTLCache[tuple[str, int], asyncio.Task[Any]] = TTLCache(
            _NAMES_KEPT, _NAMES_KEPT_S
        )

    async def call(self, method: str, url: str | URL, **options: Any) -> Response:
        """One request, with aiohttp's `options`. Redirects are not followed.

        Raises Deferred if the request never left, and UnknownOutcome if it may have.
        """
        if type(body := options.get("data")) is bytes and options.keys() <= _PLAIN:
            call = self._pool.call(method, _parsed(url), options.get("headers") or {}, body)
            try:
                if TIMED.get():
                    return await call
                # Python 3.11's `wait_for` swallows a cancellation that comes with the answer.
                async with asyncio.timeout(_CALL_S):
                    return await call
            except TimeoutError as error:
                raise _translate(error) from None
        if TIMED.get():
            options.setdefault("timeout", _UNTIMED)
        async with self.stream(method, url, **options) as got:
            return Response(got.status, got.headers, await read_capped(got))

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
        """A connected, non-blocking TCP socket."""
        try:
            async with asyncio.timeout(_CONNECT_S):
                addresses = await self._look_up(host, port)
                for address in addresses:
                    self._check(address)
                return await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_S)
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"could not connect: {type(error).__name__}") from None

    async def close(self) -> None:
        self._pool.close()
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

    async def _look_up(self, host: str, port: int) -> list[AddrInfoType]:
        """Once for a whole burst of new connections."""
        lookup = self._lookups.get((host, port))
        if lookup is None or (lookup.done() and (lookup.cancelled() or lookup.exception())):
            found = asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            lookup = self._lookups[host, port] = asyncio.ensure_future(found)
            # It may fail after all its callers have given up, which asyncio would log.
            lookup.add_done_callback(lambda done: done.cancelled() or done.exception())
        return list(await asyncio.shield(lookup))

    def _socket(self, address: AddrInfoType) -> socket.socket:
        self._check(address)
        return socket.socket(*address[:3])

    def _check(self, address: AddrInfoType) -> None:
        # Judged on the address being dialled, so a name cannot resolve elsewhere after a check.
        if not self._allow_private and not is_public(address[4][0]):
            raise Refused(_PRIVATE)


def _parsed(url: str | URL) -> URL:
    try:
        return url if type(url) is URL else URL(url)
    except ValueError:
        raise Refused(BAD_URL) from None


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
    raise Refused(TOO_LARGE)


def _translate(error: Exception) -> Refused | Deferred | UnknownOutcome:
    kind = type(error).__name__
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return Refused(BAD_URL)
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Unavailable(f"could not connect: {kind}")
    return UnknownOutcome(f"no answer: {kind}")
