"""Senders who have asked to be let in, and those who have opted out."""

from sqlalchemy import Column, Index, Table, Text

from bridge.store.tables.base import Digest, Id, Time, metadata, partial_index, row_id

pairings = Table(
    "pairings",
    metadata,
    row_id(),
    Column("route", Text, nullable=False),
    Column("sender", Digest, nullable=False, index=True),
    # The provider's user id, as a sender, where `sender` is a number that may change hands.
    Column("holder", Digest),
    Column("status", Text, nullable=False),
    # Owned by this row. It is erased with the sender's thread, and the decision stays.
    Column("address_ref", Id),
    Column("at", Time, nullable=False),
    # Both set while the sender waits. A code is no secret: it only names the request.
    Column("code", Text),
    Column("expires_at", Time),
    Index("pairings_by_route", "route", "status", "id"),
    partial_index("pairings_by_holder", "holder", where="holder IS NOT NULL"),
    partial_index("pairings_by_code", "code", where="code IS NOT NULL", unique=True),
    partial_index("pairings_expiring", "expires_at", where="expires_at IS NOT NULL"),
)

# Leases no address, and outlives every erasure. One opt-out has a row for each of its names.
opt_outs = Table(
    "opt_outs",
    metadata,
    # The digest of the route-keyed thread id that the address writes to.
    Column("thread", Digest, primary_key=True),
    Column("id", Id, nullable=False, index=True),
    Column("route", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("at", Time, nullable=False),
    # A digest of the provider's account, on which it holds whatever the route is called. Empty if a
    # restore could not tell which, and it then holds on all.
    Column("account", Text, nullable=False, server_default=""),
    Index("opt_outs_by_route", "route", "id"),
    Index("opt_outs_by_account", "account", "route"),
)
