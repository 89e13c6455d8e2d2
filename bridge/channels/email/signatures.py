"""Telling a one-line answer from the signature under it.

Most signatures have no marker, and "but only half" may stand where one would. So every line must
show that it belongs to one, or the mail is left whole.
"""

import re

from bridge.channels.email.footers import without_footers
from bridge.values.messages import Sender

_MOST_CHARS = 5000
_MOST_NAME_WORDS, _MOST_TITLE_WORDS = 4, 8
_WORD = re.compile(r"[^\W\d_]+")
_RULE = re.compile(r"[-_=*–—]{2,}")
_SIGN_OFF = re.compile(
    r"(?i)(?:(?:many )?thanks(?: again| a lot)?|thank you(?: very much)?|thx|cheers|br|best"
    r"|(?:(?:with )?(?:best|kind|kindest|warm) )?(?:regards|wishes)|all the best"
    r"|(?:yours )?(?:sincerely|faithfully)|yours(?: truly)?"
    r"|danke|vielen dank|(?:mit )?(?:\w+en? )?gr(?:ü|ue|u)(?:ß|ss)(?:en?)?|mfg|lg|vg"
    r"|merci(?: beaucoup)?|(?:bien )?cordialement|bien à vous|bonne journée"
    r"|(?:muchas )?gracias|(?:un )?saludos?(?: cordiales)?|atentamente"
    r"|(?:muito )?obrigad[oa]|atenciosamente|(?:melhores )?cumprimentos|abraços?)\b[ ,.!]*"
)
_DEVICE = re.compile(
    r"(?i)(?:sent from (?:my )?|envoyé de mon |enviado d(?:esde mi|o meu) )[\w ]{1,30}"
    r"|von meinem [\w ]{1,30} gesendet"
)
_POSTSCRIPT = re.compile(r"(?i)(?:p\.? ?)+[sd]\b|n\.?b\b")
_CONTACT = re.compile(r"(?:\w{1,9}[.:]{0,2} )?(?:\S+@\S+|(?:https?://|www\.)\S+|\+?[\d ()./-]{8,})")


def unsigned(text: str, sender: Sender, earlier: str, footer: str = "") -> str:
    """Its first line, if the rest is signatures and footers. `earlier` is a mail of the same
    sender's, and `footer` what our server adds."""
    if len(text) > _MOST_CHARS:
        return text
    said = without_footers(above_marker(text), footer)
    first, *rest = [line.strip() for line in said.splitlines()] or [""]
    own = set(_WORD.findall(f"{sender.name or ''} {sender.id.partition('@')[0]}".casefold()))
    usual = {line.strip() for line in earlier[-_MOST_CHARS:].splitlines()}
    closed = named = under_name = False
    for line in rest:
        if not line:
            under_name = False
            continue
        if _RULE.fullmatch(line) or _DEVICE.fullmatch(line):
            closed = True
            continue
        if not named and (found := _SIGN_OFF.match(line)):
            closed, line = True, line[found.end() :]
            if not line:
                continue
        if not named and (
            _is_own_name(line, own) or (closed and _is_title(line, _MOST_NAME_WORDS))
        ):
            named = under_name = True
        elif (
            not named
            or _POSTSCRIPT.match(line)
            or not all(
                line in usual
                or _CONTACT.fullmatch(piece)
                or (under_name and _is_title(piece, _MOST_TITLE_WORDS))
                for piece in map(str.strip, line.split("|"))
            )
        ):
            return text
    return first


def above_marker(text: str) -> str:
    """Without a signature that the mail program has marked, unless there is a postscript in it."""
    above, _, below = text.partition("\n-- \n")
    return text if any(map(_POSTSCRIPT.match, below.splitlines())) else above.rstrip()


def _is_own_name(line: str, own: set[str]) -> bool:
    words = set(_WORD.findall(line.casefold()))
    return bool(words) and words <= own and not re.search(r"[\d?]", line)


def _is_title(line: str, most_words: int) -> bool:
    """As a name, a post or a firm is written, and no sentence, amount or shout."""
    words = _WORD.findall(line)
    return (
        0 < len(words) <= most_words
        and not re.search(r"[\d?!:]", line)
        and not (line.isupper() and len(words[-1]) > 1 and len(words) > 1)
        and words[0][0].isupper()
        and words[-1][0].isupper()
        and all(word[0].isupper() or len(word) <= 3 for word in words)
        and sum(word[0].islower() for word in words) <= 1
    )
