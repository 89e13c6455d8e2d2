"""A message's files that no turn has put in the history, as while it waits on a question."""

import asyncio

from bridge.channels.base import ChannelError, FetchesFiles, Refused
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx, contents
from bridge.threads.envelopes import read_envelope
from bridge.threads.ids import parse_id
from bridge.threads.names import ThreadName
from bridge.threads.records import live_records
from bridge.threads.work import Work
from bridge.values.errors import NotFoundError, UnavailableError
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import Attachment, File

_FETCH_S = 15


async def read_attachment(
    store: Store, routing: Routing, thread: ThreadName, message_id: str, number: int
) -> File:
    """One that did not come with its message is fetched from the provider, and is not stored."""
    route, attachment, data = await store.query(_find, thread, parse_id(message_id) or 0, number)
    if data is not None:
        return File(data=data, name=attachment.name, media_type=attachment.media_type)
    channel = (await routing.get(route)).channel
    if not isinstance(channel, FetchesFiles) or (attachment.size or 0) > MAX_FILE_BYTES:
        raise NotFoundError("this file cannot be fetched")
    try:
        async with asyncio.timeout(_FETCH_S):
            return await channel.fetch(attachment)
    except Refused:
        raise NotFoundError("the provider no longer gives this file") from None
    except (ChannelError, TimeoutError):
        raise UnavailableError("the provider does not give the file just now") from None


def _find(
    tx: Tx, thread: ThreadName, record_id: int, number: int
) -> tuple[str, Attachment, bytes | None]:
    record = live_records(tx, [record_id]).get(record_id)
    # The provider may still have the files of a message that has been erased here.
    if record and record.thread == thread.digest and contents.get(tx, [record.text_ref]):
        refs = Work.decode(record.work).file_refs[number : number + 1]
        for attachment in read_envelope(tx, record).attachments[number : number + 1]:
            return record.route, attachment, next(iter(contents.get(tx, refs).values()), None)
    raise NotFoundError("there is no such file")
