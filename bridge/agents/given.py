"""What an agent is given: the part of a `Turn` that it reads."""

from collections.abc import Sequence
from datetime import UTC, tzinfo
from typing import Any

from msgspec import Struct

from bridge.agents.questions import Answered, Audience
from bridge.agents.state import State
from bridge.values.history import Message
from bridge.values.messages import File, Sender, TurnKind
from bridge.values.quotes import Quote, as_text


class Given(Struct, kw_only=True, eq=False):
    text: str
    """What the sender wrote, with any forward and the words of any voice note. Of a press it is
    the button's label, and of an event the event's text."""
    sender: Sender
    """Who wrote. Of an event, the one whom it is for; in a group, an event from your application
    has an empty `id`."""
    thread_id: str
    """The conversation's id. It holds an address, so keep it out of logs."""
    generation: str
    """The key for a memory of the agent's own. It holds no address. A delete ends it and calls
    the `forget` hook, and the next message has a new one."""
    route: str
    """The route's name."""
    message_id: str
    """The same on every run of this turn."""
    history: Sequence[Message]
    """Earlier messages, oldest first: all of them, unless the agent's table sets `history`. Read
    a file in one during this turn, with `await part.read()`."""
    state: State
    """The keys that the agent's table declares, with JSON values of up to 4 MB each. Any other
    key raises KeyError. Changes, even those made in place, commit with the reply."""
    kind: TurnKind = "message"
    """What began the turn: a `message`, a button's `press`, a `reaction` or an `event`."""
    value: str | None = None
    """Of a press, the button's value. Of a reaction, the emoji. Of an event, the id of the
    agent's schedule, or None if your application sent it."""
    group: bool = False
    """Whether the conversation is a group's."""
    mentioned: bool = False
    """Whether a group's message named the bot or replied to it. False in a direct chat."""
    quotes: Sequence[Quote] = ()
    """What the message replies to, or the provider's thread so far. Other people may have
    written them. One has at most 4,096 characters. Of a thread there are its first and its
    latest messages, at most 30 and 8,000 characters. Each cut is marked."""
    forwarded: bool = False
    """Whether `text` has a forward in it, under a mark, with `> ` before each of its lines."""
    files: Sequence[File] = ()
    """The message's files, and a forward's. A quoted file is only named."""
    answers: Sequence[Answered] = ()
    """The questions of this turn that have been answered so far."""
    memo: Any = None
    """JSON that is kept when the turn pauses, and is here again when it resumes."""

    corrects: str | None = None
    """If the sender edited a message that had led to steps, that message's id in `history`,
    where the steps follow it. `message_id` is then that of the first version."""
    text_by: Audience = "sender"
    """Who wrote `text`: an operator can edit a message, and run its turn again. In `history`,
    such a message has `"by": "operator"` in its metadata."""
    channel: str = "api"
    """The channel's kind, such as `telegram`."""
    timezone: tzinfo = UTC
    """The route's time zone."""

    # For the kinds.
    history_id: str = ""
    """This message's id in the history. A correction has its own, and the `message_id` of the
    message that it corrects."""
    origin_id: str = ""
    """The id of the turn's first message, which neither a merge nor a correction changes."""
    waited_s: float = 0
    """For how long the turn has been tried."""
    timeout_s: float = 300

    # A Struct's own would put the participant's words into a log.
    __repr__ = object.__repr__

    @property
    def quoted(self) -> str | None:
        """The quotes as one text, or None. Each of several begins with its author's name."""
        return as_text(self.quotes)
