"""What a message holds: each part becomes text, a file or a mark."""

import mimetypes
from typing import Any, Required
from urllib.parse import unquote

from typing_extensions import TypedDict

from bridge.channels import marks
from bridge.values.messages import Attachment

# A file's real type is known once it is fetched.
_FILES = {
    "image": ("photo", "image/jpeg"),
    "video": ("video", "video/mp4"),
    "audio": ("audio", "audio/mp4"),
    "file": ("file", "application/octet-stream"),
}
# These are someone else's, or are gone within a day, and Meta forbids keeping a story's picture.
_MARKED = {
    **dict.fromkeys(("share", "post", "ig_post"), "Shared post"),
    **dict.fromkeys(("reel", "ig_reel"), "Shared reel"),
    **dict.fromkeys(("story", "ig_story"), "Shared story"),
    "story_mention": "Mentioned you in their story",
    "fallback": "Shared link",
    "template": "Shared card",
    "appointment_booking": "Appointment",
    "ephemeral": "A disappearing photo or video, which cannot be seen here",
}
# The thumb beside Messenger's text box, in its three sizes.
_THUMBS = {"369239263222822", "369239343222814", "369239383222810"}


class Attached(TypedDict, total=False):
    type: str
    payload: dict[str, Any] | None
    title: str | None
    url: str | None


class RepliedTo(TypedDict, total=False):
    mid: str
    is_self_reply: bool
    story: dict[str, Any]


class QuickReply(TypedDict):
    payload: str


class Message(TypedDict, total=False):
    mid: Required[str]
    text: str
    attachments: list[Attached]
    quick_reply: QuickReply
    reply_to: RepliedTo
    referral: dict[str, Any]
    is_echo: bool
    metadata: str
    is_deleted: bool
    is_unsupported: bool


def read(message: Message) -> tuple[str, tuple[Attachment, ...]]:
    text, files = message.get("text", ""), []
    notes: list[str | None] = []
    for attached in message.get("attachments", ()):
        if file := _file(attached):
            files.append(file)
        # The preview of a link that they typed adds nothing to it.
        elif not (attached.get("type") == "fallback" and ("://" in text or "www." in text)):
            notes.append(_in_words(attached))
    if story := message.get("reply_to", {}).get("story"):
        notes.append(marks.mark("In reply to your story", story))
    if message.get("is_unsupported") or not (text or files or notes):
        notes.append(marks.UNREADABLE)
    if "referral" in message:
        notes.append(marks.referral(message["referral"]))
    # A sticker may come twice: as itself, and as an image.
    return marks.lines(text, *dict.fromkeys(notes)) if notes else text, tuple(files)


def _file(attached: Attached) -> Attachment | None:
    kind, payload = attached.get("type", ""), attached.get("payload") or {}
    if kind not in _FILES or "sticker_id" in payload or not isinstance(payload.get("url"), str):
        return None
    url: str = payload["url"]
    name, media_type = _FILES[kind]
    last = unquote(url.partition("?")[0].rpartition("/")[2])
    if kind == "file" and "." in last:
        name = last
    guessed = mimetypes.guess_type(f"/{last}")[0]
    if guessed and (kind == "file" or guessed.startswith(kind)):
        media_type = guessed
    # Instagram's audio is always recorded in the app, and its links name no file.
    voice = kind == "audio" and (last.startswith("audioclip") or "." not in last)
    if kind != "file":
        name = named(name, media_type)
    return Attachment(ref=url, name=name, media_type=media_type, voice=voice)


def named(stem: str, media_type: str) -> str:
    subtype = media_type.partition("/")[2]
    return f"{stem}.{'mp3' if media_type == 'audio/mpeg' else subtype}"


def _in_words(attached: Attached) -> str:
    kind, payload = attached.get("type"), attached.get("payload") or {}
    if kind == "sticker" or "sticker_id" in payload:
        return "👍" if str(payload.get("sticker_id")) in _THUMBS else marks.mark("Sticker")
    if kind == "like_heart":
        return "❤️"
    if kind == "location" and isinstance(place := payload.get("coordinates"), dict):
        return marks.mark("Location", attached.get("title"), place.get("lat"), place.get("long"))
    if label := _MARKED.get(kind or ""):
        return marks.mark(
            label, {"title": attached.get("title"), "url": attached.get("url")} | payload
        )
    return marks.unreadable(kind)
