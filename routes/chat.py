"""The web chat: its page, and the doors that the page calls with a visitor's token."""

import html
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from mimetypes import guess_type
from pathlib import Path
from string import Template

from pydantic import BaseModel
from starlette.responses import Response

from bridge.channels.web import WebConfig
from bridge.gateway import Gateway
from bridge.runtime.routing import Route
from bridge.values.errors import InvalidRequestError, NotFoundError
from bridge.values.messages import Inbound, Press, Sender, Target
from bridge.webchat.bubbles import Draft, html_of
from bridge.webchat.visitors import Visitor

from .door import Call, Doors, Input, row_id
from .events import EventStream, event
from .files import file_response
from .messages import Short, Written

doors = Doors()

CHAT = "/chat/{route}"
_FOLDER = Path(__file__).parent / "pages" / "chat"
_ASSETS = ("chat.css", "chat.js", "connection.js", "bubbles.js", "icon.svg")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class VisitorToken(BaseModel):
    token: str


class Taken(BaseModel):
    message_id: str
    aside: str | None = None
    """HTML for the visitor's eyes, this once. It is stored nowhere."""


class Pressed(Input):
    id: Short
    value: Short


@doors("GET", CHAT)
async def get_chat_page(call: Call) -> Response:
    """Show a route's web chat."""
    route, config = await _chat(call)
    page = Template(_read("chat.html")).substitute(
        route=route.name,
        title=html.escape(config.title),
        greeting=html.escape(await html_of(config.greeting)),
        attach="" if config.files else "hidden",
    )
    policy = {"Content-Security-Policy": " ".join((_POLICY, *config.origins))}
    return Response(page, 200, _HEADERS | policy, "text/html")


@doors("GET", f"{CHAT}/embed.js")
async def get_chat_embed(call: Call) -> Response:
    """Fetch the script that puts the chat on another site."""
    await _chat(call)
    return Response(_read("embed.js"), 200, _HEADERS, "text/javascript")


@doors("GET", f"{CHAT}/assets/{{name}}")
async def get_chat_asset(call: Call, name: str) -> Response:
    """Fetch one of the chat page's own files."""
    if name not in _ASSETS:
        raise NotFoundError("there is no such file")
    return Response(_read(name), 200, _HEADERS, guess_type(name)[0])


@doors("POST", f"{CHAT}/visitors", statuses=(201,))
async def create_chat_visitor(call: Call) -> VisitorToken:
    """Give a new visitor their token."""
    route, _ = await _chat(call)
    return VisitorToken(token=call.gateway.visitors.new_token(route))


@doors("POST", f"{CHAT}/messages", statuses=(202,))
async def submit_chat_message(call: Call, body: Written) -> Taken:
    """Send a message as the visitor whose token this is."""
    visitor = await _visitor(call)
    if body.files and not visitor.config.files:
        raise InvalidRequestError("this chat takes no files")
    message = body.inbound(visitor.route, visitor.address)
    await call.gateway.visitors.charge(visitor, message)
    accepted = await call.gateway.intake.submit(visitor.route, message)
    aside = accepted.unstored_notice and await html_of(accepted.unstored_notice)
    return Taken(message_id=str(accepted.record_id), aside=aside)


@doors("POST", f"{CHAT}/presses", statuses=(204,))
async def press_chat_button(call: Call, body: Pressed) -> None:
    """Answer a question with one of its buttons. One of an earlier question does nothing."""
    visitor = await _visitor(call)
    address = visitor.address
    press = Press(
        id=f"{address}\n{body.id}", target=Target(address), sender=Sender(address), value=body.value
    )
    counted = Inbound(id=press.id, target=press.target, sender=press.sender, text="")
    await call.gateway.visitors.charge(visitor, counted)
    await call.gateway.intake.receive(visitor.route, [press], redelivers=True)


@doors("GET", f"{CHAT}/events")
async def follow_chat(call: Call) -> Response:
    """Stream the visitor's conversation as server-sent events."""
    visitor = await _visitor(call)
    call.gateway.visitors.check_room(visitor)
    return EventStream(_events(call.gateway, visitor), call.gateway.streams.closing)


@doors("GET", f"{CHAT}/files/{{message_id}}/{{number}}")
async def get_chat_file(call: Call, message_id: str, number: str) -> Response:
    """Fetch a file of a reply to the visitor."""
    visitor = await _visitor(call)
    wanted = row_id(message_id, "file"), row_id(number, "file")
    if not (file := await call.gateway.bubbles.file(visitor, *wanted)):
        raise NotFoundError("there is no such file")
    return file_response(file)


async def _events(gateway: Gateway, visitor: Visitor) -> AsyncGenerator[bytes]:
    with gateway.visitors.connected(visitor):
        async with aclosing(gateway.bubbles.follow(visitor)) as pieces:
            async for piece in pieces:
                yield event("draft" if isinstance(piece, Draft) else "update", piece)


async def _chat(call: Call) -> tuple[Route, WebConfig]:
    """A stranger learns nothing of the routes that are not web chats."""
    route = await call.gateway.routing.find(name := call.request.path_params["route"])
    call.gateway.routing.check_not_broken(name)
    if route is None or not isinstance(config := route.config.channel, WebConfig):
        raise NotFoundError("there is no such chat")
    return route, config


async def _visitor(call: Call) -> Visitor:
    route, config = await _chat(call)
    headers, peer = call.request.headers, call.request.client
    token = headers.get("authorization", "").strip().partition(" ")[2].strip()
    # Each proxy appends whom it heard from. Anything further left is the visitor's own claim.
    hops = [hop for line in headers.getlist("x-forwarded-for") for hop in line.split(",")]
    hops.append(peer.host if peer else "")
    ip = hops[-1 - config.proxies] if len(hops) > config.proxies else hops[-1]
    return call.gateway.visitors.identify(route, config, token, ip.strip())


@cache
def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
