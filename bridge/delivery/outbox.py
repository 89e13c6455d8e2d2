"""A part of a reply, and every change to one. No other module writes the table.

| Status | In line | Means | Leaves by |
| --- | --- | --- | --- |
| `pending` | yes | may be sent at `due_at` | `claim_parts`, `stop_parts`, `retry_part` |
| `pending`, `parked_at` | yes | due, and waits for its route | `unpark_parts`, and as above |
| `sending` | yes | until `due_at` | `delete_parts`, `keep_sent`, `postpone_part`, stopping |
| `forgotten` | yes | erased while on the wire | `delete_parts`, when its send ends |
| `accepted` | no | sent, and the provider will report | `stop_parts`, `fall_back` |
| `failed`, `held` | no | waits for an operator | `retry_part`, `stop_parts` |
| `sent` | no | kept only so that a reaction or a quote finds its record | as below |
| `delivered`, `discarded` | no | over | `withdraw_parts`, with its record |

A bulletin is a part with no record. It tells a webhook or the team about its generation, if it has
one, and is erased with that; no line of the thread's waits for it.

A refused part that has a plainer form becomes that, by `fall_back`, and is `pending` again.

The caller has locked the part's queue. A change to a part in another state does nothing.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, case, delete, false, func, null, select, update

from bridge.runtime.happenings import happened
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.sql import among, bound, rewound, typed_row
from bridge.store.tables.base import Time
from bridge.store.tables.outbox import REACTION, outbox
from bridge.store.transaction import Rows
from bridge.threads import waits
from bridge.threads.offers import note_listed
from bridge.threads.records import amend_records
from bridge.values.messages import File, Part

IN_LINE = outbox.c.due_at.is_not(None)
PARKED = outbox.c.parked_at.is_not(None)
IS_REPLY = outbox.c.record_id.is_not(None)
HEAD_IDS = select(func.min(outbox.c.id)).where(IN_LINE).group_by(outbox.c.queue)


_STUCK = ("failed", "held")
UNSENT = ("pending", *_STUCK)

_NOW = bindparam("now", type_=Time)
_READ = {
    name: select(outbox).where(among(column, "ids"))
    for name, column in outbox.c.items()
    if name in ("id", "record_id", "generation_id")
}
_ONE = update(outbox).where(outbox.c.id == bindparam("id"))
_SOME = update(outbox).where(among(outbox.c.id, "ids"))
_SENDING = outbox.c.status == "sending"
_CLAIM = _ONE.where(IN_LINE).values(
    status="sending", attempt=outbox.c.attempt + 1, **bound("due_at", "unknown_outcomes")
)
_EXTEND = _ONE.where(_SENDING).values(bound("due_at"))
_POSTPONE = _ONE.where(_SENDING).values(status="pending", **bound("due_at", "reason", "paced"))
_COUNT_FAILURE = _ONE.values(bound("failures", "unknown_outcomes", "unanswered", "outage_id"))
_PARK = _ONE.where(IN_LINE).values(
    due_at=_NOW, parked_at=_NOW, **bound("status", "reason", "paced", "unknown_outcomes")
)
_UNPARK = _SOME.values(parked_at=null())
_HASTEN = (
    update(outbox)
    .where(outbox.c.queue == bindparam("of"), IN_LINE, outbox.c.precedence > bindparam("to"))
    .values(precedence=bindparam("to"))
)
_REWIND = (
    update(outbox)
    .where(IN_LINE, outbox.c.status == "pending", outbox.c.due_at > _NOW)
    .values(due_at=rewound(outbox.c.due_at))
)
_LATEST = bindparam("latest", type_=Time)
_CUT_CLAIMS = (
    update(outbox)
    .where(IN_LINE, outbox.c.status != "pending", outbox.c.due_at > _LATEST)
    .values(due_at=_LATEST)
)
_ACCEPT = _ONE.where(_SENDING).values(
    status="accepted", due_at=null(), reason=null(), **bound("reported_as")
)
_FORGOTTEN = outbox.c.status == "forgotten"
# One that was erased on the wire is due at once, and whoever claims its queue deletes it.
_KEEP_SENT = _ONE.values(
    status=case((_FORGOTTEN, outbox.c.status), else_="sent"),
    due_at=case((_FORGOTTEN, outbox.c.queued_at)),
    **dict.fromkeys(("parked_at", "reason", "draft"), null()),
    **bound("reported_as"),
)
_STOP = (
    _SOME.where(outbox.c.status != "forgotten")
    .values(due_at=null(), parked_at=null(), **bound("status", "reason"))
    .returning(outbox.c.id)
)
_COUNT_UNANSWERED = _SOME.values(unanswered=outbox.c.unanswered + 1)
_HOLD_IF_IT_FAILS = _SOME.where(_SENDING).values(hold_on="any")
_HOLD_ALL = (
    update(outbox)
    .where(IN_LINE)
    .values(status="held", due_at=null(), parked_at=null(), draft=null(), **bound("reason"))
    .values(unanswered=outbox.c.unanswered + 1)
    .returning(outbox.c.id)
)
_RETRY = _ONE.where(among(outbox.c.status, "unsent")).values(
    status="pending",
    due_at=_NOW,
    queued_at=_NOW,
    unknown_outcomes=0,
    unanswered=0,
    paced=0,
    failures=0,
    parked_at=null(),
    reported_as=null(),
    **bound("hold_on"),
)
_FALL_BACK = _ONE.values(
    status="pending",
    due_at=_NOW,
    paced=0,
    shares_text=false(),
    reported_as=null(),
    **bound("text_ref", "extra_ref", "reason"),
)
_CLEAR_DRAFT = _SOME.values(draft=null())
_EMPTY = _CLEAR_DRAFT.values(
    dict.fromkeys(("text_ref", "extra_ref", "file_ref", "envelope_ref"), null())
)
_FORGET = _CLEAR_DRAFT.where(_SENDING).values(
    status="forgotten", record_id=null(), generation_id=null()
)
_REFILE = _SOME.values(bound("route"))
_READDRESS = _SOME.values(bound("envelope_ref"))
_DELETE = (
    delete(outbox)
    .where(among(outbox.c.id, "ids"))
    .returning(*outbox.c["shares_text", "text_ref", "extra_ref", "file_ref"])
)
_DELETE_FORGOTTEN = delete(outbox).where(outbox.c.status == "forgotten")

_OLD_BULLETINS = select(outbox.c.id).where(
    ~IS_REPLY, ~IN_LINE, outbox.c.queued_at <= bindparam("before", type_=Time)
)

Stopped = Literal["failed", "held", "discarded", "delivered"]


class Precedence(IntEnum):
    """Which address goes first, when there is not room for all."""

    REPLY = 0
    OPERATOR = 1
    SCHEDULED = 2
    REACTION = REACTION


@typed_row
class PartRow(NamedTuple):
    """The table says what each column means."""

    id: int
    queue: str
    route: str
    record_id: int | None
    generation_id: int | None
    status: Literal["pending", "sending", "forgotten", "accepted", "sent"] | Stopped
    due_at: float | None
    attempt: int
    unknown_outcomes: int
    paced: int
    hold_on: Literal["unknown", "any"] | None
    envelope_ref: int | None
    text_ref: int | None
    shares_text: bool
    extra_ref: int | None
    file_ref: int | None
    draft: str | None
    reported_as: str | None
    reason: str | None
    queued_at: float
    precedence: int
    failures: int
    outage_id: int | None
    parked_at: float | None
    unanswered: int


def part_refs(row: PartRow) -> list[int | None]:
    return [row.text_ref, row.extra_ref, row.file_ref]


def own_refs(row: PartRow) -> list[int | None]:
    return part_refs(row)[1:] if row.shares_text else part_refs(row)


def decode_part(row: PartRow, values: Mapping[int | None, bytes]) -> Part:
    text = values[row.text_ref].decode()
    if row.extra_ref is None:
        return Part(text)
    extra, name, media_type, *instead = from_json(values[row.extra_ref])
    file = (
        File(data=values[row.file_ref], name=name, media_type=media_type) if row.file_ref else None
    )
    return Part(text, extra, file, instead=_plainer(instead))


def encode_extra(part: Part) -> bytes | None:
    """All of a part but its text and its file's bytes."""
    if part.extra is None and not (part.file or part.instead):
        return None
    file = part.file
    stored: list[object] = [part.extra, file and file.name, file and file.media_type]
    while part.instead:
        part = part.instead
        stored.append([part.text, part.extra, part.listed])
    return to_json(stored)


def _plainer(stored: list[Any]) -> Part | None:
    if not stored:
        return None
    text, extra, listed = stored[0]
    return Part(text, extra, listed=tuple(listed), instead=_plainer(stored[1:]))


def outgoing_size(tx: Tx, part_id: int) -> int:
    return sum(contents.size(tx, row.file_ref) for row in read_parts(tx, [part_id]))


def outgoing_file(tx: Tx, part_id: int) -> File | None:
    for row in read_parts(tx, [part_id]):
        if row.file_ref in (values := contents.get(tx, part_refs(row))):
            return decode_part(row, values).file
    return None


def read_parts(tx: Tx, ids: list[int]) -> list[PartRow]:
    return tx.all(_READ["id"], ids=ids) if ids else []


def locked_parts(
    tx: Tx, *, record_ids: Sequence[int] = (), generation_ids: Sequence[int] = ()
) -> list[PartRow]:
    statement = _READ["record_id" if record_ids else "generation_id"]
    ids = list(record_ids or generation_ids)
    tx.lock(row.queue for row in tx.all(statement, ids=ids))
    return tx.all(statement, ids=ids)


def insert_parts(tx: Tx, rows: Rows) -> None:
    """Pending, or claimed from the start."""
    tx.insert(outbox, rows)


def claim_parts(tx: Tx, rows: Sequence[PartRow], until: float) -> None:
    """One whose claim has run out was perhaps sent."""
    unknown = {row.id: row.unknown_outcomes + (row.status == "sending") for row in rows}
    tx.each(_CLAIM, [{"id": n, "due_at": until, "unknown_outcomes": u} for n, u in unknown.items()])


def extend_claims(tx: Tx, until: Mapping[int, float]) -> None:
    tx.each(_EXTEND, [{"id": part_id, "due_at": at} for part_id, at in until.items()])


def postpone_part(tx: Tx, row: PartRow, wait_s: float, reason: str | None, *, paced: int) -> None:
    tx.run(_POSTPONE, id=row.id, due_at=tx.now + wait_s, reason=reason, paced=paced)


def count_failure(tx: Tx, row: PartRow) -> None:
    """Store the counts that the row has now."""
    tx.run(_COUNT_FAILURE, **row._asdict())


def park_parts(tx: Tx, rows: Sequence[PartRow]) -> None:
    """Each with the reason and the counts that its row has now."""
    tx.each(_PARK, [row._asdict() | {"status": "pending", "now": tx.now} for row in rows])


def unpark_parts(tx: Tx, ids: list[int]) -> None:
    if ids:
        tx.run(_UNPARK, ids=ids)


def hasten_queues(tx: Tx, precedence: Mapping[str, int]) -> None:
    """Whatever a reply waits behind is as pressing as the reply."""
    tx.each(_HASTEN, [{"of": queue, "to": to} for queue, to in precedence.items()])


def rewind_parts(tx: Tx, step_s: float, longest_claim_s: float) -> None:
    """The clock was set back. A claim may have been made since, and must not end too soon."""
    tx.run(_REWIND, now=tx.now, step_s=step_s)
    tx.run(_CUT_CLAIMS, latest=tx.now + longest_claim_s)


def accept_part(tx: Tx, row: PartRow, reported_as: str) -> None:
    tx.run(_ACCEPT, id=row.id, reported_as=reported_as)


def keep_sent(tx: Tx, named: Mapping[int, str], refs: list[int | None]) -> None:
    """In place of `delete_parts`, for the same number of statements. `refs` are their own."""
    tx.together(_KEEP_SENT, [{"id": n, "reported_as": digest} for n, digest in named.items()])
    contents.erase(tx, refs)


def stop_parts(tx: Tx, rows: Sequence[PartRow], status: Stopped, reason: str | None) -> None:
    ids = [row.id for row in rows]
    stopped = set(tx.scalars(_STOP, ids=ids, status=status, reason=reason) if ids else ())
    if status in _STUCK:
        # A provider's report holds no lock on the queue, so its part may just have been erased.
        _await_operator(tx, [row for row in rows if row.id in stopped])
    else:
        waits.end(tx, [row.id for row in rows if row.status in _STUCK])
    for row in rows if status == "failed" else ():
        about = row.route, row.generation_id, row.record_id
        happened(tx, "delivery.failed", *about, delivery_id=str(row.id))
    if status == "delivered":
        contents.erase(tx, [ref for row in rows for ref in own_refs(row)])
    elif status == "held":
        tx.run(_COUNT_UNANSWERED, ids=[row.id for row in rows if row.status == "sending"])
    else:
        _return_drafts(tx, rows)


def fall_back(tx: Tx, row: PartRow, reason: str | None) -> bool:
    """Put a refused part's plainer form in its place, and say whether it had one."""
    values = contents.get(tx, [row.text_ref, row.extra_ref]) if not row.file_ref else {}
    if len(values) < 2 or not (plainer := decode_part(row, values).instead):
        return False
    _replace_part(tx, row, plainer, reason)
    note_listed(tx, plainer.listed)
    return True


def divide_part(tx: Tx, row: PartRow, sent: Part, rest: Part) -> PartRow:
    """The rest keeps the row, and so its place. What was sent gets one of its own, still claimed,
    for the provider's report on it."""
    own = row._replace(id=next(tx.new_ids(1)), shares_text=False, **_stored(tx, row, sent))
    insert_parts(tx, [own._asdict()])
    _replace_part(tx, row, rest, None)
    if row.hold_on == "any":
        stop_parts(tx, read_parts(tx, [row.id]), "held", "it was held when some of it had left")
    return own


def _replace_part(tx: Tx, row: PartRow, part: Part, reason: str | None) -> None:
    contents.erase(tx, own_refs(row))
    tx.run(_FALL_BACK, id=row.id, now=tx.now, reason=reason, **_stored(tx, row, part))


def _stored(tx: Tx, row: PartRow, part: Part) -> dict[str, Any]:
    assert row.generation_id
    owner, new = row.generation_id, (encode_text(part.text), encode_extra(part))
    text_ref, extra_ref = contents.put_some(tx, [(owner, value) for value in new])
    return {"text_ref": text_ref, "extra_ref": extra_ref}


def hold_parts(tx: Tx, rows: Sequence[PartRow], reason: str) -> None:
    """One on the wire is held only if its send fails."""
    stop_parts(tx, [row for row in rows if row.status == "pending"], "held", reason)
    tx.run(_HOLD_IF_IT_FAILS, ids=[row.id for row in rows])


def hold_everything(tx: Tx, reason: str) -> None:
    """For a database that no worker is using."""
    tx.run(_DELETE_FORGOTTEN)
    _await_operator(tx, read_parts(tx, tx.scalars(_HOLD_ALL, reason=reason)))


def retry_part(tx: Tx, row: PartRow) -> None:
    hold_on = None if row.hold_on == "any" else row.hold_on
    tx.run(_RETRY, id=row.id, unsent=list(UNSENT), now=tx.now, hold_on=hold_on)
    waits.end(tx, [row.id])


def refile_parts(tx: Tx, rows: Sequence[PartRow], route: str) -> None:
    tx.run(_REFILE, ids=[row.id for row in rows], route=route)


def readdress_parts(tx: Tx, rows: Sequence[PartRow], envelope_ref: int) -> None:
    """Their record's envelope has been stored anew."""
    if ids := [row.id for row in rows if row.envelope_ref]:
        tx.run(_READDRESS, ids=ids, envelope_ref=envelope_ref)


def delete_parts(tx: Tx, ids: list[int]) -> None:
    contents.erase(tx, [ref for row in tx.all(_DELETE, ids=ids) for ref in own_refs(row)])


def expire_bulletins(tx: Tx, before: float) -> int:
    """Those that have stopped have no record to expire with."""
    if ids := tx.scalars(_OLD_BULLETINS, before=before):
        tx.lock(row.queue for row in read_parts(tx, ids))
        delete_parts(tx, ids := tx.scalars(_OLD_BULLETINS, before=before))
    return len(ids)


def withdraw_parts(tx: Tx, rows: Sequence[PartRow], reason: str | None = None) -> None:
    """Erase them, so that none is sent from now on. With a `reason` their rows stay, so that a
    record does not claim that its reply was sent."""
    if not rows:
        return
    contents.erase(tx, [ref for row in rows for ref in own_refs(row)])
    tx.run(_FORGET, ids=[row.id for row in rows])
    rest = [row for row in rows if row.status != "sending"]
    if reason:
        stop_parts(tx, [row for row in rest if row.status in UNSENT], "discarded", reason)
        tx.run(_EMPTY, ids=[row.id for row in rows])
    else:
        _return_drafts(tx, rest)
        delete_parts(tx, [row.id for row in rest])
        waits.end(tx, [row.id for row in rest if row.due_at is None])


def withdraw_records(tx: Tx, record_ids: list[int]) -> None:
    withdraw_parts(tx, locked_parts(tx, record_ids=record_ids))


def _await_operator(tx: Tx, rows: Sequence[PartRow]) -> None:
    replies = [r for r in rows if r.record_id and r.precedence != REACTION]
    waits.begin(tx, "undelivered", [(r.id, r.generation_id or 0, r.route) for r in replies])


def _return_drafts(tx: Tx, rows: Sequence[PartRow]) -> None:
    """These parts will replace no draft, so their records get it back, to be dropped."""
    if drafts := {row.record_id: row.draft for row in rows if row.draft and row.record_id}:
        amend_records(tx, "draft", drafts)
        tx.run(_CLEAR_DRAFT, ids=[row.id for row in rows])
