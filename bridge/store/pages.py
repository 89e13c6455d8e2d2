"""A list, a page at a time."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, bindparam

Item = TypeVar("Item")

NO_CURSOR = 2**62
"""Ahead of every row id, for lists that start at the newest."""


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None


def paginate(
    rows: Sequence[Item], limit: int, cursor_of: Callable[[Item], int] = attrgetter("id")
) -> tuple[Sequence[Item], str | None]:
    """Cut rows that were read with `limit + 1`."""
    return rows[:limit], str(cursor_of(rows[limit - 1])) if len(rows) > limit else None


def newest_first(rows: Select[Any], by: ColumnElement[int]) -> Select[Any]:
    """The `most` rows that come before `cursor`."""
    return rows.where(by < bindparam("cursor")).order_by(by.desc()).limit(bindparam("most"))
