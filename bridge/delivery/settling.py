"""What a send's outcome, or a provider's later report, does to its part.

A refusal that may pass waits for the provider's `retry_after`, an hour at most, or else for a time
that doubles from a second to five minutes. A timeout counts as another unknown outcome only if a
send on the route has succeeded since the last, so a short outage holds nothing.
"""

import random
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from msgspec import Struct
from sqlalchemy import bindparam, delete, select

from bridge.delivery.accounts import (
    Cause,
    Outage,
    end_outages,
    locked_outages,
    note_failure,
    save_outages,
)
from bridge.delivery.claiming import Claim, Due, claim_heads, holds_unknown
from bridge.delivery.outbox import (
    PartRow,
    Stopped,
    accept_part,
    count_failure,
    delete_parts,
    divide_part,
    extend_claims,
    fall_back,
    keep_sent,
    park_parts,
    postpone_part,
    read_parts,
    stop_parts,
)
from bridge.delivery.posts import note_message
from bridge.store import Tx, passes_over
from bridge.store.sql import upsert
from bridge.store.tables.outbox import early_reports, outbox
from bridge.threads.provider_ids import sent_digest
from bridge.values.messages import DeliveryReport, Part

GIVE_UP_S = 24 * 3600
# A part that has outlasted a long outage is not given up at its first mishap.
_FEWEST_FAILURES = 4
_LONGEST_BACKOFF_S = 300
# A provider that delivers but never answers looks like an outage, and must not get endless copies.
_MOST_UNANSWERED = 20

_REPORTED = select(outbox).where(outbox.c.reported_as == bindparam("reported_as"))
_KEEP_EARLY = upsert(early_reports)
_TAKE_EARLY = (
    delete(early_reports)
    .where(early_reports.c.reported_as == bindparam("reported_as"))
    .returning(early_reports.c.status, early_reports.c.reason)
)


class Outcome(Struct):
    claim: Claim
    kind: Literal["sent", "refused", "deferred", "unknown", "unsent", "withheld", "dropped"]
    """`unsent`: nothing was tried, because the part must wait: for `wait_s`, or else parked.
    `dropped`: a reaction is given up, and nobody need look into it."""
    reason: str | None = None
    wait_s: float | None = None
    provider_id: str | None = None
    cause: Cause | None = None
    """Set if it failed as it would in an outage."""
    claim_next: bool = True
    message: str | None = None
    """The channel's id of a post to the team's chat."""
    named: str | None = None
    """The provider's id for it, where no report will follow."""
    halves: tuple[Part, Part] | None = None
    """If only some of it was sent: that, and the rest."""


def _locks_to_settle(tx: Tx, outcomes: list[Outcome]) -> list[list[str]]:
    return [
        [o.claim.queue, sent_digest(tx, o.claim.route, o.provider_id)]
        if o.provider_id
        else [o.claim.queue]
        for o in outcomes
    ]


def _queues_of(tx: Tx, part_ids: list[int]) -> list[list[str]]:
    queues = {row.id: [row.queue] for row in read_parts(tx, part_ids)}
    return [queues.get(part_id, []) for part_id in part_ids]


class Settling:
    """Store operations that know the settle deadline."""

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s

    @passes_over(_locks_to_settle)
    def settle(self, tx: Tx, outcomes: list[Outcome]) -> list[Claim | Due | None]:
        """Record each outcome, and claim the next part in its queue."""
        tx.lock(chain.from_iterable(_locks_to_settle(tx, outcomes)))
        done, rest, ended = [], {}, []
        kept, kept_refs = dict[int, str](), list[int | None]()
        for outcome in outcomes:
            if outcome.message and (posting := outcome.claim.posting):
                note_message(tx, posting.post_id, outcome.message)
            if outcome.named:
                kept[outcome.claim.id] = sent_digest(tx, outcome.claim.route, outcome.named)
                kept_refs += outcome.claim.own_refs
            elif outcome.kind in ("sent", "dropped") and not outcome.provider_id:
                done.append(outcome.claim.id)
            else:
                rest[outcome.claim.id, outcome.claim.attempt] = outcome
        for row in read_parts(tx, [part_id for part_id, _ in rest]):
            # Another attempt's row is that attempt's to settle.
            if (late := rest.get((row.id, row.attempt))) and row.status == "forgotten":
                done.append(row.id)
            elif late and row.status == "sending":
                ended.append((row, late))
        _record_all(tx, ended, {o.claim.route for o in outcomes if o.kind == "sent"})
        if done:
            delete_parts(tx, done)
        if kept:
            keep_sent(tx, kept, kept_refs)
        heads = claim_heads(tx, [o.claim.queue for o in outcomes if o.claim_next], self._settle_s)
        return [heads.pop(o.claim.queue, None) if o.claim_next else None for o in outcomes]

    @passes_over(_queues_of)
    def claim(self, tx: Tx, part_ids: list[int]) -> list[Claim | Due | None]:
        """Claim the head of each part's queue."""
        queues = {row.id: row.queue for row in read_parts(tx, part_ids)}
        tx.lock(queues.values())
        heads = claim_heads(tx, list(queues.values()), self._settle_s)
        return [heads.pop(queues.get(part_id, ""), None) for part_id in part_ids]


@passes_over(lambda _, claims: [[claim.queue] for claim, _ in claims])
def confirm(tx: Tx, claims: list[tuple[Claim, float]]) -> list[bool]:
    """Whether each claim still stands. If so it now lasts for the seconds given with it."""
    tx.lock(claim.queue for claim, _ in claims)
    rows = read_parts(tx, [claim.id for claim, _ in claims])
    standing = {(row.id, row.attempt) for row in rows if row.status == "sending"}
    stands = [(claim.id, claim.attempt) in standing for claim, _ in claims]
    kept = [pair for pair, ok in zip(claims, stands, strict=True) if ok]
    extend_claims(tx, {claim.id: tx.now + seconds for claim, seconds in kept})
    return stands


def _record_all(tx: Tx, ended: list[tuple[PartRow, Outcome]], worked: set[str]) -> None:
    """`worked` has the routes on which a send has just succeeded."""
    failing = {row.route for row, outcome in ended if outcome.cause}
    outages = locked_outages(tx, worked | {row.route for row, _ in ended}, opening=failing)
    parked = []
    for row, outcome in ended:
        if cause := outcome.cause:
            reason = outcome.reason or ""
            outages[row.route] = note_failure(tx, outages.get(row.route), row, cause, reason)
        if outcome.provider_id:
            sent = divide_part(tx, row, *outcome.halves) if outcome.halves else row
            _accept(tx, sent, outcome.provider_id)
        elif outcome.kind == "withheld":
            stop_parts(tx, [row], "discarded", outcome.reason)
        elif outcome.kind == "refused":
            _stop(tx, row, "failed", outcome.reason)
        elif row.hold_on == "any":
            stop_parts(tx, [row], "held", outcome.reason)
        elif outcome.kind != "unsent":
            _retry(tx, row, outcome, outages[row.route] if outcome.cause else None)
        elif outcome.wait_s is None:
            parked.append(row._replace(reason=outcome.reason, paced=outcome.claim.paced))
        else:
            postpone_part(tx, row, outcome.wait_s, outcome.reason, paced=outcome.claim.paced)
    park_parts(tx, parked)
    save_outages(tx, [outages[route] for route in failing - worked])
    end_outages(tx, worked & outages.keys())


def _accept(tx: Tx, row: PartRow, provider_id: str) -> None:
    digest = sent_digest(tx, row.route, provider_id)
    accept_part(tx, row, digest)
    if early := tx.first(_TAKE_EARLY, reported_as=digest):
        _stop(tx, row, early.status, early.reason)


def _stop(tx: Tx, row: PartRow, status: Stopped, reason: str | None) -> bool:
    """Say whether it goes again instead, in a plainer form."""
    if status == "failed" and row.extra_ref and row.hold_on != "any" and fall_back(tx, row, reason):
        return True
    stop_parts(tx, [row], status, reason)
    return False


def _retry(tx: Tx, row: PartRow, outcome: Outcome, outage: Outage | None) -> None:
    """An outage is not counted against a part. So an unknown outcome counts only if some send
    has succeeded since its last, and nothing counts while the account is down."""
    down = outage is not None and outage.down
    unknown = outcome.kind == "unknown"
    own = unknown and not down and not (outage and outage.id == row.outage_id)
    wait_s = outcome.wait_s
    if wait_s is None:
        wait_s = min(2 ** min(row.failures, 9), _LONGEST_BACKOFF_S) * random.uniform(0.75, 1)
        wait_s *= not down
    too_late = tx.now + wait_s > row.queued_at + GIVE_UP_S
    unanswered = row.unanswered + unknown
    if (unknown and row.hold_on) or (own and holds_unknown(row)) or unanswered >= _MOST_UNANSWERED:
        stop_parts(tx, [row], "held", outcome.reason)
    elif too_late and not down and row.failures >= _FEWEST_FAILURES:
        stop_parts(tx, [row], "failed", f"given up after a day: {outcome.reason}")
    else:
        counted = row._replace(
            failures=row.failures + (not down),
            unknown_outcomes=row.unknown_outcomes + own,
            unanswered=unanswered,
            outage_id=outage.id if outage else row.outage_id,
        )
        count_failure(tx, counted)
        postpone_part(tx, row, wait_s, outcome.reason, paced=0)


def apply_reports(tx: Tx, reports: Sequence[tuple[str, DeliveryReport]]) -> list[int | None]:
    """Record (route, report) pairs. They come in any order, and more than once. Gives the id of
    each part that is to be sent again."""
    digests = [sent_digest(tx, route, report.provider_id) for route, report in reports]
    failed = (d for d, (_, r) in zip(digests, reports, strict=True) if r.status == "failed")
    tx.lock([*digests, *(row.queue for d in failed for row in tx.all(_REPORTED, reported_as=d))])
    again: list[int | None] = []
    for digest, (_, report) in zip(digests, reports, strict=True):
        again.append(None)
        status: Stopped = "failed" if report.status == "failed" else "delivered"
        if (row := tx.first(_REPORTED, reported_as=digest)) is None:
            tx.run(_KEEP_EARLY, reported_as=digest, status=status, reason=report.reason, at=tx.now)
        elif row.status == "accepted" or (row.status, status) == ("failed", "delivered"):
            again[-1] = row.id if _stop(tx, row, status, report.reason) else None
    return again
