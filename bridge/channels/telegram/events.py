"""The events that Telegram's updates mean."""

import re

from bridge.channels import marks
from bridge.channels.pastes import MAY_BE_CUT_CHARS
from bridge.channels.telegram.bot import Bot
from bridge.channels.telegram.content import SERVICE, files_of, name_of, text_of
from bridge.channels.telegram.payloads import (
    CallbackQuery,
    Chat,
    Content,
    Message,
    Origin,
    Placed,
    Reacted,
    Update,
    User,
)
from bridge.values.emoji import as_emoji, custom
from bridge.values.languages import language_tag
from bridge.values.messages import (
    Edit,
    Event,
    Inbound,
    Moved,
    Press,
    Reaction,
    Sender,
    Target,
)
from bridge.values.quotes import Quote, forward, with_files

KINDS = ("message", "edited_message", "callback_query", "message_reaction")

DIRECT = "direct:"
"""In an address, before the topic of one subscriber in a channel's direct messages."""

_COMMAND = re.compile(r"(/\w+)(?:@(\w+))?(?!\S)", re.ASCII)


async def read(update: Update, bot: Bot) -> Event | None:
    """The update's event, if it has one. Only a group message with an @name calls Telegram."""
    if message := update.get("message"):
        return _moved(message) or await _message(message, _id(message, update, bot), bot)
    # A live location is edited every few seconds.
    if (message := update.get("edited_message")) and "location" not in message:
        original = _id(message, update, bot)
        edit_id = f"{original}:{message.get('edit_date')}:{update['update_id']}"
        edited = await _message(message, edit_id, bot)
        return edited and Edit(original=original, message=edited)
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


async def _message(message: Message, event_id: str, bot: Bot) -> Inbound | None:
    sender = _sender(message)
    if sender is None:
        return None
    group = _in_group(message)
    attachments = () if "text" in message else files_of(message)
    text = text_of(message)
    if not text and not attachments:
        # In a group, a kind that we do not know is most likely another service message.
        if group or not SERVICE.isdisjoint(message):
            return None
        text = marks.UNREADABLE
    target, mentioned = _target(message, quote=group), False
    cut = len(text) >= MAY_BE_CUT_CHARS and "text" in message
    if origin := message.get("forward_origin"):
        # Our name or a command in it is not the forwarder's call.
        text = forward(text, _first_author(origin).name)
    elif group:
        text, named = await _addressed(message, text, bot)
        at = message.get("date", 0)
        mentioned = bot.calls.reach(target.address, sender.id, at, named=named, cut=cut)
    elif text.startswith("/") and (command := _COMMAND.match(text)):
        text = command[1] + text[command.end() :]
    return Inbound(
        id=event_id,
        target=target,
        sender=sender,
        text=text,
        group=group,
        mentioned=mentioned,
        attachments=attachments,
        album=message.get("media_group_id"),
        may_go_on=cut,
        quotes=_quotes(message, bot),
        forwarded=origin is not None,
        handle="" if group else str(message["message_id"] or ""),
    )


def _quotes(message: Message, bot: Bot) -> tuple[Quote, ...]:
    quoted = message.get("reply_to_message") or message.get("external_reply")
    if not quoted or "forum_topic_created" in quoted:
        return (Quote(text=marks.mark("Story")),) if "reply_to_story" in message else ()
    # The sender may have picked out a passage. Of another chat's message there is only that.
    text = message["quote"]["text"] if "quote" in message else text_of(quoted)
    text = with_files(text, [each.name for each in files_of(quoted)])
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
        group=_in_group(query["message"]),
    )


def _in_group(message: Placed) -> bool:
    return message["chat"]["type"] != "private" and "direct_messages_topic" not in message


def _target(message: Placed, *, quote: bool = False) -> Target:
    address = str(message["chat"]["id"])
    if "direct_messages_topic" in message:
        return Target(f"{address}:{DIRECT}{message['direct_messages_topic']['topic_id']}")
    # Plain replies have a message_thread_id too.
    if message.get("is_topic_message") and "message_thread_id" in message:
        address = f"{address}:{message['message_thread_id']}"
    if quote and message["message_id"]:
        return Target(address, {"quote": str(message["message_id"])})
    return Target(address)


def _sender(message: Message) -> Sender | None:
    """None for a bot, for a channel's post that Telegram copies to its group, and for what the
    channel's administrators write to a subscriber."""
    if "sender_chat" in message:
        unheard = message.get("is_automatic_forward") or "direct_messages_topic" in message
        return None if unheard else _author(message)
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
    return Sender(str(user["id"]), name_of(user) or None, language_tag(user.get("language_code")))


async def _addressed(message: Message, text: str, bot: Bot) -> tuple[str, bool]:
    """A group message's text without our name in front, and whether it is meant for us."""
    if command := _COMMAND.match(text):
        ours = command[2] is None or command[2].lower() == await bot.username()
        return (command[1] + text[command.end() :] if ours else text), ours
    entities = message.get("entities") or message.get("caption_entities") or ()
    if "rich_message" in message or any(entity["type"] == "mention" for entity in entities):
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
