"""What a message holds, as text and files. A plain text never reaches the code for other kinds."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bridge.channels import marks
from bridge.channels.marks import lines, mark
from bridge.values.messages import Attachment
from bridge.values.quotes import set_off

Json = Mapping[str, Any]

# The name and type of each kind of file, for when the message gives none. An animation also
# comes as a document, and a live photo as a photo, so the first match wins.
MEDIA = {
    "photo": ("photo.jpg", "image/jpeg"),
    "live_photo": ("photo.mp4", "video/mp4"),
    "voice": ("voice.ogg", "audio/ogg"),
    "voice_note": ("voice.ogg", "audio/ogg"),
    "audio": ("audio.mp3", "audio/mpeg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video.mp4", "video/mp4"),
    "animation": ("animation.mp4", "video/mp4"),
    "document": ("file", "application/octet-stream"),
}

SERVICE = frozenset(
    """
    boost_added channel_chat_created chat_background_set chat_owner_changed chat_owner_left
    checklist_tasks_added checklist_tasks_done community_chat_added community_chat_joined
    community_chat_removed connected_website delete_chat_photo direct_message_price_changed
    forum_topic_closed forum_topic_created forum_topic_edited forum_topic_reopened
    general_forum_topic_hidden general_forum_topic_unhidden gift gift_upgrade_sent
    giveaway_completed giveaway_created group_chat_created left_chat_member managed_bot_created
    message_auto_delete_timer_changed migrate_from_chat_id migrate_to_chat_id new_chat_members
    new_chat_photo new_chat_title paid_message_price_changed pinned_message poll_option_added
    poll_option_deleted proximity_alert_triggered refunded_payment successful_payment
    suggested_post_approval_failed suggested_post_approved suggested_post_declined
    suggested_post_paid suggested_post_refunded supergroup_chat_created unique_gift
    video_chat_ended video_chat_participants_invited video_chat_scheduled video_chat_started
    write_access_allowed
    """.split()  # noqa: SIM905
)
"""Telegram's own notes of what has happened in a chat. Nobody wrote them."""


def text_of(message: Json) -> str:
    if text := message.get("text"):
        return _with_entities(text, message["entities"]) if "entities" in message else text
    caption = _with_entities(message.get("caption", ""), message.get("caption_entities", ()))
    return lines(caption, _other_kind(message))


def files_of(message: Json) -> tuple[Attachment, ...]:
    try:
        return tuple(_files(message))
    except marks.MALFORMED:
        return ()


def name_of(named: Json) -> str:
    return f"{named.get('first_name', '')} {named.get('last_name', '')}".strip()


def _other_kind(message: Json) -> str:
    for kind, write in WRITTEN.items():
        if kind in message:
            try:
                return write(message[kind])
            except marks.MALFORMED:
                return marks.UNREADABLE
    return ""


def _with_entities(text: str, entities: list[Json]) -> str:
    """With the styles that change its meaning: a link's address, and what is struck out."""
    inserts = []
    for entity in entities:
        start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
        if "url" in entity:
            inserts.append((end, f" ({entity['url']})"))
        elif entity["type"] == "strikethrough":
            inserts += [(start, "~~"), (end, "~~")]
    if not inserts:
        return text
    units = bytearray(text.encode("utf-16-le"))
    for at, insert in sorted(inserts, reverse=True):
        units[at:at] = insert.encode("utf-16-le")
    return units.decode("utf-16-le", "replace")


def _files(holder: Json) -> Iterator[Attachment]:
    for kind, (name, media_type) in MEDIA.items():
        if found := holder.get(kind):
            media = found[-1] if kind == "photo" else found  # A photo's sizes ascend.
            yield Attachment(
                ref=media["file_id"],
                name=media.get("file_name", name),
                media_type=media.get("mime_type", media_type),
                size=media.get("file_size"),
                voice=kind == "voice",
            )
            return
    poll = holder.get("poll", {})
    for inner in (
        *holder.get("rich_message", holder).get("blocks", ()),
        *holder.get("items", ()),
        *holder.get("paid_media", {}).get("paid_media", ()),
        *(each["media"] for each in (poll, *poll.get("options", ())) if "media" in each),
    ):
        yield from _files(inner)


def _blocks(holder: Json) -> str:
    return lines(*map(_block, holder.get("blocks", ())))


def _block(block: Json) -> str:
    said = lines(_inline(block.get("summary")), _inline(block.get("text")), _blocks(block))
    match block["type"]:
        case "heading":
            said = f"{'#' * block.get('size', 1)} {said}"
        case "pre":
            said = f"```{block.get('language', '')}\n{said}\n```"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            said = set_off(said)
        case "list":
            said = lines(*(marks.item(_label(each), _blocks(each)) for each in block["items"]))
        case "table":
            said = marks.table(_grid(block["cells"]))
        case "mathematical_expression":
            said = f"$${block['expression']}$$"
        case "map":
            said = _place(block["location"])
        case "buttons":
            said = " ".join(map(_button, block["buttons"]))
        case "divider":
            said = "---"
        case kind if not said and kind not in {
            *MEDIA,
            "anchor",
            "paragraph",
            "collage",
            "slideshow",
        }:
            said = marks.UNREADABLE
    caption = block.get("caption")
    credit = block.get("credit") or (caption.get("credit") if isinstance(caption, dict) else None)
    return lines(said, _inline(caption), _inline(credit))


def _grid(rows: list[list[Json]]) -> Iterator[list[str]]:
    """A merged cell leaves blanks where it reaches, so the others stay in their columns."""
    covered_until: dict[int, int] = {}
    for number, row in enumerate(rows):
        cells: list[str] = []
        for cell in row:
            while covered_until.get(len(cells), 0) > number:
                cells.append("")
            columns = range(len(cells), len(cells) + cell.get("colspan", 1))
            covered_until |= dict.fromkeys(columns, number + cell.get("rowspan", 1))
            cells += [_inline(cell.get("text")), *[""] * (len(columns) - 1)]
        yield cells


def _label(item: Json) -> str:
    return _box(item.get("is_checked")) if item.get("has_checkbox") else item.get("label") or "-"


def _box(done: object) -> str:
    return "- [x]" if done else "- [ ]"


def _button(button: Json) -> str:
    return mark("Button", _inline(button["text"]), button.get("url"))


def _inline(text: Any) -> str:
    if not isinstance(text, dict):
        return "".join(map(_inline, text)) if isinstance(text, list) else text or ""
    inner = _inline(text.get("text"))
    match text.get("type"):
        case "url":
            return marks.linked(inner, text["url"])
        case "email_address" | "phone_number" as kind:
            return marks.linked(inner, text[kind])
        case "strikethrough":
            return f"~~{inner}~~"
        case "superscript":
            return f"^({inner})"
        case "subscript":
            return f"_({inner})"
        case "mathematical_expression":
            return f"${text['expression']}$"
        case "custom_emoji":
            return str(text["alternative_text"])
        case "button":
            return _button(text["button"])
    return inner if "text" in text or text.get("type") == "anchor" else marks.UNREADABLE


def _place(place: Json, *label: str) -> str:
    return mark("Location", *label, place["latitude"], place["longitude"])


def _poll(poll: Json) -> str:
    options = (each["text"] for each in poll["options"])
    return lines(marks.poll(poll["question"], options), poll.get("description"))


def _checklist(checklist: Json) -> str:
    tasks = (f"{_box(task.get('completion_date'))} {task['text']}" for task in checklist["tasks"])
    return lines(mark("Checklist", checklist["title"]), *tasks)


def _contact(contact: Json) -> str:
    # A card may have more numbers, and addresses.
    return lines(mark("Contact", name_of(contact), contact["phone_number"]), contact.get("vcard"))


# A venue also comes as a location, so the first match wins.
WRITTEN: dict[str, Callable[[Json], str]] = {
    "rich_message": _blocks,
    "sticker": lambda it: it.get("emoji") or mark("Sticker"),
    "venue": lambda it: _place(it["location"], it["title"], it["address"]),
    "location": _place,
    "contact": _contact,
    "poll": _poll,
    "checklist": _checklist,
    "dice": lambda it: mark("Dice", it["emoji"], it["value"]),
    "story": lambda it: mark("Story", it["chat"].get("title") or name_of(it["chat"])),
    "game": lambda it: mark("Game", it["title"], it["description"]),
    "invoice": lambda it: mark("Invoice", it["title"], it["description"]),
    "paid_media": lambda it: mark("Paid media", f"{it['star_count']} stars"),
    "giveaway": lambda it: mark("Giveaway", it.get("prize_description")),
    "giveaway_winners": lambda it: mark("Giveaway winners", *map(name_of, it["winners"])),
    "web_app_data": lambda it: mark("Mini App", it["button_text"], it["data"]),
    "users_shared": lambda it: mark("Users", *(name_of(u) or u["user_id"] for u in it["users"])),
    "chat_shared": lambda it: mark("Chat", it.get("title"), it["chat_id"]),
    "passport_data": lambda _: mark("Telegram Passport data"),
}
