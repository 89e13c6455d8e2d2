"""Erasing some of a thread's messages, wherever the gateway or its agent holds them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam, delete, null, select, update

from bridge.core.core import WHOLE_THREAD, Core, News
from bridge.core.doorway import check_not_paused, under_lane
from bridge.core.naming import ThreadName
from bridge.core.state import NOBODY
from bridge.core.threads import open_records
from bridge.erasure.blanking import blank_messages, blank_turns, drop_memos
from bridge.erasure.closing import context_readers, forget_later, lock_open_generation, lose_context
from bridge.erasure.eraser import Eraser
from bridge.erasure.pacing import then_rest
from bridge.history import hosted
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import authors, generations, records, states
from bridge.values.errors import InvalidRequestError, NotFoundError, UnavailableError
from bridge.values.failures import describe

log = structlog.get_logger()

_RECORDS_A_STEP = 100

_WRITTEN = (
    select(authors.c.record_id, authors.c.generation_id, generations.c.thread)
    .outerjoin(generations, generations.c.id == authors.c.generation_id)
    .where(authors.c.sender == bindparam("sender"), authors.c.record_id < bindparam("before_id"))
    .limit(_RECORDS_A_STEP)
)
_THREAD = select(generations.c.thread).where(generations.c.id == bindparam("id"))
_DISOWN = update(records).where(among(records.c.id, "ids")).values(sender=null())
_DROP_AUTHORS = delete(authors).where(among(authors.c.record_id, "ids"))
_DROP_GROUP_STATES = (
    delete(states)
    .where(states.c.sender == bindparam("sender"), states.c.subject != NOBODY)
    .returning(states.c.value_ref)
)


class RedactionIncompleteError(UnavailableError):
    code = "redaction_incomplete"


@dataclass(slots=True)
class Owed:
    """What a committed change leaves to do. It is all in SQL too, for the sweep."""

    histories: list[int]
    forgets: list[int]
    news: list[News]


class Redactor:
    def __init__(self, core: Core, eraser: Eraser) -> None:
        self._core, self._eraser = core, eraser

    async def redact(self, thread: ThreadName, message_ids: Collection[str]) -> list[str]:
        """Redact history messages, under the lane. Returns their ids with those of their copies."""
        if not message_ids:
            raise InvalidRequestError("message_ids: name at least one message")

        def publish(tx: Tx) -> tuple[list[str], Owed]:
            generation = require_generation(tx, thread)
            news = News(thread.lane, changed=(WHOLE_THREAD,))
            check_not_paused(tx, thread.lane)
            ids = blank_messages(tx, generation, message_ids, news)
            return ids, self._owe(tx, generation, news)

        async def publish_and_finish() -> list[str]:
            ids, owed = await self._core.store.transact(publish)
            await self._finish(owed)
            return ids

        return await under_lane(self._core, thread.lane, publish_and_finish)

    async def redact_sender(self, sender: str, before_id: int = 2**62) -> int:
        """Erase a sender's turns in every group, without waiting for a lane, and count them.

        It can be repeated: the rows that say who wrote what go only when the rest is done.
        """
        store, count = self._core.store, 0
        while written := await store.query(
            lambda tx: tx.all(_WRITTEN, sender=sender, before_id=before_id)
        ):
            groups = defaultdict(list)
            for row in written:
                groups[row.generation_id, row.thread].append(row.record_id)
            for (generation_id, thread), record_ids in groups.items():
                async with then_rest():
                    await self._redact_turns(sender, generation_id, thread, record_ids)
            count += len(written)
        return count

    async def follow_up(self, generation_id: int) -> None:
        """Finish a redaction that another transaction has published. It can be repeated."""

        def owe(tx: Tx) -> Owed | None:
            for thread in tx.scalars(_THREAD, id=generation_id):
                if (row := lock_open_generation(tx, thread)) and row.id == generation_id:
                    return self._owe(tx, row, News(thread))
            return None

        await self._finish_or_tear_down(await self._core.store.transact(owe), generation_id)

    async def _redact_turns(
        self, sender: str, generation_id: int, thread: str | None, record_ids: list[int]
    ) -> None:
        def publish(tx: Tx) -> Owed | None:
            generation = lock_open_generation(tx, thread) if thread else None
            contents.erase(tx, tx.scalars(_DROP_GROUP_STATES, sender=sender))
            if generation is None or generation.id != generation_id:
                return None
            news = News(generation.thread)
            blank_turns(tx, generation, record_ids, news)
            tx.run(_DISOWN, ids=record_ids)
            return self._owe(tx, generation, news)

        store = self._core.store
        await self._finish_or_tear_down(await store.transact(publish), generation_id)
        await store.transact(lambda tx: tx.run(_DROP_AUTHORS, ids=record_ids))

    async def _finish_or_tear_down(self, owed: Owed | None, generation_id: int) -> None:
        """Nothing is owed for a generation that was deleted meanwhile, but its teardown."""
        if owed:
            await self._finish(owed)
        else:
            await self._eraser.tear_down(generation_id)
            await self._core.store.scrub()

    def _owe(self, tx: Tx, generation: Row, news: News) -> Owed:
        settings = self._core.settings
        owed, changed = Owed([], [], [news]), [generation]
        # A run that is under way may write its checkpoint after the first call of `forget`.
        if news.stops or any(row.unfinished_runs for row in open_records(tx, generation.thread)):
            news.jobs += forget_later(tx, [generation], settings.turn_timeout_seconds)
        for reader in context_readers(tx, generation):
            owed.news.append(lose_context(tx, reader, settings.turn_timeout_seconds))
            changed.append(reader)
        for each in changed:
            drop_memos(tx, each)
            owed.histories.append(each.id)
        owed.forgets = [row for _, row, _ in forget_later(tx, changed, settings.lease_seconds)]
        return owed

    async def _finish(self, owed: Owed) -> None:
        for news in owed.news:
            await self._core.tell(news)
        try:
            for history_id in owed.histories:
                await hosted.finish_redaction(self._core.storage, history_id)
            for row_id in owed.forgets:
                await self._eraser.forget_again(row_id)
        except Exception as error:
            log.error("redaction.failed", thread=owed.news[0].lane, error=describe(error))
            raise RedactionIncompleteError(
                "the messages are redacted, but not yet erased everywhere; "
                f"a retry or the workers will finish: {describe(error)}"
            ) from error


def require_generation(tx: Tx, thread: ThreadName) -> Row:
    """The thread's open generation, locked."""
    if generation := lock_open_generation(tx, thread.lane):
        return generation
    raise NotFoundError("the thread has no messages")
