"""From a provider's id of a message, theirs or ours, to its record.

`outbox.reported_as` leads from ours to its record. So where no delivery report keeps a part's row,
settling leaves it as `sent`.
"""

from typing import NamedTuple

from sqlalchemy import bindparam, select

from bridge.runtime.routing import Route
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import seen
from bridge.threads.ids import parse_id

_SEEN = select(seen.c.digest, seen.c.record_id).where(among(seen.c.digest, "digests"))
_SENT = select(*outbox.c["record_id", "id", "envelope_ref"]).where(
    outbox.c.reported_as == bindparam("digest"), outbox.c.record_id.is_not(None)
)


class Sent(NamedTuple):
    """One of our own messages."""

    record_id: int
    part_id: int | None = None
    """None where participants read the record itself."""
    erased: bool = False


def seen_digest(tx: Tx, route: str, message_id: str) -> str:
    return tx.digest("seen", route, message_id)


def already_seen(tx: Tx, digests: list[str]) -> dict[str, int | None]:
    return dict(tx.all(_SEEN, digests=digests))


def sent_digest(tx: Tx, route: str, provider_id: str) -> str:
    # Some providers' ids encode the recipient's number.
    return tx.digest("receipt", route, provider_id)


def find_sent(tx: Tx, route: Route, provider_id: str) -> Sent | None:
    """It is known for as long as its record is kept. Our own doors name it by that record's id."""
    if route.read_back:
        return Sent(record_id) if (record_id := parse_id(provider_id)) else None
    part = tx.first(_SENT, digest=sent_digest(tx, route.name, provider_id))
    return part and Sent(part.record_id, part.id, part.envelope_ref is None)
