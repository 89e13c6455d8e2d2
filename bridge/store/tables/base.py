"""Column types, and the tables that all others lean on.

Text, addresses and names live in `contents` alone. Other tables point into it from columns that
end in `_ref`, and know threads, addresses and senders by salted digests. Times are Unix seconds.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData()

# INTEGER is what makes a SQLite primary key the table's own row id.
Id = BigInteger().with_variant(Integer, "sqlite")
# Digests are compared as bytes, not by the rules of a language.
Digest = Text().with_variant(Text(collation="C"), "postgresql")
Time = Double[float]()


def row_id() -> Column[int]:
    """A primary key from `Tx.new_ids`."""
    return Column("id", Id, primary_key=True, autoincrement=False)


def counter(name: str) -> Column[int]:
    return Column(name, Integer, nullable=False, server_default=text("0"))


def flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    options: dict[str, Any] = {"sqlite_where": text(where), "postgresql_where": text(where)}
    return Index(name, *columns, unique=unique, **options)


installation = Table(
    "installation",
    metadata,
    Column("salt", LargeBinary, nullable=False),
    # SQLite's source of row ids. PostgreSQL has the sequence `row_ids`.
    Column("last_id", BigInteger, nullable=False),
    # The time of the last sweep, by which the next can tell that the clock was set back.
    Column("swept_at", Time),
)


def _contents(name: str, schema: MetaData) -> Table:
    return Table(
        name,
        schema,
        row_id(),
        # The row id of a generation, a person or a library thread.
        Column("owner", Id, nullable=False),
        flag("erased"),
        Column("value", LargeBinary, nullable=False),
        Index(f"{name}_by_owner", "owner"),
    )


# Read it through `bridge.store.contents`, since on SQLite a value may be in `moved_contents`.
contents = _contents("contents", metadata)

sqlite_metadata = MetaData()
"""What only SQLite has, for `bridge.store.reclaiming`. In a backup these tables are empty."""

# It trades names with `contents`, and their indexes do not. So a migration must change both
# tables alike, and look up which index is whose.
moved_contents = _contents("moved_contents", sqlite_metadata)

# At most one row: the size of the erased rows in both tables.
waste = Table("waste", sqlite_metadata, row_id(), Column("bytes", BigInteger, nullable=False))
