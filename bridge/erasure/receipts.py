"""The receipt, and what fills it: counts before an erasure, and reading each store back after.

The rows that name those things go before the check, so the request notes the names first.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Column, ColumnElement, Select, bindparam, func, select

from bridge.agents.registry import Agents
from bridge.config.settings import Settings
from bridge.delivery.posts import find_posts
from bridge.history.assets import object_key
from bridge.history.storage import Objects, Storage
from bridge.people.views import WRITTEN_IN_GROUPS
from bridge.senders.pairings import ASKED_BEFORE
from bridge.store import Tx
from bridge.store.contents import count_owned
from bridge.store.sql import among
from bridge.store.tables.base import Time
from bridge.store.tables.context import feedback, quotes
from bridge.store.tables.copies import copies
from bridge.store.tables.history import DOOMED, assets, histories, messages, summaries
from bridge.store.tables.inbox import assignments, notes, waits
from bridge.store.tables.offers import offers
from bridge.store.tables.outbox import outbox
from bridge.store.tables.people import links, people
from bridge.store.tables.posts import posts
from bridge.store.tables.schedules import schedules
from bridge.store.tables.threads import aliases, authors, generations, records, states, thread_index
from bridge.threads.generations import GenerationRow, read_generations
from bridge.threads.ids import record_of
from bridge.threads.schedules import THEIR_SCHEDULES
from bridge.values.errors import UnavailableError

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
    "schedules": _rows(schedules.c.generation_id),
    "outbox_parts": _rows(outbox.c.generation_id),
    "notes": _rows(notes.c.generation_id),
}
# Row ids are unique across tables, so one list can name both generations and people.
OF_OWNERS = IN_GENERATIONS | {
    "contents": count_owned("ids"),
    "histories": _rows(histories.c.id),
    "indexes": _rows(thread_index.c.generation_id),
    "aliases": _rows(aliases.c.generation_id),
    "posts": _rows(posts.c.generation_id),
    "copies": _rows(copies.c.generation_id),
    "waits": _rows(waits.c.generation_id),
    "assignments": _rows(assignments.c.generation_id),
    "offers": _rows(offers.c.generation_id),
    "quotes": _rows(quotes.c.generation_id),
    "feedback": _rows(feedback.c.generation_id),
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
    **{
        table.name: select(func.count()).where(
            among(table.c.sender, "senders"), table.c.ref < bindparam("before_id")
        )
        for table in (feedback, quotes)
    },
    "states": select(func.count()).where(THEIR_STATE),
    "schedules": select(func.count()).where(THEIR_SCHEDULES),
    "pairings": select(func.count()).where(ASKED_BEFORE),
    "links": select(func.count()).where(
        among(links.c.sender, "senders"), links.c.linked_at <= bindparam("cutoff")
    ),
}

_READS_AT_ONCE = 8
_FILES = select(assets.c.key, assets.c.message).where(
    among(assets.c.history, "ids"), assets.c.mark.is_not(None)
)
_DOOMED_FILES = _FILES.where(assets.c.state == DOOMED)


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
    schedules: int = 0
    outbox_parts: int = 0
    notes: int = 0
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
    agents_may_hold: dict[str, str] = {}
    """By name, what each agent may still hold that it has no way to be told to forget."""
    unreached_agents: list[str] = []
    """Agents that are no longer in the route file, so could not be told to forget."""
    team_chats: list[str] = []
    """Routes on which a team's chat was told of them. Its provider may still hold those posts."""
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


class NotErasedError(UnavailableError):
    code = "not_erased"


class Outside(BaseModel):
    files: list[str] = []
    """Their keys, which are random."""
    memories: dict[str, list[str]] = {}
    """For each agent, the keys of the erased generations that it served."""
    rebuilding: set[str] = set()
    """Agents that forget a thread which goes on, so may rightly remember it again at once."""
    team_chats: set[str] = set()

    def note_posts(self, tx: Tx, column: str, ids: list[int]) -> None:
        self.team_chats.update(post.team_route for post in find_posts(tx, column, ids))

    def note_erased(self, tx: Tx, rows: list[GenerationRow]) -> None:
        self.files += tx.scalars(_FILES, ids=[row.id for row in rows])
        for row in rows:
            for name in row.agents.splitlines():
                self.memories.setdefault(name, []).append(row.key)

    def note_lasting(self, tx: Tx, generation_ids: Iterable[int]) -> None:
        for row in read_generations(tx, list(generation_ids)).values():
            self.rebuilding.update(row.agents.splitlines())

    def note_redacted(self, tx: Tx, generation_id: int) -> None:
        self.note_lasting(tx, [generation_id])
        self.note_posts(tx, "generation_id", [generation_id])
        self.files += tx.scalars(_DOOMED_FILES, ids=[generation_id])

    def note_groups(self, tx: Tx, senders: list[str], before_id: int) -> None:
        rows = tx.all(WRITTEN_BEFORE, senders=senders, before_id=before_id)
        written = {row.record_id: row.generation_id for row in rows}
        groups = list(set(written.values()))
        self.note_lasting(tx, groups)
        self.note_posts(tx, "record_id", list(written))
        self.files += [r.key for r in tx.all(_FILES, ids=groups) if record_of(r.message) in written]


@dataclass(slots=True)
class Findings:
    """For the receipt."""

    read_back: list[str] = field(default_factory=list)
    told_to_forget: list[str] = field(default_factory=list)
    unreached_agents: list[str] = field(default_factory=list)
    agents_may_hold: dict[str, str] = field(default_factory=dict)
    checkpoints: int = 0


def count(tx: Tx, queries: Queries, **values: object) -> Counter[str]:
    """Stores that hold nothing are left out."""
    return +Counter({name: tx.scalars(query, **values)[0] for name, query in queries.items()})


async def read_back(
    settings: Settings, storage: Storage, agents: Agents, outside: Outside
) -> Findings:
    """Whatever is still there is erased again, and this raises, so that the next try checks it."""
    findings, remaining = Findings(), []
    if objects := storage.objects:
        findings.read_back.append("files")
        if await _erase_remaining_files(objects, outside.files):
            remaining.append("files")
    for name in sorted({*outside.memories, *outside.rebuilding}):
        if name not in agents.configs:
            findings.unreached_agents.append(name)
            continue
        keys, store = outside.memories.get(name, []), f"agent:{name}"
        forgets, remembers = agents.forgets(name), agents.rememberer(name)
        findings.checkpoints += len(keys) if forgets else 0
        if remembers and keys:
            findings.read_back.append(store)
            if await _erase_remaining_memories(agents, name, keys, settings.turn_timeout_seconds):
                remaining.append(store)
        # A kind can be asked about its own memory, but not about what a hook beside it erases.
        unchecked = agents.configs[name].forget or name in outside.rebuilding or not remembers
        if forgets and unchecked:
            findings.told_to_forget.append(store)
        async with asyncio.timeout(settings.turn_timeout_seconds):
            if held := await agents.may_hold(name):
                findings.agents_may_hold[name] = held
    if remaining:
        raise NotErasedError(f"something remained in {', '.join(remaining)}, and was erased again")
    return findings


async def _erase_remaining_files(objects: Objects, keys: list[str]) -> bool:
    remaining: list[str] = []
    for start in range(0, len(keys), _READS_AT_ONCE):
        some = [object_key(key) for key in keys[start : start + _READS_AT_ONCE]]
        found = await asyncio.gather(*map(objects.get, some))
        remaining += [key for key, data in zip(some, found, strict=True) if data is not None]
    if remaining:
        await objects.delete(remaining)
    return bool(remaining)


async def _erase_remaining_memories(
    agents: Agents, name: str, keys: list[str], timeout_s: float
) -> bool:
    remembers, remained = agents.rememberer(name), False
    for key in keys:
        async with asyncio.timeout(timeout_s):
            if remembers and await remembers(key):
                remained = True
                await agents.forget([name], key)
    return remained
