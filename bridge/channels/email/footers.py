"""Knowing the footers that servers add to mail: ours, under its copy, or the sender's own.

People type under the copy too, so each sentence or line must show that it is a footer's.
"""

import itertools
import re

_WRAPPED_CHARS = 60
_NOTICE = re.compile(
    r"(?i)\b(?:(?:intended|named) (?:recipient|addressee|only|solely)|disclaimer"
    r"|confidentiality notice|(?:is|are|be|contains?) (?:\w+ ){0,3}(?:confidential|privileged)"
    r"|registered (?:in|office)|(?:scanned|checked) (?:for|by)|virus-free|before printing"
    r"|to unsubscribe|all rights reserved|vertrauliche|amtsgericht|handelsregister"
    r"|confidentiel(?:le)?s|(?:información|informaç\w+) confidencia)"
)
_IN_A_NOTICE = re.compile(
    r"(?i)\b(?:this (?:e-?mail|message|communication|transmission)|in error|by mistake|the sender"
    r"|unauthori[sz]ed|prohibited|disclos|liabilit|virus|privacy|those of|registered|vat n"
    r"|company (?:n|reg)|diese[rn]? (?:e-?mail|nachricht)|absender|unbefugt|geschäftsführ"
    r"|ce (?:message|courriel)|expéditeur|interdit|est[ea] (?:mensa[jg]e|correo)|remitente"
    r"|prohibid)"
)
_PERSONAL = re.compile(r"\?|\bI\b|(?i:\b(?:me|my|but|ich|aber|je|mais|pero)\b)")
_FIRM = re.compile(r"\b(?:Ltd|Limited|LL[CP]|Inc|Corp|plc|PLC|GmbH|AG|SARL|B\.V|S\.[AL]|Pty)\b")
_CONTACT = re.compile(r"<?(?:\S+@\S+|(?:https?://|www\.)\S+)")
_WORD = re.compile(r"\b[^\W\d_]{4,}")
_SENTENCE_END = re.compile(r"(?<=[\w)]{3}[.!])\s+")
_RULE = re.compile(r"[-_=*–—\s]*")


def without_footers(text: str, own_footer: str = "") -> str:
    """The first line always stays. `own_footer` is what our server is known to add."""
    first, _, rest = text.strip().partition("\n")
    if words := re.findall(r"\w+", own_footer):
        known = r"\W+".join(map(re.escape, words))
        rest = re.sub(rf"(?im)^[^\w\n]*{known}[^\w\n]*$", "", rest)
    kept = [first]
    for blank, group in itertools.groupby(rest.split("\n"), _is_blank):
        lines = list(group)
        if blank:
            kept += ("" if line.startswith(">") else line for line in lines)
        elif not _is_footer([line.strip("> \t") for line in lines]):
            kept += lines
    return "\n".join(kept)


def _is_blank(line: str) -> bool:
    return bool(_RULE.fullmatch(line.lstrip("> ")))


def _is_footer(lines: list[str]) -> bool:
    text = "".join(line + (" " if len(line) >= _WRAPPED_CHARS else "\n") for line in lines)
    if _PERSONAL.search(_CONTACT.sub("", text)):
        return False
    pieces = [each for line in text.splitlines() for each in _SENTENCE_END.split(line.strip())]
    if _FIRM.search(pieces[0]) and len(pieces[0].split()) > 1 and all(map(_is_letterhead, pieces)):
        # A firm's name alone may be an answer.
        return bool(re.search(r"\d", text) or _CONTACT.search(text))
    return bool(_NOTICE.search(text)) and all(
        _NOTICE.search(each) or _IN_A_NOTICE.search(each) or _is_firms_line(each) for each in pieces
    )


def _is_firms_line(piece: str) -> bool:
    return bool(_FIRM.search(piece) or _CONTACT.fullmatch(piece)) and _is_letterhead(piece)


def _is_letterhead(piece: str) -> bool:
    """As a firm, a street or a phone number is written."""
    plain = _CONTACT.sub("", piece)
    shown = plain != piece or _FIRM.search(piece) or re.search(r"\d", piece)
    capitals = all(word[0].isupper() for word in _WORD.findall(plain)) and not plain.islower()
    return bool(shown) and capitals
