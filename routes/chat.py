"""The doors that the web chat's page calls, with a visitor's token."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from datetime import UTC, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import Response

from bridge.admin.records import Working
from bridge.gateway import Gateway
from bridge.threads.downloads import Download
from bridge.values.errors import (
    BridgeError,
    ConflictError,
    ForbiddenError,
    InvalidRequestError,
    QueueFullError,
    RateLimitedError,
    TooLargeError,
    UnauthorizedError,
)
from bridge.values.frozen import replace
from bridge.values.messages import Event, File, Inbound, Press, Reaction, Submission, Target
from bridge.webchat.appearance import words_in
from bridge.webchat.bubbles import PAGE_ID
from bridge.webchat.conversations import Earlier, Renewed, Update
from bridge.webchat.markdown import Draft, Node, blocks_of
from bridge.webchat.transcripts import transcript
from bridge.webchat.visitors import Visitor

from .chat_page import CHAT, find_chat, languages_asked
from .door import Call, Doors, Input, RowId, row_id
from .downloads import TEXT_BYTES
from .events import EventStream, event
from .messages import Short, Values, WhichMessage, Written

doors = Doors()

# The page takes two missed beats for a dead connection.
_BEAT_S = 3
_SEED_CHARS = 32
_EVENTS = {Update: "update", Draft: "draft", Working: "progress", Renewed: "token"}


class VisitorToken(BaseModel):
    token: str


class Taken(BaseModel):
    message_id: str | None = None
    aside: list[Node] = []
    """For the visitor's eyes, this once. It is stored nowhere."""
    erased: bool = False
    """Whether the conversation that it was in is gone."""


class Pressed(Input):
    id: Short
    value: Short


class FilledIn(Input):
    id: Short
    token: Short
    values: Values


class Reacted(Input):
    id: Short
    message_id: RowId
    emoji: Literal["👍", "👎"] | None
    """None takes it back."""


class SignedIn(Input):
    token: str
    """The anonymous one."""


class Stopped(Input):
    turn: RowId


class Once(Input):
    id: Short


class Before(Input):
    before: RowId


class Zoned(Input):
    zone: ZoneInfo | None = None


class Whose(WhichMessage):
    of: Literal["reply", "visitor"] = "reply"


@doors("POST", f"{CHAT}/visitors", statuses=(201,))
async def create_chat_visitor(call: Call) -> VisitorToken:
    """Give a new visitor their token. Calls with one Idempotency-Key give one visitor."""
    route, _ = await find_chat(call)
    seed = call.request.headers.get("idempotency-key")
    if seed is not None and len(seed) < _SEED_CHARS:
        raise InvalidRequestError(f"Idempotency-Key has {_SEED_CHARS} or more random characters")
    return VisitorToken(token=call.gateway.visitors.new_token(route, seed))


@doors("POST", f"{CHAT}/messages", statuses=(202,))
async def submit_chat_message(call: Call, body: Written) -> Taken:
    """Send a message as the visitor whose token this is."""
    visitor, gateway = await _visitor(call), call.gateway
    if body.files and not visitor.config.files:
        raise InvalidRequestError("this chat takes no files")
    message = replace(
        body.inbound(visitor.route, visitor.address),
        sender=visitor.sender,
        target=_target(visitor, body.id),
    )
    with _refused_with_notices(visitor):
        await gateway.visitors.charge(visitor, message)
        accepted = await gateway.intake.submit(visitor.route, message)
    notice, erased = accepted.unstored_notice, False
    if body.text.lower().split(maxsplit=1)[:1] == ["/forget"]:
        erased = await gateway.records.get(accepted.record_id or 0) is None
        notice = notice or (visitor.notices.forgotten if erased else "")
    aside = await blocks_of(notice or "")
    return Taken(message_id=str(accepted.record_id), aside=aside, erased=erased)


@doors("POST", f"{CHAT}/presses", statuses=(204,))
async def press_chat_button(call: Call, body: Pressed) -> None:
    """Press a button. One of an earlier question does nothing."""
    visitor = await _visitor(call)
    own, target = visitor.message(body.id, ""), _target(visitor, body.id)
    press = Press(id=own.id, target=target, sender=own.sender, value=body.value)
    await _receive(call.gateway, visitor, own, press)


@doors("POST", f"{CHAT}/forms", statuses=(204,))
async def submit_chat_form(call: Call, body: FilledIn) -> None:
    """Submit a form. One that is closed does nothing."""
    visitor = await _visitor(call)
    own, target = visitor.message(body.id, ""), _target(visitor, body.id)
    filled_in = Submission(
        id=own.id, target=target, sender=own.sender, token=body.token, values=body.values
    )
    counted = replace(own, text=to_json(body.values).decode())
    with _refused_with_notices(visitor), suppress(ConflictError):
        await call.gateway.visitors.charge(visitor, counted)
        await call.gateway.intake.submit_press(visitor.route, filled_in)


@doors("POST", f"{CHAT}/reactions", statuses=(204,))
async def rate_chat_reply(call: Call, body: Reacted) -> None:
    """Put a thumb on a reply, in place of the visitor's earlier one."""
    visitor = await _visitor(call)
    own, added = visitor.message(body.id, ""), (body.emoji,) if body.emoji else ()
    reaction = Reaction(
        id=own.id,
        target=own.target,
        sender=own.sender,
        to=body.message_id,
        added=added,
        replaces=True,
    )
    await _receive(call.gateway, visitor, own, reaction)


@doors("POST", f"{CHAT}/sign-ins", statuses=(204,))
async def carry_chat_over(call: Call, body: SignedIn) -> None:
    """Move an anonymous conversation to the signed-in visitor's own thread."""
    visitor = await _visitor(call)
    if not visitor.signed_in:
        raise ForbiddenError("only a signed-in visitor can take a conversation over")
    try:
        anonymous = call.gateway.visitors.address_in(visitor.route, body.token)
    except UnauthorizedError:
        raise InvalidRequestError("token: is no anonymous token of this chat") from None
    await call.gateway.sign_ins.carry_over(visitor, anonymous)


@doors("POST", f"{CHAT}/stops", statuses=(204,))
async def stop_chat_turn(call: Call, body: Stopped) -> None:
    """Stop this turn, if it is still under way."""
    await call.gateway.controls.stop(await _visitor(call), int(body.turn))


@doors("POST", f"{CHAT}/erasures")
async def erase_chat(call: Call, body: Once) -> Taken:
    """Erase the visitor's conversation, as `/forget confirm` does."""
    notice = await call.gateway.controls.erase(await _visitor(call), body.id)
    return Taken(aside=await blocks_of(notice), erased=True)


@doors("GET", f"{CHAT}/events")
async def follow_chat(call: Call) -> Response:
    """Stream the end of the visitor's conversation as server-sent events."""
    visitor = await _visitor(call)
    call.gateway.visitors.check_room(visitor)
    return EventStream(_events(call.gateway, visitor), call.gateway.streams.closing, _BEAT_S)


@doors("GET", f"{CHAT}/earlier")
async def read_earlier_chat(call: Call, query: Before) -> Earlier:
    """Read a page of the conversation, from before a `floor` that another gave."""
    return await call.gateway.conversations.earlier(await _visitor(call), int(query.before))


@doors("GET", f"{CHAT}/transcript")
async def download_chat(call: Call, query: Zoned) -> Response:
    """Fetch the visitor's whole conversation as text."""
    visitor = await _visitor(call)
    pages = call.gateway.conversations.backwards(visitor)
    zone: tzinfo = query.zone or UTC
    words = words_in(visitor.route.config, visitor.config, languages_asked(call))

    async def write() -> File:
        bubbles = [each async for page in pages for each in page]
        text = await asyncio.to_thread(transcript, bubbles, words, zone)
        return File(data=text.encode(), name="chat.txt", media_type="text/plain")

    return await call.send_file(Download(TEXT_BYTES, write))


@doors("GET", f"{CHAT}/files/{{message_id}}/{{number}}")
async def get_chat_file(call: Call, message_id: str, number: str, query: Whose) -> Response:
    """Fetch a file of a reply to the visitor, or of their own message."""
    visitor = await _visitor(call)
    wanted = row_id(message_id, "file"), row_id(number, "file")
    file = await call.gateway.conversations.file(
        visitor, *wanted, own=query.of == "visitor", interim=query.interim
    )
    return await call.send_file(file)


async def _receive(gateway: Gateway, visitor: Visitor, counted: Inbound, what: Event) -> None:
    with _refused_with_notices(visitor):
        await gateway.visitors.charge(visitor, counted)
        await gateway.intake.receive(visitor.route, [what], redelivers=True)


async def _events(gateway: Gateway, visitor: Visitor) -> AsyncGenerator[bytes]:
    with gateway.visitors.connected(visitor):
        async with aclosing(gateway.conversations.follow(visitor)) as pieces:
            async for piece in pieces:
                yield event(_EVENTS[type(piece)], piece)


async def _visitor(call: Call) -> Visitor:
    route, config = await find_chat(call)
    headers, peer = call.request.headers, call.request.client
    token = headers.get("authorization", "").strip().partition(" ")[2].strip()
    hops = [hop.strip() for line in headers.getlist("x-forwarded-for") for hop in line.split(",")]
    hops.append(peer.host if peer else "")
    language = next(iter(languages_asked(call)), None)
    return call.gateway.visitors.identify(route, config, token, hops, language)


def _target(visitor: Visitor, page_id: str | None) -> Target:
    return Target(visitor.address, {PAGE_ID: page_id} if page_id else {})


@contextmanager
def _refused_with_notices(visitor: Visitor) -> Iterator[None]:
    """The page shows these as they are, so they are in the route's words and not the gateway's."""
    try:
        yield
    except (RateLimitedError, QueueFullError, TooLargeError) as error:
        notices = visitor.notices
        said: dict[type[BridgeError], tuple[str, str]] = {
            RateLimitedError: (notices.capped, error.code),
            QueueFullError: (notices.queue_full, error.code),
            TooLargeError: (notices.too_long, "too_long"),
        }
        notice, code = said[type(error)]
        raise type(error)(notice, code=code, retry_after_s=error.retry_after_s) from None
