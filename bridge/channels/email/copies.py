"""Cutting the copy of our own mail from an answer to it.

People type their answers into that copy, and nothing marks them. So our Message-ID has prints of
what the mail said, and only lines that still match one are cut.
"""

import binascii
import itertools
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from bridge.channels.email.addresses import Print
from bridge.channels.email.pages import ADDED, html_to_text

_MOST_CHARS = 2_000_000
_MOST_TRIES = 200
_HEAD_LINES = 12
_WRAPPED_CHARS = 60
# What changes when a mail program quotes, wraps or restyles a text.
_LAYOUT = re.compile(r"[^\S\n]+|[-*_>|/~`#=•·◦─│┼–—\u00ad\u200b-\u200f\ufe0f\ufeff]+")
_SAFE_LINK = re.compile(r"https://\w+\.safelinks\.protection\.outlook\.com/\?url=([^&\s]+)[\w&=%]*")
_WARNING = re.compile(
    r"(?i)\W*(?:external(?: e?-?mail| sender)?\W*$|(?:you don.t|some people who) [\w ’']*often get"
    r"|(?:\w+\W+){0,2}this (?:e-?mail|message) (?:originated|came|is|was sent) from outside)"
)
_ABOVE_FROM = re.compile(r"(?i)(?:date|subject|to):")
_SUBJECT = re.compile(r"(?i)\*?(?:subject|betreff|objet|asunto|assunto|oggetto|onderwerp) ?:")
_BELOW_SUBJECT = re.compile(r"(?i)\*?(?:date|datum|fecha|data|sent|to|an|à|para|cc|importance) ?:")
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


def prints_of(text: str, html: str) -> tuple[Print, ...]:
    """A mail program may copy either form."""
    forms = [text, html_to_text(html)] if html else [text]
    squeezed = dict.fromkeys(b"".join(_squeezed(form)) for form in forms)
    return tuple(Print(len(each), binascii.crc_hqx(each, 0)) for each in squeezed)


def without_ours(text: str, sent: Sequence[Sequence[Print]], own_address: str) -> str:
    """`sent` has the prints of each of our mails that it may copy."""
    if len(text) > _MOST_CHARS:
        return text
    lines = text.split("\n")
    for prints in sent:
        if found := _copy(lines, prints, own_address):
            above, below = lines[: found.start], lines[found.stop :]
            _drop_head(above, own_address)
            below = list(itertools.dropwhile(_is_blank, below))
            lines = [*above, "", *below] if above else below
    if not sent:
        _drop_marked_quote(lines, len(lines))
        if "-- " in lines:
            _drop_marked_quote(lines, lines.index("-- "))
    _drop_blanks(lines)
    if len(lines) > 1 and _SENT_FROM.fullmatch(ADDED.sub("", lines[-1]).strip()):
        lines.pop()
    return "\n".join(lines).rstrip()


def _squeezed(text: str) -> list[bytes]:
    """Line for line, what no mail program changes."""
    text = ADDED.sub(lambda found: "\n" * found[0].count("\n"), text)
    text = _SAFE_LINK.sub(lambda found: unquote(found[1]).replace("\n", ""), text)
    return _LAYOUT.sub("", text).casefold().encode(errors="replace").split(b"\n")


def _copy(lines: list[str], prints: Sequence[Print], own_address: str) -> range | None:
    squeezed, head = _squeezed("\n".join(lines)), copy_start(lines, own_address)
    whole, offsets = b"".join(squeezed), [0, *itertools.accumulate(map(len, squeezed))]
    # The last line to end at each offset, so that a link's target goes with its text.
    ends = {offset: number for number, offset in enumerate(offsets)}

    def fitting(size: int) -> Iterator[range]:
        for number, line in enumerate(lines):
            copied = number > head or line.startswith(">")
            if copied and squeezed[number] and offsets[number] + size in ends:
                yield range(number, ends[offsets[number] + size])

    for size, check in sorted(prints, reverse=True):
        for span in itertools.islice(fitting(size), _MOST_TRIES if size else 0):
            if binascii.crc_hqx(whole[offsets[span.start] : offsets[span.stop]], 0) == check:
                after = (n for n in span if offsets[n] == offsets[span.stop] and lines[n] == "-- ")
                return range(span.start, next(after, span.stop))
    return None


def copy_start(lines: list[str], own_address: str) -> int:
    """Where a copy begins whose lines are not marked: Outlook's, under a block of its headers."""
    for number, line in enumerate(lines):
        if len(line) > _LONGEST_MARKER:
            continue
        if _ORIGINAL.fullmatch(line) or _starts_fields(lines[number : number + 3], own_address):
            return number
        if own_address and own_address in line.lower() and _is_attribution(line):
            return number
    return len(lines)


def _starts_fields(lines: list[str], own_address: str) -> bool:
    first, *rest = [line.lstrip("> ") for line in lines]
    is_from = _FROM.match(first) or (own_address and own_address in first.lower())
    return bool(is_from and _FIELD.match(first) and rest and _FIELD.match(rest[0]))


def _drop_head(lines: list[str], own_address: str) -> None:
    """Drops what mail programs put above a copy, from the end of `lines`."""
    _drop_blanks(lines)
    while (last := _last_paragraph(lines)) and _is_warning(" ".join(last)):
        del lines[-len(last) :]
        _drop_blanks(lines)
    for start in reversed(range(len(last))):
        if _starts_fields(last[start:], own_address) and _are_fields(last[start:]):
            while start and _ABOVE_FROM.match(last[start - 1]):
                start -= 1
            del lines[start - len(last) :]
            break
    else:
        drop_attribution(lines)
    _drop_blanks(lines)
    if lines and _ORIGINAL.fullmatch(lines[-1][:_LONGEST_MARKER].lstrip("> ")):
        lines.pop()
        _drop_blanks(lines)


def _last_paragraph(lines: list[str]) -> list[str]:
    last = itertools.takewhile(lambda line: not _is_blank(line), reversed(lines[-_HEAD_LINES:]))
    return [line.lstrip("> ") for line in last][::-1]


def _is_warning(paragraph: str) -> bool:
    """The sender's own server puts one above mail from outside."""
    return len(paragraph) < _LONGEST_MARKER and bool(_WARNING.match(paragraph))


def _are_fields(lines: list[str]) -> bool:
    field = _FIELD
    for above, line in itertools.pairwise(lines):
        # An answer that is typed right under the block may look like one more field.
        field = _BELOW_SUBJECT if _SUBJECT.match(above) else field
        if not field.match(line) and len(above) < _WRAPPED_CHARS:
            return False
    return True


def _drop_marked_quote(lines: list[str], end: int) -> None:
    """With no print to go by, only what the mail program has marked, just above `end`."""
    above = lines[:end]
    while above and (above[-1].startswith(">") or not above[-1].strip()):
        above.pop()
    if any(line.startswith(">") for line in lines[len(above) : end]):
        drop_attribution(above)
        _drop_blanks(above)
        lines[:end] = [*above, ""]


def drop_attribution(lines: list[str]) -> None:
    """Drops "On Monday, Desk <desk@example.com> wrote:", which may be wrapped."""
    for count in (1, 2, 3):
        last = [line.lstrip("> ") for line in lines[-count:]]
        # Only a line that is full, or has the date, can be the start of it.
        begins = last and (count == 1 or len(last[0]) >= _WRAPPED_CHARS or _DATE.search(last[0]))
        if begins and all(last) and _is_attribution(" ".join(last)):
            del lines[-count:]
            return


def _is_attribution(line: str) -> bool:
    fits = len(line) < _LONGEST_MARKER and line.rstrip().endswith((":", "："))
    return bool(fits and _DATE.search(line) and _WROTE.search(line))


def _is_blank(line: str) -> bool:
    return not line.replace(">", "").strip()


def _drop_blanks(lines: list[str]) -> None:
    while lines and (_is_blank(lines[-1]) or _RULE.fullmatch(lines[-1][:_LONGEST_MARKER])):
        lines.pop()
