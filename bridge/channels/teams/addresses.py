"""Where a conversation is.

A direct chat's address is the person's Entra object id, so that it can be typed, allowed and erased
by that id. A group chat's is its own id. A channel's is its id and the thread's, where the reply
goes; on a route that listens, it is the channel alone.
"""

import re
from urllib.parse import parse_qs, unquote

from bridge.values.errors import InvalidRequestError
from bridge.values.messages import Target

GUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
IN_THREAD = ";messageid="

_PERSON = re.compile(rf"(?i)(?:8:orgid:)?\{{?({GUID})\}}?")
_GUEST = re.compile(r"29:[\w=-]+", re.ASCII)
_GROUP = re.compile(r"(19:[\w=.-]+@thread\.\w+)(?:(?:\s*:\s*|;messageid=|/)(\d+))?", re.ASCII)
_LINK = re.compile(r"(?i)https://[\w.-]+/l/(?:channel|chat|message|team)/([^?]+)\??(.*)")


def target(typed: str) -> Target:
    typed = typed.strip()
    if person := _PERSON.fullmatch(typed):
        return Target(person[1].lower())
    if _GUEST.fullmatch(typed):
        return Target(typed)
    if link := _LINK.fullmatch(typed):
        # Only a link to a message in a channel has a parent, which is the thread.
        chat, parent = link[1].partition("/")[0], parse_qs(link[2]).get("parentMessageId", [])
        typed = ":".join([chat, *parent[:1]])
    if group := _GROUP.fullmatch(unquote(typed)):
        return Target(":".join(filter(None, group.groups())))
    raise InvalidRequestError(
        "a Teams address is a person's Entra object id, or the id (19:…@thread.…) or the link of "
        "a channel or a group chat; names and mail addresses are not looked up"
    )


def person(account_id: str) -> str:
    """The sender's id that an account's id stands for, as far as it says."""
    found = _PERSON.fullmatch(account_id)
    return found[1].lower() if found else account_id


def is_group(target: Target) -> bool:
    return target.address.startswith("19:")


def chat_and_thread(target: Target) -> tuple[str, str]:
    name, at, rest = target.address.partition("@")
    domain, _, thread = rest.partition(":")
    return name + at + domain, thread


def message_name(target: Target, message: str) -> str:
    """Teams numbers messages by the millisecond, so a number is unique only in its chat."""
    return f"{chat_and_thread(target)[0]}:{message}"
