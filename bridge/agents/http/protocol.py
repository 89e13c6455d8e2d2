"""The JSON that an `http` agent is sent, and what it may answer."""

from base64 import b64encode
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError

from bridge.agents.forms import form_of_schema, with_errors
from bridge.agents.pauses import AudienceSetting, shown
from bridge.agents.prompts import parts_of
from bridge.agents.questions import Answered, Question
from bridge.agents.steps import Returned, as_json, fits_history, returned
from bridge.agents.turn import Turn
from bridge.values.cards import Button, Card
from bridge.values.emoji import as_emoji
from bridge.values.errors import AgentError, InvalidRequestError, Retry
from bridge.values.frozen import replace
from bridge.values.history import MediaPart, Message, ToolCallPart, ToolResultPart
from bridge.values.json_text import read_json
from bridge.values.messages import File, Reply


def describe_turn(turn: Turn, *, history_files: bool) -> dict[str, Any]:
    """The `data` of a turn's request.

    - `message_id`, `thread_id`, `generation`, `route`, `channel`, `group`, `mentioned`, `quoted`,
      `forwarded`, `kind`, `text`, `value`, `text_by`, `state` and `corrects` are those of `Turn`.
    - `sender` is `{id, name, language, claims}`.
    - `quotes` is `[{text, name, ours}]`. Other people may have written them.
    - `files` is `[{name, media_type, base64}]`.
    - `history` is `[{id, role, text}]`, oldest first. A message may also have `metadata`, `files`
      (with `base64` only under `history_files`), `tool_calls` as `[{id, name, arguments}]`, and
      `tool_results` as `[{call_id, output, is_error}]`.
    - `answers` is `[{question: {text, choices, to}, answer}]`, for this turn's questions so far.
      That of a form has `values`, and a null `answer`.
    - `memo` is what the agent gave with its last question, or null.
    - `steps` is `[{name, arguments, output, is_error}]`: what earlier runs of this turn reported.
      Do not take them again.
    - `schedules` is `[{id, text, due_at, cron, zone}]`, the soonest first.
    """
    return {
        "message_id": turn.message_id,
        "thread_id": turn.thread_id,
        "generation": turn.generation,
        "route": turn.route,
        "sender": turn.sender,
        "channel": turn.channel,
        "group": turn.group,
        "mentioned": turn.mentioned,
        "quoted": turn.quoted,
        "quotes": [each.as_json() for each in turn.quotes],
        "forwarded": turn.forwarded,
        "kind": turn.kind,
        "text": turn.text,
        "value": turn.value,
        "text_by": turn.text_by,
        "files": [_file(file, with_bytes=True) for file in turn.files],
        "history": [_message(message, history_files) for message in turn.history],
        "state": dict(turn.state),
        "answers": [_answer(each) for each in turn.answers if not each.form or each.form.complete],
        "memo": turn.memo,
        "corrects": turn.corrects,
        "steps": _steps(turn),
        "schedules": turn.schedules,
    }


def _answer(given: Answered) -> dict[str, Any]:
    if form := given.form:
        question = {"text": form.text, "choices": (), "to": "sender"}
        return {"question": question, "answer": None, "values": form.given}
    asked = given.question
    question = {"text": asked.text, "choices": asked.choices, "to": asked.to}
    return {"question": question, "answer": given.answer}


def _steps(turn: Turn) -> list[dict[str, Any]]:
    """What earlier runs of this turn have reported."""
    done = turn.steps.all
    return [
        {"name": call.name, "arguments": call.arguments}
        | {"output": result.output, "is_error": result.is_error}
        for each in turn.steps.rounds
        for key, call in each.calls
        if isinstance(result := done[turn.steps.position_of(key) or 0], Returned)
    ]


def _file(file: File | MediaPart, *, with_bytes: bool) -> dict[str, Any]:
    described = {"name": file.name, "media_type": file.media_type}
    if with_bytes and file.data is not None:
        described["base64"] = b64encode(file.data).decode()
    return described


def _message(message: Message, with_bytes: bool) -> dict[str, Any]:
    described: dict[str, Any] = {"id": message.id, "role": message.role, "text": message.text}
    if message.metadata is not None:
        described["metadata"] = message.metadata
    for part in parts_of(message):
        if isinstance(part, MediaPart):
            described.setdefault("files", []).append(_file(part, with_bytes=with_bytes))
        elif isinstance(part, ToolCallPart | ToolResultPart):
            fields = asdict(part)
            described.setdefault(f"{fields.pop('type')}s", []).append(fields)
    return described


class _Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _File(_Shape):
    base64: Base64Bytes
    name: str = "file"
    media_type: str = "application/octet-stream"


class _Step(_Shape):
    name: Annotated[str, Field(min_length=1)]
    arguments: Any = None
    output: Any = None
    is_error: bool = False


class _Question(_Shape):
    text: Annotated[str, Field(pattern=r"\S")]
    choices: tuple[str, ...] = ()
    """With none, any text answers."""
    to: AudienceSetting = "sender"
    """Who answers. Only the sender can be given a form."""
    form: dict[str, Any] | None = None
    """The JSON Schema of a flat object. The agent is called again once the form is complete, and
    the last of its `answers` then has `values`, without skipped fields, and a null `answer`. The
    gateway checks `type`, `enum`, `const`, `required`, the four bounds, the lengths of texts and
    lists, the formats `email`, `date`, `time` and `date-time`, and a `pattern` with no
    look-around or back-reference. Other keywords are the agent's to check. In a `oneOf`, each
    `const` may have a `title`."""
    errors: dict[str, str] | None = None
    """By field, what is wrong with the values that the agent was last given. Send the same
    `form` with it."""

    def put(self, turn: Turn) -> None:
        question = Question(self.text, self.choices, self.to)
        if self.form is None:
            if self.errors:
                raise AgentError("the agent's question has errors, and no form")
            turn.pause(question)
        form, key = form_of_schema(self.text, self.form), f"form#{len(turn.answers)}"
        if self.errors:
            last = turn.answers[-1] if turn.answers else None
            if not (last and last.form and last.key and last.form.fields == form.fields):
                raise AgentError("the agent's errors are not about the form that was last answered")
            form, key = with_errors(replace(last.form, text=self.text), self.errors), last.key
        turn.pause_for_form(question, form, key)


class _Said(_Shape):
    text: str = ""
    cards: tuple[Card, ...] = ()
    suggestions: tuple[Button | str, ...] = ()


class _Schedule(_Shape):
    text: str
    at: str | None = None
    after_seconds: float | None = None
    cron: str | None = None
    zone: str | None = None


class _Usage(_Shape):
    input_tokens: int = 0
    output_tokens: int = 0
    model: str | None = None


class _Retry(_Shape):
    after_seconds: float | None = Field(None, ge=0, allow_inf_nan=False)


class Answer(_Shape):
    """A whole answer, or one event of a stream. A null counts as a key that is left out, since
    many encoders write it."""

    text: str | None = None
    """The reply, in Markdown. In a stream's last event, the default is the deltas joined."""
    files: tuple[_File, ...] | None = None
    """Files to send with the reply."""
    cards: tuple[Card, ...] | None = None
    """Cards to send with the reply."""
    suggestions: tuple[Button | str, ...] | None = None
    """Buttons that belong to no card. A text stands for the button with that label."""
    steps: tuple[_Step, ...] | None = None
    """The tools that it has used. Report each once, as soon as it is taken: it is stored at
    once, outlasts a cut stream, and enters the history however the turn ends."""
    state: dict[str, Any] | None = None
    """The declared keys to change. A null deletes one."""
    handoff: bool | None = None
    """Whether to pass the thread to an operator after the reply."""
    schedule: tuple[_Schedule, ...] | None = None
    """Schedules that wake the agent later, as `Turn.schedule` makes them."""
    unschedule: tuple[str, ...] | None = None
    """Ids from the request's `schedules`, to cancel."""
    react: str | None = None
    """An emoji for the sender's message."""
    question: _Question | None = None
    """Pauses the turn. Any `text` is sent ahead of it. `cards`, `suggestions`, `files`, `state`,
    `handoff`, `schedule` and `unschedule` cannot go with it. The agent is called again with
    `{question, answer}` added to the request's `answers`."""
    memo: Any = None
    """Any JSON. With a `question`, it comes back as the next request's `memo`."""
    error: Any = None
    """Fails the turn. Its value goes into the record's `error`, and into no log."""
    retry: _Retry | bool | None = None
    """Has the agent called again later."""
    usage: _Usage | None = None
    """Tokens to add to the record and the budgets."""
    say: str | _Said | None = None
    """A message to send now, ahead of the reply. A later run does not send it again."""
    progress: str | None = None
    """A line about what the agent is doing. An empty one ends it."""
    delta: str | None = None
    """In a stream, more of the reply."""
    done: bool | None = None
    """Ends a stream, as `retry` and `error` also do. Earlier events may have only `delta`,
    `steps`, `usage`, `say` and `progress`."""

    @property
    def ends_stream(self) -> bool:
        return bool(self.done or self.error or self.retry)

    async def report(self, turn: Turn) -> None:
        """Take in what stands however the run ends: its tokens, and the steps that it took."""
        if self.usage:
            turn.report_usage(**self.usage.model_dump())
        for step in self.steps or ():
            if not fits_history(arguments := as_json(step.arguments)):
                raise AgentError("the arguments of the agent's step are nested too deeply")
            number = len(turn.steps.rounds)
            calls = turn.steps.calls(
                [ToolCallPart(f"call_{turn.history_id}_{number}", step.name, arguments)]
            )
            result = returned(calls.keys[0], step.output, is_error=step.is_error)
            await turn.steps.store(calls, result)
        if self.progress is not None:
            turn.progress(self.progress)
        if said := self.say:
            await turn.say(said if isinstance(said, str) else Reply(**dict(said)))

    def apply(self, turn: Turn, streamed: str = "") -> str | None:
        if self.error:
            error = AgentError("the agent reported an error")
            error.add_note(self.error if isinstance(self.error, str) else shown(self.error))
            raise error
        if self.retry:
            raise Retry(self.retry.after_seconds if isinstance(self.retry, _Retry) else None)
        if self.react:
            if not (emoji := as_emoji(self.react)):
                raise AgentError("the agent's react is not one emoji, or the name of one")
            turn.react(emoji)
        if asked := self.question:
            if self.files or self.state or self.handoff:
                raise AgentError("the agent sent files, state or a handoff with its question")
            if self.cards or self.suggestions:
                raise AgentError("the agent sent cards or suggestions with its question")
            if self.schedule or self.unschedule:
                raise AgentError("the agent changed its schedules with its question")
            turn.memo, turn.lead_in = self.memo, self.text or streamed
            asked.put(turn)
        for key, value in (self.state or {}).items():
            turn.state[key] = value
            if value is None:
                del turn.state[key]
        for file in self.files or ():
            turn.attach(File(data=file.base64, name=file.name, media_type=file.media_type))
        if self.cards or self.suggestions:
            turn.show(*self.cards or (), suggestions=self.suggestions or ())
        for schedule_id in self.unschedule or ():
            turn.unschedule(schedule_id)
        for schedule in self.schedule or ():
            turn.schedule(**schedule.model_dump())
        if self.handoff:
            turn.handoff()
        return self.text


def parse_answer(body: bytes) -> Answer:
    try:
        return Answer.model_validate(read_json(body))
    except InvalidRequestError as error:
        raise AgentError(f"the agent's answer is not a JSON object: {error}") from None
    except ValidationError as error:
        # Only our own keys are named: the agent's could be made of anything.
        fault = error.errors(include_input=False, include_url=False)[0]
        key = next((key for key in fault["loc"][:1] if key in Answer.model_fields), None)
        if key:
            raise AgentError(f"the agent's {key} is not valid: {fault['msg']}") from None
        keys = ", ".join(Answer.model_fields)
        raise AgentError(
            f"the agent's answer is not a JSON object with keys among: {keys}"
        ) from None
