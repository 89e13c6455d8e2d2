"""The events that Slack's payloads mean. It calls nothing.

A direct message's address is the member's id, so that it can be typed, allowed and erased by that
id. A channel's is the channel and the Slack thread, where the reply goes; on a route that listens,
it is the channel alone, since each message at its top level would otherwise be a conversation.
"""

import html
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import structlog
from pydantic import (
    ValidationError,
)

from bridge.channels import marks
from bridge.channels.pastes import MAY_BE_CUT_CHARS, Calls
from bridge.channels.slack import forms
from bridge.channels.slack.content import NOTICES, WRITTEN, text_of
from bridge.channels.slack.payloads import (
    BLOCK_ACTIONS,
    EVENT_CALLBACK,
    REACTION_CALLBACK,
    BlockActions,
    EventCallback,
    Message,
    MessageEvent,
    ReactionCallback,
    SharedFile,
)
from bridge.channels.slack.people import People
from bridge.channels.slack.web import WebApi
from bridge.values.emoji import as_emoji, custom
from bridge.values.messages import (
    Attachment,
    Edit,
    Event,
    FormPress,
    Inbound,
    Press,
    Reaction,
    Retraction,
    Submission,
    Target,
)
from bridge.values.quotes import Quote, forward, with_files

log = structlog.get_logger()

_REACTIONS = ("reaction_added", "reaction_removed")
_SLACK_ITSELF = ("USLACKBOT", "USLACK")


class ThreadSoFar(NamedTuple):
    """What a worker is to ask Slack for. Until then it is the id of a quote."""

    channel: str
    root: str
    before: str
    bot: str

    def as_quote(self) -> Quote:
        return Quote(id=" ".join(self), of_thread=True)

    @classmethod
    def of(cls, quote: Quote) -> Self | None:
        return cls(*quote.id.split(" ")) if quote.of_thread and " " in quote.id else None


class Reader:
    def __init__(self, people: People, api: WebApi, *, threads_apart: bool, listens: bool) -> None:
        self.people, self._threads_apart, self._listens = people, threads_apart, listens
        self._api, self._calls = api, Calls()

    def read(self, payload: Mapping[str, Any]) -> tuple[Event, ...]:
        kind, event = payload.get("type"), payload.get("event")
        found: Event | None = None
        try:
            if isinstance(event, dict) and event.get("type") in ("message", "app_mention"):
                found = self._event(EVENT_CALLBACK.validator.validate_python(payload))
            elif isinstance(event, dict) and event.get("type") in _REACTIONS:
                found = self._reaction(REACTION_CALLBACK.validate_python(payload))
            elif kind == "block_actions":
                found = self._press(BLOCK_ACTIONS.validate_python(payload))
            elif kind == "view_submission":
                found = self._submission(forms.VIEW_SUBMISSION.validate_python(payload))
            elif kind == "app_rate_limited":
                log.warning("slack.events_withheld", cause="more than 30,000 events in an hour")
        except ValidationError:
            log.warning("slack.malformed_event")
        return (found,) if found else ()

    def fetched(self, channel: str, message: Mapping[str, Any], bot: str) -> tuple[Event, ...]:
        """A message from a channel's history, as its event would have been read."""
        event = {**message, "channel": channel}
        return self.read({"event": event, "authorizations": [{"user_id": bot, "is_bot": True}]})

    def _event(self, callback: EventCallback) -> Event | None:
        event, bot = callback["event"], _bot(callback)
        subtype = event.get("subtype")
        if subtype not in NOTICES:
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
        if before and _said(before) == _said(now):
            return None
        edited = self._message(event, now, bot, f":{event['ts']}")
        return edited and Edit(original=_id(event, now), message=edited)

    def _message(
        self, event: MessageEvent, message: Message, bot: str | None, version: str = ""
    ) -> Inbound | None:
        if not (user := _author(message, bot)):
            return None
        text = message.get("text") or ""
        mentioned = event["type"] == "app_mention"
        if bot and (named := re.search(rf"<@{re.escape(bot)}(?:\|[^<>]*)?>[,:]?\s*", text)):
            mentioned = True
            # "@bot yes" and "@bot /stop" must read as "yes" and "/stop".
            if not text[: named.start()].strip():
                text = text[named.end() :] or text
        text, files, forwarded = _with_shares(text, message)
        if (subtype := message.get("subtype")) not in WRITTEN:
            # Slack shows a hidden one to nobody.
            if message.get("hidden"):
                return None
            text = marks.lines(text, marks.unreadable(subtype))
        if not text and not files:
            return None
        group = not _is_direct(event["channel"])
        mentioned = group and (mentioned or message.get("parent_user_id", "") == bot)
        target, cut = self._target(event["channel"], user, message), len(text) >= MAY_BE_CUT_CHARS
        if group:
            at = float(message["ts"])
            mentioned = self._calls.reach(target.address, user, at, named=mentioned, cut=cut)
        return Inbound(
            # Not the event's id: one mention comes as two events.
            id=_id(event, message) + version,
            target=target,
            may_go_on=cut,
            sender=self.people.sender(user, _name(message)),
            text=self.people.named(text),
            group=group,
            mentioned=mentioned,
            attachments=tuple(map(_attachment, files)),
            quotes=self._quotes(event["channel"], user, message, bot or "", mentioned=mentioned),
            forwarded=forwarded,
            handle=message["ts"],
        )

    def _quotes(
        self, channel: str, user: str, message: Message, bot: str, *, mentioned: bool
    ) -> tuple[Quote, ...]:
        root, parent = message.get("thread_ts"), message.get("parent_user_id")
        if not root or root == message["ts"]:
            return ()
        if mentioned:
            return (ThreadSoFar(channel, root, message["ts"], bot).as_quote(),)
        if not _is_direct(channel) or self._threads_apart or not parent:
            return ()
        # What we send to a member is named after them, since we may not know their channel.
        return (Quote(id=f"{user if parent == bot else channel}:{root}", ours=parent == bot),)

    def _reaction(self, callback: ReactionCallback) -> Reaction | None:
        event, bot = callback["event"], _bot(callback)
        user, channel, name = event["user"], event["item"]["channel"], event["reaction"]
        if user == bot or (bot and (event.get("item_user") or bot) != bot):
            return None
        address = user if _is_direct(channel) else channel
        emoji, added = (as_emoji(name) or custom(name),), event["type"] == "reaction_added"
        return Reaction(
            id=f"reaction:{user}:{event['event_ts']}",
            target=Target(address, {"channel": channel}),
            sender=self.people.sender(user),
            to=f"{address}:{event['item']['ts']}",
            added=emoji if added else (),
            removed=() if added else emoji,
            group=not _is_direct(channel),
        )

    def _press(self, payload: BlockActions) -> Press | FormPress | None:
        # Slack also reports that a link button was opened.
        if not payload["actions"] or "url" in payload["actions"][0]:
            return None
        user, channel, action = (
            payload["user"]["id"],
            payload["channel"]["id"],
            payload["actions"][0],
        )
        press = Press(
            id=f"press:{user}:{action['action_ts']}",
            target=self._target(channel, user, payload["message"], ours=True),
            sender=self.people.sender(user, payload["user"].get("username")),
            value=action.get("value", ""),
            label=html.unescape(action["text"]["text"]) if "text" in action else None,
            group=not _is_direct(channel),
        )
        if action.get("action_id") != forms.OPENS:
            return press
        origin = forms.Origin(token=press.value, target=press.target, group=press.group)
        return FormPress.of(
            press,
            press.value,
            partial(forms.show, self._api, payload.get("trigger_id", ""), origin),
        )

    def _submission(self, payload: forms.ViewSubmission) -> Submission:
        user, view = payload["user"], payload["view"]
        origin = view["private_metadata"]
        return Submission(
            id=f"view:{view['id']}",
            target=origin.target,
            sender=self.people.sender(user["id"], user.get("username")),
            token=origin.token,
            values=forms.values_in(view),
            group=origin.group,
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
        own = apart and (direct or not self._listens)
        return Target(f"{address}:{thread}" if own else address, details)


def quote_of(message: Message, thread: ThreadSoFar) -> Quote:
    """A message of a thread. An alert from another app may be all in its attachments."""
    text, files, _ = _with_shares(message.get("text") or "", message, previews=True)
    names = [_attachment(file).name for file in files]
    deleted = message.get("subtype") == "tombstone"
    app = message.get("username") or message.get("bot_profile", {}).get("name")
    return Quote(
        text=None if deleted else with_files(text, names),
        name=app or _name(message),
        ours=message.get("user") == thread.bot,
        id=f"{thread.channel}:{message['ts']}",
        author="" if app else message.get("user") or "",
        of_thread=True,
    )


def _said(message: Message) -> str:
    return text_of(message, message.get("text") or "")


def _with_shares(
    text: str, message: Message, *, previews: bool = False
) -> tuple[str, list[SharedFile], bool]:
    """The text as typed and the files, with those of the messages that it forwards, if any."""
    text, files = text_of(message, text, previews=previews), message.get("files", [])
    shares = [each for each in message.get("attachments", ()) if each.get("is_share")]
    for share in shares:
        carried = forward(text_of(share, share.get("text") or ""), share.get("author_name"))
        text, files = f"{text}\n\n{carried}".lstrip(), [*files, *share.get("files", ())]
    return text, files, bool(shares)


def _name(message: Message) -> str | None:
    profile = message.get("user_profile", {})
    return profile.get("display_name") or profile.get("real_name") or None


def _bot(callback: EventCallback | ReactionCallback) -> str | None:
    installs = callback.get("authorizations", ())
    return next((each.get("user_id") for each in installs if each.get("is_bot")), None)


def _is_direct(channel: str) -> bool:
    return channel.startswith("D")


def _id(event: MessageEvent, message: Message) -> str:
    return f"{event['channel']}:{message['ts']}"


def _author(message: Message, bot: str | None) -> str | None:
    """The person who wrote it, if a person did."""
    user = message.get("user")
    automatic = message.get("bot_id") or user == bot or user in _SLACK_ITSELF
    return None if automatic or message.get("subtype") in NOTICES else user


def _attachment(file: SharedFile) -> Attachment:
    return Attachment(
        ref=file["id"],
        name=file.get("name") or "file",
        media_type=file.get("mimetype") or "application/octet-stream",
        size=file.get("size"),
        voice=file.get("subtype") == "slack_audio",
    )
