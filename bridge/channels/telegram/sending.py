"""The outbound half of the channel, which webhooks and polling share."""

import re
import secrets
import time
from collections.abc import Sequence
from typing import Any

from bridge.channels import drawing, formatting
from bridge.channels.base import Outgoing, Pace, Rate, Refused
from bridge.channels.drafting import EditedDrafts
from bridge.channels.parts import mark_followers
from bridge.channels.telegram.bot import Bot, Rejection
from bridge.channels.telegram.events import DIRECT
from bridge.values.errors import InvalidRequestError
from bridge.values.json_text import json_value
from bridge.values.messages import Attachment, File, Part, Reply, Target

_TEXT_LIMIT = 4096
_DRAFT_SOURCE_CHARS = 4 * _TEXT_LIMIT
_MAX_BUTTONS = 100
_ROW_CHARS = 24
# A phone cuts off a longer label, even in a row of its own.
_LABEL_CHARS = 40
_CAPTION_LIMIT = 1024
_MAX_DOWNLOAD_BYTES = 20 * 2**20
_GENERAL_TOPIC = 1
_ADDRESS = re.compile(r"(?ai)(-?\d{1,19})(?:\s*:\s*(?:(\d{1,10})|direct\s*:\s*(\d{1,19})))?")
_NO_PREVIEW = {"is_disabled": True}
# It opens the message, ahead of any that it quotes, so the answer need not be parsed.
_SENT_ID = re.compile(rb'"message_id":\s*(\d+)')
_ACCOUNT = Rate(interval_s=1 / 30, burst=30)
_PRIVATE = Pace(address=Rate(interval_s=1, burst=3), account=_ACCOUNT)
_GROUP = Pace(address=Rate(interval_s=3, burst=3), account=_ACCOUNT)
# Drafts count towards a group's 20 messages a minute, and leave half of them to replies.
_GROUP_DRAFT_GAP_S = 6
_SHOWN_AS = {
    "image/jpeg": "photo",
    "image/png": "photo",
    "image/gif": "animation",
    "video/mp4": "video",
    "audio/mpeg": "audio",
    "audio/ogg": "voice",
}


class TelegramChannel(EditedDrafts):
    """A private chat has drafts of Telegram's own. In a group, a draft is an edited message."""

    dialect = formatting.TELEGRAM
    text_limit = _TEXT_LIMIT
    typing_lasts_s = 5.0
    draft_interval_s = 1.0

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._next_draft_at: dict[int, float] = {}

    def target(self, typed: str) -> Target:
        found = _ADDRESS.fullmatch(typed.strip())
        if not found:
            raise InvalidRequestError(
                "a Telegram address is a numeric chat id, chat:topic or chat:direct:topic; "
                "a bot cannot look up a username or a phone number"
            )
        chat, topic = int(found[1]), int(found[2] or 0)
        if found[3]:
            return Target(f"{chat}:{DIRECT}{int(found[3])}")
        return Target(f"{chat}:{topic}" if topic > _GENERAL_TOPIC else str(chat))

    def render(self, reply: Reply) -> Sequence[Part]:
        buttons = 0 < len(reply.choices) <= _MAX_BUTTONS and reply.text.strip()
        markdown = reply.text if buttons else formatting.with_numbered_choices(reply)
        parts = formatting.render(markdown, formatting.TELEGRAM, _TEXT_LIMIT)
        if buttons:
            keys = [{"text": each.label, "callback_data": each.value} for each in reply.choices]
            extra = {**(parts[-1].extra or {}), "reply_markup": _keyboard(keys)}
            parts[-1] = Part(parts[-1].text, extra)
        if reply.files:
            parts += [Part("", file=file) for file in reply.files]
        return mark_followers(parts)

    def draw(self, reply: Reply) -> Sequence[Part]:
        return mark_followers(drawing.in_messages(reply, _draw, self.render))

    def pace(self, target: Target) -> Pace:
        return _GROUP if _is_group(target) else _PRIVATE

    async def send(self, outgoing: Outgoing) -> str | None:
        if outgoing.draft and _is_group(outgoing.target):
            return await super().send(outgoing)
        sent = _SENT_ID.search(await self._deliver(outgoing.target, outgoing.part))
        return sent and self._named(outgoing.target, sent[1].decode())

    async def show_typing(self, target: Target) -> None:
        # A channel's direct messages have no such signal.
        if DIRECT not in target.address:
            await self._bot.call("sendChatAction", _place(target) | {"action": "typing"})

    async def show_draft(self, target: Target, text: str, draft: str | None) -> str | None:
        if _is_group(target):
            if draft or self._may_edit(target):
                return await super().show_draft(target, text, draft)
            return None
        draft = draft or str(1 + secrets.randbelow(2**31 - 1))
        parts = formatting.render(text[:_DRAFT_SOURCE_CHARS], formatting.TELEGRAM, _TEXT_LIMIT)
        if parts:
            fields = _place(target) | {"draft_id": int(draft), **(parts[-1].extra or {})}
            await self._say("sendMessageDraft", parts[-1].text, fields)
        return draft

    async def drop_draft(self, target: Target, draft: str) -> None:
        # In a private chat, Telegram takes a draft down itself, within 30 seconds.
        if _is_group(target):
            await self._bot.call("deleteMessage", _message(target, draft))

    async def fetch(self, attachment: Attachment) -> File:
        try:
            data = await self._bot.download(attachment.ref)
        except Rejection:
            if (attachment.size or 0) > _MAX_DOWNLOAD_BYTES:
                raise Refused("the file is too big: Telegram lets a bot download 20 MB") from None
            raise
        return File(data=data, name=attachment.name, media_type=attachment.media_type)

    def _may_edit(self, target: Target) -> bool:
        """Takes the group's next turn at a draft, if it has come. Its topics share them."""
        now, chat = time.monotonic(), _place(target)["chat_id"]
        if self._next_draft_at.get(chat, 0) > now:
            return False
        self._next_draft_at = {each: at for each, at in self._next_draft_at.items() if at > now}
        self._next_draft_at[chat] = now + _GROUP_DRAFT_GAP_S
        return True

    async def _post(self, target: Target, part: Part, key: str | None) -> str:
        return str(json_value(await self._deliver(target, part))["result"]["message_id"])

    async def _edit(self, target: Target, part: Part, message: str) -> None:
        if "photo" in (part.extra or ()):
            raise Refused("a text cannot be edited into a photo")
        fields = _message(target, message) | {"text": part.text, **(part.extra or {})}
        self._hide_preview(part.text, fields)
        try:
            await self._bot.call("editMessageText", fields)
        except Rejection as rejection:
            if not rejection.changes_nothing:
                raise

    async def _deliver(self, target: Target, part: Part) -> bytes:
        fields = _place(target)
        if part.extra:
            fields.update(part.extra)
        follows = fields.pop("follows", False)
        if not follows and (quote := target.details.get("quote")):
            fields["reply_parameters"] = {
                "message_id": int(quote),
                "allow_sending_without_reply": True,
            }
        try:
            return await self._submit(part, fields)
        except Rejection as rejection:
            if rejection.moved_to is None:
                raise
            # The supergroup numbers its messages afresh, so the quote would name another.
            fields.pop("reply_parameters", None)
            return await self._submit(part, fields | {"chat_id": rejection.moved_to})

    async def _submit(self, part: Part, fields: dict[str, Any]) -> bytes:
        if "photo" in fields:
            captioned = {"caption_entities" if k == "entities" else k: v for k, v in fields.items()}
            return await self._bot.call("sendPhoto", captioned | {"caption": part.text})
        if part.file is None:
            self._hide_preview(part.text, fields)
            return await self._say("sendMessage", part.text, fields)
        if kind := _SHOWN_AS.get(part.file.media_type.partition(";")[0].strip().lower()):
            try:
                return await self._bot.upload(f"send{kind.title()}", fields, kind, part.file)
            except Rejection as rejection:
                # A photo that is too large or too narrow is still a good document.
                if rejection.status not in {400, 413} or rejection.moved_to:
                    raise
        return await self._bot.upload("sendDocument", fields, "document", part.file)

    def _hide_preview(self, text: str, fields: dict[str, Any]) -> None:
        """Telegram fetches a link to preview it, even a bare domain."""
        if ("." in text or "entities" in fields) and not self._bot.link_previews:
            fields["link_preview_options"] = _NO_PREVIEW

    async def _say(self, method: str, text: str, fields: dict[str, Any]) -> bytes:
        fields["text"] = text
        try:
            return await self._bot.call(method, fields)
        except Rejection as rejection:
            if not rejection.blames_markup or "entities" not in fields:
                raise
            urls = [entity["url"] for entity in fields.pop("entities") if "url" in entity]
            answer = await self._bot.call(method, fields)
            # The links went with the markup, and the text may have left no room for them.
            if urls and method == "sendMessage":
                fields.pop("reply_markup", None)
                await self._bot.call(method, fields | {"text": "\n".join(urls)})
            return answer


def _is_group(target: Target) -> bool:
    return target.address.startswith("-")


def _place(target: Target) -> dict[str, Any]:
    chat, _, topic = target.address.partition(":")
    if topic.startswith(DIRECT):
        return {"chat_id": int(chat), "direct_messages_topic_id": int(topic.removeprefix(DIRECT))}
    if topic and int(topic) != _GENERAL_TOPIC:
        return {"chat_id": int(chat), "message_thread_id": int(topic)}
    return {"chat_id": int(chat)}


def _message(target: Target, message_id: str) -> dict[str, Any]:
    return {"chat_id": _place(target)["chat_id"], "message_id": int(message_id)}


def _draw(piece: Reply) -> Part | None:
    """A card is a message of its own: a photo with a caption, or a text."""
    if len(piece.cards) + bool(piece.text) > 1:
        return None
    drawn = list(filter(drawing.is_web_or_reply, piece.buttons))
    if len(drawn) > _MAX_BUTTONS or any(len(each.label) > _LABEL_CHARS for each in drawn):
        return None
    photo = piece.cards[0].image_url if piece.cards else None
    markdown = drawing.without_buttons(piece, drawn) or drawing.POINTER
    part = drawing.one_part(markdown, formatting.TELEGRAM, _CAPTION_LIMIT if photo else _TEXT_LIMIT)
    if part is None:
        return None
    keys = [
        {"text": each.label, "url" if each.url else "callback_data": each.url or each.token}
        for each in drawn
    ]
    extra = {"photo": photo, "reply_markup": keys and _keyboard(keys), **(part.extra or {})}
    return Part(part.text, {name: value for name, value in extra.items() if value})


def _keyboard(keys: Sequence[dict[str, Any]]) -> dict[str, Any]:
    # A phone cuts off labels that do not fit their row.
    widest = max(len(key["text"]) for key in keys)
    one_row = len(keys) <= 4 and widest * len(keys) <= _ROW_CHARS
    return {"inline_keyboard": [keys] if one_row else [[key] for key in keys]}
