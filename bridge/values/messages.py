"""What channels and the gateway hand to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Sender:
    """Who wrote. `id` is the provider's stable id, in the channel's normal spelling."""

    id: str
    name: str | None = None
    language: str | None = None
    """A BCP 47 tag, such as "pt-BR", where the provider says."""
    claims: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """JSON that the channel has verified about them. They cannot have made it up."""


@dataclass(frozen=True, slots=True)
class Target:
    """Where a reply goes.

    `address` names the conversation: it ends the thread id, and replies to one address leave in
    order. `details` is the channel's own note of how to reach it: the exact spelling to send to,
    a message to quote, a subject line.
    """

    address: str
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class File:
    data: bytes = field(repr=False)
    name: str = "file"
    media_type: str = "application/octet-stream"


@dataclass(frozen=True, slots=True, kw_only=True)
class Attachment:
    """A file that came with a message.

    The worker fetches it by `ref`, which means something to its channel alone and holds no
    credential. A channel that already has the bytes sets `data` instead.
    """

    ref: str = ""
    name: str = "file"
    media_type: str = "application/octet-stream"
    size: int | None = None
    voice: bool = False
    data: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Inbound:
    """A participant's message.

    `id` is the same on every redelivery, and differs between any two messages that the route
    could ever receive. `aliases` are other addresses known to be this same conversation.
    """

    id: str
    target: Target
    sender: Sender
    text: str
    group: bool = False
    mentioned: bool = False
    attachments: tuple[Attachment, ...] = ()
    album: str | None = None
    aliases: tuple[str, ...] = ()
    keyword: Literal["out", "in"] | None = None
    """Set if the provider has itself opted the sender out or in on this word, and told them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """A participant changed the message whose id was `original`. `message` has a new id."""

    original: str
    message: Inbound


@dataclass(frozen=True, slots=True, kw_only=True)
class Retraction:
    """A participant deleted the message whose id was `original`."""

    original: str
    address: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Press:
    """A participant pressed the button whose `Choice.value` was `value`."""

    id: str
    target: Target
    sender: Sender
    value: str
    group: bool = False
    """In a group, only the one who was asked may answer."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryReport:
    """The provider's later word on the part for which `send` returned `provider_id`.

    `reason` goes to logs, so it names a code and its meaning, never an address or any text.
    """

    provider_id: str
    status: Literal["delivered", "read", "failed"]
    reason: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Moved:
    """The conversation at `old` goes on at `new`, and stays one thread."""

    old: str
    new: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Unreadable:
    """A message that the channel cannot read. It starts no turn; the sender gets `notice`, once
    for a run of such messages."""

    id: str
    target: Target
    sender: Sender
    notice: str


Event = Inbound | Edit | Retraction | Press | DeliveryReport | Moved | Unreadable


@dataclass(frozen=True, slots=True)
class Choice:
    """A button. `value` is at most 32 ASCII characters and comes back in a `Press`."""

    label: str
    value: str


@dataclass(frozen=True, slots=True)
class Reply:
    """What to say, in Markdown. The text may be empty when there are files."""

    text: str
    choices: tuple[Choice, ...] = ()
    files: tuple[File, ...] = ()


@dataclass(frozen=True, slots=True)
class Part:
    """One provider call's worth of a reply. `extra` is the channel's own JSON: entities, an HTML
    body, buttons. It is stored in the outbox and comes back unchanged."""

    text: str
    extra: Mapping[str, Any] | None = None
    file: File | None = None
