"""What a turn asks a person, and what they answered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from bridge.values.forms import Form

Audience = Literal["sender", "operator"]


class Paused(BaseException):
    """Ends a run that has asked a question. Not an Exception, so `except Exception` lets it by."""


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    choices: tuple[str, ...] = ()
    to: Audience = "sender"
    id: str = field(default="", compare=False)
    """Names one asking of it, while it is open."""
    labels: tuple[str, ...] = field(default=(), compare=False)
    """Only an approval has them: its choices, "yes" and "no", in its reader's language."""
    form: Form | None = None
    """The form that it asks for, whole or in part."""

    @property
    def shown(self) -> tuple[str, ...]:
        return self.labels or self.choices

    def label_for(self, choice: str) -> str:
        return self.labels[self.choices.index(choice)] if self.labels else choice

    def choice_for(self, answer: str) -> str:
        return self.choices[self.labels.index(answer)] if answer in self.labels else answer


@dataclass(frozen=True, slots=True)
class Answered:
    question: Question
    answer: str
    key: str | None = None
    """Which `ask` of the turn it answers. Without one, its place among the answers says."""
    operator: str | None = field(default=None, compare=False)
    """The name of the operator who gave it, if they have one."""
    entries: Mapping[str, Any] | None = None
    """What was submitted, if the question's form was filled in at once."""
    form: Form | None = None
    """That form, as this answer leaves it."""
