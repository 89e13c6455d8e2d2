"""People's names, which the webhooks leave out."""

import asyncio
import time

import structlog
from cachetools import TTLCache

from bridge.channels.base import ChannelError
from bridge.channels.meta.graph import Graph, Rejection
from bridge.values.messages import Sender

log = structlog.get_logger()

_REMEMBERED, _REMEMBERED_S = 10_000, 3600
_ASK_S, _REST_S = 2, 60


class People:
    def __init__(self, graph: Graph, fields: str) -> None:
        self._graph, self._fields = graph, fields
        self._known = TTLCache[str, Sender](_REMEMBERED, _REMEMBERED_S)
        self._rests_until = 0.0

    def sender(self, person: str) -> Sender:
        """With what is known of them now. It calls nothing."""
        return self._known.get(person) or Sender(person)

    async def name(self, person: str) -> str | None:
        if person not in self._known and time.monotonic() >= self._rests_until:
            try:
                self._known[person] = Sender(person, await self._ask(person))
            except (ChannelError, TimeoutError) as error:
                log.warning("meta.name_unavailable", error=str(error) or "no answer")
                if isinstance(error, Rejection):
                    self._known[person] = Sender(person)
                else:
                    # An outage must not slow every turn.
                    self._rests_until = time.monotonic() + _REST_S
        return self.sender(person).name

    async def _ask(self, person: str) -> str | None:
        async with asyncio.timeout(_ASK_S):
            profile = await self._graph.get(person, fields=self._fields)
        whole = " ".join(filter(None, map(profile.get, ("first_name", "last_name"))))
        return whole or profile.get("name") or profile.get("username") or None
