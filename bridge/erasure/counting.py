"""Counting what each store holds: before an erasure for its receipt, and after it to check."""

from collections import Counter
from collections.abc import Mapping

from sqlalchemy import Column, ColumnElement, Select, bindparam, func, select

from bridge.people.describing import WRITTEN_IN_GROUPS
from bridge.senders.pairings import ASKED_BEFORE
from bridge.store import Tx
from bridge.store.contents import count_owned
from bridge.store.sql import among
from bridge.store.tables.base import Time
from bridge.store.tables.copies import copies
from bridge.store.tables.history import assets, histories, messages, summaries
from bridge.store.tables.outbox import outbox
from bridge.store.tables.people import links, people
from bridge.store.tables.threads import (
    aliases,
    authors,
    generations,
    records,
    states,
    thread_index,
)

Queries = Mapping[str, Select[int]]


def _rows(owner: Column[int], *conditions: ColumnElement[bool]) -> Select[int]:
    return select(func.count()).where(among(owner, "ids"), *conditions)


IN_GENERATIONS = {
    "threads": _rows(generations.c.id),
    "records": _rows(records.c.generation_id),
    "history_messages": _rows(messages.c.history),
    # The row of an upload that never reported back outlives its object, in case that lands late.
    "files": _rows(assets.c.history, assets.c.settled_at.is_(None)),
    "summaries": _rows(summaries.c.history),
    "states": _rows(states.c.subject),
    "outbox_parts": _rows(outbox.c.generation_id),
}
# Row ids are unique across tables, so one list can name both generations and people.
OF_OWNERS = IN_GENERATIONS | {
    "contents": count_owned("ids"),
    "histories": _rows(histories.c.id),
    "indexes": _rows(thread_index.c.generation_id),
    "aliases": _rows(aliases.c.generation_id),
    "copies": _rows(copies.c.generation_id),
    "authors": _rows(authors.c.generation_id),
    "links": _rows(links.c.person_id),
    "people": _rows(people.c.id),
}
_BEFORE = authors.c.record_id < bindparam("before_id")
WRITTEN_BEFORE = WRITTEN_IN_GROUPS.where(_BEFORE)
IN_GROUPS = {"group_messages": WRITTEN_BEFORE.with_only_columns(func.count())}
THEIR_STATE = (among(states.c.sender, "senders") | among(states.c.writer, "senders")) & (
    states.c.written_at <= bindparam("cutoff", type_=Time)
)
OF_SENDERS = {
    "group_messages": select(func.count()).where(among(authors.c.sender, "senders"), _BEFORE),
    "states": select(func.count()).where(THEIR_STATE),
    "pairings": select(func.count()).where(ASKED_BEFORE),
    "links": select(func.count()).where(
        among(links.c.sender, "senders"), links.c.linked_at <= bindparam("cutoff")
    ),
}


def count(tx: Tx, queries: Queries, **values: object) -> Counter[str]:
    """Stores that hold nothing are left out."""
    return +Counter({name: tx.scalars(query, **values)[0] for name, query in queries.items()})
