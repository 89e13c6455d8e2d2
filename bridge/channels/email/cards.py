"""Cards in a mail's HTML. A mail cannot report a press, so reply buttons are numbered lines."""

import re
from collections.abc import Sequence
from html import escape

from bridge.channels.formatting.markup import Html
from bridge.channels.listing import number_of
from bridge.values.cards import Button, Card
from bridge.values.messages import Reply

# Mail programs drop style sheets.
_CARD = "border:1px solid #ccc;border-radius:8px;margin:12px 0;padding:12px;max-width:480px"
_LINK = "border:1px solid;border-radius:6px;display:inline-block;padding:6px 12px"
_SCHEME = re.compile(r"(?i)https?://|mailto:|tel:")


def as_html(reply: Reply) -> str:
    text = f"<div>{_to_html(reply.text)}</div>" if reply.text else ""
    return "".join([text, *map(_card, reply.cards), _buttons(reply.suggestions)])


def _to_html(markdown: str) -> str:
    """HTML in the Markdown stays text, and a link of any other scheme is written out."""
    # markdown-it is slow to import.
    from bridge.channels.formatting.blocks import parse

    return Html(parse(markdown, lambda _, url: bool(_SCHEME.match(url)))).write()


def _card(card: Card) -> str:
    title = escape(card.title)
    pieces = [f'<h3 style="margin:0 0 8px">{title}</h3>']
    if card.image_url:
        pieces.append(f'<img src="{escape(card.image_url)}" alt="" style="max-width:100%">')
    if card.text:
        pieces.append(f"<div>{_to_html(card.text)}</div>")
    if card.fields:
        rows = (
            f'<tr><th align="left">{escape(name)}</th><td>{_lines(value)}</td></tr>'
            for name, value in card.fields.items()
        )
        pieces.append(f"<table>{''.join(rows)}</table>")
    return f'<div style="{_CARD}">{"".join(pieces)}{_buttons(card.buttons)}</div>'


def _buttons(buttons: Sequence[Button]) -> str:
    lines = [
        f'<a href="{escape(each.url)}" style="{_LINK}">{escape(each.label)}</a>'
        if each.url
        else f"<strong>{number_of(each)}.</strong> {escape(each.label)}"
        for each in buttons
    ]
    return "".join(f'<p style="margin:8px 0 0">{line}</p>' for line in lines)


def _lines(text: str) -> str:
    return "<br>".join(map(escape, text.splitlines()))
