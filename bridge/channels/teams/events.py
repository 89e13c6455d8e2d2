"""The events that an activity means. It calls nothing."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from bridge.channels.teams import addresses, bodies, cards, forms, graph
from bridge.channels.teams.activities import Activity, Attached, QuotedReply, within
from bridge.channels.teams.emoji import emoji_of
from bridge.channels.teams.files import Files
from bridge.values.languages import language_tag
from bridge.values.messages import (
    Attachment,
    Edit,
    Event,
    Inbound,
    Press,
    Reaction,
    Retraction,
    Sender,
    Submission,
    Target,
)
from bridge.values.quotes import Quote, clip, set_off

CARD_ACTION = "adaptiveCard/action"

_BOT = "28:"
_WITHHELD = "which Teams does not pass on to bots"
NOTHING_SHOWN = f"[A file or a message, {_WITHHELD}]"
_CARD_WORDS = {"title", "subtitle", "text", "value", "url", "altText", "codeSnippet"}
_CARD_CHARS = 8000


class Reader:
    def __init__(self, files: Files, *, listens: bool, reads_files: bool) -> None:
        self._files, self._listens, self._reads_files = files, listens, reads_files

    def read(self, activity: Activity) -> Event | None:
        """None for what no person has said: joins, installs, typing, meetings and the like."""
        who = activity.sender
        if not (who.id and activity.id) or who.id.startswith(_BOT) or who.role == "bot":
            return None
        target, kind = self.target(activity), activity.type
        name = addresses.message_name(target, activity.id)
        if kind == "message" or (kind, activity.name) == ("invoke", CARD_ACTION):
            data = activity.value if kind == "message" else within(activity.value, "action", "data")
            return _from_card(activity, target, name, data) or self._message(activity, target, name)
        if kind == "messageDelete":
            return Retraction(original=name, address=target.address)
        # An edit or a reaction has the id of the message that it is about.
        own_name = f"{name}:{activity.timestamp}"
        if kind == "messageReaction":
            return _reaction(activity, target, own_name)
        data = activity.channel_data
        if kind == "messageUpdate" and data and data.event_type == "editMessage":
            return Edit(original=name, message=self._message(activity, target, own_name))
        return None

    def target(self, activity: Activity) -> Target:
        conversation, service = activity.conversation, activity.service_url.rstrip("/")
        if activity.recipient.is_targeted:
            # Said in a group for our eyes only, so it is answered in the direct chat.
            return Target(_sender_id(activity), {"service": service, "tenant": activity.tenant})
        details = {"service": service, "conversation": conversation.id}
        if not conversation.is_group and conversation.conversation_type in ("personal", None):
            return Target(_sender_id(activity), details)
        chat, _, thread = conversation.id.partition(addresses.IN_THREAD)
        if self._reads_files and (data := activity.channel_data) and data.team and data.team.id:
            details["team"] = data.team.id
        if not thread:
            return Target(chat, details)
        return Target(chat if self._listens else f"{chat}:{thread}", details | {"thread": thread})

    def _message(self, activity: Activity, target: Target, name: str) -> Inbound:
        bot, entities = activity.recipient.id, activity.entities or ()
        mentions = {
            str(each.text).removeprefix("<at>").removesuffix("</at>").strip(): each.mentioned.id
            for each in entities
            if each.mentioned
        }
        markup, files, marks = "", list[Attachment](), list[str]()
        for each in activity.attachments or ():
            if each.content_type == "text/html" and isinstance(each.content, str) and not markup:
                markup = each.content
            elif file := self._file(each, activity):
                files.append(file)
            else:
                marks.append(_mark(each))
        body = bodies.from_html(markup, mentions, bot)
        if not (body.text or body.pictures):
            body.text = bodies.from_text(activity.text or "", mentions, bot).text
        marks += [f"[A picture, {_WITHHELD}]"] * (body.pictures - len(files))
        if activity.value is not None and not body.text:
            marks.append(_set_apart("Sent from a card", activity.value))
        replies = [each.quoted_reply for each in entities if each.quoted_reply] or body.replies
        quotes = tuple(_quote(activity, target, each) for each in replies)
        group = addresses.is_group(target)
        called = bot in mentions.values() or any(each.ours for each in quotes)
        mentioned = group and (called or activity.value is not None)
        text = "\n".join(filter(None, [body.text, *marks]))
        return Inbound(
            id=name,
            target=target,
            sender=_sender(activity),
            text=text if text or files else NOTHING_SHOWN,
            group=group,
            mentioned=mentioned,
            attachments=tuple(files),
            quotes=quotes or (_thread(activity, target) if mentioned == group else ()),
            forwarded=body.forwarded,
            handle=activity.id if "conversation" in target.details else "",
        )

    def _file(self, attached: Attached, activity: Activity) -> Attachment | None:
        shared = self._reads_files and graph.attachment(attached, _sender_id(activity))
        return shared or self._files.attachment(attached, activity.service_url)


def _sender_id(activity: Activity) -> str:
    """An anonymous guest of a meeting has no Entra id."""
    return (activity.sender.aad_object_id or "").lower() or activity.sender.id


def _sender(activity: Activity) -> Sender:
    locales = (each.locale for each in activity.entities or () if isinstance(each.locale, str))
    locale = activity.locale or next(locales, None)
    return Sender(_sender_id(activity), activity.sender.name or None, language_tag(locale))


def _from_card(activity: Activity, target: Target, name: str, data: Any) -> Event | None:
    if isinstance(token := within(data, forms.FORM), str):
        return Submission(
            id=name,
            target=target,
            sender=_sender(activity),
            token=token,
            values=forms.values(data),
            group=addresses.is_group(target),
        )
    if not isinstance(value := within(data, cards.PRESS), str):
        return None
    label = data.get(cards.LABEL)
    return Press(
        id=name,
        target=target,
        sender=_sender(activity),
        value=value,
        label=label if isinstance(label, str) else None,
        group=addresses.is_group(target),
    )


def _reaction(activity: Activity, target: Target, name: str) -> Reaction:
    added = tuple(emoji_of(each.type) for each in activity.reactions_added or ())
    removed = tuple(emoji_of(each.type) for each in activity.reactions_removed or ())
    return Reaction(
        id=f"{name}:{_sender_id(activity)}:{added}:{removed}",
        target=target,
        sender=_sender(activity),
        to=addresses.message_name(target, activity.reply_to_id or activity.id),
        added=added,
        removed=removed,
        group=addresses.is_group(target),
    )


def _quote(activity: Activity, target: Target, reply: QuotedReply) -> Quote:
    author = reply.sender_id or ""
    ours = author == activity.recipient.id
    author = _sender_id(activity) if author == activity.sender.id else addresses.person(author)
    return Quote(
        text=None if reply.is_reply_deleted else reply.preview or None,
        name=reply.sender_name,
        ours=ours,
        id=addresses.message_name(target, str(reply.message_id)) if reply.message_id else "",
        author="" if ours else author,
        abridged=True,
    )


def _thread(activity: Activity, target: Target) -> tuple[Quote, ...]:
    """The message that its thread starts with. A bot cannot read that, but we may have it."""
    chain = activity.channel_data and activity.channel_data.reply_chain
    root = target.details.get("thread") or (chain and chain.id)
    if not root or root == activity.id:
        return ()
    return (Quote(id=addresses.message_name(target, root), of_thread=addresses.is_group(target)),)


def _mark(attached: Attached) -> str:
    kind, content = attached.content_type or "", attached.content
    if kind.endswith(".card.audio"):
        return f"[A voice message, {_WITHHELD}]"
    if ".card." in kind and (words := "\n".join(_words(content))):
        return f"[A card]\n{set_off(clip(words, _CARD_CHARS))}"
    if isinstance(content, str) and content:
        return _set_apart("Attached", content)
    return f"[Attached: {json.dumps(attached.name or kind, ensure_ascii=False)}, {_WITHHELD}]"


def _set_apart(what: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"[{what}]\n{set_off(clip(text, _CARD_CHARS))}"


def _words(card: object) -> Iterator[str]:
    waiting: list[tuple[str, object]] = [("", card)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, Mapping):
            waiting += reversed(list(value.items()))
        elif isinstance(value, list):
            waiting += ((key, each) for each in reversed(value))
        elif key in _CARD_WORDS and isinstance(value, str) and not value.startswith("data:"):
            yield value
