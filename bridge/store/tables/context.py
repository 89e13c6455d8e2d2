"""What participants quote, and how they react to replies."""

from sqlalchemy import Column, Index, SmallInteger, Table

from bridge.store.tables.base import Digest, Id, metadata, partial_index

# A row outlives its record and its content, since the history has a copy that must be found.
quotes = Table(
    "quotes",
    metadata,
    Column("ref", Id, primary_key=True, autoincrement=False),
    Column("generation_id", Id, nullable=False),
    # The message that quotes.
    Column("record_id", Id, nullable=False),
    # Of the quoted message, where they are known: its record, its id and its author.
    Column("origin_id", Id),
    Column("named", Digest),
    Column("sender", Digest),
    Index("quotes_by_record", "record_id"),
    Index("quotes_by_origin", "generation_id", "origin_id"),
    partial_index("quotes_by_name", "named", where="named IS NOT NULL"),
    partial_index("quotes_by_sender", "sender", where="sender IS NOT NULL"),
)

# One emoji that one participant has on a record's reply.
feedback = Table(
    "feedback",
    metadata,
    Column("ref", Id, primary_key=True, autoincrement=False),
    Column("generation_id", Id, nullable=False, index=True),
    Column("record_id", Id, nullable=False, index=True),
    Column("sender", Digest, nullable=False, index=True),
    # 1 for a thumb up, -1 for a thumb down, or else 0.
    Column("thumb", SmallInteger, nullable=False),
)
