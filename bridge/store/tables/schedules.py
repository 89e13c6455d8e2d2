"""Times at which a thread's agent is to be woken."""

from sqlalchemy import Column, Index, Table, Text

from bridge.store.tables.base import Digest, Id, Time, metadata, row_id

schedules = Table(
    "schedules",
    metadata,
    row_id(),
    Column("generation_id", Id, nullable=False, index=True),
    Column("route", Text, nullable=False),
    # The id that agents and doors know it by.
    Column("key", Text, nullable=False),
    # The record whose turn made it. An application's has none.
    Column("made_in", Id),
    # The participant whom it is for. An application's in a group is for nobody.
    Column("sender", Digest, index=True),
    Column("envelope_ref", Id, nullable=False),
    # JSON of its text, its cron and its zone.
    Column("plan_ref", Id, nullable=False),
    Column("due_at", Time, nullable=False),
    # The event of its latest run. While that is open, it has no other.
    Column("record_id", Id),
    Index("schedules_due", "due_at", "route"),
)
