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
from datetime import UTC, datetime, tzinfo
from typing import Any, NoReturn, overload

from msgspec import Struct, field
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
from bridge.values.frozen import replace
from bridge.values.history import Message, ToolCallPart
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import File, Reply, Sender, TurnKind
from bridge.values.quotes import Quote, as_text
from bridge.values.schedules import Schedule, When


def tool_line(tool: str) -> str:
    return f"{' '.join(re.findall('[A-Z]?[a-z0-9]+|[A-Z]+', tool[:64])).capitalize()}…"


class _Scope(Struct):
    """The step that is running, or with no key the turn itself."""

    turn: "Turn | None"
    key: str = ""
    node: str = ""
    asked: int = 0
    scheduled: int = 0
    said: tuple[str, ...] = ()
    attached: list[File] = []
    displayed: list[dict[str, Any]] = []


_SCOPE: ContextVar[_Scope | None] = ContextVar("step", default=None)


def _in_english(_: Audience) -> Wording:
    return Wording()


class Turn(Struct, kw_only=True, eq=False):
    """One message with its conversation, as an agent is given it.

    A turn commits once, but its agent runs again after a crash, a retry, an edit, a redaction or an
    answer. So put each side effect in `once`. State, files, cards, schedules and a hand-off commit
    with the reply: a run that fails, is cancelled or pauses changes none of them.
    """

    text: str
    """What the sender wrote, with any forward and the words of any voice note. Of a press it is
    the button's label, and of an event the event's text."""
    sender: Sender
    """Who wrote. Of an event, the one whom it is for; in a group, an event from your application
    has an empty `id`."""
    thread_id: str
    """The conversation's id. It holds an address, so keep it out of logs."""
    generation: str
    """The key for a memory of the agent's own. It holds no address. A delete ends it and calls
    the `forget` hook, and the next message has a new one."""
    route: str
    """The route's name."""
    message_id: str
    """The same on every run of this turn."""
    history: Sequence[Message]
    """Earlier messages, oldest first: all of them, unless the agent's table sets `history`. Read
    a file in one during this turn, with `await part.read()`."""
    state: State
    """The keys that the agent's table declares, with JSON values of up to 4 MB each. Any other
    key raises KeyError. Changes, even those made in place, commit with the reply."""
    kind: TurnKind = "message"
    """What began the turn: a `message`, a button's `press`, a `reaction` or an `event`."""
    value: str | None = None
    """Of a press, the button's value. Of a reaction, the emoji. Of an event, the id of the
    agent's schedule, or None if your application sent it."""
    group: bool = False
    """Whether the conversation is a group's."""
    mentioned: bool = False
    """Whether a group's message named the bot or replied to it. False in a direct chat."""
    quotes: Sequence[Quote] = ()
    """What the message replies to, or the provider's thread so far. Other people may have
    written them. One has at most 4,096 characters. Of a thread there are its first and its
    latest messages, at most 30 and 8,000 characters. Each cut is marked."""
    forwarded: bool = False
    """Whether `text` has a forward in it, under a mark, with `> ` before each of its lines."""
    files: Sequence[File] = ()
    """The message's files, and a forward's. A quoted file is only named."""
    answers: Sequence[Answered] = ()
    """The questions of this turn that have been answered so far."""
    memo: Any = None
    """JSON that is kept when the turn pauses, and is here again when it resumes."""

    corrects: str | None = None
    """If the sender edited a message that had led to steps, that message's id in `history`,
    where the steps follow it. `message_id` is then that of the first version."""
    text_by: Audience = "sender"
    """Who wrote `text`: an operator can edit a message, and run its turn again. In `history`,
    such a message has `"by": "operator"` in its metadata."""
    channel: str = "api"
    """The channel's kind, such as `telegram`."""
    timezone: tzinfo = UTC
    """The route's time zone."""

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
    attached: list[File] = []
    displayed: list[dict[str, Any]] = []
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
    _nodes: dict[str, _Scope] = {}
    _named: dict[str, tuple[object, asyncio.Lock]] = {}
    _running: tuple[str, ...] = ()
    _redone: dict[str, int] = {}

    # A Struct's own would put the participant's words into a log.
    __repr__ = object.__repr__

    @property
    def quoted(self) -> str | None:
        """The quotes as one text, or None. Each of several begins with its author's name."""
        return as_text(self.quotes)

    @property
    def idempotency_key(self) -> str:
        """A key for the service that the running step calls, so that it can drop a repeat. It is
        the same whenever this step runs, and no other step has it."""
        return self.steps.digest(self.origin_id or self.message_id, self._scope.key)

    async def once(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Make a step: call an async or plain function, and store its result as soon as it returns.

        Every later run of this turn gets the stored result for `name`, and what the step did to the
        turn, such as to its `state`, is done again. A call that raised, was interrupted or was
        running at a crash is made again, under the same `idempotency_key`.

        The result comes back as JSON, on the first run too: a tuple is a list, a date is text,
        bytes are base64, and an unknown object is its `str`. Steps may run side by side, or within
        a step. However the turn ends, their names and results enter the history as tool calls,
        without their arguments. A step within one that returned is left out.

        Raises BridgeError for a name that has over 200 characters or serves two different calls in
        one run, and past 1,000 steps in a turn. It does so too for a result that is not JSON of up
        to 4 MB and 64 levels, and that call is not made again.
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
        """Ask the sender or an operator, and return the answer: one of `choices`, any text if there
        are none, or an instance of the Pydantic model that `form` is.

        The first time, this ends the run with a BaseException, which `except Exception` lets by,
        and frees its worker. The answer runs the agent again from the start, and then this returns
        it. An answer counts only for the very question that was asked, so ask in the same words on
        every run. If the question expires, or its sender twice writes something else, the turn is
        cancelled and this never returns.

        A form has up to 30 fields, 100 choices a field and 100,000 characters in a submit. Raises
        BridgeError for a blank text, for a form with choices or for an operator, and for a field
        that is a nested model, a list of free values, a union, bytes, an `AwareDatetime` or a
        `SecretStr`.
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
        """Show more of the reply. If the agent returns None, the reply is what was streamed."""
        self.on_stream(text)

    async def say(self, said: str | Reply) -> None:
        """Send a message now, ahead of the reply. It stands even if the turn fails.

        This returns once the message is stored. A later run of this turn that says the same, in the
        same step, does not send it again. It takes the place of a draft that is showing, and the
        draft goes on below it. A run that has been cancelled can say nothing, and a turn says at
        most 50 things.

        The message is in the record's `interim`, and has `"interim": true` in its metadata in the
        history and in an `api` route's callback. The history keeps only the names of its files; an
        `api` or `web` route keeps their bytes for as long as the record.
        """
        reply, scope = said if isinstance(said, Reply) else Reply(said), self._scope
        names = [_within_limit(file).name for file in reply.files]
        what = self.steps.digest(scope.key, reply.text, reply.elements(), names)
        key, scope.said = f"{what}#{scope.said.count(what)}", (*scope.said, what)
        await self.on_say(self, key, reply)

    def say_sync(self, said: str | Reply) -> None:
        """`say`, for a plain function."""
        wait_from_thread(self._loop, lambda _: self.say(said), self.say, ())

    def progress(self, text: str) -> None:
        """Show a line of up to 100 characters about what the agent is doing, or end it with "".

        It is shown in a Slack thread, the web chat and a message's stream, and is not stored. While
        a model's tool runs, the line has the tool's name and never its arguments.
        """
        self._loop.call_soon_threadsafe(self.on_progress, str(text))

    def attach(self, file: File) -> None:
        """Send a file with the reply. Raises BridgeError if it has more than 50 MB."""
        self.attached.append(_within_limit(file))
        self._scope.attached.append(file)

    def show(self, *cards: Card, suggestions: Sequence[Button | str] = ()) -> None:
        """Add cards or suggestions to the reply. It is for a tool or a step, which cannot return
        a `Reply`. Raises ValueError past a reply's limits."""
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
        """Put an emoji on the sender's message, when the turn commits or asks. The last one counts.

        It is sent apart from the reply. If the provider refuses it, or fails four times, the log
        has `delivery.dropped`. If the channel has no reactions and the turn says nothing else, the
        emoji is the reply. A press, an event and a reaction have no message to react to.

        Raises BridgeError unless it is given one emoji, or a short name such as "thumbsup".
        """
        if not (isinstance(emoji, str) and (found := as_emoji(emoji))):
            raise BridgeError('react() takes one emoji, or its name, such as "👍" or "thumbsup"')
        self.reaction = found

    def handoff(self) -> None:
        """Pass the thread to an operator, once this turn's reply is sent."""
        self.handed_off = True

    @property
    def schedules(self) -> list[Schedule]:
        """The agent's schedules in this thread, the soonest first, with this run's changes. Your
        application's are not among them."""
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
        """Wake the agent in this thread later, and return the schedule's id.

        The turn that this starts has the kind `event`, this `text` of up to 10,000 characters, and
        the id as its `value`. The id is the same on every run, and the schedule commits with the
        turn. Give exactly one of these:

        - `at`: a datetime or ISO 8601 text, up to ten years ahead. With no offset it is read in
          `zone`, which is the route's by default. A time that has passed means now.
        - `after_seconds`: from now.
        - `cron`: five fields, as Debian's cron reads them, or `@hourly`, `@daily`, `@weekly`,
          `@monthly` or `@yearly`. A fixed time that spring skips runs as the gap ends, and one that
          autumn repeats runs once. With `*` as its hour or minute, it follows the real time.

        In a turn that one of the agent's schedules began, the time is put off to at least the
        route's `least_schedule_seconds` ahead. Raises ScheduleError for a bad argument, a cron
        whose runs are closer than that, or more than the route's `max_schedules`.
        """
        scope, when = self._scope, When(at, after_seconds, cron, zone)
        key = self.steps.digest(self.origin_id or self.message_id, scope.key, scope.scheduled)
        woken = self.kind == "event" and self.value is not None
        self.agenda.add(key, text, when, self.timezone, woken=woken)
        scope.scheduled += 1
        return key

    def unschedule(self, schedule_id: str) -> bool:
        """Cancel a schedule, with any run of it that is waiting, and say whether there was one.
        It commits with the turn."""
        return self.agenda.cancel(schedule_id)

    def report_usage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, model: str | None = None
    ) -> None:
        """Add a model's tokens to the record, the metrics and the budgets. The kinds that call a
        model do so by themselves. Raises BridgeError unless each is a whole number, from 0 to a
        billion."""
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
