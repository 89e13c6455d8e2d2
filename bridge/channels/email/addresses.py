"""Addresses, and our Message-IDs: a reply names one, which tells any worker what it continues.

A person's address is their mailbox in lower case, and a conversation's is `mailbox/token`.

The mailbox is part of it because anyone can copy another person's References.
"""

import hashlib
import re
from email.utils import getaddresses
from typing import NamedTuple, Self
from urllib.parse import unquote

from yarl import URL

from bridge.values.errors import InvalidRequestError
from bridge.values.limits import MAX_ADDRESS_CHARS
from bridge.values.messages import Target
from bridge.values.threads import UNVERIFIED_PREFIX

_MAX_MAILBOX_CHARS = 254
_MAX_WRITTEN_CHARS = 1000
_ATOM = r"""[^\s"(),:;<>@\[\\\]]+"""
_LOCAL = re.compile(rf'{_ATOM}|"[ !#-;=?A-\[\]-~]+"')
_DOMAIN = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_TOKEN = re.compile(r"/([0-9a-f]{16})$")
_FORM_TOKEN = "f0f0"

_HOUR_S = 3600
_PRINT = re.compile(r"\.([0-9a-f]{1,6})-([0-9a-f]{1,4})")
_OURS = re.compile(
    rf"<threadbridge\.([0-9a-f]{{16}}|0)\.(\d{{1,12}})\.(\d{{1,9}})\.\w+((?:{_PRINT.pattern}){{,2}})@",
    re.ASCII,
)


class Mailbox(NamedTuple):
    name: str
    spelling: str
    """What to send to: a server may tell Sam from sam."""


class Print(NamedTuple):
    """Enough to know a text again, and too little to tell what it said."""

    size: int
    check: int


class Stamp(NamedTuple):
    token: str
    """The conversation's. It is empty for the thread of a bare mailbox."""
    since: int = 0
    replies: int = 0
    """How many the conversation has had in the hour from `since`, this one included."""
    prints: tuple[Print, ...] = ()
    """Of the mail's own text."""

    @classmethod
    def read(cls, message_id: str) -> Self | None:
        if not (found := _OURS.match(message_id)):
            return None
        prints = (Print(int(size, 16), int(check, 16)) for size, check in _PRINT.findall(found[4]))
        return cls("" if found[1] == "0" else found[1], int(found[2]), int(found[3]), (*prints,))

    def write(self, key: str, domain: str) -> str:
        key += "".join(f".{size:x}-{check:x}" for size, check in self.prints)
        return f"<threadbridge.{self.token or 0}.{self.since}.{self.replies}.{key}@{domain}>"

    def following(self, arrived_at: int) -> "Stamp":
        if arrived_at - self.since < _HOUR_S:
            return Stamp(self.token, self.since, self.replies + 1)
        return Stamp(self.token, arrived_at, 1)


def mailbox(written: str) -> Mailbox | None:
    """The one address in a From line, or None if it has none or several."""
    if len(written) > _MAX_WRITTEN_CHARS or written.count("(") > 20 or written.count(":") > 20:
        return None
    # A name with an unquoted comma, or one that repeats the address, is read as a second entry.
    found = {address: name for name, address in getaddresses([written]) if "@" in address}
    if len(found) != 1:
        return None
    address, name = found.popitem()
    local, _, host = address.rpartition("@")
    spelling = f"{local}@{(host := domain(host))}"
    # An encoded word would be decoded into another address when it is written to a header.
    valid = _LOCAL.fullmatch(local) and local.isprintable() and "=?" not in local and host
    return Mailbox(name, spelling) if valid and len(spelling) <= _MAX_MAILBOX_CHARS else None


def domain(written: str) -> str:
    """In lower-case ASCII, or empty if it is no domain."""
    try:
        host = URL.build(host=written.removesuffix(".")).raw_host or ""
    except ValueError:
        return ""
    return host if _DOMAIN.fullmatch(host) else ""


def normal(spelling: str) -> str:
    # ASCII alone, or the Kelvin sign would make one mailbox into another.
    return spelling.encode().lower().decode()


def parse(typed: str) -> Target:
    written, token = split(typed.strip())
    if written.lower().startswith(UNVERIFIED_PREFIX):
        claimed = _one(written[len(UNVERIFIED_PREFIX) :]).spelling
        return Target(UNVERIFIED_PREFIX + normal(claimed), {"to": claimed})
    found = _one(written)
    person = normal(found.spelling)
    details = {} if person == found.spelling else {"to": found.spelling}
    return Target(join(person, token), details)


def _one(written: str) -> Mailbox:
    if written.lower().startswith("mailto:"):
        written = unquote(written[len("mailto:") :].partition("?")[0])
    if not (found := mailbox(written)):
        raise InvalidRequestError("an email address is one mailbox, such as sam@example.com")
    return found


def join(person: str, token: str) -> str:
    address = f"{person}/{token}"
    return address if token and len(address) <= MAX_ADDRESS_CHARS else person


def split(address: str) -> tuple[str, str]:
    """The mailbox and the conversation's token, which may be empty."""
    found = _TOKEN.search(address)
    return (address[: found.start()], found[1]) if found else (address, "")


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()


def token_of(message_id: str) -> str:
    return digest(message_id)[:16]


def form_token(mail_id: str) -> str:
    return _FORM_TOKEN + digest("form", mail_id)[: 16 - len(_FORM_TOKEN)]


def is_form_token(token: str) -> bool:
    return token.startswith(_FORM_TOKEN)
