"""A gateway with several routes to one agent, and shorthand for its doors."""

import asyncio
import json
import secrets
from collections import Counter

from sqlalchemy import select

from bridge.store.tables import metadata
from bridge.values.messages import Inbound, Sender, Target

QUICK = {"turns_per_hour": 0, "pace_sends": False}


class Recalling:
    """Answers with what users have said so far. `hold…` waits until `released` is set."""

    def __init__(self):
        self.held, self.released = asyncio.Event(), asyncio.Event()
        self.runs, self.generations, self.forgotten = Counter(), {}, []
        self.forgetting_fails = False

    async def reply(self, turn):
        self.runs[turn.text] += 1
        self.generations[turn.thread_id] = turn.generation
        verb, _, rest = turn.text.partition(" ")
        if verb == "hold":
            self.held.set()
            await self.released.wait()
        elif verb == "ask":
            return await turn.ask("Sure?")
        elif verb == "speak":
            turn.state["language"] = rest
        elif verb == "language?":
            return turn.state.get("language", "none")
        return json.dumps([each.text for each in turn.history if each.role == "user"])

    async def forget(self, generation):
        if self.forgetting_fails:
            raise ConnectionError
        self.forgotten.append(generation)


async def until(check):
    async with asyncio.timeout(60):
        while not (found := await check()):
            await asyncio.sleep(0.02)
    return found


class Office:
    def __init__(self, harness):
        self.call, self.gateway = harness.call, harness.gateway
        self.store = harness.gateway.store

    async def ok(self, method, path, **options):
        answer = await self.call(method, path, **options)
        assert answer.status in (200, 201, 202), answer.body
        return answer.json

    async def say(self, route, user, text, wait=60, **more):
        body = {"user": user, "text": text, "wait_seconds": wait, **more}
        return await self.ok("POST", f"/api/conversations/{route}/messages", json=body)

    async def answer(self, route, user):
        """Answer the open question, and wait for the turn that asked it to end."""
        asking = (await self.say(route, user, "yes"))["merged_into"]
        await self.gateway.records.wait(int(asking), 60)

    async def recalled(self, route, user):
        """What the agent remembers of a user, leaving out these questions."""
        return without_questions((await self.say(route, user, "?"))["answer"])

    async def write(self, route, address, sender, text, **more):
        """A message as a channel would hand it over. Gives its record once it has ended."""
        message = Inbound(
            id=secrets.token_hex(8),
            target=Target(address),
            sender=Sender(sender),
            text=text,
            **more,
        )
        known = await self.gateway.routing.get(route)
        accepted = await self.gateway.intake.submit(known, message)
        return await self.gateway.records.wait(accepted.record_id, 60)

    async def hook(self, route, fake, payload):
        body, headers = fake.request(payload)
        assert (
            await self.call("POST", f"/hooks/{route}", data=body, headers=headers)
        ).status == 200

    async def chat(self, route, fake, address, text, **more):
        """Write through a provider, and give the reply."""
        before = len(fake.texts(address))
        await self.hook(route, fake, fake.message(address, text, **more))
        await fake.wait_for_texts(address, before + 1)
        return fake.texts(address)[before]

    def try_link(self, *addresses, **options):
        listed = [dict(zip(("route", "address"), a.split(":", 1), strict=True)) for a in addresses]
        return self.call("POST", "/api/people", json={"addresses": listed}, **options)

    async def link(self, *addresses):
        answer = await self.try_link(*addresses)
        assert answer.status == 200, answer.body
        return answer.json

    def delete(self, route, thread_id):
        path = f"/api/conversations/{route}/thread"
        return self.call("DELETE", path, params={"thread_id": thread_id})

    async def threads(self, route):
        listed = await self.ok("GET", f"/api/conversations/{route}/threads")
        return {each["thread_id"] for each in listed["items"]}

    async def lookup(self, address, **more):
        return await self.ok("POST", "/api/lookup", json={"address": address, **more})

    async def found(self, address, **more):
        return {each["thread_id"] for each in (await self.lookup(address, **more))["threads"]}

    async def erase(self, **subject):
        return await self.receipt((await self.ok("POST", "/api/erasures", json=subject))["id"])

    async def receipt(self, erasure_id):
        async def done():
            return (await self.ok("GET", f"/api/erasures/{erasure_id}"))["receipt"]

        return await until(done)

    async def add_route(self, name, channel=None, **more):
        table = {"agent": "desk", "channel": channel or {"kind": "api"}, **QUICK, **more}
        await self.ok("PUT", f"/api/conversations/{name}", json=table)

    async def key(self, *routes):
        body = {"grants": ["read", "write"], "routes": routes}
        return (await self.ok("POST", "/api/keys", json=body))["key"]

    async def rows(self, table):
        return await self.store.query(lambda tx: tx.all(select(metadata.tables[table])))

    async def dump(self):
        """Every row of every table."""
        return repr([await self.rows(table) for table in metadata.tables])


def without_questions(answer):
    return [text for text in json.loads(answer) if text != "?"]
