"""Room events, as the gateway's."""

import html
import re
from collections import OrderedDict
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple
from urllib.parse import unquote

from bridge.channels import marks
from bridge.channels.base import ChannelError
from bridge.channels.matrix import addresses, events
from bridge.channels.matrix.client import Client
from bridge.channels.matrix.events import Message, RoomEvent
from bridge.channels.matrix.rooms import Room
from bridge.values.emoji import as_emoji, custom
from bridge.values.frozen import replace
from bridge.values.messages import (
    Attachment,
    Edit,
    Event,
    Inbound,
    Reaction,
    Retraction,
    Sender,
    Target,
    Unreadable,
)
from bridge.values.quotes import Quote, with_files

_REMEMBERED = 10_000
_THREADS_A_PAGE = 100
_FILES = {"m.image", "m.file", "m.audio", "m.video"}
# How bots and servers speak, and what apps say to each other.
_UNHEARD = {"m.notice", "m.server_notice", "m.key.verification.request"}
_LINK = re.compile(r"""<a\s[^<>]*?href=["'](?!https://matrix\.to/)(https?://[^"'<>\s]+)""")


class _Seen(NamedTuple):
    ours: bool
    root: str


class Reader:
    def __init__(self, client: Client, me: str, encrypted_notice: str) -> None:
        self._client, self._me, self._encrypted_notice = client, me, encrypted_notice
        self._seen: OrderedDict[str, _Seen] = OrderedDict()

    async def read(self, room: Room, event: RoomEvent) -> list[Event]:
        if event.state_key is not None or not event.event_id:
            return []
        self._remember(event)
        if event.sender == self._me:
            return []
        found: Event | None = None
        edits = event.content.relation.rel_type == "m.replace"
        match event.type:
            case "m.room.redaction":
                return await self._retractions(room, event)
            case "m.room.encrypted" if event.content.relation.rel_type in {"", "m.thread"}:
                found = Unreadable(
                    id=event.event_id,
                    target=Target(addresses.of_room(room.id), {"room": room.id}),
                    sender=_sender(room, event),
                    notice=self._encrypted_notice,
                )
            case "m.reaction" if event.content.relation.rel_type == "m.annotation":
                found = self._reaction(room, event)
            case "m.room.message" if edits:
                found = await self._edit(room, event)
            case _ if event.may_be_message and not edits:
                found = await self._inbound(room, event, event.content)
        return [found] if found else []

    async def _inbound(self, room: Room, event: RoomEvent, message: Message) -> Inbound | None:
        relation, sender = event.content.relation, _sender(room, event)
        text, attachments = _read(event, message)
        if relation.parent.event_id:
            text = _without_quote(text, message)
        if message.automated or not (text.strip() or attachments):
            return None
        group = room.partner(self._me) != sender.id
        details = {"room": room.id}
        if relation.root:
            details["root"] = relation.root
        if group or relation.root:
            details["quote"] = event.event_id
        address = addresses.of_room(room.id, relation.root) if group else sender.id
        text, called = self._without_call(room, text)
        called = called or room.has_one_person(self._me, event.sender)
        mentioned = group and (called or await self._is_for_us(room, event, message))
        quotes: tuple[Quote, ...] = ()
        if relation.replies_to:
            quotes = (Quote(id=relation.replies_to),)
        elif relation.root and mentioned:
            quotes = (Quote(id=relation.root, of_thread=True),)
        return Inbound(
            id=event.event_id,
            target=Target(address, details),
            sender=sender,
            text=text,
            group=group,
            mentioned=mentioned,
            attachments=attachments,
            quotes=quotes,
            handle="" if "quote" in details else event.event_id,
        )

    def _reaction(self, room: Room, event: RoomEvent) -> Reaction | None:
        relation, sender = event.content.relation, _sender(room, event)
        if (seen := self._seen.get(relation.event_id)) and not seen.ours:
            return None
        group = room.partner(self._me) != sender.id
        address = addresses.of_room(room.id, seen and seen.root) if group else sender.id
        # A key can be any text, and a picture's is its URL.
        key = relation.key
        return Reaction(
            id=event.event_id,
            target=Target(address, {"room": room.id}),
            sender=sender,
            to=relation.event_id,
            added=((not key.isascii() and as_emoji(key)) or custom(None),),
            group=group,
        )

    async def _edit(self, room: Room, event: RoomEvent) -> Edit | None:
        new, original_id = event.content.new_content, event.content.relation.event_id
        original = await self._fetch(room, original_id) if new and original_id else None
        # Homeservers pass on an edit from anyone, and leave this check to clients.
        if not new or not original or original.sender != event.sender:
            return None
        if not (message := await self._inbound(room, original, new)):
            return None
        return Edit(original=original_id, message=replace(message, id=event.event_id))

    async def _retractions(self, room: Room, event: RoomEvent) -> list[Event]:
        """One for each address that the message may have had. The gateway ignores the others."""
        if not (redacted := event.redacts or event.content.redacts):
            return []
        if seen := self._seen.get(redacted):
            roots = [seen.root]
        else:
            # Taking back a reaction is a redaction too, and needs no search for its thread.
            original = await self._fetch(room, redacted)
            if original and not original.may_be_message:
                taken_back = Retraction(original=redacted, address=addresses.of_room(room.id))
                return [taken_back] if original.type == "m.reaction" else []
            # Redaction strips a message of its thread.
            roots = ["", *await self._thread_roots(room)]
        places = [addresses.of_user(event.sender), *(addresses.of_room(room.id, r) for r in roots)]
        return [Retraction(original=redacted, address=address) for address in places]

    async def _thread_roots(self, room: Room) -> list[str]:
        roots: list[str] = []
        path = ("rooms", room.id, "threads")
        place: dict[str, str] = {}
        while True:
            page = (
                await self._client.find(*path, version="v1", limit=_THREADS_A_PAGE, **place) or {}
            )
            roots += [root.event_id for root in events.parse(page.get("chunk", ()))]
            if page.get("next_batch") in (None, place.get("from")):
                return roots
            place = {"from": page["next_batch"]}

    def _without_call(self, room: Room, text: str) -> tuple[str, bool]:
        """Clients write a mention that opens a message as "Name: "."""
        names = "|".join(re.escape(name) for name in (self._me, room.names.get(self._me)) if name)
        call = re.match(rf"(?i)\s*@?(?:{names})(?::\s+|,\s+)|\s*{re.escape(self._me)}\s+", text)
        return (text[call.end() :] or text, True) if call else (text, False)

    async def _is_for_us(self, room: Room, event: RoomEvent, message: Message) -> bool:
        if message.mentions is None:
            written = f"{message.body} {unquote(message.formatted_body)}"
            if re.search(rf"{re.escape(self._me)}(?![\w-]|\.\w)", written):
                return True
        elif self._me in message.mentions.user_ids:
            return True
        relation = event.content.relation
        for parent in filter(None, (relation.replies_to, relation.root)):
            if parent not in self._seen:
                # A parent on an unreachable server must not hold up the sync.
                with suppress(ChannelError):
                    await self._fetch(room, parent)
            if parent in self._seen and self._seen[parent].ours:
                return True
        return False

    async def _fetch(self, room: Room, event_id: str) -> RoomEvent | None:
        found = await self._client.find("rooms", room.id, "event", event_id)
        event = next(iter(events.parse([found] if found else [])), None)
        if event:
            self._remember(event)
        return event

    def _remember(self, event: RoomEvent) -> None:
        # A redacted event, with no msgtype, no longer says which thread it was in.
        if event.content.msgtype:
            self._seen[event.event_id] = _Seen(
                event.sender == self._me, event.content.relation.root
            )
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)


def quotable(event: RoomEvent) -> str | None:
    """Its text as it now reads, whether a person or a bot wrote it."""
    edit = event.unsigned.relations.edit.content
    message = (edit and edit.new_content) or event.content
    text, files = _read(event, message)
    text = _without_quote(message.body if message.msgtype == "m.notice" else text, message)
    return with_files(text, [each.name for each in files]) or None


def _sender(room: Room, event: RoomEvent) -> Sender:
    return Sender(addresses.of_user(event.sender), room.names.get(event.sender) or None)


def _read(event: RoomEvent, message: Message) -> tuple[str, tuple[Attachment, ...]]:
    if event.type in ("m.room.message", "m.sticker") or message.poll:
        return _said(message, sticker=event.type == "m.sticker")
    if event.unsigned.redacted_because or message.msgtype in _UNHEARD:
        return "", ()
    if event.type == "m.call.invite":
        return marks.mark("A call, which cannot be answered here"), ()
    # An app's own event with no words is for other apps. A bridge sends one for each of our
    # replies, so to answer it would never end.
    words = message.body or message.text
    shown = words or event.type.startswith("m.") or event.type in events.POLL_TYPES
    return marks.lines(words, marks.unreadable(event.type)) if shown else "", ()


def _said(message: Message, *, sticker: bool) -> tuple[str, tuple[Attachment, ...]]:
    if poll := message.poll:
        return marks.poll(poll.question.text, (each.text for each in poll.answers)), ()
    if message.gallery:
        files = (file for item in message.gallery for file in _said(item, sticker=False)[1])
        return message.body, tuple(files)
    if sticker or message.msgtype in _FILES:
        name = message.filename or message.body
        attachment = Attachment(
            ref=message.url,
            name=name or "file",
            media_type=message.info.mimetype or "application/octet-stream",
            size=message.info.size,
            voice=message.voice is not None,
        )
        return "" if message.body == name else message.body, (attachment,)
    if message.msgtype == "m.location":
        return f"{message.body}\n{message.geo_uri}".strip(), ()
    if message.msgtype in _UNHEARD or not (message.msgtype or message.body):
        return "", ()
    if message.msgtype == "m.text" and not message.formatted_body:
        return message.body, ()
    # A kind that we do not know has its text in `body`. Some apps leave a link's address out.
    links = map(html.unescape, _LINK.findall(message.formatted_body.rpartition("</mx-reply>")[2]))
    hidden = (marks.mark("Link", url) for url in dict.fromkeys(links) if url not in message.body)
    return marks.lines(message.body or marks.UNREADABLE, *hidden), ()


def _without_quote(text: str, message: Message) -> str:
    """Older clients open a reply with the message that it answers, as "> <@sender> text"."""
    if not text.startswith(("> <@", "> * <@")) and "<mx-reply>" not in message.formatted_body:
        return text
    return "\n".join(dropwhile(lambda line: line.startswith(">"), text.split("\n"))).lstrip("\n")
