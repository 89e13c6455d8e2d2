"""The capability that stores a Pydantic AI run's calls as steps, and puts its questions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import pydantic_ai as ai
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models import ModelRequestContext

from bridge.agents import pauses
from bridge.agents.fitting import blank
from bridge.agents.pydantic_ai import deferring
from bridge.agents.pydantic_ai.messages import spoken, to_returned
from bridge.agents.pydantic_ai.responses import check_response
from bridge.agents.questions import Audience
from bridge.agents.side_by_side import SideBySide
from bridge.agents.speech import without_reasoning
from bridge.agents.steps import Calls, Returned
from bridge.agents.turn import Turn


@dataclass
class Stepping(AbstractCapability[Any]):
    turn: Turn
    approver: Audience
    streamed: bool
    may_be_silent: bool
    _keys: dict[str, str] = field(default_factory=dict)
    """Those of the latest response's calls, by id."""
    _calls: SideBySide = field(default_factory=SideBySide)

    def take_up(self, calls: Calls) -> None:
        self._keys = {call.id: key for key, call in calls.calls}

    async def store_results(self, message: ai.ModelMessage) -> None:
        """Those that no tool gave, such as a refusal of a call's arguments."""
        results = [
            to_returned(key, part, is_error=part.outcome != "success")
            for part in message.parts
            if isinstance(part, ai.ToolReturnPart)
            and (key := self._keys.get(part.tool_call_id))
            and self.turn.steps.position_of(key) is None
        ]
        if results:
            await self.turn.steps.store(*results)

    async def before_model_request(
        self, ctx: ai.RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._keys:
            await self.store_results(request_context.messages[-1])
        return request_context

    async def after_model_request(
        self,
        ctx: ai.RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ai.ModelResponse,
    ) -> ai.ModelResponse:
        check_response(request_context.messages, response, streamed=self.streamed)
        if response.tool_calls:
            await self.turn.steps.store(calls := self.turn.steps.calls(*spoken(response)))
            self.take_up(calls)
            return response
        said = without_reasoning(response.text or "").strip() or response.files
        if not (said or self.may_be_silent or response.state == "suspended"):
            raise blank()
        return response

    async def wrap_tool_execute(
        self,
        ctx: ai.RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ai.ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        if (key := self._keys.get(call.tool_call_id)) is None:
            # A tool has made this call, and its own step covers it.
            return await handler(args)
        own: list[Any] = []

        async def execute() -> Returned:
            if settled := deferring.settled(self.turn, key):
                return settled
            if deferring.approved(self.turn, key) and not ctx.tool_call_approved:
                raise ai.ApprovalRequired
            own.append(await handler(args))
            return to_returned(key, own[0])

        result = await self._calls.run(self.turn.step(key, execute))
        if result.is_error:
            raise ToolFailed(str(result.output))
        if own:
            return own[0]
        files = [ai.BinaryContent(file.data, media_type=file.media_type) for file in result.shown]
        return ai.ToolReturn(result.output, content=files) if files else result.output

    async def handle_deferred_tool_calls(
        self, ctx: ai.RunContext[Any], *, requests: ai.DeferredToolRequests
    ) -> ai.DeferredToolResults:
        turn, results = self.turn, ai.DeferredToolResults()
        for call in (*requests.approvals, *requests.calls):
            call_id, kind = call.tool_call_id, requests.kind(call.tool_call_id)
            key = self._keys.get(call_id) or turn.steps.digest(call.tool_name, call.args)
            notes = requests.metadata.get(call_id)
            arguments = requests.validated_args.get(call_id, call.args_as_dict())
            settled = deferring.settled(turn, key)
            if kind != deferring.APPROVAL:
                if settled is None:
                    deferring.ask_result(turn, key, arguments, notes, kind)
                results.calls[call_id] = settled.output
            elif settled:
                results.approvals[call_id] = ai.ToolDenied(pauses.DECLINED)
            elif deferring.approved(turn, key):
                results.approvals[call_id] = True
            else:
                deferring.ask_approval(turn, key, call.tool_name, arguments, notes, self.approver)
        return results
