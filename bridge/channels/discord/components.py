"""Cards as embeds, and buttons as components."""

from collections.abc import Sequence
from typing import Any

from bridge.channels import formatting
from bridge.channels.drawing import fits, is_web_or_reply, one_part, without_buttons
from bridge.values.cards import Button, Card
from bridge.values.messages import Part, Reply

TEXT_CHARS, LABEL_CHARS = 2000, 80
_ROW = 5
MAX_BUTTONS = 5 * _ROW
_ACTION_ROW, _BUTTON, _SECONDARY, _LINK = 1, 2, 2, 5
_LINK_CHARS, _IMAGE_CHARS = 512, 2048
_NAME_CHARS, _DESCRIPTION_CHARS, _VALUE_CHARS, _MAX_FIELDS, _EMBEDS_CHARS = (
    256,
    4096,
    1024,
    25,
    6000,
)
_SHORT_CHARS = 40
_NOTHING = "\u200b"

Json = dict[str, Any]


def draw(piece: Reply, *, link_previews: bool) -> Part | None:
    cards = piece.cards
    drawn = [b for b in piece.buttons if is_web_or_reply(b) and fits(b.url or "", _LINK_CHARS)]
    # Buttons stand under the whole message, so it could not show whose they are.
    if len(cards) > 1 and any(card.buttons for card in cards):
        return None
    # The flag that hides previews would hide the cards too.
    if cards and "://" in piece.text and not link_previews:
        return None
    if len(drawn) > MAX_BUTTONS or not all(fits(each.label, LABEL_CHARS) for each in drawn):
        return None
    if not (cards or drawn):
        return None
    links = without_buttons(Reply(suggestions=piece.buttons), drawn)
    embeds = [_embed(card, links if card is cards[-1] else "") for card in cards]
    markdown = piece.text if cards else without_buttons(piece, drawn)
    content = one_part(markdown, formatting.DISCORD, TEXT_CHARS) if markdown else Part("")
    if content is None or None in embeds or not fits("".join(map(_words, embeds)), _EMBEDS_CHARS):
        return None
    extra = {"embeds": embeds, "components": rows(list(map(_button, drawn)))}
    return Part(content.text, {name: value for name, value in extra.items() if value})


def reply_button(label: str, custom_id: str) -> Json:
    return {"type": _BUTTON, "style": _SECONDARY, "label": label, "custom_id": custom_id}


def rows(buttons: Sequence[Json]) -> list[Json]:
    starts = range(0, len(buttons), _ROW)
    return [{"type": _ACTION_ROW, "components": buttons[at : at + _ROW]} for at in starts]


def _button(button: Button) -> Json:
    if button.token:
        return reply_button(button.label, button.token)
    return {"type": _BUTTON, "style": _LINK, "label": button.label, "url": button.url}


def _embed(card: Card, links: str) -> Json | None:
    embed: Json = {"title": _plain(card.title)}
    if markdown := "\n\n".join(filter(None, [card.text, links])):
        if not (description := one_part(markdown, formatting.DISCORD, _DESCRIPTION_CHARS)):
            return None
        embed["description"] = description.text
    if card.image_url:
        embed["image"] = {"url": card.image_url}
    fields = {_plain(name): _plain(value) or _NOTHING for name, value in card.fields.items()}
    if fields:
        embed["fields"] = [
            {"name": name, "value": value, "inline": len(value) <= _SHORT_CHARS}
            for name, value in fields.items()
        ]
    within_limits = (
        len(fields) <= _MAX_FIELDS
        and all(fits(name, _NAME_CHARS) for name in (embed["title"], *fields))
        and all(fits(value, _VALUE_CHARS) for value in fields.values())
        and fits(card.image_url or "", _IMAGE_CHARS)
    )
    return embed if within_limits else None


def _words(embed: Any) -> str:
    fields = (field["name"] + field["value"] for field in embed.get("fields", ()))
    return "".join([embed["title"], embed.get("description", ""), *fields])


def _plain(text: str) -> str:
    return formatting.literal(text, formatting.DISCORD)
