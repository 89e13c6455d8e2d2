"""Cards and buttons in Block Kit."""

from collections.abc import Sequence
from typing import Any

from bridge.channels import formatting
from bridge.channels.drawing import POINTER, fits, is_web_or_reply, one_part, without_buttons
from bridge.channels.listing import card_markdown
from bridge.values.cards import Button, Card
from bridge.values.frozen import replace
from bridge.values.messages import Part, Reply

SECTION_CHARS, MAX_BUTTONS, LABEL_CHARS = 3000, 25, 75
_TEXT_CHARS, _MAX_BLOCKS, _URL_CHARS = 4000, 50, 3000
_TITLE_CHARS, _FIELD_CHARS, _FIELDS_A_SECTION = 150, 2000, 10
_SLIDE_CHARS, _SLIDE_BUTTONS = 200, 3

Block = dict[str, Any]


class _PastLimitError(Exception):
    pass


def draw(piece: Reply) -> Part | None:
    try:
        blocks = [section(_mrkdwn(piece.text, SECTION_CHARS))] if piece.text else []
        blocks += _carousel(piece.cards) or [b for card in piece.cards for b in _card(card)]
        blocks += _buttons(piece.suggestions)
        _require(len(blocks) <= _MAX_BLOCKS)
        # It is what a notification and a screen reader get.
        text = _mrkdwn(without_buttons(piece, piece.buttons) or POINTER, _TEXT_CHARS)
    except _PastLimitError:
        return None
    return Part(text, {"blocks": blocks})


def section(text: str) -> Block:
    return {"type": "section", "text": _marked(text)}


def button(action_id: str, label: str, **goal: str | None) -> Block:
    return {"type": "button", "action_id": action_id, "text": plain(label), **goal}


def _card(card: Card) -> list[Block]:
    _require(fits(card.title, _TITLE_CHARS))
    blocks: list[Block] = [{"type": "header", "text": plain(card.title)}]
    if card.image_url:
        blocks.append(_image(card))
    if card.text:
        blocks.append(section(_mrkdwn(card.text, SECTION_CHARS)))
    fields = [plain(f"{name}: {value}") for name, value in card.fields.items()]
    _require(all(fits(field["text"], _FIELD_CHARS) for field in fields))
    for at in range(0, len(fields), _FIELDS_A_SECTION):
        blocks.append({"type": "section", "fields": fields[at : at + _FIELDS_A_SECTION]})
    return blocks + _buttons(card.buttons)


def _carousel(cards: Sequence[Card]) -> list[Block]:
    """Empty if they are too few or too large for one, and go under one another."""
    try:
        _require(len(cards) > 1)
        return [{"type": "carousel", "elements": list(map(_slide, cards))}]
    except _PastLimitError:
        return []


def _slide(card: Card) -> Block:
    title = formatting.literal(card.title, formatting.SLACK)
    _require(fits(title, _TITLE_CHARS) and len(card.buttons) <= _SLIDE_BUTTONS)
    _require(all(map(is_web_or_reply, card.buttons)))
    slide: Block = {"type": "card", "title": _marked(title)}
    if card.image_url:
        slide["hero_image"] = _image(card)
    if body := card_markdown(replace(card, image_url=None, buttons=()), titled=False):
        slide["body"] = _marked(_mrkdwn(body, _SLIDE_CHARS))
    if card.buttons:
        slide["actions"] = _elements(card.buttons)
    return slide


def _buttons(buttons: Sequence[Button]) -> list[Block]:
    drawn = list(filter(is_web_or_reply, buttons))
    written = without_buttons(Reply(suggestions=buttons), drawn)
    blocks = [section(_mrkdwn(written, SECTION_CHARS))] if written else []
    return [*blocks, {"type": "actions", "elements": _elements(drawn)}] if drawn else blocks


def _elements(buttons: Sequence[Button]) -> list[Block]:
    _require(len(buttons) <= MAX_BUTTONS)
    _require(all(fits(b.label, LABEL_CHARS) and fits(b.url or "", _URL_CHARS) for b in buttons))
    return [
        button(each.token, each.label, value=each.token)
        if each.token
        else button(f"link-{number}", each.label, url=each.url)
        for number, each in enumerate(buttons)
    ]


def _image(card: Card) -> Block:
    _require(fits(card.image_url or "", _URL_CHARS))
    return {"type": "image", "image_url": card.image_url, "alt_text": card.title}


def _mrkdwn(markdown: str, limit: int) -> str:
    if part := one_part(markdown, formatting.SLACK, limit):
        return part.text
    raise _PastLimitError


def _marked(text: str) -> Block:
    # Without `verbatim`, Slack would turn a bare @name into a mention.
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def _require(condition: bool) -> None:
    if not condition:
        raise _PastLimitError
