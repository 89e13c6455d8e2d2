"""Our reactions, and asking Slack for names and for the thread that we are called into."""

from collections import deque

import structlog

from bridge.channels.base import ChannelError, Outgoing, Refused
from bridge.channels.slack.events import Reader, ThreadSoFar, quote_of
from bridge.channels.slack.payloads import REPLIES, Message
from bridge.channels.slack.streaming import StreamingChannel
from bridge.channels.slack.web import WebApi
from bridge.values.emoji import short_name
from bridge.values.frozen import replace
from bridge.values.messages import Inbound, Target
from bridge.values.quotes import LEFT_OUT, MAX_QUOTES, Quote

log = structlog.get_logger()

_PAGE, _MOST_PAGES = 200, 5


class ContextChannel(StreamingChannel):
    unreported = True

    def __init__(self, api: WebApi, link_previews: bool, reader: Reader) -> None:
        super().__init__(api, link_previews)
        self._reader, self._people = reader, reader.people

    def spell(self, emoji: str) -> str | None:
        return short_name(emoji)

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        if not handle:
            raise Refused("the message has no id to react to")
        channel = await self._channel(outgoing.target)
        fields = {"channel": channel, "timestamp": handle, "name": outgoing.part.text}
        try:
            await self._api.post("reactions.add", fields)
        except Refused as refusal:
            if "already_reacted" not in str(refusal):
                raise

    async def complete(self, message: Inbound) -> Inbound:
        people, sender, quotes = self._people, message.sender, list(message.quotes)
        if quotes and (thread := ThreadSoFar.of(quotes[0])):
            try:
                quotes = await self._talk(thread)
            except ChannelError as error:
                log.warning("slack.thread_unavailable", error=str(error))
        authors = [sender.id, *(each.author for each in quotes)]
        await people.learn(authors, message.text, *(each.text or "" for each in quotes))
        return replace(
            message,
            sender=people.sender(sender.id, sender.name) if not sender.language else sender,
            text=people.named(message.text),
            quotes=tuple(
                replace(
                    each,
                    name=people.sender(each.author, each.name or each.author or None).name,
                    text=each.text and people.named(each.text),
                )
                for each in quotes
            ),
        )

    async def _talk(self, thread: ThreadSoFar) -> list[Quote]:
        """Its first message and its latest. Slack gives them oldest first."""
        # One more than fit, so that the cut is marked.
        first, latest = list[Message](), deque[Message](maxlen=MAX_QUOTES + 1)
        place = {"channel": thread.channel, "ts": thread.root, "latest": thread.before}
        cursor = ""
        for _ in range(_MOST_PAGES):
            page = await self._api.ask("conversations.replies", **place, limit=_PAGE, cursor=cursor)
            for message in REPLIES.validate_python(page.get("messages", [])):
                if message["ts"] == thread.root:
                    first = [message]
                # The history has our replies, unless they have been erased.
                elif message.get("user") != thread.bot and message["ts"] < thread.before:
                    latest.append(message)
            if not (cursor := page.get("response_metadata", {}).get("next_cursor", "")):
                break
        talk = [quote for each in (*first, *latest) if (quote := quote_of(each, thread)).text]
        return [*talk, Quote(text=LEFT_OUT, of_thread=True)] if cursor else talk

    def _named(self, target: Target, message: str) -> str:
        return f"{target.address.partition(':')[0]}:{message}"
