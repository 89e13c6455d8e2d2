"""Watching for work whose route no worker has, and ending it after the grace.

Each process reports the routes that it has. Stranded work fails from the head of each line.
"""

import asyncio

import structlog

from bridge.admin.monitoring import Monitoring
from bridge.admin.stranding import fail_messages, fail_parts, fail_sends, owed_notices
from bridge.config.settings import Settings
from bridge.delivery.notices import send_unstored
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Routing
from bridge.store import Store
from bridge.values.errors import UnavailableError
from bridge.values.failures import describe

log = structlog.get_logger()

_LOOKS_A_GRACE = 20
_NOTICES_AT_ONCE = 4


class Stranded:
    """Each worker times the grace from its own first sight, so a restart or a step of the clock
    can only make the ending later."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        announcer: Announcer,
        monitoring: Monitoring,
        routing: Routing,
    ) -> None:
        self._store, self._announcer, self._monitoring = store, announcer, monitoring
        self._settings, self._routing = settings, routing
        self._grace_s = settings.stranded_grace_seconds
        self._since: dict[str, float] = {}

    async def watch_forever(self) -> None:
        while True:
            await asyncio.sleep(self._grace_s / _LOOKS_A_GRACE)
            try:
                await self.look(asyncio.get_running_loop().time())
            except UnavailableError:
                continue
            except Exception as error:
                log.error("job.failed", job="end_stranded", error=describe(error))

    async def look(self, now: float) -> None:
        for step in (fail_messages, fail_sends, fail_parts):
            # Asked again before each step, since the route may be back.
            while overdue := await self._overdue(now):
                if not (news := await self._store.transact(step, overdue)):
                    break
                log.error("route.stranded", routes=overdue, step=step.__name__)
                await self._announcer.tell(*news)
                if step is fail_messages:
                    await self._tell_senders(overdue, news)
            else:
                return

    async def _tell_senders(self, overdue: list[str], news: list[News]) -> None:
        """A route that has left the route file took its credentials along, and can tell nobody."""
        routes = {name: route for name in overdue if (route := self._routing.without_agent(name))}
        failed = [record_id for each in news for record_id in each.changed]
        owed = await self._store.transact(owed_notices, routes, failed) if routes else []
        for first in range(0, len(owed), _NOTICES_AT_ONCE):
            some = owed[first : first + _NOTICES_AT_ONCE]
            await asyncio.gather(*(send_unstored(self._settings, *each) for each in some))

    async def _overdue(self, now: float) -> list[str]:
        self._since = {r: self._since.get(r, now) for r in await self._monitoring.stranded()}
        return [route for route, since in self._since.items() if now - since >= self._grace_s]
