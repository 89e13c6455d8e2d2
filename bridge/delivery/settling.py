"""What a send's outcome, or a provider's later report, does to its part."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import bindparam, delete, null, select, update

from bridge.delivery.claiming import claim_heads
from bridge.delivery.outbox import BY_ID, DELETE, STOP, Claim, Due, give_up, holds_unknown, own_refs
from bridge.store import Row, Tx, contents
from bridge.store.sql import among, upsert
from bridge.store.tables.outbox import early_reports, outbox
from bridge.values.messages import DeliveryReport

GIVE_UP_S = 24 * 3600
_LONGEST_BACKOFF_S = 300

_PARTS = select(outbox).where(among(outbox.c.id, "ids"))
_DELETE_SENT = DELETE.returning(
    outbox.c.shares_text, outbox.c.text_ref, outbox.c.extra_ref, outbox.c.file_ref
)
_POSTPONE = (
    update(outbox)
    .where(BY_ID)
    .values(
        status="pending",
        due_at=bindparam("due_at"),
        reason=bindparam("reason"),
        paced=bindparam("paced"),
        unknown_outcomes=bindparam("unknown_outcomes"),
    )
)
_ACCEPT = (
    update(outbox)
    .where(BY_ID)
    .values(status="accepted", receipt=bindparam("receipt"), due_at=null(), reason=null())
)
_EXTEND = update(outbox).where(BY_ID).values(due_at=bindparam("due_at"))
_REPORTED = select(outbox).where(outbox.c.receipt == bindparam("receipt"))
_KEEP_EARLY = upsert(early_reports)
_TAKE_EARLY = (
    delete(early_reports)
    .where(early_reports.c.receipt == bindparam("receipt"))
    .returning(early_reports.c.status, early_reports.c.reason)
)


@dataclass(slots=True)
class Outcome:
    claim: Claim
    kind: Literal["sent", "refused", "deferred", "unknown", "unsent", "withheld"]
    """`unsent`: nothing was tried, because the part must wait for its pace or its worker is
    leaving."""
    reason: str | None = None
    wait_s: float | None = None
    provider_id: str | None = None
    claim_next: bool = True


class Settling:
    """Store operations that know the settle deadline."""

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s

    def settle(self, tx: Tx, outcomes: list[Outcome]) -> list[Claim | Due | None]:
        """Record each outcome, and claim the next part in its queue."""
        receipts = [_receipt(tx, o.claim.route, o.provider_id) for o in outcomes if o.provider_id]
        tx.lock([*(outcome.claim.queue for outcome in outcomes), *receipts])
        done, rest = [], {}
        for outcome in outcomes:
            if outcome.kind == "sent" and not outcome.provider_id:
                done.append(outcome.claim.id)
            else:
                rest[outcome.claim.id, outcome.claim.attempt] = outcome
        for row in tx.all(_PARTS, ids=[part_id for part_id, _ in rest]) if rest else ():
            # Another attempt's row is that attempt's to settle.
            if (late := rest.get((row.id, row.attempt))) and row.status == "forgotten":
                done.append(row.id)
            elif late and row.status == "sending":
                _record(tx, row, late)
        if done:
            contents.erase(tx, [r for row in tx.all(_DELETE_SENT, ids=done) for r in own_refs(row)])
        heads = claim_heads(tx, [o.claim.queue for o in outcomes if o.claim_next], self._settle_s)
        return [heads.pop(o.claim.queue, None) if o.claim_next else None for o in outcomes]

    def claim(self, tx: Tx, part_ids: list[int]) -> list[Claim | Due | None]:
        """Claim the head of each part's queue."""
        queues = {row.id: row.queue for row in tx.all(_PARTS, ids=part_ids)}
        tx.lock(queues.values())
        heads = claim_heads(tx, list(queues.values()), self._settle_s)
        return [heads.pop(queues.get(part_id, ""), None) for part_id in part_ids]


def confirm(tx: Tx, claims: list[tuple[Claim, float]]) -> list[bool]:
    """Whether each claim still stands. If so it now lasts for the seconds given with it."""
    tx.lock(claim.queue for claim, _ in claims)
    rows = tx.all(_PARTS, ids=[claim.id for claim, _ in claims])
    standing = {(row.id, row.attempt) for row in rows if row.status == "sending"}
    stands = [(claim.id, claim.attempt) in standing for claim, _ in claims]
    kept = [pair for pair, ok in zip(claims, stands, strict=True) if ok]
    tx.each(_EXTEND, [{"id": claim.id, "due_at": tx.now + seconds} for claim, seconds in kept])
    return stands


def _record(tx: Tx, row: Row, outcome: Outcome) -> None:
    unknown = outcome.kind == "unknown"
    wait_s = outcome.wait_s
    if wait_s is None:
        wait_s = min(2 ** min(row.attempt - 1, 9), _LONGEST_BACKOFF_S) * random.uniform(0.75, 1)
    if outcome.provider_id:
        receipt = _receipt(tx, row.route, outcome.provider_id)
        tx.run(_ACCEPT, id=row.id, receipt=receipt)
        if early := tx.first(_TAKE_EARLY, receipt=receipt):
            _apply_report(tx, row, early.status, early.reason)
    elif outcome.kind == "withheld":
        give_up(tx, row, "discarded", outcome.reason)
    elif outcome.kind == "refused":
        give_up(tx, row, "failed", outcome.reason)
    elif row.hold_on == "any" or (unknown and holds_unknown(row)):
        tx.run(STOP, id=row.id, status="held", reason=outcome.reason)
    elif outcome.kind != "unsent" and tx.now + wait_s > row.queued_at + GIVE_UP_S:
        give_up(tx, row, "failed", f"given up after a day: {outcome.reason}")
    else:
        tx.run(
            _POSTPONE,
            id=row.id,
            due_at=tx.now + max(wait_s, 0),
            reason=outcome.reason,
            paced=outcome.claim.paced if outcome.kind == "unsent" else 0,
            unknown_outcomes=row.unknown_outcomes + unknown,
        )


def apply_reports(tx: Tx, reports: Sequence[tuple[str, DeliveryReport]]) -> list[None]:
    """Record (route, report) pairs. They come in any order, and more than once."""
    receipts = [_receipt(tx, route, report.provider_id) for route, report in reports]
    tx.lock(receipts)
    for receipt, (_, report) in zip(receipts, reports, strict=True):
        status = "failed" if report.status == "failed" else "delivered"
        if (row := tx.first(_REPORTED, receipt=receipt)) is None:
            tx.run(_KEEP_EARLY, receipt=receipt, status=status, reason=report.reason, at=tx.now)
        elif row.status == "accepted" or (row.status, status) == ("failed", "delivered"):
            _apply_report(tx, row, status, report.reason)
    return [None] * len(reports)


def _apply_report(tx: Tx, row: Row, status: str, reason: str | None) -> None:
    tx.run(STOP, id=row.id, status=status, reason=reason)
    if status == "delivered":
        contents.erase(tx, own_refs(row))


def _receipt(tx: Tx, route: str, provider_id: str) -> str:
    # Some providers' ids encode the recipient's number.
    return tx.digest("receipt", route, provider_id)
