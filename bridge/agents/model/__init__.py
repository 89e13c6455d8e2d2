"""The `model` kind: a model, its instructions and its tools, named in the route file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    SecretStr,
    model_validator,
)

from bridge.agents.base import Agent, AgentContext
from bridge.agents.pauses import AudienceSetting
from bridge.agents.prompts import needs_extra
from bridge.agents.pydantic_ai import RunConfig
from bridge.values.validation import fold

Ability = Literal["handoff", "schedule", "cards", "react"]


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
    abilities: tuple[Annotated[Ability, BeforeValidator(fold)], ...] = ()
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    approve: dict[str, AudienceSetting] = Field(default_factory=dict)
    """The tools that wait for a yes, and from whom."""
    max_requests: PositiveInt = 25
    briefing: bool = True
    """Whether the model is told the time, the channel and who is speaking."""

    @property
    def key(self) -> str | None:
        return self.api_key.get_secret_value().strip() if self.api_key else None

    @property
    def calls_tools(self) -> bool:
        return bool(self.tools or self.mcp)

    @property
    def may_remember(self) -> bool:
        return self.kind != "model"

    def open(self, context: AgentContext) -> Agent:
        from bridge.agents.model.agent import ModelAgent
        from bridge.agents.model.chat import SETTINGS, ChatModel

        direct = None
        if self.base_url and self.settings.keys() <= SETTINGS:
            url, network = str(self.base_url), context.network
            direct = ChatModel(network, url, self.model, self.key, self.settings, self.stream)
        has_tools = self.tools or self.mcp or self.approve
        if direct and not has_tools:
            return ModelAgent(self, direct, None)
        with needs_extra("model"):
            from bridge.agents.model.providers import ProviderModel, find_model
            from bridge.agents.model.tools import Tools

            model = find_model(self)
            tools = Tools(self, context, model) if has_tools else None
        return ModelAgent(self, direct or ProviderModel(model, self), tools)
