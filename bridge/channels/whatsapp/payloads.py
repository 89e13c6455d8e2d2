"""The fields of Meta's webhooks that we read.

One request can hold a thousand updates. Each message and status is validated alone, so that a
bad one costs only itself.
"""

from typing import Annotated, Any, Required

from pydantic import Field, OnErrorOmit, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bridge.values.errors import InvalidRequestError
from bridge.values.json_text import json_value


class Text(TypedDict):
    body: str


class Media(TypedDict, total=False):
    id: Required[Annotated[str, Field(pattern=r"^[\w-]+$")]]
    mime_type: str
    filename: str
    caption: str
    voice: bool


class Location(TypedDict, total=False):
    latitude: Required[float]
    longitude: Required[float]
    name: str
    address: str


class Card(TypedDict, total=False):
    name: dict[str, str]
    phones: list[dict[str, str]]


class Picked(TypedDict):
    id: str


class Interactive(TypedDict, total=False):
    button_reply: Picked
    list_reply: Picked


class Button(TypedDict):
    text: str


class System(TypedDict, total=False):
    user_id: str
    previous_user_id: str
    wa_id: str
    new_wa_id: str


class Unsupported(TypedDict, total=False):
    type: str


# `from` is a keyword, so it cannot be declared in a class body.
Authored = TypedDict("Authored", {"from": str}, total=False)


class Content(TypedDict, total=False):
    type: Required[str]
    context: Authored
    text: Text
    image: Media
    audio: Media
    video: Media
    document: Media
    location: Location
    contacts: list[Card]
    button: Button


class Revoked(TypedDict):
    original_message_id: str


class Edited(Revoked):
    message: Content


class Message(Authored, Content, total=False):
    id: Required[str]
    timestamp: Required[int]
    from_user_id: str
    group_id: str
    interactive: Interactive
    edit: Edited
    revoke: Revoked
    system: System
    unsupported: Unsupported


class Coded(TypedDict):
    code: int


class Status(TypedDict, total=False):
    id: Required[str]
    status: Required[str]
    errors: list[OnErrorOmit[Coded]]


class Profile(TypedDict, total=False):
    name: str
    username: str


class Contact(TypedDict, total=False):
    wa_id: str
    user_id: str
    profile: Profile


class Metadata(TypedDict, total=False):
    phone_number_id: Required[str]
    display_phone_number: str


class Value(TypedDict, total=False):
    metadata: Required[Metadata]
    contacts: list[OnErrorOmit[Contact]]
    messages: list[Any]
    statuses: list[OnErrorOmit[Status]]


class Change(TypedDict):
    field: str
    value: Value


class Entry(TypedDict):
    changes: list[OnErrorOmit[Change]]


class Notification(TypedDict):
    entry: list[OnErrorOmit[Entry]]


MESSAGE = TypeAdapter(Message).validator
_NOTIFICATION = TypeAdapter(Notification).validator


def parse(body: bytes) -> Notification:
    try:
        notification: Notification = _NOTIFICATION.validate_python(json_value(body))
    except ValidationError:
        raise InvalidRequestError("the body is not a WhatsApp notification") from None
    return notification
