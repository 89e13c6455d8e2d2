"""What a run does to its turn, noted by the step that does it.

A later run skips a step that has returned, so it must do these things again in the step's place.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import Struct, field
from pydantic_core import from_json, to_json

from bridge.agents.agenda import Agenda
from bridge.agents.given import Given
from bridge.agents.steps import Calls, Returned, Steps, returned
from bridge.values.errors import AgentError, BridgeError
from bridge.values.frozen import replace
from bridge.values.history import ToolCallPart
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import File


def tool_line(tool: str) -> str:
    return f"{' '.join(re.findall('[A-Z]?[a-z0-9]+|[A-Z]+', tool[:64])).capitalize()}…"


class _Scope(Struct):
    """The step that is running, or with no key the turn itself."""

    turn: "Effects | None"
    key: str = ""
    node: str = ""
    asked: int = 0
    scheduled: int = 0
    said: tuple[str, ...] = ()
    attached: list[File] = []
    displayed: list[dict[str, Any]] = []


_SCOPE: ContextVar[_Scope | None] = ContextVar("step", default=None)


class Effects(Given, kw_only=True):
    steps: Steps
    on_progress: Callable[[str], None]
    node: Callable[[], str] | None = None
    """Names the running node of an agent that resumes node by node. Like a step, each node has
    its own questions, `once` names and idempotency key."""

    # For the gateway to commit.
    attached: list[File] = []
    displayed: list[dict[str, Any]] = []
    handed_off: bool = False
    agenda: Agenda = field(default_factory=Agenda)
    reaction: str | None = None
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    _top: _Scope = field(default_factory=lambda: _Scope(None))
    _nodes: dict[str, _Scope] = {}
    _named: dict[str, tuple[object, asyncio.Lock]] = {}
    _running: tuple[str, ...] = ()
    _redone: dict[str, int] = {}

    def progress(self, text: str) -> None:
        """Show a line of up to 100 characters about what the agent is doing, or end it with "".

        It is shown in a Slack thread, the web chat and a message's stream, and is not stored. While
        a model's tool runs, the line has the tool's name and never its arguments.
        """
        self._loop.call_soon_threadsafe(self.on_progress, str(text))

    def attach(self, file: File) -> None:
        """Send a file with the reply. Raises BridgeError if it has more than 50 MB."""
        self.attached.append(within_limit(file))
        self._scope.attached.append(file)

    def display(self, elements: dict[str, Any]) -> None:
        if elements:
            self.displayed.append(elements)
            self._scope.displayed.append(elements)

    async def step(
        self, key: str, call: Callable[[], Awaitable[Returned]], *, inherit: bool = True
    ) -> Returned:
        """Make a call that is among the stored `Calls`, unless it has returned before: in this
        turn or, with `inherit`, in one that it corrects."""
        if result := self.stored_result(key):
            return result
        if not (result := self.steps.inherited(key) if inherit else None):
            with self._shown_running(key):
                result = await self._with_effects(key, call)
        await self.steps.store(result)
        self._redone[key] = len(self.steps.all)
        return result

    def stored_result(self, key: str) -> Returned | None:
        """Also does to this run what the call did to the run that made it."""
        if (position := self.steps.position_of(key)) is None:
            return None
        result = self.steps.all[position]
        assert isinstance(result, Returned)
        if result.key not in self._redone:
            self._redone[result.key] = position
            for name in (*result.state, *result.unset):
                # Calls that ran side by side are not met again in the order that they ended.
                if self._redone.get(f"state {name}", -1) < position:
                    self._redone[f"state {name}"] = position
                    self.state[name] = from_json(to_json(result.state.get(name)))
                    if name in result.unset:
                        del self.state[name]
            for file in result.attached:
                self.attach(file)
            for elements in result.displayed:
                self.display(elements)
            self.handed_off |= result.handoff
            self.agenda.redo(result.scheduled)
            self.reaction = result.reaction or self.reaction
        return result

    def attached_at(self, node: str) -> Sequence[File]:
        return self._nodes[node].attached if node in self._nodes else ()

    def displayed_at(self, node: str) -> Sequence[dict[str, Any]]:
        return self._nodes[node].displayed if node in self._nodes else ()

    def rewind(self, state: dict[str, Any]) -> None:
        """Undo what the run has done to the turn, to go through it again from this state."""
        self.state.clear()
        self.state.update(state)
        self.attached, self.handed_off, self._top = [], False, _Scope(None)
        self.displayed, self._nodes, self._named, self._redone = [], {}, {}, {}
        self.reaction = None

    @property
    def _scope(self) -> _Scope:
        scope = _SCOPE.get()
        # A task that a step has started may outlive its turn, and serve others.
        scope = scope if scope and scope.turn is self else self._top
        if self.node and (node := self.node()) and node != scope.node:
            return self._nodes.setdefault(node, _Scope(self, node, node))
        return scope

    async def _once(self, name: str, what: object, call: Callable[[], Awaitable[Any]]) -> Any:
        if not isinstance(name, str) or not 0 < len(name.strip()) <= 200:
            raise AgentError("once() takes a name of 1 to 200 characters, then a function")
        steps, within = self.steps, self._scope.key
        key = steps.once_key(within, name)

        async def result_of_call() -> Returned:
            return returned(key, await call())

        first, lock = self._named.setdefault(key, (what, asyncio.Lock()))
        async with lock:
            if steps.position_of(key) is None:
                self._named[key] = what, lock
                part = ToolCallPart(f"once_{steps.digest(self.history_id, key)}", name, {})
                begun = Calls((part,), (key,), within=within)
                await steps.store(*([] if begun in steps.all else [begun]))
            elif first != what:
                # Otherwise the second payment of a loop would be skipped in silence.
                raise AgentError("once() was given one name for two calls; give each its own")
            result = await self.step(key, result_of_call)
        if result.is_error:
            raise AgentError(result.output)
        # A copy, since the stored one goes on to the history.
        return from_json(to_json(result.output), cache_strings=False)

    @contextmanager
    def _shown_running(self, key: str) -> Iterator[None]:
        """Only a tool's name is shown. That of a `once` may hold an order's number."""
        if not (name := self.steps.tool_of(key)):
            yield
            return
        self._running += (key,)
        self.progress(tool_line(name))
        try:
            yield
        finally:
            self._running = tuple(each for each in self._running if each != key)
            self.progress(tool_line(self.steps.tool_of(self._running[-1])) if self._running else "")

    async def _with_effects(self, key: str, call: Callable[[], Awaitable[Returned]]) -> Returned:
        outer = self._scope
        scope = _Scope(self, key, outer.node)
        scheduled = len(self.agenda.changes)
        before, handed_off, reaction = self.state.encoded(), self.handed_off, self.reaction
        token = _SCOPE.set(scope)
        try:
            result = await call()
        finally:
            _SCOPE.reset(token)
        outer.attached += scope.attached
        outer.displayed += scope.displayed
        try:
            after = self.state.encoded()
        except AgentError:
            # The commit will fail the turn for it, but this call has been made.
            after = before
        return replace(
            result,
            state={name: from_json(v) for name, v in after.items() if v != before.get(name)},
            unset=tuple(before.keys() - after.keys()),
            attached=tuple(scope.attached),
            displayed=tuple(scope.displayed),
            scheduled=tuple(self.agenda.changes[scheduled:]),
            handoff=self.handed_off and not handed_off,
            reaction=self.reaction if self.reaction != reaction else None,
        )


def within_limit(file: File) -> File:
    if len(file.data) > MAX_FILE_BYTES:
        raise BridgeError(f"an attached file is larger than {MAX_FILE_BYTES // 2**20} MB")
    return file
