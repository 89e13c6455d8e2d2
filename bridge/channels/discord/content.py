"""The parts of a message beside its text and its files, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from bridge.channels import marks
from bridge.channels.marks import lines, mark

Json = Mapping[str, Any]

_BUTTON, _SEPARATOR, _TEXT = 2, 14, 10
_MEDIA = {11: "Image", 12: "Images", 13: "File"}


def beyond_text(body: Json, *, previews: bool) -> str:
    """Under a person's own message, an embed is only a link's preview."""
    try:
        return lines(*_parts(body, previews))
    except marks.MALFORMED:
        return marks.UNREADABLE


def _parts(body: Json, previews: bool) -> Iterator[str]:
    if previews:
        yield from map(_embed, body.get("embeds") or ())
    yield from map(_component, body.get("components") or ())
    if (poll := body.get("poll")) is not None:
        options = (_choice(each["poll_media"]) for each in poll["answers"])
        yield marks.poll(_choice(poll["question"]), options)
    if body.get("activity"):
        yield mark("Invitation to an activity", body.get("application", {}).get("name"))
    if body.get("shared_client_theme"):
        yield mark("Theme")


def _choice(media: Json) -> str:
    return str(media.get("text") or media["emoji"]["name"])


def _embed(embed: Json) -> str:
    return lines(
        embed.get("author", {}).get("name"),
        *(embed.get(name) for name in ("title", "description", "url")),
        *(f"{each['name']}: {each['value']}" for each in embed.get("fields", ())),
        mark("Image") if "image" in embed else "",
        embed.get("footer", {}).get("text"),
    )


def _component(component: Json) -> str:
    kind = component["type"]
    if inner := [*component.get("components", ()), *filter(None, [component.get("accessory")])]:
        return lines(*map(_component, inner))
    if kind == _TEXT:
        return str(component["content"])
    if kind == _BUTTON:
        return mark("Button", component.get("label"), component.get("url"))
    if kind in _MEDIA:
        return mark(_MEDIA[kind], component.get("description") or component.get("name"))
    options = (each["label"] for each in component.get("options", ()))
    return "" if kind == _SEPARATOR else mark("Control", component.get("placeholder"), *options)
