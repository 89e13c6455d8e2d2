"""What a message holds: each part becomes text, a file or a mark."""

from collections.abc import Mapping
from typing import Annotated, Any, Required

from pydantic import Field
from typing_extensions import TypedDict

from bridge.channels import marks
from bridge.values.json_text import json_object
from bridge.values.messages import Attachment

# `from` is a keyword, so it cannot be declared in a class body.
Authored = TypedDict("Authored", {"from": str}, total=False)

_FILE_NAMES = {"image": "photo", "audio": "audio", "video": "video", "document": "file"}
# Nobody expects an answer to these, whether they come as themselves or as `unsupported`.
_UNSPOKEN = {
    *("reaction", "request_welcome", "edit", "revoke", "system"),
    *("pin", "poll_update", "keep_in_chat"),
}


class Text(TypedDict):
    body: str


class Media(TypedDict, total=False):
    id: Required[Annotated[str, Field(pattern=r"^[\w-]+$")]]
    mime_type: str
    filename: str
    caption: str
    voice: bool


class Location(TypedDict, total=False):
    latitude: Required[float]
    longitude: Required[float]
    name: str
    address: str
    url: str


class Card(TypedDict, total=False):
    name: dict[str, str | None]
    org: dict[str, str | None]
    phones: list[dict[str, str | None]]
    emails: list[dict[str, str | None]]
    urls: list[dict[str, str | None]]
    addresses: list[dict[str, str | None]]
    birthday: str


class Picked(TypedDict, total=False):
    id: Required[str]
    title: str
    description: str


class Submitted(TypedDict, total=False):
    response_json: str
    body: str


class Interactive(TypedDict, total=False):
    type: str
    button_reply: Picked
    list_reply: Picked
    nfm_reply: Submitted
    call_permission_reply: dict[str, Any]


class Button(TypedDict, total=False):
    text: Required[str]
    payload: str


class Unsupported(TypedDict, total=False):
    type: str


class Context(Authored, total=False):
    id: str
    forwarded: bool
    frequently_forwarded: bool
    referred_product: dict[str, Any]


class Content(TypedDict, total=False):
    type: Required[str]
    context: Context
    referral: dict[str, Any]
    text: Text
    image: Media
    audio: Media
    video: Media
    document: Media
    location: Location
    contacts: list[Card]
    order: dict[str, Any]
    button: Button
    interactive: Interactive
    unsupported: Unsupported


def read(content: Content) -> tuple[str, tuple[Attachment, ...]]:
    """Neither text nor a file, for what asks for no answer."""
    fields: Mapping[str, Any] = content
    files: tuple[Attachment, ...] = ()
    if "text" in content:
        text = content["text"]["body"]
    elif (name := _FILE_NAMES.get(content["type"])) and (media := fields.get(content["type"])):
        text, files = media.get("caption", ""), (_attachment(media, name),)
    else:
        text = _in_words(content)
    if product := content.get("context", {}).get("referred_product"):
        text = marks.lines(text, marks.mark("About the product", product))
    if "referral" in content:
        text = marks.lines(text, marks.referral(content["referral"]))
    return text, files


def _attachment(media: Media, name: str) -> Attachment:
    media_type = media.get("mime_type", "application/octet-stream").partition(";")[0]
    return Attachment(
        ref=media["id"],
        name=media.get("filename") or f"{name}.{media_type.partition('/')[2]}",
        media_type=media_type,
        voice=media.get("voice", False),
    )


def _in_words(content: Content) -> str:
    if place := content.get("location"):
        words = (place.get("name"), place.get("address"), place["latitude"], place["longitude"])
        return marks.mark("Location", *words, place.get("url"))
    if cards := content.get("contacts"):
        return marks.lines(*map(_card, cards))
    if order := content.get("order"):
        note = str(order.get("text") or "")
        return marks.lines(note, marks.mark("Order", order | {"text": None}))
    if "button" in content:
        # A template's quick reply, which answers no question of ours.
        return content["button"]["text"]
    if "interactive" in content:
        return _interactive(content["interactive"])
    if content["type"] == "sticker":
        return marks.mark("Sticker")
    kind = content.get("unsupported", {}).get("type", content["type"])
    return "" if kind in _UNSPOKEN else marks.unreadable(kind)


def _interactive(interactive: Interactive) -> str:
    if form := interactive.get("nfm_reply"):
        filled = json_object(form.get("response_json", "").encode())
        return marks.mark("Form", filled or form)
    if answer := interactive.get("call_permission_reply"):
        return marks.mark("Permission to call", answer)
    return marks.unreadable(interactive.get("type"))


def _card(card: Card) -> str:
    name = card.get("name", {})
    places = card.get("addresses", ())
    words = [
        name.get("formatted_name") or " ".join(filter(None, name.values())),
        *card.get("org", {}).values(),
        *(phone.get("phone") or phone.get("wa_id") for phone in card.get("phones", ())),
        *(email.get("email") for email in card.get("emails", ())),
        *(site.get("url") for site in card.get("urls", ())),
        *(place[key] for place in places for key in place if key != "type"),
        card.get("birthday") and f"born {card['birthday']}",
    ]
    return marks.mark("Contact", *words)
