"""The one routine behind every way of forgetting a thread."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam, delete, select

from bridge.agents.registry import Agents
from bridge.config.settings import Settings
from bridge.erasure import teardown
from bridge.erasure.closing import close_threads, guard, guard_and_close
from bridge.erasure.teardown import Erased
from bridge.history import erasing
from bridge.history.storage import Storage
from bridge.lanes.base import Lanes
from bridge.runtime.news import Announcer, News
from bridge.store import Store
from bridge.store.tables.threads import late_forgets
from bridge.threads.generations import GenerationRow
from bridge.threads.locking import ThreadLocks
from bridge.threads.names import ThreadName
from bridge.values.errors import UnavailableError
from bridge.values.failures import describe

log = structlog.get_logger()
THREADS_A_STEP = 50
_LONGEST_REST_S = 1.0

_LATE_FORGET = select(late_forgets).where(late_forgets.c.id == bindparam("id"))
_DELETE_LATE_FORGET = delete(late_forgets).where(late_forgets.c.id == bindparam("id"))


class TeardownIncompleteError(UnavailableError):
    code = "teardown_incomplete"


@dataclass(eq=False, repr=False)
class Eraser:
    settings: Settings
    store: Store
    storage: Storage
    lanes: Lanes
    locks: ThreadLocks
    announcer: Announcer
    agents: Agents

    async def delete(self, thread: ThreadName) -> Erased:
        """The delete door: wait for the thread to be quiet, or say why it is not."""
        lease_s = self.settings.lease_seconds

        async def leased() -> bool:
            return any(
                [(await self.lanes.inspect(digest)).intake_leased for digest in thread.family]
            )

        async def close_and_tear_down() -> Erased:
            # Checked again, because a message may have come in while the lane was being taken.
            timeout_s = self.settings.turn_timeout_seconds
            closing = (thread.family, await leased(), lease_s, timeout_s)
            return await self.finish(*await self.store.transact(guard_and_close, *closing))

        await self.store.query(guard, thread.family, await leased(), lease_s)
        # An absorbed person's id reaches the survivor, whose lane is the one in use.
        digest = thread.family[0] if thread.person_id else thread.digest
        return await self.locks.under_lane(digest, close_and_tear_down)

    async def delete_now(self, threads: Sequence[str]) -> Erased:
        """Forget threads by digest without waiting: their open turns are cancelled."""
        timeout_s = self.settings.turn_timeout_seconds
        return await self.finish(*await self.store.transact(close_threads, threads, timeout_s))

    async def tear_down(self, generation_id: int) -> Erased:
        """Finish a closed generation. An open one is never touched."""
        store = self.store
        if not (checkpoints := await store.write(teardown.checkpoints, generation_id)):
            return Erased()
        # The checkpoint goes first, while the indexes still name the thread.
        for generation in checkpoints:
            await self.forget(generation)
        if not await store.write(teardown.erase_short_histories, generation_id):
            await erasing.erase_history(self.storage, generation_id)
        retention_s = self.settings.answer_retention_seconds
        erased = await store.write(teardown.erase_rows, (generation_id, retention_s))
        await store.scrub()
        await store.write(teardown.discharge, generation_id)
        log.info("thread.erased", thread=checkpoints[0].thread, records=erased.records)
        return erased

    async def forget(self, generation: GenerationRow) -> None:
        """Have every agent that has served a generation erase its own memory of it."""
        async with asyncio.timeout(self.settings.turn_timeout_seconds):
            await self.agents.forget(generation.agents.splitlines(), generation.key)

    async def forget_again(self, row_id: int) -> None:
        if owed := await self.store.query(lambda tx: tx.first(_LATE_FORGET, id=row_id)):
            await self.forget(owed)
            await self.store.transact(lambda tx: tx.run(_DELETE_LATE_FORGET, id=row_id))

    async def finish(self, owed: list[int], news: list[News]) -> Erased:
        """Announce what a transaction has closed, and tear it down."""
        await self.announcer.tell(*news)
        erased = Erased()
        for outcome in await asyncio.gather(*map(self.tear_down, owed), return_exceptions=True):
            if isinstance(outcome, BaseException):
                log.error("thread.teardown_failed", error=describe(outcome))
                raise TeardownIncompleteError(
                    "the thread is closed but not yet erased; a retry or the workers will finish: "
                    + describe(outcome)
                ) from outcome
            erased += outcome
        return erased


@asynccontextmanager
async def then_rest() -> AsyncIterator[None]:
    """Rest for as long as the step took. A busy store makes steps slower, and so rests longer."""
    began = time.monotonic()
    yield
    await asyncio.sleep(min(time.monotonic() - began, _LONGEST_REST_S))
