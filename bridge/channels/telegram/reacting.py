"""Our reactions, which Telegram takes from a fixed set, and the ids that others' reactions name."""

from bridge.channels.base import Outgoing, Refused
from bridge.channels.telegram.events import message_id
from bridge.channels.telegram.sending import TelegramChannel
from bridge.values.emoji import plain
from bridge.values.messages import Target

# Telegram spells them with no variation selector.
_TAKEN = frozenset(
    {
        *"❤👍👎🔥🥰👏😁🤔🤯😱🤬😢🎉🤩🤮💩🙏👌🕊🤡🥱🥴😍🐳🌚🌭💯🤣⚡🍌🏆💔🤨😐🍓🍾",
        *"💋🖕😈😴😭🤓👻👀🎃🙈😇😨🤝✍🤗🫡🎅🎄☃💅🤪🗿🆒💘🙉🦄😘💊🙊😎👾🤷😡",
        *("❤\u200d🔥", "👨\u200d💻", "🤷\u200d♂", "🤷\u200d♀"),
    }
)
# Only where the sense is the same. Any other emoji is left out rather than misread.
_NEAREST = {
    emoji: taken
    for taken, alike in {
        "👌": "✅✔☑🆗",
        "👍": "💪",
        "👎": "❌🚫",
        "❤": "♥🧡💛💚💙💜🤍🖤💕💖💗🫶",
        "😁": "😀😃😄😊🙂☺😆",
        "🤣": "😂",
        "😢": "😞😔🙁☹😥",
        "😡": "😠",
        "🎉": "🥳🎊🙌",
        "🤔": "❓🧐",
        "👀": "🔍🔎⏳⌛",
        "✍": "📝✏",
        "🏆": "🥇⭐🌟",
    }.items()
    for emoji in alike
}


class ReactingChannel(TelegramChannel):
    unreported = True

    def spell(self, emoji: str) -> str | None:
        emoji = plain(emoji)
        return emoji if emoji in _TAKEN else _NEAREST.get(emoji)

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        target = outgoing.target
        if not (message := handle or target.details.get("quote")):
            raise Refused("the message has no id to react to")
        fields = {
            "chat_id": int(target.address.partition(":")[0]),
            "message_id": int(message),
            "reaction": [{"type": "emoji", "emoji": outgoing.part.text}],
        }
        await self._bot.call("setMessageReaction", fields)

    def _named(self, target: Target, message: str) -> str:
        return message_id(self._bot, target.address.partition(":")[0], message)
