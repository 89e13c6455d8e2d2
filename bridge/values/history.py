"""What a conversation history takes and gives."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol, Self, get_args

from bridge.values.errors import BridgeError, ConfigError

Role = Literal["system", "user", "assistant", "tool"]
OwnerState = Literal["open", "closed"]
MissPolicy = Literal["summarise", "tail", "fail"]
ThreadErrorCode = Literal[
    "invalid_message",
    "invalid_group",
    "identity_conflict",
    "not_found",
    "redacted",
    "in_use",
    "deleted",
    "commit_failed",
    "unsupported_capability",
]


class ThreadError(BridgeError):
    """A history refused a call. The message never holds content, and `code` says why:

    - `invalid_message`: a malformed id, message or limit, an empty batch, or a tool call with no
      result.
    - `invalid_group`: the message is in the middle of a group, or cannot be edited or selected.
    - `identity_conflict`: an id was reused for something else, or the thread changed before a turn
      was sent.
    - `not_found`: no such message on that path, or no such owner.
    - `redacted`: the call names a redacted message.
    - `in_use`: the thread has an owner. The class is `ThreadInUseError`.
    - `deleted`: the thread has been deleted.
    - `commit_failed`: the storage failed. The class is `ThreadCommitError`.
    - `unsupported_capability`: there is no open storage, or the files are in another store.
    """

    def __init__(self, message: str, code: ThreadErrorCode | None = None) -> None:
        super().__init__(message, code=code)


class ThreadInUseError(ThreadError):
    """The thread still has an owner, so it cannot be deleted."""

    code = "in_use"


class ThreadCommitError(ThreadError):
    """The outcome is unknown or unfinished. Repeating the call is safe, and completes it.

    After a managed turn, `append(error.messages, after=error.after)` repeats just the commit.
    """

    code = "commit_failed"
    messages: "Sequence[Message]" = ()
    after: "str | Root | None" = None


class SummaryError(BridgeError):
    """A turn needed a summary and could not have one: the summariser raised or gave no text, or
    `on_miss` is `fail`."""

    code = "summary_failed"


@dataclass(frozen=True, slots=True)
class TextPart:
    """Text, in a message of any role."""

    text: str
    type: Literal["text"] = field(default="text", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class MediaPart:
    """A file, image or recording, from exactly one source.

    `data`, of up to 50 MB, belongs to this one message and is erased with it. A `url` or a `ref` (a
    key in some store of the caller's) is only remembered: it is never fetched and never deleted.
    """

    media_type: str = "application/octet-stream"
    name: str | None = None
    data: bytes | None = field(default=None, repr=False)
    url: str | None = None
    ref: str | None = None
    type: Literal["media"] = field(default="media", repr=False)

    async def read(self) -> bytes | None:
        """`data`, without blocking the event loop.

        In a turn's history, only the newest 4 MB of files are read ahead, when the worker has room.
        Asking for any other's `data` holds up the worker's other turns while it is read.
        """
        return self.data


class MediaSource(Protocol):
    async def read(self) -> bytes: ...
    def read_now(self) -> bytes: ...


class UnreadMedia(MediaPart):
    """A file in a turn's history. Its `data` is left unset, and is read when it is asked for."""

    __slots__ = ("size", "source")
    size: int
    source: MediaSource

    @classmethod
    def of(cls, part: MediaPart, size: int, source: MediaSource) -> Self:
        unread = cls(media_type=part.media_type, name=part.name)
        object.__delattr__(unread, "data")
        object.__setattr__(unread, "size", size)
        object.__setattr__(unread, "source", source)
        return unread

    @staticmethod
    def within(most_bytes: int, files: "Sequence[UnreadMedia]") -> "list[UnreadMedia]":
        """Each file in turn that still fits."""
        chosen = []
        for file in files:
            if file.size <= most_bytes:
                chosen.append(file)
                most_bytes -= file.size
        return chosen

    async def read(self) -> bytes | None:
        # A copy has its bytes, and no source.
        return await self.source.read() if hasattr(self, "source") else self.data

    def __getattr__(self, name: str) -> bytes:
        if name != "data":
            raise AttributeError(name)
        return self.source.read_now()

    def __eq__(self, other: object) -> bool:
        names = ("media_type", "name", "url", "ref", "data")
        return isinstance(other, MediaPart) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )

    __hash__ = MediaPart.__hash__


@dataclass(frozen=True, slots=True)
class ToolCallPart:
    """A tool's call, in an `assistant` message. Its result must follow in the same group, before
    anything else is said."""

    id: str
    name: str
    arguments: Any = None
    type: Literal["tool_call"] = field(default="tool_call", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class ToolResultPart:
    """The result of the call whose `id` is `call_id`, in a `tool` message."""

    call_id: str
    output: Any = None
    is_error: bool = False
    type: Literal["tool_result"] = field(default="tool_result", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class ReasoningPart:
    """A model's thinking, in an `assistant` message. `signature` is what its provider needs to
    accept it back."""

    text: str
    signature: str | None = None
    type: Literal["reasoning"] = field(default="reasoning", kw_only=True, repr=False)


ContentPart = TextPart | MediaPart | ToolCallPart | ToolResultPart | ReasoningPart
Content = str | Sequence[ContentPart]


# A named tuple, because a turn builds a pageful and a frozen dataclass costs five times as much.
class Message(NamedTuple):
    """A message as a model sees it."""

    id: str
    """1 to 512 characters, with no control character and no space at either end. It outlives a
    redaction and appears in traces, so put nothing personal in it."""
    role: Role
    """`system`, `user`, `assistant` or `tool`."""
    content: Content
    """Text, or a sequence of parts. A part may be given as a mapping with its fields and its
    `type`."""
    metadata: Any = None
    """Any JSON, nested at most 64 deep."""

    @property
    def text(self) -> str:
        """The content's text, without files, tool traffic or reasoning."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, TextPart))


MessageInput = Message | Mapping[str, Any]
"""A mapping has `role` and `content`, and may have `id` and `metadata`."""


class Root(Enum):
    ROOT = "root"


ROOT = Root.ROOT
"""As `after`, starts a group with no parent."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    """What an append or an edit did. `selected_head` is the head just after it."""

    status: Literal["selected", "alternative"]
    """`selected` if the head moved to this group. `alternative` if its parent was no longer the
    head, so that it is kept as a sibling."""
    message_ids: tuple[str, ...]
    parent_id: str | None
    selected_head: str | None
    committed_at: datetime
    replayed: bool = False
    """Whether this is a repeat, which got the first receipt and changed nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Variant:
    """A group's place among its siblings, for a "2 of 3" control. `index` counts from 0.
    `previous` and `next` can be passed to `select`."""

    index: int
    count: int
    previous: str | None
    next: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """A place on a path. A removed entry keeps its timestamp; a redacted one loses that too."""

    kind: Literal["message", "removed", "redacted"]
    id: str
    parent_id: str | None
    timestamp: datetime | None = None
    role: Role | None = None
    content: Content | None = None
    metadata: Any = None
    variant: Variant | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """A path, oldest first. Pass `cursor` as `before` for the page ahead of this one."""

    thread_id: str
    revision: str
    head: str | None
    entries: tuple[Entry, ...]
    cursor: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelView:
    """A path's live messages. `head` may be a tombstone, which is not among them."""

    messages: tuple[Message, ...]
    head: str | None
    revision: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Owner:
    """A named holder of a thread, with a head of its own."""

    id: str
    state: OwnerState
    head: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class MessageOutline:
    id: str
    role: Role | None
    state: Literal["live", "removed", "redacted"]


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupOutline:
    parent_id: str | None
    messages: tuple[MessageOutline, ...]
    selected: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class BranchPoint:
    """`children` are the messages that open the sibling groups, in the order of variants."""

    parent_id: str | None
    children: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Outline:
    """A thread's whole tree, with no content or metadata. Parents come before their children."""

    revision: str
    head: str | None
    groups: tuple[GroupOutline, ...]
    branch_points: tuple[BranchPoint, ...]
    owners: tuple[Owner, ...]


Summarise = Callable[[Sequence[Message]], Awaitable[str]]
CountTokens = Callable[[Message], int]


def check_cap(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ConfigError(f"{name} must be a positive whole number, not {value!r}")


@dataclass(frozen=True, slots=True)
class Recent:
    """Send the newest whole exchanges that fit both caps. With neither, 20 messages.

    An exchange starts at a system message, or at a user message that follows an answer. The newest
    one, leading system messages and the input are always sent. A cap below 1 raises BridgeError
    with the code `invalid_config`.
    """

    messages: int | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        if self.tokens is not None:
            check_cap("tokens", self.tokens)
        elif self.messages is None:
            object.__setattr__(self, "messages", 20)
        if self.messages is not None:
            check_cap("messages", self.messages)


@dataclass(frozen=True, slots=True)
class Summary:
    """Send everything while the request fits `tokens`. Past that, one assistant message stands for
    the older exchanges, ahead of an exact tail.

    A summary is reused while the messages that it covers still open the history. It is refreshed
    when the request reaches 80% of the budget, and the part to summarise has outgrown it by four
    messages and by a quarter. A thread keeps its last eight, and redacting or unsending a message
    erases those that cover it. A bad setting raises BridgeError with the code `invalid_config`.
    """

    tokens: int = 16_000
    _: KW_ONLY
    tail: Recent | None = None
    """What is sent exactly. The default is 40% of the budget."""
    on_miss: MissPolicy = "summarise"
    """With no stored summary that fits: `summarise` now, send only the `tail`, or `fail`."""
    summarise: Summarise | None = None
    """An async function from messages to text. It is given about a budget's worth at a time,
    after the summary so far."""
    strategy: str = "default"
    """A label. Only stored summaries with the same `strategy` and `model` are reused, so change
    one when the summariser changes."""
    model: str = ""

    def __post_init__(self) -> None:
        check_cap("tokens", self.tokens)
        if self.on_miss not in get_args(MissPolicy):
            raise ConfigError(f"on_miss is summarise, tail or fail, not {self.on_miss!r}")
        if not isinstance(self.tail, Recent | None):
            raise ConfigError("a summary's tail is a Recent(messages=…, tokens=…)")
        if self.summarise is not None and not callable(self.summarise):
            raise ConfigError("summarise is an async function from messages to text")
        if not (isinstance(self.strategy, str) and isinstance(self.model, str)):
            raise ConfigError("a summary's strategy and model are names")


Projection = Recent | Summary | None
ProjectionWarning = Literal["newest_exchange_over_cap", "stopped_short_of_cap"]


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnResult:
    """`messages` is what the model added. A caller's own transcript has no `thread_commit`."""

    text: str
    messages: tuple[Message, ...]
    thread_commit: Receipt | None
    warnings: tuple[ProjectionWarning, ...] = ()
    """`newest_exchange_over_cap` or `stopped_short_of_cap`, when keeping an exchange whole made
    a difference."""
