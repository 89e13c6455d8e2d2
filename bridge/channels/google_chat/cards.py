"""Cards, buttons and links to files, as `cardsV2`."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic_core import to_json

from bridge.channels import formatting
from bridge.channels.drawing import fits, is_web_or_reply, one_part, without_buttons
from bridge.channels.formatting import markup
from bridge.channels.formatting.styled import Kind
from bridge.values.cards import Button, Card
from bridge.values.messages import Choice, File, Part, Reply

TEXT_CHARS, MAX_WIDGETS = 4000, 100
LABEL_CHARS = 40
"""Chat names no limit, but cuts a label that is wider than the card."""
# A message has 32,000, with its thread's name.
_MAX_BYTES = 30_000
_NOTICE_CHARS = 200
_SHOWN_AS_IMAGES = ("image/png", "image/jpeg")

Widget = dict[str, Any]


class _CardHtml(markup.Html):
    markers: ClassVar[Mapping[Kind, str]] = {"bold": "b", "italic": "i", "strike": "s"}

    def _pre(self, code: str, language: str) -> str:
        return super()._pre(code, "")

    def _quote(self, inner: str) -> str:
        return "&gt; " + inner.replace("<br>", "<br>&gt; ")


_HTML = formatting.Dialect(
    write=lambda styled: Part(_CardHtml(styled).write()),
    special=re.compile(r"[&<>\n]|  |://"),
    links=re.compile(""),
)


class Cards:
    def __init__(self, url: str) -> None:
        # An add-on's button names the URL to call. Any other app's may name anything.
        self._function = url

    def draw(self, piece: Reply) -> Part | None:
        drawn = [each for each in piece.buttons if is_web_or_reply(each)]
        images = [card.image_url for card in piece.cards if card.image_url]
        if not all(fits(each.label, LABEL_CHARS) for each in drawn):
            return None
        if not all(url.startswith("https:") for url in images):
            return None
        lead = one_part(piece.text, formatting.GOOGLE_CHAT, TEXT_CHARS) if piece.text else Part("")
        slides = [(_body(card), self._buttons(card.buttons)) for card in piece.cards]
        if len(slides) > 1:
            cards = [{"widgets": body, "footerWidgets": buttons} for body, buttons in slides]
            widgets: list[Widget] = [{"carousel": {"carouselCards": cards}}]
        else:
            widgets = [widget for body, buttons in slides for widget in (*body, *buttons)]
        widgets += self._buttons(piece.suggestions)
        count = len(drawn) + sum(len(body) + 2 for body, _ in slides) + 2
        if lead is None or count > MAX_WIDGETS:
            return None
        names = [card.title for card in piece.cards] or [each.label for each in piece.suggestions]
        return as_part(lead.text, widgets, ", ".join(names))

    def with_choices(self, text: str, choices: Sequence[Choice]) -> Part | None:
        buttons = [self.button(each.label, token=each.value, label=each.label) for each in choices]
        return as_part(text, [{"buttonList": {"buttons": buttons}}])

    def file_link(self, file: File, url: str) -> Part:
        name = file.name[:_NOTICE_CHARS] or "file"
        widgets = [paragraph(f'<a href="{html.escape(url)}">{escaped(name)}</a>')]
        if file.media_type in _SHOWN_AS_IMAGES and url.startswith("https:"):
            widgets.insert(0, {"image": {"imageUrl": url, "altText": name, "onClick": _open(url)}})
        return Part("", _extra(widgets, name))

    def button(self, text: str, **parameters: str) -> Widget:
        """A press brings back its parameters, and not its text."""
        listed = [{"key": key, "value": value} for key, value in parameters.items()]
        action = {"function": self._function, "parameters": listed}
        return {"text": text, "onClick": {"action": action}}

    def _buttons(self, buttons: Sequence[Button]) -> list[Widget]:
        drawn = list(filter(is_web_or_reply, buttons))
        row = [
            {"text": each.label, "onClick": _open(each.url)}
            if each.url
            else self.button(each.label, token=each.token or "", label=each.label)
            for each in drawn
        ]
        written = _paragraphs(without_buttons(Reply(suggestions=buttons), drawn))
        return [*written, {"buttonList": {"buttons": row}}] if row else written


def as_part(text: str, widgets: list[Widget], notice: str = "") -> Part | None:
    """None if it is too large. `notice` is what a notification shows of the card."""
    part = Part(text, _extra(widgets, "" if text else notice))
    return part if len(to_json([text, part.extra])) <= _MAX_BYTES else None


def paragraph(fragment: str) -> Widget:
    return {"textParagraph": {"text": fragment}}


def escaped(text: str) -> str:
    return formatting.literal(text, _HTML)


def _extra(widgets: list[Widget], notice: str) -> dict[str, Any]:
    card = {"cardId": "card", "card": {"sections": [{"widgets": widgets}]}}
    return {"cardsV2": [card]} | ({"fallbackText": notice[:_NOTICE_CHARS]} if notice else {})


def _body(card: Card) -> list[Widget]:
    # A card's own header would cut a long title, and a carousel has none.
    widgets = [paragraph(f"<b>{escaped(card.title)}</b>")]
    if card.image_url:
        widgets.append({"image": {"imageUrl": card.image_url, "altText": card.title}})
    widgets += _paragraphs(card.text or "")
    if card.fields:
        lines = (f"<b>{escaped(name)}</b>: {escaped(value)}" for name, value in card.fields.items())
        widgets.append(paragraph("<br>".join(lines)))
    return widgets


def _paragraphs(markdown: str) -> list[Widget]:
    return [paragraph(part.text) for part in formatting.render(markdown, _HTML, _MAX_BYTES)]


def _open(url: str) -> Widget:
    return {"openLink": {"url": url}}
