"""What an agent can do in a turn besides answering."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, tzinfo
from typing import Any, NoReturn, overload

from pydantic import BaseModel

from bridge.agents.effects import Effects, within_limit
from bridge.agents.forms import InvalidFormError, Model, form_of_model, validated
from bridge.agents.functions import as_async, wait_from_thread
from bridge.agents.questions import Audience, Paused, Question
from bridge.agents.usage import Usage
from bridge.agents.wording import Wording
from bridge.values.cards import Button, Card
from bridge.values.emoji import as_emoji
from bridge.values.errors import BridgeError
from bridge.values.forms import Form
from bridge.values.frozen import replace
from bridge.values.messages import Reply
from bridge.values.schedules import Schedule, When


def _in_english(_: Audience) -> Wording:
    return Wording()


class Turn(Effects, kw_only=True):
    """One message with its conversation, as an agent is given it.

    A turn commits once, but its agent runs again after a crash, a retry, an edit, a redaction or an
    answer. So put each side effect in `once`. State, files, cards, schedules and a hand-off commit
    with the reply: a run that fails, is cancelled or pauses changes none of them.
    """

    # For the kinds.
    on_stream: Callable[[str], None]
    wording: Callable[[Audience], Wording] = _in_english
    on_say: Callable[["Turn", str, Reply], Awaitable[None]]

    # What the run has done, for the gateway to commit.
    question: Question | None = None
    question_key: str | None = None
    lead_in: str = ""
    """Sent ahead of the question, if the run ends in one."""
    cut_short: bool = False
    """Whether the reply ends only because its model reached a limit of tokens."""
    usage: Usage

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
        names = [within_limit(file).name for file in reply.files]
        what = self.steps.digest(scope.key, reply.text, reply.elements(), names)
        key, scope.said = f"{what}#{scope.said.count(what)}", (*scope.said, what)
        await self.on_say(self, key, reply)

    def say_sync(self, said: str | Reply) -> None:
        """`say`, for a plain function."""
        wait_from_thread(self._loop, lambda _: self.say(said), self.say, ())

    def show(self, *cards: Card, suggestions: Sequence[Button | str] = ()) -> None:
        """Add cards or suggestions to the reply. It is for a tool or a step, which cannot return
        a `Reply`. Raises ValueError past a reply's limits."""
        self.display(Reply(cards=cards, suggestions=suggestions).elements())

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
