"""The fields of WhatsApp's webhooks that we read."""

from typing import Any, Required

from pydantic import OnErrorOmit, TypeAdapter
from typing_extensions import TypedDict

from bridge.channels.whatsapp.content import Authored, Content


class System(TypedDict, total=False):
    user_id: str
    previous_user_id: str
    wa_id: str
    new_wa_id: str


class Reacted(TypedDict, total=False):
    message_id: Required[str]
    emoji: str


class Revoked(TypedDict):
    original_message_id: str


class Edited(Revoked):
    message: Content


class Message(Authored, Content, total=False):
    id: Required[str]
    timestamp: Required[int]
    from_user_id: str
    group_id: str
    to: str
    to_user_id: str
    edit: Edited
    revoke: Revoked
    reaction: Reacted
    system: System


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
    message_echoes: list[OnErrorOmit[Message]]
    statuses: list[OnErrorOmit[Status]]


class Change(TypedDict):
    field: str
    value: Value


class Entry(TypedDict):
    changes: list[OnErrorOmit[Change]]


class Notification(TypedDict):
    entry: list[OnErrorOmit[Entry]]


MESSAGE = TypeAdapter(Message).validator
NOTIFICATION = TypeAdapter(Notification).validator
