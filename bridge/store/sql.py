"""Building blocks for statements that have one text whatever the size of their batch."""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

from sqlalchemy import (
    ARRAY,
    Boolean,
    ClauseElement,
    ColumnElement,
    Dialect,
    LargeBinary,
    Table,
    bindparam,
    case,
    false,
    func,
    literal_column,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

T = TypeVar("T")
RowType = TypeVar("RowType", bound=NamedTuple)
Upsert = Callable[[Callable[..., Any]], ClauseElement]
"""Builds a statement from the dialect's own `insert`, which knows ON CONFLICT."""
Statement = ClauseElement | Upsert


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


def among(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """`column IN (…)` for the list of numbers or strings passed as the parameter `name`."""
    # As a mere function SQLite would get `(… IN …) = 1`, for which it uses no index.
    return _Among(column, bindparam(name, type_=ARRAY(column.type))).as_comparison(1, 2)


@compiles(_Among, "sqlite")
def _among_json(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


@compiles(_Among, "postgresql")
def _among_array(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} = ANY({values})"


def checked(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """A condition on rows that are found by their keys. Given it bare, PostgreSQL may scan all of a
    partial index that was small when it made its plan."""
    return func.coalesce(condition, false())


def unindexed(column: ColumnElement[int]) -> ColumnElement[int]:
    """For sorting a few rows that another index finds. Given the bare column, a planner spares
    itself the sort by walking the whole table in that order."""
    return column + literal_column("0")


class _Packed(FunctionElement[bytes]):
    type = LargeBinary()
    inherit_cache = True


def packed(*columns: ColumnElement[Any], scanned_by: ColumnElement[Any]) -> ColumnElement[bytes]:
    """An aggregate of many rows as one value, which costs the driver far less than the rows.

    Columns are parted by the byte FE and their values by FF; UTF-8 uses neither. NULLs are left
    out. `scanned_by` must end the key whose range is read: SQLite packs in the order of its scan.
    """
    return _Packed(scanned_by, *columns)


@compiles(_Packed, "sqlite")
def _packed_text(element: _Packed, compiler: SQLCompiler, **options: Any) -> str:
    _, *columns = element.clauses
    lists = (f"ifnull(group_concat({compiler.process(c, **options)}, x'ff'), '')" for c in columns)
    return "CAST({} AS BLOB)".format(" || x'fe' || ".join(lists))


@compiles(_Packed, "postgresql")
def _packed_bytes(element: _Packed, compiler: SQLCompiler, **options: Any) -> str:
    order, *columns = element.clauses
    lists = []
    for column in columns:
        value = compiler.process(column, **options)
        if not isinstance(column.type, LargeBinary):
            value = f"convert_to({value}, 'UTF8')"
        ordered = f"decode('ff', 'hex') ORDER BY {compiler.process(order, **options)}"
        lists.append(f"coalesce(string_agg({value}, {ordered}), '')")
    return " || decode('fe', 'hex') || ".join(lists)


class _ByDialect(FunctionElement[Any]):
    inherit_cache = True


def by_dialect(*, sqlite: ColumnElement[T], postgresql: ColumnElement[T]) -> ColumnElement[T]:
    """One value, which each database finds in its own way."""
    element = _ByDialect(sqlite, postgresql)
    element.type = postgresql.type
    return element


@compiles(_ByDialect)
def _own_dialect(element: _ByDialect, compiler: SQLCompiler, **options: Any) -> str:
    on_sqlite, on_postgres = element.clauses
    chosen = on_sqlite if compiler.dialect.name == "sqlite" else on_postgres
    return f"({compiler.process(chosen, **options)})"


_ROW_TYPES: dict[tuple[str, ...], type] = {}


def typed_row(kind: type[RowType]) -> type[RowType]:
    """A statement that has just this named tuple's fields, in order, gives its rows as that."""
    _ROW_TYPES[kind._fields] = kind
    return kind


def for_dialect(statement: Statement, dialect: Dialect) -> ClauseElement:
    if isinstance(statement, ClauseElement):
        return statement
    return statement(sqlite.insert if dialect.name == "sqlite" else postgresql.insert)


class Prepared:
    """A statement compiled once, to be run on the driver with no further work by SQLAlchemy."""

    def __init__(self, statement: Statement, dialect: Dialect, columns: tuple[str, ...]) -> None:
        statement = for_dialect(statement, dialect)
        compiled = cast(
            SQLCompiler,
            statement.compile(
                dialect=dialect,
                column_keys=list(columns),
                compile_kwargs={"render_postcompile": False},
            ),
        )
        self.sql = compiled.string
        self.names = tuple(compiled.positiontup or ())
        self.constants = {
            name: bind.value for bind, name in compiled.bind_names.items() if not bind.required
        }
        fields = [column.key or "_" for column in getattr(statement, "exported_columns", ())]
        row = _ROW_TYPES.get(tuple(fields)) or namedtuple("Row", fields, rename=True)
        self.make_row: Callable[[Any], Any] = partial(tuple.__new__, row)

    def arguments(self, values: Mapping[str, Any]) -> list[Any]:
        constants = self.constants
        return [values[name] if name in values else constants[name] for name in self.names]

    def each_arguments(self, rows: Sequence[Mapping[str, Any]]) -> Sequence[Sequence[Any]]:
        if len(self.names) < 2:
            return list(map(self.arguments, rows))
        pick, constants = itemgetter(*self.names), self.constants
        return [pick({**constants, **row}) for row in rows] if constants else list(map(pick, rows))


prepare = lru_cache(maxsize=1024)(Prepared)


def bound(*columns: str) -> dict[str, Any]:
    """Values for these columns, each from the parameter of its name."""
    return {name: bindparam(name) for name in columns}


def rewound(time: ColumnElement[float]) -> ColumnElement[float]:
    """A time that is after `now`, made `step_s` earlier but no earlier than now."""
    now, earlier = bindparam("now", type_=time.type), time - bindparam("step_s", type_=time.type)
    return case((earlier > now, earlier), (time > now, now), else_=time)


def upsert(table: Table) -> Upsert:
    """Insert a whole row, or overwrite the one that has its primary key."""

    def build(insert: Callable[..., Any]) -> ClauseElement:
        statement = insert(table).values({c: bindparam(c.key, type_=c.type) for c in table.c})
        rest = {c: statement.excluded[c.key] for c in table.c if not c.primary_key}
        built = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=rest)
        return cast(ClauseElement, built.inline())

    return build
