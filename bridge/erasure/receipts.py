"""The receipt, and counting what each store holds: before for that, and after to check."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Column, ColumnElement, Select, bindparam, func, select

from bridge.people.views import WRITTEN_IN_GROUPS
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

Subject = Literal["thread", "person", "address"]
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


class Digests(BaseModel):
    """Salted, so they name nobody without the database."""

    threads: list[str] = []
    senders: list[str] = []
    people: list[str] = []


class Counts(BaseModel):
    threads: int = 0
    records: int = 0
    history_messages: int = 0
    files: int = 0
    summaries: int = 0
    states: int = 0
    outbox_parts: int = 0
    group_messages: int = 0
    """Their turns in groups, and in the threads of people whom they had left."""
    links: int = 0
    people: int = 0
    pairings: int = 0
    checkpoints: int = 0
    """One for each agent that had served each thread and has a way to forget it."""


class Receipt(BaseModel):
    """It holds no content and no address."""

    id: str
    subject: Subject
    asked_by: str
    """`admin`, or `key:` and the key's id."""
    asked_at: datetime
    verified_at: datetime | None = None
    """When the stores in `read_back` were found to hold nothing."""
    installation: str
    """Differs between databases whose digests differ."""
    routes: list[str]
    digests: Digests
    counts: Counts = Counts()
    read_back: list[str] = []
    """`database`, `files` for a folder or S3, and `agent:NAME` for an agent's checkpoints."""
    told_to_forget: list[str] = []
    """`agent:NAME` for each agent with some memory that was erased but could not be read back."""
    unreached_agents: list[str] = []
    """Agents that are no longer in the route file, so could not be told to forget."""
    unread_routes: list[str] = []
    """Routes that could not read the address as a phone number. It says nothing of them."""


class Progress(BaseModel):
    threads_done: int
    threads_total: int


class Erasure(BaseModel):
    id: str
    status: Literal["pending", "done"]
    subject: Subject
    asked_at: datetime
    progress: Progress
    error: str | None = None
    """Why the latest try stopped. It is tried again."""
    receipt: Receipt | None = None
    """Once it is done."""


def count(tx: Tx, queries: Queries, **values: object) -> Counter[str]:
    """Stores that hold nothing are left out."""
    return +Counter({name: tx.scalars(query, **values)[0] for name, query in queries.items()})
