"""Outgoing files, for providers that take no upload: they fetch a URL, or show its link."""

import re
from urllib.parse import quote

from starlette.responses import Response

from bridge.delivery.outbox import outgoing_file
from bridge.delivery.sender import FILE_PURPOSE, LINK_PURPOSE
from bridge.gateway import Gateway
from bridge.values.errors import NotFoundError
from bridge.values.messages import File

from .door import Call, Doors

doors = Doors()

# A provider may queue a message for hours before it fetches the media.
_LINK_LASTS_S = 12 * 3600
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


def file_response(file: File) -> Response:
    """Participants choose a file's name and type, so it is never run as part of our origin."""
    media_type = _MEDIA_TYPE.match(file.media_type)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(
        file.data, 200, headers, media_type[0] if media_type else "application/octet-stream"
    )


async def linked_file(gateway: Gateway, token: str) -> File | None:
    sealer = gateway.sealer
    part_id = sealer.ready and (
        sealer.unseal(FILE_PURPOSE, token, max_age_s=_LINK_LASTS_S)
        or sealer.unseal(LINK_PURPOSE, token)
    )
    return await gateway.store.query(outgoing_file, int(part_id)) if part_id else None


@doors("GET", "/files/{token}")
async def get_outgoing_file(call: Call, token: str) -> Response:
    """Fetch a file by the signed link that its provider was given."""
    if not (file := await linked_file(call.gateway, token)):
        raise NotFoundError("there is no such file")
    return file_response(file)
