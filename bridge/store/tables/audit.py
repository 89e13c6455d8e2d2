"""What was done at the admin doors. It holds no content, so erasures leave it alone."""

from sqlalchemy import Column, Index, Integer, Table, Text

from bridge.store.tables.base import Id, Time, metadata, row_id

audit = Table(
    "audit",
    metadata,
    row_id(),
    Column("at", Time, nullable=False),
    # None for the admin key.
    Column("key_id", Id),
    Column("action", Text, nullable=False),
    Column("route", Text),
    # Both with spaces between.
    Column("digests", Text, nullable=False),
    Column("ids", Text, nullable=False),
    # The HTTP status, once the door has answered.
    Column("status", Integer),
    Column("code", Text),
    Index("audit_by_route", "route", "id"),
    Index("audit_by_action", "action", "id"),
    Index("audit_by_key", "key_id", "id"),
)

# The routes that an action reached, besides its entry's `route`.
audit_routes = Table(
    "audit_routes",
    metadata,
    Column("route", Text, primary_key=True),
    Column("entry_id", Id, primary_key=True, index=True),
)
