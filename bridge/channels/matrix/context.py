"""Our reactions, and asking the homeserver for a message that one replies to."""

from bridge.channels.base import Outgoing, Refused
from bridge.channels.matrix import addresses, events
from bridge.channels.matrix.reading import quotable
from bridge.channels.matrix.sending import MatrixChannel
from bridge.values.frozen import replace
from bridge.values.messages import Inbound
from bridge.values.quotes import Quote


class ContextChannel(MatrixChannel):
    def spell(self, emoji: str) -> str:
        return emoji

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        if not (event := handle or outgoing.target.details.get("quote")):
            raise Refused("the message has no id to react to")
        relation = {"rel_type": "m.annotation", "event_id": event, "key": outgoing.part.text}
        path = ("rooms", await self._room(outgoing.target), "send", "m.reaction", outgoing.key)
        await self._client.put(*path, body={"m.relates_to": relation})

    async def complete(self, message: Inbound) -> Inbound:
        if not message.quotes:
            return message
        room = await self._room(message.target)
        quotes = [await self._fetched(room, q) if q.id else q for q in message.quotes]
        return replace(message, quotes=tuple(quotes))

    async def _fetched(self, room: str, quote: Quote) -> Quote:
        found = await self._client.find("rooms", room, "event", quote.id)
        for event in events.parse([found] if found else []):
            member = await self._client.find("rooms", room, "state", "m.room.member", event.sender)
            name = (member or {}).get("displayname")
            return replace(
                quote,
                text=quotable(event),
                name=name if isinstance(name, str) else None,
                ours=event.sender == await self._client.user(),
                author=addresses.of_user(event.sender),
            )
        return quote
