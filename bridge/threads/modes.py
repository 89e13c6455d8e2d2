"""Handing a thread to operators, and back to its agent."""

from typing import Literal

from bridge.runtime.happenings import happened
from bridge.store import Tx
from bridge.threads import waits
from bridge.threads.generations import SET_MODE

Changer = Literal["agent", "operator", "timeout"]


def hand_off(
    tx: Tx, generation_id: int, route: str, by: Changer, record_id: int | None = None
) -> None:
    """The generation is locked, and is its agent's."""
    tx.run(SET_MODE, id=generation_id, mode="manual")
    if by == "agent":
        waits.begin(tx, "handoff", [(generation_id, generation_id, route)])
    else:
        waits.hand_off(tx, generation_id, route)
    happened(tx, "thread.handed_off", route, generation_id, record_id, by=by)


def hand_back(tx: Tx, generation_id: int, route: str, by: Changer) -> None:
    """The generation is locked, and is manual."""
    tx.run(SET_MODE, id=generation_id, mode="agent")
    waits.end(tx, [generation_id])
    happened(tx, "thread.handed_back", route, generation_id, by=by)
