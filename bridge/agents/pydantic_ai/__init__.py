"""The `pydantic-ai` kind: the user's own Pydantic AI agent."""

from typing import Any

from bridge.agents.base import Agent, AgentContext
from bridge.agents.lifetimes import loaded, turn_hook
from bridge.agents.pauses import AudienceSetting
from bridge.agents.prompts import ModelCallingConfig, needs_extra


class RunConfig(ModelCallingConfig):
    """How a Pydantic AI agent is run, whoever built it."""

    stream: bool = True
    approver: AudienceSetting = "operator"
    deps: Any = None
    """`(turn) -> deps`. Without it, tools find the turn itself in `ctx.deps`."""


class PydanticAiAgentConfig(RunConfig):
    target: Any

    @property
    def calls_tools(self) -> bool:
        return True

    @property
    def may_remember(self) -> bool:
        return self.kind != "pydantic-ai"

    def open(self, context: AgentContext) -> Agent:
        with needs_extra("pydantic-ai"):
            from bridge.agents.pydantic_ai.agent import PydanticAiAgent, checked
        agent = checked(loaded(context, self.target))
        return PydanticAiAgent(agent, self, turn_hook(context, self.deps))
