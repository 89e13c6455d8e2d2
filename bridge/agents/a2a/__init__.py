"""The `a2a` kind: a remote agent that keeps its own history, and works on each turn as a task."""

from collections.abc import Sequence
from typing import Any

from pydantic import model_validator

from bridge.agents.base import Agent, AgentContext
from bridge.agents.remote import RemoteConfig
from bridge.values.history import Message, UnreadMedia


class A2aAgentConfig(RemoteConfig):
    retry_failed_tasks: bool = False
    """Whether a task that has failed is begun anew. It may have acted first."""

    @model_validator(mode="before")
    @classmethod
    def _reads_no_history(cls, table: Any) -> Any:
        return {"history": {"recent": 1}, **table} if isinstance(table, dict) else table

    def earlier_files_sent(
        self, files: Sequence[tuple[Message, UnreadMedia]]
    ) -> Sequence[UnreadMedia]:
        return ()

    def open(self, context: AgentContext) -> Agent:
        from bridge.agents.a2a.agent import A2aAgent

        return A2aAgent(self, context.network)
