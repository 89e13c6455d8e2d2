"""What each running process last said of itself, and what it has counted."""

from sqlalchemy import Column, Integer, Table, Text

from bridge.store.tables.base import Time, metadata, row_id

processes = Table(
    "processes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("report", Text, nullable=False),
    Column("reported_at", Time, nullable=False),
)

# Messages whose callers were told no, so that no record counts them. A process adds a row for a
# route with each report at most, so a flood adds no more than a trickle does.
refusals = Table(
    "refusals",
    metadata,
    row_id(),
    Column("route", Text, nullable=False),
    Column("at", Time, nullable=False, index=True),
    Column("messages", Integer, nullable=False),
)
