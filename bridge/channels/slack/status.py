"""The status line of a thread, which is Slack's typing signal.

Slack is retiring the call that takes a text. Its successor takes none, serves only apps that are
declared as agents, and is not cleared by a reply. So each is the other's fallback.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from bridge.channels.base import ChannelError, Refused
from bridge.channels.slack.web import WebApi

_SESSION, _LINE = "agents.sessions.setStatus", "assistant.threads.setStatus"
_REST_S = 600


class Statuses:
    def __init__(self, api: WebApi) -> None:
        self._api = api
        self._refused_until = {_SESSION: 0.0, _LINE: 0.0}
        self._sessions: dict[tuple[str, str], asyncio.Task[bool]] = {}

    async def show(self, channel: str, thread: str, progress: str = "") -> None:
        line = f"is working: {progress}" if progress else "is typing…"
        methods: Sequence[str] = (_LINE, _SESSION) if progress else (_SESSION, _LINE)
        # A refusal may have been about one thread, so that call is only tried last.
        for method in sorted(methods, key=lambda m: self._refused_until[m] > time.monotonic()):
            try:
                if method == _LINE:
                    return await self._set(_LINE, channel, thread, line)
                if await self._begin(channel, thread):
                    return None
            except Refused:
                pass
            self._refused_until[method] = time.monotonic() + _REST_S
        return None

    async def clear(self, channel: str, thread: str) -> None:
        if (begun := self._sessions.pop((channel, thread), None)) and await begun:
            await self._set(_SESSION, channel, thread, "active")

    async def _begin(self, channel: str, thread: str) -> bool:
        earlier = self._sessions.get((channel, thread))

        async def begin() -> bool:
            shown = bool(earlier and await earlier)
            with suppress(ChannelError):
                try:
                    await self._set(_SESSION, channel, thread, "processing")
                except Refused:
                    return shown
            # With no clear answer, it may be showing.
            return True

        # It outlives the turn's end, so that `clear` cannot overtake it.
        task = self._sessions[channel, thread] = asyncio.create_task(begin())
        return await asyncio.shield(task)

    async def _set(self, method: str, channel: str, thread: str, status: str) -> None:
        await self._api.post(method, {"channel_id": channel, "thread_ts": thread, "status": status})
