"""What a run came to, and what its commit came to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from bridge.agents.agenda import Change
from bridge.agents.questions import Question
from bridge.agents.usage import Usage
from bridge.delivery.claiming import Claim, Due
from bridge.history.codec import NewMessage
from bridge.history.views import View
from bridge.runtime.news import News
from bridge.threads.state import StateChange
from bridge.turn.beginning import Begun
from bridge.values.failures import Error
from bridge.values.messages import Part, Reply


@dataclass(slots=True)
class Pause:
    question: Question
    answers_kept: int
    memo: bytes | None
    key: str | None = None
    lead_in: str = ""
    lead_in_parts: Sequence[Part] = ()
    follows_on: bool = False


@dataclass(slots=True)
class Wait:
    since: float
    retry_at: float
    look_at: float
    """When its notice is due or its time is up, whether or not its agent is back by then."""
    backoff_s: float = 0
    """How much of the time to `retry_at` is our own doing, beyond what the agent asked for."""


class Result(Struct):
    """What a run came to. With no status, the turn is handed back to run again."""

    begun: Begun
    status: Literal["answered", "silent", "failed", "refused", "paused", "waiting"] | None = None
    seen: View | None = None
    """The history that the agent saw, if it ran."""
    text: str | None = None
    """The answer, the question or the notice."""
    parts: Sequence[Part] = ()
    messages: Sequence[NewMessage] = ()
    completed: Sequence[NewMessage] = ()
    """Messages that entered the history ahead of their turn, now with their files."""
    plain_reply: bool = False
    """Whether `text` is still to follow `messages` into the history."""
    reply: Reply | None = None
    """The answer, if it is more than text. The last of `messages` is then its own."""
    reason: str | None = None
    pause: Pause | None = None
    state_changes: Sequence[StateChange] = ()
    scheduled: Sequence[Change] | None = None
    """Set if the agent's run came to its end."""
    handoff: bool = False
    reaction: str | None = None
    wait: Wait | None = None
    ran: bool = False
    """Whether it shows if the agent is up: it answered, asked, or asked to be tried again."""
    excused: bool = False
    """Whether it is handed back for an outage or a shutdown, which the cap on runs leaves out."""
    error: Error | None = None
    usage: Usage | None = None


class Committed(Struct):
    fate: Literal["committed", "uncommitted", "deleted"]
    news: News
    head: Claim | Due | None = None
    overtaken: bool = False
    """Whether the history changed under the run, as a redaction changes it."""
    added: Sequence[NewMessage] = ()


OnTurn = Callable[[Result, Committed], object]
"""Told of each run that commits, with all that was said in it."""
