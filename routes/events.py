"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import structlog
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from bridge.values.failures import describe

log = structlog.get_logger()

# Well within the time that proxies keep a silent response open.
_HEARTBEAT_S = 15
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-accel-buffering", b"no"),
]


def event(name: str, data: object, event_id: str | None = None) -> bytes:
    """JSON has no raw line break, so no text can end an event or forge one."""
    head = f"id: {event_id}\nevent: {name}" if event_id else f"event: {name}"
    return b"%b\ndata: %b\n\n" % (head.encode(), to_json(data))


class EventStream(Response):
    """Ends with its events, when the reader leaves, or when `closing` is set. The next event is
    asked for only once the last is on its way, so a slow reader builds up no backlog."""

    def __init__(
        self, events: AsyncGenerator[bytes], closing: asyncio.Event, beat_s: float | None = None
    ) -> None:
        super().__init__()
        self._events, self._closing, self._beat_s = events, closing, beat_s or _HEARTBEAT_S

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": True})

        async def pump() -> None:
            try:
                async with aclosing(self._events) as events:
                    async for each in events:
                        await write(each)
            except Exception as error:
                # It is too late for a status. The reader sees an early end, and resumes.
                log.warning("stream.interrupted", error=describe(error))

        async def keep_alive() -> None:
            while not self._closing.is_set():
                await write(b":\n\n")
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), self._beat_s)

        async def await_departure() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        if scope["method"] != "HEAD":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(job()) for job in (pump, keep_alive, await_departure)]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in tasks:
                    task.cancel()
        await send({"type": "http.response.body"})
