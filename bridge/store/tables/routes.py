"""Routes and keys made at the doors, and where each listener has got to."""

from sqlalchemy import Column, Table, Text

from bridge.store.tables.base import Digest, Id, Time, flag, metadata, row_id

routes = Table(
    "routes",
    metadata,
    row_id(),
    Column("name", Text, nullable=False, unique=True),
    # Encrypted JSON. Every change makes a new ref, which is how processes notice it.
    Column("config_ref", Id, nullable=False),
    # Takes no more messages; the row goes when its threads are forgotten.
    flag("deleting"),
)

keys = Table(
    "keys",
    metadata,
    row_id(),
    Column("digest", Digest, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    # Both with spaces between. No routes means every route.
    Column("grants", Text, nullable=False),
    Column("routes", Text),
    Column("created_at", Time, nullable=False),
    # The row stays, so that the audit log can give its name. No key has its digest any more.
    flag("revoked"),
)

# What is filed under a route's name with an id up to `last_id` belongs to an earlier route.
route_deletions = Table(
    "route_deletions",
    metadata,
    Column("route", Text, primary_key=True),
    Column("last_id", Id, nullable=False),
)

cursors = Table(
    "cursors",
    metadata,
    Column("route", Text, primary_key=True),
    Column("cursor", Text, nullable=False),
)
