"""What waits for an operator, who has each thread, and what operators tell each other."""

from sqlalchemy import Column, Index, Table, Text

from bridge.store.tables.base import Id, Time, metadata, partial_index, row_id

# Its id is that of what waits: a record, a part, or the generation that was handed off.
waits = Table(
    "waits",
    metadata,
    row_id(),
    Column("generation_id", Id, nullable=False),
    Column("kind", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("since", Time, nullable=False),
    Index("waits_by_age", "kind", "since", "id", "route"),
    Index("waits_by_generation", "generation_id", "kind", "route", "id"),
)

assignments = Table(
    "assignments",
    metadata,
    Column("generation_id", Id, primary_key=True, autoincrement=False),
    # A key's name, so that it outlasts a change of keys.
    Column("assignee", Text),
    # A row id taken at each change, by which a reader sees that there has been one.
    Column("change_id", Id, nullable=False, index=True),
    partial_index("assignments_by_assignee", "assignee", where="assignee IS NOT NULL"),
)

notes = Table(
    "notes",
    metadata,
    row_id(),
    Column("generation_id", Id, nullable=False),
    Column("text_ref", Id, nullable=False),
    # A key's name.
    Column("author", Text, nullable=False),
    Column("written_at", Time, nullable=False),
    Index("notes_by_generation", "generation_id", "id"),
)
