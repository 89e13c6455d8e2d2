"""Providers' webhooks. Plain ASGI, ahead of the router: every message comes through here."""

import structlog
from starlette.types import Receive, Scope, Send

from bridge.channels.base import Pickup, Received, Webhook
from bridge.gateway import Gateway
from bridge.values.errors import NotFoundError
from bridge.values.failures import describe

from .bodies import read_body
from .budgets import SCOPE_KEY
from .downloads import read_in_room
from .files import linked_file
from .problems import problem_response

log = structlog.get_logger()

PREFIX = "/hooks/"


async def serve_hook(gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
    try:
        received = await _take(gateway, scope, receive)
    except Exception as error:
        return await problem_response(error)(scope, receive, send)
    ack = received.ack
    headers = [(b"content-length", b"%d" % len(ack.body))]
    if ack.body:
        # Some handshakes echo the request.
        headers += [
            (b"content-type", ack.media_type.encode()),
            (b"x-content-type-options", b"nosniff"),
        ]
        if connection := scope.get(SCOPE_KEY):
            connection.answer_in_one_write()
    await send({"type": "http.response.start", "status": ack.status, "headers": headers})
    await send({"type": "http.response.body", "body": ack.body})
    if received.pickup:
        await _hand_over(gateway, scope, received.pickup)
    if received.afterwards:
        try:
            await received.afterwards()
        except Exception as error:
            log.info("webhook.courtesy_failed", error=describe(error))
    return None


async def _hand_over(gateway: Gateway, scope: Scope, pickup: Pickup) -> None:
    """If it is cut short, the offer stands and the participant can ask again."""
    try:
        name, linked = scope["path"].removeprefix(PREFIX), await linked_file(gateway, pickup.link)
        report = await pickup.hand_over(await read_in_room(gateway, scope, linked, keyed=False))
        await gateway.intake.receive(await gateway.routing.get(name), [report], redelivers=False)
    except Exception as error:
        log.warning("webhook.pickup_failed", error=describe(error))


async def _take(gateway: Gateway, scope: Scope, receive: Receive) -> Received:
    name, routing = scope["path"].removeprefix(PREFIX), gateway.routing
    route = routing.known.get(name) or await routing.get(name)
    if (channel := route.webhooks) is None:
        raise NotFoundError("this route takes no webhooks")
    headers = {key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]}
    webhook = Webhook(
        body=await read_body(receive, headers.get("content-length")),
        headers=headers,
        method=scope["method"],
        query=scope["query_string"].decode("latin-1"),
    )
    received = await channel.receive(webhook)
    # Store first: once we acknowledge, the provider will not send this again.
    await gateway.intake.receive(route, received.events, redelivers=channel.redelivers)
    return received
