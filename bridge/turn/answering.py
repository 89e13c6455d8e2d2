"""From a begun turn to its result: read the history, fetch the files, call the agent."""

import asyncio
import math
from collections.abc import Sequence

from bridge.agents.agenda import Agenda
from bridge.agents.fitting import WAITED_S, Fitting, ModelError
from bridge.agents.prompts import Prompt
from bridge.agents.questions import Paused, Question
from bridge.agents.registry import Agents
from bridge.agents.state import State, json_of, stored_json
from bridge.agents.steps import Returned, Step, Steps, encode_step
from bridge.agents.turn import Turn
from bridge.agents.usage import RUNNING, Usage
from bridge.config.settings import Settings
from bridge.history import hosted
from bridge.history.codec import NewMessage
from bridge.history.storage import Storage
from bridge.history.views import View, ViewRequest, read_views
from bridge.runtime.file_budget import FileRoom
from bridge.store import Store
from bridge.store.contents import encode_text
from bridge.threads.answers import answer_message
from bridge.threads.ids import history_id
from bridge.threads.questions import buttons
from bridge.threads.staleness import forget_stale
from bridge.threads.state import StateChange
from bridge.turn import endings, forms
from bridge.turn.beginning import Begun
from bridge.turn.committing import lacking_files
from bridge.turn.context import gather_context, needs_context
from bridge.turn.earlier_files import EarlierFiles
from bridge.turn.files import Heard, hear
from bridge.turn.history_cache import HistoryCache
from bridge.turn.presence import REPLY_TOO_LONG, Presence
from bridge.turn.reacting import in_words
from bridge.turn.results import Committed, Pause, Result
from bridge.turn.saying import Saying
from bridge.turn.stepping import NewSteps, ShutOut, store_steps
from bridge.values.errors import AgentError, PromptRefused, StoreUnavailableError
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.history import Message, Summary
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.log_context import current_record
from bridge.values.messages import Reply
from bridge.values.tokens import with_tokens


class Answering:
    def __init__(
        self, settings: Settings, store: Store, storage: Storage, agents: Agents, saying: Saying
    ) -> None:
        self._settings, self._store, self._storage = settings, store, storage
        self._agents, self._saying = agents, saying
        self._cache = HistoryCache()

    def remember(self, result: Result, committed: Committed) -> None:
        if result.seen and not (result.begun.inputs.work.beside or result.completed):
            projection = result.begun.route.agent.history
            self._cache.keep(result.seen, projection, committed.added)

    async def answer(
        self, begun: Begun, presence: Presence, usage: Usage, room: FileRoom
    ) -> Result:
        current_record.set(begun.record.id)
        RUNNING.set(usage)
        since, began = begun.inputs.work.waiting_since, self._store.clock()
        WAITED_S.set(began - since if since else 0)
        said: Sequence[NewMessage] = ()
        try:
            if needs_context(begun):
                await gather_context(self._store, begun)
            heard = await hear(self._store, self._agents, begun, room)
            said = heard.messages
            if begun.generation.mode == "manual":
                result = Result(begun, "silent", messages=begun.inputs.opening(said))
            else:
                # A paused turn goes on from what it remembers.
                if begun.generation.stale and not begun.inputs.answers:
                    await forget_stale(
                        self._store, self._agents, begun.record.generation_id, begun.revision
                    )
                if room.size and begun.route.agent.earlier_files_sent(()) is not None:
                    # A kind that sends files on makes encoded copies of them.
                    await room.take(room.size)
                seen, history = await self._read_history(begun, room)
                run = _Run(
                    self._settings,
                    self._store,
                    self._agents,
                    self._saying,
                    begun,
                    heard,
                    seen,
                    presence,
                    usage,
                )
                result = await run.result(history)
                if result.messages and not result.plain_reply:
                    room.add(_bytes_made(result, heard))
        except StoreUnavailableError:
            return Result(begun, excused=True)
        except ShutOut:
            return Result(begun)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            if isinstance(error, BaseExceptionGroup) and error.subgroup(ShutOut):
                return Result(begun)
            result = endings.raised(begun, error, said, began, self._store.clock())
        try:
            storage, history_id = self._storage, begun.record.generation_id
            result.messages = await hosted.stage(storage, history_id, result.messages)
            if begun.inputs.work.published:
                lacking = await self._store.query(lacking_files, begun)
                whole = [each for each in said if each.id in lacking]
                result.completed = await hosted.stage(storage, history_id, whole)
        except Exception as error:
            return endings.failure(begun, f"the turn could not be stored: {describe(error)}")
        return result

    async def _read_history(self, begun: Begun, room: FileRoom) -> tuple[View, Sequence[Message]]:
        projection = begun.route.agent.history
        request = ViewRequest(begun.record.generation_id, projection, begun.inputs.work.beside)
        view = self._cache.take(request.history_id, begun.revision, projection)
        # Fetching files takes long enough for the revision that `begin` saw to be out of date.
        fetched = any(said.envelope.attachments for said in begun.inputs.said)
        if view is None or request.before or fetched:
            view = await self._store.read(read_views, request)
        # Read second: erasing from an earlier thread changes the revision that was just read.
        earlier = [
            await self._store.read(read_views, ViewRequest(history, projection))
            for history in begun.context
        ]
        summarise = self._agents[begun.route.config.agent].summarise
        files = None
        if earlier or not view.plain or isinstance(projection, Summary):
            files = EarlierFiles(self._settings, self._storage, room)
        messages = await hosted.resolve_view(
            self._storage,
            view,
            projection,
            summarise=summarise,
            earlier=earlier,
            offer_files=files.offer if files else None,
        )
        if begun.unanswered:
            messages = [each for each in messages if each.id not in begun.unanswered]
        if files:
            return view, await files.read_ahead(messages, begun.route.agent)
        # A copy, because the agent may change its list.
        return view, list(messages)


class _Run:
    __slots__ = (
        "_agents",
        "_begun",
        "_heard",
        "_presence",
        "_saying",
        "_seen",
        "_settings",
        "_steps",
        "_store",
        "_usage",
    )

    def __init__(
        self,
        settings: Settings,
        store: Store,
        agents: Agents,
        saying: Saying,
        begun: Begun,
        heard: Heard,
        seen: View,
        presence: Presence,
        usage: Usage,
    ) -> None:
        self._settings, self._store, self._agents = settings, store, agents
        self._begun, self._heard, self._seen = begun, heard, seen
        self._presence, self._usage, self._saying = presence, usage, saying

    async def result(self, history: Sequence[Message]) -> Result:
        begun = self._begun
        steps = Steps(begun.generation.key, self._store_steps, begun.steps, begun.inherited)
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
            generation=begun.generation.key,
            route=record.route,
            message_id=str(work.corrects[0] if work.corrects else record.id),
            history=history,
            state=State(route.agent.state, {k: stored_json(v) for k, v in stored.items()}),
            kind=envelope.kind,
            value=envelope.value,
            group=envelope.group,
            mentioned=envelope.group and any(said.envelope.mentioned for said in inputs.said),
            quotes=inputs.quotes,
            forwarded=envelope.forwarded
            or any(said.envelope.forwarded for said in inputs.said[:-1]),
            files=self._heard.files,
            answers=inputs.answers and forms.answers_of(begun),
            memo=inputs.memo,
            corrects=history_id(work.corrects[-1]) if work.corrects else None,
            text_by="operator" if work.by_operator else "sender",
            channel=route.config.channel.kind,
            timezone=route.config.timezone,
            history_id=history_id(record.id),
            origin_id=str(begun.origin or record.id),
            waited_s=WAITED_S.get(),
            timeout_s=self._settings.turn_timeout_seconds,
            agenda=Agenda(
                begun.schedules,
                route.config.max_schedules,
                route.config.least_schedule_seconds,
                self._store.clock,
            ),
            steps=steps,
            on_stream=self._presence.stream,
            on_say=self._say,
            on_progress=self._presence.progress,
            usage=self._usage,
            wording=begun.wording,
        )

    async def _call(self, turn: Turn) -> Result:
        begun, presence = self._begun, self._presence
        streamed_before = presence.length
        runs = not (turn.answers and forms.goes_on(turn))
        try:
            text = await self._agents[begun.route.config.agent].run(turn) if runs else None
        except (Paused, BaseExceptionGroup):
            # A task group wraps the pause of a question that was asked inside it.
            if turn.question is None:
                raise
        if turn.question:
            result, reply = await _paused(begun, turn, turn.question)
            if result.pause and not runs:
                result.pause.follows_on = forms.follows_on(begun, result.pause.question)
        else:
            if isinstance(text, Reply):
                text = turn.take(text) or None
            text = presence.text[streamed_before:] if text is None else text
            if turn.reaction and not (text or turn.attached or turn.displayed):
                text = in_words(begun, turn.reaction)
            result, reply = _answered(begun, turn, self._heard, text)
        result.seen, result.ran, result.reaction = self._seen, runs, turn.reaction
        if reply:
            result.parts = await begun.route.render(reply)
        return result

    async def _say(self, turn: Turn, key: str, reply: Reply) -> None:
        reply = replace(reply, text=_checked(reply.text))
        await self._saying.say(self._begun, self._presence, self._seen.revision, turn, key, reply)

    async def _store_steps(self, steps: Sequence[Step]) -> None:
        results = bool(steps) and all(isinstance(step, Returned) for step in steps)
        revision = None if results else self._seen.revision
        new = NewSteps(self._begun, list(map(encode_step, steps)), revision)
        # The turn's deadline ends the wait.
        if not await self._store.write_through_outage(store_steps, new, math.inf):
            raise ShutOut


def _bytes_made(result: Result, heard: Heard) -> int:
    """The agent's own files cannot wait for room, but other turns can wait for them."""
    given = {id(file.data) for file in heard.files}
    made = [part.file.data for part in result.parts if part.file]
    return sum(len(data) for data in made if id(data) not in given)


def _answered(begun: Begun, turn: Turn, heard: Heard, text: str) -> tuple[Result, Reply | None]:
    reply = None
    text, record_id = _checked(text), begun.record.id
    if turn.cut_short and text:
        text = _marked(text, begun.notices.cut_short)
    result = Result(begun, "silent", handoff=turn.handed_off)
    result.messages = messages = begun.inputs.opening(heard.messages)
    if turn.attached or turn.displayed:
        keys = ("cards", "suggestions")
        elements = {key: [one for each in turn.displayed for one in each[key]] for key in keys}
        reply = with_tokens(replace(Reply.with_elements(text, elements), files=(*turn.attached,)))
        result.status, result.text, result.reply = "answered", text, reply
        messages.append(answer_message(record_id, reply))
    elif text:
        result.status, result.text, result.plain_reply = "answered", text, True
        reply = Reply(text)
    result.scheduled = turn.agenda.changes
    if begun.state:
        result.state_changes = _state_changes(begun, turn.state)
    return result, reply


async def _paused(begun: Begun, turn: Turn, question: Question) -> tuple[Result, Reply | None]:
    drawn = None
    if question.form:
        question, drawn = forms.put(begun, question.form)
    question = replace(question, text=_checked(question.text) or "?")
    memo = None if turn.memo is None else json_of(turn.memo, "the memo")
    result = Result(begun, "paused", text=question.text)
    result.pause = pause = Pause(question, len(turn.answers), memo, turn.question_key)
    if lead_in := _checked(turn.lead_in):
        pause.lead_in, pause.lead_in_parts = lead_in, await begun.route.render(Reply(lead_in))
    if drawn is not None:
        result.parts = drawn
        return result, None
    choices = buttons(begun.record.id, begun.attempt, question)
    return result, Reply(question.text, choices) if question.to == "sender" else None


def _marked(text: str, mark: str) -> str:
    """Below the text, and outside a block of code that the cut has left open."""
    fences = sum(line.lstrip().startswith("```") for line in text.splitlines())
    return text + "\n```" * (fences % 2) + f"\n\n{mark}" if mark else text


def _checked(text: str) -> str:
    if len(text) > MAX_TEXT_CHARS:
        raise AgentError(REPLY_TOO_LONG)
    if text.isspace():
        return ""
    return text if text.isascii() else encode_text(text).decode()


def _state_changes(begun: Begun, state: State) -> list[StateChange]:
    assert begun.state is not None
    sender, person_id = begun.record.sender, begun.generation.person_id
    before, after = begun.state.values, state.encoded()
    return [
        (begun.route.name, slot, after.get(key), sender if slot[0] == person_id else None)
        for key, slot in begun.state.slots.items()
        if after.get(key) != before.get(key)
    ]
