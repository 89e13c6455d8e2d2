"""The fields of the webhooks that we read, and the events that they mean.

One request can hold many accounts' updates. Each is validated alone, so that a bad one costs only
itself.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any, Required

import structlog
from pydantic import OnErrorOmit, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bridge.channels import marks, whatsapp_rules
from bridge.channels.messenger import content
from bridge.channels.messenger.content import Message
from bridge.channels.messenger.products import OURS, Product
from bridge.values.errors import InvalidRequestError
from bridge.values.json_text import json_value
from bridge.values.messages import (
    DeliveryReport,
    Echo,
    Edit,
    Event,
    Inbound,
    Press,
    Retraction,
    Sender,
    Target,
)
from bridge.values.quotes import Quote, with_files

log = structlog.get_logger()


class Party(TypedDict):
    id: str


class Postback(TypedDict, total=False):
    mid: str
    title: str
    payload: str
    referral: dict[str, Any]


class Edited(TypedDict, total=False):
    mid: Required[str]
    text: str
    num_edit: int


class Reacted(TypedDict, total=False):
    mid: Required[str]
    action: Required[str]
    emoji: str


class Receipt(TypedDict, total=False):
    mid: str
    mids: list[str]


class Update(TypedDict, total=False):
    sender: Required[Party]
    recipient: Party
    timestamp: Required[int]
    message: Message
    message_edit: Edited
    postback: Postback
    referral: dict[str, Any]
    reaction: Reacted
    delivery: Receipt
    read: Receipt


class Entry(TypedDict, total=False):
    id: Required[str]
    messaging: list[Any]
    standby: list[Any]


class Notification(TypedDict):
    object: str
    entry: list[OnErrorOmit[Entry]]


_UPDATE = TypeAdapter(Update).validator
_NOTIFICATION = TypeAdapter(Notification).validator


def read(
    body: bytes, product: Product, account: str, sender_of: Callable[[str], Sender]
) -> list[Event]:
    try:
        notification: Notification = _NOTIFICATION.validate_python(json_value(body))
    except ValidationError:
        raise InvalidRequestError("the body is not a notification from Meta") from None
    updates: list[Update] = []
    for entry in notification["entry"]:
        if entry["id"] != account or notification["object"] != product.webhook_object:
            log.warning("meta.other_account")
            continue
        if "standby" in entry:
            log.warning("meta.another_app_has_the_conversation")
            # What that app, which may be Meta's inbox, sends is still part of the conversation.
            aside = filter(None, map(_valid, entry["standby"]))
            updates += (each for each in aside if each["sender"]["id"] == account)
        updates += filter(None, map(_valid, entry.get("messaging", ())))
    updates.sort(key=itemgetter("timestamp"))
    events: list[Event] = []
    for update in updates:
        person = update["sender"]["id"]
        events += _echoed(update) if person == account else _events(update, sender_of(person))
    return events


def _echoed(update: Update) -> Iterator[Event]:
    message, person = (
        update.get("message"),
        update["recipient"]["id"] if "recipient" in update else "",
    )
    if not (message and person) or message.get("metadata") == OURS:
        return
    if message.get("is_deleted"):
        yield Retraction(original=message["mid"], address=person)
        return
    text, files = content.read(message)
    yield Echo(
        id=message["mid"],
        address=person,
        text=with_files(text, [each.name for each in files]),
        sent_at=update["timestamp"] / 1000,
        typed=message.get("text", ""),
    )


def _valid(item: Any) -> Update | None:
    """One with a part in a shape that we do not know is still someone's message."""
    update: Update | None = None
    try:
        update = _UPDATE.validate_python(item)
    except ValidationError:
        log.warning("meta.malformed_update")
        with suppress(ValidationError, TypeError, KeyError):
            message = item["message"]
            kept = {
                key: message[key]
                for key in ("mid", "text", "is_echo", "metadata")
                if key in message
            }
            update = _UPDATE.validate_python(item | {"message": kept | {"is_unsupported": True}})
    return update


def _events(update: Update, sender: Sender) -> Iterator[Event]:
    target = Target(sender.id)
    if message := update.get("message"):
        if not message.get("is_echo"):
            yield _message(message, target, sender)
        return
    # Some events have no id of their own.
    moment = f"{sender.id}:{update['timestamp']}"
    if postback := update.get("postback"):
        yield _postback(postback, postback.get("mid") or f"postback:{moment}", target, sender)
    elif referral := update.get("referral"):
        text = marks.referral(referral)
        yield Inbound(id=f"referral:{moment}", target=target, sender=sender, text=text)
    elif (edit := update.get("message_edit")) and edit.get("text") and edit.get("num_edit") != 0:
        mid = edit["mid"]
        new = f"{mid}:edit:{edit.get('num_edit') or moment}"
        edited = Inbound(id=new, target=target, sender=sender, text=edit["text"], handle=mid)
        yield Edit(original=mid, message=edited)
    elif reacted := update.get("reaction"):
        to, emoji = reacted["mid"], reacted.get("emoji", "") if reacted["action"] == "react" else ""
        yield whatsapp_rules.reaction(f"{to}:{emoji}:{moment}", target, sender, to, emoji)
    elif "delivery" in update:
        for mid in update["delivery"].get("mids", ()):
            yield DeliveryReport(provider_id=mid, status="delivered")
    # Messenger's read receipt has only a time, and follows a delivery that named the message.
    elif seen := update.get("read", {}).get("mid"):
        yield DeliveryReport(provider_id=seen, status="read")


def _message(message: Message, target: Target, sender: Sender) -> Event:
    mid = message["mid"]
    if message.get("is_deleted"):
        return Retraction(original=mid, address=target.address)
    if picked := message.get("quick_reply"):
        value = picked["payload"]
        return Press(id=mid, target=target, sender=sender, value=value, label=message.get("text"))
    text, attachments = content.read(message)
    quotes: tuple[Quote, ...] = ()
    if (replied := message.get("reply_to")) and "mid" in replied:
        quotes = (Quote(id=replied["mid"], ours=replied.get("is_self_reply") is False),)
    return Inbound(
        id=mid,
        target=target,
        sender=sender,
        text=text,
        attachments=attachments,
        quotes=quotes,
        handle=mid,
    )


def _postback(postback: Postback, event_id: str, target: Target, sender: Sender) -> Event:
    value = postback.get("payload", "")
    label = postback.get("title") or value
    # Only Get Started and the ice breakers have one, and those are no buttons of ours.
    if referral := postback.get("referral"):
        text = marks.lines(label, marks.referral(referral))
        return Inbound(id=event_id, target=target, sender=sender, text=text)
    return Press(id=event_id, target=target, sender=sender, value=value, label=label)
