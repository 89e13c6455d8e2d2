"""An answer that is more than text, as the history holds it, or its record until it is sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from bridge.history import hosted
from bridge.history.codec import NewMessage, StoredMedia
from bridge.store import Tx, contents
from bridge.threads.envelopes import read_envelope
from bridge.threads.ids import history_id
from bridge.threads.records import RecordRow
from bridge.threads.work import Work
from bridge.values.history import Content, MediaPart, TextPart
from bridge.values.messages import File, Reply

Values = Mapping[int | None, bytes]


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


@dataclass(frozen=True, slots=True)
class RecordFile:
    """One that the history does not have: of an interim message, or a send that has not left."""

    name: str
    media_type: str
    ref: int | None
    bound_for: str | None = None
    """The message of the history that takes it over when its record closes."""
    namesakes: int = 0
    """How many files ahead of it have its name. Others may be left out of that message."""

    def read(self, tx: Tx) -> File | None:
        for data in contents.get(tx, [self.ref]).values():
            return File(data=data, name=self.name, media_type=self.media_type)
        return None

    def moved(self, tx: Tx, generation_id: int) -> StoredMedia | None:
        stored = stored_media(tx, generation_id, self.bound_for) if self.bound_for else ()
        alike = [each for each in stored if each.name == self.name]
        return alike[self.namesakes] if self.namesakes < len(alike) else None


def store_record_files(tx: Tx, generation_id: int, files: Sequence[File]) -> tuple[int, ...]:
    """Each is two contents: its name and type, then its bytes."""
    values = (value for f in files for value in (to_json([f.name, f.media_type]), f.data))
    return tuple(contents.put(tx, [(generation_id, value) for value in values]))


def unsent_files(tx: Tx, row: RecordRow) -> list[RecordFile]:
    refs = Work.decode(row.work).file_refs if row.kind == "operator" else ()
    pairs = zip(refs[::2], refs[1::2], strict=True)
    return _named(pairs, contents.get(tx, refs[::2]), history_id(row.id, "reply"))


def interim_files(work: Work, text_ref: int | None, values: Values) -> list[RecordFile]:
    """Those of one interim message. `values` has the record's `interim_words`."""
    return _named((refs[1:] for refs in work.interim_file_refs if refs[0] == text_ref), values)


def interim_files_by_place(tx: Tx, row: RecordRow) -> list[list[RecordFile]]:
    work = Work.decode(row.work)
    values = contents.get(tx, work.interim_words if work.interim_file_refs else ())
    return [interim_files(work, ref, values) for ref in work.interim_refs if ref in values]


def interim_file(tx: Tx, row: RecordRow, place: int, number: int) -> RecordFile | None:
    for files in interim_files_by_place(tx, row)[place : place + 1]:
        for file in files[number : number + 1]:
            return file
    return None


def own_file(tx: Tx, row: RecordRow, number: int) -> RecordFile | None:
    """Until its turn has ended, a file that came with its message is kept with the record."""
    for ref in Work.decode(row.work).file_refs[number : number + 1]:
        if contents.get_starts(tx, [ref], 1):
            *ahead, sent = read_envelope(tx, row).attachments[: number + 1]
            namesakes = sum(each.name == sent.name for each in ahead)
            return RecordFile(sent.name, sent.media_type, ref, history_id(row.id), namesakes)
    return None


def _named(
    pairs: Iterable[tuple[int | None, int | None]], names: Values, bound_for: str | None = None
) -> list[RecordFile]:
    found: list[RecordFile] = []
    for named, data in pairs:
        if named in names:
            name, media_type = from_json(names[named], cache_strings=False)
            namesakes = sum(each.name == name for each in found)
            found.append(RecordFile(name, media_type, data, bound_for, namesakes))
    return found


def answer_files(tx: Tx, row: RecordRow) -> Sequence[StoredMedia | RecordFile]:
    if row.status != "answered":
        return unsent_files(tx, row)
    return stored_media(tx, row.generation_id, history_id(row.id, "reply"))


def stored_media(tx: Tx, generation_id: int, message_id: str) -> list[StoredMedia]:
    found = hosted.find_message(tx, generation_id, message_id)
    content = found.message.content if found and found.message else ()
    return [] if isinstance(content, str) else [p for p in content if isinstance(p, StoredMedia)]
