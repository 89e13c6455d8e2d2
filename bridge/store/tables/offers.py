"""The replies whose buttons can be pressed."""

from sqlalchemy import Column, Index, Table, Text

from bridge.store.tables.base import Digest, Id, metadata, row_id

# A row outlives its record, as the history does. Its buttons work until their content is erased.
offers = Table(
    "offers",
    metadata,
    row_id(),
    # Of the random part of its buttons' tokens.
    Column("digest", Digest, nullable=False),
    Column("generation_id", Id, nullable=False),
    Column("record_id", Id, nullable=False),
    Column("route", Text, nullable=False),
    Column("elements_ref", Id, nullable=False),
    # The numbers of the buttons that were sent as lines of text, each followed by a space.
    Column("listed", Text, nullable=False),
    # In the same form, the records that presses of them have made.
    Column("presses", Text, nullable=False),
    Index("offers_by_digest", "digest"),
    Index("offers_by_generation", "generation_id", "id"),
)
