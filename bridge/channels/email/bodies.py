"""What a mail program would show of a mail: its text, its files and the mails attached to it."""

import re
from dataclasses import dataclass, field

from bridge.channels.email import calendars
from bridge.channels.email.headers import Headers, decoded
from bridge.channels.email.mime import MAIL, Part, TooComplex
from bridge.channels.email.pages import ADDED, html_to_text
from bridge.values.emoji import as_emoji
from bridge.values.json_text import json_object
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import Attachment
from bridge.values.quotes import clip, forward

PACKED = "[Outlook packed part of this mail into the attached winmail.dat, which was not read]"
TOO_LARGE = "[The HTML of this mail is too large to read]"

_GMAIL_REACTION = "text/vnd.google.email-reaction+json"
# The first few say who signed, and the last ones repeat the text for a watch or a web page.
_UNSHOWN = re.compile(r"application/(?:x-)?(?:pgp|pkcs7)-signature|text/(?:watch-|x-amp-)html")
_PACKED = {"application/ms-tnef", "application/vnd.ms-tnef"}
_META_CHARSET = re.compile(rb"""(?i)<meta[^<>]{1,200}charset=["']?([\w.:-]+)""")
# Emoji, and the letters of scripts that have no spaces, count one by one. So does a stroke.
_WORD = re.compile(r"[^\W_\u0e00-\U0001faff]+|[\u0e00-\u1fff\u2600-\ud7ff\U0001f000-\U0001faff]|~~")
_LINK = re.compile(r"https?://\S+")
_SHOWN_HEADERS = ("From", "Date", "Subject", "To", "Cc")
_MOST_TAGS = 100_000
_MAIL_CHARS = 30_000
# Leaves room for the subject.
_MOST_CHARS = MAX_TEXT_CHARS - 1000


@dataclass(slots=True)
class Body:
    texts: list[str] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What other parts say, such as a calendar's."""
    mails: list[str] = field(default_factory=list)
    """The attached ones, each marked as a forward."""

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, self.texts))


def contents(message: Part) -> Body:
    body = Body()
    _add(message, body)
    return body


def joined(text: str, body: Body) -> str:
    """`text`, and under it as much of the notes and attached mails as a message has room for."""
    more = "\n\n".join([*dict.fromkeys(body.notes), *body.mails])
    more = clip(more, max(_MOST_CHARS - len(text), 100))
    return "\n\n".join(filter(None, [text, more]))


def reaction(message: Part) -> str | None:
    """The emoji, if the mail is only a reaction: in Gmail's form, or in that of RFC 9078."""
    leaves = [part for part in message.walk() if not part.parts]
    for part in leaves:
        if part.media_type == _GMAIL_REACTION:
            return as_emoji(str((json_object(part.data) or {}).get("emoji", "")))
    if len(leaves) == 1 and leaves[0].disposition == "reaction":
        return as_emoji(_text(leaves[0]))
    return None


def _add(part: Part, body: Body) -> None:
    kind, name = part.media_type, part.given_name.lower()
    is_file = part.disposition == "attachment" or bool(name)
    if part.parts and kind == "multipart/alternative":
        _add_one_of(part.parts, body)
    elif part.parts:
        for each in part.parts:
            _add(each, body)
    elif kind in {MAIL, "message/global"} or name.endswith(".eml"):
        _add_mail(part, body)
    elif kind == "text/html" and not is_file and part.data.count(b"<") > _MOST_TAGS:
        body.notes.append(TOO_LARGE)
        body.files.append(_attachment(part))
    # A multipart with no parts has lost its boundary, and mail programs show it as text.
    elif kind.startswith(("text/plain", "text/html", "multipart/")) and not is_file:
        body.texts.append(_text(part))
    elif not _UNSHOWN.fullmatch(kind):
        events = calendars.described(part.text()) if kind == "text/calendar" else []
        body.notes += [PACKED] if kind in _PACKED or name == "winmail.dat" else events
        if is_file or not events:
            body.files.append(_attachment(part))


def _add_one_of(parts: list[Part], body: Body) -> None:
    """Mail programs show the last form. An earlier one is plainer, but may be a mere stand-in."""
    forms = [contents(each) for each in parts]
    shown, *later = [form.text for form in forms if form.text.strip()] or [""]
    for text in later:
        plain, rich = _words(shown), _words(text)
        if not rich <= plain:
            # If they say different things, either may be the stand-in.
            shown = text if 2 * len(plain & rich) >= len(plain) else f"{text}\n\n{shown}"
    body.texts.append(shown)
    for part, form in zip(parts, forms, strict=True):
        # Apple Mail puts attachments in the HTML form alone.
        if part.given_name or not (shown and part.media_type.startswith("text/")):
            body.files += [each for each in form.files if each not in body.files]
        body.notes += form.notes
        body.mails += form.mails


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_LINK.sub("", ADDED.sub("", text[: 2 * MAX_TEXT_CHARS])).casefold()))


def _add_mail(part: Part, body: Body) -> None:
    """It stays a file only if its text does not show all of it."""
    try:
        mail = part.as_mail()
        inner = contents(mail)
    except TooComplex:
        body.mails.append(forward(""))
        body.files.append(_attachment(part))
        return
    headers = Headers(mail.head)
    head = [f"{n}: {decoded(value)}" for n in _SHOWN_HEADERS if (value := headers.first(n.lower()))]
    text = "\n".join([*head, "", joined(inner.text, inner)]).strip()
    body.mails.append(forward(clip(text, _MAIL_CHARS)))
    body.files += inner.files
    if len(text) > _MAIL_CHARS or sum(map(len, body.mails)) + len(body.text) > _MOST_CHARS:
        body.files.append(_attachment(part))


def _text(part: Part) -> str:
    if part.media_type == "text/html":
        declared = _META_CHARSET.search(part.data, 0, 2048)
        return html_to_text(part.text(declared[1].decode() if declared else ""))
    text = part.text()
    if part.parameter("format").lower() == "flowed":
        text = _unflowed(text, drops_space=part.parameter("delsp").lower() == "yes")
    return text.strip("\n").rstrip()


def _unflowed(text: str, *, drops_space: bool) -> str:
    """Join the lines that the sender's program wrapped (RFC 3676). Quoted ones stay as they are."""
    pieces, lines = [], text.split("\n")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        apart = any(each.startswith(">") or each == "-- " for each in (line, following))
        line = line.removeprefix(" ")
        wrapped = line.endswith(" ") and not apart
        pieces.append((line[:-1] if drops_space else line) if wrapped else f"{line}\n")
    return "".join(pieces)


def _attachment(part: Part) -> Attachment:
    data = part.data
    return Attachment(name=part.name, media_type=part.media_type, size=len(data), data=data)
