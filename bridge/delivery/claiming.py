"""Claiming the part that is next in a queue."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import select

from bridge.delivery.accounts import accounts_down
from bridge.delivery.outbox import (
    HEAD_IDS,
    PartRow,
    Precedence,
    claim_parts,
    decode_part,
    delete_parts,
    own_refs,
    park_parts,
    stop_parts,
)
from bridge.delivery.posts import find_posts
from bridge.store import Tx, contents
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.threads.envelopes import Envelope
from bridge.threads.records import live_records
from bridge.values.messages import Part, Target
from bridge.values.threads import thread_id_of

_HEADS = select(outbox).where(outbox.c.id.in_(HEAD_IDS.where(among(outbox.c.queue, "queues"))))


MAX_UNKNOWN_OUTCOMES = 5


@dataclass(frozen=True, slots=True)
class Posting:
    """Of a bulletin that is a post's last message in the team's chat, or takes its place."""

    post_id: int
    rewrites: bool = False
    message: str | None = None
    """The message to rewrite. It is known only once the parts ahead have been sent."""


class Claim(Struct, kw_only=True):
    """The right to send one part, until its settle deadline."""

    id: int
    attempt: int
    queue: str
    route: str
    record_id: int | None
    """None for a bulletin."""
    thread_id: str
    target: Target
    part: Part
    draft: str | None
    claimed_at: float
    trace: str | None
    precedence: int
    paced: int = 0
    """How many of its rate limits it has booked a slot under."""
    posting: Posting | None = None
    own_refs: Sequence[int | None] = ()
    unread: "Unread | None" = None
    """Its file's bytes, if they are still to be read."""
    by_operator: bool = False


class Unread(NamedTuple):
    ref: int
    size: int


@dataclass(frozen=True, slots=True)
class Due:
    """The head of a queue, which may be claimed at this time."""

    id: int
    at: float
    parked_on: str | None = None
    """The route that it waits for instead, if it is parked."""


def holds_unknown(row: PartRow) -> bool:
    """Whether one more unknown outcome is left to an operator, rather than risk another copy."""
    return bool(row.hold_on or row.unknown_outcomes + 1 >= MAX_UNKNOWN_OUTCOMES)


def claim_heads(
    tx: Tx, queues: list[str], settle_s: float, *, probing: bool = False
) -> dict[str, Claim | Due]:
    """Claim the head of each locked queue, if it is due. Park it if its account is down."""
    heads: dict[str, Claim | Due] = {}
    while queues:
        rows, queues, claimable = tx.all(_HEADS, queues=queues), [], []
        for row in rows:
            if row.parked_at is not None:
                heads[row.queue] = Due(row.id, tx.now, row.route)
            elif row.due_at > tx.now:
                # A claim that runs out is the sweep's to notice, or every send would cost a job.
                if row.status == "pending":
                    heads[row.queue] = Due(row.id, row.due_at)
            elif row.status == "forgotten":
                delete_parts(tx, [row.id])
                queues.append(row.queue)
            elif row.status == "sending" and holds_unknown(row):
                stop_parts(tx, [row], "held", "its sender stopped mid-send")
                queues.append(row.queue)
            else:
                claimable.append(row)
        if claimable and not probing and (parked := _park_those_down(tx, claimable)):
            heads |= parked
            claimable = [row for row in claimable if row.queue not in parked]
        heads |= (claims := _claim(tx, claimable, settle_s))
        queues += [row.queue for row in claimable if row.queue not in claims]
    return heads


def _park_those_down(tx: Tx, rows: list[PartRow]) -> dict[str, Due]:
    down = accounts_down(tx)
    parked = [
        row._replace(
            reason=f"the account is down: {down[row.route].reason}",
            unknown_outcomes=row.unknown_outcomes + (row.status == "sending"),
        )
        for row in rows
        if row.route in down
    ]
    park_parts(tx, parked)
    return {row.queue: Due(row.id, tx.now, row.route) for row in parked}


def _claim(tx: Tx, rows: list[PartRow], settle_s: float) -> dict[str, Claim]:
    of = live_records(tx, [row.record_id for row in rows if row.record_id])
    refs = [ref for row in rows for ref in (row.text_ref, row.extra_ref, row.envelope_ref)]
    values = contents.get(tx, [*refs, *(record.thread_id_ref for record in of.values())])
    claims = {}
    for row in rows:
        record = of.get(row.record_id or 0)
        if row.text_ref not in values or (row.record_id and not record):
            # A question that was withdrawn, or a reply redacted through the library.
            stop_parts(tx, [row], "discarded", "its text was erased")
            continue
        # The sender reads a file once it has room for it.
        unread = Unread(row.file_ref, contents.size(tx, row.file_ref)) if row.file_ref else None
        part = decode_part(row, ChainMap(values, {row.file_ref: b""}))
        posting = None
        if record:
            target = Envelope.decode(values[row.envelope_ref]).target
        else:
            target, part, posting = _unpack(tx, part)
        claims[row.queue] = Claim(
            id=row.id,
            attempt=row.attempt + 1,
            queue=row.queue,
            route=row.route,
            record_id=row.record_id,
            thread_id=values[record.thread_id_ref].decode()
            if record
            else thread_id_of(row.route, target.address),
            target=target,
            part=part,
            draft=row.draft,
            claimed_at=tx.now,
            trace=record.trace if record else None,
            precedence=row.precedence,
            paced=row.paced,
            unread=unread,
            posting=posting,
            own_refs=own_refs(row),
            # Precedence alone would not do: a part takes on that of whatever waits behind it.
            by_operator=row.precedence == Precedence.OPERATOR
            and record is not None
            and record.kind == "operator",
        )
    claim_parts(tx, [row for row in rows if row.queue in claims], tx.now + settle_s)
    return claims


def _unpack(tx: Tx, stored: Part) -> tuple[Target, Part, Posting | None]:
    """A bulletin, as `queue_bulletins` has stored it."""
    packed, posting = stored.extra or {}, None
    if "post" in packed:
        rewritten = find_posts(tx, "id", [packed["post"]] if packed["rewrites"] else [])
        message = next((post.message for post in rewritten), None)
        posting = Posting(packed["post"], packed["rewrites"], message)
    return Target(packed["to"], packed["details"]), Part(stored.text, packed["extra"]), posting
