"""Moving all that one generation holds to the end of another. The caller has locked both.

A content cannot change its owner, so each is copied, and the old generation's teardown erases the
first. Records keep their ids, by which the history and the other tables know them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, delete, select

from bridge.history import hosted
from bridge.history.codec import NewMessage
from bridge.history.publishing import Group
from bridge.history.tree import MessageRow, Tree, head_of, history_row
from bridge.store import Tx, contents
from bridge.store.tables.base import Id
from bridge.store.tables.context import feedback, quotes
from bridge.store.tables.copies import copies
from bridge.store.tables.history import LIVE
from bridge.store.tables.inbox import assignments, notes, waits
from bridge.store.tables.offers import offers
from bridge.store.tables.posts import posts
from bridge.store.tables.schedules import schedules
from bridge.store.tables.threads import authors, records
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import SET_MODE, GenerationRow, Place, list_under_routes
from bridge.threads.records import delete_generations_records, insert_records
from bridge.threads.staleness import Stale, mark_stale
from bridge.threads.state import inherit_states
from bridge.threads.waits import pass_on
from bridge.threads.work import Work
from bridge.values.frozen import replace

MOVED = (records, copies, feedback, notes, offers, posts, quotes, schedules, waits, assignments)
_OLD = bindparam("old", type_=Id)
_READ = {table: select(table).where(table.c.generation_id == _OLD) for table in MOVED}
_DROP = {t: delete(t).where(t.c.generation_id == _OLD) for t in MOVED if t is not records}
# Every number in these fields of a record's work is a ref.
_REF_ENDINGS = ("ref", "refs", "interim_elements")

Fields = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Heir:
    """The participant who takes the conversation over, and where they write."""

    place: Place
    sender: str
    generation_id: int


def selected_groups(tx: Tx, generation_id: int) -> list[list[MessageRow]]:
    """The history as its agent sees it. Other branches stay behind."""
    history = history_row(tx, generation_id)
    rows = Tree(tx, generation_id).rows(head_of(history)) if history else []
    live = (row for row in rows if row.state == LIVE and row.content is not None)
    return [list(group) for _, group in groupby(live, lambda row: row.depth - row.place)]


def interim_file_bytes(tx: Tx, generation_id: int) -> int:
    """A move holds these in memory, beside the history's files."""
    works = (Work.decode(row.work) for row in tx.all(_READ[records], old=generation_id))
    return sum(contents.size(tx, data) for work in works for *_, data in work.interim_file_refs)


def move_generation(
    tx: Tx,
    old: GenerationRow,
    heir: Heir,
    groups: Sequence[Sequence[tuple[MessageRow, NewMessage]]],
) -> None:
    """`groups` pairs each of `selected_groups` with its message, staged in the heir's history."""
    new_id, route = heir.generation_id, heir.place.route.name
    found = {table: [row._asdict() for row in tx.all(_READ[table], old=old.id)] for table in MOVED}
    for row in found[records]:
        row["work"] = row["work"] and from_json(row["work"])
    # A hand-off is passed on below, and the heir's own assignee stays.
    found[waits] = [row for row in found[waits] if row["id"] != old.id]
    if tx.first(_READ[assignments], old=new_id):
        found[assignments] = []
    refs = _copy_contents(tx, heir, [row for rows in found.values() for row in rows], groups)
    pass_on(tx, [old.id], new_id)
    delete_generations_records(tx, [old.id])
    for table, rows in found.items():
        moved = [_with_refs(row, lambda ref: refs.get(ref, ref)) for row in rows]
        for row in moved:
            row["generation_id"] = new_id
            if row.get("sender"):
                row["sender"] = heir.sender
            if row.get("work"):
                row["work"] = to_json(row["work"]).decode()
        if table is records:
            insert_records(tx, moved)
        else:
            tx.run(_DROP[table], old=old.id)
            tx.insert(table, moved)
    if member := heir.place.member:
        owned = {"generation_id": new_id, "sender": member}
        tx.insert(authors, [owned | {"record_id": row["id"]} for row in found[records]])
    shared = [Group(new_id, [_sharing(refs, *pair) for pair in group]) for group in groups]
    hosted.append_groups(tx, shared)
    inherit_states(tx, (old.id, old.sender or ""), (new_id, heir.sender), heir.place.person_id)
    if old.mode == "manual":
        tx.run(SET_MODE, id=new_id, mode="manual")
    list_under_routes(tx, {(new_id, route): next(tx.new_ids(1))})
    mark_stale(tx, new_id, Stale.THROUGHOUT)


def _copy_contents(
    tx: Tx,
    heir: Heir,
    rows: Sequence[Fields],
    groups: Sequence[Sequence[tuple[MessageRow, NewMessage]]],
) -> dict[int | None, int]:
    """The new ref of each. They are copied in order, since a later one has a higher ref."""
    wanted: set[int | None] = set(_history_refs(groups))

    def note(ref: int) -> int:
        wanted.add(ref)
        return ref

    for row in rows:
        _with_refs(row, note)
    values = contents.get(tx, wanted)
    for ref in values.keys() & {row.get("envelope_ref") for row in rows}:
        values[ref] = _readdressed(Envelope.decode(values[ref]), heir.place.address).encode()
    olds = sorted(filter(None, values))
    news = contents.put(tx, [(heir.generation_id, values[ref]) for ref in olds])
    return dict(zip(olds, news, strict=True))


def _history_refs(groups: Sequence[Sequence[tuple[MessageRow, object]]]) -> Iterator[int | None]:
    for row, _ in (pair for group in groups for pair in group):
        yield row.metadata_ref
        # A list of parts names its files, which have been stored anew.
        yield None if row.has_parts else row.content_ref


def _sharing(refs: dict[int | None, int], row: MessageRow, message: NewMessage) -> NewMessage:
    """What the history shared with a record, it still does, so that one erasure takes both."""
    ref = None if row.has_parts else refs[row.content_ref]
    return message._replace(ref=ref, metadata_ref=refs.get(row.metadata_ref))


def _with_refs(value: Any, change: Callable[[int], int], name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _with_refs(each, change, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_refs(each, change, name) for each in value]
    return change(value) if isinstance(value, int) and name.endswith(_REF_ENDINGS) else value


def _readdressed(envelope: Envelope, address: str) -> Envelope:
    """It gains no claims, since nobody had vouched for its sender when it was written."""
    sender = replace(envelope.sender, id=envelope.sender.id and address)
    return replace(envelope, target=replace(envelope.target, address=address), sender=sender)
