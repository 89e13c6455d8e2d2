"""The `model` kind's tools and MCP servers, through Pydantic AI's toolsets."""

import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pydantic_ai as ai
from pydantic import SecretStr
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.models import Model
from pydantic_ai.tool_manager import ToolManager

from bridge.agents.base import AgentContext
from bridge.agents.lifetimes import loaded, made_for, turn_hook
from bridge.agents.model import McpServer, ModelAgentConfig
from bridge.agents.model.protocol import ToolDefinition
from bridge.agents.pools import current_pool
from bridge.agents.pydantic_ai import deferring
from bridge.agents.pydantic_ai.messages import to_model, to_prompt, to_returned
from bridge.agents.pydantic_ai.responses import close_mcp_with, model_errors
from bridge.agents.steps import Returned
from bridge.agents.turn import Turn
from bridge.values.errors import AgentError, ConfigError
from bridge.values.frozen import replace
from bridge.values.history import Message, ToolCallPart

_MCP_START_S = 60


class Tools:
    def __init__(self, config: ModelAgentConfig, context: AgentContext, model: Model) -> None:
        self.config, self.model, self._deps = config, model, turn_hook(context, config.deps)
        given = [loaded(context, each) for each in config.tools]
        toolsets = [each for each in given if isinstance(each, ai.AbstractToolset)]
        toolsets += [
            _Named(_mcp_toolset(s, context.folder), name) for name, s in config.mcp.items()
        ]
        try:
            tools = [_tool(each) for each in given if not isinstance(each, ai.AbstractToolset)]
            own = ai.FunctionToolset(tools)
        except ai.UserError as error:
            raise ConfigError(str(error)) from error
        if not toolsets and (fault := _unknown_tools(config.approve, [t.name for t in tools])):
            raise ConfigError(fault)
        self._toolset = ai.CombinedToolset([own, *toolsets]) if toolsets else own
        self.read_the_run = bool(toolsets) or any(tool.takes_ctx or tool.prepare for tool in tools)
        """Whether any could look at its `RunContext`, which takes time to fill in."""

    @asynccontextmanager
    async def for_turn(self, turn: Turn) -> AsyncIterator["_Toolkit"]:
        """MCP sessions are left to each run, which starts a server again if it has died."""
        await deferring.adopt_paused_run(turn)
        async with made_for(turn, self._deps, turn) as deps:
            run = ai.RunContext(
                deps=deps,
                model=self.model,
                usage=ai.RunUsage(),
                conversation_id=turn.generation,
                run_id=turn.message_id,
                max_retries=1,
            )
            with ai.Agent.using_thread_executor(current_pool()):
                async with await self._toolset.for_run(run) as toolset:
                    yield _Toolkit(self, turn, run, ToolManager(toolset))

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            close_mcp_with(stack, self._toolset)


class _Toolkit:
    def __init__(
        self, tools: Tools, turn: Turn, run: ai.RunContext[Any], manager: ToolManager[Any]
    ) -> None:
        self._tools, self._turn, self._run, self._manager = tools, turn, run, manager
        self.definitions: Sequence[ToolDefinition] = ()
        self.instructions: Sequence[str] = ()
        self.one_at_a_time = False

    async def prepare(self, messages: Sequence[Message]) -> None:
        run = self._run = replace(self._run, run_step=self._run.run_step + 1)
        if self._tools.read_the_run:
            run.messages = to_model(messages)
            run.prompt = to_prompt(next(m for m in reversed(messages) if m.role == "user"))
            spent = self._turn.usage.total
            run.usage.input_tokens, run.usage.output_tokens = spent
        self._manager = await self._manager.for_run_step(run)
        self.definitions = definitions = self._manager.tool_defs
        names = [tool.name for tool in definitions]
        # This loop has no tool search, so those that wait to be found are offered like the rest.
        run.discovered_tool_names.update(names)
        self.one_at_a_time = any(tool.sequential for tool in definitions)
        # A misspelt name would leave the real tool unguarded.
        if fault := _unknown_tools(self._tools.config.approve, names):
            raise AgentError(fault)
        given = await self._manager.toolset.get_instructions(run) or ()
        each = [given] if isinstance(given, str | ai.InstructionPart) else given
        self.instructions = [one if isinstance(one, str) else one.content for one in each]

    async def call(self, key: str, call: ToolCallPart) -> Returned:
        turn, config, manager = self._turn, self._tools.config, self._manager
        if settled := deferring.settled(turn, key):
            return settled
        approved = deferring.approved(turn, key)
        part = ai.ToolCallPart(call.name, call.arguments, call.id)
        with model_errors():
            checked = await manager.validate_tool_call(part, approved=approved)
            try:
                if checked.args_valid and checked.tool and not checked.deferral:
                    kind = checked.tool.tool_def.kind
                    if kind == "external":
                        raise ai.CallDeferred
                    if not approved and (kind == "unapproved" or call.name in config.approve):
                        raise ai.ApprovalRequired
                return to_returned(key, await manager.execute_tool_call(checked))
            except ai.ApprovalRequired as needed:
                approver = config.approve.get(call.name, config.approver)
                arguments = checked.validated_args
                deferring.ask_approval(turn, key, call.name, arguments, needed.metadata, approver)
            except ai.CallDeferred as deferred:
                arguments = checked.validated_args
                deferring.ask_result(turn, key, arguments, deferred.metadata, deferred.kind)
            except ToolRetryError as error:
                return to_returned(key, error.tool_retry, is_error=True)
            except ToolFailedError as error:
                return to_returned(key, error.tool_failed, is_error=True)


def _tool(given: Any) -> ai.Tool[Any]:
    if isinstance(given, ai.Tool):
        return given
    if not callable(given):
        raise ConfigError(f"tools: a {type(given).__name__} is not a function, Tool or toolset")
    return ai.Tool(given)


def _mcp_toolset(server: McpServer, folder: Path) -> ai.AbstractToolset[Any]:
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    toolset: MCPToolset[Any]
    if server.command:
        log_file = folder / (server.log or os.devnull)
        transport = StdioTransport(
            server.command, list(server.args), _revealed(server.env), str(folder), log_file=log_file
        )
        toolset = MCPToolset(transport, init_timeout=_MCP_START_S)
    else:
        toolset = MCPToolset(str(server.url), headers=_revealed(server.headers))
    return toolset.prefixed(server.prefix) if server.prefix else toolset


@dataclass
class _Named(ai.WrapperToolset[Any]):
    name: str

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except Exception as error:
            kind = type(error.__cause__ or error).__name__
            raise AgentError(f"the MCP server {self.name} did not connect: {kind}") from None


def _revealed(secrets: Mapping[str, SecretStr]) -> dict[str, str]:
    return {name: value.get_secret_value() for name, value in secrets.items()}


def _unknown_tools(guarded: Collection[str], known: Collection[str]) -> str | None:
    if unknown := sorted(set(guarded) - set(known)):
        return f"approve: no tool is named {unknown[0]}; there are {', '.join(known) or 'none'}"
    return None
