"""What a record keeps of a turn that is more than one message and one reply.

A message can enter the history ahead of its turn, and is then `published`: the agent gets it as the
turn, and not as the past. Only a worker fetches files, so it may enter with just its text. The
commit then completes it in place, under a new revision; nothing else rewrites a message.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

Outcome = Literal["answered", "missed", "expired", "cancelled", "erased"]
"""How a question closed. It is missed when its sender has twice written something else."""


@dataclass(frozen=True, slots=True)
class Asked:
    text_ref: int
    choices_ref: int
    to: Literal["sender", "operator"]
    answer_ref: int | None = None
    answer_record: int | None = None
    key: str | None = None
    attempt: int = 0
    """Of the run that asked."""
    asked_at: float | None = None
    closed_at: float | None = None
    outcome: Outcome | None = None
    operator_ref: int | None = None
    """The name of the operator who answered."""
    missed: bool = False
    """Whether its sender has been prompted to answer it."""
    resent: bool = False
    """Whether it has been tried again because its sender wrote after it had failed."""
    overtaken: bool = False
    """Whether an operator has since asked the sender something, which a yes may be meant for."""
    thanked_at: float | None = None
    """When its sender was last told that the operator will see what they have added."""
    entries_ref: int | None = None
    """What was submitted, if its form was filled in at once."""
    follows_on: bool = False
    """Whether it asks for a form's next field, straight after a good answer to the one before."""
    unseen: bool = False
    """Whether its answer was typed ahead, so that it was never sent."""


class Filed(NamedTuple):
    """A suspect's place in a group that started in single file."""

    leader: int
    """The record that started first."""
    after: float
    """In leases."""


class Trial(NamedTuple):
    """A suspect's latest run."""

    deaths: int
    """How many it had had before."""
    group: int
    """How many suspects began together."""
    alone: bool = False
    """Whether no other suspect has run beside it."""
    deaths_alone: int = 0
    """How many of its earlier deaths came in such a run."""
    filed: Filed | None = None
    began_at: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """What a turn has beyond its one message. It holds row ids, and no content."""

    carried: tuple[int, ...] = ()
    """Earlier records that were merged into this one."""
    alone: bool = False
    """Whether it is never merged with others, since a turn has one kind and one value."""
    asked: tuple[Asked, ...] = ()
    asked_operator: bool = False
    """Whether a question to an operator has come and gone. It outlives a start-over."""
    asked_sender: bool = False
    """And the same of a question to the sender."""
    noted: int = 0
    """How many of `asked` had closed when the turn failed, and so have left their trace."""
    operator_ref: int | None = None
    """Of an operator's send: their name."""
    memo_ref: int | None = None
    file_refs: tuple[int | None, ...] = ()
    """For each attachment, its bytes if they came with the message."""
    beside: str | None = None
    """The history message whose group this turn replaces, as a sibling branch."""
    by_operator: bool = False
    """Whether an operator wrote the message's text, in place of the sender's own."""
    step_refs: tuple[int, ...] = ()
    corrects: tuple[int, ...] = ()
    """The records of this message's earlier versions, oldest first, if any of them took steps."""
    interim_refs: tuple[int, ...] = ()
    """What the agent has sent ahead of its reply."""
    notice_refs: tuple[int, ...] = ()
    """Those of them that are the gateway's own words."""
    interim_elements: tuple[tuple[int, int], ...] = ()
    """For those that have cards or suggestions: the ref of the text, and the ref of these."""
    interim_file_refs: tuple[tuple[int, int, int], ...] = ()
    """Where replies are read back, for each of their files: the refs of the text, of the file's
    name and type, and of its bytes."""
    elements_ref: int | None = None
    """Its answer's cards and suggestions."""
    has_files: bool = False
    """Whether its answer has files, which are in the history."""
    after_refs: tuple[int, ...] = ()
    """What the gateway has told the participant once the turn was over."""
    handed_off: bool = False
    retracted: bool = False
    """Whether its sender unsent it once it was in the history."""
    waiting_since: float | None = None
    notice_ref: int | None = None
    """The notice that the turn is delayed, once that has been sent."""
    published: tuple[str, ...] = ()
    """Its messages that are in the history already: it failed and runs again, an operator has
    written behind it, or it was left to operators who never came."""
    told: tuple[str, ...] = ()
    """And the keys of the calls whose results are among those."""
    trial: Trial | None = None
    wasted_runs: int = 0
    """Those that could not commit, since the turn last paused, waited or was started over."""
    reaction_ref: int | None = None
    """The agent's emoji on the message."""
    has_quotes: bool = False
    has_feedback: bool = False
    """These two spare other records a look at those tables."""

    @property
    def interim_words(self) -> list[int]:
        """What was said beside the answer, before it or afterwards, with its files' names."""
        more = (refs[1] for refs in (*self.interim_elements, *self.interim_file_refs))
        return [*self.interim_refs, *self.after_refs, *more]

    @property
    def interim_contents(self) -> list[int]:
        """Those, and the files' bytes."""
        return [*self.interim_words, *(data for *_, data in self.interim_file_refs)]

    def encode(self) -> str | None:
        if self is NO_WORK:
            return None
        return _WORK.dump_json(self, exclude_defaults=True).decode()

    @staticmethod
    def decode(stored: str | None) -> "Work":
        return _WORK.validate_json(stored) if stored else NO_WORK


NO_WORK = Work()

_WORK = TypeAdapter(Work)
