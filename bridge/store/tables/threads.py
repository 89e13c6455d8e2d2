"""Threads, their records and their state."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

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

# One life of a thread. Its id is also its history's, and the owner of its contents. A closed
# generation is the durable mark that a teardown is owed; the teardown's last step deletes it.
generations = Table(
    "generations",
    metadata,
    row_id(),
    Column("thread", Digest, nullable=False),
    # Random, and all that an agent with a memory of its own is given to key it by.
    Column("key", Text, nullable=False),
    Column("thread_id_ref", Id, nullable=False),
    # The names of the agents that may hold a checkpoint of it, one a line.
    Column("agents", Text, nullable=False),
    Column("mode", Text, nullable=False, server_default="agent"),
    # The participant of a direct conversation.
    Column("sender", Digest),
    # Set on a person's thread, and on the earlier threads that it reads as context.
    Column("person_id", Id),
    Column("context_of", Id),
    Column("opened_at", Time, nullable=False),
    Column("closed_at", Time),
    # How far the agents' own memory is out of date: 0, or a `Stale`.
    counter("stale"),
    partial_index("generations_open", "thread", where="closed_at IS NULL", unique=True),
    partial_index("generations_closed", "thread", where="closed_at IS NOT NULL"),
    partial_index("generations_by_sender", "sender", where="sender IS NOT NULL"),
    partial_index("generations_as_context", "context_of", where="context_of IS NOT NULL"),
    Index("generations_by_mode", "mode"),
)

thread_index = Table(
    "thread_index",
    metadata,
    Column("generation_id", Id, primary_key=True),
    Column("route", Text, primary_key=True),
    # The id of its newest record on this route, which orders the list of threads.
    Column("position", Id, nullable=False),
    Column("active_at", Time, nullable=False),
    Index("thread_index_by_route", "route", "position"),
    sqlite_with_rowid=False,
)

# Other thread ids that lead to a generation for as long as it is open.
aliases = Table(
    "aliases",
    metadata,
    Column("thread", Digest, primary_key=True),
    Column("generation_id", Id, nullable=False, index=True),
)

# A thread's records run in the order of their ids.
records = Table(
    "records",
    metadata,
    row_id(),
    Column("generation_id", Id, nullable=False),
    Column("route", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("sender", Digest),
    Column("album", Digest),
    Column("envelope_ref", Id, nullable=False),
    Column("text_ref", Id),
    Column("answer_ref", Id),
    # Goes up whenever a run starts or is shut out. Only the latest attempt can commit.
    counter("attempt"),
    # Runs that started and never reported back: the one under way, and any that died.
    counter("unfinished_runs"),
    # JSON of row ids, for a turn that is more than one message and one reply.
    Column("work", Text),
    Column("merged_into", Id),
    # The ids of its messages in the history, with spaces between.
    Column("history_ids", Text),
    # The channel's handle of a streamed draft that no reply has replaced yet.
    Column("draft", Text),
    Column("reason", Text),
    # Its W3C trace context, when tracing is on.
    Column("trace", Text),
    Column("accepted_at", Time, nullable=False),
    # When its question expires, its scheduled send leaves, or its wait is next looked at.
    Column("due_at", Time),
    Column("closed_at", Time),
    # Set while it waits on its agent: the earliest time for another try.
    Column("retry_at", Time),
    Column("error_ref", Id),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    partial_index("records_retrying", "route", "retry_at", where="retry_at IS NOT NULL"),
    partial_index("records_failed", "route", "id", where="status = 'failed'"),
    Index("records_by_generation", "generation_id", "id"),
    partial_index("records_open", "generation_id", "id", where="closed_at IS NULL"),
    partial_index("records_due", "due_at", where="due_at IS NOT NULL"),
    partial_index("records_drafted", "id", where="draft IS NOT NULL"),
    partial_index(
        "records_overheard",
        "generation_id",
        "id",
        where="reason = 'overheard' AND history_ids IS NULL",
    ),
)

# Who wrote what in a group or a person's thread, and in the latter whom an operator wrote to.
# It outlives the record, as the history does.
authors = Table(
    "authors",
    metadata,
    Column("record_id", Id, primary_key=True, autoincrement=False),
    Column("generation_id", Id, nullable=False, index=True),
    Column("sender", Digest, nullable=False, index=True),
)

# `subject` is a generation or a person. A person's key also has `sender` where there is no person
# to keep it: under subject 0 for an unlinked participant, and under the generation in a group.
states = Table(
    "states",
    metadata,
    Column("subject", Id, primary_key=True),
    Column("sender", Digest, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("route", Text, nullable=False),
    Column("value_ref", Id, nullable=False),
    Column("written_at", Time, nullable=False),
    # Of a person's value: the sender in whose turn it was last written.
    Column("writer", Digest),
    Index("states_by_sender", "sender"),
    partial_index("states_by_writer", "writer", where="writer IS NOT NULL"),
    partial_index("states_unlinked", "route", where="subject = 0"),
)

# Leases no content and outlives a delete, so that a redelivery cannot bring the text back.
seen = Table(
    "seen",
    metadata,
    Column("digest", Digest, primary_key=True),
    Column("record_id", Id),
    Column("at", Time, nullable=False, index=True),
    sqlite_with_rowid=False,
)

allowances = Table(
    "allowances",
    metadata,
    Column("sender", Digest, primary_key=True),
    Column("renews_at", Time, nullable=False, index=True),
    counter("used"),
    flag("told"),
)

# Generations that were closed under a running turn, whose agent may yet write its checkpoint.
late_forgets = Table(
    "late_forgets",
    metadata,
    row_id(),
    Column("key", Text, nullable=False),
    Column("agents", Text, nullable=False),
    Column("due_at", Time, nullable=False),
)

outages = Table(
    "outages",
    metadata,
    row_id(),
    Column("route", Text, nullable=False, unique=True),
    Column("since", Time, nullable=False),
    # The first few records that have failed since the last success, with spaces between.
    Column("failed", Text, nullable=False),
    # How many more turns may try the agent before `probe_at`.
    Column("probes", Integer, nullable=False),
    Column("probe_at", Time, nullable=False),
)

# Today's tokens, of a route or a sender that has a budget.
spending = Table(
    "spending",
    metadata,
    Column("digest", Digest, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
    Column("renews_at", Time, nullable=False, index=True),
)
