"""A list, a page at a time."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from pydantic import BaseModel

from bridge.store.transaction import Row
from bridge.values.times import moment as moment

Item = TypeVar("Item")

NO_CURSOR = 2**62
"""Ahead of every row id, for lists that start at the newest."""


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None


def paginate(
    rows: Sequence[Row], limit: int, cursor_of: Callable[[Row], int] = lambda row: row.id
) -> tuple[Sequence[Row], str | None]:
    """Cut rows that were read with `limit + 1`."""
    return rows[:limit], str(cursor_of(rows[limit - 1])) if len(rows) > limit else None
