"""The agent protocol, and what every agent's table may say."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from bridge.agents.transcribing import SpeechServer
from bridge.agents.turn import Turn
from bridge.values.errors import BridgeError, ConfigError
from bridge.values.history import Message, Projection, Recent, Summary, UnreadMedia
from bridge.values.log_context import named_packages
from bridge.values.messages import Reply
from bridge.values.validation import fold, not_true

if TYPE_CHECKING:
    from bridge.channels.network import Network

WITHDRAWN = "withdrawn"
"""The message with which a run is cancelled if its turn was stopped, edited or deleted."""


class Agent(Protocol):
    async def run(self, turn: Turn) -> str | Reply | None:
        """The reply. With None, the reply is whatever was passed to `turn.stream`."""


@runtime_checkable
class Forgets(Protocol):
    async def forget(self, generation: str) -> None:
        """Erase the agent's own memory of a generation. It may be called again, or for a
        generation that the agent never saw."""


@runtime_checkable
class Remembers(Protocol):
    async def remembers(self, generation: str) -> bool:
        """Whether anything is left of a generation. An erasure request asks after `forget`."""


@runtime_checkable
class Holds(Protocol):
    async def may_hold(self) -> str | None:
        """What it may keep that no delete reaches, in words for a receipt."""


@runtime_checkable
class Summarises(Protocol):
    async def summarise(self, messages: Sequence[Message]) -> str: ...


@runtime_checkable
class Closes(Protocol):
    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentContext:
    folder: Path
    """The route file's folder."""
    network: "Network"

    def load(self, target: str) -> Any:
        """The object named `module:attribute`, from sys.path or beside the route file."""
        if str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))
        named_packages.add(target.partition(":")[0].partition(".")[0])
        try:
            return resolve_name(target)
        except Exception as error:
            raise ConfigError(f"cannot load {target}: {type(error).__name__}: {error}") from error


def _projection(value: object) -> Projection:
    try:
        match value:
            case str() if fold(value) == "all":
                return None
            case Recent() | Summary():
                return value
            case {"recent": int(count), **rest} if not rest:
                return Recent(messages=count)
            case {"recent": dict(caps), **rest} if not rest:
                return Recent(**caps)
            case {"summary": int(tokens), **rest} if not rest:
                return Summary(tokens=tokens)
            case {"summary": dict(options), **rest} if not rest:
                return Summary(**options)
    except (TypeError, BridgeError) as error:
        raise ValueError(str(error)) from None
    raise ValueError('must be "all", { recent = MESSAGES } or { summary = TOKENS }')


def _hook_or_server(value: object) -> str | SpeechServer | None:
    """Not a plain union, whose error would name both."""
    if value is None or isinstance(value, str):
        return value and value.strip()
    return SpeechServer.model_validate(value)


class AgentConfig(BaseModel):
    """An agent's table. Subclasses are found by the `threadbridge.agents` entry point named by
    `kind`. Hooks are import strings, of async or plain functions."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    kind: str
    history: Annotated[Projection, PlainValidator(_projection)] = None
    state: dict[str, Annotated[Literal["thread", "person"], BeforeValidator(fold)]] = {}
    retry_for_seconds: Annotated[float, BeforeValidator(not_true)] = Field(
        3600, ge=0, le=30 * 86_400
    )
    """How long a turn is tried again before it fails."""
    forget: str | None = None
    """`(generation) -> None`"""
    summarise: str | None = None
    """`(messages) -> str`, for a summary projection on an agent with no model to ask."""
    transcribe: Annotated[str | SpeechServer | None, PlainValidator(_hook_or_server)] = None
    """`(file) -> str`, or a server's table, for voice notes."""

    @property
    def calls_tools(self) -> bool:
        """Whether a model can act on a sender's words, so that a route must say who may write."""
        return False

    @property
    def may_remember(self) -> bool:
        """Whether its agent may be one that `Forgets`. If not, a delete does not open it. A kind
        answers only for its own name, since a subclass may open another agent."""
        return True

    def earlier_files_sent(
        self, files: Sequence[tuple[Message, UnreadMedia]]
    ) -> Sequence[UnreadMedia] | None:
        """Which of the history's files, given newest first, to read ahead of a run. None if only
        the agent's own code knows."""
        return None

    def open(self, context: AgentContext) -> Agent:
        """Build the agent, with no network calls. Raises ConfigError."""
        raise TypeError(f"{type(self).__name__} must define open()")
