"""Fetching a turn's files, and turning voice notes into text."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from bridge.agents.functions import AsyncFunction
from bridge.agents.registry import Agents
from bridge.channels.base import Deferred, FetchesFiles, Refused, UnknownOutcome
from bridge.history.codec import NewMessage
from bridge.store import Store, contents
from bridge.threads.inputs import Said
from bridge.turn.beginning import Begun
from bridge.values.errors import StoreUnavailableError
from bridge.values.failures import describe
from bridge.values.history import Content, MediaPart, TextPart
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import Attachment, File

log = structlog.get_logger()

_FETCH_S = 60
_RETRY_AFTER_S = (0.5, 2)
_MOST_BYTES_A_TURN = 4 * MAX_FILE_BYTES


@dataclass(slots=True)
class Heard:
    """A turn's messages, as the agent gets them and as the history keeps them."""

    text: str
    files: list[File]
    messages: list[NewMessage]


async def hear(store: Store, agents: Agents, begun: Begun) -> Heard:
    texts, heard = [], Heard("", [], [])
    for said in begun.inputs.said:
        message, text = said.message(), said.text
        if said.envelope.attachments:
            held = len(heard.files)
            text = await _open_attachments(store, agents, begun, said, heard.files)
            message = message._replace(content=with_files(text, heard.files[held:]), ref=None)
        texts.append(text)
        heard.messages.append(message)
    heard.text = "\n".join(filter(None, texts))
    return heard


def with_files(text: str, files: Sequence[File]) -> Content:
    if not files:
        return text
    media = [
        MediaPart(media_type=file.media_type, name=file.name, data=file.data) for file in files
    ]
    return [TextPart(text), *media] if text else media


async def _open_attachments(
    store: Store, agents: Agents, begun: Begun, said: Said, files: list[File]
) -> str:
    """Add the message's files to `files`, and return its text with what they add to it. A file
    that cannot be had costs the message nothing else."""
    transcribe = agents[begun.route.config.agent].transcribe
    inline = await store.query(contents.get, said.file_refs) if said.file_refs else {}
    refs = dict(enumerate(said.file_refs))
    lines = [said.text]
    for number, attachment in enumerate(said.envelope.attachments):
        try:
            if sum(len(file.data) for file in files) > _MOST_BYTES_A_TURN - MAX_FILE_BYTES:
                raise Refused(f"a turn takes at most {_MOST_BYTES_A_TURN // 2**20} MB of files")
            files.append(await _fetch(begun, attachment, inline.get(refs.get(number) or 0)))
        except StoreUnavailableError:
            raise
        except Exception as error:
            log.warning("file.unreadable", record=said.record_id, error=describe(error))
            lines.append(f"[The file {attachment.name} could not be read.]")
            continue
        if attachment.voice and transcribe:
            lines.append(await _transcript(transcribe, files[-1], said.record_id))
    return "\n".join(filter(None, lines))


async def _transcript(transcribe: AsyncFunction, file: File, record_id: int) -> str:
    try:
        return str(await transcribe(file) or "")
    except Exception as error:
        log.warning("file.untranscribed", record=record_id, error=describe(error))
        return "[The voice note could not be transcribed.]"


async def _fetch(begun: Begun, attachment: Attachment, inline: bytes | None) -> File:
    channel = begun.route.channel
    if inline is not None:
        return File(data=inline, name=attachment.name, media_type=attachment.media_type)
    if (attachment.size or 0) > MAX_FILE_BYTES:
        raise Refused(f"the file is larger than {MAX_FILE_BYTES // 2**20} MB")
    if not isinstance(channel, FetchesFiles):
        raise Refused("the channel cannot fetch files")
    async with asyncio.timeout(_FETCH_S):
        for wait_s in _RETRY_AFTER_S:
            try:
                return await channel.fetch(attachment)
            except (Deferred, UnknownOutcome) as error:
                await asyncio.sleep(error.retry_after_s or wait_s)
        return await channel.fetch(attachment)
