import os

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from sdk_turns import run_turn

import bridge

# A delete does not reach the traces that the SDK sends to OpenAI.
set_tracing_disabled(True)
client = AsyncOpenAI(
    base_url=os.environ["MODEL_URL"], api_key=os.environ["MODEL_KEY"], max_retries=0
)
REFUNDS = []


@function_tool
def look_up(order: int) -> str:
    """Find an order."""
    return f"order {order} has shipped"


@function_tool(needs_approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    REFUNDS.append(order)
    return f"order {order} is refunded"


agent = Agent(
    name="Desk",
    instructions="You run the help desk of a tea shop.",
    model=OpenAIChatCompletionsModel(os.environ["MODEL_NAME"], client),
    model_settings=ModelSettings(include_usage=True),
    tools=[look_up, refund],
)


async def reply(turn: bridge.Turn) -> str:
    return await run_turn(agent, turn)
