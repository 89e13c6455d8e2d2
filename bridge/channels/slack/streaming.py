"""Slack's own streaming, for threads of direct messages.

It needs a thread, and in a channel it is addressed to one member. Elsewhere a draft is an edited
message, and so is a stream from the moment that it cannot simply grow.
"""

import re
from contextlib import suppress

from cachetools import LRUCache

from bridge.channels.base import Outgoing, Refused
from bridge.channels.slack.sending import SlackChannel, thread_of
from bridge.channels.slack.web import WebApi
from bridge.values.frozen import replace
from bridge.values.messages import Target

_STREAM = "stream:"
"""Opens the handle of a draft that Slack will not edit until it is stopped."""
# A stream takes Markdown as it is, and cannot be told to leave a link or a mention alone.
_LIVE = re.compile(r"://|[^\W\d]\.[A-Za-z]{2}|\]\(|[<@]")


class StreamingChannel(SlackChannel):
    def __init__(self, api: WebApi, link_previews: bool) -> None:
        super().__init__(api, link_previews)
        self._streamed = LRUCache[tuple[str, str], tuple[int, int]](10_000)
        """The length and hash of what each stream has. Another worker's is not known."""

    async def show_draft(self, target: Target, text: str, draft: str | None) -> str | None:
        streams = draft.startswith(_STREAM) if draft else _may_stream(target)
        if streams and len(text) <= self.text_limit and not _LIVE.search(text):
            with suppress(Refused):
                if handle := await self._stream(target, text, draft):
                    return handle
        return await super().show_draft(target, text, draft and await self._stop(target, draft))

    async def send(self, outgoing: Outgoing) -> str | None:
        if outgoing.draft:
            outgoing = replace(outgoing, draft=await self._stop(outgoing.target, outgoing.draft))
        return await super().send(outgoing)

    async def drop_draft(self, target: Target, draft: str) -> None:
        await super().drop_draft(target, await self._stop(target, draft))

    async def _stream(self, target: Target, text: str, draft: str | None) -> str | None:
        """None if the stream has something other than the start of `text`."""
        channel = await self._channel(target)
        if draft:
            length, digest = self._streamed.pop((channel, draft), (0, None))
            if digest != hash(text[:length]):
                return None
            if more := text[length:]:
                fields = {"channel": channel, "ts": draft.removeprefix(_STREAM)}
                await self._api.post("chat.appendStream", fields | {"markdown_text": more})
        else:
            fields = {"channel": channel, "thread_ts": thread_of(target), "markdown_text": text}
            draft = f"{_STREAM}{(await self._api.post('chat.startStream', fields))['ts']}"
        self._streamed[channel, draft] = len(text), hash(text)
        return draft

    async def _stop(self, target: Target, draft: str) -> str:
        """The handle of the same draft, as an ordinary message."""
        if (message := draft.removeprefix(_STREAM)) != draft:
            channel = await self._channel(target)
            self._streamed.pop((channel, draft), None)
            # Slack, the member or an earlier try may have stopped it.
            with suppress(Refused):
                await self._api.post("chat.stopStream", {"channel": channel, "ts": message})
        return message


def _may_stream(target: Target) -> bool:
    return target.address.startswith(("U", "W")) and bool(thread_of(target))
