"""The events that Discord's payloads mean.

A direct message's address is the user's id, so that it can be typed, allowed and erased by that
id. A server's channel or thread is `channel:ID`.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from cachetools import LRUCache
from pydantic import ValidationError

from bridge.channels import marks
from bridge.channels.base import ChannelError
from bridge.channels.discord import forms
from bridge.channels.discord.content import beyond_text
from bridge.channels.discord.payloads import (
    DELETION,
    INTERACTION,
    MESSAGE,
    REACTED,
    Body,
    Deletion,
    Interaction,
    Member,
    Message,
    Placed,
    Reacted,
    User,
)
from bridge.channels.discord.rest import Rest
from bridge.values.emoji import as_emoji, custom
from bridge.values.frozen import replace
from bridge.values.languages import language_tag
from bridge.values.messages import (
    Attachment,
    Edit,
    Event,
    FormPress,
    Inbound,
    Press,
    Reaction,
    Retraction,
    Sender,
    Submission,
    Target,
)
from bridge.values.quotes import Quote, forward, with_files

_EPOCH_S = 1_420_070_400

log = structlog.get_logger()

IN_SERVER = "channel:"
COMPONENT_PRESSED, _MODAL_SUBMITTED = 3, 5

_REPLY = 19
_DEFAULT_OR_REPLY = {0, _REPLY}
_IS_VOICE = 1 << 13
_MAX_REMEMBERED = 10_000
_TOKEN = re.compile(r"<(?:@[!&]?|#)(\d+)>|<a?(:\w+:)\d+>", re.ASCII)


class Reader:
    def __init__(self, rest: Rest, bot: str) -> None:
        self._rest, self.bot = rest, bot
        self._own_roles: dict[str, str | None] = {}
        self._names = LRUCache[str, str](_MAX_REMEMBERED)
        """Of servers' roles and channels, as they are written in a message."""
        self._languages = LRUCache[str, str | None](_MAX_REMEMBERED)
        """Discord tells a user's only with a press."""
        self.direct: dict[str, str] = {}
        """The user of each direct channel heard from lately, oldest first."""
        self.caught_up: set[str] = set()
        """The direct channels that have been backfilled since the session began."""

    async def read(self, kind: str, data: Mapping[str, Any], frame: str = "") -> Sequence[Event]:
        """`frame` names the dispatch, since a reaction has no id of its own."""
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
                case "INTERACTION_CREATE" if data.get("type") in (
                    COMPONENT_PRESSED,
                    _MODAL_SUBMITTED,
                ):
                    found = self._interaction(INTERACTION.validate_python(data))
                    if found:
                        self._languages[found.sender.id] = found.sender.language
                case "MESSAGE_REACTION_ADD" | "MESSAGE_REACTION_REMOVE":
                    reacted = REACTED.validate_python(data)
                    found = self._reaction(reacted, frame, added=kind.endswith("ADD"))
                case "CHANNEL_CREATE" | "CHANNEL_UPDATE" | "THREAD_CREATE" | "THREAD_UPDATE":
                    self.learn_names({"channels": [data]})
                case "GUILD_ROLE_CREATE" | "GUILD_ROLE_UPDATE":
                    self.learn_names({"roles": [data.get("role", {})]})
        except ValidationError:
            log.warning("discord.malformed_event")
        return (found,) if found else ()

    def _interaction(self, interaction: Interaction) -> Press | FormPress | Submission | None:
        press, submitted = _press(interaction), interaction.get("type") == _MODAL_SUBMITTED
        if not (press and press.value.startswith(forms.OPENS)):
            return None if submitted else press
        token = press.value.removeprefix(forms.OPENS)
        if not submitted:
            return FormPress.of(
                press, token, partial(forms.show, self._rest, callback(interaction))
            )
        return Submission(
            id=press.id,
            target=press.target,
            sender=press.sender,
            token=token,
            values=forms.values_in(interaction["data"].get("components", ())),
            group=press.group,
        )

    def learn_names(self, server: Mapping[str, Any]) -> None:
        for key, sign in (("roles", "@"), ("channels", "#"), ("threads", "#")):
            for each in server.get(key, ()):
                if each.get("id") and each.get("name"):
                    self._names[each["id"]] = f"{sign}{each['name']}"

    async def _message(self, message: Message, version: str = "") -> Inbound | None:
        author = message.get("author")
        if not author or author.get("bot") or author.get("system") or author["id"] == self.bot:
            return None
        if message.get("webhook_id") or message.get("type", 0) not in _DEFAULT_OR_REPLY:
            return None
        sender, group = _sender(author, message.get("member")), bool(message.get("guild_id"))
        if language := self._languages.get(sender.id):
            sender = replace(sender, language=language)
        target = _target(message, sender.id, quote=message["id"])
        if not group:
            self._remember(message["channel_id"], sender.id)
        content, mentioned = await self._addressed(message)
        forwards = [snapshot["message"] for snapshot in message.get("message_snapshots", ())]
        text = marks.lines(self._text(content, message), beyond_text(message, previews=False))
        text = self._with_forwards(text, forwards)
        attachments = _attachments(message, [message, *forwards])
        if not text and not attachments:
            # In a server, Discord may have withheld what it holds.
            if group:
                return None
            text = marks.UNREADABLE
        return Inbound(
            id=message["id"] + version,
            target=target,
            sender=sender,
            text=text,
            group=group,
            mentioned=group and mentioned,
            attachments=attachments,
            quotes=self._quotes(message),
            forwarded=bool(forwards),
            handle="" if group else message["id"],
        )

    def _quotes(self, message: Message) -> tuple[Quote, ...]:
        if not (quoted := message.get("referenced_message")):
            # It has been deleted, or Discord did not look.
            named = message.get("message_reference", {}).get("message_id")
            return (Quote(id=named),) if named and message.get("type") == _REPLY else ()
        forwards = [snapshot["message"] for snapshot in quoted.get("message_snapshots", ())]
        text = self._with_forwards(self._whole(quoted), forwards)
        files = [f["filename"] for body in (quoted, *forwards) for f in body.get("attachments", ())]
        author = _sender(quoted["author"]) if "author" in quoted else Sender("")
        quote = Quote(
            text=with_files(text, files) or None,
            name=author.name,
            ours=author.id == self.bot,
            id=quoted.get("id", ""),
            author=author.id,
        )
        return (quote,)

    def _reaction(self, reacted: Reacted, frame: str, *, added: bool) -> Reaction | None:
        member, sign = reacted.get("member", {}), reacted["emoji"]
        user = member.get("user") or User(id=reacted["user_id"])
        on_ours = reacted.get("message_author_id", self.bot) == self.bot
        if user["id"] == self.bot or user.get("bot") or not on_ours:
            return None
        name = sign.get("name")
        emoji = ((not sign.get("id") and as_emoji(name or "")) or custom(name),)
        return Reaction(
            id=f"reaction:{frame}",
            target=_target(reacted, user["id"]),
            sender=_sender(user, member),
            to=reacted["message_id"],
            added=emoji if added else (),
            removed=() if added else emoji,
            group=bool(reacted.get("guild_id")),
        )

    def _with_forwards(self, text: str, forwards: Sequence[Body]) -> str:
        # Discord does not say who wrote a forwarded message.
        return "\n\n".join(filter(None, [text, *(forward(self._whole(f)) for f in forwards)]))

    def _whole(self, body: Body) -> str:
        """With its embeds, which may be all that a bot has written."""
        said = self._text(body.get("content", ""), body)
        more = self._text(beyond_text(body, previews=True), Body(mentions=body.get("mentions", [])))
        return marks.lines(said, *(line for line in more.splitlines() if line != said))

    def _text(self, content: str, body: Body) -> str:
        mentions = body.get("mentions", ())
        names = {user["id"]: f"@{_sender(user, user.get('member')).name}" for user in mentions}
        content = _TOKEN.sub(
            lambda token: token[2] or names.get(token[1]) or self._names.get(token[1], token[0]),
            content,
        )
        stickers = (f"[Sticker: {sticker['name']}]" for sticker in body.get("sticker_items", ()))
        return " ".join(filter(None, [content, *stickers]))

    async def _edit(self, message: Message) -> Edit | None:
        edited = await self._message(message, f":{message['edited_timestamp']}")
        return Edit(original=message["id"], message=edited) if edited else None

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


def callback(interaction: Mapping[str, Any]) -> str:
    return f"interactions/{interaction['id']}/{interaction.get('token')}/callback"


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
