"""Rate limits, shared by all processes: each send books the next free slot."""

from sqlalchemy import select

from bridge.channels.base import Rate
from bridge.store import Tx
from bridge.store.sql import among, upsert
from bridge.store.tables.outbox import paces

_READ = select(paces.c.digest, paces.c.drained_at).where(among(paces.c.digest, "digests"))
_WRITE = upsert(paces)


def book_slots(tx: Tx, wanted: list[tuple[str, Rate]]) -> list[float]:
    """The seconds to wait for a slot under each named rate (the generic cell rate algorithm)."""
    digests = [tx.digest("pace", name) for name, _ in wanted]
    tx.lock(digests)
    drained_at = dict(tx.all(_READ, digests=digests))
    waits = []
    for digest, (_, rate) in zip(digests, wanted, strict=True):
        drained_at[digest] = max(drained_at.get(digest, 0), tx.now) + rate.interval_s
        waits.append(max(0.0, drained_at[digest] - rate.burst * rate.interval_s - tx.now))
    tx.together(_WRITE, [{"digest": digest, "drained_at": at} for digest, at in drained_at.items()])
    return waits
