"""Telling what a mail forwards from what its sender wrote above that."""

import re

from bridge.channels.email.copies import copy_start, drop_attribution
from bridge.values.quotes import forward

SUBJECT = re.compile(r"(?i)\[?(?:fwd?|wg|tr|rv|enc|doorst|转发|転送) ?[:：]")

_LONGEST_MARKER = 100
_MARKER = re.compile(
    r"(?i)\s*(?:-{2,} ?(?:forwarded message|weitergeleitete nachricht|message transféré"
    r"|mensaje reenviado|mensagem (?:encaminhada|reencaminhada)|messaggio inoltrato"
    r"|doorgestuurd bericht) ?-{2,}"
    r"|(?:begin forwarded message|anfang der weitergeleiteten nachricht|début du message transféré"
    r"|inicio del mensaje reenviado|início da mensagem encaminhada) ?:)\s*"
)


def marked(text: str, *, said_to_be: bool) -> str | None:
    """The text with its forward marked, or None if it has none.

    Where the headers say that it is a forward and nothing shows where that begins, all of it is.
    """
    lines = text.split("\n")
    for number, line in enumerate(lines):
        # In a reply, a marker inside a quote is an earlier mail's.
        bare = line.lstrip("> ") if said_to_be else line
        if len(line) < _LONGEST_MARKER and _MARKER.fullmatch(bare):
            return _joined(lines[:number], lines[number + 1 :])
    if not said_to_be:
        return None
    quoted = next((n for n, line in enumerate(lines) if line.startswith(">")), len(lines))
    drop_attribution(above := lines[:quoted])
    start = min(copy_start(lines, ""), len(above)) % len(lines)
    return _joined(lines[:start], lines[start:])


def _joined(own: list[str], carried: list[str]) -> str:
    # Outlook draws a rule above what it copies.
    above = "\n".join(own).rstrip("_ \n")
    return f"{above}\n\n{forward(chr(10).join(carried).strip())}".lstrip()
