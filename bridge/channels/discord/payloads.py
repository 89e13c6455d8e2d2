"""The fields of Discord's payloads that we read."""

from typing import Annotated, Any, NotRequired, Required

from pydantic import StringConstraints, TypeAdapter
from typing_extensions import TypedDict

from bridge.channels.discord import forms

Id = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,20}$")]


class User(TypedDict, total=False):
    id: Required[Id]
    username: str
    global_name: str | None
    bot: bool
    system: bool


class Member(TypedDict, total=False):
    nick: str | None
    user: User


class Upload(TypedDict, total=False):
    id: Required[Id]
    filename: Required[str]
    content_type: str | None
    size: int


class Sticker(TypedDict):
    name: str


class Mentioned(User, total=False):
    member: Member


class Body(TypedDict, total=False):
    embeds: Any
    components: Any
    poll: Any
    activity: Any
    application: Any
    shared_client_theme: Any
    content: str
    attachments: list[Upload]
    sticker_items: list[Sticker]
    mentions: list[Mentioned]


class Snapshot(TypedDict):
    message: Body


class Quoted(Body, total=False):
    id: Id
    author: User
    message_snapshots: list[Snapshot]


class Reference(TypedDict, total=False):
    message_id: Id


class Placed(TypedDict, total=False):
    channel_id: Required[Id]
    guild_id: Id | None


class Message(Body, Placed, total=False):
    id: Required[Id]
    type: int
    author: User
    member: Member
    webhook_id: str | None
    edited_timestamp: str | None
    flags: int
    mention_roles: list[Id]
    message_reference: Reference
    referenced_message: Quoted | None
    message_snapshots: list[Snapshot]


class Deletion(Placed, total=False):
    id: Id
    ids: list[Id]


class Emoji(TypedDict, total=False):
    id: Id | None
    name: str | None


class Reacted(Placed, total=False):
    user_id: Required[Id]
    message_id: Required[Id]
    emoji: Required[Emoji]
    member: Member
    message_author_id: Id


class Component(TypedDict):
    custom_id: str
    components: NotRequired[list[forms.Labelled]]


class Interaction(Placed, total=False):
    id: Required[Id]
    data: Required[Component]
    type: int
    token: str
    message: Any
    member: Member
    user: User
    locale: str


MESSAGE = TypeAdapter(Message)
REACTED = TypeAdapter(Reacted)
DELETION = TypeAdapter(Deletion)
INTERACTION = TypeAdapter(Interaction)
