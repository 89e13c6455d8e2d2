"""What the tool loop needs of a model and of its tools."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from bridge.agents.fitting import Fault, ModelError
from bridge.agents.speech import Speech
from bridge.agents.steps import Returned, Spoken
from bridge.values.history import Message, ToolCallPart
from bridge.values.messages import File


class ToolDefinition(Protocol):
    name: str
    description: str | None
    parameters_json_schema: dict[str, Any]


@dataclass(slots=True)
class Request:
    instructions: str | None
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] = ()
    silence_s: float = 240
    """For how long the model may say nothing."""
    stall_s: float = 240
    """And for how long once it has begun."""
    may_force_tools: bool = False
    """A `tool_choice` that held for every request would never let the model answer."""


@asynccontextmanager
async def patience(request: Request, timeout_s: float | None) -> AsyncIterator[Callable[[], None]]:
    """Ends a request whose model falls silent. What it gives is called whenever the model has
    written more: a proxy's keep-alives would hold off a socket's timeout for ever."""
    clock, silence_s = asyncio.get_running_loop().time, request.silence_s
    stall_s = min(timeout_s or request.stall_s, silence_s)
    try:
        async with asyncio.timeout(min(timeout_s or silence_s, silence_s)) as timer:
            yield lambda: None if timer.expired() else timer.reschedule(clock() + stall_s)
    except TimeoutError:
        raise ModelError("the model fell silent", Fault.FAILED) from None


@dataclass(slots=True)
class Response:
    text: str
    parts: Sequence[Spoken]
    metadata: Any = None
    files: Sequence[File] = field(default_factory=list)
    finish_reason: str | None = None

    @property
    def calls_tools(self) -> bool:
        return any(isinstance(part, ToolCallPart) for part in self.parts)


class Model(Protocol):
    async def respond(self, request: Request, speech: Speech) -> Response:
        """Reports its usage. Raises ModelError."""

    async def close(self) -> None: ...


class Toolkit(Protocol):
    """The tools, for one run."""

    definitions: Sequence[ToolDefinition]
    instructions: Sequence[str]
    one_at_a_time: bool

    async def prepare(self, messages: Sequence[Message]) -> None:
        """Ahead of each request, since tools may come and go."""

    async def call(self, key: str, call: ToolCallPart) -> Returned: ...
