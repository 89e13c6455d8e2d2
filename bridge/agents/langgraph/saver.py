"""The checkpointer that a graph runs with. It writes to the turn's journal, and the user's own gets
only the end of a run, so a run that is lost, stale or waiting leaves nothing there."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    copy_checkpoint,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.constants import START

from bridge.agents.langgraph.checkpoints import Saver
from bridge.agents.langgraph.journal import Journal
from bridge.agents.steps import Step

T = TypeVar("T")
Writes = Sequence[tuple[str, Any]]


@dataclass(slots=True)
class _Known:
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent: str | None
    writes: dict[tuple[str, int], tuple[str, str, Any]] = field(default_factory=dict)
    """By task and place: the task's path, the channel and the value."""


class TurnSaver(BaseCheckpointSaver[Any]):
    def __init__(
        self,
        own: Saver,
        generation: str,
        start: str | None,
        journal: Journal,
        finished: Callable[[str, str, Writes], Sequence[Step]],
    ) -> None:
        """`start` is the checkpoint of `own` that the turn began at. `finished` is told of each
        task's namespace, id and writes, and gives the steps to store with them."""
        super().__init__(serde=own.serde)
        self._own, self._generation, self._start = own, generation, start
        self._journal, self._finished = journal, finished
        self._known: dict[str, dict[str, _Known]] = defaultdict(dict)
        self._interrupts: list[tuple[Any, ...]] = []
        self._loop = asyncio.get_running_loop()
        self._unstorable: TypeError | None = None

    async def load(self) -> None:
        loads = self._journal.packing.loads
        for (blob,) in self._journal.of("checkpoint"):
            space, parent, checkpoint, metadata, unchanged = loads(blob)
            if unchanged:
                before = await self.aget_tuple(self._address(space, parent))
                values = cast(CheckpointTuple, before).checkpoint["channel_values"]
                checkpoint["channel_values"] |= {name: values[name] for name in unchanged}
            self._known[space][checkpoint["id"]] = _Known(checkpoint, metadata, parent)
        for (blob,) in self._journal.of("writes"):
            self._remember(*loads(blob))

    async def adopt(self, saved: Iterable[CheckpointTuple]) -> None:
        for each in sorted(saved, key=lambda each: each.checkpoint["id"]):
            space, _ = _checkpoint_of(each.config)
            await self.aput(self._address(space), each.checkpoint, each.metadata, {})
            by_task = defaultdict(list)
            for task_id, channel, value in each.pending_writes or ():
                by_task[task_id].append((channel, value))
            for task_id, writes in by_task.items():
                self._remember(*(entry := (space, each.checkpoint["id"], task_id, "", writes)))
                self._note("writes", entry)

    def note_interrupts(self) -> None:
        """All at once, or a crash could leave a subgraph a question ahead of its parent."""
        for entry in self._interrupts:
            self._note("writes", entry)
        if self._unstorable:
            raise self._unstorable

    async def hand_over(self) -> None:
        """Give the user's checkpointer the state that later turns go on from."""
        for space, known in self._known.items():
            if not (known and _outlasts_a_task(space)):
                continue
            chain = list(known.values())
            parent = chain[0].parent
            # A delta channel is rebuilt from the writes of the checkpoints before.
            deltas = chain[-1].metadata.get("counters_since_delta_snapshot")
            for each in chain if deltas else chain[-1:]:
                place, versions = self._address(space, parent), each.checkpoint["channel_versions"]
                place = await self._own.aput(place, each.checkpoint, each.metadata, versions)
                by_task = defaultdict(list)
                for (task_id, _), (path, channel, value) in each.writes.items():
                    by_task[task_id, path].append((channel, value))
                for (task_id, path), writes in by_task.items():
                    await self._own.aput_writes(place, writes, task_id, path)
                parent = each.checkpoint["id"]

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        space, wanted = _checkpoint_of(config)
        wanted = wanted or next(reversed(self._known[space]), None if space else self._start)
        if wanted and (known := self._known[space].get(wanted)):
            return CheckpointTuple(
                self._address(space, wanted),
                copy_checkpoint(known.checkpoint),
                known.metadata.copy(),
                self._address(space, known.parent) if known.parent else None,
                [(task, channel, value) for (task, _), (_, channel, value) in known.writes.items()],
            )
        if wanted:
            return await self._own.aget_tuple(self._address(space, wanted))
        if self._start and _outlasts_a_task(space):
            before = self._address(space, self._start)
            older = self._own.alist(self._address(space), before=before, limit=1)
            return next(iter([each async for each in older]), None)
        return None

    async def alist(
        self, config: RunnableConfig | None, **options: Any
    ) -> AsyncIterator[CheckpointTuple]:
        async for each in self._own.alist(config, **options):
            yield each

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        await self._journal.settled()
        space, parent = _checkpoint_of(config)
        metadata, values = get_checkpoint_metadata(config, metadata), checkpoint["channel_values"]
        lasts = parent in self._known[space] or (
            parent and not isinstance(self._own, InMemorySaver)
        )
        unchanged = [name for name in values if lasts and name not in new_versions]
        changed = {name: value for name, value in values.items() if name not in unchanged}
        lean = {**checkpoint, "channel_values": changed}
        self._note("checkpoint", (space, parent, lean, metadata, unchanged))
        self._known[space][checkpoint["id"]] = _Known(checkpoint, metadata, parent)
        return self._address(space, checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        space, checkpoint_id = _checkpoint_of(config)
        channels = {channel for channel, _ in writes}
        if ERROR in channels or channels == {RESUME}:
            return
        self._remember(*(entry := (space, checkpoint_id, task_id, task_path, list(writes))))
        if INTERRUPT in channels:
            self._interrupts.append(entry)
        elif task_path.endswith(START):
            self._note("writes", entry)
        else:
            steps = self._finished(space, task_id, writes)
            self._note("writes", entry)
            if steps or not self._journal.is_long:
                await self._journal.store(*steps)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._own.get_next_version(current, channel)

    # A plain node may invoke a subgraph from its thread.
    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._from_thread(self.aget_tuple(config))

    def put(self, *arguments: Any, **named: Any) -> RunnableConfig:
        return self._from_thread(self.aput(*arguments, **named))

    def put_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        self._from_thread(self.aput_writes(config, writes, task_id, task_path))

    def _from_thread(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def _note(self, kind: str, entry: tuple[Any, ...]) -> None:
        """Past a value that cannot be serialised the run goes on, but would resume before it."""
        if not self._unstorable:
            try:
                self._journal.add(kind, self._journal.packing.dumps(entry))
            except TypeError as error:
                self._unstorable = error

    def _remember(
        self, space: str, at: str | None, task_id: str, path: str, writes: Writes
    ) -> None:
        if known := self._known[space].get(at or ""):
            for place, (channel, value) in enumerate(writes):
                known.writes[task_id, WRITES_IDX_MAP.get(channel, place)] = path, channel, value

    def _address(self, space: str, checkpoint_id: str | None = None) -> RunnableConfig:
        place = {"thread_id": self._generation, "checkpoint_ns": space}
        return {"configurable": place | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


def _checkpoint_of(config: RunnableConfig) -> tuple[str, str | None]:
    place = config["configurable"]
    return place.get("checkpoint_ns", ""), place.get("checkpoint_id")


def _outlasts_a_task(space: str) -> bool:
    """The graph's own, or that of a subgraph compiled with `checkpointer=True`."""
    return ":" not in space
