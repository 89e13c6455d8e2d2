"""The agents of `benchmarks.agents`. Run as a program, it streams their turns with no gateway:
a line of input names the kind, the chats and each chat's turns."""

import asyncio
import os
import sys

import pydantic_ai as ai
import uvloop
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.agents import ANSWER, HISTORY, QUESTION

ai.BANNER_ENABLED = False
URL = os.environ["MODEL_URL"]
agent = ai.Agent(OpenAIChatModel("tiny", provider=OpenAIProvider(base_url=URL, api_key="none")))
graph = create_agent(ChatOpenAI(model="tiny", base_url=URL, api_key="none", stream_usage=True))


async def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} has shipped."


async def agent_turn():
    async def read(_, events):
        async for _ in events:
            pass

    history = []
    for _ in range(HISTORY // 2):
        history += [ai.ModelRequest.user_text_prompt(QUESTION)]
        history += [ai.ModelResponse([ai.TextPart(ANSWER)])]
    return (await agent.run(QUESTION, message_history=history, event_stream_handler=read)).output


async def graph_turn():
    history = [m for _ in range(HISTORY // 2) for m in (HumanMessage(QUESTION), AIMessage(ANSWER))]
    stream = graph.astream({"messages": [*history, HumanMessage(QUESTION)]}, stream_mode="messages")
    return "".join([piece.content async for piece, _ in stream])


async def main():
    async def chat(turn, turns):
        for _ in range(turns):
            assert await turn() == ANSWER

    while line := await asyncio.to_thread(sys.stdin.readline):
        kind, chats, turns = line.split()
        turn = {"pydantic-ai": agent_turn, "langgraph": graph_turn}[kind]
        await asyncio.gather(*(chat(turn, int(turns)) for _ in range(int(chats))))
        print("done", flush=True)


if __name__ == "__main__":
    uvloop.run(main())
