"""Knowing the echo of a notice that was sent with no row in the outbox, such as a link code."""

from bridge.store import Store, Tx
from bridge.store.sql import upsert
from bridge.store.tables.threads import seen

_NOTE = upsert(seen)


def unstored_digest(tx: Tx, route: str, text: str) -> str:
    return tx.digest("unstored", route, text.strip())


async def note_unstored(store: Store, route: str, text: str) -> None:
    """Ahead of the send, since the echo may overtake its answer."""
    await store.transact(
        lambda tx: tx.run(_NOTE, digest=unstored_digest(tx, route, text), record_id=None, at=tx.now)
    )
