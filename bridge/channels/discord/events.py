"""The fields of Discord's payloads that we read, and the events that they mean.

A direct message's address is the user's id, so that it can be typed, allowed and erased by that
id. A server's channel or thread is `channel:ID`.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Required

import structlog
from pydantic import StringConstraints, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bridge.channels.base import ChannelError
from bridge.channels.discord.rest import Rest
from bridge.values.languages import language_tag
from bridge.values.messages import (
    Attachment,
    Edit,
    Event,
    Inbound,
    Press,
    Retraction,
    Sender,
    Target,
    Unreadable,
)

Id = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,20}$")]

_EPOCH_S = 1_420_070_400

log = structlog.get_logger()

IN_SERVER = "channel:"
COMPONENT_PRESSED = 3

_DEFAULT_OR_REPLY = {0, 19}
_IS_VOICE = 1 << 13
_MAX_REMEMBERED = 10_000
_NOTICE = "Sorry, I can't read polls. Please send text or a file."
_TOKEN = re.compile(r"<@!?(\d+)>|<a?(:\w+:)\d+>", re.ASCII)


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


class Body(TypedDict, total=False):
    content: str
    attachments: list[Upload]
    sticker_items: list[Sticker]
    mentions: list[User]


class Snapshot(TypedDict):
    message: Body


class Quoted(TypedDict, total=False):
    author: User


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
    referenced_message: Quoted | None
    message_snapshots: list[Snapshot]
    poll: Any


class Deletion(Placed, total=False):
    id: Id
    ids: list[Id]


class Component(TypedDict):
    custom_id: str


class Interaction(Placed, total=False):
    id: Required[Id]
    data: Required[Component]
    message: Any
    member: Member
    user: User
    locale: str


MESSAGE = TypeAdapter(Message)
DELETION = TypeAdapter(Deletion)
INTERACTION = TypeAdapter(Interaction)


class Reader:
    def __init__(self, rest: Rest, bot: str) -> None:
        self._rest, self.bot = rest, bot
        self._own_roles: dict[str, str | None] = {}
        self.direct: dict[str, str] = {}
        """The user of each direct channel heard from lately, oldest first."""
        self.caught_up: set[str] = set()
        """The direct channels that have been backfilled since the session began."""

    async def read(self, kind: str, data: Mapping[str, Any]) -> Sequence[Event]:
        found: Event | None = None
        try:
            match kind:
                case "MESSAGE_CREATE":
                    found = await self._message(MESSAGE.validate_python(data))
                # Link previews and pins also update a message, and leave this unset.
                case "MESSAGE_UPDATE" if data.get("edited_timestamp"):
                    found = await self._edit(MESSAGE.validate_python(data))
                case "MESSAGE_DELETE" | "MESSAGE_DELETE_BULK":
                    return await self._retractions(DELETION.validate_python(data))
                case "INTERACTION_CREATE" if data.get("type") == COMPONENT_PRESSED:
                    found = _press(INTERACTION.validate_python(data))
        except ValidationError:
            log.warning("discord.malformed_event")
        return (found,) if found else ()

    async def _message(self, message: Message, version: str = "") -> Inbound | Unreadable | None:
        author = message.get("author")
        if not author or author.get("bot") or author.get("system") or author["id"] == self.bot:
            return None
        if message.get("webhook_id") or message.get("type", 0) not in _DEFAULT_OR_REPLY:
            return None
        sender, group = _sender(author, message.get("member")), bool(message.get("guild_id"))
        target = _target(message, sender.id, quote=message["id"])
        if not group:
            self._remember(message["channel_id"], sender.id)
        content, mentioned = await self._addressed(message)
        forwards = [snapshot["message"] for snapshot in message.get("message_snapshots", ())]
        texts = [_text(content, message)]
        texts += [f"[Forwarded]\n{_text(each.get('content', ''), each)}" for each in forwards]
        text = "\n\n".join(filter(None, texts))
        attachments = _attachments(message, [message, *forwards])
        if not text and not attachments:
            if group or "poll" not in message:
                return None
            return Unreadable(id=message["id"], target=target, sender=sender, notice=_NOTICE)
        return Inbound(
            id=message["id"] + version,
            target=target,
            sender=sender,
            text=text,
            group=group,
            mentioned=group and mentioned,
            attachments=attachments,
        )

    async def _edit(self, message: Message) -> Edit | None:
        edited = await self._message(message, f":{message['edited_timestamp']}")
        return Edit(original=message["id"], message=edited) if isinstance(edited, Inbound) else None

    async def _retractions(self, deletion: Deletion) -> list[Retraction]:
        channel = deletion["channel_id"]
        if not deletion.get("guild_id") and channel not in self.direct:
            try:
                recipient = (await self._rest.get(f"channels/{channel}"))["recipients"][0]
            except (ChannelError, LookupError):
                log.warning("discord.deletion_unplaced")
                return []
            user = recipient["id"]
        else:
            user = self.direct.get(channel, "")
        address = _target(deletion, user).address
        ids = [deletion["id"]] if "id" in deletion else deletion.get("ids", [])
        return [Retraction(original=each, address=address) for each in ids]

    async def _addressed(self, message: Message) -> tuple[str, bool]:
        """The content without our name in front, and whether it is meant for us."""
        content, names = message.get("content", ""), [f"<@{self.bot}>", f"<@!{self.bot}>"]
        quoted = (message.get("referenced_message") or {}).get("author")
        people = [*message.get("mentions", ()), *([quoted] if quoted else ())]
        mentioned = any(person["id"] == self.bot for person in people)
        roles, guild = message.get("mention_roles"), message.get("guild_id")
        # Discord offers the bot's own role beside the bot, under the same name.
        if roles and guild and (role := await self._own_role(guild)) in roles:
            names.append(f"<@&{role}>")
            mentioned = True
        # "@bot yes" and "@bot /stop" must read as "yes" and "/stop".
        leading = re.match(rf"\s*(?:{'|'.join(names)})[,:]?\s*", content)
        return (content[leading.end() :] if leading else content) or content, mentioned

    async def _own_role(self, guild: str) -> str | None:
        if guild not in self._own_roles:
            with suppress(ChannelError):
                roles = await self._rest.get(f"guilds/{guild}/roles")
                ours = (
                    role["id"] for role in roles if role.get("tags", {}).get("bot_id") == self.bot
                )
                self._own_roles[guild] = next(ours, None)
        return self._own_roles.get(guild)

    def _remember(self, channel: str, user: str) -> None:
        self.direct.pop(channel, None)
        self.direct[channel] = user
        if len(self.direct) > _MAX_REMEMBERED:
            del self.direct[next(iter(self.direct))]


def first_id_at(unix_s: float) -> int:
    return int((unix_s - _EPOCH_S) * 1000) << 22


def _press(interaction: Interaction) -> Press | None:
    member = interaction.get("member")
    if not (user := (member or interaction).get("user")):
        return None
    return Press(
        id=f"press:{interaction['id']}",
        target=_target(interaction, user["id"]),
        sender=_sender(user, member, language_tag(interaction.get("locale"))),
        value=interaction["data"]["custom_id"],
        label=_label(interaction.get("message"), interaction["data"]["custom_id"]),
        group=bool(interaction.get("guild_id")),
    )


def _label(within: Any, custom_id: str) -> str | None:
    """Components nest: in rows, in containers, and beside a section."""
    if not isinstance(within, dict):
        return None
    if within.get("custom_id") == custom_id and isinstance(label := within.get("label"), str):
        return label
    inner = within["components"] if isinstance(within.get("components"), list) else ()
    found = (_label(each, custom_id) for each in (*inner, within.get("accessory")))
    return next(filter(None, found), None)


def _target(place: Placed, user: str, quote: str | None = None) -> Target:
    if place.get("guild_id"):
        return Target(IN_SERVER + place["channel_id"], {"quote": quote} if quote else {})
    return Target(user, {"channel": place["channel_id"]})


def _sender(user: User, member: Member | None = None, language: str | None = None) -> Sender:
    nick = member.get("nick") if member else None
    return Sender(user["id"], nick or user.get("global_name") or user.get("username"), language)


def _text(content: str, body: Body) -> str:
    names = {user["id"]: f"@{_sender(user).name}" for user in body.get("mentions", ())}
    content = _TOKEN.sub(lambda token: token[2] or names.get(token[1], token[0]), content)
    stickers = (f"[Sticker: {sticker['name']}]" for sticker in body.get("sticker_items", ()))
    return " ".join(filter(None, [content, *stickers]))


def _attachments(message: Message, bodies: Sequence[Body]) -> tuple[Attachment, ...]:
    return tuple(
        Attachment(
            # Not its URL, which is signed, opens the file to anyone, and expires.
            ref=f"{message['channel_id']}/{message['id']}/{upload['id']}",
            name=upload["filename"],
            media_type=upload.get("content_type") or "application/octet-stream",
            size=upload.get("size"),
            voice=bool(message.get("flags", 0) & _IS_VOICE),
        )
        for body in bodies
        for upload in body.get("attachments", ())
    )
