"""The agents of the route file, with their hooks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import structlog

from bridge.agents.base import (
    Agent,
    AgentConfig,
    AgentContext,
    Closes,
    Forgets,
    Remembers,
    Summarises,
)
from bridge.agents.functions import AsyncFunction, as_async
from bridge.agents.python import ECHO, PythonAgentConfig, echo
from bridge.values.errors import ConfigError
from bridge.values.history import Recent, Summary

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadedAgent:
    config: AgentConfig
    agent: Agent
    forgetters: tuple[AsyncFunction, ...]
    remembers: AsyncFunction | None
    summarise: AsyncFunction | None
    transcribe: AsyncFunction | None
    close: AsyncFunction | None


class Agents:
    """Each is imported on first use, so a web process pays only for those it must call."""

    def __init__(self, configs: Mapping[str, AgentConfig], context: AgentContext) -> None:
        built_in = PythonAgentConfig(kind="python", target=echo, history=Recent(messages=1))
        self.configs: Mapping[str, AgentConfig] = {ECHO: built_in, **configs}
        self._context = context
        self._loaded: dict[str, LoadedAgent] = {}

    def __getitem__(self, name: str) -> LoadedAgent:
        if name not in self._loaded:
            try:
                self._loaded[name] = self._load(self.configs[name])
            except ConfigError as error:
                raise ConfigError(f"agents.{name}: {error}") from error
        return self._loaded[name]

    def load_all(self, wrap: Callable[[Agent], Agent] = lambda agent: agent) -> None:
        for name in self.configs:
            self._loaded[name] = replace(self[name], agent=wrap(self[name].agent))

    async def forget(self, names: Iterable[str], generation: str) -> None:
        for name in names:
            if name not in self.configs:
                log.warning("erasure.agent_unknown", agent=name, generation=generation)
                continue
            for forget in self[name].forgetters:
                await forget(generation)

    def blind_to_paths(self, names: Iterable[str]) -> list[str]:
        """Those that must forget when the history's path changes. A graph resumes from the
        checkpoint that is on the path, and forgetting would lose its state."""
        following = {n for n, c in self.configs.items() if c.kind == "langgraph" and not c.forget}
        return [name for name in names if name not in following]

    async def close(self) -> None:
        for loaded in self._loaded.values():
            if loaded.close:
                await loaded.close()

    def _load(self, config: AgentConfig) -> LoadedAgent:
        def hook(target: str | None) -> AsyncFunction | None:
            return as_async(self._context.load(target), target) if target else None

        agent = config.open(self._context)
        own_forget = agent.forget if isinstance(agent, Forgets) else None
        own_summarise = agent.summarise if isinstance(agent, Summarises) else None
        summarise = hook(config.summarise) or own_summarise
        if isinstance(config.history, Summary) and summarise is None:
            raise ConfigError('a summary projection on this kind needs summarise = "module:name"')
        return LoadedAgent(
            config=config,
            agent=agent,
            forgetters=tuple(filter(None, (own_forget, hook(config.forget)))),
            remembers=agent.remembers if isinstance(agent, Remembers) else None,
            summarise=summarise,
            transcribe=hook(config.transcribe),
            close=agent.close if isinstance(agent, Closes) else None,
        )
