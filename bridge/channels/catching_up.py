"""For providers that give a webhook up, but can be asked for what it held."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from bridge.channels.base import ChannelError, Inbox

log = structlog.get_logger()

# Less than the gateway remembers a message's id for, so that nothing is answered twice.
OLDEST_S = 7 * 24 * 3600
_BEAT_S = 60


async def keep_up(
    inbox: Inbox, fetch: Callable[[float], Awaitable[None]], *, after_gap_s: float, overlap_s: float
) -> None:
    """Note the time as the cursor each minute, and first `fetch` all since the last note if that
    is over `after_gap_s` old. Nothing from before the route first ran is fetched."""
    first = noted = time.time()
    with suppress(ValueError):
        first, noted = map(float, (inbox.cursor or "").split())
    while True:
        now = time.time()
        try:
            if inbox.cursor and now - noted > after_gap_s:
                await fetch(max(noted - overlap_s, first, now - OLDEST_S))
                # The time that it took is no gap, as the route was hearing meanwhile.
                now = time.time() if after_gap_s else now
        except ChannelError as error:
            log.warning("channel.catch_up_failed", error=str(error))
        else:
            await inbox.put([], f"{first} {now}")
            noted = now
        await asyncio.sleep(_BEAT_S)
