"""The `model` kind: a model, its instructions and its tools, named in the route file."""

from pathlib import Path
from typing import Any, Self

from pydantic import (
    AnyHttpUrl,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    SecretStr,
    model_validator,
)

from bridge.agents.base import Agent, AgentContext
from bridge.agents.lifetimes import turn_hook
from bridge.agents.pauses import AudienceSetting
from bridge.agents.prompts import needs_extra
from bridge.agents.pydantic_ai import RunConfig


class McpServer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, SecretStr] = {}
    log: Path | None = None
    """Where the command's stderr goes. It may quote tool arguments, so not into our own logs."""
    url: AnyHttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    prefix: str | None = None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        local = self.command or self.args or self.env or self.log
        if not (self.command or self.url) or (local and (self.url or self.headers)):
            raise ValueError("takes either command (with args, env, log) or url (with headers)")
        return self


class ModelAgentConfig(RunConfig):
    model_config = ConfigDict(hide_input_in_errors=True)

    model: str = Field(min_length=1)
    """`provider:name`, or with `base_url` the name that the server knows."""
    base_url: AnyHttpUrl | None = None
    api_key: SecretStr | None = None
    instructions: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    tools: tuple[Any, ...] = ()
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    approve: dict[str, AudienceSetting] = Field(default_factory=dict)
    """The tools that wait for a yes, and from whom."""
    max_requests: PositiveInt = 25

    @property
    def calls_tools(self) -> bool:
        return bool(self.tools or self.mcp)

    def open(self, context: AgentContext) -> Agent:
        with needs_extra("model"):
            from pydantic_ai import UsageLimits

            from bridge.agents.model.building import build_agent
            from bridge.agents.pydantic_ai.agent import PydanticAiAgent

            agent = build_agent(self, context)
        limits = UsageLimits(request_limit=self.max_requests)
        return PydanticAiAgent(agent, self, turn_hook(context, self.deps), self.approve, limits)
