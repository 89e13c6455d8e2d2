"""One route as its participants and its operator use it."""

import asyncio
import re

from tests.support.scripting import eventually

QUESTIONS = {"order": ["Confirm", "Cancel"], "alarm": ["Snooze", "Stop"], "pay": ["yes", "no"]}


class Desk:
    def __init__(self, case):
        self.case, self.fake, self.peer = case, case.fake, case.peer
        self.chat = None
        self.heard = []

    async def reply(self, turn):
        if turn.text in (*QUESTIONS, "name"):
            return f"Chose {await turn.ask('Which?', QUESTIONS.get(turn.text, ()))}"
        self.heard.append(turn.text)
        if turn.text == "hang":
            await asyncio.Event().wait()
        return f"Re: {turn.text}"

    async def write(self, text, peer=None, **fields):
        await self.case.deliver(message := self.fake.message(peer or self.peer, text, **fields))
        return message

    async def exchange(self, text, peer=None, **fields):
        """Write, and return the next thing that the participant reads."""
        before = len(self.texts(peer))
        await self.write(text, peer, **fields)
        await eventually(lambda: len(self.texts(peer)) > before)
        return self.texts(peer)[before]

    def texts(self, peer=None):
        return self.fake.texts(peer or self.peer)

    async def get(self, path, key=None, **query):
        answer = await self.chat.call("GET", path, key=key, params=query)
        assert answer.status == 200, answer.body
        return answer.json["items"]

    async def post(self, path, status=200, key=None, **body):
        answer = await self.chat.call("POST", path, key=key, json=body)
        assert answer.status == status, answer.body
        return answer.json

    async def key(self, *grants, routes=None):
        return (await self.post("/api/keys", 201, grants=grants, routes=routes))["key"]

    async def ask_for_code(self, peer=None, **fields):
        return code_in(await self.exchange("let me in", peer, **fields))

    async def pair(self, peer=None, **fields):
        return await self.post("/api/senders/approve", code=await self.ask_for_code(peer, **fields))

    async def opted_out(self, address=None):
        return (await self.post("opt-outs/lookup", address=address or self.peer))["opted_out"]

    async def send(self, text, status=200, address=None, **fields):
        address = address or self.peer
        return await self.post("thread/messages", status, address=address, text=text, **fields)

    async def erase(self, address):
        erasure = (await self.chat.call("POST", "/api/erasures", json={"address": address})).json
        while erasure["status"] != "done":
            await asyncio.sleep(0.02)
            erasure = (await self.chat.call("GET", f"/api/erasures/{erasure['id']}")).json
        return erasure["receipt"]

    def move_clock(self, seconds):
        engine = self.chat.gateway.store.engine
        clock = engine._clock
        engine._clock = lambda: clock() + seconds


def code_in(notice):
    return re.search(r"\b[0-9A-Z]{4}-[0-9A-Z]{4}\b", notice)[0]
