"""The transaction that store operations are handed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from operator import itemgetter
from typing import Any, ClassVar

from sqlalchemy import Dialect, Table

from bridge.store.sql import Statement, prepare
from bridge.values.happenings import Happening

_WORTH_TRIMMING = 4

Rows = Sequence[Mapping[str, Any]]
Row = Any
"""A named tuple of a statement's columns, as the driver gives them: SQLite has no booleans.
It stays in the module that read it. One that goes further has a type, from `typed_row`."""


class Tx(ABC):
    """One transaction, used from plain functions.

    An operation cannot await, so no transaction ever spans an agent or a network call, and on
    SQLite a blocked event loop cannot hold the write lock. It runs on another thread and may be
    run again after a rollback, so it changes nothing but the database.

    Statements are SQLAlchemy Core, built once at module level, with `bindparam` for values and
    `among` for lists.
    """

    dialect: ClassVar[Dialect]
    erases_in_place: ClassVar[bool]
    left_waste = False
    """Enough has been erased in place that it may be time to reclaim it."""

    def __init__(self, now: float, salt: bytes) -> None:
        self.now = now
        self._salt = salt
        self.happened: list[Happening] = []

    def all(self, statement: Statement, /, **values: Any) -> list[Row]:
        prepared = prepare(statement, self.dialect, ())
        return list(map(prepared.make_row, self._fetch(prepared.sql, prepared.arguments(values))))

    def first(self, statement: Statement, /, **values: Any) -> Row | None:
        return next(iter(self.all(statement, **values)), None)

    def scalars(self, statement: Statement, /, **values: Any) -> list[Any]:
        prepared = prepare(statement, self.dialect, ())
        return [row[0] for row in self._fetch(prepared.sql, prepared.arguments(values))]

    def run(self, statement: Statement, /, **values: Any) -> int:
        """Run a statement that returns nothing, and count the rows that it changed."""
        prepared = prepare(statement, self.dialect, ())
        return self._execute(prepared.sql, prepared.arguments(values))

    def each(self, statement: Statement, rows: Rows) -> None:
        """Run a statement once for each set of values."""
        if rows:
            prepared = prepare(statement, self.dialect, ())
            self._execute_many(prepared.sql, prepared.each_arguments(rows))

    def together(self, statement: Statement, rows: Rows) -> None:
        """`each`, for an update or an upsert whose sets of values all name different rows."""
        self.each(statement, rows)

    def insert(self, table: Table, rows: Rows) -> None:
        """Insert rows that all name the same columns. Only server defaults fill in the rest."""
        if not rows:
            return
        names = tuple(rows[0])
        if len(rows) >= _WORTH_TRIMMING:
            # NULL is the slowest value to bind, and most optional columns are empty in every row.
            names = tuple(
                name
                for name, value in rows[0].items()
                if value is not None or {*map(itemgetter(name), rows)} != {None}
            )
        self._insert(table, names, rows)

    def digest(self, *names: str) -> str:
        return digest(self._salt, *names)

    @abstractmethod
    def new_ids(self, count: int) -> Iterator[int]:
        """Rising row ids, shared by all tables and never used again."""

    @abstractmethod
    def lock(self, digests: Iterable[str]) -> None:
        """Keep other writers of these digests out until commit. Call it before reading what will
        be changed, and with all the digests at once: they are taken in order."""

    def try_lock(self, digests: Iterable[str]) -> set[str]:
        """`lock`, for those that are free. Gives the rest. A single writer finds all free."""
        return set()

    @abstractmethod
    def _fetch(self, sql: str, arguments: list[Any]) -> Iterable[Sequence[Any]]: ...

    @abstractmethod
    def _execute(self, sql: str, arguments: list[Any]) -> int: ...

    @abstractmethod
    def _execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def _insert(self, table: Table, names: tuple[str, ...], rows: Rows) -> None: ...


def digest(salt: bytes, *names: str) -> str:
    """32 hex digits that stand for a name in rows, Redis and logs."""
    return blake2b("\0".join(names).encode(), key=salt, digest_size=16).hexdigest()
