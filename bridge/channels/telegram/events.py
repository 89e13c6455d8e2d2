"""The fields of Telegram's updates that we read, and the events that they mean.

They are TypedDicts because pydantic builds those faster than models, and an absent field then
costs nothing.
"""

import re
from collections.abc import Mapping
from typing import Any, Required

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from bridge.channels.telegram.bot import Bot
from bridge.values.emoji import as_emoji, custom
from bridge.values.languages import language_tag
from bridge.values.messages import (
    Attachment,
    Edit,
    Event,
    Inbound,
    Moved,
    Press,
    Reaction,
    Sender,
    Target,
    Unreadable,
)
from bridge.values.quotes import Quote, forward, with_files

KINDS = ("message", "edited_message", "callback_query", "message_reaction")

# The name and type of each kind of file, for when the message gives none. An animation also
# comes as a document, so the first match wins.
_MEDIA = {
    "photo": ("photo.jpg", "image/jpeg"),
    "voice": ("voice.ogg", "audio/ogg"),
    "audio": ("audio.mp3", "audio/mpeg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video.mp4", "video/mp4"),
    "animation": ("animation.mp4", "video/mp4"),
    "document": ("file", "application/octet-stream"),
}
_UNREADABLE = {"poll", "dice", "story", "game", "checklist", "paid_media", "rich_message"}
_NOTICE = "Sorry, I can't read that kind of message. Please send text or a file."
_COMMAND = re.compile(r"(/\w+)(?:@(\w+))?(?!\S)", re.ASCII)


class User(TypedDict, total=False):
    id: Required[int]
    is_bot: bool
    first_name: str
    last_name: str
    language_code: str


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


class Media(TypedDict, total=False):
    file_id: Required[str]
    file_name: str
    mime_type: str
    file_size: int


class Sticker(TypedDict, total=False):
    emoji: str


class Location(TypedDict):
    latitude: float
    longitude: float


class Venue(TypedDict):
    title: str
    address: str


class Contact(TypedDict, total=False):
    phone_number: Required[str]
    first_name: str
    last_name: str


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


class Placed(TypedDict, total=False):
    message_id: Required[int]
    chat: Required[Chat]
    message_thread_id: int
    is_topic_message: bool


class Content(Authored, total=False):
    sender_chat: Chat
    forward_origin: Origin
    text: str
    entities: list[Entity]
    caption: str
    caption_entities: list[Entity]
    media_group_id: str
    photo: list[Media]
    voice: Media
    audio: Media
    video: Media
    video_note: Media
    animation: Media
    document: Media
    sticker: Sticker
    location: Location
    venue: Venue
    contact: Contact


class Quoted(Content, total=False):
    message_id: int
    origin: Origin
    forum_topic_created: Any


class Message(Content, Placed, total=False):
    date: int
    edit_date: int
    is_automatic_forward: bool
    reply_to_message: Quoted
    external_reply: Quoted
    quote: Excerpt
    migrate_to_chat_id: int
    migrate_from_chat_id: int
    poll: Any
    dice: Any
    story: Any
    game: Any
    checklist: Any
    paid_media: Any
    rich_message: Any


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


async def read(update: Update, bot: Bot) -> Event | None:
    """The update's event, if it has one. Only a group message with an @name calls Telegram."""
    if message := update.get("message"):
        return _moved(message) or await _message(message, _id(message, update, bot), bot)
    # A live location is edited every few seconds.
    if (message := update.get("edited_message")) and "location" not in message:
        original = _id(message, update, bot)
        edit_id = f"{original}:{message.get('edit_date')}:{update['update_id']}"
        edited = await _message(message, edit_id, bot)
        return Edit(original=original, message=edited) if isinstance(edited, Inbound) else None
    if query := update.get("callback_query"):
        return _press(query, bot)
    if reacted := update.get("message_reaction"):
        return _reaction(reacted, update, bot)
    return None


def _id(message: Message, update: Update, bot: Bot) -> str:
    # Not the update's id, which an edit cannot name and which restarts after an idle week.
    # Ephemeral messages are all numbered 0, and have nothing else.
    number = message["message_id"] or f"u{update['update_id']}"
    return message_id(bot, message["chat"]["id"], number)


def message_id(bot: Bot, chat: int | str, number: int | str) -> str:
    return f"{bot.id}:{chat}:{number}"


def _moved(message: Message) -> Moved | None:
    if new := message.get("migrate_to_chat_id"):
        return Moved(old=str(message["chat"]["id"]), new=str(new))
    if old := message.get("migrate_from_chat_id"):
        return Moved(old=str(old), new=str(message["chat"]["id"]))
    return None


async def _message(message: Message, event_id: str, bot: Bot) -> Inbound | Unreadable | None:
    sender = _sender(message)
    if sender is None:
        return None
    group = message["chat"]["type"] != "private"
    attachments = () if "text" in message else _attachments(message)
    text = _text(message)
    if not text and not attachments:
        if group or _UNREADABLE.isdisjoint(message):
            return None
        return Unreadable(id=event_id, target=_target(message), sender=sender, notice=_NOTICE)
    mentioned = False
    if origin := message.get("forward_origin"):
        # Our name or a command in it is not the forwarder's call.
        text = forward(text, _first_author(origin).name)
    elif group:
        text, mentioned = await _addressed(message, text, bot)
    elif text.startswith("/") and (command := _COMMAND.match(text)):
        text = command[1] + text[command.end() :]
    return Inbound(
        id=event_id,
        target=_target(message, quote=group),
        sender=sender,
        text=text,
        group=group,
        mentioned=mentioned,
        attachments=attachments,
        album=message.get("media_group_id"),
        quotes=_quotes(message, bot),
        forwarded=origin is not None,
        handle="" if group else str(message["message_id"] or ""),
    )


def _quotes(message: Message, bot: Bot) -> tuple[Quote, ...]:
    quoted = message.get("reply_to_message") or message.get("external_reply")
    if not quoted or "forum_topic_created" in quoted:
        return ()
    # The sender may have picked out a passage. Of another chat's message there is only that.
    text = message["quote"]["text"] if "quote" in message else _text(quoted)
    text = with_files(text, [each.name for each in _attachments(quoted)])
    if origin := quoted.get("forward_origin"):
        text = forward(text, _first_author(origin).name)
    quote_id = ""
    if "origin" in quoted:
        author = _first_author(quoted["origin"])
    else:
        author = _author(quoted) or Sender("")
        quote_id = message_id(bot, message["chat"]["id"], quoted.get("message_id", 0))
    ours = author.id == str(bot.id)
    return (Quote(text=text or None, name=author.name, ours=ours, id=quote_id, author=author.id),)


def _first_author(origin: Origin) -> Sender:
    if chat := origin.get("sender_chat") or origin.get("chat"):
        return _chat(chat)
    user = origin.get("sender_user")
    return _person(user) if user else Sender("", origin.get("sender_user_name"))


def _reaction(reacted: Reacted, update: Update, bot: Bot) -> Reaction | None:
    chat, user = reacted.get("actor_chat"), reacted.get("user")
    if not (sender := _chat(chat) if chat else user and _person(user)):
        return None
    signs = reacted["new_reaction"]
    return Reaction(
        id=f"{bot.id}:reaction:{reacted['date']}:{update['update_id']}",
        target=_target(reacted),
        sender=sender,
        to=message_id(bot, reacted["chat"]["id"], reacted["message_id"]),
        added=tuple(as_emoji(each.get("emoji", "")) or custom(each["type"]) for each in signs),
        replaces=True,
        group=reacted["chat"]["type"] != "private",
    )


def _press(query: CallbackQuery, bot: Bot) -> Press | None:
    if "message" not in query or "data" not in query or "from" not in query:
        return None
    rows = query["message"].get("reply_markup", {}).get("inline_keyboard", ())
    labels = {key.get("callback_data"): key.get("text") for row in rows for key in row}
    return Press(
        id=f"{bot.id}:press:{query['id']}",
        target=_target(query["message"]),
        sender=_person(query["from"]),
        value=query["data"],
        label=labels.get(query["data"]),
        group=query["message"]["chat"]["type"] != "private",
    )


def _target(message: Placed, *, quote: bool = False) -> Target:
    address = str(message["chat"]["id"])
    # Plain replies have a message_thread_id too.
    if message.get("is_topic_message") and "message_thread_id" in message:
        address = f"{address}:{message['message_thread_id']}"
    if quote and message["message_id"]:
        return Target(address, {"quote": str(message["message_id"])})
    return Target(address)


def _sender(message: Message) -> Sender | None:
    """None for a bot, and for a channel's post that Telegram copies to its group."""
    if "sender_chat" in message:
        return None if message.get("is_automatic_forward") else _author(message)
    user = message.get("from")
    return None if user is None or user.get("is_bot") else _person(user)


def _author(message: Content) -> Sender | None:
    # With a sender_chat, `from` is a placeholder bot that many people share.
    if chat := message.get("sender_chat"):
        return _chat(chat)
    return _person(message["from"]) if "from" in message else None


def _chat(chat: Chat) -> Sender:
    return Sender(str(chat["id"]), chat.get("title"))


def _person(user: User) -> Sender:
    return Sender(str(user["id"]), _name(user) or None, language_tag(user.get("language_code")))


def _name(named: Mapping[str, Any]) -> str:
    return f"{named.get('first_name', '')} {named.get('last_name', '')}".strip()


def _attachments(message: Mapping[str, Any]) -> tuple[Attachment, ...]:
    for kind, (name, media_type) in _MEDIA.items():
        if found := message.get(kind):
            media = found[-1] if kind == "photo" else found  # A photo's sizes ascend.
            attachment = Attachment(
                ref=media["file_id"],
                name=media.get("file_name", name),
                media_type=media.get("mime_type", media_type),
                size=media.get("file_size"),
                voice=kind == "voice",
            )
            return (attachment,)
    return ()


def _text(message: Content) -> str:
    if text := message.get("text") or message.get("caption"):
        entities = message.get("entities") or message.get("caption_entities")
        if not entities:
            return text
        # The agent would otherwise see a link's label and never its address.
        links = [(2 * (e["offset"] + e["length"]), e["url"]) for e in entities if "url" in e]
        units = bytearray(text.encode("utf-16-le"))
        for end, url in sorted(links, reverse=True):
            units[end:end] = f" ({url})".encode("utf-16-le")
        return units.decode("utf-16-le", "replace")
    if "sticker" in message:
        return message["sticker"].get("emoji", "[Sticker]")
    if place := message.get("location"):
        venue = message.get("venue")
        label = f"{venue['title']}, {venue['address']}, " if venue else ""
        return f"[Location: {label}{place['latitude']}, {place['longitude']}]"
    if contact := message.get("contact"):
        return f"[Contact: {_name(contact)}, {contact['phone_number']}]"
    return ""


async def _addressed(message: Message, text: str, bot: Bot) -> tuple[str, bool]:
    """A group message's text without our name in front, and whether it is meant for us."""
    if command := _COMMAND.match(text):
        ours = command[2] is None or command[2].lower() == await bot.username()
        return (command[1] + text[command.end() :] if ours else text), ours
    entities = message.get("entities") or message.get("caption_entities") or ()
    if any(entity["type"] == "mention" for entity in entities):
        name = rf"(?ai)(?<!\w)@{re.escape(await bot.username())}(?!\w)"
        if re.search(name, text):
            # "@bot yes" and "@bot /stop" must read as "yes" and "/stop".
            leading = re.match(name + r"[,:]?\s+", text)
            return (text[leading.end() :] if leading else text) or text, True
    users = [entity["user"] for entity in entities if "user" in entity]
    # Every message in a topic quotes the topic's opening, which is no reply to its author.
    quoted = message.get("reply_to_message", {})
    if "from" in quoted and "forum_topic_created" not in quoted:
        users.append(quoted["from"])
    return text, any(user["id"] == bot.id for user in users)
