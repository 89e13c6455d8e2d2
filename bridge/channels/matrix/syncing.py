"""The way in: a long poll of /sync, with no event skipped, and read marks for what has come."""

import json
import secrets
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from bridge.channels.base import ChannelError, Inbox, Rate
from bridge.channels.matrix import addresses, events, rooms
from bridge.channels.matrix.client import Client, Json
from bridge.channels.matrix.context import ContextChannel
from bridge.channels.matrix.events import RoomEvent
from bridge.channels.matrix.reading import Reader
from bridge.channels.matrix.rooms import DirectRooms, Invitations, Inviters, Room
from bridge.values.messages import DeliveryReport, Event, Inbound, Moved

_POLL_MS = 30_000
_TIMELINE: Json = {"not_types": [f"{start}*" for start in events.UNSAID]}
_PAGE = {"dir": "b", "limit": "100", "filter": json.dumps(_TIMELINE)}
_MAX_EVENTS_SINCE_INVITATION = 2000
_PRESENT = {"join", "invite"}
_UNREAD_KEPT = 100
_NOTHING: Json = {"types": []}
_HAS_KEYS = (
    "the account has encryption keys, so clients will encrypt direct chats with it: sign it out "
    "of every chat app, and get the token from the login API"
)


def _filter(**room: Json) -> str:
    wanted = {"account_data": _NOTHING} | room
    return json.dumps({"presence": _NOTHING, "account_data": _NOTHING, "room": wanted})


_NEWS = _filter(
    timeline=_TIMELINE | {"limit": 50},
    state={"types": ["m.room.*", events.SERVICE_MEMBERS]},
    ephemeral={"types": ["m.receipt"]},
)


class SyncingChannel(ContextChannel):
    def __init__(self, client: Client, rate: Rate, inviters: Inviters, notice: str) -> None:
        super().__init__(client, rate)
        self._inviters, self._encrypted_notice = inviters, notice

    async def listen(self, inbox: Inbox) -> None:
        client = self._client
        me = await client.user()
        invitations = Invitations(client, me, self._inviters)
        news = _News(client, me, invitations, self._direct, self._encrypted_notice)
        # A position means nothing to another account, should the route be given one.
        account = addresses.digest(me)[:8]
        owner, _, since = (inbox.cursor or "").partition(" ")
        try:
            # An invitation is announced once, and the last listener may have died before joining.
            sync = await self._present()
            if owner != account:
                since = sync["next_batch"]
                await inbox.put([], f"{account} {since}")
            while True:
                invitations.accept(sync)
                sync = await client.get("sync", since=since, timeout=_POLL_MS, filter=_NEWS)
                found = await news.read(sync, since)
                since = sync["next_batch"]
                # A position that covers nothing is not worth a write.
                if found or sync.get("rooms"):
                    await inbox.put(found, f"{account} {since}")
        finally:
            await invitations.close()

    async def check(self) -> Sequence[str]:
        try:
            me = (await self._client.get("account", "whoami"))["user_id"]
            keys = await self._client.post("keys", "query", body={"device_keys": {me: []}})
        except ChannelError as error:
            return [str(error)]
        return [_HAS_KEYS] if keys.get("device_keys", {}).get(me) else []

    async def _present(self) -> Json:
        """The open invitations and the current position, with no messages."""
        # Synapse would answer a filter that it has lately seen from its cache.
        none = {"types": [f"org.threadbridge.{secrets.token_hex(8)}"], "limit": 1}
        quiet = _filter(timeline=_NOTHING | {"limit": 1}, state=_NOTHING, ephemeral=none)
        sync: Json = await self._client.get("sync", timeout=0, filter=quiet)
        return sync


class _News:
    """What one listener knows of its rooms. All of it can be learnt again."""

    def __init__(
        self, client: Client, me: str, invitations: Invitations, direct: DirectRooms, notice: str
    ) -> None:
        self._client, self._me, self._invitations, self._direct = client, me, invitations, direct
        self._reader = Reader(client, me, notice)
        self._read_marks = ReadMarks(me)
        self._rooms: dict[str, Room] = {}
        self._noted: dict[str, str] = {}

    async def read(self, sync: Json, since: str) -> list[Event]:
        changed = sync.get("rooms", {})
        for room_id in changed.get("leave", ()):
            self._rooms.pop(room_id, None)
        found: list[Event] = []
        for room_id, update in changed.get("join", {}).items():
            new = await catch_up(self._client, room_id, update.get("timeline", {}), since)
            room = await self._room(room_id, update, new)
            if room.predecessor and has_joined(new, self._me):
                found += await self._moved(room)
            for event in new:
                if event.type == "m.room.tombstone" and room.successor:
                    self._invitations.follow(room.successor, event.sender)
                found += await self._reader.read(room, event)
            found += self._read_marks.read(
                room_id, new, update.get("ephemeral", {}).get("events", [])
            )
        await self._note_direct_rooms(found)
        return found

    async def _room(self, room_id: str, update: Json, new: list[RoomEvent]) -> Room:
        room = self._rooms.get(room_id)
        if room and self._me in room.names and not update.get("timeline", {}).get("limited"):
            room.apply([*events.parse(update.get("state", {}).get("events", ())), *new])
        else:
            room = self._rooms[room_id] = await rooms.load(self._client, room_id)
        return room

    async def _moved(self, room: Room) -> list[Event]:
        # Both rooms must agree, or anyone could make a room that inherits another's memory.
        if (await rooms.load(self._client, room.predecessor)).successor != room.id:
            return []
        return [Moved(old=addresses.of_room(room.predecessor), new=addresses.of_room(room.id))]

    async def _note_direct_rooms(self, found: list[Event]) -> None:
        for event in found:
            if isinstance(event, Inbound) and not event.group:
                person, room_id = event.sender.id, event.target.details["room"]
                if self._noted.get(person) != room_id:
                    with suppress(ChannelError):
                        await self._direct.note(person, room_id)
                        self._noted[person] = room_id


class ReadMarks:
    """One read mark covers its event and all before it."""

    def __init__(self, me: str) -> None:
        self._me = me
        # By room: each of our events, with the id that `send` gave for it.
        self._unread: defaultdict[str, deque[tuple[str, str]]] = defaultdict(
            lambda: deque(maxlen=_UNREAD_KEPT)
        )

    def read(
        self, room: str, found: list[RoomEvent], ephemeral: list[Json]
    ) -> list[DeliveryReport]:
        unread = self._unread[room]
        for event in found:
            if event.sender == self._me and event.content.msgtype:
                relation = event.content.relation
                edited = relation.event_id if relation.rel_type == "m.replace" else ""
                unread.append((event.event_id, edited or event.event_id))
        marked = {
            event_id
            for mark in ephemeral
            for event_id, kinds in mark.get("content", {}).items()
            if any(user != self._me for user in kinds.get("m.read", ()))
        }
        count = max((n for n, (own, _) in enumerate(unread, 1) if own in marked), default=0)
        read = dict.fromkeys(unread.popleft()[1] for _ in range(count))
        if not unread:
            del self._unread[room]
        return [DeliveryReport(provider_id=sent, status="read") for sent in read]


async def catch_up(client: Client, room: str, timeline: Json, since: str) -> list[RoomEvent]:
    """Oldest first."""
    me, start = await client.user(), timeline.get("prev_batch")
    latest = events.parse(timeline.get("events", ()))
    found = latest
    if timeline.get("limited") and start:
        gap = [event async for event in _backwards(client, room, start, to=since)]
        found = gap[::-1] + latest
    first = next((event for event in found if event.is_membership_of(me)), None)
    before = first.unsigned.prev_content.membership if first else "join"
    if before == "invite" and start:
        # People write as soon as they have invited, and those messages can lie before `since`.
        waiting: list[RoomEvent] = []
        async for event in _backwards(client, room, start):
            waiting.append(event)
            if event.is_membership_of(me) and event.content.membership == "invite":
                found = waiting[::-1] + latest
                break
            if len(waiting) > len(found) + _MAX_EVENTS_SINCE_INVITATION:
                break
    return _while_present(found, me, present=before == "join")


def has_joined(found: list[RoomEvent], me: str) -> bool:
    return any(
        event.is_membership_of(me)
        and event.content.membership == "join" != event.unsigned.prev_content.membership
        for event in found
    )


def _while_present(found: list[RoomEvent], me: str, *, present: bool) -> list[RoomEvent]:
    kept = []
    for event in found:
        if event.is_membership_of(me):
            present = event.content.membership in _PRESENT
        if present:
            kept.append(event)
    return kept


async def _backwards(client: Client, room: str, start: str, **end: str) -> AsyncIterator[RoomEvent]:
    while True:
        page = await client.find("rooms", room, "messages", **_PAGE, **end, **{"from": start}) or {}
        for event in events.parse(page.get("chunk", ())):
            yield event
        # A page can be empty and still have more behind it.
        if page.get("end", start) == start:
            return
        start = page["end"]
