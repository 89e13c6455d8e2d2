"""The `python` kind, and the built-in `echo`."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import Any

from bridge.agents.base import Agent, AgentConfig, AgentContext
from bridge.agents.functions import as_async, from_any_thread, in_thread
from bridge.agents.turn import Turn
from bridge.values.errors import AgentError
from bridge.values.messages import Reply

_END = object()
ECHO = "echo"


class PythonAgentConfig(AgentConfig):
    target: str | Callable[..., Any]

    @property
    def may_remember(self) -> bool:
        return self.kind != "python"

    def open(self, context: AgentContext) -> Agent:
        function = context.load(self.target) if isinstance(self.target, str) else self.target
        return PythonAgent(function, str(self.target))


class PythonAgent:
    def __init__(self, function: object, name: str) -> None:
        self._function = as_async(function, name)
        self._plain = self._function is not function

    async def run(self, turn: Turn) -> str | Reply | None:
        if self._plain:
            turn.on_stream = from_any_thread(turn.on_stream)
        result = await self._function(turn)
        if result is None or isinstance(result, str | Reply):
            return result
        if isinstance(result, AsyncGenerator):
            async with aclosing(result):
                async for piece in result:
                    _take(turn, piece)
        elif isinstance(result, Generator):
            while (piece := await in_thread(next, result, _END)) is not _END:
                _take(turn, piece)
        else:
            kind = type(result).__name__
            raise AgentError(f"the agent returned a {kind}, not text, a bridge.Reply or None")
        return None


def _take(turn: Turn, piece: Any) -> None:
    turn.stream(turn.take(piece) if isinstance(piece, Reply) else piece)


async def echo(turn: Turn) -> str:
    for file in turn.files:
        turn.attach(file)
    return turn.text
