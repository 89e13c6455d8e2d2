"""The agents of the route file, with their hooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from bridge.agents.base import (
    Agent,
    AgentConfig,
    AgentContext,
    Closes,
    Forgets,
    Holds,
    Remembers,
    Summarises,
)
from bridge.agents.functions import AsyncFunction, as_async, contained
from bridge.agents.pools import AGENTS_POOL, Pool
from bridge.agents.python import ECHO, PythonAgentConfig, echo
from bridge.agents.transcribing import SpeechServer, Transcriber
from bridge.agents.turn import Turn
from bridge.values.errors import ConfigError
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.history import Recent, Summary
from bridge.values.messages import Reply

log = structlog.get_logger()

_THREADS_FOR_ERASING = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadedAgent:
    config: AgentConfig
    agent: Agent
    forgetters: tuple[AsyncFunction, ...]
    remembers: AsyncFunction | None
    may_hold: AsyncFunction | None
    summarise: AsyncFunction | None
    transcribe: AsyncFunction | None
    close: AsyncFunction | None
    pool: Pool

    async def run(self, turn: Turn) -> str | Reply | None:
        token = AGENTS_POOL.set(self.pool)
        try:
            return await self.agent.run(turn)
        finally:
            AGENTS_POOL.reset(token)


class Agents:
    """Each is imported on first use, so a web process pays only for those it must call."""

    def __init__(
        self, configs: Mapping[str, AgentConfig], context: AgentContext, threads: int
    ) -> None:
        built_in = PythonAgentConfig(kind="python", target=echo, history=Recent(messages=1))
        self.configs: Mapping[str, AgentConfig] = {ECHO: built_in, **configs}
        self._context, self._threads = context, threads
        self._loaded: dict[str, LoadedAgent] = {}
        # Turns that hang must not hold up a delete.
        self._erasing = {name: Pool(name, _THREADS_FOR_ERASING) for name in self.configs}

    def __getitem__(self, name: str) -> LoadedAgent:
        if name not in self._loaded:
            with _loading(name):
                self._loaded[name] = self._load(name, self.configs[name])
        return self._loaded[name]

    def load_all(self, wrap: Callable[[Agent], Agent] = lambda agent: agent) -> None:
        for name in self.configs:
            self._loaded[name] = replace(self[name], agent=wrap(self[name].agent))

    def load_erasers(self) -> None:
        """For a process that runs no turn: importing at a delete would hold up its messages."""
        for name in self.configs:
            try:
                self._forgetters(name)
            except ConfigError as error:
                log.error("agent.not_loaded", agent=name, error=describe(error))

    def rememberer(self, name: str) -> AsyncFunction | None:
        return self[name].remembers if self.configs[name].may_remember else None

    async def may_hold(self, name: str) -> str | None:
        """What stays with it after a delete. A `forget` hook is there to erase just that."""
        config = self.configs[name]
        ask = self[name].may_hold if config.may_remember and not config.forget else None
        return await ask() if ask else None

    def forgets(self, name: str) -> bool:
        return bool(self._forgetters(name))

    async def forget(self, names: Iterable[str], generation: str) -> None:
        for name in names:
            if name not in self.configs:
                log.warning("erasure.agent_unknown", agent=name, generation=generation)
                continue
            for forget in self._forgetters(name):
                await forget(generation)

    def _forgetters(self, name: str) -> tuple[AsyncFunction, ...]:
        """An agent that keeps nothing is not opened for this."""
        config = self.configs[name]
        if name in self._loaded or config.may_remember:
            return self[name].forgetters
        with _loading(name):
            hook = self._hook(config.forget)
        return (contained(hook, self._erasing[name]),) if hook else ()

    def blind_to_paths(self, names: Iterable[str]) -> list[str]:
        """Those that must forget when the history's path changes. A graph resumes from the
        checkpoint that is on the path, and forgetting would lose its state."""
        following = {n for n, c in self.configs.items() if c.kind == "langgraph" and not c.forget}
        return [name for name in names if name not in following]

    async def close(self) -> None:
        for loaded in self._loaded.values():
            if loaded.close:
                await loaded.close()

    def _hook(self, target: str | None) -> AsyncFunction | None:
        return as_async(self._context.load(target), target) if target else None

    def _transcriber(self, named: str | SpeechServer | None) -> AsyncFunction | None:
        if isinstance(named, SpeechServer):
            return Transcriber(named, self._context.network).transcribe
        return self._hook(named)

    def _load(self, name: str, config: AgentConfig) -> LoadedAgent:
        def on(pool: Pool, function: AsyncFunction | None) -> AsyncFunction | None:
            return contained(function, pool) if function else None

        turns, erasing, hook = Pool(name, self._threads), self._erasing[name], self._hook
        agent = config.open(self._context)
        own_forget = agent.forget if isinstance(agent, Forgets) else None
        own_summarise = agent.summarise if isinstance(agent, Summarises) else None
        summarise = hook(config.summarise) or own_summarise
        if isinstance(config.history, Summary) and summarise is None:
            raise ConfigError('a summary projection on this kind needs summarise = "module:name"')
        return LoadedAgent(
            config=config,
            agent=agent,
            forgetters=tuple(contained(f, erasing) for f in (own_forget, hook(config.forget)) if f),
            remembers=on(erasing, agent.remembers if isinstance(agent, Remembers) else None),
            may_hold=on(erasing, agent.may_hold if isinstance(agent, Holds) else None),
            summarise=on(turns, summarise),
            transcribe=on(turns, self._transcriber(config.transcribe)),
            close=on(erasing, agent.close if isinstance(agent, Closes) else None),
            pool=turns,
        )


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"agents.{name}: {error}") from error
    except (SystemExit, KeyboardInterrupt) as error:
        raise ConfigError(f"agents.{name}: loading it raised {describe(error)}") from error
