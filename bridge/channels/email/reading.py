"""Reading a mail, and whether it may be answered: it is from a person, who is who it says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import structlog

from bridge.channels.email import addresses, bodies, copies, forwards, mime
from bridge.channels.email.addresses import Stamp
from bridge.channels.email.headers import Headers, decoded
from bridge.channels.email.signatures import above_marker
from bridge.values.languages import language_tag
from bridge.values.messages import (
    DeliveryReport,
    Event,
    Inbound,
    Reaction,
    Sender,
    Target,
    Unreadable,
)
from bridge.values.quotes import Quote

log = structlog.get_logger()

TOO_LARGE = "Your message is too large for me to read. Please send it with smaller attachments."
ENCRYPTED = "I cannot read encrypted mail. Please send your message again without encryption."
MALFORMED = "I could not read your message. Please send it again as plain text."
TOO_MANY = "This conversation has had many replies in a short time. Please write again in an hour."

_REFERENCES_KEPT = 20
_COPIES_SOUGHT = 5
_SUBJECT_CHARS = 300
_SEALED = {"multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"}
_RETURNED_ID = re.compile(rb"(?im)^message-id:\s{0,9}(<threadbridge\.[!-;=?-~]{1,400}>)")
_FAILED = re.compile(rb"(?im)^action:[ \t]*failed")
_STATUS = re.compile(rb"(?im)^status:[ \t]*([45]\.\d{1,3}\.\d{1,3})")

_ROBOT = re.compile(
    r"(?:mailer-daemon|postmaster|(?:no|do[-_.]?not)[-_.]?reply(?:[-+_.].*)?|bounces?(?:[-+].*)?"
    r"|owner-.*|.*-(?:request|bounces))@[^@]*"
)
_ROBOT_HEADERS = ("list-id", "list-unsubscribe", "list-post", "x-autoreply", "x-autorespond")
_BULK = {"bulk", "junk", "list", "auto_reply"}
_NO_REPLIES = {"all", "oof", "autoreply"}
_PIECE = re.compile(r'\\.|[()";]|[^\\()";]+')
_RESULT = re.compile(r"\s*(dmarc|dkim|spf)(?:/\d+)?\s*=\s*(\w+)")
_VOUCHES_FOR = {
    "dmarc": ("header.from",),
    "dkim": ("header.d", "header.i"),
    "spf": ("smtp.mailfrom",),
}


@dataclass(frozen=True, slots=True)
class Mail:
    raw: bytes
    arrived_at: int
    whole: bool = True
    """False if it is too large, and `raw` has only its start."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Reader:
    own: str
    authserv_id: str | None
    by_sender: bool
    replies_per_hour: int

    def read(self, mail: Mail) -> Event | None:
        headers = Headers(mail.raw)
        if "delivery-status" in headers.words("content-type"):
            return _bounce(mail.raw)
        # With two, a verifier and a mail program may each read a different one.
        author = addresses.mailbox(headers.first("from")) if len(headers.all("from")) == 1 else None
        reason = (
            self._ignores(headers, addresses.normal(author.spelling)) if author else "no sender"
        )
        if author is None or reason:
            log.info("email.ignored", reason=reason)
            return None
        return self._message(mail, headers, author)

    def _ignores(self, headers: Headers, person: str) -> str | None:
        if self.authserv_id and not is_authentic(headers, person, self.authserv_id):
            return "unverified sender"
        if person == self.own or any(map(Stamp.read, headers.message_ids("message-id"))):
            return "our own"
        return "automatic" if is_automatic(headers, person) else None

    def _message(self, mail: Mail, headers: Headers, author: addresses.Mailbox) -> Event | None:
        sender = Sender(
            addresses.normal(author.spelling), decoded(author.name) or None, _language(headers)
        )
        threading = _Threading(mail, headers, sender.id)
        tokens = [""] if self.by_sender else threading.tokens
        address, *aliases = dict.fromkeys(addresses.join(sender.id, token) for token in tokens)
        target = Target(address, threading.details | {"to": author.spelling})

        def unreadable(notice: str) -> Unreadable:
            return Unreadable(id=threading.id, target=target, sender=sender, notice=notice)

        # A robot that does not say it is one gets this notice once, and then silence.
        if threading.stamp.replies > self.replies_per_hour:
            return unreadable(TOO_MANY)
        if not mail.whole:
            return unreadable(TOO_LARGE)
        try:
            message = mime.Part(mail.raw)
            if message.media_type in _SEALED:
                return unreadable(ENCRYPTED)
            body = bodies.contents(message)
            emoji = bodies.reaction(message) if threading.parent else None
        except Exception as error:
            # The standard library's parser raises errors of many kinds on broken MIME.
            log.warning("email.malformed", error=type(error).__name__)
            return unreadable(MALFORMED)
        if emoji:
            to = threading.parent
            return Reaction(id=threading.id, target=target, sender=sender, to=to, added=(emoji,))
        text, forwarded = self._said(body, threading)
        if not text and not body.files:
            return None
        return Inbound(
            id=addresses.digest(threading.id, text),
            target=target,
            sender=sender,
            text=text,
            attachments=tuple(body.files),
            aliases=tuple(aliases),
            # The copy under it is cut, and may have what has since been redacted.
            quotes=(Quote(id=threading.parent, ours=True),)
            if Stamp.read(threading.parent) and not threading.forwards
            else (),
            forwarded=forwarded,
        )

    def _said(self, body: bodies.Body, threading: "_Threading") -> tuple[str, bool]:
        """Also whether it has a forward."""
        text = body.text
        # Some providers replace our Message-ID, but a quote of ours still names our address.
        answers_us = threading.answers_us or (
            threading.ancestors and f"{self.own}>" in text.lower()
        )
        if is_reply := answers_us and not threading.forwards:
            own = copies.without_ours(text, threading.sent, self.own)
            text = own or ("" if body.files or body.notes or body.mails else text)
        if text.startswith("/"):
            text = above_marker(text)
        carried = forwards.marked(text, said_to_be=threading.forwards and not body.mails)
        text = bodies.joined(carried or text, body)
        # What is forwarded, or quoted from other people, is news to the agent.
        if threading.subject and not is_reply and not text.startswith("/"):
            text = f"Subject: {threading.subject}\n\n{text}".rstrip()
        return text, bool(carried or body.mails)


class _Threading:
    """Where a mail stands in its conversation."""

    def __init__(self, mail: Mail, headers: Headers, person: str) -> None:
        own_id = headers.message_ids("message-id")[:1]
        named = headers.message_ids("references") + headers.message_ids("in-reply-to")[:1]
        self.ancestors = list(dict.fromkeys(named))
        self.subject = decoded(headers.first("subject"))[:_SUBJECT_CHARS]
        self.parent = "".join(headers.message_ids("in-reply-to")[:1])
        self.forwards = bool(
            forwards.SUBJECT.match(self.subject) or "x-forwarded-message-id" in headers
        )
        # Not the UID, which changes when the mailbox is rebuilt or the mail is delivered twice.
        name = own_id or [str(mail.arrived_at), *headers.all("received"), str(len(mail.raw))]
        self.id = addresses.digest(person, self.subject, headers.first("date"), *name)
        stamps = list(filter(None, map(Stamp.read, reversed(self.ancestors))))
        ours = next(iter(stamps), None)
        # Our mails quote nothing, so an answer to one can copy no other.
        copied = [parent] if (parent := Stamp.read(self.parent)) else stamps[:_COPIES_SOUGHT]
        self.sent = [stamp.prints for stamp in copied if stamp.prints]
        self.answers_us = ours is not None
        chain = self.ancestors + own_id
        root = ours or Stamp(addresses.token_of(chain[0] if chain else self.id))
        self.stamp = root.following(mail.arrived_at)
        # Some programs name only the parent, so each mail's id must lead to the conversation.
        others = (each for each in chain[-2:] if not Stamp.read(each))
        self.tokens = [root.token, *map(addresses.token_of, others)]
        kept = chain[:1] + chain[1:][-_REFERENCES_KEPT:]
        self.details = {
            "subject": self.subject,
            "parent": "".join(own_id),
            "references": " ".join(kept),
            "since": str(self.stamp.since),
            "replies": str(self.stamp.replies),
        }


def _language(headers: Headers) -> str | None:
    """The first of those that the mail says it is written in, or else that its writer reads."""
    named = headers.words("content-language") + headers.words("accept-language")
    return next(filter(None, map(language_tag, named)), None)


def _bounce(raw: bytes) -> DeliveryReport | None:
    """Only someone who was sent a mail knows its Message-ID, so a bounce needs no other proof."""
    returned, failed = _RETURNED_ID.search(raw), _FAILED.search(raw)
    if not returned or not failed:
        return None
    status = _STATUS.search(raw)
    reason = f"the mail bounced with status {status[1].decode()}" if status else "the mail bounced"
    return DeliveryReport(provider_id=returned[1].decode(), status="failed", reason=reason)


def is_automatic(headers: Headers, sender: str) -> bool:
    return bool(
        headers.words("auto-submitted")[:1] not in ([], ["no"])
        or headers.first("return-path").replace(" ", "") == "<>"
        or headers.words("content-type")[:1] == ["multipart/report"]
        or _BULK.intersection(headers.words("precedence"))
        or _NO_REPLIES.intersection(headers.words("x-auto-response-suppress"))
        or any(name in headers for name in _ROBOT_HEADERS)
        or _ROBOT.fullmatch(sender)
    )


def is_authentic(headers: Headers, sender: str, authserv_id: str) -> bool:
    """Whether our own provider found that the mail comes from the sender's domain."""
    found, domain = verdicts(headers, authserv_id), sender.rpartition("@")[2]
    if any((method, result) == ("dmarc", "fail") for method, result, _ in found):
        return False
    # A domain with no DMARC record can still sign its mail, or list its servers.
    return any(result == "pass" and _is_within(domain, about) for _, result, about in found)


def verdicts(headers: Headers, authserv_id: str) -> list[tuple[str, str, str]]:
    """A sender can add verdicts too, but only below the provider's, so the first ones count."""
    for header in headers.all("authentication-results"):
        server, *clauses = _clauses(header.lower())
        if not _is_within(next(iter(server.split()), ""), authserv_id.lower()):
            break
        if found := list(_results(clauses)):
            return found
    return []


def _results(clauses: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each method, its result and the domain that it is about."""
    for clause in clauses:
        if found := _RESULT.match(clause):
            facts = dict(word.partition("=")[::2] for word in reversed(clause.split()))
            about = next((facts[key] for key in _VOUCHES_FOR[found[1]] if key in facts), "")
            yield found[1], found[2], addresses.domain(about.rpartition("@")[2])


def _clauses(header: str) -> list[str]:
    """Comments and quoted strings repeat what the sender wrote, so they can hold no syntax."""
    clauses: list[list[str]] = [[]]
    depth, quoted = 0, False
    for piece in _PIECE.findall(header):
        if piece == '"' and not depth:
            quoted = not quoted
        elif quoted:
            clauses[-1].append(re.sub(r"[\s=]", "_", piece))
        elif piece in "()":
            depth = depth + 1 if piece == "(" else max(depth - 1, 0)
            clauses[-1].append(" ")
        elif piece == ";" and not depth:
            clauses.append([])
        elif not depth:
            clauses[-1].append(piece)
    return ["".join(clause) for clause in clauses]


def _is_within(name: str, domain: str) -> bool:
    return bool(domain) and (name == domain or name.endswith(f".{domain}"))
