"""Giving SQLite the space of erased contents back, while it runs.

Deleting a row may rebalance its page with the two beside it, which leaves stale copies of their
rows that no later erasure would reach. So rows are deleted only far from any live one. A pass eats
`contents` from its oldest row on: it appends live rows to `moved_contents` under their own ids,
zeroes them where they were, and deletes what lies three pages or more behind. When nothing is left
the two tables trade names.

Each step is a transaction, and finds its place from the tables alone. So any process may take the
next, and a crash loses nothing.

A pass copies up to three bytes for each that it frees. Slots in size classes would copy nothing,
but would strand their space when sizes drift.
"""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import structlog

log = structlog.get_logger()

ROW_BYTES = 32
"""About what a row and its index entry take beside the value."""
LOOK_EVERY_BYTES = 256_000
"""Of waste."""

_SLACK_BYTES = 2_000_000
# A pass starts when a quarter is waste, so it copies at most three bytes for each that it frees.
_WASTE_SHARE = 1 / 4
_FREE_SHARE = 1 / 16
_STEP_BYTES = 256_000
# A step also takes this many times what was written since the last, or a pass might never end.
# Writers wait for a step, so a long one keeps a lower pace.
_PACE, _LEAST_PACE, _LONG_STEP_BYTES = 8, 2, 16_000_000
_SHRINK_BYTES = 2_000_000
_CLOSING_S = 1.0
_EVERY_ID = 2**63 - 1

_SPACE = """
    SELECT page_size, (page_count - freelist_count) * page_size, freelist_count * page_size,
        (SELECT ifnull(sum(bytes), 0) FROM waste), EXISTS (SELECT 1 FROM moved_contents),
        auto_vacuum = 2
    FROM pragma_page_size, pragma_page_count, pragma_freelist_count, pragma_auto_vacuum"""
_SIZE = f"length(value) + {ROW_BYTES}"
# The least that a row takes of its own page: the rest of a long value is in overflow pages.
_SIZE_IN_PAGE = "min(length(value), (:page - 12) * 32 / 255 - 23) + 8"
_ROW_THAT_FILLS = """
    SELECT id, filled FROM (
        SELECT id, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS filled
        FROM (SELECT id, {size} AS size FROM contents WHERE {rows})
    ) WHERE filled > :room LIMIT 1"""
_END_OF_STEP = _ROW_THAT_FILLS.format(size=_SIZE, rows="true")
_END_OF_MARGIN = _ROW_THAT_FILLS.format(size=_SIZE_IN_PAGE, rows="id > :cut")
_END_OF_MOVE = _ROW_THAT_FILLS.format(size=_SIZE, rows="id <= :edge AND NOT erased")
_COUNT = "UPDATE waste SET bytes = bytes {} (SELECT ifnull(sum({}), 0) FROM contents WHERE {})"
_LIVE = "id <= :last AND NOT erased"
_MOVE = (
    _COUNT.format("+", _SIZE, _LIVE),
    f"INSERT INTO moved_contents SELECT * FROM contents WHERE {_LIVE} ORDER BY id",
    f"UPDATE contents SET value = zeroblob(length(value)), erased = 1 WHERE {_LIVE}",
)
_DELETE = (_COUNT.format("-", _SIZE, "id <= :last"), "DELETE FROM contents WHERE id <= :last")
_TRADE_NAMES = (
    "ALTER TABLE contents RENAME TO emptied_contents",
    "ALTER TABLE moved_contents RENAME TO contents",
    "ALTER TABLE emptied_contents RENAME TO moved_contents",
)


class _Space(NamedTuple):
    """In bytes. What is `used` includes the `waste`."""

    page: int
    used: int
    free: int
    waste: int
    under_way: bool
    can_shrink: bool


class _Done(NamedTuple):
    advanced: bool
    spare_pages: int


class Reclaimer:
    """Takes steps in the background, between the writer's other transactions."""

    def __init__(
        self,
        write: Callable[[Callable[[sqlite3.Connection], _Done]], Awaitable[_Done]],
        shrink: Callable[[int], Awaitable[None]],
    ) -> None:
        self._write, self._shrink = write, shrink
        self._task: asyncio.Task[None] | None = None
        self._woken = False
        self._stop_at = float("inf")
        self._used_before: int | None = None

    def wake(self) -> None:
        self._woken = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def idle(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    async def close(self) -> None:
        # Programs that only ever run for a moment must get through a pass too.
        self._stop_at = time.monotonic() + _CLOSING_S
        await self.idle()

    async def _run(self) -> None:
        try:
            while self._woken and (began := time.monotonic()) < self._stop_at:
                self._woken = False
                advanced, spare_pages = await self._write(self._step)
                if spare_pages:
                    await self._shrink(spare_pages)
                if advanced or spare_pages:
                    self._woken = True
                    # Other writers, here and in other processes, get half of the time at least.
                    await asyncio.sleep(min(time.monotonic() - began, _CLOSING_S))
        except Exception:
            # Nothing is lost, and later erasures wake it again.
            log.warning("store.reclaiming_failed", exc_info=True)
        finally:
            self._used_before = None

    def _step(self, connection: sqlite3.Connection) -> _Done:
        space, share = _space(connection), _STEP_BYTES
        due = space.under_way or space.waste > max(_SLACK_BYTES, space.used * _WASTE_SHARE)
        if due:
            grown = max(space.used - (self._used_before or space.used), 0)
            left = share = share + min(_PACE * grown, _LONG_STEP_BYTES + _LEAST_PACE * grown)
            # A little at a time, so that what is moved next goes into the pages just freed.
            while left > 0 and (went := advance(connection, _STEP_BYTES, space.page)):
                left -= went
            space = _space(connection)
        self._used_before = space.used if due else None
        spare = space.can_shrink and space.free > max(_SLACK_BYTES, space.used * _FREE_SHARE)
        return _Done(due, (_SHRINK_BYTES + share) // space.page if spare else 0)


def _space(connection: sqlite3.Connection) -> _Space:
    return _Space(*connection.execute(_SPACE).fetchone())


def advance(connection: sqlite3.Connection, step_bytes: int, page_bytes: int) -> int:
    """Take a pass about this many bytes further, in the caller's transaction.

    Returns how far it went, which one long value can make much more, or 0 if the pass has ended.
    """

    def find(sql: str, **values: int) -> tuple[int, int]:
        return connection.execute(sql, values).fetchone() or (_EVERY_ID, 0)

    def run(statements: tuple[str, ...], last: int) -> None:
        for sql in statements:
            connection.execute(sql, {"last": last})

    cut, cut_bytes = find(_END_OF_STEP, room=step_bytes)
    edge, _ = find(_END_OF_MARGIN, cut=cut, page=page_bytes, room=3 * page_bytes)
    # The margin may be a row of large files, which take several steps to move.
    moved, moved_bytes = find(_END_OF_MOVE, edge=edge, room=2 * step_bytes)
    run(_MOVE, min(moved, edge))
    if moved < edge:
        return moved_bytes
    run(_DELETE, cut)
    if cut == _EVERY_ID:
        run(_TRADE_NAMES, cut)
        return 0
    return max(cut_bytes, moved_bytes)
