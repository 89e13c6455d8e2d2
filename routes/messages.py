"""The doors that take a message, and read or stream its reply."""

import base64
import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Base64Encoder,
    BaseModel,
    EncodedBytes,
    Field,
    StringConstraints,
    model_validator,
)
from starlette.responses import Response

from bridge.admin.records import Delta, Notice, Position, Reset, Said, Streams, Working
from bridge.runtime.routing import Route
from bridge.threads.feedback import Feedback
from bridge.threads.views import Record
from bridge.values import messages
from bridge.values.emoji import as_emoji
from bridge.values.errors import ConflictError, InvalidRequestError, NotFoundError
from bridge.values.frozen import replace
from bridge.values.languages import Language
from bridge.values.messages import Attachment, Inbound, Press, Reaction, Sender
from bridge.values.quotes import Quote, forward

from .door import CONVERSATION, Call, Doors, Input, row_id
from .events import EventStream, event

doors = Doors()

Short = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Value = bool | int | float | str
Values = dict[str, Value | list[Value] | None]
WaitSeconds = Annotated[float, Field(ge=0, le=600)]

_END = "end"
_POSITION = re.compile(r"([0-9]{1,9}):([0-9]{1,9})")


class IdReusedError(ConflictError):
    code = "id_reused"

    def __init__(self) -> None:
        super().__init__("this id was used for another message")


class _StrictBase64(Base64Encoder):
    """The default skips what it cannot read, and would give the agent a corrupt file."""

    @classmethod
    def decode(cls, data: bytes) -> bytes:
        return base64.b64decode(b"".join(data.split()), altchars=b"-_", validate=True)


class Upload(Input):
    base64: Annotated[bytes, EncodedBytes(_StrictBase64)]
    name: Short = "file"
    media_type: Short = "application/octet-stream"
    voice: bool = False
    """Whether it is a voice note."""


class WhichMessage(Input):
    interim: Annotated[int, Field(ge=0)] | None = None
    """The `place` of the interim message that has the file, unless the answer has it."""


class Written(Input):
    text: str
    id: Short | None = None
    """Makes a retry safe for 8 days: the same user and `id` give the first record, and start no
    turn. With other text or file names, that is 409 `id_reused`. After a delete, the retry gets a
    `cancelled` record with no text."""
    files: Annotated[list[Upload], Field(max_length=20)] = []

    def inbound(
        self, route: Route, user: str, name: str | None = None, language: str | None = None
    ) -> Inbound:
        if not self.files and not self.text.strip():
            raise InvalidRequestError("text: is blank")
        return self._inbound(route, user, name, language)

    def _inbound(self, route: Route, user: str, name: str | None, language: str | None) -> Inbound:
        target = route.channel.target(user)
        return Inbound(
            # Scoped to the user, so that two users' counters cannot swallow each other's messages.
            id=f"{target.address}\n{self.id or secrets.token_hex(16)}",
            target=target,
            sender=Sender(target.address, name, language),
            text=self.text,
            attachments=tuple(
                Attachment(name=f.name, media_type=f.media_type, voice=f.voice, data=f.base64)
                for f in self.files
            ),
        )

    def differs_from(self, first: Record) -> bool:
        """A redacted message, a command and a question's answer are not stored as typed."""
        answers = first.merged_into and int(first.merged_into) < int(first.message_id)
        if first.text is None or answers:
            return False
        if self.text.lstrip().startswith("/"):
            return self.text.lower().split()[:1] != first.text.lower().split()[:1]
        names = [file.name for file in first.files]
        return (self.text, [file.name for file in self.files]) != (first.text, names)


class Quoting(Input):
    """Any text, or the agent's reply to one of this user's messages."""

    text: Annotated[str, StringConstraints(min_length=1)] | None = None
    name: Short | None = None
    reply_to: Annotated[str, StringConstraints(pattern=r"^[0-9]{1,18}$")] | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.text or self.reply_to):
            raise ValueError("needs text or reply_to")
        return self


class Submission(Written):
    user: str
    """Who writes. Each user has one thread on the route."""
    text: str = ""
    press: Short | None = None
    """A button's `token`, in place of text and files."""
    values: Values | None = None
    """A form's, by field, in place of text and files. One that is left out keeps any value."""
    question_id: Short | None = None
    """The question whose form that is."""
    name: Short | None = None
    """The user's name, for the agent and for operators."""
    language: Language | None = None
    """The user's, such as `pt-BR`. It chooses the language of notices."""
    quoted: Quoting | None = None
    """What the message replies to."""
    forwarded: bool = False
    """Whether the text and files are someone else's, which the user passes on."""
    wait_seconds: WaitSeconds = 0
    """How long to wait for the answer."""

    def written(self, route: Route) -> Inbound:
        message = self.inbound(route, self.user, self.name, self.language)
        if quoted := self.quoted:
            quote = Quote(id=quoted.reply_to or "", text=quoted.text, name=quoted.name)
            message = replace(message, quotes=(quote,))
        if self.forwarded:
            message = replace(message, text=forward(self.text), forwarded=True)
        return message

    def pressed(self, route: Route, token: str) -> Press:
        if self.text or self.files:
            raise InvalidRequestError("press: comes with no text and no files")
        said = self._inbound(route, self.user, self.name, self.language)
        return Press(id=said.id, target=said.target, sender=said.sender, value=token.strip())

    def filled_in(self, route: Route) -> messages.Submission:
        if self.values is None or not self.question_id or self.text or self.files or self.press:
            raise InvalidRequestError("values: come with a question_id, and no text, file or press")
        said = self._inbound(route, self.user, self.name, self.language)
        return messages.Submission(
            id=said.id,
            target=said.target,
            sender=said.sender,
            token=self.question_id.strip(),
            values=self.values,
            partial=True,
        )

    def differs_from(self, first: Record) -> bool:
        if self.press and first.text is not None:
            return first.kind != "press" and not first.merged_into
        if self.forwarded and first.text is not None:
            return first.text != forward(self.text)
        return super().differs_from(first)


def _emoji(given: str) -> str:
    if emoji := as_emoji(given):
        return emoji
    raise ValueError("must be one emoji, or its name, such as 👍 or thumbsup")


class Reacting(Input):
    emoji: Annotated[Short, AfterValidator(_emoji)]
    remove: bool = False

    def reaction(
        self, route: Route, user: str, message_id: str, name: str | None = None
    ) -> Reaction:
        if route.config.reactions == "off":
            raise InvalidRequestError("this route has reactions turned off", code="reactions_off")
        target = route.channel.target(user)
        return Reaction(
            # Giving an emoji twice changes nothing, so a retry needs no id.
            id=f"reaction\n{secrets.token_hex(16)}",
            target=target,
            sender=Sender(target.address, name),
            to=message_id,
            added=() if self.remove else (self.emoji,),
            removed=(self.emoji,) if self.remove else (),
        )


class UsersReaction(Reacting):
    user: str
    name: Short | None = None


class Reacted(BaseModel):
    feedback: list[Feedback]
    """All that the reply now has."""
    turn: str | None
    """The `message_id` of the turn that it started, on a route that asks for one."""


class Wait(Input):
    wait_seconds: WaitSeconds = 0
    """How long to wait for it to end or pause."""


def own_or_erased(
    route: Route, record: Record | None, record_id: int | None, thread_id: str
) -> Record:
    """A retry may come after its thread was deleted, or an earlier route of the same name."""
    if record and record.route == route.name:
        return record
    return erased_record(record_id, thread_id)


def erased_record(record_id: int | None, thread_id: str) -> Record:
    """All that is left to say of a message after a delete."""
    reason = "the message has since been erased"
    return Record(message_id=str(record_id), thread_id=thread_id, status="cancelled", reason=reason)


@doors("POST", f"{CONVERSATION}/messages", "send", statuses=(200, 202))
async def submit_message(call: Call, body: Submission) -> Record:
    """Send a user's message to the agent, and optionally wait for the answer.

    It needs an `api` route. The message is stored before the door answers: with 200 if it ended
    within the wait, and otherwise with 202.
    """
    route = await _api_route(call)
    if body.values is not None or body.question_id:
        accepted = await call.gateway.intake.submit_press(route, body.filled_in(route))
    elif body.press:
        accepted = await call.gateway.intake.submit_press(route, body.pressed(route, body.press))
    else:
        accepted = await call.gateway.intake.submit(route, body.written(route))
    record_id, records = accepted.record_id or 0, call.gateway.records
    first = await records.get(record_id) if accepted.repeated else None
    if first and first.route == route.name and body.differs_from(first):
        raise IdReusedError
    wait_s = 0 if accepted.stalled else body.wait_seconds
    record = await records.wait(record_id, wait_s, accepted.news.thread)
    record = own_or_erased(route, record, accepted.record_id, accepted.thread_id)
    record.answer = accepted.unstored_notice or record.answer
    if not body.wait_seconds or record.status in ("accepted", "paused"):
        call.status = 202
    return record


@doors("POST", f"{CONVERSATION}/messages/{{message_id}}/reactions", "send")
async def react_to_reply(call: Call, message_id: str, body: UsersReaction) -> Reacted:
    """Put a user's emoji on the reply to a message, or take it off.

    It needs an `api` route, and answers 404 unless this user had that reply.
    """
    route, record_id = await _api_route(call), row_id(message_id, "message")
    reaction = body.reaction(route, body.user, str(record_id), body.name)
    started = (await call.gateway.intake.react(route, reaction)).record_id
    record = await call.gateway.records.get(record_id)
    return Reacted(feedback=record.feedback if record else [], turn=started and str(started))


async def _api_route(call: Call) -> Route:
    route = await call.route()
    if route.config.channel.kind != "api":
        raise InvalidRequestError("only an api route takes messages here", code="wrong_channel")
    return route


@doors("GET", f"{CONVERSATION}/messages/{{message_id}}", "send", "read")
async def get_message(call: Call, route: str, message_id: str, query: Wait) -> Record:
    """Read a message's record, optionally waiting for it to end."""
    record_id, records = row_id(message_id, "message"), call.gateway.records
    record = await records.get(record_id)
    if record is None and (later := await call.gateway.events.record(record_id, 0)):
        # An event that was sent for later goes by its schedule's id.
        wait_s = query.wait_seconds if later.route == route else 0
        record = await call.gateway.events.record(record_id, wait_s)
    elif record and record.route == route and record.status == "accepted" and query.wait_seconds:
        record = await records.wait(record_id, query.wait_seconds)
    if record is None or record.route != route:
        raise NotFoundError("there is no such message")
    return record


@doors("GET", f"{CONVERSATION}/messages/{{message_id}}/files/{{number}}", "send", "read")
async def get_answer_file(
    call: Call, route: str, message_id: str, number: str, query: WhichMessage
) -> Response:
    """Fetch one of a record's `answer_files`, or of an interim message's, by its place."""
    wanted = row_id(message_id, "message"), row_id(number, "file"), query.interim
    return await call.send_file(
        await call.gateway.records.file(call.gateway.storage, route, *wanted)
    )


@doors("GET", f"{CONVERSATION}/messages/{{message_id}}/stream", "send", "read", statuses=(200, 204))
async def stream_message(call: Call, route: str, message_id: str) -> Response:
    """Stream a message's reply as server-sent events, ending with its record."""
    record = await call.gateway.records.get(row_id(message_id, "message"))
    if record is None or record.route != route:
        raise NotFoundError("there is no such message")
    last = call.request.headers.get("last-event-id", "").strip() or "0:0"
    if last == _END:
        # The standard's way to stop an EventSource from reconnecting for ever.
        return Response(status_code=204)
    if not (found := _POSITION.fullmatch(last)):
        raise InvalidRequestError("Last-Event-ID is not an id that this door gave")
    streams = call.gateway.streams
    shown = Position(int(found[1]), int(found[2]))
    return EventStream(_events(streams, record, shown), streams.closing)


async def _events(streams: Streams, first: Record, shown: Position) -> AsyncGenerator[bytes]:
    record_id = int(first.message_id)
    last = erased_record(record_id, first.thread_id)
    async with aclosing(streams.follow(record_id, shown)) as pieces:
        async for piece in pieces:
            match piece:
                case Delta(text, (attempt, offset)):
                    yield event("delta", {"text": text}, f"{attempt}:{offset}")
                case Reset():
                    yield event("reset", {}, "0:0")
                case Notice(text):
                    yield event("notice", {"text": text})
                case Said(place, text):
                    yield event("interim", {"place": place, "text": text})
                case Working(text):
                    yield event("progress", {"text": text})
                case Record():
                    last = piece
    yield event("record", last, _END)
