"""Keeping stored waits to their length when the clock is set back.

Rate limits, retries, probes and hourly caps move back with the clock. A claim is instead cut to the
longest that a send may take, and a lease to one lease, since neither may end early. Scheduled
sends, questions' expiries, retention and daily budgets follow the clock as it now reads.
"""

import structlog
from sqlalchemy import Column, Update, bindparam, select, update

from bridge.delivery.outbox import rewind_parts
from bridge.store import Store, Tx
from bridge.store.sql import rewound
from bridge.store.tables.base import Time, installation
from bridge.store.tables.outbox import account_outages, paces
from bridge.store.tables.processes import processes
from bridge.store.tables.threads import allowances, outages
from bridge.threads.records import rewind_records

log = structlog.get_logger()

# Less than this stops nothing for long, and may be only the distance between two hosts' clocks.
_SMALLEST_STEP_S = 10

_NOW = bindparam("now", type_=Time)
_SWEPT_AT = select(installation.c.swept_at)
_MARK = update(installation).values(swept_at=_NOW)


def _rewinding(time: Column[float]) -> Update:
    return update(time.table).where(time > _NOW).values({time: rewound(time)})


_REWINDS = [
    _rewinding(time)
    for time in (
        paces.c.drained_at,
        allowances.c.renews_at,
        processes.c.reported_at,
        *outages.c["since", "probe_at"],
        *account_outages.c["since", "probe_at"],
    )
]


async def follow_clock(store: Store, longest_claim_s: float) -> None:
    """The last time seen is stored, so a step counts once among all workers, and also when it
    came while none was running. A time that someone named, as for a scheduled send, stays."""
    if step_s := await store.transact(_follow, longest_claim_s):
        log.warning("clock.set_back", seconds=round(step_s))


def _follow(tx: Tx, longest_claim_s: float) -> float:
    tx.lock([tx.digest("clock")])
    step_s = float(tx.scalars(_SWEPT_AT)[0] or 0) - tx.now
    tx.run(_MARK, now=tx.now)
    if step_s < _SMALLEST_STEP_S:
        return 0
    for statement in _REWINDS:
        tx.run(statement, now=tx.now, step_s=step_s)
    rewind_parts(tx, step_s, longest_claim_s)
    rewind_records(tx, step_s)
    return step_s
