"""Reading a mail into an event, and finding its conversation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from bridge.channels.email import addresses, authors, bodies, copies, forwards, mime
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
from bridge.values.quotes import Quote, forward
from bridge.values.threads import UNVERIFIED_PREFIX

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
    relays: Mapping[str, authors.Relay] = field(default_factory=dict)

    def read(self, mail: Mail) -> Event | None:
        headers = Headers(mail.raw)
        if "delivery-status" in headers.words("content-type"):
            return _bounce(mail.raw)
        origin = authors.origin(headers, self.own, self.authserv_id, self.relays)
        if isinstance(origin, str):
            log.info("email.ignored", reason=origin)
            return None
        return self._message(mail, headers, *origin)

    def _message(
        self, mail: Mail, headers: Headers, author: addresses.Mailbox, form: str = ""
    ) -> Event | None:
        person, name = addresses.normal(author.spelling), decoded(author.name) or None
        # Anyone can type any address into a form. So its visitor is another sender than that
        # mailbox, and begins a conversation which only the mailbox's owner can continue.
        sender = Sender(UNVERIFIED_PREFIX + person if form else person, name, _language(headers))
        threading = _Threading(mail, headers, sender.id, from_form=bool(form))
        tokens = threading.tokens
        if self.by_sender and not addresses.is_form_token(tokens[0]):
            tokens = [""]
        address, *aliases = dict.fromkeys(addresses.join(person, token) for token in tokens)
        if form and address == person:
            log.info("email.ignored", reason="address too long")
            return None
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
        if form:
            text, forwarded = forward(text, form), True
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

    def __init__(self, mail: Mail, headers: Headers, person: str, *, from_form: bool) -> None:
        own_id = headers.message_ids("message-id")[:1]
        parents = [] if from_form else headers.message_ids("in-reply-to")[:1]
        named = [] if from_form else headers.message_ids("references") + parents
        self.ancestors = list(dict.fromkeys(named))
        self.subject = decoded(headers.first("subject"))[:_SUBJECT_CHARS]
        self.parent = "".join(parents)
        self.forwards = bool(
            forwards.SUBJECT.match(self.subject) or "x-forwarded-message-id" in headers
        )
        # Not the UID, which changes when the mailbox is rebuilt or the mail is delivered twice.
        name = own_id or [str(mail.arrived_at), *headers.all("received"), str(len(mail.raw))]
        self.id = addresses.digest(person, self.subject, headers.first("date"), *name)
        if from_form:
            # Its owner never saw this id, and an answer that named it could join two threads.
            own_id = []
        stamps = list(filter(None, map(Stamp.read, reversed(self.ancestors))))
        ours = next(iter(stamps), None)
        # Our mails quote nothing, so an answer to one can copy no other.
        copied = [parent] if (parent := Stamp.read(self.parent)) else stamps[:_COPIES_SOUGHT]
        self.sent = [stamp.prints for stamp in copied if stamp.prints]
        self.answers_us = ours is not None
        chain = self.ancestors + own_id
        token_of = addresses.form_token if from_form else addresses.token_of
        root = ours or Stamp(token_of(chain[0] if chain else self.id))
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
