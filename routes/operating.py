"""The operators' doors: send, cancel, answer, take over, and retry a turn."""

from typing import Annotated, Self

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, model_validator

from bridge.store.pages import Page
from bridge.threads.expecting import Expected
from bridge.threads.generations import Mode
from bridge.threads.names import ThreadName
from bridge.threads.views import Record
from bridge.values.actions import AuditAction
from bridge.values.cards import Button, Card
from bridge.values.errors import ConflictError, ForbiddenError, NotFoundError
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import File, Reply, Target
from bridge.values.templates import NamedTemplate
from bridge.values.validation import fold

from .door import CONVERSATION, THREAD, Call, Doors, Input, InThread, Paged, RowId
from .messages import IdReusedError, Short, Upload, own_or_erased

doors = Doors()


class Addressed(Input):
    thread_id: str | None = None
    address: str | None = None
    """In place of `thread_id`."""

    @model_validator(mode="after")
    def _one_recipient(self) -> Self:
        if (self.thread_id is None) == (self.address is None):
            raise ValueError("give thread_id or address, and not both")
        return self

    async def recipient(self, call: Call) -> ThreadName | Target:
        if self.address:
            return (await call.route()).channel.target(self.address)
        return await call.thread(self.thread_id or "")


class OperatorSend(Addressed):
    text: str = ""
    cards: list[Card] = []
    suggestions: list[Button | str] = []
    files: Annotated[list[Upload], Field(max_length=20)] = []
    id: Short | None = None
    """Makes a retry safe."""
    send_at: AwareDatetime | None = None
    """When to send it. The door then answers 202."""
    expect: Expected | None = None
    template: NamedTemplate | None = None
    """On WhatsApp, what is sent. Any `text` is what the history has in its place."""

    @model_validator(mode="after")
    def _template_stands_alone(self) -> Self:
        if self.template and (self.cards or self.suggestions or self.files):
            raise ValueError("a template takes no cards, suggestions or files")
        if self.template and self.template.carries:
            raise ValueError("template.variables: {reply} is for an event's reply")
        if self.template and not self.text.strip():
            self.text = self.template.in_words()
        return self

    @model_validator(mode="after")
    def _not_too_far_ahead(self) -> Self:
        if self.send_at and self.send_at.year > 9000:
            raise ValueError("send_at is too far ahead")
        return self

    def reply(self) -> Reply:
        files = [File(data=f.base64, name=f.name, media_type=f.media_type) for f in self.files]
        return Reply(self.text, files=files, cards=self.cards, suggestions=self.suggestions)


class Cancel(InThread):
    message_id: RowId | None = None
    """A waiting message or a scheduled send, in place of the turn at the head of the line."""


class Answer(InThread):
    answer: Annotated[str, Field(max_length=MAX_TEXT_CHARS)]
    question_id: Short | None = None
    """The `id` of the question that was shown. Needed once the thread has asked more than one."""
    message_id: RowId | None = None
    """Answer only if this is still the message that is paused."""


class SetMode(InThread):
    mode: Annotated[Mode, BeforeValidator(fold)]
    expect: Expected | None = None


class Cancelled(BaseModel):
    thread_id: str
    cancelled: bool
    message_id: str | None


class Resumed(BaseModel):
    thread_id: str
    message_id: str


class AnswerTaken(Resumed):
    answer_id: str
    """The question's id, and which choice was given: `17.2-choice1`. The audit log keeps it."""


class ModeSet(BaseModel):
    thread_id: str
    mode: Mode


class RetryTurn(InThread):
    message_id: RowId


class Failures(Paged):
    since: AwareDatetime | None = None
    """Only those that failed after this time."""


class RetryFailures(Failures):
    limit: int = Field(100, ge=1, le=100)


class PassedOver(BaseModel):
    message_id: str
    code: str
    detail: str


class Retried(BaseModel):
    message_ids: list[str] = []
    """Those that are back in line."""
    passed_over: list[PassedOver] = []
    next_cursor: str | None = None


def _number(message_id: str | None) -> int | None:
    return None if message_id is None else int(message_id)


@doors(
    "POST",
    f"{THREAD}/messages",
    "operate",
    statuses=(200, 202),
    action=AuditAction.SEND_AS_OPERATOR,
)
async def send_as_operator(call: Call, body: OperatorSend) -> Record:
    """Write to a thread or an address, now or at `send_at`."""
    route, to = await call.route(), await body.recipient(call)
    record_id, thread_id = await call.gateway.sending.send(
        route,
        to,
        reply := body.reply(),
        key=body.id,
        send_at=body.send_at,
        expect=body.expect,
        operator=call.caller.operator,
        template=body.template,
    )
    record = await call.gateway.records.get(record_id or 0)
    record = own_or_erased(route, record, record_id, thread_id)
    sent = record.answer, tuple(record.cards), tuple(record.suggestions), record.template
    meant = reply.text, reply.cards, reply.suggestions, body.template
    if record.answer is not None and sent != meant:
        raise IdReusedError
    if record.status == "accepted":
        call.status = 202
    return record


@doors("POST", f"{THREAD}/cancel", "operate", action=AuditAction.CANCEL_TURN)
async def cancel_turn(call: Call, body: Cancel) -> Cancelled:
    """End the running or paused turn."""
    thread = await call.thread(body.thread_id)
    ended = await call.gateway.takeover.cancel(thread, _number(body.message_id))
    message_id = str(ended) if ended else None
    return Cancelled(thread_id=thread.thread_id, cancelled=bool(ended), message_id=message_id)


@doors("POST", f"{THREAD}/answer", "operate", action=AuditAction.ANSWER_QUESTION)
async def answer_question(call: Call, body: Answer) -> AnswerTaken:
    """Answer the question that the paused turn has put to an operator."""
    thread = await call.thread(body.thread_id)
    resumed, answer_id = await call.gateway.takeover.answer(
        thread,
        body.answer,
        body.question_id,
        _number(body.message_id),
        operator=call.caller.operator,
    )
    return AnswerTaken(thread_id=thread.thread_id, message_id=str(resumed), answer_id=answer_id)


@doors("PUT", f"{THREAD}/mode", "operate", action=AuditAction.SET_MODE)
async def set_mode(call: Call, body: SetMode) -> ModeSet:
    """Take a thread over, or give it back to the agent."""
    thread = await call.thread(body.thread_id)
    await call.gateway.takeover.set_mode(await call.route(), thread, body.mode, body.expect)
    return ModeSet(thread_id=thread.thread_id, mode=body.mode)


async def _page(call: Call, route: str, wanted: Failures) -> Page[Record]:
    since = wanted.since.timestamp() if wanted.since else 0
    return await call.gateway.reruns.list_failed(route, since, wanted.start, wanted.limit)


@doors("POST", f"{THREAD}/retry", "operate", statuses=(202,), action=AuditAction.RETRY_TURN)
async def retry_turn(call: Call, body: RetryTurn) -> Resumed:
    """Run a failed turn again, with its stored steps.

    It goes ahead of any messages that wait, and can be run until its record expires.
    """
    thread = await call.thread(body.thread_id)
    await call.gateway.reruns.rerun(await call.route(), thread, int(body.message_id))
    return Resumed(thread_id=thread.thread_id, message_id=body.message_id)


@doors("GET", f"{CONVERSATION}/failures", "read")
async def get_failures(call: Call, route: str, query: Failures) -> Page[Record]:
    """List the records of failed turns, oldest first."""
    return await _page(call, route, query)


@doors(
    "POST",
    f"{CONVERSATION}/failures/retry",
    "operate",
    statuses=(202,),
    action=AuditAction.RETRY_FAILED_TURNS,
)
async def retry_failed_turns(call: Call, body: RetryFailures) -> Retried:
    """Run a page of failed turns again, oldest first, and say which were passed over."""
    route = await call.route()
    page = await _page(call, route.name, body)
    threads, refused = {}, dict[int, ConflictError | ForbiddenError | NotFoundError]()
    for record in page.items:
        try:
            threads[int(record.message_id)] = await call.thread(record.thread_id)
        except (ForbiddenError, NotFoundError) as error:
            refused[int(record.message_id)] = error
    refused |= await call.gateway.reruns.rerun_unseen(route, threads)
    return Retried(
        message_ids=[str(each) for each in threads if each not in refused],
        passed_over=[
            PassedOver(message_id=str(each), code=why.code, detail=str(why))
            for each, why in sorted(refused.items())
        ],
        next_cursor=page.next_cursor,
    )
