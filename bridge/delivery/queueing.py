"""Putting replies in the outbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from pydantic_core import to_json
from sqlalchemy import select

from bridge.delivery.accounts import TROUBLED_ROUTES, accounts_down
from bridge.delivery.claiming import Claim, Due, Posting
from bridge.delivery.outbox import IN_LINE, Precedence, encode_extra, hasten_queues, insert_parts
from bridge.runtime.news import Job, News
from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.sql import among
from bridge.store.tables.outbox import REACTION, outbox
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import thread_digest
from bridge.threads.records import RecordRow
from bridge.values.messages import Part, Target
from bridge.values.templates import sent_as

# With the routes that have an outage, so that an ordinary reply needs no statement for those.
_BUSY = (
    select(outbox.c.queue).where(among(outbox.c.queue, "queues"), IN_LINE).union(TROUBLED_ROUTES)
)

_OPERATOR = Precedence.OPERATOR.value


class Queued(Struct, kw_only=True):
    """A reply to put in the outbox. A part that is `text` unchanged shares `text_ref`."""

    route: Route
    record_id: int
    generation_id: int
    thread_id: str
    target: Target
    envelope_ref: int
    parts: Sequence[Part]
    text: str | None = None
    text_ref: int | None = None
    draft: str | None = None
    trace: str | None = None
    precedence: int = Precedence.REPLY.value


@dataclass(slots=True, kw_only=True)
class Bulletin:
    """One part that answers no record: a webhook's event, or a post to the team's chat."""

    id: int
    route: Route
    queue: str
    generation_id: int | None
    """The one that it tells of, and is erased with."""
    target: Target
    part: Part
    posting: Posting | None = None


def reply_to(
    tx: Tx, route: Route, record: RecordRow, parts: Sequence[Part], text: str, text_ref: int | None
) -> Queued:
    """A reply to a stored record, at the address that was fixed on it."""
    values = contents.get(tx, [record.thread_id_ref, record.envelope_ref])
    envelope = Envelope.decode(values[record.envelope_ref])
    if envelope.template and record.kind == "operator":
        parts = sent_as(parts, envelope.template)
    return Queued(
        route=route,
        record_id=record.id,
        generation_id=record.generation_id,
        thread_id=values[record.thread_id_ref].decode(),
        target=envelope.target,
        envelope_ref=record.envelope_ref,
        parts=parts,
        text=text,
        text_ref=text_ref,
    )


def queue_replies(
    tx: Tx, replies: Sequence[Queued], settle_s: float | None
) -> list[Claim | Due | None]:
    """Give each reply's first part if it is the head of its queue: claimed, given `settle_s`.

    Parts behind another need no wake-up: whoever settles that one claims the next.
    """
    if not replies:
        return []
    queues = [_queue_of(tx, reply) for reply in replies]
    tx.lock(queues)
    busy = set(tx.scalars(_BUSY, queues=queues))
    down = accounts_down(tx) if busy and any(r.route.name in busy for r in replies) else {}
    behind: dict[str, int] = {}
    ids = tx.new_ids(sum(len(reply.parts) for reply in replies))
    values = [value for reply in replies for part in reply.parts for value in _values(reply, part)]
    refs = iter(contents.put_some(tx, values))
    rows: list[dict[str, Any]] = []
    heads: list[Claim | Due | None] = []
    for reply, queue in zip(replies, queues, strict=True):
        first = len(rows)
        rows += [
            _row(tx, reply, queue, next(ids), next(refs), next(refs), next(refs))
            for _ in reply.parts
        ]
        row = rows[first]
        row["draft"] = reply.draft
        if queue in busy:
            heads.append(None)
            behind[queue] = min(reply.precedence, behind.get(queue, reply.precedence))
        elif settle_s is None or reply.route.name in down:
            heads.append(Due(row["id"], tx.now))
        else:
            row["status"], row["attempt"], row["due_at"] = "sending", 1, tx.now + settle_s
            claim = Claim(
                id=row["id"],
                attempt=1,
                queue=queue,
                route=reply.route.name,
                record_id=reply.record_id,
                thread_id=reply.thread_id,
                target=reply.target,
                part=reply.parts[0],
                draft=reply.draft,
                claimed_at=tx.now,
                trace=reply.trace,
                precedence=reply.precedence,
                by_operator=reply.precedence == _OPERATOR,
                own_refs=(
                    None if row["shares_text"] else row["text_ref"],
                    row["extra_ref"],
                    row["file_ref"],
                ),
            )
            heads.append(claim)
        busy.add(queue)
    insert_parts(tx, rows)
    hasten_queues(tx, behind)
    return heads


def queue_notice(tx: Tx, notice: Queued, news: News) -> None:
    """Queue a reply for a worker to send."""
    if notice.parts and isinstance(head := queue_replies(tx, [notice], None)[0], Due):
        news.jobs += ((Job.DELIVER, head.id, head.at),)


def queue_bulletins(tx: Tx, bulletins: Sequence[Bulletin]) -> list[Due]:
    """Gives those that head their queues, and so need a wake-up."""
    if not bulletins:
        return []
    tx.lock(queues := [each.queue for each in bulletins])
    busy = set(tx.scalars(_BUSY, queues=queues))
    values, rows, heads = [], [], []
    for each in bulletins:
        owner, target = each.generation_id or each.id, each.target
        # With no record it has no envelope, so its target goes beside the channel's own JSON.
        extra: dict[str, object] = {
            "to": target.address,
            "details": target.details,
            "extra": each.part.extra,
        }
        if posting := each.posting:
            extra |= {"post": posting.post_id, "rewrites": posting.rewrites}
        values += [(owner, encode_text(each.part.text)), (owner, to_json([extra, None, None]))]
    refs = iter(contents.put(tx, values))
    for each in bulletins:
        rows.append(
            {
                "id": each.id,
                "queue": each.queue,
                "route": each.route.name,
                "generation_id": each.generation_id,
                "status": "pending",
                "due_at": tx.now,
                "text_ref": next(refs),
                "extra_ref": next(refs),
                "queued_at": tx.now,
            }
        )
        if each.queue not in busy:
            heads.append(Due(each.id, tx.now))
            busy.add(each.queue)
    insert_parts(tx, rows)
    return heads


def _queue_of(tx: Tx, reply: Queued) -> str:
    queue = thread_digest(tx, reply.route.name, reply.target.address)
    return tx.digest("reactions", queue) if reply.precedence == REACTION else queue


def _values(reply: Queued, part: Part) -> list[tuple[int, bytes | None]]:
    owner, file = reply.generation_id, part.file
    text = None if reply.text_ref and part.text == reply.text else encode_text(part.text)
    return [(owner, text), (owner, encode_extra(part)), (owner, file.data if file else None)]


def _row(
    tx: Tx,
    reply: Queued,
    queue: str,
    row_id: int,
    text_ref: int | None,
    extra_ref: int | None,
    file_ref: int | None,
) -> dict[str, Any]:
    # A second copy of a reaction changes nothing.
    holds = reply.route.config.unknown_outcome == "hold" and reply.precedence != REACTION
    return {
        "id": row_id,
        "queue": queue,
        "route": reply.route.name,
        "record_id": reply.record_id,
        "generation_id": reply.generation_id,
        "status": "pending",
        "due_at": tx.now,
        "attempt": 0,
        "hold_on": "unknown" if holds else None,
        "envelope_ref": reply.envelope_ref,
        "text_ref": text_ref or reply.text_ref,
        "shares_text": text_ref is None,
        "extra_ref": extra_ref,
        "file_ref": file_ref,
        "draft": None,
        "queued_at": tx.now,
        "precedence": reply.precedence,
    }
