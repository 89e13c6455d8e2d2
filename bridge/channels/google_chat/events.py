"""What Chat's interaction events mean. It calls nothing.

A direct message's address is the person's `users/…` name, so that it can be typed, allowed and
erased by that. A named space's is the thread, and a group chat's the space.
"""

from collections.abc import Mapping
from typing import Any

import structlog
from pydantic import ValidationError

from bridge.channels.google_chat import content, forms
from bridge.channels.google_chat.payloads import INTERACTION, Interaction, Message, Space
from bridge.channels.marks import UNREADABLE
from bridge.values.errors import InvalidRequestError
from bridge.values.frozen import replace
from bridge.values.languages import language_tag
from bridge.values.messages import Edit, Event, Inbound, Press, Sender, Submission, Target
from bridge.values.quotes import Quote, forward, with_files

log = structlog.get_logger()

ADD_ON_TYPES = {
    "messagePayload": "MESSAGE",
    "buttonClickedPayload": "CARD_CLICKED",
    "appCommandPayload": "APP_COMMAND",
    "addedToSpacePayload": "ADDED_TO_SPACE",
    "removedFromSpacePayload": "REMOVED_FROM_SPACE",
    "widgetUpdatedPayload": "WIDGET_UPDATED",
}
WORDLESS = {"REMOVED_FROM_SPACE", "WIDGET_UPDATED", "APP_HOME", "SUBMIT_FORM"}
"""The last three come only from widgets and home pages that we never send."""
BEFORE = "before "
"""With a time, it is the id of a quote that a worker replaces with the thread until then."""


class Reader:
    def __init__(self, *, reads_threads: bool) -> None:
        self._reads_threads = reads_threads

    def read(self, body: Mapping[str, Any] | None) -> tuple[Event, ...]:
        given = _in_one_shape(body or {})
        if given["type"] in WORDLESS:
            return ()
        try:
            event = INTERACTION.validator.validate_python(given)
        except ValidationError:
            log.warning("google_chat.malformed_event")
            return ()
        return self._events(event)

    def _events(self, event: Interaction) -> tuple[Event, ...]:
        user, command = event["user"], event.get("appCommandMetadata", {})
        # We open no dialog, but a command that is set to open one is still its sender's words.
        in_dialog = event.get("dialogEventType") in ("SUBMIT_DIALOG", "CANCEL_DIALOG")
        if in_dialog or user.get("type") == "BOT" or not user.get("name"):
            return ()
        if event["type"] == "CARD_CLICKED":
            return (_press(event),)
        message = event.get("message")
        if command and (not message or command.get("appCommandType") == "MESSAGE_ACTION"):
            return (_command(event),)
        if not message:
            if event["type"] != "ADDED_TO_SPACE":
                log.warning("google_chat.unknown_event")
            return ()
        inbound = self._message(event, message)
        if (edited_at := message.get("lastUpdateTime")) in (None, message.get("createTime")):
            return (inbound,)
        # It is new to us if the edit added the mention. Intake drops whichever does not apply.
        edit = replace(inbound, id=f"{inbound.id}:{edited_at}")
        return inbound, Edit(original=inbound.id, message=edit)

    def _message(self, event: Interaction, message: Message) -> Inbound:
        text, called = _without_call(message)
        text, files = content.read(message, text)
        target, group = _target(event, message), _is_group(event)
        quoted = message.get("quotedMessageMetadata", {})
        snapshot = quoted.get("quotedMessageSnapshot", {})
        quotes: tuple[Quote, ...] = ()
        if forwarded := quoted.get("quoteType") == "FORWARD":
            words, carried = content.read(snapshot, snapshot.get("text", ""))
            text = f"{text}\n\n{forward(words, snapshot.get('sender'))}".lstrip()
            files += carried
        elif quoted:
            said, name = snapshot.get("text") or None, snapshot.get("sender")
            quotes = (Quote(id=message_id(quoted.get("name", "")), text=said, name=name),)
        if not quotes and message.get("threadReply") and "thread" in target.details:
            quotes = (self._thread_so_far(target, message),)
        return Inbound(
            id=message_id(message["name"]),
            target=target,
            sender=_sender(event),
            text=text or ("" if files else UNREADABLE),
            group=group,
            # All else that Chat passes on from a space has called the app.
            mentioned=group and (called or "matchedUrl" not in message),
            attachments=files,
            quotes=quotes,
            forwarded=forwarded,
        )

    def _thread_so_far(self, target: Target, message: Message) -> Quote:
        space, thread = target.details["space"], target.details["thread"]
        apart = target.address.endswith(f"/threads/{thread}")
        if apart and self._reads_threads and "createTime" in message:
            return Quote(id=BEFORE + message["createTime"], of_thread=True)
        # A thread's first message has the thread's id twice.
        return Quote(id=message_id(f"{space}/messages/{thread}.{thread}"), of_thread=apart)


def message_id(name: str) -> str:
    """`spaces/A/messages/B.C` is `A:B.C`."""
    return name.removeprefix("spaces/").replace("/messages/", ":")


def quote_of(message: Message, *, of_thread: bool) -> Quote:
    text, files = content.read(message, message.get("text", ""))
    author = message.get("sender", {})
    return Quote(
        text=with_files(text, [file.name for file in files]) or None,
        name=author.get("displayName"),
        id=message_id(message["name"]),
        author="" if author.get("type") == "BOT" else author.get("name", ""),
        of_thread=of_thread,
    )


def _in_one_shape(body: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(body.get("type"), str):
        return body
    if not isinstance(chat := body.get("chat"), dict):
        raise InvalidRequestError("the body is not a Google Chat event")
    for key, payload in chat.items():
        if key.endswith("Payload") and isinstance(payload, dict):
            common = body.get("commonEventObject", {})
            return {**chat, **payload, "type": ADD_ON_TYPES.get(key, key), "common": common}
    return {"type": "APP_HOME"}


def _without_call(message: Message) -> tuple[str, bool]:
    """A mention at the start is left out, so that "@Desk /stop" reads as "/stop"."""
    text, called = message.get("text", ""), False
    for annotation in message.get("annotations", ()):
        user = annotation.get("userMention", {}).get("user", {})
        if user.get("type") == "BOT" and not called:
            called, call = True, f"@{user.get('displayName')}"
            if (start := text.lstrip()).startswith(call):
                text = start.removeprefix(call).lstrip(",:").lstrip() or text
    return text, called


def _press(event: Interaction) -> Press | Submission:
    common, message = event.get("common", {}), event.get("message")
    listed = event.get("action", {}).get("parameters", ())
    given = {each.get("key", ""): each.get("value", "") for each in listed}
    given |= common.get("parameters", {})
    # A message of ours at the top level was sent to the space as a whole.
    target = _target(event, message, in_thread=bool(message and _is_reply(message)))
    sender, group = _sender(event), _is_group(event)
    if form := given.get("form"):
        values = forms.values_in(common.get("formInputs", {}))
        name = _event_id(event, form)
        return Submission(
            id=name, target=target, sender=sender, token=form, values=values, group=group
        )
    token, label = given.get("token", ""), given.get("label") or "[A button with no label]"
    name = _event_id(event, token)
    return Press(id=name, target=target, sender=sender, value=token, label=label, group=group)


def _command(event: Interaction) -> Inbound:
    """One from a menu, which has a number and no words. It may be about someone's message."""
    number, about = event.get("appCommandMetadata", {}).get("appCommandId", 0), event.get("message")
    return Inbound(
        id=_event_id(event, str(number)),
        target=_target(event, about),
        sender=_sender(event),
        text=f"[Command {number}, from the app's menu]",
        group=_is_group(event),
        mentioned=_is_group(event),
        quotes=(quote_of(about, of_thread=False),) if about else (),
    )


def address_of(space: Space, person: str, message: str) -> str:
    """Of a message that is known only by its name, which starts with its thread's id."""
    thread = message.rpartition("/")[2].partition(".")[0]
    event = Interaction(type="MESSAGE", space=space, user={"name": person})
    return _target(event, Message(name=message, thread={"name": thread})).address


def _event_id(event: Interaction, what: str) -> str:
    user = event["user"].get("name")
    return f"{event['space']['name']}:{user}:{event.get('eventTime')}:{what}"


def _sender(event: Interaction) -> Sender:
    user, locale = event["user"], event.get("common", {}).get("userLocale")
    claims = {"email": user["email"]} if "email" in user else {}
    return Sender(user["name"], user.get("displayName"), language_tag(locale), claims)


def _is_group(event: Interaction) -> bool:
    # An app may also be called in the direct messages of two people.
    return not event["space"].get("singleUserBotDm")


def _is_reply(message: Message) -> bool:
    thread, dot, own = message["name"].rpartition("/")[2].partition(".")
    return message.get("threadReply", bool(dot) and thread != own)


def _target(event: Interaction, message: Message | None, *, in_thread: bool = True) -> Target:
    space, group = event["space"], _is_group(event)
    name = (message if message and "thread" in message else event).get("thread", {}).get("name", "")
    thread = name.rpartition("/")[2] if in_thread else ""
    address = space["name"] if group else event["user"]["name"]
    threaded = (
        group
        and space.get("spaceType", "SPACE") == "SPACE"
        and space.get("spaceThreadingState") != "UNTHREADED_MESSAGES"
    )
    if thread and (threaded or (message and _is_reply(message))):
        details = {"space": space["name"], "thread": thread}
        return Target(f"{address}/threads/{thread}" if threaded else address, details)
    return Target(address, {"space": space["name"]})
