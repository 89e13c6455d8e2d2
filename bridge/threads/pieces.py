"""Records that are one message to their sender: an album's items, and the pieces of a long text
that an app has cut. Both are known by the `album` column."""

from bridge.store import Tx
from bridge.threads.records import RecordRow
from bridge.values.messages import Inbound

QUIET_S = 1.0
"""How long a turn waits for the next piece."""
_LATEST_PIECE_S = 3.0


def album_of(tx: Tx, route: str, message: Inbound) -> str | None:
    if message.album:
        return tx.digest("album", route, message.album)
    return tx.digest("cut") if message.may_go_on else None


def follows(tx: Tx, earlier: RecordRow, later: RecordRow) -> bool:
    """Whether `later` is the next piece. Nothing marks a text's last piece but its timing."""
    if not earlier.album or earlier.sender != later.sender:
        return False
    if earlier.album == tx.digest("cut"):
        return later.accepted_at - earlier.accepted_at < _LATEST_PIECE_S
    return earlier.album == later.album
