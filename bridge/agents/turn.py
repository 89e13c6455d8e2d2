"""What an agent is given, and what it can do besides answering."""

import asyncio
import re
from collections.abc import (
    Awaitable,
    Callable,
    Iterator,
    Sequence,
)
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from typing import Any, NoReturn, overload

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from bridge.agents.agenda import Agenda
from bridge.agents.forms import InvalidFormError, Model, form_of_model, validated
from bridge.agents.functions import as_async, wait_from_thread
from bridge.agents.questions import Answered, Audience, Paused, Question
from bridge.agents.state import State
from bridge.agents.steps import Calls, Returned, Steps, returned
from bridge.agents.usage import Usage
from bridge.agents.wording import Wording
from bridge.values.cards import Button, Card
from bridge.values.emoji import as_emoji
from bridge.values.errors import AgentError, BridgeError
from bridge.values.forms import Form
from bridge.values.history import Message, ToolCallPart
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import File, Reply, Sender, TurnKind
from bridge.values.quotes import Quote, as_text
from bridge.values.schedules import Schedule, When


def tool_line(tool: str) -> str:
    return f"{' '.join(re.findall('[A-Z]?[a-z0-9]+|[A-Z]+', tool[:64])).capitalize()}…"


@dataclass(slots=True)
class _Scope:
    """The step that is running, or with no key the turn itself."""

    turn: "Turn | None"
    key: str = ""
    node: str = ""
    asked: int = 0
    scheduled: int = 0
    said: tuple[str, ...] = ()
    attached: list[File] = field(default_factory=list)
    displayed: list[dict[str, Any]] = field(default_factory=list)


_SCOPE: ContextVar[_Scope | None] = ContextVar("step", default=None)


def _in_english(_: Audience) -> Wording:
    return Wording()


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
    kind: TurnKind = "message"
    value: str | None = None
    """Of a press, the button's value. Its label is the `text`."""
    group: bool = False
    mentioned: bool = False
    """Whether a group's message was addressed to us, by name or as a reply."""
    quotes: Sequence[Quote] = ()
    """What the message replies to, or the thread so far. Other people may have written them."""
    forwarded: bool = False
    """Whether `text` has a forward in it, marked as one."""
    files: Sequence[File] = ()
    answers: Sequence[Answered] = ()
    """The questions of this turn that have been answered so far."""
    memo: Any = None
    """JSON that is kept when the turn pauses, and is here again when it resumes."""

    corrects: str | None = None
    """If the participant edited a message that had led to steps, its id in `history`."""
    text_by: Audience = "sender"
    """Who wrote `text`. An operator can edit a message, and run its turn again."""
    channel: str = "api"
    """The channel's kind."""
    timezone: tzinfo = UTC

    # For the kinds.
    history_id: str = ""
    """This message's id in the history. A correction has its own, and the `message_id` of the
    message that it corrects."""
    origin_id: str = ""
    """The id of the turn's first message, which neither a merge nor a correction changes."""
    waited_s: float = 0
    """For how long the turn has been tried."""
    timeout_s: float = 300
    steps: Steps
    on_stream: Callable[[str], None]
    wording: Callable[[Audience], Wording] = _in_english
    on_say: Callable[["Turn", str, Reply], Awaitable[None]]
    on_progress: Callable[[str], None]
    node: Callable[[], str] | None = None
    """Names the running node of an agent that resumes node by node. Like a step, each node has
    its own questions, `once` names and idempotency key."""

    # What the run has done, for the gateway to commit.
    attached: list[File] = field(default_factory=list)
    displayed: list[dict[str, Any]] = field(default_factory=list)
    question: Question | None = None
    question_key: str | None = None
    lead_in: str = ""
    """Sent ahead of the question, if the run ends in one."""
    handed_off: bool = False
    cut_short: bool = False
    """Whether the reply ends only because its model reached a limit of tokens."""
    agenda: Agenda = field(default_factory=Agenda)
    reaction: str | None = None
    usage: Usage
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    _top: _Scope = field(default_factory=lambda: _Scope(None))
    _nodes: dict[str, _Scope] = field(default_factory=dict)
    _named: dict[str, tuple[object, asyncio.Lock]] = field(default_factory=dict)
    _running: tuple[str, ...] = ()
    _redone: dict[str, int] = field(default_factory=dict)

    @property
    def quoted(self) -> str | None:
        """The quotes as one text. Each of several begins with its author's name."""
        return as_text(self.quotes)

    @property
    def idempotency_key(self) -> str:
        """The running step's own: the same whenever it runs, and no other step's."""
        return self.steps.digest(self.origin_id or self.message_id, self._scope.key)

    async def once(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call an async or plain function, and store its result as JSON as soon as it returns.

        Every later run of this turn gets the stored result for `name`. A call that raised, or was
        running at a crash, is made again, under the same `idempotency_key`.
        """
        call = as_async(function, "the second argument of once()")
        return await self._once(name, (function, arguments), lambda: call(*arguments))

    def once_sync(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`once`, for a plain function."""
        return wait_from_thread(
            self._loop,
            lambda here: self._once(name, (function, arguments), here),
            function,
            arguments,
        )

    @overload
    async def ask(self, text: str, choices: Sequence[str] = (), to: Audience = "sender") -> str: ...
    @overload
    async def ask(self, text: str, *, form: type[Model]) -> Model: ...
    async def ask(
        self,
        text: str,
        choices: Sequence[str] = (),
        to: Audience = "sender",
        *,
        form: type[BaseModel] | None = None,
    ) -> str | BaseModel:
        """Ask a person, and return the answer: one of `choices`, any text if there are none, or
        an instance of the Pydantic model that `form` is.

        The first time, this ends the run and frees its worker. The answer runs the agent again
        from the start, and then this returns it. An answer counts only for the very question that
        was asked, so ask in the same words on every run.
        """
        return self._ask(text, choices, to, form)

    @overload
    def ask_sync(self, text: str, choices: Sequence[str] = (), to: Audience = "sender") -> str: ...
    @overload
    def ask_sync(self, text: str, *, form: type[Model]) -> Model: ...
    def ask_sync(
        self,
        text: str,
        choices: Sequence[str] = (),
        to: Audience = "sender",
        *,
        form: type[BaseModel] | None = None,
    ) -> str | BaseModel:
        """`ask`, for a plain function."""
        return self._ask(text, choices, to, form)

    def _ask(
        self, text: str, choices: Sequence[str], to: Audience, model: type[BaseModel] | None
    ) -> str | BaseModel:
        if to not in ("sender", "operator") or not text.strip() or isinstance(choices, str):
            raise BridgeError('ask() takes a text, a list of choices, and "sender" or "operator"')
        question = Question(text, tuple(map(str, choices)), to)
        scope = self._scope
        key, scope.asked = f"{scope.key}#{scope.asked}", scope.asked + 1
        if model is not None:
            return self._ask_form(question, model, key)
        for position, given in enumerate(self.answers):
            if (given.key or f"#{position}") == key:
                if given.question == question:
                    return given.answer
                self.answers = self.answers[:position]
                break
        return self.pause(question, key)

    def _ask_form(self, question: Question, model: type[Model], key: str) -> Model:
        form = form_of_model(question.text, model)
        positions = [position for position, given in enumerate(self.answers) if given.key == key]
        so_far = self.answers[positions[-1]].form if positions else None
        if so_far and (so_far.text, so_far.fields) == (form.text, form.fields):
            outcome = validated(model, so_far) if so_far.complete else so_far
            if not isinstance(outcome, Form):
                return outcome
            form = outcome
        elif positions:
            self.answers = self.answers[: positions[0]]
        return self.pause_for_form(question, form, key)

    def pause_for_form(self, question: Question, form: Form, key: str) -> NoReturn:
        if question.to != "sender":
            raise InvalidFormError("only the sender fills in a form; ask an operator in words")
        if question.choices:
            raise InvalidFormError("a question has choices or a form, and not both")
        self.pause(replace(question, form=form), key)

    def pause(self, question: Question, key: str | None = None) -> NoReturn:
        """Ask one more question, for an agent that resumes from `answers` and `memo` by itself."""
        if self.question is None:
            self.question, self.question_key = question, key
        raise Paused

    def stream(self, text: str) -> None:
        """Show more of the reply."""
        self.on_stream(text)

    async def say(self, said: str | Reply) -> None:
        """Send a message now, ahead of the reply. A later run of this turn that says the same, in
        the same step, does not send it again."""
        reply, scope = said if isinstance(said, Reply) else Reply(said), self._scope
        names = [_within_limit(file).name for file in reply.files]
        what = self.steps.digest(scope.key, reply.text, reply.elements(), names)
        key, scope.said = f"{what}#{scope.said.count(what)}", (*scope.said, what)
        await self.on_say(self, key, reply)

    def say_sync(self, said: str | Reply) -> None:
        """`say`, for a plain function."""
        wait_from_thread(self._loop, lambda _: self.say(said), self.say, ())

    def progress(self, text: str) -> None:
        """Show what the agent is doing, where the channel has a line for that. "" ends it."""
        self._loop.call_soon_threadsafe(self.on_progress, str(text))

    def attach(self, file: File) -> None:
        """Send a file with the reply."""
        self.attached.append(_within_limit(file))
        self._scope.attached.append(file)

    def show(self, *cards: Card, suggestions: Sequence[Button | str] = ()) -> None:
        """Send cards or suggestions with the reply. It is for a tool, which cannot return one."""
        self.display(Reply(cards=cards, suggestions=suggestions).elements())

    def display(self, elements: dict[str, Any]) -> None:
        if elements:
            self.displayed.append(elements)
            self._scope.displayed.append(elements)

    def take(self, reply: Reply) -> str:
        """Send all that a reply has besides its text, and return that."""
        for file in reply.files:
            self.attach(file)
        self.display(reply.elements())
        return reply.text

    def react(self, emoji: str) -> None:
        """Put an emoji on the participant's message when the turn commits. The last one counts."""
        if not (isinstance(emoji, str) and (found := as_emoji(emoji))):
            raise BridgeError('react() takes one emoji, or its name, such as "👍" or "thumbsup"')
        self.reaction = found

    def handoff(self) -> None:
        """Pass the thread to an operator, once this turn's reply is sent."""
        self.handed_off = True

    @property
    def schedules(self) -> list[Schedule]:
        """This thread's, the soonest first, with this run's changes."""
        return self.agenda.schedules

    def schedule(
        self,
        text: str,
        *,
        at: datetime | str | None = None,
        after_seconds: float | None = None,
        cron: str | None = None,
        zone: tzinfo | str | None = None,
    ) -> str:
        """Wake the agent in this thread with an `event` turn that has this text, and whose `value`
        is the id that this returns. It commits with the turn. Raises ScheduleError."""
        scope, when = self._scope, When(at, after_seconds, cron, zone)
        key = self.steps.digest(self.origin_id or self.message_id, scope.key, scope.scheduled)
        woken = self.kind == "event" and self.value is not None
        self.agenda.add(key, text, when, self.timezone, woken=woken)
        scope.scheduled += 1
        return key

    def unschedule(self, schedule_id: str) -> bool:
        """Say whether there was such a schedule. It commits with the turn."""
        return self.agenda.cancel(schedule_id)

    def report_usage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, model: str | None = None
    ) -> None:
        """Add a model's tokens to the record, the metrics and the budgets."""
        self.usage.add(input_tokens, output_tokens, model)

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


def _within_limit(file: File) -> File:
    if len(file.data) > MAX_FILE_BYTES:
        raise BridgeError(f"an attached file is larger than {MAX_FILE_BYTES // 2**20} MB")
    return file
