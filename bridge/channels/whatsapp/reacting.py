"""Our reactions, which are messages of their own."""

from bridge.channels.base import Outgoing, Refused
from bridge.channels.whatsapp.sending import Sending


class Reacting(Sending):
    def spell(self, emoji: str) -> str:
        return emoji

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        if not (message := handle or outgoing.target.details.get("id")):
            raise Refused("the message has no id to react to")
        reaction = {"message_id": message, "emoji": outgoing.part.text}
        await self._post(outgoing.target, "reaction", reaction)
