"""Sees an A2A task through a turn. Its id is stored, for a later run to follow."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress
from mimetypes import guess_type

from bridge.agents import pauses
from bridge.agents.a2a import A2aAgentConfig
from bridge.agents.a2a.protocol import (
    NO_SUCH_TASK,
    UNSUPPORTED,
    Artifact,
    Finder,
    Message,
    Part,
    RpcError,
    Service,
    Status,
    Update,
)
from bridge.agents.base import WITHDRAWN
from bridge.agents.fitting import Fault, Fitting, ModelError
from bridge.agents.prompts import Prompt, parts_of, prompt_for
from bridge.agents.questions import Question
from bridge.agents.remote import (
    OURS,
    PATIENCE,
    Endpoint,
    answer_to,
    apply_extras,
    note,
    noted,
    take_extra,
)
from bridge.agents.turn import Turn
from bridge.channels.network import Network
from bridge.values.errors import AgentError, Retry
from bridge.values.history import MediaPart, TextPart
from bridge.values.messages import File

_ASKING = ("input-required", "auth-required")
_ENDED = ("completed", "failed", "canceled", "rejected")
_FIRST_POLL_S, _LONGEST_POLL_S = 0.02, 2
_CANCEL_S = 2


class A2aAgent:
    def __init__(self, config: A2aAgentConfig, network: Network) -> None:
        self._config, self._finder = config, Finder(Endpoint(config, network))

    async def run(self, turn: Turn) -> str:
        try:
            async with asyncio.timeout(patience_s := turn.timeout_s * PATIENCE) as patience:
                service = await self._finder.service(patience_s)
                return await _Run(self._config, service, turn).answer()
        except TimeoutError:
            if not patience.expired():
                raise
            raise Retry(reason="the agent's task has not ended") from None
        except ModelError as error:
            raise error.ending() from None

    async def may_hold(self) -> str:
        return "its own history of the conversation, with its tasks and files"


class _Run:
    def __init__(self, config: A2aAgentConfig, service: Service, turn: Turn) -> None:
        self._config, self._service, self._turn = config, service, turn
        self._task: str = ["", *noted(turn, "task")][-1]
        self._status, self._last_words = Status(), ""
        self._artifacts: dict[str, Artifact] = {}
        self._delivered: set[str] = set()
        """The ids of our messages that the agent has."""
        self._spoke = False

    async def answer(self) -> str:
        try:
            if self._task:
                await self._look()
            if not self._task:
                own = prompt_for(self._turn, self._config.files).message
                await Fitting(self._turn, Prompt((), own)).send(self._begin)
            await self._follow()
        except asyncio.CancelledError as error:
            # At a shutdown the task goes on, for the next worker to follow.
            if self._task and WITHDRAWN in error.args:
                await self._cancel()
            raise
        if self._status.state != "completed":
            raise await self._failure()
        return self._reply()

    async def _begin(self, prompt: Prompt) -> None:
        turn, content = self._turn, []
        for part in parts_of(prompt.message):
            if isinstance(part, TextPart | MediaPart):
                content.append(part.text if isinstance(part, TextPart) else part)
        # The same on each run, for an agent that drops repeats, until a task of it has failed.
        told = [each if isinstance(each, str) else each.name for each in content]
        name = turn.steps.digest(turn.history_id, told, len(noted(turn, "failed")))
        try:
            await self._send(name, content)
        except ModelError as error:
            if self._task:
                raise error.ending() from None
            raise
        if not self._task and self._status.state != "completed":
            raise ModelError("the agent's stream ended with no task and no message", Fault.FAILED)

    async def _follow(self) -> None:
        wait_s = _FIRST_POLL_S
        while self._status.state not in _ENDED:
            if self._asks:
                name = self._asking
                answer = answer_to(self._turn, self._question(), f"task#{name}")
                self._delivered.add(name)
                await self._send(name, [answer])
                continue
            await asyncio.sleep(wait_s)
            wait_s = min(wait_s * 1.5, _LONGEST_POLL_S)
            await self._look()
            if not self._task:
                raise Retry(reason="the agent has lost its task")
            if self._service.streams and not self._settled and self._status.state not in _ASKING:
                try:
                    await self._read(self._call("SubscribeToTask"))
                except RpcError as error:
                    # It has ended meanwhile, or another of the agent's processes runs it.
                    if error.number not in (UNSUPPORTED, NO_SUCH_TASK):
                        raise

    @property
    def _asking(self) -> str:
        """Names the question that the task stands at, and the message that answers it."""
        status = self._status
        asked = status.message.message_id or status.timestamp
        return self._turn.steps.digest(self._task, asked, _text(status.message.parts))

    @property
    def _asks(self) -> bool:
        """A task may go on showing a question for a moment after its answer has arrived."""
        return self._status.state in _ASKING and self._asking not in self._delivered

    @property
    def _settled(self) -> bool:
        return self._status.state in _ENDED or self._asks

    def _question(self) -> Question:
        message = self._status.message
        to = pauses.audience_in(message.metadata, self._config.approver)
        if self._status.state == "auth-required":
            to = "operator"
        # What it has made so far is often the very thing to approve.
        text = _joined([*self._made(), _text(message.parts)]) or "?"
        choices = message.metadata.get("choices")
        if choices == [pauses.YES, pauses.NO]:
            return pauses.yes_or_no(self._turn, text, to)
        return Question(text, tuple(map(str, choices)) if isinstance(choices, list) else (), to)

    async def _send(self, name: str, content: Sequence[str | MediaPart]) -> None:
        turn = self._turn
        message = {
            "messageId": name,
            "contextId": turn.generation,
            "metadata": self._config.about(turn),
        }
        task = {"taskId": self._task} if self._task else {}
        await self._read(self._service.send(message | task, content, turn.timeout_s))

    def _call(self, method: str) -> AsyncGenerator[Update]:
        return self._service.call(method, {"id": self._task}, self._turn.timeout_s)

    async def _look(self) -> None:
        try:
            await self._read(self._call("GetTask"))
        except RpcError as error:
            if error.number != NO_SUCH_TASK:
                raise
            await self._note_task("")

    async def _cancel(self) -> None:
        with suppress(AgentError, TimeoutError):
            async with asyncio.timeout(_CANCEL_S), aclosing(self._call("CancelTask")) as updates:
                await anext(updates, None)

    async def _read(self, updates: AsyncGenerator[Update]) -> None:
        async with aclosing(updates):
            async for update in updates:
                await self._take(update)
                if self._settled:
                    return

    async def _take(self, update: Update) -> None:
        if task := update.task:
            await self._note_task(task.id)
            for message in task.history:
                await self._hear(message)
            for artifact in task.artifacts:
                self._add(artifact, append=False)
            await self._set(task.status)
        elif changed := update.status_update:
            await self._note_task(changed.task_id)
            await self._set(changed.status)
        elif made := update.artifact_update:
            await self._note_task(made.task_id)
            self._add(made.artifact, append=made.append)
        elif update.message:
            await self._set(Status(state="completed", message=update.message))

    async def _note_task(self, task: str) -> None:
        if task != self._task:
            self._task = task
            await note(self._turn, task=task)

    async def _set(self, status: Status) -> None:
        self._status = status
        if status.state == "working" and (line := _text(status.message.parts)):
            self._turn.progress(line)
        await self._hear(status.message)

    async def _hear(self, message: Message) -> None:
        if message.role == "user":
            self._delivered.add(message.message_id)
            self._last_words = ""
            return
        self._last_words = _text(message.parts, data=False) or self._last_words
        if OURS in message.metadata:
            await take_extra(self._turn, message.metadata[OURS], message.message_id)

    def _add(self, artifact: Artifact, *, append: bool) -> None:
        known, text = self._artifacts.get(artifact.artifact_id), _text(artifact.parts, data=False)
        if known and append:
            known.parts += artifact.parts
        else:
            self._artifacts[artifact.artifact_id] = artifact
            if known:
                before = _text(known.parts, data=False)
                text = text[len(before) :] if text.startswith(before) else ""
            elif text and self._spoke:
                text = f"\n\n{text}"
        if text:
            self._spoke = True
            self._turn.stream(text)

    def _made(self) -> list[str]:
        return [_text(artifact.parts) for artifact in self._artifacts.values()]

    def _reply(self) -> str:
        turn, last = self._turn, self._status.message
        for parts, name in (
            *((a.parts, a.name) for a in self._artifacts.values()),
            (last.parts, ""),
        ):
            for file in _files(parts, name):
                turn.attach(file)
        apply_extras(turn)
        made, closing = _joined(self._made()), _text(last.parts)
        text = made if closing.strip() in made else _joined([made, closing])
        return text or ("" if turn.attached else self._last_words)

    async def _failure(self) -> ModelError:
        """The task is over, so the next run of this turn begins another."""
        state, message = self._status.state, self._status.message
        await note(self._turn, task="", failed=True)
        again = state == "failed" and (
            self._config.retry_failed_tasks or message.metadata.get("retry") is True
        )
        fault = Fault.FAILED if again else Fault.DENIED
        return ModelError(f"the agent's task ended as {state}", fault, _text(message.parts)[:4000])


def _joined(texts: Iterable[str]) -> str:
    return "\n\n".join(text.strip("\n") for text in texts if text.strip())


def _text(parts: Sequence[Part], *, data: bool = True) -> str:
    """A file's URL is passed on, unfetched."""
    pieces: list[str] = []
    for part in parts:
        if part.text is not None:
            apart = pieces and not (part.continues or pieces[-1].endswith("\n"))
            pieces.append(f"\n{part.text}" if apart else part.text)
        elif data and (part.url or part.data is not None):
            pieces.append(f"\n\n{part.url or pauses.shown(part.data)}\n\n")
    return "".join(pieces).strip("\n") if data else "".join(pieces)


def _files(parts: Sequence[Part], title: str) -> list[File]:
    """A later piece of a file has the first one's name, or neither a name nor a type."""
    groups: list[list[Part]] = []
    for part in (each for each in parts if each.raw is not None):
        if (
            part.continues
            and groups
            and (part.filename == groups[-1][0].filename if part.filename else not part.media_type)
        ):
            groups[-1].append(part)
        else:
            groups.append([part])
    files = []
    for group in groups:
        name = group[0].filename or title or "file"
        media_type = group[0].media_type or guess_type(name)[0] or "application/octet-stream"
        data = b"".join(part.raw or b"" for part in group)
        files.append(File(data=data, name=name, media_type=media_type))
    return files
