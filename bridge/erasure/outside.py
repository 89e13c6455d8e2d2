"""What an erasure reaches outside the database: the file store, and agents' own memory.

The rows that name those things go before the check, so the request notes the names first.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel
from sqlalchemy import select

from bridge.agents.registry import Agents
from bridge.config.settings import Settings
from bridge.erasure.receipts import WRITTEN_BEFORE
from bridge.history.assets import object_key
from bridge.history.storage import Objects, Storage
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.history import DOOMED, assets
from bridge.threads.generations import GenerationRow, read_generations
from bridge.threads.ids import record_of
from bridge.values.errors import UnavailableError

_READS_AT_ONCE = 8
_FILES = select(assets.c.key, assets.c.message).where(
    among(assets.c.history, "ids"), assets.c.mark.is_not(None)
)
_DOOMED_FILES = _FILES.where(assets.c.state == DOOMED)


class NotErasedError(UnavailableError):
    code = "not_erased"


class Outside(BaseModel):
    files: list[str] = []
    """Their keys, which are random."""
    memories: dict[str, list[str]] = {}
    """For each agent, the keys of the erased generations that it served."""
    rebuilding: set[str] = set()
    """Agents that forget a thread which goes on, so may rightly remember it again at once."""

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
        self.files += tx.scalars(_DOOMED_FILES, ids=[generation_id])

    def note_groups(self, tx: Tx, senders: list[str], before_id: int) -> None:
        rows = tx.all(WRITTEN_BEFORE, senders=senders, before_id=before_id)
        written = {row.record_id: row.generation_id for row in rows}
        groups = list(set(written.values()))
        self.note_lasting(tx, groups)
        self.files += [r.key for r in tx.all(_FILES, ids=groups) if record_of(r.message) in written]


@dataclass(slots=True)
class Findings:
    """For the receipt."""

    read_back: list[str] = field(default_factory=list)
    told_to_forget: list[str] = field(default_factory=list)
    unreached_agents: list[str] = field(default_factory=list)
    checkpoints: int = 0


async def read_back(
    settings: Settings, storage: Storage, agents: Agents, outside: Outside
) -> Findings:
    """Whatever is still there is erased again, and this raises, so that the next try checks it."""
    findings, holding = Findings(), []
    if objects := storage.objects:
        findings.read_back.append("files")
        if await _erase_remaining_files(objects, outside.files):
            holding.append("files")
    for name in sorted({*outside.memories, *outside.rebuilding}):
        if name not in agents.configs:
            findings.unreached_agents.append(name)
            continue
        agent, keys, store = agents[name], outside.memories.get(name, []), f"agent:{name}"
        findings.checkpoints += len(keys) if agent.forgetters else 0
        if agent.remembers and keys:
            findings.read_back.append(store)
            if await _erase_remaining_memories(agents, name, keys, settings.turn_timeout_seconds):
                holding.append(store)
        # A kind can be asked about its own memory, but not about what a hook beside it erases.
        unchecked = agent.config.forget or name in outside.rebuilding or not agent.remembers
        if agent.forgetters and unchecked:
            findings.told_to_forget.append(store)
    if holding:
        raise NotErasedError(f"something remained in {', '.join(holding)}, and was erased again")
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
    remembers, remained = agents[name].remembers, False
    for key in keys:
        async with asyncio.timeout(timeout_s):
            if remembers and await remembers(key):
                remained = True
                await agents.forget([name], key)
    return remained
