"""The `langgraph` kind: the user's own graph."""

from typing import Any

from bridge.agents.base import Agent, AgentContext
from bridge.agents.lifetimes import loaded, turn_hook
from bridge.agents.pauses import AudienceSetting
from bridge.agents.prompts import ModelCallingConfig, needs_extra
from bridge.values.errors import ConfigError
from bridge.values.history import Summary


class LangGraphAgentConfig(ModelCallingConfig):
    target: Any
    """A graph, or a function that gives one: plain, async or a context manager."""
    stream_nodes: tuple[str, ...] = ("agent", "model")
    """The nodes whose model speaks to the participant. Others may route, judge or draft."""
    approver: AudienceSetting = "operator"
    """Who answers an interrupt that does not say whom it asks."""
    sender_nodes: tuple[str, ...] = ()
    """The nodes whose interrupts ask the sender, unless they are a tool's approval."""
    context: Any = None
    """`(turn) -> context`, for the graph's `runtime.context`."""
    model: Any = None
    """The chat model that writes summaries."""

    @property
    def calls_tools(self) -> bool:
        return True

    def open(self, context: AgentContext) -> Agent:
        with needs_extra("langgraph"):
            from bridge.agents.langgraph.agent import LangGraphAgent
        if isinstance(self.history, Summary) and self.model is None and not self.summarise:
            raise ConfigError('a summary projection needs model = "module:chat_model"')
        target, model = loaded(context, self.target), loaded(context, self.model)
        return LangGraphAgent(target, self, turn_hook(context, self.context), model)
