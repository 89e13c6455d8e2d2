"""Who wrote a mail, and whether it may be answered: it is from a person, who is who it says.

A relay is an address of the company's own that passes people's mail on.
"""

import re
from collections.abc import Mapping
from email.utils import getaddresses
from typing import Literal, NamedTuple

from bridge.channels.email import verdicts
from bridge.channels.email.addresses import Mailbox, Stamp, mailbox, normal
from bridge.channels.email.headers import Headers

Relay = Literal["google-group", "list", "form"]

_ROBOT = re.compile(
    r"(?:mailer-daemon|postmaster|(?:no|do[-_.]?not)[-_.]?reply(?:[-+_.].*)?|bounces?(?:[-+].*)?"
    r"|owner-.*|.*-(?:request|bounces))@[^@]*"
)
_LIST_HEADERS = ("list-id", "list-unsubscribe", "list-post")
_NO_REPLIES = {"all", "oof", "autoreply"}
_READ_CHARS = 4000


class Origin(NamedTuple):
    author: Mailbox
    form: str = ""
    """The address of the form that they filled in. Nothing then shows that they are who it says."""


def origin(
    headers: Headers, own: str, authserv_id: str | None, relays: Mapping[str, Relay]
) -> Origin | str:
    """Or else the reason for ignoring the mail."""
    group = next((each for each in relays if _came_through(headers, each, relays[each])), "")
    author = _named(headers, "from")
    # A list puts itself in place of an author whose domain forbids passing its mail on.
    if author and normal(author.spelling) == group:
        author = _named(headers, "x-original-from") or _named(headers, "reply-to")
    if not author or (person := normal(author.spelling)) == group:
        return "no sender"
    if authserv_id and not _is_verified(headers, person, own, authserv_id, group, relays):
        return "unverified sender"
    form = ""
    if relays.get(person) == "form" and (visitor := _named(headers, "reply-to")):
        form, author, person = person, visitor, normal(visitor.spelling)
    if person == own or any(map(Stamp.read, headers.message_ids("message-id"))):
        return "our own"
    if person in relays or _ROBOT.fullmatch(person) or _is_automatic(headers, group, form):
        return "automatic"
    return Origin(author, form)


def _named(headers: Headers, name: str) -> Mailbox | None:
    # With two, a verifier and a mail program may each read a different one.
    return mailbox(headers.first(name)) if len(headers.all(name)) == 1 else None


def _came_through(headers: Headers, address: str, kind: Relay) -> bool:
    if kind == "form":
        return False
    if any(name in headers for name in _LIST_HEADERS):
        names = f"{headers.first('list-id')} {headers.first('list-post')}".lower()
        return f"<{address.replace('@', '.')}>" in names or f"<mailto:{address}>" in names
    # Exchange's groups do not name themselves.
    written = (headers.first(name)[:_READ_CHARS] for name in ("to", "cc"))
    recipients = getaddresses([each for each in written if each and each.count("(") <= 20])
    return address in (normal(each) for _, each in recipients)


def _is_verified(
    headers: Headers, person: str, own: str, server: str, group: str, relays: Mapping[str, Relay]
) -> bool:
    """By our provider's verdict on the author, or else by a Google group's."""
    author = _named(headers, "from")
    if author and normal(author.spelling) == person:
        if verdicts.is_authentic(headers, person, server):
            return True
        if verdicts.is_from_colleague(headers, person, own, server):
            return True
    return relays.get(group) == "google-group" and verdicts.group_vouches(
        headers, group, person, server
    )


def _is_automatic(headers: Headers, group: str, form: str) -> bool:
    """The marks that a relay puts on all that it passes on do not count."""
    submitted = set(headers.words("auto-submitted")[:1]) - {"no"}
    precedence = set(headers.words("precedence"))
    if (
        submitted - ({"auto-generated"} if form else set())
        or headers.first("return-path").replace(" ", "") == "<>"
        or headers.words("content-type")[:1] == ["multipart/report"]
        or precedence & {"junk", "auto_reply"}
        or "x-autoreply" in headers
        or "x-autorespond" in headers
    ):
        return True
    return not (group or form) and bool(
        precedence & {"bulk", "list"}
        or _NO_REPLIES.intersection(headers.words("x-auto-response-suppress"))
        or any(name in headers for name in _LIST_HEADERS)
    )
