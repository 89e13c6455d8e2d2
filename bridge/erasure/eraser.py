"""The one routine behind every way of forgetting a thread. Any part of it can be repeated."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import structlog
from sqlalchemy import bindparam, delete, func, select

from bridge.agents.registry import Agents
from bridge.config.settings import Settings
from bridge.erasure.closing import close_threads, guard
from bridge.history import erasing
from bridge.history.storage import Storage
from bridge.lanes.base import Lanes
from bridge.runtime.news import Announcer, News
from bridge.store import Store, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.context import feedback, quotes
from bridge.store.tables.copies import copies
from bridge.store.tables.inbox import assignments, notes
from bridge.store.tables.offers import offers
from bridge.store.tables.threads import (
    aliases,
    authors,
    generations,
    late_forgets,
    records,
    states,
    thread_index,
)
from bridge.threads.expecting import Expected
from bridge.threads.generations import GENERATIONS, IS_OPEN, GenerationRow
from bridge.threads.locking import ThreadLocks, check_not_paused
from bridge.threads.names import ThreadName
from bridge.threads.records import delete_generations_records
from bridge.threads.staleness import forgetting_with
from bridge.values.errors import AgentError, UnavailableError
from bridge.values.failures import describe

log = structlog.get_logger()
T = TypeVar("T")
THREADS_A_BATCH = 50
_LONGEST_REST_S = 1.0

_LATE_FORGET = select(late_forgets).where(late_forgets.c.id == bindparam("id"))
_DELETE_LATE_FORGET = delete(late_forgets).where(late_forgets.c.id == bindparam("id"))

_OWED = GENERATIONS.where(~IS_OPEN)
_DELETE_STATES = (
    delete(states)
    .where(among(states.c.subject, "ids"))
    .returning(states.c.subject, states.c.sender)
)
_UNEXPIRED = (
    select(records.c.generation_id, func.count())
    .where(among(records.c.generation_id, "ids"), records.c.closed_at > bindparam("since"))
    .group_by(records.c.generation_id)
)
_DELETE_INDEXES = [
    delete(table).where(among(table.c.generation_id, "ids"))
    for table in (assignments, authors, copies, feedback, offers, notes, quotes, thread_index)
]
_DELETE_ALIASES = delete(aliases).where(among(aliases.c.generation_id, "ids"))
_DELETE_GENERATIONS = delete(generations).where(among(generations.c.id, "ids"), ~IS_OPEN)


class TeardownIncompleteError(UnavailableError):
    code = "teardown_incomplete"


@dataclass(frozen=True, slots=True)
class Erased:
    records: int = 0
    """Unexpired ones."""
    states: int = 0
    """Those whose subject was the thread."""

    def __add__(self, other: "Erased") -> "Erased":
        return Erased(self.records + other.records, self.states + other.states)


@dataclass(eq=False, repr=False)
class Eraser:
    settings: Settings
    store: Store
    storage: Storage
    lanes: Lanes
    locks: ThreadLocks
    announcer: Announcer
    agents: Agents

    async def delete(self, thread: ThreadName, expect: Expected | None = None) -> Erased:
        """The delete door: wait for the thread to be quiet, or say why it is not."""
        lease_s = self.settings.lease_seconds

        async def leased() -> bool:
            return any(
                [(await self.lanes.inspect(digest)).intake_leased for digest in thread.family]
            )

        def check(tx: Tx, intake_leased: bool) -> None:
            if expect:
                expect.check(tx, thread.digest)
            guard(tx, thread.family, intake_leased, lease_s)

        def close(tx: Tx, intake_leased: bool) -> tuple[list[int], list[News]]:
            tx.lock(thread.family)
            # Again, because the thread may have changed while the lane was being taken.
            check(tx, intake_leased)
            for digest in thread.family:
                check_not_paused(tx, digest)
            return close_threads(tx, thread.family, self.settings.turn_timeout_seconds)

        async def close_and_tear_down() -> Erased:
            return await self.finish(*await self.store.transact(close, await leased()))

        await self.store.query(check, await leased())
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
        if not (forgetting := await store.write(checkpoints, generation_id)):
            return Erased()
        # The checkpoint goes first, while the indexes still name the thread.
        await each_alone(map(self.forget, forgetting))
        if not await store.write(erase_short_histories, generation_id):
            await erasing.erase_history(self.storage, generation_id)
        retention_s = self.settings.answer_retention_seconds
        erased = await store.write(erase_rows, (generation_id, retention_s))
        await store.scrub()
        await store.write(discharge, generation_id)
        log.info("thread.erased", thread=forgetting[0].thread, records=erased.records)
        return erased

    async def forget(self, generation: GenerationRow) -> None:
        """Have every agent that has served a generation erase its own memory of it."""
        async with asyncio.timeout(self.settings.turn_timeout_seconds):
            names = generation.agents.splitlines()
            await each_alone(self.agents.forget([name], generation.key) for name in names)

    async def forget_again(self, row_id: int) -> None:
        if owed := await self.store.query(lambda tx: tx.first(_LATE_FORGET, id=row_id)):
            await self.forget(owed)
            await self.store.transact(lambda tx: tx.run(_DELETE_LATE_FORGET, id=row_id))

    async def finish(self, owed: list[int], news: list[News]) -> Erased:
        """Announce what a transaction has closed, and tear it down."""
        await self.announcer.tell(*news)
        try:
            return sum(await each_alone(map(self.tear_down, owed)), Erased())
        except Exception as error:
            log.error("thread.teardown_failed", error=describe(error))
            raise TeardownIncompleteError(
                "the thread is closed but not yet erased; a retry or the workers will finish: "
                + describe(error)
            ) from error


async def each_alone(works: Iterable[Awaitable[T]]) -> list[T]:
    """Run them side by side, each to its end. Only then is the first failure raised."""
    results = []
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, BaseException):
            # A hook that cancels itself must not pass for a cancellation of its caller.
            raise AgentError(f"a forget hook raised {type(outcome).__name__}") from outcome
        results.append(outcome)
    return results


class Setbacks:
    """Lets the steps of an erasure go on past one that fails, and raises its error afterwards."""

    def __init__(self) -> None:
        self.first: Exception | None = None

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.first = self.first or error

    def raise_first(self) -> None:
        if self.first:
            raise self.first


@asynccontextmanager
async def then_rest() -> AsyncIterator[None]:
    """Rest for as long as the batch took. A busy store makes that slower, and so rests longer."""
    began = time.monotonic()
    yield
    await asyncio.sleep(min(time.monotonic() - began, _LONGEST_REST_S))


def checkpoints(tx: Tx, ids: list[int]) -> list[list[GenerationRow]]:
    """For each id that is still owed: its generation, then any that forget with it."""
    owed = {row.id: row for row in tx.all(_OWED, ids=ids)}
    return [[owed[each], *forgetting_with(tx, owed[each])] if each in owed else [] for each in ids]


def erase_short_histories(tx: Tx, ids: list[int]) -> list[bool]:
    """Most histories are short, and can share a commit."""
    return [erasing.erase_if_short(tx, each) for each in ids]


def erase_rows(tx: Tx, items: list[tuple[int, float]]) -> list[Erased]:
    """State, then records, then indexes. Each item is (generation, retention in seconds)."""
    tx.lock(row.thread for row in tx.all(_OWED, ids=[each for each, _ in items]))
    ids = [row.id for row in tx.all(_OWED, ids=[each for each, _ in items])]
    subjects = [row.subject for row in tx.all(_DELETE_STATES, ids=ids) if not row.sender]
    unexpired = dict(tx.all(_UNEXPIRED, ids=ids, since=tx.now - items[0][1]))
    delete_generations_records(tx, ids)
    for statement in _DELETE_INDEXES:
        tx.run(statement, ids=ids)
    contents.erase_owned(tx, ids)
    # Two callers for one generation must not both claim the count.
    counts = {each: Erased(unexpired.get(each, 0), subjects.count(each)) for each in ids}
    return [counts.pop(each, Erased()) for each, _ in items]


def discharge(tx: Tx, ids: list[int]) -> list[None]:
    """Drop the mark. Aliases stay until now so that a retry under any of the ids finds it."""
    tx.run(_DELETE_ALIASES, ids=ids)
    tx.run(_DELETE_GENERATIONS, ids=ids)
    return [None] * len(ids)
