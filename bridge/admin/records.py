"""Reading records: one, a thread's transcript, or a reply while its agent writes it.

Signals only make this quick. They may be lost, and a piece may overtake the news that its turn is
over, so whatever a reader is shown is checked against the record.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import bindparam

from bridge.config.settings import Settings
from bridge.history.codec import StoredMedia
from bridge.history.storage import Storage
from bridge.lanes.base import Signals
from bridge.runtime.news import PROGRESS, Subject
from bridge.store import Store, Tx, contents
from bridge.store.pages import NO_CURSOR, Page, paginate
from bridge.store.sql import among, checked
from bridge.store.tables.threads import records
from bridge.threads.answers import RecordFile, answer_files, interim_file
from bridge.threads.downloads import Download, download_of
from bridge.threads.generations import IS_OPEN, OPEN_ID
from bridge.threads.records import RECORDS, RecordRow, live_records
from bridge.threads.views import UNEXPIRED, VISIBLE, Record, describe_records
from bridge.threads.work import Work

# Signals can be lost, so a waiting caller also looks this often.
LOOK_AGAIN_S = 1.0


_BY_ID = RECORDS.where(among(records.c.id, "ids"), checked(IS_OPEN), UNEXPIRED)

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
                    async with asyncio.timeout(min(left_s, LOOK_AGAIN_S)):
                        await changed.wait()

    async def file(
        self, storage: Storage, route: str, record_id: int, number: int, interim: int | None = None
    ) -> Download | None:
        """One of an answer's files, or an interim message's, for as long as its record is kept."""

        def find(tx: Tx) -> tuple[int, RecordFile | StoredMedia] | None:
            for row in tx.all(_BY_ID, ids=[record_id], since=tx.now - self._retention_s):
                if row.route != route:
                    return None
                if interim is not None:
                    said = interim_file(tx, row, interim, number)
                    return (row.generation_id, said) if said else None
                for file in answer_files(tx, row)[number : number + 1]:
                    return row.generation_id, file
            return None

        found = await self._store.query(find)
        return await download_of(storage, *found) if found else None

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


class Position(NamedTuple):
    """How many characters of which run's text a reader has."""

    attempt: int = 0
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Delta:
    text: str
    position: Position


@dataclass(frozen=True, slots=True)
class Reset:
    """The text so far is void."""


@dataclass(frozen=True, slots=True)
class Notice:
    """The turn is delayed, and its sender has been told so."""

    text: str


@dataclass(frozen=True, slots=True)
class Said:
    """An interim message, with its place among the record's."""

    place: int
    text: str


@dataclass(frozen=True, slots=True)
class Working:
    """The progress line. An empty one takes it down."""

    text: str


class Watch:
    """One reader's view of a thread's signals. It queues nothing: a reader that falls behind
    costs the text of one reply, and catches up in one step."""

    def __init__(self, signals: Signals, thread: str) -> None:
        self._signals = signals
        self._thread = thread
        self._stirred = asyncio.Event()
        self._look_at = 0.0
        self._changed = self._void = self._asked = False
        self.record_id = self.attempt = 0
        self.text = self.progress = ""

    def should_look(self, again_s: float) -> bool:
        """Whether records are to be read now: there is news, or it is time to make sure."""
        now = asyncio.get_running_loop().time()
        if not self._changed and now < self._look_at:
            return False
        self._changed, self._asked, self._look_at = False, False, now + again_s
        return True

    def hurry(self) -> None:
        self._look_at = min(self._look_at, asyncio.get_running_loop().time() + LOOK_AGAIN_S)

    async def wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._look_at):
                await self._stirred.wait()
        self._stirred.clear()

    def check(self, record: RecordRow) -> None:
        """Drop the text of a run that is over. The row may be older than the text."""
        over = record.attempt + (record.status != "accepted" or _is_put_back(record)) > self.attempt
        if record.id == self.record_id and over:
            self.text, self.progress, self._void = "", "", True

    def ask_for_replay(self) -> None:
        self._asked = True
        self._signals.send(Subject.REPLAY, self._thread)

    def on_change(self, _: str, __: str | None) -> None:
        self._changed = True
        self._stirred.set()

    def on_piece(self, _: str, payload: str | None) -> None:
        if payload is None:
            self.ask_for_replay()
            return
        record_id, attempt, offset, text = from_json(payload, cache_strings=False)
        # A thread's runs follow one another in this order, so a lower one is a stale worker's.
        if (record_id, attempt) > (self.record_id, self.attempt):
            self.record_id, self.attempt, self.text, self._void = record_id, attempt, "", False
            self.progress = ""
        elif (record_id, attempt) < (self.record_id, self.attempt) or self._void:
            return
        if offset == PROGRESS:
            self.progress = text
        elif offset <= len(self.text):
            self.text += text[len(self.text) - offset :]
        elif not self._asked:
            self.ask_for_replay()
        self._stirred.set()


class Streams:
    def __init__(self, store: Store, signals: Signals, records: Records) -> None:
        self._store, self._signals = store, signals
        self._records = records
        self.closing = asyncio.Event()

    def close(self) -> None:
        """End every open stream. Its reader resumes at another process."""
        self.closing.set()

    @contextmanager
    def watch(self, thread: str) -> Iterator[Watch]:
        signals, watch = self._signals, Watch(self._signals, thread)
        with (
            signals.watch(Subject.STREAM, thread, watch.on_piece),
            signals.watch(Subject.CHANGED, thread, watch.on_change),
        ):
            watch.ask_for_replay()
            yield watch

    async def follow(
        self, record_id: int, shown: Position
    ) -> AsyncGenerator[Delta | Reset | Notice | Said | Working | Record]:
        """A reply's text from `shown` on, then its record once that has ended or paused, unless
        it has been erased. The deltas since the last reset add up to the record's answer."""
        store, known, told, said, line = self._store, "", False, 0, ""
        row = await store.read(_read_rows, record_id)
        with self.watch(row.thread if row else "") as watch:
            while True:
                if watch.should_look(LOOK_AGAIN_S):
                    row = await store.read(_read_rows, record_id)
                    if row is None or row.status != "accepted":
                        record = await self._records.get(record_id)
                        # An answer may have resumed it between the two reads.
                        if row is None or record is None or record.status != "accepted":
                            break
                    watch.check(row)
                    if not told and (ref := Work.decode(row.work).notice_ref):
                        told = True
                        for notice in (await store.query(contents.get, [ref])).values():
                            yield Notice(notice.decode())
                    if refs := Work.decode(row.work).interim_refs[said:]:
                        texts = await store.query(contents.get, refs)
                        for place, ref in enumerate(refs, said):
                            yield Said(place, texts.get(ref, b"").decode())
                        said += len(refs)
                assert row is not None
                if watch.record_id == record_id and watch.progress != line:
                    yield Working(line := watch.progress)
                attempt, text = row.attempt, ""
                if watch.record_id == record_id and watch.attempt >= attempt:
                    attempt, text = watch.attempt, watch.text
                if shown.offset and (shown.attempt != attempt or (not text and _is_put_back(row))):
                    shown, known = Position(), ""
                    yield Reset()
                if fresh := text[shown.offset :]:
                    shown, known = Position(attempt, len(text)), text
                    yield Delta(fresh, shown)
                await watch.wait()
        answer = (record and record.answer) or ""
        if len(known) != shown.offset or not answer.startswith(known):
            known = ""
            yield Reset()
        for place, text in enumerate(record.interim[said:] if record else (), said):
            yield Said(place, text)
        if rest := answer[len(known) :]:
            yield Delta(rest, Position(0, len(answer)))
        if record:
            yield record


def _is_put_back(record: RecordRow) -> bool:
    return bool(record.retry_at) and not record.unfinished_runs


def _read_rows(tx: Tx, ids: list[int]) -> list[RecordRow | None]:
    found = live_records(tx, ids)
    return [found.get(each) for each in ids]
