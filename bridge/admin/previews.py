"""Whom a thread is with and what was last said in it, for the rows of a list."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, ScalarSelect, select

from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import generations, records
from bridge.threads.envelopes import Envelope
from bridge.threads.views import UNEXPIRED

MOST_CHARS = 140
_LONGEST_CHAR_BYTES = 4

Speaker = Literal["participant", "agent", "operator"]


def _latest(condition: ColumnElement[bool]) -> ScalarSelect[Any]:
    rows = select(records.c.id).where(records.c.generation_id == generations.c.id, condition)
    return rows.order_by(records.c.id.desc()).limit(1).scalar_subquery()


_WRITTEN = records.c.kind == "message"
_LATEST = select(
    generations.c.id,
    _latest(_WRITTEN).label("message_id"),
    # A scheduled send has not been said yet.
    _latest(_WRITTEN | (records.c.status == "answered")).label("record_id"),
).where(among(generations.c.id, "ids"))
_RECORDS = select(*records.c["id", "kind", "envelope_ref", "text_ref", "answer_ref"]).where(
    among(records.c.id, "ids"), UNEXPIRED
)


@dataclass(slots=True)
class Preview:
    name: str | None = None
    """The participant's, as their channel last gave it. A group has none."""
    message: str | None = None
    """The start of the latest message from a participant."""
    latest: str | None = None
    """And of the latest from anyone."""
    latest_by: Speaker | None = None


def previews(tx: Tx, generation_ids: list[int], retention_s: float) -> dict[int, Preview]:
    latest = tx.all(_LATEST, ids=generation_ids)
    ids = {each for row in latest for each in (row.message_id, row.record_id) if each}
    rows = {row.id: row for row in tx.all(_RECORDS, ids=list(ids), since=tx.now - retention_s)}
    texts = openings(tx, [ref for row in rows.values() for ref in (row.text_ref, row.answer_ref)])
    envelopes = contents.get(tx, [row.envelope_ref for row in rows.values()])
    found = {}
    for generation_id, message_id, record_id in latest:
        found[generation_id] = preview = Preview()
        if (message := rows.get(message_id)) and message.envelope_ref in envelopes:
            envelope = Envelope.decode(envelopes[message.envelope_ref])
            preview.name = None if envelope.group else envelope.sender.name or None
            files = ", ".join(each.name for each in envelope.attachments)
            preview.message = texts.get(message.text_ref) or shortened(files)
        if (record := rows.get(record_id)) and (answer := texts.get(record.answer_ref)):
            preview.latest = answer
            preview.latest_by = "operator" if record.kind == "operator" else "agent"
        elif preview.message:
            preview.latest, preview.latest_by = preview.message, "participant"
    return found


def openings(tx: Tx, refs: Iterable[int | None]) -> dict[int | None, str | None]:
    """The start of each text, on one line."""
    starts = contents.get_starts(tx, refs, (MOST_CHARS + 1) * _LONGEST_CHAR_BYTES)
    return {ref: shortened(start.decode(errors="ignore")) for ref, start in starts.items()}


def shortened(text: str) -> str | None:
    line = " ".join(text.split())
    return (line if len(line) <= MOST_CHARS else f"{line[: MOST_CHARS - 1]}…") or None
