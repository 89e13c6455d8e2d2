"""Buttons, lists, cards and carousels, as the Cloud API takes them."""

from collections.abc import Sequence
from typing import Any

from bridge.channels import formatting, whatsapp_rules
from bridge.channels.drawing import POINTER, fits, is_web_or_reply, one_part, without_buttons
from bridge.channels.whatsapp_rules import BODY_CHARS, BUTTON_CHARS, DRAWN
from bridge.values.cards import Button, Card
from bridge.values.messages import Choice, Part, Reply

_MAX_ROWS, _ROW_TITLE_CHARS, _ROW_DESCRIPTION_CHARS = 10, 24, 72
_SLIDE_CHARS, _SLIDE_LINES, _SLIDE_BUTTONS = 160, 3, 2

Json = dict[str, Any]


def buttons_or_list(choices: Sequence[Choice], list_button: str) -> Json | None:
    if titles := whatsapp_rules.button_labels(choices):
        return {"type": "button", "action": _replies("reply", choices, titles)}
    if len(choices) > _MAX_ROWS:
        return None
    if titles := whatsapp_rules.labels(choices, _ROW_TITLE_CHARS):
        rows = [{"title": title} for title in titles]
    elif longer := whatsapp_rules.labels(choices, _ROW_DESCRIPTION_CHARS):
        rows = [{"title": str(n), "description": text} for n, text in enumerate(longer, 1)]
    else:
        return None
    rows = [row | {"id": choice.value} for row, choice in zip(rows, choices, strict=True)]
    return {"type": "list", "action": {"button": list_button, "sections": [{"rows": rows}]}}


def draw(piece: Reply, list_button: str) -> Part | None:
    """The part's `extra` has the message's type and content."""
    if len(piece.cards) > 1:
        return _carousel(piece)
    image = piece.cards[0].image_url if piece.cards else None
    # An image stands above all of its message, so the text that leads up to it goes by itself.
    if image and piece.text:
        return None
    # A message has replies or one link. Other links are written out.
    drawn = [each for each in piece.buttons if each.token] or _only_link(piece.buttons)
    if not (body := _body(without_buttons(piece, drawn) or POINTER, BODY_CHARS)):
        return None
    if not drawn:
        return Part(body, {DRAWN: ["image", {"link": image, "caption": body}]}) if image else None
    form: Json | None = {"type": "cta_url", "action": _link(drawn[0])}
    if drawn[0].token:
        form = buttons_or_list(whatsapp_rules.choices_of(drawn), list_button)
    # A list takes no image, and would hide a card's buttons among the suggestions.
    if form is None or (form["type"] == "list" and (image or (piece.cards and piece.suggestions))):
        return None
    return _interactive(body, form | _header(image) if image else form)


def _carousel(piece: Reply) -> Part | None:
    shapes = {tuple(button.url is None for button in card.buttons) for card in piece.cards}
    if piece.suggestions or len(shapes) > 1 or not all(card.image_url for card in piece.cards):
        return None
    slides = [_slide(number, card) for number, card in enumerate(piece.cards)]
    if None in slides or not (body := _body(piece.text or POINTER, BODY_CHARS)):
        return None
    return _interactive(body, {"type": "carousel", "action": {"cards": slides}})


def _slide(number: int, card: Card) -> Json | None:
    choices = whatsapp_rules.choices_of(card.buttons)
    if _only_link(card.buttons):
        action = _link(card.buttons[0])
    elif len(choices) == len(card.buttons) <= _SLIDE_BUTTONS and (
        titles := whatsapp_rules.button_labels(choices)
    ):
        action = _replies("quick_reply", choices, titles)
    else:
        return None
    body = _body(without_buttons(Reply(cards=[card]), card.buttons), _SLIDE_CHARS)
    if not body or body.count("\n") >= _SLIDE_LINES:
        return None
    slide = {"card_index": number, "type": "cta_url", "body": {"text": body}, "action": action}
    return slide | _header(card.image_url)


def _only_link(buttons: Sequence[Button]) -> list[Button]:
    usable = len(buttons) == 1 and buttons[0].url and is_web_or_reply(buttons[0])
    return list(buttons) if usable and fits(buttons[0].label, BUTTON_CHARS) else []


def _replies(kind: str, choices: Sequence[Choice], titles: Sequence[str]) -> Json:
    pairs = zip(choices, titles, strict=True)
    return {"buttons": [{"type": kind, kind: {"id": c.value, "title": t}} for c, t in pairs]}


def _link(button: Button) -> Json:
    return {"name": "cta_url", "parameters": {"display_text": button.label, "url": button.url}}


def _header(image_url: str | None) -> Json:
    return {"header": {"type": "image", "image": {"link": image_url}}}


def _body(markdown: str, limit: int) -> str | None:
    part = one_part(markdown, formatting.WHATSAPP, limit)
    return part.text if part else None


def _interactive(body: str, form: Json) -> Part:
    return Part(body, {DRAWN: ["interactive", {"body": {"text": body}, **form}]})
