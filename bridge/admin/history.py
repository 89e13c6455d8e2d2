"""A gateway thread's history, as the doors show it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from bridge.history import pages
from bridge.history.codec import StoredMedia
from bridge.history.handle import Handle
from bridge.history.hosted import find_message
from bridge.history.storage import Storage
from bridge.store import Row, Store, Tx
from bridge.store.contents import value_of
from bridge.store.tables.threads import generations
from bridge.threads.downloads import Download, download_of
from bridge.threads.generations import OPEN_ID
from bridge.threads.names import ThreadName
from bridge.values.errors import NotFoundError
from bridge.values.history import (
    ContentPart,
    Entry,
    MediaPart,
    Outline,
    ReasoningPart,
    Role,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    Variant,
)

_OPEN_GENERATION = OPEN_ID.add_columns(value_of(generations.c.thread_id_ref).label("thread_id"))


class MediaNote(BaseModel):
    type: Literal["media"] = "media"
    media_type: str
    name: str | None
    url: str | None
    ref: str | None
    part: int | None
    """Set if the gateway holds the bytes: what the file door takes, with the message's id."""


ShownPart = TextPart | MediaNote | ToolCallPart | ToolResultPart | ReasoningPart


class HistoryEntry(BaseModel):
    kind: Literal["message", "removed", "redacted"]
    id: str
    parent_id: str | None
    timestamp: datetime | None
    role: Role | None
    content: str | list[ShownPart] | None
    metadata: Any
    variant: Variant | None


class HistoryPage(BaseModel):
    """A path, oldest first. Pass `cursor` as `before` for the page ahead of this one."""

    thread_id: str
    revision: str
    head: str | None
    entries: list[HistoryEntry]
    cursor: str | None


def read_page(
    tx: Tx, thread: ThreadName, at: str | None, before: str | None, limit: int | None
) -> HistoryPage:
    snapshot = pages.read(tx, handle_of(tx, thread), at, before, limit).snapshot
    return HistoryPage(
        thread_id=thread.thread_id,
        revision=snapshot.revision,
        head=snapshot.head,
        entries=list(map(_shown, snapshot.entries)),
        cursor=snapshot.cursor,
    )


def read_tree(tx: Tx, thread: ThreadName) -> Outline:
    return pages.outline(tx, handle_of(tx, thread))


async def find_file(
    store: Store, storage: Storage, thread: ThreadName, message_id: str, number: int
) -> Download | None:
    def find(tx: Tx) -> tuple[int, StoredMedia]:
        generation = _generation(tx, thread)
        found = generation and find_message(tx, generation.id, message_id)
        if generation and found and found.message:
            for part in found.message.content[number : number + 1]:
                if isinstance(part, StoredMedia):
                    return generation.id, part
        raise NotFoundError("there is no such file")

    return await download_of(storage, *await store.query(find))


def handle_of(tx: Tx, thread: ThreadName) -> Handle:
    """The caller may have used an alias, or another spelling of the address."""
    generation = _generation(tx, thread)
    return Handle(generation.thread_id.decode() if generation else thread.thread_id)


def _generation(tx: Tx, thread: ThreadName) -> Row | None:
    return tx.first(_OPEN_GENERATION, thread=thread.digest)


def _shown(entry: Entry) -> HistoryEntry:
    content = entry.content
    return HistoryEntry(
        kind=entry.kind,
        id=entry.id,
        parent_id=entry.parent_id,
        timestamp=entry.timestamp,
        role=entry.role,
        content=content
        if isinstance(content, str | None)
        else [_shown_part(*each) for each in enumerate(content)],
        metadata=entry.metadata,
        variant=entry.variant,
    )


def _shown_part(number: int, part: ContentPart) -> ShownPart:
    if not isinstance(part, MediaPart):
        return part
    stored = number if isinstance(part, StoredMedia) else None
    return MediaNote(
        media_type=part.media_type, name=part.name, url=part.url, ref=part.ref, part=stored
    )
