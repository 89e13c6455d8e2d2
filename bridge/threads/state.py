"""Declared state: whose it is, reading it and writing it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, select

from bridge.store import Row, Tx, contents
from bridge.store.sql import among, upsert
from bridge.store.tables.threads import states

NOBODY = 0
"""The subject, and the owner in `contents`, of an unlinked participant's own state."""

_OF_SUBJECTS = select(states).where(among(states.c.subject, "subjects"))
_OF_SENDERS = select(states).where(among(states.c.sender, "senders"))
_SET = upsert(states)
_UNSET = delete(states).where(
    states.c.subject == bindparam("subject"),
    states.c.sender == bindparam("sender"),
    states.c.key == bindparam("key"),
)

Slot = tuple[int, str, str]
"""(subject, sender, key)"""
StateChange = tuple[str, Slot, bytes | None, str | None]


@dataclass(slots=True)
class StoredState:
    route: str
    slots: dict[str, Slot]
    values: dict[str, bytes]


def slots_for(
    declared: Mapping[str, str], generation_id: int, person_id: int | None, sender: str, group: bool
) -> dict[str, Slot]:
    # A group never sees what the agent knows of someone from their direct conversations.
    personal = (
        (generation_id, sender) if group else (person_id, "") if person_id else (NOBODY, sender)
    )
    return {
        key: (*(personal if scope == "person" else (generation_id, "")), key)
        for key, scope in declared.items()
    }


def load_states(tx: Tx, wanted: Sequence[StoredState]) -> None:
    refs = _refs(tx, [slot for state in wanted for slot in state.slots.values()])
    values = contents.get(tx, refs.values())
    for state in wanted:
        state.values = {
            key: values[refs[slot]] for key, slot in state.slots.items() if slot in refs
        }


def save_states(tx: Tx, changes: Sequence[StateChange]) -> None:
    """Write (route, slot, JSON, writer) changes. None removes a key. Only a person's value has a
    writer: the sender in whose turn it changed."""
    contents.erase(tx, _refs(tx, [slot for _, slot, _, _ in changes]).values())
    refs = contents.put_some(tx, [(slot[0], value) for _, slot, value, _ in changes])
    rows = [
        {"subject": subject, "sender": sender, "key": key, "route": route, "value_ref": ref}
        | {"written_at": tx.now, "writer": writer}
        for (route, (subject, sender, key), _, writer), ref in zip(changes, refs, strict=True)
    ]
    tx.each(_SET, [row for row in rows if row["value_ref"]])
    tx.each(_UNSET, [row for row in rows if not row["value_ref"]])


def adopt_states(tx: Tx, person_id: int, senders: list[str], absorbed: list[int]) -> None:
    """Give a person the state of those who join them. Where several have a key the person's own
    value stands, or else the newest; the others stay where they were."""
    taken = {row.key for row in tx.all(_OF_SUBJECTS, subjects=[person_id])}
    rows = [row for row in tx.all(_OF_SENDERS, senders=senders) if row.subject == NOBODY]
    rows += tx.all(_OF_SUBJECTS, subjects=absorbed)
    newest = {row.key: row for row in sorted(rows, key=lambda row: row.written_at)}
    moving = [
        row._replace(writer=row.sender or row.writer)
        for key, row in newest.items()
        if key not in taken
    ]
    _move(tx, moving, subject=person_id, sender="")


def inherit_states(
    tx: Tx, old: tuple[int, str], new: tuple[int, str], person_id: int | None
) -> None:
    """Each is a generation and its sender. The new ones get the values that they have no key of."""
    rows = [row for row in tx.all(_OF_SUBJECTS, subjects=[old[0]]) if not row.sender]
    rows += (own := [row for row in tx.all(_OF_SENDERS, senders=[old[1]]) if row.subject == NOBODY])
    scopes = [{row.key: "person" if row.sender else "thread"} for row in rows]
    slots = [
        s for each in scopes for s in slots_for(each, new[0], person_id, new[1], False).values()
    ]
    taken, values = _refs(tx, slots), contents.get(tx, [row.value_ref for row in rows])
    changes: list[StateChange] = [
        (row.route, slot, values[row.value_ref], new[1] if slot[0] == person_id else None)
        for row, slot in zip(rows, slots, strict=True)
        if slot not in taken
    ]
    save_states(tx, changes + [(row.route, (NOBODY, old[1], row.key), None, None) for row in own])


def refile_states(tx: Tx, sender: str, under: str) -> None:
    """Move a sender's state to another digest, replacing what is there."""
    rows = tx.all(_OF_SENDERS, senders=[sender])
    contents.erase(tx, _refs(tx, [(row.subject, under, row.key) for row in rows]).values())
    _move(tx, rows, sender=under)


def _move(tx: Tx, rows: Sequence[Row], **to: object) -> None:
    tx.each(_UNSET, [row._asdict() for row in rows])
    tx.each(_SET, [row._asdict() | to for row in rows])


def _refs(tx: Tx, slots: Sequence[Slot]) -> dict[Slot, int]:
    subjects = [subject for subject, sender, _ in slots if not sender]
    senders = [sender for _, sender, _ in slots if sender]
    rows = tx.all(_OF_SUBJECTS, subjects=subjects) if subjects else []
    rows += tx.all(_OF_SENDERS, senders=senders) if senders else []
    found = {(row.subject, row.sender, row.key): row.value_ref for row in rows}
    return {slot: found[slot] for slot in slots if slot in found}
