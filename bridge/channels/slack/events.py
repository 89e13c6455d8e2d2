"""The fields of Slack's payloads that we read, and the events that they mean. It calls nothing.

A direct message's address is the member's id, so that it can be typed, allowed and erased by that
id. A channel's is the channel and the Slack thread, where the reply goes.
"""

import html
import re
from collections.abc import Mapping
from typing import Any, Required

import structlog
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bridge.values.messages import (
    Attachment,
    Edit,
    Event,
    Inbound,
    Press,
    Retraction,
    Sender,
    Target,
)

log = structlog.get_logger()

_WRITTEN = {None, "file_share", "thread_broadcast", "me_message"}
_SLACKBOT = "USLACKBOT"
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")


class SharedFile(TypedDict, total=False):
    id: Required[str]
    name: str | None
    mimetype: str | None
    size: int
    subtype: str


class Preview(TypedDict, total=False):
    is_share: bool
    text: str


class Profile(TypedDict, total=False):
    display_name: str
    real_name: str


class Message(TypedDict, total=False):
    ts: Required[str]
    subtype: str | None
    thread_ts: str | None
    user: str | None
    user_profile: Profile
    bot_id: str | None
    parent_user_id: str | None
    text: str | None
    files: list[SharedFile]
    attachments: list[Preview]
    edited: Any


class MessageEvent(Message, total=False):
    type: Required[str]
    channel: Required[str]
    message: Message
    previous_message: Message | None


class Authorization(TypedDict, total=False):
    user_id: str
    is_bot: bool


class EventCallback(TypedDict, total=False):
    event: Required[MessageEvent]
    authorizations: list[Authorization]


class Identified(TypedDict):
    id: str


class Label(TypedDict):
    text: str


class Action(TypedDict, total=False):
    action_ts: Required[str]
    value: str
    text: Label
    url: str


class BlockActions(TypedDict):
    user: Identified
    channel: Identified
    message: Message
    actions: list[Action]


EVENT_CALLBACK = TypeAdapter(EventCallback)
BLOCK_ACTIONS = TypeAdapter(BlockActions)


class Reader:
    def __init__(self, *, threads_apart: bool) -> None:
        self._threads_apart = threads_apart

    def read(self, payload: Mapping[str, Any]) -> tuple[Event, ...]:
        kind, event = payload.get("type"), payload.get("event")
        found: Event | None = None
        try:
            if isinstance(event, dict) and event.get("type") in ("message", "app_mention"):
                found = self._event(EVENT_CALLBACK.validator.validate_python(payload))
            elif kind == "block_actions":
                found = self._press(BLOCK_ACTIONS.validate_python(payload))
            elif kind == "app_rate_limited":
                log.warning("slack.events_withheld", cause="more than 30,000 events in an hour")
        except ValidationError:
            log.warning("slack.malformed_event")
        return (found,) if found else ()

    def _event(self, callback: EventCallback) -> Event | None:
        event = callback["event"]
        installs = callback.get("authorizations", ())
        bot = next((each.get("user_id") for each in installs if each.get("is_bot")), None)
        subtype = event.get("subtype")
        if subtype in _WRITTEN:
            return self._message(event, event, bot)
        now, before = event.get("message"), event.get("previous_message")
        # A deleted message that has replies is changed into a tombstone.
        if subtype == "message_deleted" or (now and now.get("subtype") == "tombstone"):
            if not before or not (user := _author(before, bot)):
                return None
            target = self._target(event["channel"], user, before)
            return Retraction(original=_id(event, before), address=target.address)
        # Link previews and new replies also change a message, though not its text.
        if subtype != "message_changed" or not now or "edited" not in now:
            return None
        if before and before.get("text") == now.get("text"):
            return None
        edited = self._message(event, now, bot, f":{event['ts']}")
        return edited and Edit(original=_id(event, now), message=edited)

    def _message(
        self, event: MessageEvent, message: Message, bot: str | None, version: str = ""
    ) -> Inbound | None:
        if not (user := _author(message, bot)):
            return None
        text, files = message.get("text") or "", message.get("files", ())
        mentioned = event["type"] == "app_mention"
        if bot and (named := re.search(rf"<@{re.escape(bot)}(?:\|[^<>]*)?>[,:]?\s*", text)):
            mentioned = True
            # "@bot yes" and "@bot /stop" must read as "yes" and "/stop".
            if not text[: named.start()].strip():
                text = text[named.end() :] or text
        for preview in message.get("attachments", ()):
            if preview.get("is_share") and (forwarded := preview.get("text")):
                text = f"{text}\n\n[Forwarded]\n{forwarded}".lstrip()
        if not text and not files:
            return None
        group = not _is_direct(event["channel"])
        profile = message.get("user_profile", {})
        return Inbound(
            # Not the event's id: one mention comes as two events.
            id=_id(event, message) + version,
            target=self._target(event["channel"], user, message),
            sender=Sender(user, profile.get("display_name") or profile.get("real_name") or None),
            text=_as_typed(text),
            group=group,
            mentioned=group and (mentioned or message.get("parent_user_id", "") == bot),
            attachments=tuple(map(_attachment, files)),
        )

    def _press(self, payload: BlockActions) -> Press | None:
        # Slack also reports that a link button was opened.
        if not payload["actions"] or "url" in payload["actions"][0]:
            return None
        user, channel, action = (
            payload["user"]["id"],
            payload["channel"]["id"],
            payload["actions"][0],
        )
        return Press(
            id=f"press:{user}:{action['action_ts']}",
            target=self._target(channel, user, payload["message"], ours=True),
            sender=Sender(user),
            value=action.get("value", ""),
            label=html.unescape(action["text"]["text"]) if "text" in action else None,
            group=not _is_direct(channel),
        )

    def _target(self, channel: str, user: str, message: Message, *, ours: bool = False) -> Target:
        ts, thread = message["ts"], message.get("thread_ts")
        direct = _is_direct(channel)
        apart = self._threads_apart or not direct
        if thread in (None, ts):
            # A message of ours at the top level was sent to the channel or the member as a whole.
            thread = ts if apart and not ours else None
        address = user if direct else channel
        if thread is None:
            return Target(address, {"channel": channel})
        details = {"channel": channel, "thread": thread}
        return Target(f"{address}:{thread}" if apart else address, details)


def _is_direct(channel: str) -> bool:
    return channel.startswith("D")


def _id(event: MessageEvent, message: Message) -> str:
    return f"{event['channel']}:{message['ts']}"


def _author(message: Message, bot: str | None) -> str | None:
    """The person who wrote it, if a person did."""
    user = message.get("user")
    automatic = message.get("bot_id") or user in (bot, _SLACKBOT)
    return None if automatic or message.get("subtype") not in _WRITTEN else user


def _attachment(file: SharedFile) -> Attachment:
    return Attachment(
        ref=file["id"],
        name=file.get("name") or "file",
        media_type=file.get("mimetype") or "application/octet-stream",
        size=file.get("size"),
        voice=file.get("subtype") == "slack_audio",
    )


def _as_typed(text: str) -> str:
    if "<" in text:
        text = _TOKEN.sub(_spelled_out, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _spelled_out(token: re.Match[str]) -> str:
    target, label = token[1], token[2]
    if target[0] in "@#":
        return target[0] + (label or target[1:])
    if target[0] == "!":
        return label or f"@{target[1:]}"
    if not label:
        return target
    # Slack makes a link of a typed domain, mail address or phone number.
    return (
        label if label in (target, target.partition(":")[2].lstrip("/")) else f"{label} ({target})"
    )
