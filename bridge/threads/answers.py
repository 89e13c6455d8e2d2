"""An answer that is more than text, as the history holds it."""

from collections.abc import Sequence

from pydantic_core import to_json

from bridge.history import assets, hosted
from bridge.history.codec import NewMessage, StoredMedia
from bridge.history.storage import Storage
from bridge.store import Tx
from bridge.threads.ids import history_id
from bridge.threads.records import RecordRow
from bridge.values.history import Content, MediaPart, TextPart
from bridge.values.messages import File, Reply


def with_files(text: str, files: Sequence[File]) -> Content:
    if not files:
        return text
    media = [
        MediaPart(media_type=file.media_type, name=file.name, data=file.data) for file in files
    ]
    return [TextPart(text), *media] if text else media


def answer_message(record_id: int, reply: Reply, **notes: str) -> NewMessage:
    content = with_files(reply.text, reply.files)
    metadata = {**notes, **reply.elements()} or None
    return NewMessage(history_id(record_id, "reply"), "assistant", content, metadata)


def annotated(message: NewMessage, **notes: object) -> NewMessage:
    """With more metadata. It may have been staged, but its metadata may not have been stored."""
    metadata = {**(message.metadata or {}), **notes}
    encoded = message.encoded and message.encoded._replace(metadata=to_json(metadata))
    return message._replace(metadata=metadata, encoded=encoded)


def stored_as(message: NewMessage, text_ref: int | None, elements_ref: int | None) -> NewMessage:
    """The message, sharing what its record has stored."""
    plain = isinstance(message.content, str)
    return message._replace(ref=text_ref if plain else None, metadata_ref=elements_ref)


def answer_files(tx: Tx, row: RecordRow) -> Sequence[StoredMedia]:
    if row.status != "answered":
        return ()
    found = hosted.find_message(tx, row.generation_id, history_id(row.id, "reply"))
    content = found.message.content if found and found.message else ()
    return () if isinstance(content, str) else [p for p in content if isinstance(p, StoredMedia)]


async def load_file(storage: Storage, generation_id: int, media: StoredMedia) -> File | None:
    """None if it has been erased meanwhile."""
    for data in (await assets.load(storage, generation_id, [media.key])).values():
        return File(data=data, name=media.name or "file", media_type=media.media_type)
    return None
