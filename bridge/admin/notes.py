"""Reading, writing and deleting a thread's notes."""

import secrets

from sqlalchemy import bindparam, select

from bridge.erasure.redaction import require_generation
from bridge.intake.admission import already_seen
from bridge.runtime.callers import Caller
from bridge.store import Tx
from bridge.store.pages import Page
from bridge.store.tables.threads import generations, seen
from bridge.threads import notes
from bridge.threads.generations import IS_OPEN, OPEN_OF_THREADS
from bridge.threads.names import ThreadName
from bridge.threads.notes import Note
from bridge.values.errors import ConflictError, ForbiddenError

_EARLIER = select(generations).where(generations.c.context_of == bindparam("person_id"), IS_OPEN)


def read_notes(tx: Tx, thread: ThreadName, cursor: int | None, limit: int) -> Page[Note]:
    return notes.list_notes(tx, list(_noted_on(tx, thread)), cursor, limit)


def write_note(tx: Tx, caller: Caller, thread: ThreadName, text: str, key: str | None) -> Note:
    """A `key` makes a retry safe."""
    owner = require_generation(tx, thread).id
    digest = tx.digest("note", str(owner), caller.name, key or secrets.token_hex(16))
    if not (note_id := already_seen(tx, [digest]).get(digest)):
        note_id = notes.add_note(tx, owner, caller.name, text)
        tx.insert(seen, [{"digest": digest, "record_id": note_id, "at": tx.now}])
    note = notes.find_note(tx, [owner], note_id)
    if note is None or note.text != text:
        raise ConflictError("this id was used for another note", code="id_reused")
    return note


def delete_note(tx: Tx, caller: Caller, thread: ThreadName, note_id: int) -> list[str]:
    """One that is already gone is no error. Returns the digests of the threads that may have had
    it, for a restore to look in. The caller scrubs."""
    owners = _noted_on(tx, thread)
    note = notes.find_note(tx, list(owners), note_id)
    if note and note.author != caller.name and "write" not in caller.grants:
        raise ForbiddenError("deleting someone else's note needs the write grant")
    notes.erase_notes(tx, list(owners), [note_id])
    return list(owners.values())


def _noted_on(tx: Tx, thread: ThreadName) -> dict[int, str]:
    """The generations whose notes a thread shows, with their digests. A person's also shows those
    from before the link."""
    rows = tx.all(OPEN_OF_THREADS, threads=[thread.digest])
    if thread.person_id:
        rows += tx.all(_EARLIER, person_id=thread.person_id)
    return {row.id: row.thread for row in rows}
