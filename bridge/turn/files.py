"""Fetching a turn's files, and turning voice notes into text."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import structlog
from msgspec import Struct

from bridge.agents.functions import AsyncFunction
from bridge.agents.registry import Agents
from bridge.channels.base import ChannelError, Deferred, FetchesFiles, Refused, UnknownOutcome
from bridge.channels.network import BEFORE_READING
from bridge.history.codec import NewMessage
from bridge.runtime.file_budget import FileRoom
from bridge.store import Store, Tx, contents
from bridge.threads.answers import with_files
from bridge.threads.inputs import Said
from bridge.turn.beginning import Begun
from bridge.turn.transcripts import FileDeferred, transcript
from bridge.values.errors import StoreUnavailableError
from bridge.values.failures import describe
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import Attachment, File
from bridge.values.quotes import set_off

log = structlog.get_logger()

_FETCH_S = 60
_LAST_TRY_S = 0.1
_MOST_BYTES_A_TURN = 4 * MAX_FILE_BYTES


class Heard(Struct):
    """A turn's messages, as the agent gets them and as the history keeps them."""

    text: str
    files: list[File]
    messages: list[NewMessage]


class _NoRoomError(Exception):
    """A download has turned out larger than the room that there is for it now."""


async def hear(store: Store, agents: Agents, begun: Begun, room: FileRoom) -> Heard:
    texts, heard = [], Heard("", [], [])
    fetched = None
    for said in begun.inputs.said:
        message, text = said.message(), said.text
        if said.envelope.attachments:
            # All of them first, so that nothing is transcribed for a turn that is then put back.
            fetched = fetched or await _fetch_all(store, begun, room)
            own = fetched[said.record_id]
            text = await _text_with(
                store, begun, said, own, agents[begun.route.config.agent].transcribe
            )
            heard.files += (files := list(filter(None, own)))
            message = message._replace(content=with_files(text, files), ref=None)
        texts.append(text)
        heard.messages.append(message)
    heard.text = "\n".join(filter(None, texts))
    return heard


async def _text_with(
    store: Store,
    begun: Begun,
    said: Said,
    files: Sequence[File | None],
    transcribe: AsyncFunction | None,
) -> str:
    lines = [said.text]
    for place, (attachment, file) in enumerate(zip(said.envelope.attachments, files, strict=True)):
        if file is None:
            lines.append(f"[The file {attachment.name} could not be read.]")
        elif attachment.voice and transcribe:
            spoken = await transcript(store, begun, transcribe, f"{said.record_id}.{place}", file)
            lines.append(set_off(spoken) if said.envelope.forwarded else spoken)
    return "\n".join(filter(None, lines))


async def _fetch_all(store: Store, begun: Begun, room: FileRoom) -> dict[int, list[File | None]]:
    """Each message's files. One that cannot be had is None, and costs its message nothing else."""
    messages = begun.inputs.said
    refs = [ref for said in messages for ref in said.file_refs if ref]
    sizes = await store.query(_sizes, refs) if refs else []
    stated = [each.size or 0 for said in messages for each in said.envelope.attachments]
    # Mail states the size of a file that is stored too.
    expected = max(sum(sizes), sum(size for size in stated if size <= MAX_FILE_BYTES))
    await room.take(min(expected, _MOST_BYTES_A_TURN))
    fetched: dict[int, list[File | None]] = {}
    held = 0
    for said in messages:
        own = fetched[said.record_id] = []
        for attachment, ref in zip_longest(said.envelope.attachments, said.file_refs):
            try:
                if held > _MOST_BYTES_A_TURN - MAX_FILE_BYTES:
                    raise Refused(f"a turn takes at most {_MOST_BYTES_A_TURN // 2**20} MB of files")
                if ref and (data := (await store.query(contents.get, [ref])).get(ref)) is not None:
                    file = File(data=data, name=attachment.name, media_type=attachment.media_type)
                else:
                    file = await _download(begun, attachment, room, held)
            except StoreUnavailableError:
                raise
            except Exception as error:
                _put_back_if_it_may_pass(begun, error, store.clock())
                log.warning("file.unreadable", record=said.record_id, error=describe(error))
                own.append(None)
            else:
                own.append(file)
                held += len(file.data)
    room.add(held - room.size)
    return fetched


def _sizes(tx: Tx, refs: list[int]) -> list[int]:
    return [contents.size(tx, ref) for ref in refs]


def _put_back_if_it_may_pass(begun: Begun, error: Exception, now: float) -> None:
    """Once the turn's time for retries is up, its text is still worth an answer."""
    if isinstance(error, MemoryError):
        raise FileDeferred(reason="there was no memory for a file") from None
    if isinstance(error, Deferred | UnknownOutcome | TimeoutError):
        after_s = error.retry_after_s if isinstance(error, ChannelError) else None
        if now + (after_s or 0) + _LAST_TRY_S < begun.deadline(now):
            reason = f"a file could not be fetched: {describe(error)}"
            raise FileDeferred(after_s, reason=reason) from None


async def _download(begun: Begun, attachment: Attachment, room: FileRoom, held: int) -> File:
    """`held` is what the turn's other files take of its room."""
    channel = begun.route.channel
    if (attachment.size or 0) > MAX_FILE_BYTES:
        raise Refused(f"the file is larger than {MAX_FILE_BYTES // 2**20} MB")
    if not isinstance(channel, FetchesFiles):
        raise Refused("the channel cannot fetch files")
    needed = 0

    def make_room(size: int) -> None:
        """Some providers state no size. No connection is kept open through a wait for room."""
        nonlocal needed
        if (more := held + size - room.size) > 0 and not room.take_now(more):
            # An answer that has no length may stop here again.
            needed = MAX_FILE_BYTES if needed else size
            raise _NoRoomError

    token = BEFORE_READING.set(make_room)
    try:
        while True:
            with suppress(_NoRoomError):
                async with asyncio.timeout(_FETCH_S):
                    return await channel.fetch(attachment)
            # What it has read so far is gone, and so it waits behind the others.
            room.add(held - room.size)
            await room.take(needed)
    finally:
        BEFORE_READING.reset(token)
