"""Our reactions, and the ids that others' reactions name."""

from bridge.channels.base import Outgoing, Refused
from bridge.channels.discord.sending import DiscordChannel
from bridge.values.messages import Target


class ReactingChannel(DiscordChannel):
    unreported = True

    def spell(self, emoji: str) -> str:
        return emoji

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        if not (message := handle or outgoing.target.details.get("quote")):
            raise Refused("the message has no id to react to")
        channel = await self._channel(outgoing.target)
        path = f"{channel}/messages/{message}/reactions/{outgoing.part.text}/@me"
        await self._rest.call("PUT", path)

    def _named(self, target: Target, message: str) -> str:
        return message
