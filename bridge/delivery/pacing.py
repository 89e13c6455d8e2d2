"""Rate limits, shared by all processes: each send books the next free slot."""

from sqlalchemy import select

from bridge.channels.base import Rate
from bridge.store import Tx
from bridge.store.sql import among, upsert
from bridge.store.tables.outbox import paces

_READ = select(paces.c.digest, paces.c.drained_at).where(among(paces.c.digest, "digests"))
_WRITE = upsert(paces)


def book_slots(tx: Tx, wanted: list[tuple[str, Rate, float]]) -> list[float | None]:
    """The seconds to wait for a slot under each named rate (the generic cell rate algorithm).

    None, and nothing is booked, if that is longer than the seconds given with it.
    """
    digests = [tx.digest("pace", name) for name, _, _ in wanted]
    tx.lock(digests)
    drained_at = dict(tx.all(_READ, digests=digests))
    waits: list[float | None] = []
    for digest, (_, rate, longest_s) in zip(digests, wanted, strict=True):
        at = max(drained_at.get(digest, 0), tx.now) + rate.interval_s
        wait_s = max(0.0, at - rate.burst * rate.interval_s - tx.now)
        if wait_s <= longest_s:
            drained_at[digest] = at
        waits.append(wait_s if wait_s <= longest_s else None)
    tx.together(_WRITE, [{"digest": digest, "drained_at": at} for digest, at in drained_at.items()])
    return waits
