"""A message as text and files. What is neither leaves a mark in brackets.

Annotations' offsets are not used, since Google does not say in which units it counts them.
"""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote

from bridge.channels.google_chat.payloads import Annotation, Attached, Content
from bridge.channels.marks import UNREADABLE
from bridge.values.messages import Attachment

# `text` has only a link's label. The app's settings say in which markup `formattedText` is.
_LINKS = (
    re.compile(r"<(?P<url>(?:https?|mailto):[^<>|\s]+)\|(?P<label>[^<>]*)>"),
    re.compile(r"\[(?P<label>[^\[\]]*)\]\((?P<url>(?:https?|mailto):(?:[^\s()]|\([^\s()]*\))++)\)"),
)


def read(content: Content, text: str) -> tuple[str, tuple[Attachment, ...]]:
    """`text` is the content's own, less any mention that called the app."""
    marks, files = list[str](), list[Attachment]()
    if (formatted := content.get("formattedText", text)) != text:
        marks += _links(formatted, text)
    for annotation in content.get("annotations", ()):
        marks += _annotated(annotation, text + formatted)
    for each in content.get("attachment") or content.get("attachments", ()):
        name = each.get("contentName") or "file"
        if ref := each.get("attachmentDataRef", {}).get("resourceName"):
            media_type = each.get("contentType") or "application/octet-stream"
            files.append(Attachment(ref=ref, name=name, media_type=media_type))
        else:
            marks.append(_not_fetched(each, name))
    marks += [f"[GIF: {gif.get('uri', 'no link')}]" for gif in content.get("attachedGifs", ())]
    if content.get("cardsV2") or content.get("cards"):
        words = content.get("fallbackText") or " | ".join(_words(content))
        marks.append(f"[Card: {_quoted(words)}]")
    if marks:
        text = "\n".join(filter(None, [text, *dict.fromkeys(marks)]))
    return text, tuple(files)


def _links(formatted: str, text: str) -> Iterator[str]:
    for link in (found for markup in _LINKS for found in markup.finditer(formatted)):
        # Chat makes a link of a typed domain or mail address.
        typed = link["label"] in (link["url"], link["url"].partition(":")[2].strip("/"))
        if not typed and link[0] not in text:
            yield f"[Link {_quoted(link['label'])}: {link['url']}]"


def _annotated(annotation: Annotation, written: str) -> Iterator[str]:
    match annotation.get("type"):
        case "USER_MENTION" | "SLASH_COMMAND":
            pass  # The text has them.
        case "RICH_LINK":
            if (uri := annotation.get("richLinkMetadata", {}).get("uri", "no URL")) not in written:
                yield f"[Link: {uri}]"
        case "CUSTOM_EMOJI":
            emoji = annotation.get("customEmojiMetadata", {}).get("customEmoji", {})
            yield f"[Custom emoji {emoji.get('emojiName', 'with no name')}]"
        case _:
            yield UNREADABLE


def _not_fetched(attached: Attached, name: str) -> str:
    if drive := attached.get("driveDataRef", {}).get("driveFileId"):
        url = f"https://drive.google.com/open?id={quote(drive)}"
        return f"[Google Drive file {_quoted(name)}, not opened: {url}]"
    return f"[Attached {_quoted(name)}, which cannot be opened]"


def _words(content: Content) -> Iterator[str]:
    """Of its cards, in order."""
    left: list[tuple[str, object]] = [("", content.get("cardsV2") or content.get("cards"))]
    while left:
        key, value = left.pop()
        if isinstance(value, dict):
            left += reversed(value.items())
        elif isinstance(value, list):
            left += [(key, each) for each in reversed(value)]
        elif key in ("title", "subtitle", "header", "topLabel", "text", "content", "bottomLabel"):
            yield str(value)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
