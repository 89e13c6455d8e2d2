"""The fields of Teams' activities that we read."""

from typing import Any

from msgspec import Struct, field


class Account(Struct, rename="camel"):
    id: str = ""
    name: str | None = None
    aad_object_id: str | None = None
    role: str | None = None
    is_targeted: bool | None = None


class Conversation(Struct, rename="camel"):
    id: str
    conversation_type: str | None = None
    tenant_id: str | None = None
    is_group: bool | None = None


class Identified(Struct):
    id: str | None = None


class ChannelData(Struct, rename="camel"):
    tenant: Identified | None = None
    team: Identified | None = None
    reply_chain: Identified | None = None
    event_type: str | None = None


class Attached(Struct, rename="camel"):
    content_type: str | None = None
    content_url: str | None = None
    content: Any = None
    name: str | None = None


class QuotedReply(Struct, rename="camel"):
    message_id: str | int = ""
    sender_id: str | None = None
    sender_name: str | None = None
    preview: str | None = None
    is_reply_deleted: bool | None = None


class Entity(Struct, rename="camel"):
    """Any app may add its own kinds, so the fields with common names may hold anything."""

    type: Any = None
    text: Any = None
    locale: Any = None
    mentioned: Account | None = None
    quoted_reply: QuotedReply | None = None


class Reacted(Struct):
    type: str


class Activity(Struct, rename="camel"):
    type: str
    service_url: str
    channel_id: str
    conversation: Conversation
    sender: Account = field(name="from", default_factory=Account)
    recipient: Account = field(default_factory=Account)
    id: str = ""
    timestamp: str | None = None
    name: str | None = None
    text: str | None = None
    locale: str | None = None
    value: Any = None
    reply_to_id: str | None = None
    channel_data: ChannelData | None = None
    attachments: list[Attached] | None = None
    entities: list[Entity] | None = None
    reactions_added: list[Reacted] | None = None
    reactions_removed: list[Reacted] | None = None

    @property
    def tenant(self) -> str:
        named = self.channel_data and self.channel_data.tenant
        return ((named and named.id) or self.conversation.tenant_id or "").lower()


def within(value: Any, *keys: str) -> Any:
    """What free-form JSON has under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
