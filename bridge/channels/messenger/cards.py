"""Quick replies, buttons and carousels. A part's `extra` is the message, as Meta takes it."""

from collections.abc import Sequence
from typing import Any

from bridge.channels import formatting, whatsapp_rules
from bridge.channels.drawing import POINTER, fits, is_web_or_reply, one_part, without_buttons
from bridge.channels.listing import card_markdown
from bridge.channels.messenger.products import Product
from bridge.values.cards import Button, Card
from bridge.values.frozen import replace
from bridge.values.messages import Choice, Part, Reply

_MAX_QUICK_REPLIES, _MAX_BUTTONS = 13, 3
_LABEL_CHARS, _LINE_CHARS, _ABOVE_BUTTONS_CHARS = 20, 80, 640

Json = dict[str, Any]


def quick_replies(choices: Sequence[Choice]) -> Json | None:
    """None if they do not fit."""
    if not choices:
        return {}
    titles = whatsapp_rules.labels(choices, _LABEL_CHARS)
    if not titles or len(choices) > _MAX_QUICK_REPLIES:
        return None
    pairs = zip(choices, titles, strict=True)
    replies = [{"content_type": "text", "title": t, "payload": c.value} for c, t in pairs]
    return {"quick_replies": replies}


def draw(piece: Reply, product: Product) -> Part | None:
    if piece.cards and not piece.text and (part := _carousel(piece, product)):
        return part
    if len(piece.cards) > 1 or any(card.image_url for card in piece.cards):
        return None
    if piece.cards:
        pinned = [each for each in piece.cards[0].buttons if is_web_or_reply(each)]
        return _under_text(piece, pinned, piece.suggestions, product)
    # A quick reply opens no link. Links that do not fit as buttons are written out.
    pinned = [each for each in piece.suggestions if is_web_or_reply(each)]
    with_links = any(each.url for each in pinned) and _under_text(piece, pinned, (), product)
    return with_links or _under_text(piece, (), piece.suggestions, product)


def _under_text(
    piece: Reply, pinned: Sequence[Button], suggested: Sequence[Button], product: Product
) -> Part | None:
    replies = [each for each in suggested if each.token]
    quick, buttons = quick_replies(whatsapp_rules.choices_of(replies)), _buttons(pinned)
    if quick is None or buttons is None or not (quick or buttons):
        return None
    if quick and buttons and not product.quick_replies_on_cards:
        return None
    markdown = without_buttons(piece, [*pinned, *replies]) or POINTER
    limit = _ABOVE_BUTTONS_CHARS if buttons else product.text_limit
    if not (body := one_part(markdown, product.dialect, limit)):
        return None
    message = _template("button", text=body.text, buttons=buttons) if buttons else {}
    return Part(body.text, message | quick)


def _carousel(piece: Reply, product: Product) -> Part | None:
    choices = whatsapp_rules.choices_of(piece.suggestions)
    if len(choices) < len(piece.suggestions) or (choices and not product.quick_replies_on_cards):
        return None
    quick, elements = quick_replies(choices), list(map(_element, piece.cards))
    if quick is None or None in elements:
        return None
    titles = "\n".join(card.title for card in piece.cards)
    return Part(titles, _template("generic", elements=elements) | quick)


def _element(card: Card) -> Json | None:
    buttons = _buttons(card.buttons)
    if buttons is None or not fits(card.title, _LINE_CHARS):
        return None
    more: Json = {"image_url": card.image_url, "buttons": buttons}
    if words := card_markdown(replace(card, image_url=None, buttons=()), titled=False):
        if not (subtitle := one_part(words, formatting.PLAIN, _LINE_CHARS)):
            return None
        more["subtitle"] = subtitle.text
    more = {name: value for name, value in more.items() if value}
    # Meta refuses a title by itself.
    return {"title": card.title, **more} if more else None


def _buttons(buttons: Sequence[Button]) -> list[Json] | None:
    usable = all(is_web_or_reply(each) and fits(each.label, _LABEL_CHARS) for each in buttons)
    if not usable or len(buttons) > _MAX_BUTTONS:
        return None
    return [
        {"type": "web_url", "title": each.label, "url": each.url}
        if each.url
        else {"type": "postback", "title": each.label, "payload": each.token}
        for each in buttons
    ]


def _template(kind: str, **fields: object) -> Json:
    return {"attachment": {"type": "template", "payload": {"template_type": kind, **fields}}}
