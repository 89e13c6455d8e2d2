"""One help desk, built as each kind: it looks orders up freely, and refunds only with approval."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

import httpx2
import pydantic_ai as ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.model_server import KEY, NAME

INSTRUCTIONS = "You run a help desk."


class Desk:
    def __init__(self, server, folder):
        self.server = server
        self.checkpoints = folder / "checkpoints.db"
        self.ran = []
        self.hanging = asyncio.Event()
        self._client = httpx2.AsyncClient()

        def look_up(order: int) -> str:
            """Find an order."""
            self.ran.append(("look_up", order))
            return f"order {order} has shipped"

        async def refund(amount: int, note: str = "") -> str:
            """Pay money back."""
            self.ran.append(("refund", amount))
            return f"refunded {amount}"

        async def hang() -> str:
            """Never return."""
            self.hanging.set()
            await asyncio.Event().wait()

        self.tools = [look_up, hang, refund]

    def table(self, kind):
        if kind == "model":
            own = {
                "model": NAME,
                "base_url": self.server.url,
                "api_key": KEY,
                "instructions": INSTRUCTIONS,
                "tools": self.tools,
                "briefing": False,
                "approve": {"refund": "sender"},
            }
        elif kind == "pydantic-ai":
            tools = [ai.Tool(each, requires_approval=each is self.tools[-1]) for each in self.tools]
            output_type = [str, ai.DeferredToolRequests]
            own = {
                "target": self.agent(
                    system_prompt=INSTRUCTIONS, tools=tools, output_type=output_type
                )
            }
        else:
            own = {"target": self.saved(self.graph), "model": self.chat_model()}
        return {"kind": kind, "history": {"recent": 20}, "approver": "sender", **own}

    def agent(self, **options):
        provider = OpenAIProvider(base_url=self.server.url, api_key=KEY)
        return ai.Agent(OpenAIChatModel(NAME, provider=provider), **options)

    def chat_model(self):
        url, client = self.server.url, self._client
        return ChatOpenAI(
            model=NAME, base_url=url, api_key=KEY, http_async_client=client, stream_usage=True
        )

    def graph(self, checkpointer=None, **middleware_options):
        return create_agent(
            self.chat_model(),
            self.tools,
            system_prompt=INSTRUCTIONS,
            middleware=[HumanInTheLoopMiddleware({"refund": True}, **middleware_options)],
            checkpointer=checkpointer,
        )

    def saved(self, build):
        """A target that gives `build(checkpointer)` the SQLite checkpointer."""

        @asynccontextmanager
        async def target():
            async with AsyncSqliteSaver.from_conn_string(str(self.checkpoints)) as saver:
                yield build(saver)

        return target

    def checkpoint_rows(self):
        with closing(sqlite3.connect(self.checkpoints)) as db:
            return sum(
                len(db.execute(f"SELECT 1 FROM {t}").fetchall()) for t in ("checkpoints", "writes")
            )

    def checkpoint_bytes(self):
        return b"".join(
            path.read_bytes() for path in self.checkpoints.parent.glob("checkpoints.db*")
        )

    async def close(self):
        await self._client.aclose()
