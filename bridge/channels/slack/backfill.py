"""Fetching the messages of an outage that has outlasted Slack's retries."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import structlog

from bridge.channels.base import BadCredentials, Deferred, Inbox, Refused
from bridge.channels.catching_up import keep_up
from bridge.channels.slack.events import Reader
from bridge.channels.slack.web import WebApi

log = structlog.get_logger()

# Slack retries an event for about six minutes.
_GAP_S, _OVERLAP_S = 180, 60
_PAGE, _RECENT_THREADS = 200, 1000
_KINDS = "im,mpim,public_channel,private_channel"

Json = dict[str, Any]


class Backfill:
    def __init__(self, api: WebApi, reader: Reader, inbox: Inbox) -> None:
        self._api, self._reader, self._inbox = api, reader, inbox

    async def run(self) -> None:
        await keep_up(self._inbox, self._fetch, after_gap_s=_GAP_S, overlap_s=_OVERLAP_S)

    async def _fetch(self, since: float) -> None:
        bot = (await self._api.ask("auth.test"))["user_id"]
        for channel in await self._channels():
            try:
                missed = await self._missed(channel, since, bot)
            except BadCredentials:
                raise
            except Refused as refusal:
                log.warning("slack.backfill_skipped", error=str(refusal))
                continue
            if events := [e for each in missed for e in self._reader.fetched(channel, each, bot)]:
                await self._inbox.put(events)

    async def _channels(self) -> list[str]:
        """Direct ones first."""
        try:
            pages = self._pages("users.conversations", types=_KINDS, exclude_archived="true")
            found = [each["id"] async for page in pages for each in page.get("channels", ())]
        except Refused as refusal:
            log.warning("slack.channels_unlisted", error=str(refusal))
            targets = await self._inbox.recent_targets(_RECENT_THREADS)
            found = [each.details["channel"] for each in targets if "channel" in each.details]
        return sorted(dict.fromkeys(found), key=lambda channel: not channel.startswith("D"))

    async def _missed(self, channel: str, since: float, bot: str) -> list[Json]:
        # Not from `since`: replies are not listed, but the older message that they are under is.
        found: list[Json] = []
        async for page in self._pages("conversations.history", channel=channel):
            found += page.get("messages", ())
            if not found or float(found[-1]["ts"]) < since:
                break
        for each in found:
            if each.get("subtype") in ("channel_join", "group_join") and each.get("user") == bot:
                since = max(since, float(each["ts"]))
        roots = [each for each in found if each.get("reply_count")]
        for root in [each for each in roots if float(each.get("latest_reply", "inf")) > since]:
            thread = {"channel": channel, "ts": root["ts"], "oldest": f"{since:.6f}"}
            async for page in self._pages("conversations.replies", **thread):
                found += page.get("messages", ())
        missed = {each["ts"]: each for each in found if float(each["ts"]) > since}
        return [missed[ts] for ts in sorted(missed)]

    async def _pages(self, method: str, **fields: str) -> AsyncIterator[Json]:
        cursor = ""
        while True:
            try:
                page = await self._api.ask(method, **fields, limit=_PAGE, cursor=cursor)
            except Deferred as error:
                if not error.retry_after_s:
                    raise
                await asyncio.sleep(error.retry_after_s)
                continue
            yield page
            if not (cursor := page.get("response_metadata", {}).get("next_cursor", "")):
                return
