"""The fields of Telegram's updates that we read.

They are TypedDicts because pydantic builds those faster than models, and an absent field then
costs nothing. A message keeps its other fields unchecked, for `content` to read.
"""

from typing import Any, Required

from pydantic import ConfigDict, TypeAdapter, with_config
from typing_extensions import TypedDict

_KEEPS_ALL, _KEEPS_LISTED = ConfigDict(extra="allow"), ConfigDict(extra="ignore")


@with_config(_KEEPS_LISTED)
class User(TypedDict, total=False):
    id: Required[int]
    is_bot: bool
    first_name: str
    last_name: str
    language_code: str


@with_config(_KEEPS_LISTED)
class Chat(TypedDict, total=False):
    id: Required[int]
    type: Required[str]
    title: str


class Entity(TypedDict, total=False):
    type: Required[str]
    offset: Required[int]
    length: Required[int]
    url: str
    user: User


# `from` is a keyword, so it cannot be declared in a class body.
Authored = TypedDict("Authored", {"from": User}, total=False)


class Origin(TypedDict, total=False):
    """Who first wrote a message that is forwarded, or is replied to from another chat."""

    sender_user: User
    sender_user_name: str
    sender_chat: Chat
    chat: Chat


class Excerpt(TypedDict):
    text: str


class DirectTopic(TypedDict, total=False):
    topic_id: Required[int]
    user: User


class Placed(TypedDict, total=False):
    message_id: Required[int]
    chat: Required[Chat]
    message_thread_id: int
    is_topic_message: bool
    direct_messages_topic: DirectTopic


class Content(Authored, total=False):
    sender_chat: Chat
    forward_origin: Origin
    text: str
    entities: list[Entity]
    caption: str
    caption_entities: list[Entity]
    media_group_id: str


@with_config(_KEEPS_ALL)
class Quoted(Content, total=False):
    message_id: int
    origin: Origin
    forum_topic_created: Any


@with_config(_KEEPS_ALL)
class Message(Content, Placed, total=False):
    date: int
    edit_date: int
    is_automatic_forward: bool
    reply_to_message: Quoted
    external_reply: Quoted
    quote: Excerpt
    migrate_to_chat_id: int
    migrate_from_chat_id: int


class Key(TypedDict, total=False):
    text: str
    callback_data: str


class Keyboard(TypedDict, total=False):
    inline_keyboard: list[list[Key]]


class WithKeyboard(Placed, total=False):
    reply_markup: Keyboard


class CallbackQuery(Authored, total=False):
    id: Required[str]
    message: WithKeyboard
    data: str


class Sign(TypedDict, total=False):
    type: Required[str]
    emoji: str


class Reacted(Placed, total=False):
    date: Required[int]
    new_reaction: Required[list[Sign]]
    user: User
    actor_chat: Chat


class Update(TypedDict, total=False):
    update_id: Required[int]
    message: Message
    edited_message: Message
    callback_query: CallbackQuery
    message_reaction: Reacted


class Numbered(TypedDict):
    update_id: int


UPDATE = TypeAdapter(Update)
NUMBERED = TypeAdapter(Numbered)
