"""A record's stored forms: its envelope, its work and its row."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy import and_, select

from bridge.store import Row, Tx
from bridge.store.sql import among
from bridge.store.tables.threads import generations, records
from bridge.values.messages import Attachment, Sender, Target

Status = Literal[
    "accepted", "paused", "answered", "silent", "merged", "cancelled", "refused", "failed"
]

OPEN = and_(records.c.closed_at.is_(None), records.c.kind == "message")
"""Waiting for its turn, in it, or paused. A scheduled operator send holds no place in line."""

RECORDS = select(records, generations.c.thread, generations.c.thread_id_ref).join(
    generations, generations.c.id == records.c.generation_id
)
_BY_ID = RECORDS.where(among(records.c.id, "ids"), generations.c.closed_at.is_(None))


@dataclass(slots=True)
class Envelope:
    """All that is known of a message but its text. It fixes where the reply goes.

    It is stored as a JSON object without its empty fields, so a new field is one more key. The
    keys are written out, because renaming an attribute must not change what is stored.
    """

    target: Target
    sender: Sender
    group: bool = False
    attachments: tuple[Attachment, ...] = ()

    def encode(self) -> bytes:
        target, sender = self.target, self.sender
        stored: dict[str, object] = {"to": target.address, "from": sender.id}
        if target.details:
            stored["details"] = target.details
        if sender.name is not None:
            stored["name"] = sender.name
        if self.group:
            stored["group"] = True
        if self.attachments:
            stored["files"] = [
                {
                    "ref": a.ref,
                    "name": a.name,
                    "type": a.media_type,
                    "size": a.size,
                    "voice": a.voice,
                }
                for a in self.attachments
            ]
        return to_json(stored)

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        # Cached values would keep erased addresses and names in this process.
        named = from_json(stored, cache_strings="keys")
        if type(named) is list:
            named = _named_envelope(named)
        return cls(
            Target(named["to"], named.get("details") or {}),
            Sender(named["from"], named.get("name")),
            named.get("group", False),
            tuple(map(_attachment, named["files"])) if "files" in named else (),
        )


def _attachment(f: dict[str, Any]) -> Attachment:
    return Attachment(
        ref=f["ref"], name=f["name"], media_type=f["type"], size=f["size"], voice=f["voice"]
    )


def _named_envelope(stored: list[Any]) -> dict[str, Any]:
    """Format 0001 stored arrays. No migration can rewrite them: contents are never resized."""
    *fields, files = stored
    named = dict(zip(("to", "details", "from", "name", "group"), fields, strict=True))
    keys = ("ref", "name", "type", "size", "voice")
    return named | {"files": [dict(zip(keys, file, strict=True)) for file in files]}


@dataclass(frozen=True, slots=True)
class Asked:
    text_ref: int
    choices_ref: int
    to: Literal["sender", "operator"]
    answer_ref: int | None = None
    answer_record: int | None = None
    key: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """What a turn has beyond its one message. It holds row ids, and no content."""

    carried: tuple[int, ...] = ()
    """Earlier records that were merged into this one."""
    asked: tuple[Asked, ...] = ()
    asked_operator: bool = False
    """Whether a question to an operator has come and gone. It outlives a start-over."""
    memo_ref: int | None = None
    file_refs: tuple[int | None, ...] = ()
    """For each attachment, its bytes if they came with the message."""
    beside: str | None = None
    """The history message whose group this turn replaces, as a sibling branch."""
    by_operator: bool = False
    """Whether an operator wrote the message's text, in place of the sender's own."""
    step_refs: tuple[int, ...] = ()
    corrects: tuple[int, ...] = ()
    """The records of this message's earlier versions, oldest first, if any of them took steps."""
    interim_refs: tuple[int, ...] = ()
    """What the agent has sent ahead of its reply."""
    waiting_since: float | None = None
    notice_ref: int | None = None
    """The notice that the turn is delayed, once that has been sent."""
    published: tuple[str, ...] = ()
    """Of a failed turn that runs again: the messages that it has in the history."""
    told: tuple[str, ...] = ()
    """And the keys of the calls whose results are among those."""

    def encode(self) -> str | None:
        if self is NO_WORK:
            return None
        return _WORK.dump_json(self, exclude_defaults=True).decode()

    @staticmethod
    def decode(stored: str | None) -> "Work":
        return _WORK.validate_json(stored) if stored else NO_WORK


NO_WORK = Work()
_WORK = TypeAdapter(Work)


def encode_text(text: str) -> bytes:
    return text.encode(errors="replace")


def history_id(record_id: int, part: str = "") -> str:
    """A record's message has the record's id in the history; the rest of its turn adds a suffix."""
    return f"{record_id}-{part}" if part else str(record_id)


def record_of(message_id: str) -> int | None:
    """The record that put this message in the history, if a record did."""
    return parse_id(message_id.partition("-")[0])


def parse_id(typed: str) -> int | None:
    return int(typed) if typed.isascii() and typed.isdigit() and len(typed) < 19 else None


def record_row(
    tx: Tx, record_id: int, generation_id: int, route: str, **rest: Any
) -> dict[str, Any]:
    """A row to insert. Every such row names the same columns, so that they can share a batch."""
    return {
        "id": record_id,
        "generation_id": generation_id,
        "route": route,
        "kind": "message",
        "status": "accepted",
        "accepted_at": tx.now,
        "sender": None,
        "album": None,
        "envelope_ref": None,
        "text_ref": None,
        "answer_ref": None,
        "work": None,
        "merged_into": None,
        "reason": None,
        "trace": None,
        "due_at": None,
        "closed_at": None,
        **rest,
    }


def live_records(tx: Tx, ids: list[int]) -> dict[int, Row]:
    """Those of these records whose generation is open, each with its `thread` digest."""
    return {row.id: row for row in tx.all(_BY_ID, ids=ids)} if ids else {}


def lock_record(tx: Tx, record_id: int) -> Row | None:
    """A live record, read under its thread's lock."""
    tx.lock(row.thread for row in live_records(tx, [record_id]).values())
    return live_records(tx, [record_id]).get(record_id)
