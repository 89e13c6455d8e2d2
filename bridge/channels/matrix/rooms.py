"""Joining rooms, who can read one, and which reaches a person.

Joins run beside the sync: one can be slow or rate limited, and must hold up no chat."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import structlog

from bridge.channels.base import ChannelError, Refused
from bridge.channels.matrix import addresses, events
from bridge.channels.matrix.client import Client, Json
from bridge.channels.matrix.events import RoomEvent

log = structlog.get_logger()

Inviters = Literal["anyone", "own-server", "nobody"]

_ATTEMPTS = 12
_LONGEST_BACKOFF_S = 300


@dataclass(slots=True)
class Room:
    id: str
    names: dict[str, str] = field(default_factory=dict)
    """Of the members and the invited, by user id."""
    services: frozenset[str] = frozenset()
    """Members that the room says are no people, such as a bridge's bot."""
    by_invitation: bool = True
    world_readable: bool = False
    encrypted: bool = False
    predecessor: str = ""
    successor: str = ""

    def apply(self, changes: Iterable[RoomEvent]) -> None:
        for event in changes:
            content = event.content
            match event.type, event.state_key:
                case "m.room.member", str(user) if content.membership in {"join", "invite"}:
                    self.names[user] = content.displayname
                case "m.room.member", str(user):
                    self.names.pop(user, None)
                case events.SERVICE_MEMBERS, "":
                    self.services = frozenset(content.service_members)
                case "m.room.join_rules", "":
                    self.by_invitation = content.join_rule == "invite"
                case "m.room.history_visibility", "":
                    self.world_readable = content.history_visibility == "world_readable"
                case "m.room.encryption", "":
                    self.encrypted = True
                case "m.room.create", "":
                    self.predecessor = content.predecessor.room_id
                case "m.room.tombstone", "":
                    self.successor = content.replacement_room

    def has_one_person(self, me: str, user: str) -> bool:
        """Then all that they write is for us. It is still no direct chat: any moderator can call
        a member a service, who would then read replies that draw on the person's own memory."""
        return bool(self.services) and self.names.keys() - self.services - {me} == {user}

    def partner(self, me: str) -> str | None:
        """The address of the one person who can read the room besides the bot, if it is so."""
        closed = self.by_invitation and not self.world_readable
        if closed and len(self.names) == 2 and me in self.names:
            return addresses.of_user(next(user for user in self.names if user != me))
        return None


class DirectRooms:
    """Each person's latest direct room, noted in the account's data so that any worker finds it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._opening = asyncio.Lock()

    async def note(self, person: str, room_id: str) -> None:
        await self._client.put(*await self._path(person), body={"room_id": room_id})

    async def reach(self, person: str) -> str:
        """A room that only this person can read, made if there is none."""
        client = self._client
        async with self._opening:
            if noted := await client.find(*await self._path(person)):
                room = await load(client, noted["room_id"])
                usable = not room.encrypted and not room.successor
                if usable and room.partner(await client.user()) == person:
                    return room.id
            wanted = {"preset": "private_chat", "is_direct": True, "invite": [person]}
            room_id: str = (await client.post("createRoom", body=wanted))["room_id"]
            await self.note(person, room_id)
            return room_id

    async def _path(self, person: str) -> tuple[str, ...]:
        # An entry each: `m.direct` is one document, which two workers would overwrite.
        kind = f"org.threadbridge.direct.{addresses.digest(person)}"
        return "user", await self._client.user(), "account_data", kind


class Invitations:
    def __init__(self, client: Client, me: str, inviters: Inviters) -> None:
        self._client, self._me, self._inviters = client, me, inviters
        self._joining: dict[str, asyncio.Task[None]] = {}

    def accept(self, sync: Json) -> None:
        for room, invited in sync.get("rooms", {}).get("invite", {}).items():
            for event in events.parse(invited.get("invite_state", {}).get("events", ())):
                if event.is_membership_of(self._me):
                    self.follow(room, event.sender)

    def follow(self, room: str, inviter: str) -> None:
        server = inviter.partition(":")[2]
        local = server == self._me.partition(":")[2]
        if self._inviters == "anyone" or (self._inviters == "own-server" and local):
            if earlier := self._joining.get(room):
                earlier.cancel()
            self._joining = {key: task for key, task in self._joining.items() if not task.done()}
            self._joining[room] = asyncio.create_task(self._join(room, server))

    async def close(self) -> None:
        for task in self._joining.values():
            task.cancel()
        await asyncio.gather(*self._joining.values(), return_exceptions=True)

    async def _join(self, room: str, via: str) -> None:
        failures = 0
        while failures < _ATTEMPTS:
            try:
                await self._client.post("join", room, body={}, via=via, server_name=via)
            except ChannelError as error:
                log.warning("matrix.join_failed", error=str(error))
                if isinstance(error, Refused):
                    return
                # Waiting in line under the rate limit is no failure.
                failures += not error.retry_after_s
                await asyncio.sleep(error.retry_after_s or min(2**failures, _LONGEST_BACKOFF_S))
            else:
                return


async def load(client: Client, room_id: str) -> Room:
    """The room as it is now. It has no members if the bot cannot see it."""
    room = Room(room_id)
    room.apply(events.parse(await client.find("rooms", room_id, "state") or ()))
    return room
