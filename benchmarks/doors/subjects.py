"""What a call acts on. Each is made afresh before the clock starts, and gives its names."""

import asyncio
import itertools
from dataclasses import dataclass, field

from benchmarks.deployment import SECRET, Deployment
from benchmarks.doors.stores import phone_number, undeliver
from benchmarks.large_store import fail, fill
from bridge.senders import pairings
from bridge.store import Store
from bridge.values.codes import new_code
from tests.web.visiting import bubbles, identity

PAGE = 100


@dataclass
class Subjects:
    gateway: Deployment
    store: Store
    threads: int
    _numbers: itertools.count = field(default_factory=itertools.count)

    async def route(self):
        return {"route": "test"}

    async def thread(self):
        """From the end, since the first threads are handed off."""
        user = f"user{self.threads - 1 - next(self._numbers) % (self.threads // 2)}"
        names = {"route": "test", "user": user, "thread_id": f"bridge:test:{user}"}
        params = {"thread_id": names["thread_id"]}
        status = await self.gateway.door("GET", "thread/status", params=params)
        return names | {"handle": status["handle"], "schedule_id": "reminder"}

    async def note(self):
        names = await self.thread()
        body = {"thread_id": names["thread_id"], "text": "Call back."}
        note = await self.gateway.door("POST", "thread/notes", json=body)
        return names | {"note_id": note["id"]}

    async def assigned(self):
        names = await self.thread()
        body = {"thread_id": names["thread_id"], "assignee": "me", "expected": None}
        await self.gateway.door("PUT", "thread/assignment", json=body)
        return names

    async def limited_key(self):
        body = {"grants": ["read"], "routes": ["test"]}
        return {"key": (await self.gateway.door("POST", "/api/keys", json=body))["key"]}

    async def failure(self, turns=1):
        await self._at_rest()
        await fail(self.store, turns=turns, agent="bot", prefix=(prefix := self._name()))
        names = {"route": "test", "thread_id": f"bridge:test:{prefix}0"}
        params = {"thread_id": names["thread_id"]}
        status = await self.gateway.door("GET", "thread/status", params=params)
        return names | {"message_id": status["failed"][0]["message_id"]}

    async def failures(self):
        """A page of them. Earlier calls' have run by now, so each call retries a whole page."""
        return await self.failure(PAGE)

    async def part(self, count=1):
        await self._at_rest()
        ids = await undeliver(self.store, count, f"8{next(self._numbers):05}")
        return {"route": "tg", "delivery_id": ids[0]}

    async def parts(self):
        return await self.part(PAGE)

    async def offer(self):
        names, record = await self._say("offer")
        return names | {"token": record["suggestions"][0]["token"], "number": 0}

    async def form(self):
        names, record = await self._say("form")
        return names | {"question_id": record["question"]["id"]}

    async def listed_number(self):
        """One that is approved, and has opted out."""
        return {"route": "phone", "address": phone_number(next(self._numbers) % self.threads)}

    async def new_number(self):
        return {"route": "phone", "address": phone_number(self.threads + next(self._numbers))}

    async def stranger(self):
        who = pairings.Who("phone", (await self.new_number())["address"])
        await self.store.transact(pairings.add, who, "waiting", code := new_code(8))
        return {"code": code}

    async def visitor(self):
        """Signed in, with a conversation of a hundred messages."""
        name = self._name()
        await fill(
            self.store, messages=100, threads=1, route="web", agent="desk", prefix=f"user:{name}"
        )
        return {"route": "web", "key": identity(f"{name}0", SECRET)}

    async def asset(self):
        return {"route": "web", "version": "any", "name": "chat.js"}

    async def offered_visitor(self):
        return await self._write(await self.visitor(), "offer")

    async def asked_visitor(self):
        names = await self._write(await self.visitor(), "form")
        shown = await bubbles(self.gateway, names["key"], "web")
        return names | {"token": shown[-1]["form"]["token"]}

    async def waiting_visitor(self):
        return await self._write(await self.visitor(), "wait", wait_s=0.05)

    async def signing_in(self):
        token = (await self.gateway.door("POST", "/chat/web/visitors"))["token"]
        await self._write({"key": token}, "Hello")
        return await self.visitor() | {"token": token}

    def _name(self):
        return f"n{next(self._numbers)}x"

    async def _say(self, text):
        body = {"user": self._name(), "text": text, "wait_seconds": 30}
        record = await self.gateway.door("POST", "/api/conversations/desk/messages", json=body)
        return {"route": "desk", "user": body["user"], "message_id": record["message_id"]}, record

    async def _write(self, names, text, wait_s=30):
        door = self.gateway.door
        taken = await door("POST", "/chat/web/messages", names["key"], json={"text": text})
        path = f"/api/conversations/web/messages/{taken['message_id']}"
        await door("GET", path, params={"wait_seconds": wait_s})
        return names | {"message_id": taken["message_id"], "number": 0}

    async def _at_rest(self):
        while any(
            each["waiting"]["count"] or each["unsent"]["count"]
            for each in (await self.gateway.door("GET", "/api/status"))["routes"]
        ):
            await asyncio.sleep(0.1)
