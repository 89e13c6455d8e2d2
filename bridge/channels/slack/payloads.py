"""The fields of Slack's payloads that we read."""

from typing import Annotated, Any, NotRequired, Required

from pydantic import ConfigDict, OnErrorOmit, StringConstraints, TypeAdapter, with_config
from typing_extensions import TypedDict


class SharedFile(TypedDict, total=False):
    id: Required[str]
    name: str | None
    mimetype: str | None
    size: int
    subtype: str


@with_config(ConfigDict(extra="allow"))
class Preview(TypedDict, total=False):
    is_share: bool
    author_name: str | None
    text: str | None
    files: list[SharedFile]


class Profile(TypedDict, total=False):
    display_name: str
    real_name: str


class Named(TypedDict, total=False):
    name: str


class Message(TypedDict, total=False):
    ts: Required[Annotated[str, StringConstraints(pattern=r"^[0-9]+(\.[0-9]+)?$")]]
    subtype: str | None
    thread_ts: str | None
    user: str | None
    user_profile: Profile
    bot_id: str | None
    bot_profile: Named
    username: str
    parent_user_id: str | None
    text: str | None
    files: list[SharedFile]
    blocks: Any
    attachments: list[Preview]
    edited: Any
    hidden: Any


class MessageEvent(Message, total=False):
    type: Required[str]
    channel: Required[str]
    message: Message
    previous_message: Message | None


class Authorization(TypedDict, total=False):
    user_id: str
    is_bot: bool


class EventCallback(TypedDict, total=False):
    event: Required[MessageEvent]
    authorizations: list[Authorization]


class Item(TypedDict):
    channel: str
    ts: str


class Reacted(TypedDict, total=False):
    type: Required[str]
    user: Required[str]
    reaction: Required[str]
    item: Required[Item]
    event_ts: Required[str]
    item_user: str


class ReactionCallback(TypedDict, total=False):
    event: Required[Reacted]
    authorizations: list[Authorization]


class Identified(TypedDict, total=False):
    id: Required[str]
    username: str


class Label(TypedDict):
    text: str


class Action(TypedDict, total=False):
    action_ts: Required[str]
    action_id: str
    value: str
    text: Label
    url: str


class BlockActions(TypedDict):
    user: Identified
    channel: Identified
    message: Message
    actions: list[Action]
    trigger_id: NotRequired[str]


EVENT_CALLBACK = TypeAdapter(EventCallback)
BLOCK_ACTIONS = TypeAdapter(BlockActions)
REACTION_CALLBACK = TypeAdapter(ReactionCallback)
REPLIES = TypeAdapter(list[OnErrorOmit[Message]])
