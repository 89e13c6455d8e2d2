"""The store operation that keeps a running turn's steps, behind the same fence as its commit."""

from dataclasses import dataclass

from bridge.history import hosted
from bridge.store import Tx, contents, passes_over
from bridge.threads.records import RecordRow, amend_records
from bridge.threads.work import Work
from bridge.turn.beginning import Begun
from bridge.turn.committing import standing
from bridge.values.frozen import replace


class ShutOut(BaseException):
    """Ends a run that may store nothing more. Not an Exception, so that no agent goes on."""


@dataclass(slots=True)
class NewSteps:
    begun: Begun
    encoded: list[bytes]
    revision: int | None
    """That of the history which they were made from. Results are kept whatever it has become."""
    tried: bool = False
    """A write that failed may yet have committed."""


@passes_over(lambda _, items: [[item.begun.record.thread] for item in items])
def store_steps(tx: Tx, items: list[NewSteps]) -> list[bool]:
    """Say for each whether its run still stands."""
    turns = [item.begun for item in items]
    rows = standing(tx, turns)
    revisions = hosted.revisions(tx, [begun.record.generation_id for begun in turns])
    stands = [
        item.begun.is_latest(rows.get(item.begun.record.id))
        and item.revision in (None, revisions.get(item.begun.record.generation_id))
        for item in items
    ]
    kept = [
        (item.begun.record, value)
        for item, ok in zip(items, stands, strict=True)
        if ok and not _stored_already(tx, item, rows[item.begun.record.id])
        for value in item.encoded
    ]
    refs = contents.put(tx, [(record.generation_id, value) for record, value in kept])
    works: dict[int, Work] = {}
    for (record, _), ref in zip(kept, refs, strict=True):
        work = works.get(record.id) or Work.decode(rows[record.id].work)
        works[record.id] = replace(work, step_refs=(*work.step_refs, ref))
    amend_records(tx, "work", {record_id: work.encode() for record_id, work in works.items()})
    return stands


def _stored_already(tx: Tx, item: NewSteps, row: RecordRow) -> bool:
    tried, item.tried = item.tried, True
    refs = Work.decode(row.work).step_refs if tried else ()
    return {*item.encoded} <= {*contents.get(tx, refs).values()}
