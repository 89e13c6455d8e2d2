"""Where each route's listener has got to, and the lane that keeps it to one worker.

A cursor is stored after the messages that it covers. A crash between the two repeats them, and
dedupe drops the repeats.
"""

from sqlalchemy import bindparam, select

from bridge.store import Store, Tx, contents
from bridge.store.sql import upsert
from bridge.store.tables.routes import cursors
from bridge.store.tables.threads import generations, records, thread_index
from bridge.threads.envelopes import Envelope
from bridge.threads.generations import IS_OPEN
from bridge.values.messages import Target

_READ = select(cursors.c.cursor).where(cursors.c.route == bindparam("route"))
_WRITE = upsert(cursors)
_LATEST_ENVELOPES = (
    select(records.c.envelope_ref)
    .join(thread_index, thread_index.c.position == records.c.id)
    .join(generations, generations.c.id == thread_index.c.generation_id)
    .where(thread_index.c.route == bindparam("route"), IS_OPEN)
    .order_by(thread_index.c.position.desc())
    .limit(bindparam("most"))
)


def listener_lane(store: Store, route: str) -> str:
    return store.digest("listener", route)


def read_cursor(tx: Tx, route: str) -> str | None:
    return next(iter(tx.scalars(_READ, route=route)), None)


def write_cursors(tx: Tx, moves: list[tuple[str, str]]) -> list[None]:
    tx.each(_WRITE, [{"route": route, "cursor": cursor} for route, cursor in moves])
    return [None] * len(moves)


def recent_targets(tx: Tx, route: str, most: int) -> list[Target]:
    """Those of the route's `most` latest threads that are not groups, newest first."""
    refs = tx.scalars(_LATEST_ENVELOPES, route=route, most=most)
    stored = contents.get(tx, refs)
    envelopes = (Envelope.decode(stored[ref]) for ref in refs if ref in stored)
    return [envelope.target for envelope in envelopes if not envelope.group]
