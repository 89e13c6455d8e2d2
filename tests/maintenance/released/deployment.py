"""The agents and routes that a release wrote its data with, and that today's code goes on with."""

import asyncio
import secrets
import threading
from contextlib import asynccontextmanager

import bridge
import bridge.testing
from tests.agents.desks import Desk
from tests.support.callbacks import FakeApplication
from tests.support.model_server import ModelServer

SECRET_KEY = "the secret key of a test's deployment"
PHOTO = bridge.File(data=b"the-bytes-of-a-photo" * 5, name="a.png", media_type="image/png")
FRAMEWORKS = ("model", "pydantic-ai", "langgraph", "unsaved-graph")
MEMORY_IS_DOWN = threading.Event()


async def clerk(turn):
    if turn.text == "ask":
        return f"Sending {await turn.ask('Which size?', ['small', 'large'])}."
    if turn.text == "refund":
        return f"The operator said {await turn.ask('Refund?', ['yes', 'no'], to='operator')}."
    if turn.text == "photo":
        turn.attach(PHOTO)
    elif turn.text.startswith("buy "):
        turn.state["basket"] = [*turn.state.get("basket", []), turn.text[4:]]
    elif turn.text.startswith("speak "):
        turn.state["language"] = turn.text[6:]
    elif turn.text == "state":
        return f"{turn.state.get('basket')} in {turn.state.get('language')}"
    elif turn.text == "history":
        return " | ".join(each.text for each in turn.history if each.role == "user")
    elif turn.files:
        return f"{turn.sender.name} sent {[(f.name, f.data == PHOTO.data) for f in turn.files]}"
    return "Noted."


async def recap(turn):
    return turn.history[0].text[:30] if turn.history else "Hello."


async def summarise(messages):
    return f"Summary {secrets.token_hex(4)}"


async def forget(generation):
    if MEMORY_IS_DOWN.is_set():
        raise RuntimeError


class Deployment:
    def __init__(self, folder, server, application):
        self.folder, self.server, self.application = folder, server, application
        self.desk = Desk(server, folder)

    def _config(self):
        agents = {kind: self.desk.table(kind) for kind in FRAMEWORKS[:3]}
        agents["unsaved-graph"] = agents["langgraph"] | {"target": self.desk.graph()}
        summaries = {"history": {"summary": 400}, "summarise": f"{__name__}:summarise"}
        agents["recap"] = {"kind": "python", "target": recap, **summaries}
        routes = {name: {"agent": name, "channel": {"kind": "api"}} for name in agents}
        state = {"basket": "thread", "language": "person"}
        agents["clerk"] = {"kind": "python", "target": clerk, "state": state}
        agents["clerk"]["forget"] = f"{__name__}:forget"
        routes["shop"] = {"agent": "clerk", "channel": {"kind": "api"}}
        routes["app"] = {"agent": "clerk", "channel": self.application.config()}
        return {"agents": agents, "routes": routes}

    def gateway(self, **settings):
        return bridge.testing.gateway(
            config=self._config(), **{"secret_key": SECRET_KEY} | settings
        )


@asynccontextmanager
async def deployment(folder):
    """`folder` has the graph's own checkpoints."""
    async with ModelServer() as server, FakeApplication() as application:
        made = Deployment(folder, server, application)
        try:
            yield made
        finally:
            await made.desk.close()


def on(chat, route):
    chat.route = route
    return chat


async def door(chat, method, path, **options):
    answer = await chat.call(method, path, **options)
    assert answer.status < 300, answer.body
    return answer.json if answer.body else None


async def until(look):
    async with asyncio.timeout(60):
        while not (found := await look()):
            await asyncio.sleep(0.02)
    return found
