"""Keeping a graph's checkpoints in step with the history.

The history is the truth about messages, so each turn replaces the graph's with it. Checkpoints
carry the rest of the state. One is written whenever a graph ends, even in a run that the gateway
never commits, so the newest cannot be trusted: a turn starts from the newest whose reply is in the
history.
"""

from base64 import b64decode
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import RESUME
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from bridge.agents.langgraph.messages import added_in, reply_in
from bridge.agents.speech import without_reasoning
from bridge.agents.turn import Turn
from bridge.values.history import Message

TURN_KEY = "bridge_turn"
Graph = Pregel[Any, Any, Any, Any]
Saver = BaseCheckpointSaver[Any]


def address(generation: str) -> RunnableConfig:
    return {"configurable": {"thread_id": generation, "checkpoint_ns": ""}}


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
            # Nothing here is on the selected path.
            if not _was_paused_by_0_1(turn):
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
    return message_id in history and said == (
        without_reasoning(reply.text).strip() if reply else ""
    )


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


def history_mark(history: Sequence[Message]) -> str:
    return sha256(" ".join(message.id for message in history).encode()).hexdigest()


def _was_paused_by_0_1(turn: Turn) -> bool:
    return isinstance(turn.memo, dict) and "checkpoint" in turn.memo.get("run", ())


async def paused_by_0_1(saver: Saver, turn: Turn, run: dict[str, Any]) -> list[CheckpointTuple]:
    """Version 0.1.0 kept a paused run in the user's checkpointer, or else in the memo."""
    if run["history"] != history_mark(turn.history):
        return []
    if "saved" in run:
        kind, data = run["saved"]
        saved = [
            CheckpointTuple(config, checkpoint, metadata, parent, writes)
            for config, parent, checkpoint, metadata, writes in saver.serde.loads_typed(
                (kind, b64decode(data))
            )
        ]
    else:
        config: RunnableConfig = {"configurable": {"thread_id": turn.generation}}
        saved = [each async for each in saver.alist(config, filter={TURN_KEY: turn.history_id})]
    # A lost run may have gone further, and its answers would stand for questions never asked.
    return [
        each._replace(
            pending_writes=[
                (task, name, value[: run["answers"].get(task, 0)] if name == RESUME else value)
                for task, name, value in each.pending_writes or ()
                if name != RESUME or isinstance(value, list)
            ]
        )
        for each in saved
        if each.config["configurable"]["checkpoint_ns"]
        or each.checkpoint["id"] == run["checkpoint"]
    ]
