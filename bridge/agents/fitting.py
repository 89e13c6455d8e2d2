"""What a failed request to a model means, and making a prompt lighter until the model takes it.

A message enters the history even when its turn fails. Without this, one file or paste that the
model cannot take would fail every later turn of its thread. No provider's wording is read: what is
at fault is found by trying. The model is told of all that is left out, so that it does not guess.
"""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from typing import Self, TypeVar

import structlog

from bridge.agents.prompts import Prompt, clipped, has_files, parts_of, transcript, without_files
from bridge.agents.turn import Turn
from bridge.history.projection import SUMMARY_ID
from bridge.values.errors import AgentError, PromptRefused, Retry
from bridge.values.frozen import replace
from bridge.values.history import Message, ToolCallPart

log = structlog.get_logger()
T = TypeVar("T")

PROBE = Prompt((), Message("", "user", "Say OK, and nothing more."))
_CUT = Message("", "user", "[Earlier messages are left out: you could not take them.]")
_LEFT_OUT = "[A message is left out here: you could not take it.]"
# A blip is over by the third try, and a rate limit within its minute.
_DOUBT_AFTER_S, _DOUBT_A_LIMIT_AFTER_S = 1, 65
# However often a server fails at random, it passes these rounds by chance at most once in 2,000
# times. With one probe a round, a dead server behind a balancer of two would pass them all.
_ROUNDS, _PROBES_A_ROUND = 4, 2

WAITED_S: ContextVar[float] = ContextVar("waited", default=0)
"""For how long the run under way has been tried. Its summary is written before its turn exists."""


class Fault(Enum):
    REFUSED = auto()
    """The request was turned down, perhaps for something in its prompt."""
    UNUSABLE = auto()
    """The response was blank or filtered."""
    FAILED = auto()
    """The server failed. That may pass, but some answer so to a prompt that they cannot take."""
    LIMITED = auto()
    """It has no room. One that sheds load takes a small request and turns a large one away."""
    UNREACHABLE = auto()
    DENIED = auto()
    """No other prompt and no later try would do better."""


class ModelError(AgentError):
    """A request that failed. `detail` is the provider's own words, which may quote the prompt."""

    def __init__(
        self, reason: str, fault: Fault, detail: str = "", wait_s: float | None = None
    ) -> None:
        super().__init__(reason, retry_after_s=wait_s)
        self.fault = fault
        if detail:
            self.add_note(detail)

    @classmethod
    def of_status(
        cls,
        status: int,
        detail: str = "",
        wait_s: float | None = None,
        who: str = "the model provider",
    ) -> Self:
        if status in (429, 503, 529):
            fault = Fault.LIMITED
        elif status in (408, 409, 425) or status >= 500:
            fault = Fault.FAILED
        else:
            fault = Fault.DENIED if status < 400 or status in (401, 407) else Fault.REFUSED
        return cls(f"{who} answered HTTP {status}", fault, detail, wait_s)

    @property
    def may_pass(self) -> bool:
        return self.fault in (Fault.FAILED, Fault.LIMITED, Fault.UNREACHABLE)

    def ending(self, *, final: bool = False) -> AgentError:
        """What ends the run: Retry if this may pass, or else an error that is tried no more."""
        reason, passes = str(self), self.may_pass and not final
        error = Retry(self.retry_after_s, reason=reason) if passes else AgentError(reason)
        error.__notes__, error.__cause__ = getattr(self, "__notes__", []), self.__cause__
        return error


def cut_short() -> ModelError:
    return ModelError("the model's stream ended with no finish reason", Fault.FAILED)


def blank() -> ModelError:
    return ModelError("the model's answer was blank", Fault.UNUSABLE)


def reached_limit(reason: object) -> bool:
    """By the finish reasons of Chat Completions, Anthropic, Gemini and the Responses API."""
    return str(reason).lower() in ("length", "max_tokens", "incomplete")


def check_finish(reason: object) -> None:
    if reason in ("error", "content_filter"):
        fault = Fault.FAILED if reason == "error" else Fault.UNUSABLE
        raise ModelError(f"the model stopped with the reason {reason}", fault)


@dataclass(slots=True)
class Fitting:
    """One run's prompt. It stays as light as it had to be made."""

    turn: Turn | None
    """None for a summary."""
    prompt: Prompt
    probe: Callable[[], Awaitable[object]] | None = None
    """Sends `PROBE` to the model, to no other effect. It tells an outage from a bad prompt."""

    async def send(self, call: Callable[[Prompt], Awaitable[T]]) -> T:
        """`call` raises ModelError or PromptRefused. This raises Retry for what may pass."""
        try:
            return await call(self.prompt)
        except (ModelError, PromptRefused) as raised:
            first = raised
        return await self.recover(first, call)

    async def recover(
        self, raised: ModelError | PromptRefused, call: Callable[[Prompt], Awaitable[T]]
    ) -> T:
        first = _as_model_error(raised)
        if first.fault is Fault.UNUSABLE:
            try:
                return await call(self.prompt)
            except ModelError as error:
                first = error
        # A turn that gets no usable answer fails alone, but every later one needs the summary.
        proven = first.fault is Fault.REFUSED or (first.fault is Fault.UNUSABLE and not self.turn)
        if first.may_pass and not self._in_doubt(first):
            raise first.ending()
        if first.may_pass and self.probe:
            for _ in range(_ROUNDS):
                try:
                    for _ in range(_PROBES_A_ROUND):
                        await self.probe()
                except ModelError as error:
                    raise (error if error.may_pass else first).ending() from None
                try:
                    return await call(self.prompt)
                except ModelError as error:
                    if error.fault is not first.fault:
                        raise error.ending() from None
            proven = True
        return await self._lighten(call, first, proven)

    def _in_doubt(self, error: ModelError) -> bool:
        """Whether the failure has lasted long enough to suspect the prompt."""
        after_s = _DOUBT_A_LIMIT_AFTER_S if error.fault is Fault.LIMITED else _DOUBT_AFTER_S
        waited_s = self.turn.waited_s if self.turn else WAITED_S.get()
        return error.fault is not Fault.UNREACHABLE and waited_s >= after_s

    async def _lighten(
        self, call: Callable[[Prompt], Awaitable[T]], first: ModelError, proven: bool
    ) -> T:
        """Unless the prompt is `proven` to be at fault, only what no model has answered goes."""
        for prompt in _lighter(self.prompt, proven) if first.fault is not Fault.DENIED else ():
            log.warning("agent.prompt_refused", reason=str(first))
            try:
                result = await call(prompt)
            except (ModelError, PromptRefused) as raised:
                error = _as_model_error(raised)
                if error.fault not in (first.fault, Fault.REFUSED):
                    raise error.ending() from None
            else:
                self.prompt = prompt
                return result
        raise first.ending(final=proven)


def _as_model_error(raised: ModelError | PromptRefused) -> ModelError:
    if isinstance(raised, ModelError):
        return raised
    error = ModelError(str(raised), Fault.REFUSED, "\n".join(getattr(raised, "__notes__", ())))
    error.__cause__ = raised
    if raised.__cause__:
        error.add_note(str(raised.__cause__))
    return error


def _lighter(prompt: Prompt, proven: bool) -> Iterator[Prompt]:
    """Each prompt to try, losing the least first. The turn's own files and results go last."""
    if not prompt.alternate:
        as_it_was, prompt = prompt.messages(), replace(prompt, alternate=True)
        if prompt.messages() != as_it_was:
            yield prompt
    if any(map(has_files, prompt.history)):
        yield (prompt := replace(prompt, history=list(map(without_files, prompt.history))))
    own = [prompt]
    if proven and has_files(prompt.message):
        own.append(replace(prompt, message=without_files(prompt.message)))
    if proven and (steps := [clipped(without_files(s)) for s in prompt.steps]) != [*prompt.steps]:
        own.append(replace(own[-1], steps=steps))
    histories = list(_shorter(list(prompt.history), proven))
    for each in own:
        if each is not prompt:
            yield each
        yield from (replace(each, history=history) for history in histories)


def _shorter(history: list[Message], proven: bool) -> Iterator[list[Message]]:
    suspects = sorted(_unanswered(history), key=lambda n: _size(history[n]), reverse=True)
    for chosen in (suspects[:1], suspects[1:]):
        if chosen:
            history = [*history]
            for n in chosen:
                history[n] = _left_out(history[n])
            yield history
    if not proven:
        return
    if (lighter := list(map(clipped, history))) != history:
        yield (history := lighter)
    if history and history[0].id == SUMMARY_ID:
        # It holds far more than any exchange, so it goes only if it is refused by itself.
        summary, *history = history
        yield from ([summary, *each] for each in _halved(history))
        yield [_CUT, *history]
    yield from _halved(history)


def _halved(history: list[Message]) -> Iterator[list[Message]]:
    while history:
        history = _newer_half(history)
        yield [_CUT, *history]


def _unanswered(history: Sequence[Message]) -> Iterator[int]:
    """The places of the messages and results of turns that have no reply from the agent."""
    answered = False
    for place in reversed(range(len(history))):
        message = history[place]
        if message.role == "assistant":
            if not any(isinstance(part, ToolCallPart) for part in parts_of(message)):
                answered = True
            continue
        if message.role != "system" and message.id != SUMMARY_ID and not answered:
            yield place
        # A reply vouches for its own turn, and not for the messages that failed ahead of it.
        answered = answered and message.role != "user"


def _left_out(message: Message) -> Message:
    """That a call was made must stay in sight, so of a result only the text goes."""
    return clipped(message, 0) if message.role == "tool" else message._replace(content=_LEFT_OUT)


def _size(message: Message) -> int:
    return len(transcript([message])) + 1


def _newer_half(history: list[Message]) -> list[Message]:
    """By size, from a user's message on, so that no result is parted from its call."""
    sizes = list(accumulate(map(_size, history)))
    later = range(bisect_left(sizes, sizes[-1] / 2) + 1, len(history))
    return history[next((n for n in later if history[n].role == "user"), len(history)) :]


async def summarise_with(ask: Callable[[str], Awaitable[str]], messages: Sequence[Message]) -> str:
    """Have `ask` summarise a transcript, and lighter ones for as long as it is refused."""
    whole = Prompt(list(map(without_files, messages)), PROBE.message)
    fitting = Fitting(None, whole, lambda: ask(transcript(PROBE.messages())))
    return await fitting.send(lambda prompt: ask(transcript(prompt.history)))
