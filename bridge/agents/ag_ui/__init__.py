"""The `ag-ui` kind: a remote agent that is sent the history, and streams its run as events."""

from bridge.agents.base import Agent, AgentContext
from bridge.agents.remote import RemoteConfig


class AgUiAgentConfig(RemoteConfig):
    def open(self, context: AgentContext) -> Agent:
        from bridge.agents.ag_ui.agent import AgUiAgent

        return AgUiAgent(self, context.network)
