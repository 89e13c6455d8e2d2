"""Messages on their way in and out: what is valid, and how it is stored.

No fingerprint is kept beside a message. A replay is compared with the stored content itself, so
once that is erased nothing is left that could confirm a guess at it.
"""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from hashlib import sha256
from typing import Any, NamedTuple, TypeGuard, get_args

from pydantic_core import from_json

from bridge.values.history import (
    Content,
    ContentPart,
    MediaPart,
    Message,
    ReasoningPart,
    Role,
    TextPart,
    ThreadError,
    ToolCallPart,
    ToolResultPart,
)
from bridge.values.limits import MAX_FILE_BYTES, MAX_JSON_DEPTH

_ID = re.compile(r"(?!\s)[^\x00-\x1f\x7f\ud800-\udfff]{1,512}(?<!\s)")
_ROLES = get_args(Role)
_PARTS: dict[str, Any] = {
    "text": TextPart,
    "media": MediaPart,
    "tool_call": ToolCallPart,
    "tool_result": ToolResultPart,
    "reasoning": ReasoningPart,
}
_FIELDS = {kind: {each.name: each.type for each in fields(cls)} for kind, cls in _PARTS.items()}
_ONLY_IN = {"tool_call": "assistant", "reasoning": "assistant", "tool_result": "tool"}


class Asset(NamedTuple):
    """A message's inline bytes. `mark` names the outside store that they were uploaded to."""

    key: str
    data: bytes
    mark: str | None = None


class Encoded(NamedTuple):
    content: bytes
    metadata: bytes | None
    assets: tuple[Asset, ...]


class NewMessage(NamedTuple):
    """A message to publish. `ref` says that its plain text is in `contents` already, and
    `metadata_ref` that its metadata is."""

    id: str
    role: Role
    content: Content
    metadata: Any = None
    ref: int | None = None
    encoded: Encoded | None = None
    metadata_ref: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredMedia(MediaPart):
    """Inline media whose bytes have not been loaded yet."""

    key: str
    sha256: str


def invalid(problem: str) -> ThreadError:
    return ThreadError(problem, "invalid_message")


def is_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


def check_id(value: object, what: str = "a message id") -> str:
    if not is_id(value):
        raise invalid(
            f"{what} is 1 to 512 characters, with no control characters and no space at either end"
        )
    return value


def new_id() -> str:
    # Random and not time-ordered: an id outlives a redaction, which must take the timestamp.
    return secrets.token_hex(12)


def stated_id(message: object) -> object:
    if isinstance(message, Message | NewMessage):
        return message.id
    return message.get("id") if isinstance(message, Mapping) else None


def parse_batch(batch: Sequence[object]) -> list[NewMessage]:
    """Check a caller's messages: first all the ids, then each message."""
    ids = [new_id() if each is None else check_id(each) for each in map(stated_id, batch)]
    if len(set(ids)) < len(ids):
        raise ThreadError("the batch uses one message id twice", "identity_conflict")
    return [encode(_draft(*pair)) for pair in zip(ids, batch, strict=True)]


def _draft(message_id: str, message: object) -> NewMessage:
    if isinstance(message, Message | NewMessage):
        return NewMessage(message_id, message.role, message.content, message.metadata)
    if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
        raise invalid("a message is a mapping with a role and content")
    if unknown := message.keys() - {"id", "role", "content", "metadata"}:
        raise invalid(
            f"a message has no field {min(map(str, unknown))[:40]!r}: "
            "tool calls and results are parts of its content, and the rest goes in metadata"
        )
    return NewMessage(message_id, message["role"], message["content"], message.get("metadata"))


def encode(message: NewMessage) -> NewMessage:
    """Check a message, and give it typed parts and its stored form."""
    if message.role not in _ROLES:
        raise invalid("a role is system, user, assistant or tool")
    content, assets = message.content, list[Asset]()
    if isinstance(content, str):
        stored = _utf8(content)
    elif isinstance(content, list | tuple):
        content = tuple(_part(each, message.role) for each in content)
        stored = _json([_stored_part(part, assets) for part in content], "a part", envelope=2)
    else:
        raise invalid("content is text or a list of parts")
    metadata = None if message.metadata is None else _json(message.metadata, "metadata")
    return message._replace(content=content, encoded=Encoded(stored, metadata, tuple(assets)))


def _part(given: object, role: Role) -> ContentPart:
    if isinstance(given, StoredMedia):
        raise invalid("a stored file's bytes must be loaded before it is published again")
    if isinstance(given, ContentPart):
        given = {name: getattr(given, name) for name in _FIELDS.get(given.type, ())}
    if not isinstance(given, Mapping) or (kind := given.get("type")) not in tuple(_PARTS):
        raise invalid(f"a part's type is one of {', '.join(_PARTS)}")
    assert isinstance(kind, str)
    if _ONLY_IN.get(kind, role) != role:
        raise invalid(f"a {kind} part belongs in a message with the role {_ONLY_IN[kind]}")
    values = {name: value for name, value in given.items() if name != "type"}
    if isinstance(values.get("data"), bytearray | memoryview):
        values["data"] = bytes(values["data"])
    try:
        part: ContentPart = _PARTS[kind](**values)
    except TypeError:
        raise invalid(f"a {kind} part has the fields {', '.join(_FIELDS[kind])}") from None
    for name, value in values.items():
        expected: Any = _FIELDS[kind][name]
        if expected is not Any and not isinstance(value, expected):
            raise invalid(f"a {kind} part's {name} cannot be of type {type(value).__name__}")
    return part


def _stored_part(part: ContentPart, assets: list[Asset]) -> dict[str, Any]:
    stored = {name: v for name in _FIELDS[part.type] if (v := getattr(part, name)) is not None}
    if isinstance(part, MediaPart):
        if len(stored.keys() & {"data", "url", "ref"}) != 1:
            raise invalid("a media part has exactly one of data, url and ref")
        if part.data is not None:
            if len(part.data) > MAX_FILE_BYTES:
                raise invalid(f"a file is at most {MAX_FILE_BYTES // 2**20} MB")
            assets.append(Asset(secrets.token_hex(16), stored.pop("data")))
            stored |= {"key": assets[-1].key, "sha256": sha256(part.data).hexdigest()}
    return stored


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise invalid("text holds half of a surrogate pair, which is not Unicode") from None


def _json(value: object, what: str, envelope: int = 0) -> bytes:
    _check_shape(value, what, MAX_JSON_DEPTH + envelope)
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError):
        raise invalid(f"{what} holds a value that JSON cannot") from None
    return _utf8(text)


def _check_shape(value: object, what: str, levels: int) -> None:
    if isinstance(value, dict):
        # The encoder would turn other keys into strings, and read back something else.
        if not all(isinstance(key, str) for key in value):
            raise invalid(f"{what} has a key that is not a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        if levels == 0:
            raise invalid(f"{what} is nested more than {MAX_JSON_DEPTH} deep")
        for each in value:
            _check_shape(each, what, levels - 1)


def check_tool_pairs(group: Sequence[NewMessage]) -> None:
    """Every call is answered once, inside the group, before anything else is said."""
    unanswered: set[str] = set()
    for message in group:
        parts = () if isinstance(message.content, str) else message.content
        results = [part.call_id for part in parts if isinstance(part, ToolResultPart)]
        if message.role == "tool" and not results:
            raise invalid("a tool message needs a tool_result part that names its call")
        if unanswered and not results:
            raise invalid("only tool results may follow a tool call until it is answered")
        for call_id in results:
            if call_id not in unanswered:
                raise invalid("a tool result answers no open call of its group")
            unanswered.remove(call_id)
        for part in parts:
            if isinstance(part, ToolCallPart):
                if part.id in unanswered:
                    raise invalid("two open tool calls have one id")
                unanswered.add(part.id)
    if unanswered:
        raise invalid("a tool call has no result in its group")


def decode_parts(stored: bytes | str) -> tuple[ContentPart, ...]:
    return tuple(
        (StoredMedia if "key" in part else _PARTS[part["type"]])(**part)
        for part in decode_json(stored)
    )


def decode_json(stored: bytes | str) -> Any:
    # The parser's string cache would keep erased text in this process.
    return from_json(stored, cache_strings=False)


def comparable(has_parts: bool, content: bytes, metadata: bytes | None) -> tuple[object, ...]:
    """Equal for two stored forms that differ only in key order or in where their files went."""
    parts = decode_json(content) if has_parts else None
    for part in parts or ():
        part.pop("key", None)
    rest = json.dumps([parts, metadata and decode_json(metadata)], sort_keys=True)
    return None if has_parts else content, rest
