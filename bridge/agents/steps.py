"""A turn's steps: the calls that it makes, stored before they run and again as they return.

A step's key says which call it is, and is the same on every run of the turn. It is a digest, so it
can stand where content may not.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic_core import from_json, to_json

from bridge.agents.agenda import Change
from bridge.values.errors import AgentError
from bridge.values.frozen import replace
from bridge.values.history import Message, ReasoningPart, TextPart, ToolCallPart, ToolResultPart
from bridge.values.limits import MAX_BODY_BYTES, MAX_JSON_DEPTH
from bridge.values.messages import File

MAX_STEPS = 1000
UNFINISHED = "This call did not return, so whether it took effect is not known."
NOT_RUN = "This call was waiting for a person's answer, and did not go on."
_ONCE = "once_"
_KEY = "step"

Spoken = TextPart | ReasoningPart | ToolCallPart


@dataclass(frozen=True, slots=True)
class Calls:
    """Calls that are about to be made, among the words of the model that asked for them."""

    parts: tuple[Annotated[Spoken, Field(discriminator="type")], ...]
    keys: tuple[str, ...]
    """One for each call, in order."""
    metadata: Any = None
    within: str = ""
    """The key of the step that makes them, if one does."""
    continues: bool = False
    """Whether these are more of the last response. A remote agent's are stored as each arrives."""
    type: Literal["calls"] = "calls"

    @property
    def calls(self) -> list[tuple[str, ToolCallPart]]:
        calls = (part for part in self.parts if isinstance(part, ToolCallPart))
        return list(zip(self.keys, calls, strict=True))

    @property
    def by_model(self) -> bool:
        return not self.keys[0].startswith(_ONCE)


@dataclass(frozen=True, slots=True)
class Returned:
    """A call's result, and what it did to the turn, which a later run does again in its place."""

    key: str
    output: Any = None
    is_error: bool = False
    shown: tuple[File, ...] = ()
    """Files for the model's eyes. The history does not keep them."""
    state: Mapping[str, Any] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    attached: tuple[File, ...] = ()
    handoff: bool = False
    reaction: str | None = None
    displayed: tuple[dict[str, Any], ...] = ()
    """Cards and suggestions for the reply, in their JSON form."""
    scheduled: tuple[Change, ...] = ()
    type: Literal["returned"] = "returned"


@dataclass(frozen=True, slots=True)
class Progress:
    """Where a framework has got to. It may quote the history, and never enters it."""

    value: Any
    type: Literal["progress"] = "progress"


@dataclass(frozen=True, slots=True)
class Interim:
    """A message that was sent ahead of the reply. Of its files only the names are kept."""

    key: str
    text: str = ""
    elements: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    type: Literal["interim"] = "interim"

    def messages(self) -> list[Message]:
        text = "\n".join(filter(None, (self.text, *(f"[Sent the file {n}]" for n in self.files))))
        notes = {"interim": True, **self.elements}
        return [Message("", "assistant", text, notes)] if text or self.elements else []


@dataclass(frozen=True, slots=True)
class Transcript:
    """A voice note's words. They enter the history with its message."""

    key: str
    text: str
    type: Literal["transcript"] = "transcript"


Step = Calls | Returned | Progress | Interim | Transcript
_STEP: TypeAdapter[Step] = TypeAdapter(
    Annotated[Step, Field(discriminator="type")],
    config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", cache_strings=False),
)


def encode_step(step: Step) -> bytes:
    """One that could not be read back would keep every later run from beginning."""
    try:
        decode_step(encoded := _STEP.dump_json(step))
    except ValueError:
        raise AgentError("a step is not JSON, or is nested too deeply") from None
    return encoded


def decode_step(stored: bytes) -> Step:
    return _STEP.validate_json(stored)


class Steps:
    """The steps of one turn, from all its runs so far."""

    __slots__ = ("_inherited", "_returned", "_salt", "_store", "all")

    def __init__(
        self,
        salt: str,
        store: Callable[[Sequence[Step]], Awaitable[None]],
        stored: Sequence[Step] = (),
        inherited: Sequence[Message] = (),
    ) -> None:
        """`store` raises if this run has been shut out. `inherited` are the history's messages of
        the turns that this one corrects."""
        self._salt, self._store, self._inherited = salt, store, inherited
        self.all: list[Step] = []
        self._returned: dict[str, int] = {}
        self.note(stored)

    @property
    def rounds(self) -> list[Calls]:
        """The model's responses that called tools."""
        return [step for step in self.all if isinstance(step, Calls) and step.by_model]

    @property
    def progress(self) -> list[Any]:
        return [step.value for step in self.all if isinstance(step, Progress)]

    def position_of(self, key: str) -> int | None:
        """Where in `all` this call's result is, if it has one."""
        return self._returned.get(key)

    def tool_of(self, key: str) -> str:
        """The name of the tool, if a model made this call."""
        calls = (s for s in reversed(self.all) if isinstance(s, Calls) and key in s.keys)
        found = None if key.startswith(_ONCE) else next(calls, None)
        return dict(found.calls)[key].name if found else ""

    def inherited(self, key: str) -> Returned | None:
        for message in self._inherited:
            match message:
                case Message(content=[ToolResultPart(is_error=False) as result], metadata=notes):
                    if notes and notes.get(_KEY) == key:
                        return Returned(key, result.output)
        return None

    def once_key(self, within: str, name: str) -> str:
        return _ONCE + self.digest(within, name)

    def calls(
        self, parts: Sequence[Spoken], metadata: Any = None, *, beside: Sequence[Step] = ()
    ) -> Calls:
        """A model's response as a step, to be stored `beside` others. A call's key follows from
        what it asks for, so the same call has the same key in a correction of this turn."""
        taken = {k for each in (*self.all, *beside) if isinstance(each, Calls) for k in each.keys}
        keys = []
        for part in parts:
            if isinstance(part, ToolCallPart):
                key = "call_" + self.digest(part.name, _sorted(part.arguments))
                while key in taken:
                    key = "call_" + self.digest(key)
                taken.add(key)
                keys.append(key)
        return Calls(tuple(parts), tuple(keys), metadata)

    async def store(self, *steps: Step) -> None:
        """With no steps, this only makes sure that the run has not been shut out."""
        # A result is never refused, since its call has been made.
        if len(self.all) >= 2 * MAX_STEPS and not all(isinstance(s, Returned) for s in steps):
            raise AgentError(f"a turn takes at most {MAX_STEPS:,} steps")
        await self._store(steps)
        self.note(steps)

    def digest(self, *names: object) -> str:
        return blake2b(to_json([self._salt, *names]), digest_size=12).hexdigest()

    def note(self, steps: Iterable[Step]) -> None:
        """These have been stored."""
        for step in steps:
            if isinstance(step, Returned):
                self._returned.setdefault(step.key, len(self.all))
            self.all.append(step)


def _sorted(value: Any) -> Any:
    return {key: _sorted(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def as_json(value: object) -> Any:
    """A tool may return anything, and the history holds only JSON."""
    encoded = to_json(value, bytes_mode="base64", inf_nan_mode="strings", serialize_unknown=True)
    return from_json(encoded, cache_strings=False)


def returned(key: str, output: object, *, is_error: bool = False) -> Returned:
    """The call has been made, so a result that cannot be kept still has to say that much."""
    try:
        plain = as_json(output)
        if len(to_json(plain)) <= MAX_BODY_BYTES and fits_history(plain):
            return Returned(key, plain, is_error)
    except ValueError:
        pass
    limits = f"{MAX_BODY_BYTES // 2**20} MB and {MAX_JSON_DEPTH} levels of JSON"
    return Returned(key, f"The call was made, but its result is past the limits of {limits}.", True)


def fits_history(value: object, levels: int = MAX_JSON_DEPTH) -> bool:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return levels > 0 and all(fits_history(each, levels - 1) for each in inner)
    return True


def traffic(
    steps: Sequence[Step],
    unfinished: str = UNFINISHED,
    told: Collection[str] = (),
    *,
    interims: bool = False,
) -> list[Message]:
    """Steps as the history keeps them: each message that calls, then a result for each call.

    A step within another is left out once that has returned, as its result tells the rest. So are
    calls whose results the history has been `told`.
    """
    results = {step.key: step for step in reversed(steps) if isinstance(step, Returned)}
    messages, known = [], set(told)
    for step in _whole_responses(steps):
        if interims and isinstance(step, Interim) and step.key not in known:
            messages += step.messages()
        if not isinstance(step, Calls) or step.within in results or known.issuperset(step.keys):
            continue
        known.update(step.keys)
        messages.append(Message("", "assistant", step.parts, step.metadata))
        for key, call in step.calls:
            result = results.get(key) or Returned(key, unfinished, True)
            part = ToolResultPart(call.id, result.output, result.is_error)
            messages.append(Message("", "tool", [part], {_KEY: key}))
    return messages


def _whole_responses(steps: Sequence[Step]) -> list[Step]:
    whole: list[Step] = []
    last = -1
    for step in steps:
        if isinstance(step, Calls):
            if step.continues and last >= 0 and isinstance(first := whole[last], Calls):
                parts, keys = first.parts + step.parts, first.keys + step.keys
                whole[last] = replace(first, parts=parts, keys=keys)
                continue
            last = len(whole)
        whole.append(step)
    return whole
