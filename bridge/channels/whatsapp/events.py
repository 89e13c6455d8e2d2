"""The events that WhatsApp's webhooks mean.

One request can hold a thousand updates. Each message and status is validated alone, so that a
bad one costs only itself.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any

import structlog
from pydantic import ValidationError

from bridge.channels import marks, phones, whatsapp_rules
from bridge.channels.whatsapp import content as contents
from bridge.channels.whatsapp.codes import CODES
from bridge.channels.whatsapp.content import Content, Context, Picked
from bridge.channels.whatsapp.payloads import (
    MESSAGE,
    NOTIFICATION,
    Contact,
    Message,
    Notification,
    Status,
    Value,
)
from bridge.values.errors import InvalidRequestError
from bridge.values.json_text import json_value
from bridge.values.messages import (
    DeliveryReport,
    Echo,
    Edit,
    Event,
    Inbound,
    Moved,
    Press,
    Retraction,
    Target,
)
from bridge.values.quotes import Quote, forward, with_files
from bridge.values.tokens import read_token

log = structlog.get_logger()

GROUP = "group:"

_WHO_AND_WHEN = ("id", "timestamp", "type", "from", "from_user_id", "group_id")


def parse(body: bytes) -> Notification:
    try:
        notification: Notification = NOTIFICATION.validate_python(json_value(body))
    except ValidationError:
        raise InvalidRequestError("the body is not a WhatsApp notification") from None
    return notification


def read(notification: Notification, phone_number_id: str) -> list[Event]:
    timed: list[tuple[int, Event]] = []
    reports: list[Event] = []
    for entry in notification["entry"]:
        for change in entry["changes"]:
            value = change["value"]
            if change["field"] not in ("messages", "smb_message_echoes"):
                continue
            if value["metadata"]["phone_number_id"] != phone_number_id:
                log.warning("whatsapp.other_number")
                continue
            timed += _messages(value)
            for echo in value.get("message_echoes", ()):
                timed += ((echo["timestamp"], event) for event in _echoed(echo))
            reports += filter(None, map(_report, value.get("statuses", ())))
    # Meta batches in no particular order.
    timed.sort(key=itemgetter(0))
    return [event for _, event in timed] + reports


def _report(status: Status) -> DeliveryReport | None:
    match status["status"]:
        case "delivered":
            return DeliveryReport(provider_id=status["id"], status="delivered")
        case "read" | "played":
            return DeliveryReport(provider_id=status["id"], status="read")
        case "failed":
            errors = status.get("errors")
            reason = CODES.explain(errors[0]["code"]) if errors else "WhatsApp gave no reason"
            return DeliveryReport(provider_id=status["id"], status="failed", reason=reason)
    return None


def _messages(value: Value) -> Iterator[tuple[int, Event]]:
    contacts = {
        name: contact
        for contact in value.get("contacts", ())
        for name in (contact.get("user_id"), contact.get("wa_id"))
        if name
    }
    ours = value["metadata"].get("display_phone_number", "").lstrip("+")
    for item in value.get("messages", ()):
        if (message := _valid(item)) is None:
            continue
        if "system" in message:
            yield from ((message["timestamp"], moved) for moved in _moves(message))
            continue
        by_id = contacts.get(message.get("from_user_id", ""))
        if event := _event(message, by_id or contacts.get(message.get("from", ""), {}), ours):
            yield message["timestamp"], event


def _echoed(message: Message) -> Iterator[Event]:
    """What a colleague did in the WhatsApp Business app. Our own sends have no echo."""
    if (
        not (address := message.get("to_user_id") or _key(message.get("to")))
        or "group_id" in message
    ):
        return
    if revoked := message.get("revoke"):
        yield Retraction(original=revoked["original_message_id"], address=address)
        return
    edited = message.get("edit")
    text, files = contents.read(edited["message"] if edited else message)
    if text := with_files(text, [each.name for each in files]):
        text = marks.lines(marks.mark("Edited"), text) if edited else text
        yield Echo(id=message["id"], address=address, text=text, sent_at=message["timestamp"])


def _valid(item: Any) -> Message | None:
    """One with a part in a shape that we do not know is still someone's message."""
    message: Message | None = None
    try:
        message = MESSAGE.validate_python(item)
    except ValidationError:
        log.warning("whatsapp.malformed_message")
        with suppress(ValidationError, TypeError):
            kept = {key: item[key] for key in (*_WHO_AND_WHEN, "text") if key in item}
            if not isinstance(kept.get("text"), dict) or not kept["text"].get("body"):
                kept.pop("text", None)
            message = MESSAGE.validate_python(kept)
    return message


def _moves(message: Message) -> list[Moved]:
    """A new number brings a new user id. Both go on in the old thread."""
    system = message["system"]
    new = (system.get("user_id"), _key(system.get("wa_id") or system.get("new_wa_id")))
    old = (system.get("previous_user_id"), message.get("from_user_id"), _key(message.get("from")))
    before = next((name for name in old if name and name not in new), None)
    return [Moved(old=before, new=name) for name in new if name] if before else []


def _number(wa_id: str | None) -> str | None:
    number = f"+{wa_id.lstrip('+')}" if wa_id else ""
    return number if phones.E164.fullmatch(number) else None


def _key(wa_id: str | None) -> str | None:
    number = _number(wa_id)
    return number and phones.key(number)


def _picked(message: Message) -> Picked | None:
    # A carousel's button is reported as a template's is.
    if (button := message.get("button")) and read_token(button.get("payload")):
        return {"id": button["payload"], "title": button["text"]}
    interactive = message.get("interactive") or {}
    return interactive.get("button_reply") or interactive.get("list_reply")


def _event(message: Message, contact: Contact, ours: str) -> Event | None:
    written = message.get("from") or contact.get("wa_id")
    number = _number(written)
    user = message.get("from_user_id") or contact.get("user_id") or (None if number else written)
    if not (user or number) or written == ours:
        return None
    profile = contact.get("profile", {})
    name = profile.get("name") or profile.get("username")
    address, sender, aliases = whatsapp_rules.identify(user, number, name)
    details = {"at": str(message["timestamp"]), "id": message["id"]}
    if group := message.get("group_id"):
        address, aliases = GROUP + group, ()
    elif number:
        details["to"] = number
    target = Target(address, details)
    if revoked := message.get("revoke"):
        return Retraction(original=revoked["original_message_id"], address=address)
    if reacted := message.get("reaction"):
        to, emoji = reacted["message_id"], reacted.get("emoji", "")
        return whatsapp_rules.reaction(message["id"], target, sender, to, emoji, group=bool(group))
    if picked := _picked(message):
        return Press(
            id=message["id"],
            target=target,
            sender=sender,
            value=picked["id"],
            label=": ".join(filter(None, [picked.get("title"), picked.get("description")])),
            group=bool(group),
        )
    edited = message.get("edit")
    content = edited["message"] if edited else message
    text, attachments = contents.read(content)
    if not text and not attachments:
        return None
    context, mentioned = content.get("context", {}), False
    if forwarded := bool(context.get("forwarded") or context.get("frequently_forwarded")):
        text = forward(text)
    elif group and ours:
        text, mentioned = _addressed(content, text, ours)
    inbound = Inbound(
        id=message["id"],
        target=target,
        sender=sender,
        text=text,
        group=bool(group),
        mentioned=mentioned,
        attachments=attachments,
        aliases=aliases,
        quotes=() if forwarded else _quotes(context, ours),
        forwarded=forwarded,
        handle=edited["original_message_id"] if edited else "",
    )
    return Edit(original=edited["original_message_id"], message=inbound) if edited else inbound


def _quotes(context: Context, ours: str) -> tuple[Quote, ...]:
    """WhatsApp gives only the id, and has no way to ask for the text."""
    # An enquiry about a product has an id too, which is of no message.
    if "id" not in context or "referred_product" in context:
        return ()
    return (Quote(id=context["id"], ours=bool(ours) and context.get("from") == ours),)


def _addressed(content: Content, text: str, ours: str) -> tuple[str, bool]:
    """A group message's text without our number in front, and whether it is meant for us."""
    mention = rf"@\+?{re.escape(ours)}\b"
    if not re.search(mention, text):
        return text, content.get("context", {}).get("from") == ours
    return re.sub(rf"^{mention}[,:]?\s+(?=\S)", "", text), True
