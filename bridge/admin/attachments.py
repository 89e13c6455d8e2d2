"""A message's files that no turn has put in the history, as while it waits on a question."""

import asyncio
from functools import partial

from bridge.channels.base import ChannelError, FetchesFiles, Refused
from bridge.history.storage import Storage
from bridge.runtime.routing import Routing
from bridge.store import Tx, contents
from bridge.threads.answers import RecordFile, own_file
from bridge.threads.downloads import Download, download_of
from bridge.threads.envelopes import read_envelope
from bridge.threads.ids import parse_id
from bridge.threads.names import ThreadName
from bridge.threads.records import RecordRow, live_records
from bridge.values.errors import NotFoundError, UnavailableError
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import Attachment, File

_FETCH_S = 15


async def find_attachment(
    storage: Storage, routing: Routing, thread: ThreadName, message_id: str, number: int
) -> Download | None:
    """One that did not come with its message is fetched from the provider, and is not stored."""
    wanted = thread, parse_id(message_id) or 0, number
    record, attachment, kept = await storage.store.query(_find, *wanted)
    if kept:
        return await download_of(storage, record.generation_id, kept)
    channel = (await routing.get(record.route)).channel
    if not isinstance(channel, FetchesFiles) or (attachment.size or 0) > MAX_FILE_BYTES:
        raise NotFoundError("this file cannot be fetched")
    return Download(attachment.size or MAX_FILE_BYTES, partial(_fetch, channel, attachment))


async def _fetch(channel: FetchesFiles, attachment: Attachment) -> File:
    try:
        async with asyncio.timeout(_FETCH_S):
            return await channel.fetch(attachment)
    except Refused:
        raise NotFoundError("the provider no longer gives this file") from None
    except (ChannelError, TimeoutError):
        raise UnavailableError("the provider does not give the file just now") from None


def _find(
    tx: Tx, thread: ThreadName, record_id: int, number: int
) -> tuple[RecordRow, Attachment, RecordFile | None]:
    record = live_records(tx, [record_id]).get(record_id)
    # The provider may still have the files of a message that has been erased here.
    if record and record.thread == thread.digest and contents.get(tx, [record.text_ref]):
        for attachment in read_envelope(tx, record).attachments[number : number + 1]:
            return record, attachment, own_file(tx, record, number)
    raise NotFoundError("there is no such file")
