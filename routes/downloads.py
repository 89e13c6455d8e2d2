"""Answers that are large: each has room in a budget from before it is read until it has been taken.

Callers with no key have a budget of their own, so that they cannot keep an operator waiting.
"""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import nullcontext
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse
from starlette.types import Scope

from bridge.gateway import Gateway
from bridge.runtime.file_budget import FileRoom
from bridge.threads.downloads import Download, Placeholders
from bridge.values.errors import NotFoundError
from bridge.values.messages import File

from .budgets import overloaded

ROOM_KEY = "threadbridge.room"
"""Where a request's scope has its room, which the application closes."""
WAIT_S = 10
TEXT_BYTES = 4 * 2**20
"""What a text is taken to need, until it has been made and can be counted."""

# A multiple of three, so that pieces can be put in base64 one by one.
_PIECE_BYTES = 3 * 2**17
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


async def take_room(gateway: Gateway, scope: Scope, size: int, *, keyed: bool) -> FileRoom:
    budget = gateway.keyed_downloads if keyed else gateway.open_downloads
    route = scope.get("path_params", {}).get("route", "")
    room = scope[ROOM_KEY] = FileRoom(budget, route, nullcontext)
    try:
        await asyncio.wait_for(room.take(size), WAIT_S)
    except TimeoutError:
        raise overloaded() from None
    return room


async def file_response(
    gateway: Gateway, scope: Scope, download: Download | None, *, keyed: bool
) -> Response:
    """Participants choose a file's name and type, so it is never run as part of our origin."""
    if not (file := await read_in_room(gateway, scope, download, keyed=keyed)):
        raise NotFoundError("there is no such file")
    named = _MEDIA_TYPE.match(file.media_type)
    media_type = named[0] if named else "application/octet-stream"
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Length": str(len(file.data)),
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    if len(file.data) <= _PIECE_BYTES:
        return Response(file.data, 200, headers, media_type)
    return StreamingResponse(_pieces(file.data), 200, headers, media_type)


async def read_in_room(
    gateway: Gateway, scope: Scope, download: Download | None, *, keyed: bool
) -> File | None:
    if download is None:
        return None
    room = await take_room(gateway, scope, download.size, keyed=keyed)
    if file := await download.read():
        room.add(len(file.data) - room.size)
    return file


async def with_files(document: bytes, files: Placeholders, room: FileRoom) -> AsyncIterator[bytes]:
    """JSON with each file's base64 in its place. One file is in memory at a time."""
    room.add(len(document) - room.size)
    for text, download in files.split(document):
        async for piece in _pieces(text):
            yield piece
        if download:
            await room.take(download.size)
            async for piece in _pieces(await _data_of(download)):
                yield b64encode(piece)
            room.add(-download.size)


async def _data_of(download: Download) -> bytes:
    file = await download.read()
    return file.data if file else b""


async def _pieces(data: bytes) -> AsyncIterator[bytes]:
    """The server takes the next only once the client has taken the last."""
    for start in range(0, len(data), _PIECE_BYTES):
        yield data[start : start + _PIECE_BYTES]
