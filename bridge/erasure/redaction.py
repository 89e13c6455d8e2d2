"""Erasing some of a thread's messages, wherever the gateway or its agent holds them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam, delete, select

from bridge.config.settings import Settings
from bridge.erasure.blanking import blank_messages, blank_turns
from bridge.erasure.eraser import Eraser, Setbacks, each_alone, then_rest
from bridge.history import erasing
from bridge.history.storage import Storage
from bridge.runtime.news import WHOLE_THREAD, Announcer, News
from bridge.store import Store, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.threads import authors, generations, states
from bridge.threads.feedback import drop_feedback_of
from bridge.threads.generations import (
    GenerationRow,
    lock_by_id,
    lock_open_generation,
    open_records,
)
from bridge.threads.locking import ThreadLocks, check_not_paused
from bridge.threads.names import ThreadName
from bridge.threads.records import amend_records
from bridge.threads.staleness import (
    Owed,
    drop_memos,
    forget_later,
    owe_forgets,
)
from bridge.threads.state import NOBODY
from bridge.threads.unquoting import quotes_of, unquote
from bridge.values.errors import InvalidRequestError, NotFoundError, UnavailableError
from bridge.values.failures import describe

log = structlog.get_logger()

_RECORDS_A_BATCH = 100

_WRITTEN = (
    select(authors.c.record_id, authors.c.generation_id, generations.c.thread)
    .outerjoin(generations, generations.c.id == authors.c.generation_id)
    .where(authors.c.sender == bindparam("sender"), authors.c.record_id < bindparam("before_id"))
    .limit(_RECORDS_A_BATCH)
)

_DROP_AUTHORS = delete(authors).where(among(authors.c.record_id, "ids"))
_DROP_GROUP_STATES = (
    delete(states)
    .where(states.c.sender == bindparam("sender"), states.c.subject != NOBODY)
    .returning(states.c.value_ref)
)


class RedactionIncompleteError(UnavailableError):
    code = "redaction_incomplete"


@dataclass(eq=False, repr=False)
class Redactor:
    settings: Settings
    store: Store
    storage: Storage
    locks: ThreadLocks
    announcer: Announcer
    eraser: Eraser

    async def redact(self, thread: ThreadName, message_ids: Collection[str]) -> list[str]:
        """Redact history messages, under the lane. Returns their ids with those of their copies."""
        if not message_ids:
            raise InvalidRequestError("message_ids: name at least one message")

        def publish(tx: Tx) -> tuple[list[str], Owed]:
            generation = require_generation(tx, thread)
            news = News(thread.digest, changed=(WHOLE_THREAD,))
            check_not_paused(tx, thread.digest)
            ids = blank_messages(tx, generation, message_ids, news)
            return ids, self._owe(tx, generation, news)

        async def publish_and_finish() -> list[str]:
            ids, owed = await self.store.transact(publish)
            await self._finish(owed)
            return ids

        return await self.locks.under_lane(thread.digest, publish_and_finish)

    async def redact_sender(self, sender: str, before_id: int = 2**62) -> int:
        """Erase a sender's turns in every group, their reactions, and others' quotes of them,
        without waiting for a lane. Counts the turns.

        It can be repeated: the rows that say who wrote what go only when the rest is done.
        """
        store, count, setbacks = self.store, 0, Setbacks()
        while written := await store.query(
            lambda tx: tx.all(_WRITTEN, sender=sender, before_id=before_id)
        ):
            groups = defaultdict(list)
            for row in written:
                groups[row.generation_id, row.thread].append(row.record_id)
            for (generation_id, thread), record_ids in groups.items():
                async with then_rest():
                    with setbacks.noted():
                        await self._redact_turns(sender, generation_id, thread, record_ids)
            setbacks.raise_first()
            count += len(written)
        await store.transact(drop_feedback_of, [sender], before_id)
        quoting = await store.query(quotes_of, sender, before_id)
        for generation_id in sorted({row.generation_id for row in quoting}):
            async with then_rest():
                with setbacks.noted():
                    await self._unquote(sender, before_id, generation_id)
        setbacks.raise_first()
        return count

    async def follow_up(self, generation_id: int) -> None:
        """Finish a redaction that another transaction has published. It can be repeated."""

        def owe(tx: Tx) -> Owed | None:
            row = lock_by_id(tx, generation_id)
            return row and self._owe(tx, row, News(row.thread))

        await self._finish_or_tear_down(await self.store.transact(owe), generation_id)

    async def _unquote(self, sender: str, before_id: int, generation_id: int) -> None:
        def publish(tx: Tx) -> Owed | None:
            if (generation := lock_by_id(tx, generation_id)) is None:
                return None
            rows = quotes_of(tx, sender, before_id)
            unquote(tx, generation_id, [row for row in rows if row.generation_id == generation_id])
            return self._owe(tx, generation, News(generation.thread))

        await self._finish_or_tear_down(await self.store.transact(publish), generation_id)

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
            amend_records(tx, "sender", dict.fromkeys(record_ids))
            return self._owe(tx, generation, news)

        store = self.store
        await self._finish_or_tear_down(await store.transact(publish), generation_id)
        await store.transact(lambda tx: tx.run(_DROP_AUTHORS, ids=record_ids))

    async def _finish_or_tear_down(self, owed: Owed | None, generation_id: int) -> None:
        """Nothing is owed for a generation that was deleted meanwhile, but its teardown."""
        if owed:
            await self._finish(owed)
        else:
            await self.eraser.tear_down(generation_id)
            await self.store.scrub()

    def _owe(self, tx: Tx, generation: GenerationRow, news: News) -> Owed:
        settings = self.settings
        # A run that is under way may write its checkpoint after the first call of `forget`.
        if news.stops or any(row.unfinished_runs for row in open_records(tx, generation.thread)):
            news.jobs += forget_later(tx, [generation], settings.turn_timeout_seconds)
        drop_memos(tx, generation)
        owed = owe_forgets(tx, generation, settings)
        owed.news.insert(0, news)
        return owed

    async def _finish(self, owed: Owed) -> None:
        await self.announcer.tell(*owed.news)
        try:
            for history_id in owed.histories:
                await erasing.finish_erasure(self.storage, history_id)
            await each_alone(map(self.eraser.forget_again, owed.forgets))
        except Exception as error:
            log.error("redaction.failed", thread=owed.news[0].thread, error=describe(error))
            raise RedactionIncompleteError(
                "the messages are redacted, but not yet erased everywhere; "
                f"a retry or the workers will finish: {describe(error)}"
            ) from error


def require_generation(tx: Tx, thread: ThreadName) -> GenerationRow:
    """The thread's open generation, locked."""
    if generation := lock_open_generation(tx, thread.digest):
        return generation
    raise NotFoundError("the thread has no messages")
