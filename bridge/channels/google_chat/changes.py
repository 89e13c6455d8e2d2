"""Edits, deletes and reactions, which Pub/Sub pushes from the app's subscriptions."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import structlog
from cachetools import LRUCache

from bridge.channels.base import BadCredentials, ChannelError, Refused
from bridge.channels.google_chat.events import Reader, address_of, message_id
from bridge.channels.google_chat.payloads import CHANGES, Change, Reacted, Space
from bridge.channels.google_chat.rest import BOT, READER, ChatApi
from bridge.channels.marks import MALFORMED
from bridge.values.emoji import as_emoji, custom
from bridge.values.errors import InvalidRequestError, UnavailableError
from bridge.values.json_text import json_object
from bridge.values.messages import Edit, Event, Reaction, Retraction, Sender, Target

log = structlog.get_logger()

TYPES = EDITED, DELETED, REACTED, UNREACTED = tuple(
    f"google.workspace.chat.{each}"
    for each in (
        "message.v1.updated",
        "message.v1.deleted",
        "reaction.v1.created",
        "reaction.v1.deleted",
    )
)
_MAX_REMEMBERED = 10_000


class _Chat(NamedTuple):
    space: Space
    person: str
    """Whose direct messages it is, if anyone's."""


class Changes:
    def __init__(self, api: ChatApi, reader: Reader) -> None:
        self._api, self._reader = api, reader
        self._chats = LRUCache[str, _Chat](_MAX_REMEMBERED)

    async def read(self, body: Mapping[str, Any]) -> list[Event]:
        """Raises UnavailableError to have Pub/Sub push it again."""
        try:
            pushed = body["message"]
            push_id = pushed["messageId"]
            kind = pushed.get("attributes", {}).get("ce-type", "").lower().replace("batch", "")
            data = json_object(base64.b64decode(pushed.get("data", ""))) or {}
            changes = CHANGES.validate_python(
                data.get("messages") or data.get("reactions") or [data]
            )
        except MALFORMED:
            raise InvalidRequestError("the body is not a push from Pub/Sub") from None
        events: list[Event] = []
        for change in changes:
            try:
                events += await self._events(kind, change, push_id)
            except ChannelError as error:
                if isinstance(error, BadCredentials) or not isinstance(error, Refused):
                    raise UnavailableError(str(error)) from None
                # The message has been deleted since, or the app has left the space.
                log.warning("google_chat.change_dropped", error=str(error))
        return events

    async def _events(self, kind: str, change: Change, push_id: str) -> list[Event]:
        if kind in (REACTED, UNREACTED) and "reaction" in change:
            return await self._reaction(change["reaction"], push_id, added=kind == REACTED)
        message = change.get("message")
        # Each edit of our own drafts comes back too.
        if (
            kind not in (EDITED, DELETED)
            or not message
            or message.get("sender", {}).get("type") == "BOT"
        ):
            return []
        space, person = await self._chat(name := message["name"])
        if kind == DELETED:
            return [Retraction(original=message_id(name), address=address_of(space, person, name))]
        # Pushes may come out of order, so the message is read as it now stands.
        now = await self._api.get(name, BOT if person else READER)
        event = {"type": "MESSAGE", "space": space, "user": now.get("sender", {}), "message": now}
        return [each for each in self._reader.read(event) if isinstance(each, Edit)]

    async def _reaction(self, reacted: Reacted, push_id: str, *, added: bool) -> list[Event]:
        user, sign = reacted["user"], reacted["emoji"]
        if user.get("type") == "BOT" or "name" not in user:
            return []
        space, person = await self._chat(message := reacted["name"].partition("/reactions/")[0])
        name = sign.get("customEmoji", {}).get("emojiName", "").strip(":")
        emoji = (as_emoji(sign.get("unicode", "")) or custom(name),)
        reaction = Reaction(
            # A reaction that is taken back and given again has the same name.
            id=f"{push_id}:{reacted['name']}",
            target=Target(address_of(space, person, message), {"space": space["name"]}),
            sender=Sender(user["name"], user.get("displayName")),
            to=message_id(message),
            added=emoji if added else (),
            removed=() if added else emoji,
            group=not person,
        )
        return [reaction]

    async def _chat(self, message: str) -> _Chat:
        """A push says nothing of its space but the name, and an address depends on its kind."""
        if not (chat := self._chats.get(name := message.partition("/messages/")[0])):
            space, person = await self._api.get(name) | {"name": name}, ""
            if space.get("singleUserBotDm"):
                # An app is not shown its own membership.
                members = (await self._api.get(f"{name}/members")).get("memberships", ())
                if not (person := next((m.get("member", {}).get("name") for m in members), "")):
                    raise Refused("the direct messages have no member")
            chat = self._chats[name] = _Chat(cast(Space, space), person)
        return chat
