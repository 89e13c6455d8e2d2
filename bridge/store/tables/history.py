"""Conversation histories.

A history's tree is cut into straight branches. A message's first child carries on its branch, and
each later child starts a new one. `depth` counts from the root, so a stretch of a path is one range
of the primary key. Branch 0, the trunk, starts at the first root and has no row of its own.
"""

from typing import Any

from sqlalchemy import Column, Index, Integer, SmallInteger, Table, Text, text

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

LIVE, UNPAIRED, REMOVED, REDACTED = range(4)
"""A message's states, each outranking those before it. An unpaired message is a tool call or result
whose counterpart was redacted: readers still get it, but a model would refuse it."""
STAGED, KEPT, DOOMED = range(3)
"""An asset's states."""


def _key(name: str, kind: Any = Id) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


histories = Table(
    "histories",
    metadata,
    row_id(),
    # A deleted library thread keeps its digest, as its tombstone. A hosted one gives it up.
    Column("digest", Digest),
    flag("hosted"),
    flag("gone"),
    Column("revision", Id, nullable=False),
    # The head: its branch, and the length of the path to it.
    Column("branch", Id, nullable=False, server_default=text("0")),
    counter("length"),
    # Spares the many histories with no system message a look at their start on every turn.
    flag("has_system"),
    # The revision of the last erasure, until its files are gone and the store is scrubbed.
    Column("owed", Id),
    Index("histories_by_digest", "digest", unique=True),
    partial_index("histories_owed", "id", where="owed IS NOT NULL"),
)

messages = Table(
    "history_messages",
    metadata,
    _key("history"),
    _key("branch"),
    _key("depth", Integer),
    Column("id", Digest, nullable=False),
    # Its place in its group, and the group's size.
    Column("place", Integer, nullable=False),
    Column("size", Integer, nullable=False),
    Column("state", SmallInteger, nullable=False, server_default=text(str(LIVE))),
    Column("role", Text),
    Column("created_at", Time),
    # Plain UTF-8, or with `has_parts` a JSON list.
    Column("content_ref", Id),
    Column("metadata_ref", Id),
    flag("has_parts"),
    # On a tool call and its results: the depth of the call.
    Column("call_depth", Integer),
    # The rest is set on group openers only. With siblings: the branch of the first of them, or
    # for the trunk the history's id, so that the fork and the depth alone find them all.
    Column("fork", Id),
    # The branch that held the head when the selected path last left this group.
    Column("resume", Id),
    # What a replayed receipt needs and the tree does not tell.
    flag("alternative"),
    Column("head_then", Digest),
    Column("edit_of", Digest),
    # The id comes first so that rising ids share a page, instead of dirtying one per thread.
    Index("history_messages_by_id", "id", "history", unique=True),
    partial_index("history_forks", "fork", "depth", where="fork IS NOT NULL"),
    sqlite_with_rowid=False,
)

branches = Table(
    "history_branches",
    metadata,
    _key("history"),
    _key("id"),
    Column("parent", Id, nullable=False),
    # The depth of its first message.
    Column("start", Integer, nullable=False),
    # A skew-binary jump pointer, which finds any ancestor in a logarithmic number of hops.
    Column("level", Integer, nullable=False),
    Column("jump", Id, nullable=False),
    Column("jump_start", Integer, nullable=False),
    sqlite_with_rowid=False,
)

owners = Table(
    "history_owners",
    metadata,
    _key("history"),
    _key("digest", Digest),
    Column("name_ref", Id, nullable=False),
    Column("state", Text, nullable=False),
    Column("started_at", Digest),
    Column("branch", Id, nullable=False),
    Column("length", Integer, nullable=False),
    sqlite_with_rowid=False,
)

assets = Table(
    "history_assets",
    metadata,
    _key("history"),
    _key("key", Digest),
    Column("message", Digest, nullable=False),
    Column("state", SmallInteger, nullable=False),
    # The bytes are either in `contents`, or in the outside store that bears this mark.
    Column("data_ref", Id),
    Column("mark", Text),
    # Until then an upload may still land, so the row must stay; after it, the row is garbage.
    Column("settled_at", Time),
    Index("history_assets_by_message", "history", "message"),
    partial_index("history_assets_unsettled", "settled_at", where="settled_at IS NOT NULL"),
    sqlite_with_rowid=False,
)

# A summary has one row in each history that it draws on, so that erasing from any finds it.
summaries = Table(
    "history_summaries",
    metadata,
    _key("history"),
    _key("text_ref"),
    Column("revision", Id, nullable=False),
    Column("strategy", Text, nullable=False),
    Column("model", Text, nullable=False),
    # How many messages it covers in all, and a digest of where they end in each history.
    Column("covers", Integer, nullable=False),
    Column("ids_digest", Digest, nullable=False),
    # The last of them in this history, if any is.
    Column("last_id", Digest),
    sqlite_with_rowid=False,
)
