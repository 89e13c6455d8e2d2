"""The door that streams a reply."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response

from bridge.admin.streams import Delta, Notice, Position, Reset, Streams
from bridge.threads.views import Record
from bridge.values.errors import InvalidRequestError, NotFoundError

from .door import CONVERSATION, Call, Doors, row_id
from .events import EventStream, event
from .messages import erased_record

doors = Doors()

_END = "end"
_POSITION = re.compile(r"([0-9]{1,9}):([0-9]{1,9})")


@doors("GET", f"{CONVERSATION}/messages/{{message_id}}/stream", "send", "read", statuses=(200, 204))
async def stream_message(call: Call, route: str, message_id: str) -> Response:
    """Stream a message's reply as server-sent events, ending with its record."""
    record = await call.gateway.records.get(row_id(message_id, "message"))
    if record is None or record.route != route:
        raise NotFoundError("there is no such message")
    last = call.request.headers.get("last-event-id", "").strip() or "0:0"
    if last == _END:
        # The standard's way to stop an EventSource from reconnecting for ever.
        return Response(status_code=204)
    if not (found := _POSITION.fullmatch(last)):
        raise InvalidRequestError("Last-Event-ID is not an id that this door gave")
    streams = call.gateway.streams
    shown = Position(int(found[1]), int(found[2]))
    return EventStream(_events(streams, record, shown), streams.closing)


async def _events(streams: Streams, first: Record, shown: Position) -> AsyncGenerator[bytes]:
    record_id = int(first.message_id)
    last = erased_record(record_id, first.thread_id)
    async with aclosing(streams.follow(record_id, shown)) as steps:
        async for step in steps:
            match step:
                case Delta(text, (attempt, offset)):
                    yield event("delta", {"text": text}, f"{attempt}:{offset}")
                case Reset():
                    yield event("reset", {}, "0:0")
                case Notice(text):
                    yield event("notice", {"text": text})
                case Record():
                    last = step
    yield event("record", last, _END)
