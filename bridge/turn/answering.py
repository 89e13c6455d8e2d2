"""From a begun turn to its result: read the history, fetch the files, call the agent."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import from_json

from bridge.agents.fitting import WAITED_S, Fitting, ModelError
from bridge.agents.prompts import Prompt
from bridge.agents.steps import Returned, Step, Steps, encode_step
from bridge.agents.turn import Paused, Question, State, Turn, json_of
from bridge.agents.usage import RUNNING, Usage
from bridge.core.core import Core
from bridge.core.patience import write_patiently
from bridge.core.questions import buttons
from bridge.core.records import encode_text, history_id
from bridge.core.staleness import forget_stale
from bridge.core.state import Slot
from bridge.history import hosted
from bridge.history.hosted import NewMessage, View, ViewRequest
from bridge.turn import endings
from bridge.turn.attachments import Heard, hear, with_files
from bridge.turn.beginning import Begun
from bridge.turn.committing import Committed, Pause, Result
from bridge.turn.presence import REPLY_TOO_LONG, Presence
from bridge.turn.stepping import NewSteps, ShutOut, store_steps
from bridge.turn.warm_views import WarmViews
from bridge.values.errors import AgentError, PromptRefused, StoreUnavailableError
from bridge.values.failures import describe
from bridge.values.history import Message
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.log_context import current_record
from bridge.values.messages import Reply


class Answering:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._warm = WarmViews()

    def remember(self, result: Result, committed: Committed) -> None:
        if result.seen and not result.begun.inputs.work.beside:
            projection = result.begun.route.agent.history
            self._warm.keep(result.seen, projection, committed.added, committed.revision)

    async def answer(self, begun: Begun, presence: Presence, usage: Usage) -> Result:
        current_record.set(begun.record.id)
        RUNNING.set(usage)
        since = begun.inputs.work.waiting_since
        WAITED_S.set(self._core.store.clock() - since if since else 0)
        said: Sequence[NewMessage] = ()
        try:
            heard = await hear(self._core, begun)
            said = heard.messages
            if begun.record.mode == "manual":
                result = Result(begun, "silent", messages=begun.inputs.opening(said))
            else:
                # A paused turn goes on from what it remembers.
                if begun.record.stale and not begun.inputs.answers:
                    await forget_stale(self._core, begun.record, begun.revision)
                seen, history = await self._read_history(begun)
                run = _Run(self._core, begun, heard, seen, presence, usage)
                result = await run.result(history)
        except (StoreUnavailableError, ShutOut):
            return Result(begun)
        except (Exception, SystemExit, BaseExceptionGroup) as error:
            if isinstance(error, BaseExceptionGroup) and error.subgroup(ShutOut):
                return Result(begun)
            result = endings.raised(begun, error, said, self._core.store.clock())
        try:
            storage, history_id = self._core.storage, begun.record.generation_id
            result.messages = await hosted.stage(storage, history_id, result.messages)
        except Exception as error:
            return endings.failure(begun, f"the turn could not be stored: {describe(error)}")
        return result

    async def _read_history(self, begun: Begun) -> tuple[View, Sequence[Message]]:
        core, projection = self._core, begun.route.agent.history
        request = ViewRequest(begun.record.generation_id, projection, begun.inputs.work.beside)
        view = self._warm.take(request.history_id, begun.revision, projection)
        # Fetching files takes long enough for the revision that `begin` saw to be out of date.
        fetched = any(said.envelope.attachments for said in begun.inputs.said)
        if view is None or request.before or fetched:
            view = await core.store.read(hosted.read_views, request)
        # Read second: erasing from an earlier thread changes the revision that was just read.
        earlier = [
            await core.store.read(hosted.read_views, ViewRequest(history, projection))
            for history in begun.context
        ]
        summarise = core.agents[begun.route.config.agent].summarise
        messages = await hosted.resolve_view(
            core.storage, view, projection, summarise=summarise, earlier=earlier
        )
        if begun.unanswered:
            return view, [each for each in messages if each.id not in begun.unanswered]
        # A copy, because the agent may change its list.
        return view, list(messages)


class _Run:
    __slots__ = ("_begun", "_core", "_heard", "_presence", "_seen", "_steps", "_usage")

    def __init__(
        self, core: Core, begun: Begun, heard: Heard, seen: View, presence: Presence, usage: Usage
    ) -> None:
        self._core, self._begun, self._heard, self._seen = core, begun, heard, seen
        self._presence, self._usage = presence, usage

    async def result(self, history: Sequence[Message]) -> Result:
        begun = self._begun
        steps = Steps(begun.record.key, self._store, begun.steps, begun.inherited)
        try:
            return await self._call(turn := self._turn(history, steps))
        except (ModelError, PromptRefused) as raised:
            refusal = raised
        # The agent makes its own prompt, so all that can be made lighter is what it is given.
        fitting = Fitting(turn, Prompt(history, Message("", "user", ""), alternate=False))
        return await fitting.recover(
            refusal, lambda prompt: self._call(self._turn(prompt.messages()[:-1], steps))
        )

    def _turn(self, history: Sequence[Message], steps: Steps) -> Turn:
        begun, route, record = self._begun, self._begun.route, self._begun.record
        inputs, stored = begun.inputs, begun.state.values if begun.state else {}
        envelope, work = inputs.said[-1].envelope, inputs.work
        return Turn(
            text=self._heard.text,
            sender=envelope.sender,
            thread_id=begun.thread_id,
            generation=record.key,
            route=record.route,
            message_id=str(work.corrects[0] if work.corrects else record.id),
            history=history,
            state=State(route.agent.state, {k: from_json(v) for k, v in stored.items()}),
            group=envelope.group,
            files=self._heard.files,
            answers=inputs.answers,
            memo=inputs.memo,
            corrects=history_id(work.corrects[-1]) if work.corrects else None,
            channel=route.config.channel.kind,
            timezone=route.config.timezone,
            history_id=history_id(record.id),
            origin_id=str(begun.origin or record.id),
            waited_s=WAITED_S.get(),
            timeout_s=self._core.settings.turn_timeout_seconds,
            steps=steps,
            on_stream=self._presence.stream,
            usage=self._usage,
        )

    async def _call(self, turn: Turn) -> Result:
        begun, presence = self._begun, self._presence
        streamed_before = presence.length
        try:
            text = await self._core.agents[begun.route.config.agent].agent.run(turn)
        except (Paused, BaseExceptionGroup):
            # A task group wraps the pause of a question that was asked inside it.
            if turn.question is None:
                raise
        if turn.question:
            result, reply = await _paused(begun, turn, turn.question)
        else:
            text = presence.text[streamed_before:] if text is None else text
            result, reply = _answered(begun, turn, self._heard, text)
        result.seen, result.ran = self._seen, True
        if reply:
            result.parts = await begun.route.render(reply)
        return result

    async def _store(self, steps: Sequence[Step]) -> None:
        results = bool(steps) and all(isinstance(step, Returned) for step in steps)
        revision = None if results else self._seen.revision
        new = NewSteps(self._begun, list(map(encode_step, steps)), revision)
        # The turn's deadline ends the wait.
        if not await write_patiently(self._core.store, store_steps, new, lambda: True):
            raise ShutOut


def _answered(begun: Begun, turn: Turn, heard: Heard, text: str) -> tuple[Result, Reply | None]:
    reply = None
    text, record_id = _checked(text), begun.record.id
    result = Result(begun, "silent", handoff=turn.handed_off)
    result.messages = messages = begun.inputs.opening(heard.messages)
    if text or turn.attached:
        result.status, result.text, result.plain_reply = "answered", text, not turn.attached
        reply = Reply(text, (), tuple(turn.attached))
    if turn.attached:
        content = with_files(text, turn.attached)
        messages.append(NewMessage(history_id(record_id, "reply"), "assistant", content))
    if begun.state:
        result.state_changes = _state_changes(begun, turn.state)
    return result, reply


async def _paused(begun: Begun, turn: Turn, question: Question) -> tuple[Result, Reply | None]:
    question = replace(question, text=_checked(question.text) or "?")
    memo = None if turn.memo is None else json_of(turn.memo, "the memo")
    result = Result(begun, "paused", text=question.text)
    result.pause = pause = Pause(question, len(turn.answers), memo, turn.question_key)
    if lead_in := _checked(turn.lead_in):
        pause.lead_in, pause.lead_in_parts = lead_in, await begun.route.render(Reply(lead_in))
    choices = buttons(begun.record.id, begun.attempt, question)
    return result, Reply(question.text, choices) if question.to == "sender" else None


def _checked(text: str) -> str:
    if len(text) > MAX_TEXT_CHARS:
        raise AgentError(REPLY_TOO_LONG)
    if text.isspace():
        return ""
    return text if text.isascii() else encode_text(text).decode()


def _state_changes(begun: Begun, state: State) -> list[tuple[str, Slot, bytes | None]]:
    assert begun.state is not None
    before, after = begun.state.values, state.encoded()
    return [
        (begun.route.name, slot, after.get(key))
        for key, slot in begun.state.slots.items()
        if after.get(key) != before.get(key)
    ]
