"""From a begun turn to its result: read the history, fetch the files, call the agent."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import PydanticSerializationError, from_json, to_json

from bridge.agents.base import AgentError
from bridge.agents.turn import Paused, Question, State, Turn
from bridge.core.core import Core
from bridge.core.questions import buttons
from bridge.core.records import encode_text, history_id
from bridge.core.state import Slot
from bridge.history import hosted
from bridge.history.hosted import NewMessage, View, ViewRequest
from bridge.turn.attachments import Heard, hear, with_files
from bridge.turn.beginning import Begun
from bridge.turn.committing import Committed, Pause, Result
from bridge.turn.presence import REPLY_TOO_LONG, Presence
from bridge.turn.warm_views import WarmViews
from bridge.values.errors import StoreUnavailableError
from bridge.values.failures import describe
from bridge.values.history import Message
from bridge.values.limits import MAX_BODY_BYTES, MAX_TEXT_CHARS
from bridge.values.log_context import current_record
from bridge.values.messages import Reply


def failure(begun: Begun, reason: str, heard: Sequence[NewMessage] = ()) -> Result:
    """The participant gets one neutral notice, and only their own words enter the history."""
    route, inputs = begun.route, begun.inputs
    notice = route.config.notices.failed
    messages = [*(heard or (said.message() for said in inputs.said)), *inputs.dialogue()]
    return Result(begun, "failed", None, notice, route.notice(notice), messages, reason=reason)


class Answering:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._warm = WarmViews()

    def remember(self, result: Result, committed: Committed) -> None:
        if result.seen and not result.begun.inputs.work.beside:
            projection = result.begun.route.agent.history
            self._warm.keep(result.seen, projection, committed.added, committed.revision)

    async def answer(self, begun: Begun, presence: Presence) -> Result:
        current_record.set(begun.record.id)
        heard = None
        try:
            heard = await hear(self._core, begun)
            if begun.record.mode == "manual":
                result = Result(
                    begun, "silent", messages=[*heard.messages, *begun.inputs.dialogue()]
                )
            else:
                result = await self._ask_agent(begun, heard, presence)
        except StoreUnavailableError:
            return Result(begun)
        except (Exception, SystemExit) as error:
            result = failure(begun, describe(error), heard.messages if heard else ())
        try:
            storage, history = self._core.storage, begun.record.generation_id
            result.messages = await hosted.stage(storage, history, result.messages)
        except Exception as error:
            return failure(begun, f"the turn could not be stored: {describe(error)}")
        return result

    async def _ask_agent(self, begun: Begun, heard: Heard, presence: Presence) -> Result:
        record, inputs = begun.record, begun.inputs
        seen, history = await self._read_history(begun)
        envelope, stored = inputs.said[-1].envelope, begun.state.values if begun.state else {}
        turn = Turn(
            text=heard.text,
            sender=envelope.sender,
            thread_id=begun.thread_id,
            generation=record.key,
            route=record.route,
            message_id=str(record.id),
            history=history,
            state=State(begun.route.agent.state, {k: from_json(v) for k, v in stored.items()}),
            group=envelope.group,
            files=heard.files,
            answers=inputs.answers,
            memo=inputs.memo,
            on_stream=presence.stream,
        )
        try:
            text = await self._core.agents[begun.route.config.agent].agent.run(turn)
        except (Paused, BaseExceptionGroup):
            # A task group wraps the pause of a question that was asked inside it.
            if turn.question is None:
                raise
        if turn.question:
            result, reply = _paused(begun, turn, turn.question)
        else:
            result, reply = _answered(begun, turn, heard, presence.text if text is None else text)
        result.seen = seen
        if reply:
            result.parts = await begun.route.render(reply)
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
        # A copy, because the agent may change its list.
        return view, list(messages)


def _answered(begun: Begun, turn: Turn, heard: Heard, text: str) -> tuple[Result, Reply | None]:
    reply = None
    text, record_id = _checked(text), begun.record.id
    result = Result(begun, "silent", handoff=turn.handed_off)
    result.messages = messages = [*heard.messages]
    if begun.inputs.answers or turn.steps:
        messages += begun.inputs.dialogue()
        messages += [
            NewMessage(
                history_id(record_id, f"step{number}"), step.role, step.content, step.metadata
            )
            for number, step in enumerate(turn.steps)
        ]
    if text or turn.attached:
        result.status, result.text, result.plain_reply = "answered", text, not turn.attached
        reply = Reply(text, (), tuple(turn.attached))
    if turn.attached:
        content = with_files(text, turn.attached)
        messages.append(NewMessage(history_id(record_id, "reply"), "assistant", content))
    if begun.state:
        result.state_changes = _state_changes(begun, turn.state)
    return result, reply


def _paused(begun: Begun, turn: Turn, question: Question) -> tuple[Result, Reply | None]:
    question = replace(question, text=_checked(question.text) or "?")
    memo = None if turn.memo is None else _json(turn.memo, "the memo")
    result = Result(begun, "paused", text=question.text)
    result.pause = Pause(question, len(turn.answers), memo)
    choices = buttons(begun.record.id, begun.attempt, question)
    return result, Reply(question.text, choices) if question.to == "sender" else None


def _checked(text: str) -> str:
    if len(text) > MAX_TEXT_CHARS:
        raise AgentError(REPLY_TOO_LONG)
    if text.isspace():
        return ""
    return text if text.isascii() else encode_text(text).decode()


def _state_changes(begun: Begun, state: State) -> list[tuple[str, Slot, bytes | None]]:
    """Found by comparing, so that a list or dict changed in place counts too."""
    assert begun.state is not None
    changes = []
    for key, slot in begun.state.slots.items():
        value = _json(state[key], f"the state key {key}") if key in state else None
        if value and len(value) > MAX_BODY_BYTES:
            raise AgentError(f"the state key {key} is larger than {MAX_BODY_BYTES // 2**20} MB")
        if value != begun.state.values.get(key):
            changes.append((begun.route.name, slot, value))
    return changes


def _json(value: object, name: str) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:
        raise AgentError(f"{name} is not JSON") from None
