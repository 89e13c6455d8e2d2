"""One client's connection: uvicorn's, held to the limits on size and time and to the budgets."""

import asyncio
from contextlib import suppress
from typing import Any, cast

import httptools
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from bridge.values.errors import InvalidRequestError, UnavailableError
from bridge.values.limits import MAX_HEADER_BYTES, MAX_HEADERS

from .budgets import SCOPE_KEY, SMALL_BYTES, Budgets, Share, overloaded
from .problems import problem_response

# A request that comes more slowly than this, on average, runs out of time.
_SLOWEST_BYTES_A_SECOND = 4096
# What its Python objects take, however short it is.
_BYTES_A_HEADER = 200
# Closing on unread bytes resets a connection, which can destroy the refusal on its way.
_LINGER_S = 3


class _StopParsing(Exception):
    pass


class _HeldHead:
    """Stands in for a response's transport, until the body joins the head."""

    def __init__(self, cycle: Any) -> None:
        self._cycle, self._transport, self._head = cycle, cycle.transport, b""
        self.close = self._transport.close

    def write(self, data: bytes) -> None:
        if self._head:
            self._cycle.transport = self._transport
            self._transport.write(self._head + data)
        self._head = data


class Connection(HttpToolsProtocol):
    """It serves one request at a time. Its times are counted in calls of `tick`, so a blocked
    event loop costs no client its time."""

    def __init__(self, budgets: Budgets, read_s: float, **options: Any) -> None:
        super().__init__(**options)
        self._budgets, self._read_s = budgets, read_s
        self._app: ASGIApp = self.app
        self.app = self._serve
        self._share: Share | None = None
        """Where the request under way is counted."""
        self._size = self._last_read = 0
        self._has_head = self._has_all = self._answered = self._deaf = self._lost = False
        self._left_s: float = self.timeout_keep_alive
        self._unread, self._unread_s = 0, 0
        self._handlers = 0

    def count_as_keyed(self) -> None:
        if self._share:
            self._budgets.waited_for.pop(self, None)
            self._count_in(self._budgets.keyed)

    def count_as_stream(self) -> None:
        """Raises UnavailableError if there is no room for another that has no key."""
        if self._share and self._share is not self._budgets.keyed:
            self._budgets.check_room_for_stream(self._used_bytes())
            self._count_in(self._budgets.streams)

    def answer_in_one_write(self) -> None:
        """uvicorn writes the head and the body apart, which costs a short answer twice."""
        if self.cycle and self.scope["method"] != "HEAD":
            self.cycle.transport = cast(asyncio.Transport, _HeldHead(self.cycle))

    def give_way(self) -> None:
        budgets = self._budgets
        # An idle connection is only closed: it would take a refusal for its next answer.
        if self._share or not (self._answered or self._deaf):
            self._refuse(overloaded(), "overloaded")
        if len(budgets.open) > budgets.most_connections:
            budgets.open.discard(self)
            budgets.waited_for.pop(self, None)
            self.transport.close()

    def tick(self, *, crowded: bool) -> int:
        """A second has passed. Gives the bytes of answers that the client is not taking."""
        if self._lost:
            return 0
        unread = self.transport.get_write_buffer_size()
        self._unread_s = self._unread_s + 1 if 0 < self._unread <= unread else 0
        self._unread = unread
        if self._unread_s > (1 if crowded else self._read_s):
            self._budgets.refusals["not_reading"] += 1
            self.transport.abort()
            return 0
        if self in self._budgets.waited_for or not self._has_all:
            self._count_down()
        return unread if self._unread_s else 0

    def resume_writing(self) -> None:
        super().resume_writing()
        # The next piece of a long answer will fill the buffer again, though this one was taken.
        self._unread = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._budgets.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost = True
        self._budgets.waited_for.pop(self, None)
        self._leave_if_over()

    def data_received(self, data: bytes) -> None:
        if self._deaf:
            return None
        if self._share is None:
            self._begin()
        elif self._has_all:
            return self._ignore_the_rest()
        self._last_read = len(data)
        self._size += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # It is answered in HTTP/1.1.
        except httptools.HttpParserError:
            if not self._deaf:
                return self._refuse(InvalidRequestError("the request is not valid HTTP"), "invalid")
        if not self._has_all:
            # Trailers count as headers.
            if len(self.headers or ()) > MAX_HEADERS or (
                not self._has_head and self._size > MAX_HEADER_BYTES
            ):
                return self._refuse_head()
            if not self._answered:
                self._left_s = min(self._read_s, self._left_s + len(data) / _SLOWEST_BYTES_A_SECOND)
        if (share := self._share) is not None:
            is_large = share is self._budgets.small and self._size > SMALL_BYTES
            self._count_in(self._budgets.large if is_large else share)
        return None

    def on_message_begin(self) -> None:
        if self._share is None:
            # It came in one piece with the end of a request that had been answered early.
            self._begin()
            self._size = self._last_read
        elif self._has_all:
            self._ignore_the_rest()
            raise _StopParsing
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS or (
            self._size > MAX_HEADER_BYTES
            and len(self.url) + sum(len(k) + len(v) for k, v in self.headers) > MAX_HEADER_BYTES
        ):
            self._refuse_head()
            raise _StopParsing
        super().on_headers_complete()
        self._has_head = True
        self._handlers += 1

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._has_all = True
        if self._answered:
            self._rest()
        else:
            self._budgets.waited_for.pop(self, None)

    def on_response_complete(self) -> None:
        # uvicorn's own would set a timer for each request, where `tick` serves them all.
        self.flow.resume_reading()
        self._answered = True
        if self._has_all:
            self._rest()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[SCOPE_KEY] = self
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError:
            # The grace of a shutdown is over. uvicorn would answer 500, which few clients retry.
            cycle = self.cycle
            unanswered = cycle and cycle.scope is scope and not cycle.response_started
            if not unanswered:
                raise
            stopping = UnavailableError("this process is stopping, so send the request again")
            await problem_response(stopping)(scope, receive, send)
        finally:
            del scope[SCOPE_KEY]
            self._handlers -= 1
            self._leave_if_over()

    def _begin(self) -> None:
        self._has_head = self._has_all = self._answered = False
        self._share, self._size = self._budgets.small, 0
        self._wait(self._read_s)

    def _count_in(self, share: Share) -> None:
        if self._share is not None and self._share is not share:
            self._share.release(self)
        self._share = share
        share.count(self, self._used_bytes(), finished=self._has_all)

    def _used_bytes(self) -> int:
        return self._size + _BYTES_A_HEADER * len(self.headers or ())

    def _rest(self) -> None:
        self._release()
        self._wait(self.timeout_keep_alive)

    def _release(self) -> None:
        if self._share is not None:
            self._share.release(self)
        # uvicorn would keep the last request for as long as the connection idles.
        self._share = self.cycle = self.scope = self.headers = None  # type: ignore[assignment]
        self.url = b""

    def _wait(self, seconds: float) -> None:
        waited_for = self._budgets.waited_for
        waited_for.pop(self, None)
        waited_for[self], self._left_s = None, seconds

    def _count_down(self) -> None:
        # While the handler has not asked for the body, the client is not the one who is slow.
        if self.flow.read_paused or (self.cycle and self.cycle.waiting_for_100_continue):
            return
        self._left_s -= 1
        if self._left_s >= 0:
            return
        if self._share:
            self._refuse(HTTPException(408, "the request came too slowly"), "too_slow")
        else:
            self.transport.close()

    def _ignore_the_rest(self) -> None:
        """A client that sends ahead of its answer must send again what is left unanswered."""
        self._deaf, self.cycle.keep_alive = True, False

    def _refuse_head(self) -> None:
        detail = f"a request has at most {MAX_HEADERS} headers, of {MAX_HEADER_BYTES // 1024} KB"
        self._refuse(HTTPException(431, detail), "headers_too_large")

    def _refuse(self, error: Exception, why: str) -> None:
        self._budgets.refusals[why] += 1
        cycle, transport = self.cycle, self.transport
        if not (self._deaf or transport.is_closing()):
            if not (cycle and cycle.response_started):
                transport.write(_on_the_wire(error))
            with suppress(OSError):
                transport.write_eof()
            self.flow.resume_reading()
        if cycle:
            cycle.disconnected, cycle.waiting_for_100_continue = True, False
            cycle.body = type(cycle.body)()
            cycle.message_event.set()
        # The parser holds any unfinished header.
        self._deaf, self.parser = True, None  # type: ignore[assignment]
        self._release()
        self._budgets.waited_for[self], self._left_s = None, _LINGER_S

    def _leave_if_over(self) -> None:
        """A request whose client has gone is counted for as long as it is worked on."""
        if self._lost and not self._handlers:
            self._release()
            self._budgets.open.discard(self)
            self._budgets.waited_for.pop(self, None)
            # It refers to this connection, which would then wait for the garbage collector.
            self.app = None


def _on_the_wire(error: Exception) -> bytes:
    response = problem_response(error)
    headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
    status = STATUS_LINE[response.status_code]
    return b"%b%bconnection: close\r\n\r\n%b" % (status, headers, bytes(response.body))
