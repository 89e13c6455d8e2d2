"""Outgoing files, for providers that take no upload: they fetch a URL, or show its link."""

from functools import partial

from starlette.responses import Response

from bridge.delivery.outbox import outgoing_file, outgoing_size
from bridge.delivery.sender import FILE_PURPOSE, LINK_PURPOSE
from bridge.gateway import Gateway
from bridge.threads.downloads import Download

from .door import Call, Doors

doors = Doors()

# A provider may queue a message for hours before it fetches the media.
_LINK_LASTS_S = 12 * 3600


async def linked_file(gateway: Gateway, token: str) -> Download | None:
    sealer = gateway.sealer
    part_id = sealer.ready and (
        sealer.unseal(FILE_PURPOSE, token, max_age_s=_LINK_LASTS_S)
        or sealer.unseal(LINK_PURPOSE, token)
    )
    if not part_id:
        return None
    query = gateway.store.query
    size = await query(outgoing_size, int(part_id))
    return Download(size, partial(query, outgoing_file, int(part_id)))


@doors("GET", "/files/{token}")
async def get_outgoing_file(call: Call, token: str) -> Response:
    """Fetch a file by the signed link that its provider was given."""
    return await call.send_file(await linked_file(call.gateway, token))
