"""What a transaction has to say to the world outside: to event webhooks, and the team's chat."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

EventType = Literal[
    "question.opened",
    "question.closed",
    "thread.handed_off",
    "thread.handed_back",
    "turn.failed",
    "delivery.failed",
    "sender.waiting",
    "erasure.done",
]
HappeningType = EventType | Literal["post.erased"]
"""The last is for the team's chat alone."""


@dataclass(frozen=True, slots=True)
class Happening:
    type: HappeningType
    route: str | None
    generation_id: int | None
    record_id: int | None
    facts: Mapping[str, object]
    """Ids and fixed words. Webhooks get them as they are, so they hold no text and no address."""
