"""Adaptive Cards.

Teams splits a message that has both text and a card, and then gives no id, so the text goes into
the card. It goes as runs, which unlike a TextBlock or a FactSet are never read as Markdown.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from pydantic_core import to_json

from bridge.channels import drawing
from bridge.channels.formatting.styled import Span
from bridge.values.cards import Button, Card
from bridge.values.messages import Choice, Part, Reply

Json = dict[str, Any]

PRESS, LABEL = "press", "label"
"""The keys of a button's data."""
MAX_BUTTONS, LABEL_CHARS = 25, 40

# Teams hides a set's actions past the sixth in a menu.
_BUTTONS_A_ROW = 5
# It measures 100 KB in UTF-16, and advises staying under 80.
_JSON_CHARS = 38_000
_SUMMARY_CHARS = 100
_WEB = re.compile(r"(?i)https?://")
_STYLES: dict[str, Json] = {
    "bold": {"weight": "Bolder"},
    "italic": {"italic": True},
    "strike": {"strikethrough": True},
    "code": {"fontType": "Monospace"},
    "pre": {"fontType": "Monospace"},
    "quote": {"isSubtle": True},
}


def draw(piece: Reply) -> Part | None:
    buttons = [each for each in piece.buttons if drawing.is_web_or_reply(each)]
    if (
        len(buttons) > MAX_BUTTONS * max(len(piece.cards), 1)
        or not all(drawing.fits(each.label, LABEL_CHARS) for each in buttons)
        or any(card.image_url and card.image_url[:6] != "https:" for card in piece.cards)
        # More than could fit is not parsed just to be turned down.
        or any(len(card.text or "") > _JSON_CHARS for card in piece.cards)
    ):
        return None
    if len(piece.cards) > 1:
        alone = not (piece.text or piece.suggestions)
        return message(*(list(_card(card)) for card in piece.cards)) if alone else None
    own = [element for card in piece.cards for element in _card(card)]
    return message([*prose(piece.text), *own, *_buttons(piece.suggestions)])


def question(markdown: str, choices: Sequence[Choice]) -> Part | None:
    return message([*prose(markdown), *rows([submit(each.label, each.value) for each in choices])])


def message(*bodies: list[Json]) -> Part | None:
    """A card for each body, or None if that is too much. The part's text is for notifications."""
    attachments = [
        {
            "contentType": "application/vnd.microsoft.card.adaptive",
            "content": {"type": "AdaptiveCard", "version": "1.5", "body": body},
        }
        for body in bodies
    ]
    if not drawing.fits(to_json(attachments).decode(), _JSON_CHARS):
        return None
    first = "".join(run["text"] for run in bodies[0][0].get("inlines", ()))
    layout = {"attachmentLayout": "carousel"} if len(bodies) > 1 else {}
    return Part(first[:_SUMMARY_CHARS] or drawing.POINTER, {"attachments": attachments, **layout})


def submit(label: str, value: str) -> Json:
    return {"type": "Action.Submit", "title": label, "data": {PRESS: value, LABEL: label}}


def aside(text: str) -> Json:
    return _line(_run(text, isSubtle=True, size="Small"), spacing="None")


def prose(markdown: str) -> Iterator[Json]:
    """A block for each line."""
    # markdown-it is slow to import.
    from bridge.channels.formatting.blocks import parse

    styled = parse(markdown, lambda _, url: bool(_WEB.match(url)))
    text, spans = styled.text, iter(styled.spans)
    cuts = {0, len(text), *(at for span in styled.spans for at in (span.start, span.end))}
    lines: list[list[Json]] = [[]]
    following, active = next(spans, None), list[Span]()
    for start, end in pairwise(sorted(cuts)):
        while following and following.start <= start:
            active.append(following)
            following = next(spans, None)
        active = [span for span in active if span.end > start]
        style: Json = {}
        for span in active:
            style |= _STYLES.get(span.kind, {})
            url = text[span.start : span.end] if span.kind == "url" else span.value
            if span.kind in ("link", "url") and _WEB.match(url):
                style |= {"color": "Accent", "selectAction": _open(url)}
        for number, words in enumerate(text[start:end].split("\n")):
            if number:
                lines.append([])
            if words:
                lines[-1].append(_run(words, **style))
    for before, line in pairwise([[], *lines]):
        if line:
            yield _line(*line, **({"spacing": "None"} if before else {}))


def _card(card: Card) -> Iterator[Json]:
    yield _line(_run(card.title, weight="Bolder", size="Medium"))
    if card.image_url:
        yield {"type": "Image", "url": card.image_url, "altText": card.title}
    yield from prose(card.text or "")
    for name, value in card.fields.items():
        yield _line(_run(f"{name}: ", weight="Bolder"), _run(value or " "), spacing="Small")
    yield from _buttons(card.buttons)


def _buttons(buttons: Sequence[Button]) -> Iterator[Json]:
    actions = []
    for each in buttons:
        if not drawing.is_web_or_reply(each):
            yield _line(_run(f"{each.label} ({each.url})"))
        elif each.url:
            actions.append(_open(each.url) | {"title": each.label})
        else:
            actions.append(submit(each.label, each.token or ""))
    yield from rows(actions)


def rows(actions: list[Json]) -> Iterator[Json]:
    for start in range(0, len(actions), _BUTTONS_A_ROW):
        yield {"type": "ActionSet", "actions": actions[start : start + _BUTTONS_A_ROW]}


def _open(url: str) -> Json:
    return {"type": "Action.OpenUrl", "url": url}


def _line(*runs: Json, **layout: str) -> Json:
    return {"type": "RichTextBlock", "inlines": list(runs), **layout}


def _run(text: str, **style: Any) -> Json:
    return {"type": "TextRun", "text": text, **style}
