"""The one way for a transition to say what happened."""

from bridge.store import Tx
from bridge.values.happenings import Happening, HappeningType


def happened(
    tx: Tx,
    what: HappeningType,
    route: str | None,
    generation_id: int | None = None,
    record_id: int | None = None,
    /,
    **facts: object,
) -> None:
    """It costs no statement. Whoever listens is written to as the transaction ends, so an event
    commits with its cause or not at all. The facts hold no text and no address."""
    tx.happened.append(Happening(what, route, generation_id, record_id, facts))
