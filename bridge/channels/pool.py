"""Kept-alive connections for calls whose body is ready bytes, which every reply makes.

aiohttp spends a sixth of a whole turn's CPU on such a call. The quicker libraries either hide the
address that they dial, or do not tell a request that never left from one that may have. So these
calls go straight to llhttp, through httptools. Everything else is left to aiohttp.
"""

import asyncio
import socket
import ssl
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import cast
from weakref import WeakSet

import aiohttp
import httptools
from multidict import CIMultiDict
from yarl import URL

from bridge.channels.base import Refused, Unavailable, UnknownOutcome
from bridge.channels.http import BAD_URL, TOO_LARGE, Response
from bridge.values.limits import MAX_FILE_BYTES, MAX_HEADER_BYTES
from bridge.values.timers import Timers

# Less than servers usually allow, so that one seldom hangs up as a request leaves.
_IDLE_S = 15
_IDEMPOTENT = ("GET", "PUT", "DELETE")
_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32
_USUAL = CIMultiDict(
    {
        "User-Agent": "Threadbridge",
        "Accept": "*/*",
        "Accept-Encoding": "identity",
        "Content-Type": "application/octet-stream",
    }
)

_Origin = tuple[str, str]
"""A scheme and an authority."""


class _Link(asyncio.Protocol):
    """One connection, with one request at a time."""

    transport: asyncio.Transport

    def __init__(self, idle: dict["_Link", None]) -> None:
        self._idle, self._loop = idle, asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        # As browsers and aiohttp do. A reply whose answer cannot be read is sent again.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._answer: asyncio.Future[Response] | None = None
        self._headers, self._body = CIMultiDict[str](), list[bytes]()
        self._status = self._size = 0

    @property
    def has_heard(self) -> bool:
        return self._size > 0

    def ask(self, head: bytes, body: bytes) -> asyncio.Future[Response]:
        self._answer, self._size = self._loop.create_future(), 0
        self.transport.writelines((head, body))
        return self._answer

    def close(self, error: Exception | None = None) -> None:
        self._idle.pop(self, None)
        self.transport.abort()
        if self._answer and not self._answer.done():
            self._answer.set_exception(error or UnknownOutcome("no answer: the connection closed"))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def eof_received(self) -> None:
        chunked = "chunked" in ",".join(self._headers.getall("Transfer-Encoding", ())).lower()
        if self._status and not (chunked or "Content-Length" in self._headers):
            self.on_message_complete()
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        if self._answer is None:
            return self.close()
        self._size += len(data)
        if self._size > MAX_FILE_BYTES:
            return self.close(Refused(TOO_LARGE))
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.close(UnknownOutcome("no answer: it is not valid HTTP"))
        if self._answer and not self._status and self._size > MAX_HEADER_BYTES:
            return self.close(UnknownOutcome("no answer: its headers are too long"))
        return None

    def on_message_begin(self) -> None:
        if self._answer is None:
            # The next request would take it for its own answer.
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.add(name.decode("latin-1"), value.decode("latin-1").rstrip())

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        response = Response(self._status, self._headers, b"".join(self._body))
        self._status, self._headers, self._body = 0, CIMultiDict(), []
        if response.status < 200 or not (answer := self._answer):
            return
        self._answer = None
        if not answer.done():
            answer.set_result(response)
        # An answer can come before the server has read the whole request.
        if not self._parser.should_keep_alive() or self.transport.get_write_buffer_size():
            self.close()


class Pool:
    def __init__(
        self, connect: Callable[[str, int], Awaitable[socket.socket]], connect_s: float
    ) -> None:
        self._connect, self._connect_s = connect, connect_s
        self._links, self._closed = WeakSet[_Link](), False
        self._idle: dict[_Origin, dict[_Link, None]] = defaultdict(dict)
        self._resting: Timers[_Link] = Timers(_IDLE_S, _Link.close)

    async def call(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes, fresh: bool = False
    ) -> Response:
        origin = url.scheme, url.raw_authority
        if not (line := f"{method} {url.raw_path_qs} HTTP/1.1").isprintable():
            raise Refused(BAD_URL)
        named = _headers(origin, tuple(headers.items()))
        head = b"%b\r\n%bContent-Length: %d\r\n\r\n" % (line.encode(), named, len(body))
        idle = self._idle[origin]
        kept = None if fresh else self._reuse(idle)
        link = kept or await self._open(url, idle)
        try:
            response = await link.ask(head, body)
        except BaseException as error:
            link.close()
            stale = kept and isinstance(error, UnknownOutcome) and not link.has_heard
            if stale and method in _IDEMPOTENT:
                # If the second never leaves, the first still may have.
                with suppress(Unavailable, Refused):
                    return await self.call(method, url, headers, body, fresh=True)
            raise
        idle[link] = None
        self._resting.set(link)
        return _inflated(response) if "Content-Encoding" in response.headers else response

    def close(self) -> None:
        self._closed = True
        for link in list(self._links):
            link.close()

    def _reuse(self, idle: dict[_Link, None]) -> _Link | None:
        while idle:
            link, _ = idle.popitem()
            self._resting.cancel(link)
            if not link.transport.is_closing():
                return link
        return None

    async def _open(self, url: URL, idle: dict[_Link, None]) -> _Link:
        if url.scheme not in ("http", "https") or not (url.raw_host and url.port):
            raise Refused(BAD_URL)
        secure = url.scheme == "https"
        try:
            async with asyncio.timeout(self._connect_s):
                _, link = await asyncio.get_running_loop().create_connection(
                    lambda: _Link(idle),
                    ssl=self._tls if secure else None,
                    server_hostname=url.raw_host.rstrip(".") if secure else None,
                    sock=await self._connect(url.raw_host, url.port),
                )
        except OSError as error:
            raise Unavailable(f"could not connect: {type(error).__name__}") from None
        self._links.add(link)
        if self._closed:
            link.close()
        if link.transport.is_closing():
            raise Unavailable("could not connect: the connection closed")
        return link

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context


def _inflated(response: Response) -> Response:
    """Some servers compress though they were asked not to."""
    if response.body and response.headers["Content-Encoding"].lower() in ("gzip", "deflate"):
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        with suppress(zlib.error):
            response.body = inflater.decompress(response.body, MAX_FILE_BYTES + 1)
        if len(response.body) > MAX_FILE_BYTES:
            raise Refused(TOO_LARGE)
        if not inflater.eof:
            raise UnknownOutcome("no answer: it cannot be decompressed")
    return response


@lru_cache(maxsize=8)
def _headers(origin: _Origin, headers: tuple[tuple[str, str], ...]) -> bytes:
    """All but the body's length. They seldom change, where the path may with every call."""
    url, named = URL.build(scheme=origin[0], authority=origin[1], encoded=True), _USUAL.copy()
    named["Host"] = url.host_port_subcomponent or ""
    named.update(headers)
    named.popall("Content-Length", None)
    if url.raw_user or url.raw_password:
        if ":" in (url.user or ""):
            raise Refused(BAD_URL)
        named["Authorization"] = aiohttp.encode_basic_auth(url.user or "", url.password or "")
    lines = [*map(": ".join, named.items()), ""]
    if not "".join(lines).isprintable():
        raise Refused("a header has a line break or another control character")
    return "\r\n".join(lines).encode()
