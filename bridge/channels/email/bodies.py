"""A mail's text and files, without the history that it quotes.

That has no standard marker, so whatever is in doubt stays: a quote with an answer under it is part
of the message. Quotes in HTML get "> ", as a plain mail's would."""

import itertools
import mimetypes
import re
from collections.abc import Iterator
from email import message_from_bytes
from email.headerregistry import HeaderRegistry
from email.message import EmailMessage, MIMEPart
from email.policy import EmailPolicy, Policy
from functools import cache
from html.parser import HTMLParser
from typing import Any, cast

from bridge.channels.email.headers import one_line, valid
from bridge.values.emoji import as_emoji
from bridge.values.json_text import json_object
from bridge.values.messages import Attachment

_MAX_PARTS = 200
_MAX_HEADER_CHARS = 1000
_GMAIL_REACTION = "text/vnd.google.email-reaction+json"
_SIGNATURES = re.compile(r"application/(?:x-)?(?:pgp|pkcs7)-signature")

_HIDDEN = {"script", "style", "title"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "table", "ul", "ol", "pre", "hr"}
_LINES = {"div", "tr", "li", "dt", "dd", "blockquote", "section", "article", "header", "footer"}

_SIGNATURE_LINES = 10
_LONGEST_MARKER = 400
_RULE = re.compile(r"\s*(?:_{10,}|-{10,})\s*")
_ORIGINAL = re.compile(
    r"(?i)\s*-{2,}\s*(?:original message|ursprüngliche nachricht|message d'origine"
    r"|mensaje original|mensagem original|messaggio originale|oorspronkelijk bericht)\s*-{2,}\s*"
)
_FIELD = re.compile(r"\*?\w[\w -]{0,20}[:：]")
_FROM = re.compile(r"(?i)\*?(?:from|von|de|da|van|från|fra|od|от|发件人|差出人) ?[:：]")
_WROTE = re.compile(
    r"(?i)@|\b(?:wrote|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|napisał|пишет)|写道"
)
_DATE = re.compile(r"\d{4}|\d:\d\d")
_SENT_FROM = re.compile(r"Sent from my [\w ]{1,20}|Get Outlook for (?:iOS|Android)\S*")


class _Bounded(EmailPolicy):
    """The header parser's time grows with the square of a header's length."""

    def header_fetch_parse(self, name: str, value: str) -> Any:
        return super().header_fetch_parse(name, value[:_MAX_HEADER_CHARS])


class _Writer(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._line: list[str] = []
        self._open = dict.fromkeys((*_HIDDEN, "pre", "blockquote"), 0)
        self._link = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._boundary(tag, 1)
        if tag == "br":
            self._end_line(even_if_empty=True)
        elif tag == "li":
            self._line.append("- ")
        elif tag in {"td", "th"}:
            self._line.append(" ")
        elif tag == "a":
            self._link = dict(attrs).get("href") or ""

    def handle_endtag(self, tag: str) -> None:
        self._boundary(tag, -1)
        if tag == "a":
            link, self._link = self._link, ""
            label = self._line[-1] if self._line else ""
            if link.startswith(("http://", "https://")) and link.rstrip("/") not in label:
                self._line.append(f" ({link})")

    def handle_data(self, data: str) -> None:
        if any(self._open[tag] for tag in _HIDDEN):
            return
        first, *rest = data.split("\n") if self._open["pre"] else [data]
        self._line.append(first)
        for line in rest:
            self._end_line(even_if_empty=True)
            self._line.append(line)

    def _boundary(self, tag: str, step: int) -> None:
        if tag in _LINES or tag in _PARAGRAPHS:
            self._end_line(even_if_empty=False)
        if tag in _PARAGRAPHS:
            self.lines.append("")
        if tag in self._open:
            self._open[tag] = max(self._open[tag] + step, 0)

    def _end_line(self, *, even_if_empty: bool) -> None:
        line, self._line = "".join(self._line), []
        line = line.rstrip() if self._open["pre"] else " ".join(line.split())
        if line or even_if_empty:
            self.lines.append(f"> {line}" if self._open["blockquote"] else line)


def parse(raw: bytes) -> EmailMessage:
    parts = itertools.count()

    def part(policy: "Policy[Any]") -> EmailMessage:
        if next(parts) > _MAX_PARTS:
            raise ValueError("too many parts")
        return EmailMessage(policy)

    policy = _Bounded(
        message_factory=cast(Any, part),
        # Or a header would be parsed again each time that it is looked at.
        header_factory=cache(HeaderRegistry()),
        refold_source="none",
        linesep="\r\n",
    )
    return cast(EmailMessage, message_from_bytes(raw, policy=policy))


def contents(message: EmailMessage) -> tuple[str, tuple[Attachment, ...]]:
    texts, files = [], []
    for part in _leaves(message):
        media_type = part.get_content_type()
        is_file = part.is_attachment() or part.get_filename()
        # A multipart leaf has lost its boundary, and mail programs show it as text.
        if media_type.startswith(("text/plain", "text/html", "multipart/")) and not is_file:
            texts.append(_text(part))
        elif not _SIGNATURES.fullmatch(media_type):
            files.append(_attachment(part))
    return "\n\n".join(filter(None, texts)), tuple(files)


def reaction(message: EmailMessage) -> str | None:
    """The emoji, if the mail is only a reaction: in Gmail's form, or in that of RFC 9078."""
    for part in message.walk():
        if part.get_content_type() == _GMAIL_REACTION:
            return as_emoji(str((json_object(_bytes(part)) or {}).get("emoji", "")))
    [first, *others] = list(_leaves(message)) or [message]
    if first.get_content_disposition() == "reaction" and not others:
        return as_emoji(_text(first))
    return None


def _leaves(part: MIMEPart) -> Iterator[MIMEPart]:
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
    elif part.get_content_subtype() != "alternative":
        for inner in part.iter_parts():
            yield from _leaves(inner)
    else:
        forms = [list(_leaves(inner)) for inner in part.iter_parts()]
        shown = next((form for form in forms if any(map(_has_text, form))), [])
        yield from shown
        # Apple Mail puts attachments in the HTML form alone.
        for form in forms:
            if form is not shown:
                yield from (p for p in form if p.get_filename() or not _is_text(p))


def _is_text(part: MIMEPart) -> bool:
    return part.get_content_maintype() == "text"


def _has_text(part: MIMEPart) -> bool:
    return _is_text(part) and bool(_bytes(part).strip())


def _bytes(part: MIMEPart) -> bytes:
    if part.is_multipart():
        return b"".join(inner.as_bytes() for inner in cast(list[MIMEPart], part.get_payload()))
    return cast(bytes | None, part.get_payload(decode=True)) or b""


def _text(part: MIMEPart) -> str:
    data, charset = _bytes(part), part.get_content_charset("utf-8")
    try:
        text = data.decode("utf-8" if charset == "us-ascii" else charset, "replace")
    except (LookupError, ValueError):
        text = data.decode(errors="replace")
    text = valid(text).replace("\r\n", "\n")
    if part.get_content_subtype() == "html":
        return html_to_text(text)
    if str(part.get_param("format")).lower() == "flowed":
        text = _unflowed(text, drops_space=str(part.get_param("delsp")).lower() == "yes")
    return text.strip("\n").rstrip()


def _unflowed(text: str, *, drops_space: bool) -> str:
    """Join the lines that the sender's program wrapped (RFC 3676). Quoted ones stay as they are."""
    pieces = []
    for line in text.split("\n"):
        wrapped = line.endswith(" ") and line != "-- " and not line.startswith(">")
        line = line.removeprefix(" ")
        pieces.append((line[:-1] if drops_space else line) if wrapped else f"{line}\n")
    return "".join(pieces)


def _attachment(part: MIMEPart) -> Attachment:
    data, media_type = _bytes(part), valid(part.get_content_type())
    name = one_line(valid(part.get_filename() or "")).replace("\\", "/").rpartition("/")[2]
    name = name or f"file{mimetypes.guess_extension(media_type) or ''}"
    return Attachment(name=name, media_type=media_type, size=len(data), data=data)


def html_to_text(html: str) -> str:
    writer = _Writer()
    # close() takes quadratic time over unfinished markup. The first <br> flushes the parser's
    # text, and the second ends the line if unfinished markup has swallowed the first.
    writer.feed(f"{html}<br>")
    writer.handle_starttag("br", [])
    return re.sub(r"\n{3,}", "\n\n", "\n".join(writer.lines)).strip()


def without_history(text: str, own_address: str) -> str:
    lines = text.split("\n")
    del lines[copy_start(lines, own_address) :]
    _drop_signature(lines)
    quoted = False
    while lines and (lines[-1].startswith(">") or not lines[-1].strip()):
        quoted |= lines.pop().startswith(">")
    if quoted:
        drop_attribution(lines)
        _drop_signature(lines)
    return "\n".join(lines).rstrip()


def copy_start(lines: list[str], own_address: str) -> int:
    """Outlook marks no lines: it copies our whole mail under a block of its headers."""
    for number, line in enumerate(lines):
        if len(line) > _LONGEST_MARKER:
            continue
        if _ORIGINAL.fullmatch(line):
            return number
        if _FROM.match(line) and own_address in line.lower():
            fields = lines[number + 1 : number + 3]
            if len(fields) == 2 and all(map(_FIELD.match, fields)):
                return number
    return len(lines)


def drop_attribution(lines: list[str]) -> None:
    """Drops "On Monday, Desk <desk@example.com> wrote:", which may be wrapped once."""
    for count in (1, 2):
        line = " ".join(lines[-count:]).rstrip()
        fits = len(line) < _LONGEST_MARKER and line.endswith((":", "："))
        if fits and _DATE.search(line) and _WROTE.search(line):
            del lines[-count:]
            return


def _drop_signature(lines: list[str]) -> None:
    while lines and (not lines[-1].strip() or _RULE.fullmatch(lines[-1][:_LONGEST_MARKER])):
        lines.pop()
    if len(lines) > 1 and _SENT_FROM.fullmatch(lines[-1].strip()):
        lines.pop()
    if "-- " in (last := lines[-_SIGNATURE_LINES:]):
        del lines[last.index("-- ") - len(last) :]
