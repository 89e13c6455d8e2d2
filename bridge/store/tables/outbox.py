"""Replies on their way out."""

from sqlalchemy import Column, Table, Text

from bridge.store.tables.base import (
    Digest,
    Id,
    Time,
    counter,
    flag,
    metadata,
    partial_index,
    row_id,
)

# One row for each part. A part that was sent is deleted, unless its provider may name it again.
outbox = Table(
    "outbox",
    metadata,
    row_id(),
    # The digest of the address. Parts in one queue leave in the order of their ids.
    Column("queue", Digest, nullable=False),
    Column("route", Text, nullable=False),
    Column("record_id", Id, index=True),
    Column("generation_id", Id, index=True),
    Column("status", Text, nullable=False),
    # Set while the part is in line: when it may be sent, or when its claim runs out.
    Column("due_at", Time),
    counter("attempt"),
    counter("unknown_outcomes"),
    # How many of the channel's rate limits it already has a slot under.
    counter("paced"),
    # The failure that holds it for an operator instead of a retry: "unknown" or "any".
    Column("hold_on", Text),
    Column("envelope_ref", Id),
    Column("text_ref", Id),
    # Whether the text is the record's own, and so not this row's to erase.
    flag("shares_text"),
    Column("extra_ref", Id),
    Column("file_ref", Id),
    Column("draft", Text),
    # A digest of the id by which a report, a reaction or a quote names it.
    Column("reported_as", Digest),
    Column("reason", Text),
    Column("queued_at", Time, nullable=False),
    # Between addresses, the lowest goes first: see `Precedence`.
    counter("precedence"),
    # Tries that failed while its account was not down.
    counter("failures"),
    # The outage that its last such failure belonged to. That row goes when any send succeeds.
    Column("outage_id", Id),
    # Set while it waits for its route: for the account, the account's rate, or a send slot.
    Column("parked_at", Time),
    # Sends that had no answer, in an outage or not. Each may have arrived.
    counter("unanswered"),
    partial_index("outbox_parked", "route", "precedence", "id", where="parked_at IS NOT NULL"),
    partial_index("outbox_in_line", "queue", "id", where="due_at IS NOT NULL"),
    partial_index("outbox_reported", "reported_as", where="reported_as IS NOT NULL"),
    partial_index("outbox_stopped", "route", "status", "id", where="due_at IS NULL"),
)

REACTION = 9
"""The precedence of an emoji on a participant's message, which is no part of the reply."""
NO_REACTION = outbox.c.precedence != REACTION

account_outages = Table(
    "account_outages",
    metadata,
    row_id(),
    Column("route", Text, nullable=False, unique=True),
    Column("since", Time, nullable=False),
    # The first few queues that have failed, by the start of their digests, with spaces between.
    Column("failed", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("probe_at", Time, nullable=False),
)

# Reports that overtook the answer to their own send.
early_reports = Table(
    "early_reports",
    metadata,
    Column("reported_as", Digest, primary_key=True),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("at", Time, nullable=False, index=True),
)

paces = Table(
    "paces",
    metadata,
    Column("digest", Digest, primary_key=True),
    # When every slot given out so far has been used.
    Column("drained_at", Time, nullable=False, index=True),
)
