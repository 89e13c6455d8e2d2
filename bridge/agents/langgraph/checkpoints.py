"""Keeping a graph's checkpoints in step with the history.

The history is the truth about messages, so each turn replaces the graph's with it. Checkpoints
carry the rest of the state. One is written whenever a run ends, even a run that the gateway never
commits, so the newest cannot be trusted: a turn starts from the newest whose reply is in the
history.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import RESUME
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from bridge.agents.langgraph.messages import added_in, reply_in
from bridge.agents.turn import Turn
from bridge.values.history import Message

TURN_KEY, RUN_KEY = "bridge_turn", "bridge_run"
Graph = Pregel[Any, Any, Any, Any]
Saver = BaseCheckpointSaver[Any]


def address(generation: str, checkpoint_id: str | None = None) -> RunnableConfig:
    place = {"thread_id": generation, "checkpoint_ns": ""}
    return {"configurable": {**place, "checkpoint_id": checkpoint_id} if checkpoint_id else place}


def id_of(state: StateSnapshot) -> str:
    return str(state.config["configurable"]["checkpoint_id"])


async def starting_point(graph: Graph, saver: Saver, turn: Turn, *, whole: bool) -> str | None:
    """The checkpoint to go on from. `whole` says that `turn.history` has not been projected."""
    history = {message.id: message for message in turn.history}
    numbers = [int(message_id) for message_id in history if message_id.isdecimal()]
    oldest = 0 if whole else min(numbers, default=0)
    state = await graph.aget_state(address(turn.generation))
    if state.metadata is None:
        return None
    while not _committed(state, history, oldest):
        older = graph.aget_state_history(address(turn.generation), before=state.config, limit=1)
        if not (found := [each async for each in older]):
            # Nothing here is on the selected path, and a run cannot start from before the first.
            await erase(saver, turn.generation)
            return None
        state = found[0]
    return id_of(state)


def _committed(state: StateSnapshot, history: dict[str, Message], oldest: int) -> bool:
    message_id = str((state.metadata or {}).get(TURN_KEY, ""))
    if state.tasks or not message_id.isdecimal():
        return False
    if int(message_id) < oldest:
        # Older than the projection shows, as after a long takeover.
        return True
    reply = history.get(f"{message_id}-reply")
    said = reply_in(added_in(state.values)).strip()
    return message_id in history and said == (reply.text.strip() if reply else "")


async def left_by(graph: Graph, generation: str, run_id: str, start: str | None) -> StateSnapshot:
    """The state that a run ended in. A cancelled or stale run may have written a newer one."""
    newest = await graph.aget_state(address(generation))
    if newest.metadata and (newest.metadata.get(RUN_KEY) == run_id or id_of(newest) == start):
        return newest
    history = graph.aget_state_history(address(generation), filter={RUN_KEY: run_id}, limit=1)
    own = [each async for each in history]
    return own[0] if own else await graph.aget_state(address(generation, start))


async def erase(saver: Saver, generation: str) -> bool:
    """Returns False if a reader keeps a copy in SQLite's write-ahead log."""
    await saver.adelete_thread(generation)
    blocked = await _pragma(saver, "wal_checkpoint(TRUNCATE)")
    return not blocked


async def any_of(saver: Saver, generation: str) -> bool:
    """In any namespace, so a subgraph's count too."""
    config: RunnableConfig = {"configurable": {"thread_id": generation}}
    return bool([each async for each in saver.alist(config, limit=1)])


async def zero_freed_space(saver: object) -> None:
    """From the first write on, since SQLite also frees space when it moves or replaces a row."""
    await _pragma(saver, "secure_delete=ON")


async def _pragma(saver: Any, pragma: str) -> int:
    # Known by its name, since its package may not be installed.
    if not any(each.__name__ == "AsyncSqliteSaver" for each in type(saver).__mro__):
        return 0
    await saver.setup()
    async with saver.lock:
        [row] = await saver.conn.execute_fetchall(f"PRAGMA {pragma}")
    return int(row[0])


def _of_turn(saver: Saver, turn: Turn) -> AsyncIterator[CheckpointTuple]:
    config: RunnableConfig = {"configurable": {"thread_id": turn.generation}}
    return saver.alist(config, filter={TURN_KEY: turn.history_id})


async def _resume_writes(saver: Saver, turn: Turn) -> list[tuple[RunnableConfig, str, list[Any]]]:
    return [
        (each.config, task_id, value)
        async for each in _of_turn(saver, turn)
        for task_id, channel, value in each.pending_writes or ()
        if channel == RESUME and isinstance(value, list)
    ]


async def count_answers(saver: Saver, turn: Turn) -> dict[str, int]:
    return {task_id: len(answers) for _, task_id, answers in await _resume_writes(saver, turn)}


async def rewind_answers(saver: Saver, turn: Turn, counts: dict[str, int]) -> None:
    """Take back the answers that a lost run gave to its tasks.

    LangGraph would add the same answer a second time, and the task's next `interrupt()` would
    return it without anyone having been asked.
    """
    for config, task_id, answers in await _resume_writes(saver, turn):
        if len(answers) > (count := counts.get(task_id, 0)):
            await saver.aput_writes(config, [(RESUME, answers[:count])], task_id)


async def export_run(saver: Saver, turn: Turn) -> list[str]:
    """A paused run's checkpoints, for a saver that would not outlive this process."""
    saved = [
        [each.config, each.parent_config, each.checkpoint, each.metadata, each.pending_writes]
        async for each in _of_turn(saver, turn)
    ]
    kind, data = saver.serde.dumps_typed(saved)
    return [kind, b64encode(data).decode()]


async def import_run(saver: Saver, exported: list[str]) -> None:
    kind, data = exported
    for config, parent, checkpoint, metadata, writes in saver.serde.loads_typed(
        (kind, b64decode(data))
    ):
        after = parent and parent["configurable"]["checkpoint_id"]
        place: RunnableConfig = {"configurable": {**config["configurable"], "checkpoint_id": after}}
        await saver.aput(place, checkpoint, metadata, checkpoint["channel_versions"])
        by_task = defaultdict(list)
        for task_id, channel, value in writes or ():
            by_task[task_id].append((channel, value))
        for task_id, task_writes in by_task.items():
            await saver.aput_writes(config, task_writes, task_id)
