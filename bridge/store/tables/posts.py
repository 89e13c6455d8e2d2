"""What the team's chat has been told of threads."""

from sqlalchemy import Column, Table, Text

from bridge.store.tables.base import Digest, Id, Time, metadata, partial_index, row_id

# One row for each question or hand-off. It lasts as long as its generation, so that a receipt can
# name the chat.
posts = Table(
    "posts",
    metadata,
    row_id(),
    # Both are emptied when the thread is erased, if the chat has still to be told so.
    Column("generation_id", Id, index=True),
    Column("record_id", Id, index=True),
    # The thread's route, and the one that the chat is on.
    Column("route", Text, nullable=False),
    Column("team_route", Text, nullable=False),
    # The chat's queue in the outbox.
    Column("queue", Digest, nullable=False),
    # The question's id. None for a hand-off.
    Column("question", Text, index=True),
    # The message that has the buttons, until it has been rewritten with the outcome.
    Column("text_ref", Id),
    # Its rows in the outbox, with spaces between.
    Column("part_ids", Text, nullable=False),
    # The channel's id of that message, once it is sent, where messages can be edited.
    Column("message", Text),
    Column("posted_at", Time, nullable=False),
    Column("closed_at", Time),
    partial_index("posts_by_message", "queue", "message", where="message IS NOT NULL"),
    partial_index("posts_by_chat", "queue", "closed_at", where="question IS NOT NULL"),
)
