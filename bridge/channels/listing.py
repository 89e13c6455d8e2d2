"""A reply's cards and buttons as text that can be answered by number.

It is ordinary Markdown, so any channel's `render` can send it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal
from urllib.parse import quote

from bridge.values.cards import Button, Card
from bridge.values.frozen import replace
from bridge.values.messages import Part, Reply
from bridge.values.tokens import read_token, tokens_of

Render = Callable[[Reply], Sequence[Part]]

_MAY_BE_MARKUP = re.compile(r"[*_~`\[\]<>#|\\]|://")
_FENCES = ("`" * 32, "~~~~")

# A line is a row of these: plain words, words in bold, or a link.
_Word = tuple[Literal["plain", "bold", "link"], str, str]


def as_text(reply: Reply, render: Render) -> list[Part]:
    parts = list(render(Reply(as_markdown(reply), files=reply.files)))
    return [replace(part, listed=tokens_of(reply)) for part in parts[:1]] + parts[1:]


def as_markdown(reply: Reply) -> str:
    blocks = [_closed(reply.text), *map(card_markdown, reply.cards)]
    return "\n\n".join(filter(None, [*blocks, _written(list(_buttons(reply.suggestions)))]))


def card_markdown(card: Card, *, titled: bool = True) -> str:
    title = _written([[("bold", card.title, "")]]) if titled else ""
    lines: list[list[_Word]] = [
        [("plain", line, "")]
        for name, value in card.fields.items()
        for line in f"{name}: {value}".rstrip().splitlines()
    ]
    if card.image_url:
        lines.append([("link", "", card.image_url)])
    rest = _written([*lines, *_buttons(card.buttons)])
    text = _closed(card.text or "")
    # Within one paragraph, a marker in the text could pair with one in a label.
    gap = "\n\n" if _MAY_BE_MARKUP.search(text) and _MAY_BE_MARKUP.search(rest) else "\n"
    return gap.join(filter(None, ["\n".join(filter(None, [title, text])), rest]))


def as_written(text: str, *, bold: bool = False) -> str:
    """Markdown that reads as this plain text."""
    line = " ".join(text.split())
    return _written([[("bold" if bold else "plain", line, "")]]) if line else ""


def number_of(button: Button) -> int | None:
    token = read_token(button.token)
    return token.number if token else None


def _buttons(buttons: Iterable[Button]) -> Iterator[list[_Word]]:
    for button in buttons:
        if button.url:
            yield [("link", button.label, button.url)]
        else:
            yield [("plain", f"{number_of(button)}. ", ""), ("plain", button.label, "")]


def _written(lines: Sequence[Sequence[_Word]]) -> str:
    """Markdown has no escape that every reader of it here obeys, but code is never markup. So
    where plain words would be misread, those that hold a marker are set as code."""

    def joined(write: Callable[[_Word], str]) -> str:
        return "\n".join("".join(map(write, line)) for line in lines)

    markdown = joined(lambda word: _marked(word, str))
    words = [word for line in lines for word in line]
    if all(text[:1].isalnum() and not _MAY_BE_MARKUP.search(text) for _, text, _ in words if text):
        return markdown
    if _read(markdown) == joined(lambda word: word[1] or _linkable(word[2])):
        return markdown
    return joined(_shielded)


def _marked(word: _Word, shield: Callable[[str], str]) -> str:
    kind, text, url = word
    if kind == "link":
        return f"[{text}]({_linkable(url)})" if text else f"<{_linkable(url)}>"
    return f"**{shield(text)}**" if kind == "bold" else shield(text)


def _shielded(word: _Word) -> str:
    kind, text, url = word
    if not (_MAY_BE_MARKUP.search(text) or kind == "bold"):
        return _marked(word, str)
    if kind == "link":
        return f"{_code(text)}: [{_linkable(url)}]({_linkable(url)})"
    return _marked(word, _code)


def _code(text: str) -> str:
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {text} {ticks}" if len(ticks) > 1 else f"`{text}`"


def _linkable(url: str) -> str:
    return re.sub(r"[()]", lambda bracket: quote(bracket[0]), url)


def _closed(markdown: str) -> str:
    """A code block that is left open would take in all that follows it."""
    markdown = markdown.rstrip()
    if "```" in markdown or "~~~" in markdown:
        for ending in ("", *(f"\n{fence}" for fence in _FENCES)):
            if _read(f"{markdown}{ending}\n\n**a**").endswith("\na"):
                return markdown + ending
    return markdown


def _read(markdown: str) -> str:
    # markdown-it is slow to import.
    from bridge.channels.formatting.blocks import parse

    return parse(markdown, lambda _label, _url: True).text
