"""Runs an agent of the OpenAI Agents SDK for a turn. Copy this file as it is."""

import json
from collections import Counter
from collections.abc import Iterator
from copy import copy
from hashlib import sha256

import openai
from agents import Agent, FunctionTool, Runner

import bridge


async def run_turn(agent: Agent, turn: bridge.Turn) -> str:
    tools = [stepped(t, turn) if isinstance(t, FunctionTool) else t for t in agent.tools]
    agent = agent.clone(tools=tools)
    given = [*items_of(turn), {"role": "user", "content": turn.text}]
    try:
        while True:
            result = Runner.run_streamed(agent, given, context=turn)
            async for event in result.stream_events():
                if event.type != "raw_response_event":
                    continue
                if event.data.type == "response.output_text.delta":
                    turn.stream(event.data.delta)
                elif event.data.type == "response.completed" and (
                    used := event.data.response.usage
                ):
                    turn.report_usage(
                        input_tokens=used.input_tokens, output_tokens=used.output_tokens
                    )
            if not result.interruptions:
                return str(result.final_output)
            given = result.to_state()
            for call in result.interruptions:
                question = f"Allow {call.name}?\n\n```json\n{canonical(call.arguments)}\n```"
                yes = await turn.ask(question, ["yes", "no"], to="operator") == "yes"
                (given.approve if yes else given.reject)(call)
    except openai.APIConnectionError as error:
        raise bridge.Retry from error
    except openai.APIStatusError as error:
        if error.status_code in (408, 409, 429) or error.status_code >= 500:
            raise bridge.Retry from error
        if error.status_code == 401:
            raise
        raise bridge.PromptRefused from error


def stepped(tool: FunctionTool, turn: bridge.Turn) -> FunctionTool:
    """Each call is a step, so a later run of the turn that makes it again gets its result."""
    made = Counter()

    async def invoke(context, arguments: str):
        async def call():
            output = await tool.on_invoke_tool(context, arguments)
            # The history keeps only a step's name and result, so the result says what was called.
            return {"tool": tool.name, "arguments": arguments, "output": str(output)}

        digest = sha256(canonical(arguments).encode()).hexdigest()[:16]
        made[digest] += 1
        return (await turn.once(f"{tool.name} {digest} {made[digest]}", call))["output"]

    wrapped = copy(tool)
    wrapped.on_invoke_tool = invoke
    return wrapped


def canonical(arguments: str | None) -> str:
    try:
        return json.dumps(json.loads(arguments or "{}"), sort_keys=True)
    except ValueError:
        return json.dumps(arguments)


def items_of(turn: bridge.Turn) -> Iterator[dict]:
    """The history, with each earlier call and its result."""
    names = {}
    for message in turn.history:
        if message.role != "tool" and message.text:
            yield {"role": message.role, "content": message.text}
        for part in () if isinstance(message.content, str) else message.content:
            if part.type == "tool_call":
                names[part.id] = part.name.split()[0]
            elif part.type == "tool_result":
                step = {"tool": names[part.call_id], "arguments": "{}", "output": str(part.output)}
                step |= part.output if isinstance(part.output, dict) else {}
                call = {"name": step["tool"], "arguments": step["arguments"]}
                yield {"type": "function_call", "call_id": part.call_id, **call}
                yield {
                    "type": "function_call_output",
                    "call_id": part.call_id,
                    "output": step["output"],
                }
