"""Turns an agent's Markdown into the parts that a channel sends.

    parts = render(with_numbered_choices(reply), SLACK, limit=4000)

The Markdown is parsed once into text and spans, cut once, and written in the channel's dialect.
"""

import re

from bridge.channels.formatting.dialects import (
    DISCORD,
    EMAIL,
    GOOGLE_CHAT,
    MATRIX,
    PLAIN,
    SLACK,
    TELEGRAM,
    WHATSAPP,
    Dialect,
)
from bridge.channels.formatting.styled import Span, Styled
from bridge.values.messages import Part, Reply

__all__ = [
    "DISCORD",
    "EMAIL",
    "GOOGLE_CHAT",
    "MATRIX",
    "PLAIN",
    "SLACK",
    "TELEGRAM",
    "WHATSAPP",
    "Dialect",
    "literal",
    "render",
    "with_numbered_choices",
]

# One character class first, which `re` scans for several times faster than for alternatives.
_MARKUP = re.compile(
    r"""[*`\r\0_~\]<>\#|] (?: (?<=[*`\r\0|]) | (?<=_)(?<![^\W_]_) | (?<=~)~ | (?<=\])\(
    | (?<=<)[hH] | (?<=[>\#])(?<![^\s\#].)(?!\S) )""",
    re.VERBOSE,
)


def render(markdown: str, dialect: Dialect, limit: int) -> list[Part]:
    """Parts that are each valid alone and at most `limit` long, in UTF-16 units unless the
    dialect says otherwise. Blank text gives none.

    A text that needs no change comes back as `[Part(markdown)]`: the same string, with no `extra`.
    """
    if not markdown or markdown.isspace():
        return []
    unchanged = Part(markdown)
    fits = dialect.size(unchanged) <= limit
    special = _MARKUP.search(markdown) or (dialect.special and dialect.special.search(markdown))
    if fits and not special:
        return [unchanged]
    parts = _rewritten(markdown, dialect, limit)
    trimmed = markdown.strip("\n").rstrip()
    return [unchanged] if fits and parts == [Part(trimmed)] and "\r" not in markdown else parts


def literal(text: str, dialect: Dialect) -> str:
    """Plain text, written so that the dialect shows it as it is."""
    return dialect.write(Styled(text)).text


def _rewritten(markdown: str, dialect: Dialect, limit: int) -> list[Part]:
    # markdown-it and regex are slow to import, and many gateways never need them.
    from bridge.channels.formatting.blocks import parse
    from bridge.channels.formatting.splitting import split

    def keeps_link(label: str, url: str) -> bool:
        if not (dialect.links and dialect.links.match(url)):
            return False
        # With room to spare for the styles around it.
        link = Styled(label, [Span("link", 0, len(label), url)])
        return max(len(url), dialect.size(dialect.write(link))) <= limit // 2

    styled = parse(markdown, keeps_link)
    return list(split(styled if styled.text.strip() else Styled(markdown), dialect, limit))


def with_numbered_choices(reply: Reply) -> str:
    """The reply's Markdown, followed by its choices as lines numbered from 1."""
    if not reply.choices:
        return reply.text
    lines = (f"{n}. {' '.join(choice.label.split())}" for n, choice in enumerate(reply.choices, 1))
    return "\n\n".join(filter(None, [reply.text.rstrip(), "\n".join(lines)]))
