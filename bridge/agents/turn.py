"""What an agent is given, and what it can do besides answering."""

from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from bridge.values.errors import BridgeError
from bridge.values.history import Message
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import File, Sender

Audience = Literal["sender", "operator"]


class UndeclaredStateError(BridgeError, KeyError):
    code = "undeclared_state"
    __str__ = Exception.__str__


class Paused(BaseException):
    """Ends a run that has asked a question. Not an Exception, so `except Exception` lets it by."""


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    choices: tuple[str, ...] = ()
    to: Audience = "sender"
    id: str = field(default="", compare=False)
    """Names one asking of it, while it is open."""


@dataclass(frozen=True, slots=True)
class Answered:
    question: Question
    answer: str


class State(MutableMapping[str, Any]):
    """The agent's declared keys. Values are JSON, and are committed with the turn."""

    def __init__(self, declared: Collection[str], values: dict[str, Any]) -> None:
        self._declared, self._values = declared, values

    def __getitem__(self, key: str) -> Any:
        return self._values[self._check(key)]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[self._check(key)] = value

    def __delitem__(self, key: str) -> None:
        del self._values[self._check(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, key: object) -> bool:
        return self._check(str(key)) in self._values

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(self._check(key), default)

    def _check(self, key: str) -> str:
        if key not in self._declared:
            # The key is not quoted: an agent may have made it from the participant's text.
            declared = ", ".join(self._declared) or "none"
            raise UndeclaredStateError(f"a state key is not declared; the agent has: {declared}")
        return key


@dataclass(slots=True, kw_only=True, repr=False, eq=False)
class Turn:
    text: str
    sender: Sender
    thread_id: str
    generation: str
    """The key for a memory of the agent's own. A delete ends it, and calls the `forget` hook."""
    route: str
    message_id: str
    """The same on every run of this turn, so it makes a side effect safe to repeat."""
    history: Sequence[Message]
    """Earlier messages, oldest first."""
    state: State
    group: bool = False
    files: Sequence[File] = ()
    answers: Sequence[Answered] = ()
    """The questions of this turn that have been answered so far."""
    memo: Any = None
    """JSON that is kept when the turn pauses, and is here again when it resumes."""

    # What the run has done, for the gateway to commit.
    steps: list[Message] = field(default_factory=list)
    """Tool calls and their results, which enter the history ahead of the reply."""
    attached: list[File] = field(default_factory=list)
    question: Question | None = None
    handed_off: bool = False
    on_stream: Callable[[str], None]
    _asked: int = 0

    async def ask(self, text: str, choices: Sequence[str] = (), to: Audience = "sender") -> str:
        """Ask a person, and return the answer: one of `choices`, or any text if there are none.

        The first time, this ends the run and frees its worker. The answer runs the agent again
        from the start, and then this returns it. An answer counts only for the very question that
        was asked, so ask in the same words on every run.
        """
        return self.ask_sync(text, choices, to)

    def ask_sync(self, text: str, choices: Sequence[str] = (), to: Audience = "sender") -> str:
        """`ask`, for a plain function."""
        if to not in ("sender", "operator") or not text.strip() or isinstance(choices, str):
            raise BridgeError('ask() takes a text, a list of choices, and "sender" or "operator"')
        question = Question(text, tuple(map(str, choices)), to)
        if self._asked < len(self.answers) and self.answers[self._asked].question == question:
            self._asked += 1
            return self.answers[self._asked - 1].answer
        self.answers = self.answers[: self._asked]
        return self.pause(question)

    def pause(self, question: Question) -> NoReturn:
        """Ask one more question, for an agent that resumes from `answers` and `memo` by itself."""
        self.question = self.question or question
        raise Paused

    def stream(self, text: str) -> None:
        """Show more of the reply."""
        self.on_stream(text)

    def attach(self, file: File) -> None:
        """Send a file with the reply."""
        if len(file.data) > MAX_FILE_BYTES:
            raise BridgeError(f"an attached file is larger than {MAX_FILE_BYTES // 2**20} MB")
        self.attached.append(file)

    def handoff(self) -> None:
        """Pass the thread to an operator, once this turn's reply is sent."""
        self.handed_off = True
