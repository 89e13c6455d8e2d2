"""What one listener leaves for the next, and fetching the messages that came between them.

It names no user and no channel, so erasing a thread leaves nothing behind here.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

import structlog
from pydantic import BaseModel, ValidationError

from bridge.channels.base import Deferred, Inbox, Refused
from bridge.channels.discord.events import IN_SERVER, Reader, first_id_at
from bridge.channels.discord.rest import Rest
from bridge.channels.sockets import all_of
from bridge.values.messages import Target

# Less than the gateway remembers a message's id for, so that nothing is answered twice.
_OLDEST_BACKFILL_S = 7 * 24 * 3600
_FIRST_IDENTIFY_GAP_S = 5
_IDENTIFY_MEMORY_S = 3600

log = structlog.get_logger()

T = TypeVar("T")

_PAGE = 100
_MAX_PAGES = 50
_RECENT_THREADS = 1000
# Few enough to stay under the 50 calls a second that a bot has in all.
_AT_ONCE = 4
_TRIES = 4
_LONGEST_WAIT_S = 30
# Text, voice, announcement and stage channels, and the three kinds of thread.
_WITH_MESSAGES = {0, 2, 5, 10, 11, 12, 13}


class Session(BaseModel):
    id: str
    url: str
    intents: int
    seq: int = 0


class Cursor(BaseModel):
    bot: str
    session: Session | None = None
    complete_until: float | None = None
    """Every message written before this time is stored. None until the first session."""
    gap: tuple[float, float] | None = None
    """From the start of the earliest recent time without a session to the end of the latest."""
    identified: list[float] = []

    @classmethod
    def load(cls, stored: str | None, bot: str) -> Self:
        with suppress(ValidationError):
            if (cursor := cls.model_validate_json(stored or "")).bot == bot:
                return cursor
        return cls(bot=bot)

    def count_identify(self) -> None:
        """Raises Deferred if it is too soon for another.

        Discord resets the token of a bot that identifies 1,000 times in a day. Each gap is twice
        the last, which keeps any crash loop to about a quarter of that.
        """
        now = time.time()
        recent = [min(at, now) for at in self.identified if at > now - _IDENTIFY_MEMORY_S]
        wait_s = recent[-1] + _FIRST_IDENTIFY_GAP_S * 2 ** (len(recent) - 1) - now if recent else 0
        if wait_s > 0:
            raise Deferred("waiting before starting another session", retry_after_s=wait_s)
        self.identified = [*recent, now]

    def begin(self, session: Session, settled_at: float) -> None:
        """Note a new session, which is sure to hear whatever is written after `settled_at`."""
        self.session = session
        if self.complete_until is None:
            self.complete_until = time.time()
        else:
            start = self.gap[0] if self.gap and self.gap[1] > oldest() else self.complete_until
            self.gap = (start, settled_at)


class Backfill:
    def __init__(self, rest: Rest, reader: Reader, inbox: Inbox, cursor: Cursor) -> None:
        self._rest, self._reader, self._inbox, self._cursor = rest, reader, inbox, cursor

    async def server(self, guild: Mapping[str, Any]) -> None:
        """A server is announced at the start of a session, with each channel's latest message."""
        since = max(self._cursor.complete_until or 0, oldest())
        if joined := guild.get("joined_at"):
            since = max(since, datetime.fromisoformat(joined).timestamp())
        for channel in (*guild.get("channels", ()), *guild.get("threads", ())):
            has_news = int(channel.get("last_message_id") or 0) > first_id_at(since)
            if has_news and channel.get("type") in _WITH_MESSAGES:
                await self._channel(channel["id"], guild["id"], since, math.inf)

    async def recent_directs(self) -> None:
        """Discord lists no direct channels for a bot, so these are the gateway's latest threads."""
        gap = self._cursor.gap
        # `complete_until` passes a gap only once some listener has got through this.
        if gap is None or (self._cursor.complete_until or 0) >= gap[1]:
            return
        targets = iter(await self._inbox.recent_targets(_RECENT_THREADS))
        while some := list(islice(targets, _AT_ONCE)):
            await all_of(*map(self._direct_of, some))

    async def _direct_of(self, target: Target) -> None:
        if target.address.startswith(IN_SERVER):
            return
        channel = None
        # Opening one, for a thread that an operator began, is limited far more than reading it.
        with suppress(Deferred):
            channel = await _patiently(partial(self._rest.direct_channel, target))
        if channel:
            await self.direct(channel, math.inf)

    async def direct(self, channel: str, before: float) -> None:
        """Catch a direct channel up, if that is still owed, as far as the message `before`."""
        gap, caught_up = self._cursor.gap, self._reader.caught_up
        if gap and gap[1] > oldest() and channel not in caught_up:
            until = min(before, first_id_at(gap[1]))
            await self._channel(channel, None, max(gap[0], oldest()), until)
            caught_up.add(channel)

    async def _channel(self, channel: str, guild: str | None, since: float, before: float) -> None:
        after = first_id_at(since)
        for _ in range(_MAX_PAGES):
            page = sorted(await self._page(channel, after), key=lambda message: int(message["id"]))
            # Fetched messages do not say which server they are in.
            missed = [each | {"guild_id": guild} for each in page if int(each["id"]) < before]
            found = [e for each in missed for e in await self._reader.read("MESSAGE_CREATE", each)]
            if found:
                await self._inbox.put(found)
            if len(missed) < _PAGE:
                return
            after = int(page[-1]["id"])
        log.warning("discord.backfill_cut_short", messages=_PAGE * _MAX_PAGES)

    async def _page(self, channel: str, after: int) -> list[dict[str, Any]]:
        fetch = partial(self._rest.get, f"channels/{channel}/messages", after=after, limit=_PAGE)
        return list(await _patiently(fetch) or ())


def oldest() -> float:
    return time.time() - _OLDEST_BACKFILL_S


async def _patiently(call: Callable[[], Awaitable[T]]) -> T | None:
    """None for a channel that cannot be reached, which must not hold up all the others."""
    for attempt in range(_TRIES):
        try:
            return await call()
        except Refused:
            return None
        except Deferred as error:
            if (error.retry_after_s or 0) > _LONGEST_WAIT_S:
                raise
            await asyncio.sleep(error.retry_after_s or 2**attempt)
    log.warning("discord.backfill_failed")
    return None
