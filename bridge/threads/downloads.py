"""Files that have been found and not yet read, so that a door can first make room for each."""

import re
import secrets
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

from bridge.history import assets
from bridge.history.codec import StoredMedia
from bridge.history.storage import Storage
from bridge.store import contents
from bridge.threads.answers import RecordFile
from bridge.values.messages import File


@dataclass(frozen=True, slots=True)
class Download:
    size: int
    read: Callable[[], Awaitable[File | None]]
    """It gives None if the file has been erased meanwhile."""


class Placeholders:
    """Stand-ins for the files of a document, which no participant's text can pass for."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(16)
        self._downloads: list[Download] = []

    async def add(self, download: Download) -> str:
        if not download.size:
            # It may be one that its store has lost, which is best said before an answer begins.
            await download.read()
        self._downloads.append(download)
        return f"{self._mark}{len(self._downloads) - 1}"

    def split(self, document: bytes) -> Iterator[tuple[bytes, Download | None]]:
        """Each stretch of it, with the file that follows."""
        start = 0
        for found in re.finditer(rb"%b([0-9]+)" % self._mark.encode(), document):
            yield document[start : found.start()], self._downloads[int(found[1])]
            start = found.end()
        yield document[start:], None


async def download_of(
    storage: Storage, generation_id: int, file: RecordFile | StoredMedia
) -> Download | None:
    if isinstance(file, RecordFile):
        size = await storage.store.query(contents.size, file.ref)
        return Download(size, partial(_read, storage, generation_id, file))
    for found in (await assets.locate(storage, generation_id, [file.key])).values():
        return Download(found.size, partial(_load, storage, generation_id, file))
    return None


async def _read(storage: Storage, generation_id: int, file: RecordFile) -> File | None:
    """Its record may have closed since it was found."""
    if kept := await storage.store.query(file.read):
        return kept
    moved = await storage.store.query(file.moved, generation_id)
    return await _load(storage, generation_id, moved) if moved else None


async def _load(storage: Storage, generation_id: int, media: StoredMedia) -> File | None:
    for data in (await assets.load(storage, generation_id, [media.key])).values():
        return File(data=data, name=media.name or "file", media_type=media.media_type)
    return None
