"""Reading records: one, a thread's transcript, or one as soon as it ends."""

import asyncio
from contextlib import suppress

from sqlalchemy import bindparam

from bridge.config.settings import Settings
from bridge.lanes.base import Signals
from bridge.runtime.news import Subject
from bridge.store import Store, Tx
from bridge.store.pages import NO_CURSOR, Page, paginate
from bridge.store.sql import among
from bridge.store.tables.threads import records
from bridge.threads.generations import OPEN_ID
from bridge.threads.views import VISIBLE, Record, describe_records

# Signals can be lost, so a waiting caller also looks this often.
_LOOK_AGAIN_S = 1.0


_BY_ID = VISIBLE.where(among(records.c.id, "ids"))

# By one id and not by a join, or PostgreSQL sorts the whole thread to find a page of it.
_OF_THREAD = VISIBLE.where(
    records.c.generation_id == OPEN_ID.correlate(None).scalar_subquery()
).limit(bindparam("most"))
_OLDEST_FIRST = _OF_THREAD.where(records.c.id > bindparam("cursor")).order_by(records.c.id)
_NEWEST_FIRST = _OF_THREAD.where(records.c.id < bindparam("cursor")).order_by(records.c.id.desc())


class Records:
    def __init__(self, settings: Settings, store: Store, signals: Signals) -> None:
        self._store, self._signals = store, signals
        self._retention_s = settings.answer_retention_seconds

    async def get(self, record_id: int) -> Record | None:
        found = await self._store.read(self._read, record_id)
        return found and found[0]

    async def wait(
        self, record_id: int, seconds: float, thread: str | None = None
    ) -> Record | None:
        """The record once it has ended or paused, or as it is after `seconds`."""
        store, changed, wanted = self._store, asyncio.Event(), (str(record_id), None)
        if thread is None or not seconds:
            record, thread = await store.read(self._read, record_id) or (None, "")
            if record is None or record.status != "accepted" or not seconds:
                return record
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds

        def notice(_: str, payload: str | None) -> None:
            if payload in wanted:
                changed.set()

        with self._signals.watch(Subject.CHANGED, thread, notice):
            while True:
                changed.clear()
                record, left_s = await self.get(record_id), deadline - loop.time()
                if record is None or record.status != "accepted" or left_s <= 0:
                    return record
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left_s, _LOOK_AGAIN_S)):
                        await changed.wait()

    async def transcript(
        self, thread: str, *, cursor: int | None, limit: int, newest_first: bool = False
    ) -> Page[Record]:
        def read(tx: Tx) -> Page[Record]:
            statement, start = (_NEWEST_FIRST, NO_CURSOR) if newest_first else (_OLDEST_FIRST, 0)
            since = tx.now - self._retention_s
            found = tx.all(
                statement, thread=thread, cursor=cursor or start, most=limit + 1, since=since
            )
            rows, next_cursor = paginate(found, limit)
            return Page(items=describe_records(tx, rows), next_cursor=next_cursor)

        return await self._store.query(read)

    def _read(self, tx: Tx, ids: list[int]) -> list[tuple[Record, str] | None]:
        rows = tx.all(_BY_ID, ids=ids, since=tx.now - self._retention_s)
        described = zip(rows, describe_records(tx, rows), strict=True)
        found = {row.id: (record, row.thread) for row, record in described}
        return [found.get(each) for each in ids]
