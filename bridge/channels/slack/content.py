"""Slack's markup, blocks and attachments, as text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from bridge.channels import marks
from bridge.channels.marks import lines, mark
from bridge.values.quotes import set_off

Json = Mapping[str, Any]

MARKED = {
    "image": "Image",
    "video": "Video",
    "file": "File",
    "call": "Call",
    "data_visualization": "Chart",
}
SILENT = {"divider", "context_actions", "auth_provider"}
"""Blocks that say nothing. Any other has its words read, wherever in it they are."""

WRITTEN = {None, "file_share", "thread_broadcast", "reply_broadcast", "me_message"}
_OF_A_CHANNEL = ("archive", "unarchive", "join", "leave", "name", "purpose", "topic")
NOTICES = {
    *(f"{place}_{what}" for place in ("channel", "group") for what in _OF_A_CHANNEL),
    *("channel_convert_to_private", "channel_convert_to_public", "channel_posting_permissions"),
    *("bot_message", "bot_add", "bot_remove", "bot_enable", "bot_disable", "slackbot_response"),
    *("app_conversation_join", "app_conversation_leave", "assistant_app_thread"),
    *("joiner_notification", "joiner_notification_for_inviter", "huddle_thread", "sh_room_created"),
    *("pinned_item", "unpinned_item", "reminder_add", "file_comment", "file_mention"),
    *("document_mention", "channel_canvas_updated", "tabbed_canvas_updated"),
    *("message_changed", "message_deleted", "message_replied", "tombstone", "ekm_access_denied"),
}
"""Subtypes that Slack or an app words. One that is neither this nor written is read, and marked."""

_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_WORDS = (
    *("pretext", "label", "title", "subtitle", "caption", "text", "body", "details", "output"),
    *("value", "fields", "elements", "child_blocks", "blocks", "tasks", "footer"),
)


def as_typed(text: str) -> str:
    if "<" in text:
        text = _TOKEN.sub(_spelled_out, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def text_of(message: Json, text: str, *, previews: bool = False) -> str:
    """`text`, and whatever else the message says. Forwards are left to the caller."""
    said = as_typed(text)
    try:
        for more in _beyond_text(message, has_text=bool(text), previews=previews):
            # An app's text is often a copy of its blocks, for notifications.
            said = said if more in said else lines(said, more)
    except marks.MALFORMED:
        return lines(said, marks.UNREADABLE)
    return said


def _beyond_text(message: Json, *, has_text: bool, previews: bool) -> Iterator[str]:
    for block in message.get("blocks") or ():
        # Slack writes what is typed twice: as rich text, and as the message's text.
        if not (has_text and block["type"] == "rich_text"):
            yield _block(block)
    for each in message.get("attachments") or ():
        # Pasted cells come as an attachment, and so does a link's preview, which nobody wrote.
        is_preview = "from_url" in each or "original_url" in each or each.get("is_app_unfurl")
        if not each.get("is_share") and (previews or not is_preview):
            yield _words(each) or as_typed(each.get("fallback") or "") or marks.UNREADABLE


def _block(block: Json) -> str:
    if (kind := block["type"]) in MARKED:
        return mark(MARKED[kind], _words(block) or block.get("alt_text"))
    return "" if kind in SILENT else _words(block) or marks.UNREADABLE


def _words(part: Any) -> str:
    if isinstance(part, list):
        return lines(*map(_words, part))
    if not isinstance(part, dict):
        return "" if part is None else as_typed(str(part))
    match part.get("type"):
        case "rich_text_section":
            return _inline(part)
        case "rich_text_quote":
            return set_off(_inline(part))
        case "rich_text_preformatted":
            return f"```\n{_inline(part)}\n```"
        case "rich_text_list":
            indent, ordered = "  " * part.get("indent", 0), part.get("style") == "ordered"
            items = enumerate(part["elements"], 1 + part.get("offset", 0))
            return lines(*(f"{indent}{f'{n}.' if ordered else '-'} {_words(e)}" for n, e in items))
        case "raw_text" | "raw_number":
            return str(part.get("text", part.get("value", "")))
        case "button":
            return mark("Button", _words(part["text"]), part.get("url"))
    rows = marks.table(map(_words, row) for row in part.get("rows", ()))
    return lines(*(_words(part[name]) for name in _WORDS if name in part), rows)


def _inline(section: Json) -> str:
    return "".join(map(_element, section["elements"]))


def _element(element: Json) -> str:
    match element["type"]:
        case "user" | "usergroup" as kind:
            return f"@{element[f'{kind}_id']}"
        case "channel":
            return f"#{element['channel_id']}"
        case "broadcast":
            return f"@{element['range']}"
        case "emoji":
            return f":{element['name']}:"
    said = next((element[name] for name in ("text", "fallback", "value") if name in element), "")
    if url := element.get("url"):
        return marks.linked(said, url)
    return str(said) if said or "text" in element else marks.UNREADABLE


def _spelled_out(token: re.Match[str]) -> str:
    target, label = token[1], token[2]
    if target[0] in "@#":
        return target[0] + (label or target[1:])
    if target[0] == "!":
        return label or f"@{target[1:]}"
    if not label:
        return target
    # Slack makes a link of a typed domain, mail address or phone number.
    return (
        label if label in (target, target.partition(":")[2].lstrip("/")) else f"{label} ({target})"
    )
